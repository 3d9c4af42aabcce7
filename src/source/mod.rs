//! Where frames come from.

use crate::geometry::{Calibration, Size, Stamp};
use crate::image::RgbdImage;

/// What is known of a source before its first frame.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct SourceInfo {
    /// The layout, in words.
    pub format: String,
    /// The size of every frame.
    pub size: Size,
    /// The camera.
    pub calibration: Calibration,
    /// Where the calibration came from, in words.
    pub calibration_origin: String,
    /// How many frames there are, if that is known.
    pub frames: Option<usize>,
    /// What the user should know, such as listed files that are absent.
    pub warnings: Vec<String>,
}

/// A frame whose pixels are not yet read, so that it is cheap to skip and any thread can decode it.
pub struct PendingFrame {
    /// Its position in the recording, from 0.
    pub position: usize,
    /// When its colour image was taken. Stamps rise strictly.
    pub stamp: Stamp,
    decode: Box<dyn FnOnce() -> Result<RgbdImage, SourceError> + Send>,
}

impl PendingFrame {
    /// A frame that `decode` will produce.
    pub fn new(
        position: usize,
        stamp: Stamp,
        decode: impl FnOnce() -> Result<RgbdImage, SourceError> + Send + 'static,
    ) -> Self {
        Self { position, stamp, decode: Box::new(decode) }
    }

    /// Reads the pixels. An error costs this frame only.
    pub fn decode(self) -> Result<RgbdImage, SourceError> {
        (self.decode)()
    }
}

/// A stream of RGB-D frames. It holds no reference poses, so the tracker cannot see any.
pub trait Source: Send {
    /// What is known of it.
    fn info(&self) -> &SourceInfo;

    /// The next frame in order of time, or `None` at the end.
    fn next_frame(&mut self) -> Option<PendingFrame>;
}

/// Why a recording or one of its frames cannot be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SourceError {}
