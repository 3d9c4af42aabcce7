//! The stages of tracking, each on a thread, joined by bounded channels.
//!
//! ```text
//! capture -> prepare -> match -> scene flow -> accumulate -> the caller
//!                         ^                      |    ^
//!                         +- map and mask, N-L --+  solver
//! ```
//!
//! A replay waits when a channel is full, and each stage takes feedback at a fixed frame, so it
//! repeats byte for byte whatever the load or the number of threads.

mod accumulate;
mod candidates;
mod capture;
mod control;
#[cfg(test)]
mod faults;
mod features;
mod follow;
pub mod inspect;
mod matching;
mod messages;
mod outcome;
mod pair;
mod prepare;
mod relay;
mod report;
mod run;
mod scene_flow;
mod settings;
mod setup;
mod tracker;

pub use crate::map::MapSettings;
pub use crate::map::file::{MapError, MapFault, Photo, SavedKeyframe, SavedMap};
pub use crate::util::settings::OutOfRange;
pub(crate) use capture::decoders;
pub use control::{Control, Pace, Stop};
pub use features::{Feature, FeatureMatch, PairMatch, features, pair_match};
#[cfg(test)]
pub(crate) use messages::{correspondences, inliers};
pub use outcome::{GraphEdge, Outcome, Segment};
pub use pair::{PairFlow, Seed, pair_flow};
pub use report::{
    Estimate, FlowUse, FrameReport, Loss, PairReport, QueueDepths, Repeats, StageTimes, Tracking,
};
pub use run::{Options, PipelineError, run};
pub use settings::{CaptureSettings, Change, Settings, SettingsError, TrackingSettings};
pub use setup::check;
pub(crate) use setup::{Setup, StandaloneFrame};
pub use tracker::{PushError, Tracker};
