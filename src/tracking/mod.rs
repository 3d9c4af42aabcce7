//! Tracking: from a prepared frame to its pose and its place in the map.
//!
//! All of it is synchronous code over values. A frame passes three parts, which `pipeline` runs on a
//! thread each:
//!
//! 1. `association` matches it with recent frames and keyframes, and measures the step since the
//!    frame before.
//! 2. `scene_flow` finds how each pixel moved.
//! 3. `frame_tracker` masks what moves, refines each pair, estimates the pose (in `pose`), and adds
//!    the frame to the map (in `mapper`). Begin reading at [`FrameTracker::track`].
//!
//! Beside the third part, `reckoning` fuses the IMU and the wheels, `levelling` keeps the map level, and
//! `robot` makes the pose that a robot steers by.
//!
//! The third part answers with a [`Feedback`], which the first takes in some frames later.

mod association;
mod back_end;
mod backdrop;
mod blobs;
mod brightness;
mod calibration_warning;
mod candidates;
mod colour_alone;
mod correction;
mod cover;
mod diagnosis;
mod dissent;
mod fixed_parts;
mod flow_matching;
mod frame_tracker;
mod frames;
mod health;
mod history;
mod inertia;
mod joining;
mod keyframe_policy;
mod known_odds;
mod last_seen;
mod levelling;
mod mapper;
mod misses;
mod moving_mask;
mod noise_gauge;
mod objects;
mod odometer;
mod outlines;
mod pair;
mod pair_matching;
mod pixel_votes;
pub(crate) mod planes;
mod pose;
mod prediction;
mod probation;
mod reckoning;
mod reference_frames;
mod refinement;
mod refocus;
mod rival;
mod rivalry;
mod robot;
mod saved_map;
mod scene_flow;
mod settings;
mod setup;
mod skew;
mod slips;
mod state;
mod surfels;
mod suspect;
mod takeover;
#[cfg(test)]
pub(crate) mod tests;
mod usurper;
mod vertical;
mod vigilance;
mod wheels;
mod workload;

pub(crate) use association::Associator;
pub(crate) use back_end::{KeyframeProblem, KeyframeSolution};
pub(crate) use frame_tracker::FrameTracker;
pub(crate) use frames::{
    Feedback, Flows, MatchedFrame, PreparedFrame, Samples, Screened, TrackedFrame,
};
pub(crate) use joining::join;
pub(crate) use mapper::Mapper;
pub use objects::MovingObject;
pub(crate) use pair::{Pair, correspondences, inliers};
pub(crate) use rival::room_from_m;
pub(crate) use robot::Extrapolator;
pub use robot::RobotState;
pub(crate) use saved_map::{InitialMap, MapSnapshot};
pub(crate) use scene_flow::{FlowProblem, SceneFlowTracker};
pub use settings::TrackingSettings;
pub(crate) use setup::{AlgorithmSettings, Rig, Setup, StandaloneFrame};
pub use state::{Caveat, Estimate, FlowUse, Loss, PairReport, Tracking};
