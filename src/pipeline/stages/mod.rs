//! The stages of the pipeline. Each wraps a part of `tracking`, times it, and adds to the frame's
//! report. They are synchronous: `runtime` gives them their threads and channels.

mod accumulate;
mod inspect;
mod keypoints;
mod matching;
mod messages;
mod prepare;
mod scene_flow;
mod screening;

pub(super) use accumulate::AccumulateStage;
pub(super) use inspect::InspectStage;
pub(super) use keypoints::KeypointStage;
pub(super) use matching::MatchStage;
pub(super) use messages::{Captured, Matched, Prepared, Reported};
pub(super) use prepare::PrepareStage;
pub(super) use scene_flow::SceneFlowStage;
