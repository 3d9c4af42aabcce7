//! Why an image file cannot be read or written.

use crate::geometry::Size;
use std::path::{Path, PathBuf};

/// An image file, and what is wrong with it.
#[derive(Debug, thiserror::Error)]
#[error("{}: {fault}", path.display())]
#[non_exhaustive]
pub struct ImageError {
    /// The file.
    pub path: PathBuf,
    /// What is wrong.
    pub fault: ImageFault,
}

/// What can be wrong with an image file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ImageFault {
    /// The system refused to read it.
    #[error("cannot be read: {0}; check the path and its permissions")]
    Read(std::io::Error),
    /// The system refused to write it.
    #[error("cannot be written: {0}; check that the folder exists, is writable and has room")]
    Write(std::io::Error),
    /// Its content is of no known format.
    #[error("is neither PNG nor JPEG; convert it to one of them")]
    UnknownFormat,
    /// It is empty, cut short or corrupt.
    #[error("is damaged ({0}); copy or download it again")]
    Damaged(String),
    /// It holds the named kind of image, which cannot be depth.
    #[error("is {0}, but depth must be a 16-bit grey PNG; export the raw depth, not a picture")]
    NotDepth(String),
    /// It is no file of optical flow.
    #[error("is neither a Middlebury .flo nor a KITTI flow PNG, which has three 16-bit channels")]
    NotFlow,
    /// It claims a size that no camera has.
    #[error("claims {0} pixels, more than the 8192x8192 that are read; repair or shrink it")]
    TooLarge(Size),
    /// Its name does not tell which format to write.
    #[error("has no known extension; end the name in .png or .jpg")]
    UnknownExtension,
    /// The format cannot hold the image.
    #[error("cannot hold this image ({0}); choose another format or size")]
    Unencodable(String),
}

impl ImageFault {
    pub(super) fn of(self, path: &Path) -> ImageError {
        ImageError { path: path.to_owned(), fault: self }
    }
}
