//! `map.bfmap`: a map on disk. `docs/maps.md` specifies it, and every later release must open it.
//!
//! No layout in memory and no setting shapes the file.

mod photo;
mod read;
mod records;
mod sections;
#[cfg(test)]
mod tests;
mod write;

pub use photo::Photo;
pub(crate) use photo::encode_photo;
pub use read::SavedMap;
pub use records::SavedKeyframe;
pub(crate) use records::{Head, SavedEdge};
pub(crate) use sections::Stored;
pub(crate) use write::MapWriter;

use std::io;
use std::path::{Path, PathBuf};

const MAGIC: [u8; 8] = *b"\x89BFMAP\r\n";
const VERSION: u32 = 1;

/// A map that cannot be read, written or used.
#[derive(Debug, thiserror::Error)]
#[error("{} {fault}", .path.display())]
#[non_exhaustive]
pub struct MapError {
    /// Its file.
    pub path: PathBuf,
    /// What is wrong.
    pub fault: MapFault,
}

/// What is wrong with a map, worded to follow its path.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum MapFault {
    /// The system refused.
    #[error("cannot be read: {0}")]
    Read(io::Error),
    /// Likewise.
    #[error("cannot be written: {0}; check that the folder exists, is writable and has room")]
    Write(io::Error),
    /// It is some other kind of file.
    #[error("is not a map: give the map.bfmap of an earlier run")]
    NotAMap,
    /// It has this, which only a later release knows.
    #[error("has {0}, which this release cannot read: update bundleflow")]
    TooNew(String),
    /// It is cut short, altered, or past a limit.
    #[error("is damaged: {0}")]
    Damaged(String),
    /// Its camera's view is too unlike that of the run.
    #[error(
        "was made with a camera that sees {0}, but this one sees {1}: use a camera and a mode with \
         about the same view, or check `CalibrationOverride::intrinsics`"
    )]
    OtherCamera(String, String),
    /// A run was asked to save over the map that it began with.
    #[error("is the map that the run begins with, which is never written to: save to another file")]
    InUse,
    /// It has this many keyframes with images, which the budget has no room for.
    #[error(
        "has {0} keyframes, which is over the budget: raise `map.max_keyframes` to that or more"
    )]
    OverBudget(usize),
}

impl MapFault {
    pub(crate) fn of(self, path: &Path) -> MapError {
        MapError { path: path.into(), fault: self }
    }
}

type Result<T> = std::result::Result<T, MapFault>;

fn require(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(MapFault::Damaged(otherwise.into())) }
}
