//! The estimator: residuals, and the problems that are solved over them. `docs/estimator.md` has the
//! states, the costs and their sources.
//!
//! - `frame_pose` locates one frame against the keyframes' landmarks.
//! - `window` adjusts some keyframes, their landmarks and the sensor model as one `bundle`, and
//!   measures the edges between them.
//! - `pose_graph` places all keyframes by those edges.
//! - `inertial` predicts each frame by the IMU, and links the poses of a window.
//!
//! A window and a pose graph are values: each is cut from the map, solved anywhere, and applied later.

mod belief;
mod bundle;
mod camera;
mod frame_pose;
mod inertial;
mod keyframe_graph;
mod noise;
mod pair_factor;
mod pose_graph;
mod projection;
mod recent_frames;
mod self_calibration;
mod snapshot;
#[cfg(test)]
mod tests;
mod tracks;
mod variance_factor;
mod velocity;
mod window;

pub(crate) use belief::Belief;
pub(crate) use camera::Camera;
pub(crate) use frame_pose::{Constraint, locate};
pub(crate) use inertial::{
    Forecast, ImuStream, Inertial, InertialRecord, MAX_OFFSET_S, Navigation,
};
pub use inertial::{ImuEstimate, ImuSettings};
pub(crate) use keyframe_graph::{KeyframeGraph, local_region};
pub(crate) use pair_factor::{
    PairConditions, drift_sigma_m, pair_edge, resection_edge, unmeasured_sigma_m,
};
pub(crate) use pose_graph::{Factor, PoseGraph, PoseSlots};
pub(crate) use recent_frames::{RecentFrame, RecentFrames};
pub use self_calibration::SelfCalibrationSettings;
pub(crate) use self_calibration::SensorEstimate;
pub(crate) use snapshot::GraphSnapshot;
pub(crate) use velocity::{is_motion, mean_velocity, velocity_between};
pub(crate) use window::{ENOUGH_MATCHES, Pass, Purpose, Window, WindowSolution};

#[cfg(test)]
pub(crate) use pose_graph::Node;
