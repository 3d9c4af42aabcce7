//! The map as data: keyframes, the edges between them, and each tracked frame's pose.
//!
//! A frame's pose is stored relative to a keyframe, so it follows when that keyframe moves.
//! Keyframes that edges connect form a segment, which has a frame of reference of its own.
//!
//! Nothing is estimated here. `estimator`, `loop_closure` and `tracking` change the map, and it
//! publishes each change as a [`MapEvent`].

mod budget;
mod covisibility;
mod edge;
mod event;
pub(crate) mod file;
mod frame;
mod gravity;
mod ids;
mod keyframe;
mod load;
mod pose;
mod segments;
mod settings;
mod store;
mod vertical;
mod view;

pub(crate) use edge::{Edge, EdgeKind};
pub use event::MapEvent;
pub(crate) use frame::{FrameLabel, KeyframeUpdate, Labels, LocatedFrame, MaskedFrame};
pub use gravity::{Gravity, GravitySource};
pub(crate) use ids::{FrameId, KeyframeId};
pub(crate) use keyframe::{Anchor, Keyframe};
pub(crate) use pose::MapPose;
pub use settings::MapSettings;
pub(crate) use store::Map;
pub(crate) use view::{Capture, Landmark, Landmarks, View};
