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
    /// Reading the file failed.
    #[error("cannot be read: {0}; check the path and its permissions")]
    Read(std::io::Error),
    /// Writing the file failed.
    #[error("cannot be written: {0}; check that the folder exists, is writable and has room")]
    Write(std::io::Error),
    /// The file is of no known format.
    #[error("is neither PNG nor JPEG; convert it to one of them")]
    UnknownFormat,
    /// The file is empty, cut short or corrupt.
    #[error("is damaged ({0}); copy or download it again")]
    Damaged(String),
    /// The file holds the named kind of image, which cannot be depth.
    #[error("is {0}, but depth must be a 16-bit grey PNG; export the raw depth, not a picture")]
    NotDepth(String),
    /// The file does not hold optical flow.
    #[error("is neither a Middlebury .flo nor a KITTI flow PNG, which has three 16-bit channels")]
    NotFlow,
    /// The header claims more pixels than are read.
    #[error("claims {0} pixels, more than the 8192x8192 that are read; repair or shrink it")]
    TooLarge(Size),
    /// The file's extension does not tell which format to write.
    #[error("has no known extension; end the name in .png or .jpg")]
    UnknownExtension,
    /// The format cannot hold the image.
    #[error("cannot hold this image ({0}); choose another format or size")]
    Unencodable(String),
    /// A NumPy array has this in place of an image's shape and type.
    #[error("holds {0}; save colour as HxWx3 uint8, and depth as HxW uint16 or float32")]
    UnfitArray(String),
}

impl ImageFault {
    pub(super) fn of(self, path: &Path) -> ImageError {
        ImageError { path: path.to_owned(), fault: self }
    }
}

/// Bounds what a damaged header can make us allocate.
pub(crate) const MAX_PIXELS: usize = 8192 * 8192;

pub(super) fn damaged(cause: impl ToString) -> ImageFault {
    ImageFault::Damaged(cause.to_string().trim().trim_end_matches('.').to_owned())
}

pub(super) fn checked_size(width: usize, height: usize) -> Result<Size, ImageFault> {
    match width.saturating_mul(height) {
        0 => Err(damaged("it has no pixels")),
        1..=MAX_PIXELS => Ok(Size::new(width, height)),
        _ => Err(ImageFault::TooLarge(Size::new(width, height))),
    }
}
