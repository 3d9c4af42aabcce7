//! From a frame's edges to its pose, and to its place in the map. Begin reading at `Mapper::add_frame`.

pub(super) mod back_end;
pub(super) mod joining;
mod keyframe_policy;
pub(super) mod last_seen;
pub(super) mod mapper;
pub(super) mod pose;
pub(super) mod probation;
