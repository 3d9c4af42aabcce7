//! What moves in a frame: its scene flow, its mask, and the things in that mask.

mod blobs;
mod brightness;
pub(super) mod moving_mask;
pub(super) mod objects;
pub(super) mod scene_flow;
