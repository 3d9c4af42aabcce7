//! Matching a frame with its targets: by keypoints, by optical flow, and again where a texture repeats.

pub(super) mod flow_matching;
pub(super) mod pair_matching;
pub(super) mod slips;
