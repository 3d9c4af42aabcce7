//! The files of a run. Those with a row for each frame are written as it goes.

mod folder;
mod frames_csv;
mod g2o;
mod recording;
mod summary;
pub mod viewing;

pub use folder::{OutputError, RunFolder};
pub use recording::{McapWriter, Recorder, RecorderStatus, RecordingError, TumWriter};
pub use summary::{Percentiles, Summary};
