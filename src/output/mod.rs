//! The files of a run. Those with a row for each frame are written as it goes.

mod folder;
mod frames_csv;
mod g2o;
mod recording;
#[cfg(feature = "rerun")]
mod rerun;
mod summary;
pub mod viewing;

#[cfg(feature = "rerun")]
pub use self::rerun::{RerunError, RerunLog, RerunTarget};
pub use folder::{OutputError, RunFolder};
pub use recording::{McapWriter, Recorder, RecorderStatus, RecordingError, TumWriter};
pub use summary::{Percentiles, Summary};
