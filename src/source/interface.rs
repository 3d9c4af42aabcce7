//! The [`Source`] trait, and the values that it hands over.

use super::camera_report::CameraReport;
use super::{SourceError, StreamInfo};
use crate::geometry::{Calibration, Size, Stamp};
use crate::image::RgbdImage;
use std::sync::Arc;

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
    /// The baseline of its stereo pair, if its frames [bring one](RgbdImage::stereo) in place of depth.
    pub baseline_m: Option<f64>,
    /// The device's name, if the source gives it. Presets are chosen by it.
    pub camera: Option<String>,
    /// How many frames there are, if that is known.
    pub frames: Option<usize>,
    /// How many colour and how many depth images of a recording found no partner.
    pub unpaired: [usize; 2],
    /// The streams that it holds.
    pub streams: Vec<StreamInfo>,
    /// What the user should know, such as listed files that are absent.
    pub warnings: Vec<String>,
}

impl SourceInfo {
    /// For a [`Source`] of which only the camera is known. `format` says what it is, in words.
    pub fn new(format: impl Into<String>, size: Size, calibration: Calibration) -> Self {
        Self {
            format: format.into(),
            size,
            calibration,
            calibration_origin: "the source".into(),
            baseline_m: None,
            camera: None,
            frames: None,
            unpaired: [0; 2],
            streams: Vec::new(),
            warnings: Vec::new(),
        }
    }
}

/// A frame whose pixels are not yet read, so that it is cheap to skip and any thread can decode it.
pub struct PendingFrame {
    /// Its position in the recording, from 0.
    pub position: usize,
    /// When its colour image was taken. Stamps rise strictly.
    pub stamp: Stamp,
    decode: Decode,
}

enum Decode {
    Once(Box<dyn FnOnce() -> Result<RgbdImage, SourceError> + Send>),
    Often(Arc<dyn Fn() -> Result<RgbdImage, SourceError> + Send + Sync>),
}

impl PendingFrame {
    /// A frame that `decode` will produce.
    pub fn new(
        position: usize,
        stamp: Stamp,
        decode: impl FnOnce() -> Result<RgbdImage, SourceError> + Send + 'static,
    ) -> Self {
        Self { position, stamp, decode: Decode::Once(Box::new(decode)) }
    }

    /// A frame of a recording, which `decode` can produce again at any time.
    pub fn stored(
        position: usize,
        stamp: Stamp,
        decode: impl Fn() -> Result<RgbdImage, SourceError> + Send + Sync + 'static,
    ) -> Self {
        Self { position, stamp, decode: Decode::Often(Arc::new(decode)) }
    }

    /// Another handle to a [stored](Self::stored) frame. It holds no pixels.
    pub fn try_clone(&self) -> Option<Self> {
        let Decode::Often(decode) = &self.decode else { return None };
        Some(Self { decode: Decode::Often(decode.clone()), ..*self })
    }

    /// Reads the pixels. An error costs this frame only.
    pub fn decode(self) -> Result<RgbdImage, SourceError> {
        match self.decode {
            Decode::Once(decode) => decode(),
            Decode::Often(decode) => decode(),
        }
    }
}

/// A stream of RGB-D frames. It holds no reference poses, so the tracker cannot see any.
pub trait Source: Send {
    /// What is known of it.
    fn info(&self) -> &SourceInfo;

    /// The next frame in order of time, or `None` at the end.
    fn next_frame(&mut self) -> Option<PendingFrame>;

    /// Waits up to `timeout`, and says whether [`Self::next_frame`] would now return at once.
    /// A recording never has to wait.
    fn wait(&mut self, _timeout: std::time::Duration) -> bool {
        true
    }

    /// A live camera's counts so far. A source that has them sets the pace and is never waited for.
    fn camera_report(&self) -> Option<CameraReport> {
        None
    }
}
