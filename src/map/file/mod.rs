//! `map.bfmap`: a map on disk. `docs/maps.md` specifies it, and every later release must open it.
//!
//! The format depends on no memory layout and on no setting.

mod photo;
mod read;
mod records;
mod sections;
mod sensor;
#[cfg(test)]
mod tests;
mod views;
mod write;

pub use photo::Photo;
pub(crate) use photo::{ShutterMotion, encode_photo};
pub use read::SavedMap;
pub use records::SavedKeyframe;
pub(crate) use records::{Head, SavedEdge};
pub(crate) use sections::Stored;
pub(crate) use sensor::SavedSensor;
pub(crate) use views::{KeptFrame, VIEWS_PREAMBLE};
pub(crate) use write::MapWriter;

use std::io;
use std::path::{Path, PathBuf};

const MAGIC: [u8; 8] = *b"\x89BFMAP\r\n";
const VERSION: u32 = 1;
/// The magic and the version, which come before the first section.
const PREAMBLE_BYTES: u64 = MAGIC.len() as u64 + 4;

/// A map that cannot be read, written or used.
#[derive(Debug, thiserror::Error)]
#[error("{} {fault}", .path.display())]
#[non_exhaustive]
pub struct MapError {
    /// The map's file.
    pub path: PathBuf,
    /// What is wrong.
    pub fault: MapFault,
}

/// What is wrong with a map, worded to follow its path.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum MapFault {
    /// Reading the file failed.
    #[error("cannot be read: {0}")]
    Read(io::Error),
    /// Writing the file failed.
    #[error("cannot be written: {0}; check that the folder exists, is writable and has room")]
    Write(io::Error),
    /// The file is not a map.
    #[error("is not a map: give the map.bfmap of an earlier run")]
    NotAMap,
    /// The file has the named feature, which only a later release can read.
    #[error("has {0}, which this release cannot read: update bundleflow")]
    TooNew(String),
    /// The file is truncated, altered, or over a limit of the format.
    #[error("is damaged: {0}")]
    Damaged(String),
    /// The field of view of the map's camera (first) differs too much from the run's (second).
    #[error(
        "was made with a camera that sees {0}, but this one sees {1}: use a camera and a mode with \
         about the same view, or check `CalibrationOverride::intrinsics`"
    )]
    OtherCamera(String, String),
    /// A run was asked to save over the map that it began with.
    #[error("is a map that is being read, which is never written to: save to another file")]
    InUse,
    /// The map has this many keyframes with images, which is more than `map.max_keyframes`.
    #[error(
        "has {0} keyframes, which is over the budget: raise `map.max_keyframes` to that or more"
    )]
    OverBudget(usize),
    /// The map was to be merged with the one in this file, but no place is in both.
    #[error(
        "shares no place with {}: both maps must have seen some of the same ground, from about the \
         same side", .0.display()
    )]
    NoOverlap(PathBuf),
}

impl MapFault {
    pub(crate) fn of(self, path: &Path) -> MapError {
        MapError { path: path.into(), fault: self }
    }
}

type Result<T> = std::result::Result<T, MapFault>;

/// Reports a damaged file with `message`, unless the condition holds.
fn require(holds: bool, message: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(MapFault::Damaged(message.into())) }
}
