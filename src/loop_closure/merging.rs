//! Merging the segments that one frame sees at once.

use super::acceptance::AcceptedEdges;
use crate::map::Map;

/// Merges every segment that an edge leads into with that of the lead edge. The older segment keeps
/// its frame of reference. Returns whether any were merged.
pub(crate) fn merge_connected_segments(map: &mut Map, accepted: &AcceptedEdges) -> bool {
    let mut has_merged = false;
    for edge in &accepted.edges {
        // Both are the new frame's pose, each in the segment of its edge's target.
        let poses = map.pose_implied_by(&accepted.lead).zip(map.pose_implied_by(edge));
        let Some((a, b)) = poses.filter(|(a, b)| a.segment != b.segment) else { continue };
        let (kept, absorbed) = if a.segment < b.segment { (a, b) } else { (b, a) };
        let kept_from_absorbed = kept.world_from_camera * absorbed.world_from_camera.inverse();
        tracing::info!(kept = kept.segment, absorbed = absorbed.segment, "merged two segments");
        map.merge_segments(kept.segment, absorbed.segment, kept_from_absorbed);
        has_merged = true;
    }
    has_merged
}
