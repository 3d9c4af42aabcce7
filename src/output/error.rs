//! Why results cannot be written.

use crate::image::ImageError;
use std::io;
use std::path::{Path, PathBuf};

/// Why results cannot be written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OutputError {
    /// The folder holds a file that a run would replace.
    #[error("{} is already there: choose another folder, or pass `replace` to replace that run", .0.display())]
    Taken(PathBuf),
    /// The folder for a set of photos holds something else, or an earlier set that may not be replaced.
    #[error("{} is not empty: choose another folder, or pass `replace` if it holds only an earlier export", .0.display())]
    NotEmpty(PathBuf),
    /// Another run is writing to this folder.
    #[error("{} is in use, since another run is still writing to it: choose another folder", .0.display())]
    Busy(PathBuf),
    /// The operating system refused the write.
    #[error("cannot write {}: {cause}; check that the folder exists, is writable and has room", .path.display())]
    Write {
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A mask could not be saved.
    #[error(transparent)]
    Image(#[from] ImageError),
}

/// Returns a function for `map_err` that names `path` in the error.
pub(super) fn writing<E: Into<io::Error>>(path: &Path) -> impl FnOnce(E) -> OutputError {
    move |cause| OutputError::Write { path: path.into(), cause: cause.into() }
}
