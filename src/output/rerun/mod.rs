//! Logs a run for the [Rerun](https://rerun.io) viewer, from a thread of its own.
//!
//! If the sink backs up, that thread blocks and the backlog before it drops pictures. So tracking
//! never waits, and memory is bounded. A frame's cost does not grow with the length of the run.

mod blueprint;
mod camera;
mod cloud;
mod convert;
mod dense;
mod error;
mod frame_logger;
mod layout;
mod log;
mod plots;
mod run_logger;
mod segments;
mod sink;
mod target;
mod text;
mod viewer;
mod world;

pub use error::RerunError;
pub use log::RerunLog;
pub use target::RerunTarget;
