//! Every thread and channel of tracking, and the fixed lags that make a replay repeat.
//!
//! `run` starts a thread for each stage. There are two lags: `feedback` holds the match stage a fixed
//! number of frames ahead of the map, and `solver` adopts each solution at a frame that is fixed when
//! its solve begins. A real-time run waits for neither.

mod accumulate;
mod capture;
mod channel;
mod control;
mod dense;
#[cfg(test)]
mod faults;
mod feedback;
mod inspect;
mod map_saver;
mod map_writer;
mod merge;
mod pushed;
mod queues;
mod report_queue;
mod run;
mod samples;
mod scene_flow;
mod schedule;
mod solver;
mod supervisor;

pub(crate) use capture::decoders;
pub use control::{Control, Pace, Stop};
pub use merge::{Merged, merge};
pub(super) use pushed::{PushedRun, RunSpec, image_to_come};
pub use run::run;
