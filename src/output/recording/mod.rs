//! Writes recordings: MCAP files, with or without a background thread, and TUM folders.

mod disk;
mod mcap_writer;
mod messages;
mod recorder;
mod tum_writer;

pub use mcap_writer::McapWriter;
pub use recorder::{Recorder, RecorderStatus};
pub use tum_writer::TumWriter;

use crate::geometry::Stamp;
use crate::image::ImageError;
use crate::util::text::TextError;
use std::path::PathBuf;

/// Why a recording cannot be written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RecordingError {
    /// The file exists.
    #[error("{} is already there; choose another name, or pass `force` to replace it", .0.display())]
    Exists(PathBuf),
    /// The folder is not empty.
    #[error("{} is not empty; give a new or empty folder", .0.display())]
    NotEmpty(PathBuf),
    /// The folder cannot be listed.
    #[error("cannot use {}: {cause}; give a new or empty folder", path.display())]
    #[non_exhaustive]
    Unusable {
        /// The folder.
        path: PathBuf,
        /// The operating system's error.
        cause: std::io::Error,
    },
    /// A file or folder cannot be written.
    #[error(
        "cannot write {}: {cause}; check that the folder exists, is writable and has room",
        path.display()
    )]
    Write {
        /// The file or folder.
        path: PathBuf,
        /// The operating system's error.
        cause: std::io::Error,
    },
    /// A stamp does not fit a ROS message.
    #[error("the time {0} s is outside the 0 to 2147483647 s of a ROS stamp; write a TUM folder")]
    Stamp(Stamp),
    /// A frame has a stereo pair in place of depth.
    #[error("a TUM folder cannot hold a stereo pair; pass the frame through `StereoDepth` first")]
    NoDepth,
    /// An image could not be saved.
    #[error(transparent)]
    Image(#[from] ImageError),
    /// The reference poses could not be saved.
    #[error(transparent)]
    Text(#[from] TextError),
}

impl RecordingError {
    fn write(path: impl Into<PathBuf>, cause: std::io::Error) -> Self {
        Self::Write { path: path.into(), cause }
    }
}

#[cfg(test)]
mod tests;
