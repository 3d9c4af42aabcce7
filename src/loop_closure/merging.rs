//! Merging the segments that one frame sees at once.

use super::acceptance::AcceptedEdges;
use crate::map::{Map, MapPose};

/// Merges every segment that an edge leads into with that of the lead edge. Returns whether any were
/// merged.
pub(crate) fn merge_connected_segments(map: &mut Map, accepted: &AcceptedEdges) -> bool {
    let mut has_merged = false;
    for edge in &accepted.edges {
        if let Some((a, b)) = map.pose_implied_by(&accepted.lead).zip(map.pose_implied_by(edge)) {
            has_merged |= merge_at(map, a, b);
        }
    }
    has_merged
}

/// Merges the segments of two poses of one camera, unless they are the same. The older segment keeps
/// its frame of reference.
pub(crate) fn merge_at(map: &mut Map, a: MapPose, b: MapPose) -> bool {
    if a.segment == b.segment {
        return false;
    }
    let (kept, absorbed) = if a.segment < b.segment { (a, b) } else { (b, a) };
    let kept_from_absorbed = kept.world_from_camera * absorbed.world_from_camera.inverse();
    tracing::info!(kept = kept.segment, absorbed = absorbed.segment, "merged two segments");
    map.merge_segments(kept.segment, absorbed.segment, kept_from_absorbed);
    true
}
