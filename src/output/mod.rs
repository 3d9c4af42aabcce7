//! The files of a run, and what is exported from them.

mod earlier_run;
mod error;
mod file_names;
mod folder;
mod frames_csv;
mod g2o;
mod nav2;
mod percentiles;
mod ply;
mod recording;
#[cfg(feature = "rerun")]
mod rerun;
mod rows;
mod scan;
mod stream;
mod summary;
mod text_file;
mod textured;
#[doc(hidden)]
pub mod viewing;
mod views_file;

#[cfg(feature = "rerun")]
pub use self::rerun::{RerunError, RerunLog, RerunTarget};
#[doc(hidden)]
pub use crate::util::atomic::Unfinished;
pub use error::OutputError;
pub use folder::RunFolder;
pub use nav2::write_nav2_map;
pub use percentiles::Percentiles;
pub use ply::write_ply;
pub use recording::{McapWriter, Recorder, RecorderStatus, RecordingError, TumWriter};
pub use scan::{PhotoSetKind, Reconstruction, Scan, ScanError};
pub use stream::json_line;
pub use summary::{ImuSummary, Summary};
pub use text_file::write_text;
pub use textured::{obj_companions, write_glb, write_obj};
#[cfg(feature = "rerun")]
#[doc(inline)]
pub use viewing::Shed;
