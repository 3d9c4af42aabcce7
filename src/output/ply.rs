//! Exports a surface as a PLY file.

use super::OutputError;
use super::error::writing;
use crate::formats::ply;
use crate::util::atomic::write_atomically;
use crate::vision::Surface;
use std::path::Path;

/// Writes a mesh or a point cloud as binary PLY. An existing file is replaced atomically.
pub fn write_ply(path: impl AsRef<Path>, surface: &Surface) -> Result<(), OutputError> {
    let path = path.as_ref();
    write_atomically(path, |file| ply::write(file, surface)).map_err(writing(path))
}
