//! Tracking: from a prepared frame to its pose and its place in the map.
//!
//! All of it is synchronous code over values. A frame passes three parts, which `pipeline` runs on a
//! thread each:
//!
//! 1. `association` matches it with recent frames and keyframes (`matching`), makes sure that those
//!    pairs follow the `room`, and measures the step since the frame before.
//! 2. `moving::scene_flow` finds how each pixel moved.
//! 3. `frame_tracker` masks what is `moving`, makes edges of the pairs (`refinement`), and adds the frame
//!    to the map (`mapping`). It also feeds `navigation` and the `diagnosis` of the input. Begin reading
//!    at [`FrameTracker::track`].
//!
//! The third part answers with a [`Feedback`], which the first takes in some frames later. The files
//! beside this one are what the folders share.

mod association;
mod correction;
mod covariance;
mod diagnosis;
mod frame_tracker;
mod frames;
mod health;
mod history;
mod inertia;
mod known_odds;
mod mapping;
mod matching;
mod misses;
mod moving;
mod navigation;
mod pair;
mod prediction;
mod reference_frames;
mod refinement;
mod refocus;
mod room;
mod saved_map;
mod settings;
mod setup;
mod state;
#[cfg(test)]
pub(crate) mod tests;

pub(crate) use association::Associator;
pub(crate) use frame_tracker::{FrameTracker, TrackedFrame};
pub(crate) use frames::{Feedback, Flows, MatchedFrame, PreparedFrame, Samples, Screened};
pub(crate) use mapping::back_end::{KeyframeProblem, KeyframeSolution};
pub(crate) use mapping::joining::join;
pub(crate) use mapping::mapper::Mapper;
pub use moving::objects::MovingObject;
pub(crate) use moving::scene_flow::{FlowProblem, SceneFlowTracker};
pub(crate) use navigation::planes;
pub(crate) use navigation::robot::Extrapolator;
pub use navigation::robot::RobotState;
pub(crate) use pair::{Pair, correspondences, inliers};
pub(crate) use room::rival::room_from_m;
pub(crate) use saved_map::{InitialMap, MapSnapshot};
pub use settings::TrackingSettings;
pub(crate) use setup::{AlgorithmSettings, Rig, Setup, StandaloneFrame};
pub use state::{Caveat, Estimate, FlowUse, Loss, PairReport, Tracking};
