//! Whether a tracked frame becomes a keyframe. It does unless some keyframe already covers its view,
//! so none is added at rest or on known ground, but for what an opening door lays bare.

use super::pose::NewFrame;
use crate::loop_closure::AcceptedEdges;
use crate::map::{Edge, KeyframeId, Map, MapPose, MapSettings};

/// A keyframe of a saved map, or one at least this many frames old, needs only this share of the usual
/// inliers. A revisited place thus gets new keyframes only where it has changed.
const REVISIT_FRAMES: usize = 300;
const REVISIT_SHARE: f64 = 0.25;

pub(super) struct KeyframeDecision {
    /// The keyframe that the frame is to follow, or `None` if it is to become one.
    pub anchor: Option<KeyframeId>,
    /// Whether it closes a loop that the pose graph has to take up.
    pub closes_loop: bool,
    /// Whether a keyframe of a saved map agrees with its pose.
    pub is_localised: bool,
}

/// Decides for a frame at `pose`. One that `has_merged` two segments must keep its edges to both.
pub(super) fn decide_keyframe(
    map: &Map,
    settings: &MapSettings,
    frame: &NewFrame,
    accepted: &AcceptedEdges,
    pose: &MapPose,
    has_merged: bool,
) -> KeyframeDecision {
    let edges = &accepted.edges;
    // A frame must not follow a keyframe whose edge is false, or is a loop that is yet to be closed.
    let agreeing: Vec<&Edge> =
        edges.iter().filter(|edge| map.agrees(edge, pose, settings.max_misfit_m)).collect();
    let covisible: Vec<(&Edge, KeyframeId)> =
        agreeing.iter().filter_map(|&edge| Some((edge, map.keyframe_of(edge.target)?))).collect();

    // Matches from optical flow never lead to a keyframe, so they set no standard.
    let of_keypoints = edges.iter().filter(|edge| edge.has_residuals());
    let best_inliers = of_keypoints.map(|edge| edge.inliers).max().unwrap_or(0);
    let is_covered = !frame.has_new_backdrop
        && covisible.iter().any(|&(edge, key)| {
            let is_revisit = map.is_loaded(key) || edge.source - edge.target >= REVISIT_FRAMES;
            let share = if is_revisit {
                REVISIT_SHARE * settings.keyframe_inlier_share
            } else {
                settings.keyframe_inlier_share
            };
            edge.overlap >= settings.keyframe_overlap
                && edge.inliers as f64 >= share * best_inliers as f64
        });
    let is_localised = covisible.iter().any(|&(_, key)| map.is_loaded(key));
    // A frozen map needs no new keyframe wherever all edges agree with it.
    let is_in_frozen_map = map.has_frozen_part() && is_localised && agreeing.len() == edges.len();
    let closes_loop = accepted.closes_loop && !is_in_frozen_map;

    let needs_keyframe = !(is_covered || is_in_frozen_map) || closes_loop || has_merged;
    let best = covisible.iter().max_by_key(|(edge, _)| (edge.inliers, edge.overlap.to_bits()));
    let anchor = if needs_keyframe { None } else { best.map(|&(_, key)| key) };
    KeyframeDecision { anchor, closes_loop, is_localised }
}
