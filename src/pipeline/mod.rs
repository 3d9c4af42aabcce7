//! The stages of tracking, each on a thread, joined by bounded channels.
//!
//! ```text
//! capture -> prepare -> match -> scene flow -> accumulate -> the caller
//!                         ^                      |    ^
//!                         +- feedback, 3 late ---+  solver
//! ```
//!
//! [`Tracker`] takes frames that are pushed, and [`run`] pulls them from a source. A replay waits
//! when a channel is full, and each stage takes feedback at a fixed frame, so it repeats byte for
//! byte whatever the load or the number of threads.

// `stages` wraps each part of `crate::tracking` with its timing and its report. `runtime` has every
// thread, channel and fixed lag.
mod error;
pub mod inspect;
mod live_volume;
mod options;
mod outcome;
mod report;
mod runtime;
mod settings;
mod setup;
mod stages;
mod standalone;
mod tracker;

pub use crate::estimator::{ImuEstimate, ImuSettings, SelfCalibrationSettings};
pub use crate::map::file::{MapError, MapFault, Photo, SavedKeyframe, SavedMap};
pub use crate::map::{Gravity, GravitySource, MapEvent, MapSettings};
pub use crate::tracking::{
    Caveat, Estimate, FlowUse, Loss, MovingObject, PairReport, RobotState, Tracking,
    TrackingSettings,
};
pub(crate) use crate::tracking::{Setup, StandaloneFrame};
#[cfg(test)]
pub(crate) use crate::tracking::{correspondences, inliers};
pub use crate::util::settings::OutOfRange;
pub use error::PipelineError;
pub use live_volume::LiveVolume;
pub use options::{Options, World};
pub use outcome::{GraphEdge, Outcome, Segment};
pub use report::{FrameReport, QueueDepths, Repeats, StageTimes};
pub(crate) use runtime::decoders;
pub use runtime::{Control, Merged, Pace, Stop, merge, run};
pub use settings::{CaptureSettings, Change, OdometrySettings, Settings, SettingsError};
pub use setup::check;
pub use standalone::{
    Feature, FeatureMatch, PairFlow, PairMatch, Seed, features, pair_flow, pair_match,
};
pub use tracker::{PushError, Tracker};
