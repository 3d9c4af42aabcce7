//! The [`Source`] trait, and the values that it hands over.

use super::camera_report::CameraReport;
use super::{Raw, RawCalibration, SourceError, StreamInfo};
use crate::geometry::{
    Calibration, ImuCalibration, ImuSample, OdometryCalibration, OdometrySample, Pose, Size, Stamp,
};
use crate::image::RgbdImage;
use std::collections::BTreeMap;
use std::sync::Arc;

/// What is known of a source before its first frame.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct SourceInfo {
    /// The format, in words.
    pub format: String,
    /// The size of every frame.
    pub size: Size,
    /// The intrinsics, the extrinsics and the depth scale.
    pub calibration: Calibration,
    /// Where the calibration came from, in words.
    pub calibration_origin: String,
    /// The baseline, if its frames hold a [stereo pair](RgbdImage::stereo) in place of depth.
    pub baseline_m: Option<f64>,
    /// The device's name, if the source gives it. Presets are chosen by it.
    pub camera: Option<String>,
    /// How many frames there are, if that is known.
    pub frames: Option<usize>,
    /// How many colour and how many depth images of a recording are in no frame.
    pub unpaired: [usize; 2],
    /// The streams that it holds.
    pub streams: Vec<StreamInfo>,
    /// What the user should know, such as listed files that are absent.
    pub warnings: Vec<String>,
    /// Whether it has colour images. If not, its frames have black ones of the size of depth.
    pub has_colour: bool,
    /// Present if it has an IMU, whose samples [`Source::take_imu`] gives.
    pub imu: Option<ImuCalibration>,
    /// Present if it has a robot's own odometry, whose samples [`Source::take_odometry`] gives.
    pub odometry: Option<OdometryCalibration>,
    /// The colour camera's pose in each named frame that is fixed to it, as a bag's tf states it.
    pub mounts: BTreeMap<String, Pose>,
    /// Present if a recording has a rectified infrared pair, whose images [`Source::take_infrared`] gives.
    pub infrared: Option<RawCalibration>,
}

impl SourceInfo {
    /// Describes a [`Source`] by its image size and calibration alone. `format` names it, in words.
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
            has_colour: true,
            imu: None,
            odometry: None,
            mounts: BTreeMap::new(),
            infrared: None,
        }
    }
}

/// A frame whose pixels are not yet read, so that it is cheap to skip and any thread can decode it.
pub struct PendingFrame {
    /// Its position in the recording, from 0.
    pub position: usize,
    /// When its colour image was taken. Stamps increase strictly.
    pub stamp: Stamp,
    decode: Decode,
}

enum Decode {
    Once(Box<dyn FnOnce() -> Result<RgbdImage, SourceError> + Send>),
    Repeatable(Arc<dyn Fn() -> Result<RgbdImage, SourceError> + Send + Sync>),
    Imminent(ImageToCome),
}

/// Gives an image within moments.
pub(crate) type ImageToCome = Box<dyn FnOnce() -> RgbdImage + Send>;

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
        Self { position, stamp, decode: Decode::Repeatable(Arc::new(decode)) }
    }

    /// A frame of the right sizes that is just being made. Only its first user waits for it.
    pub(crate) fn imminent(position: usize, stamp: Stamp, image: ImageToCome) -> Self {
        Self { position, stamp, decode: Decode::Imminent(image) }
    }

    /// The image of an [imminent](Self::imminent) frame, or any other frame as it is.
    pub(crate) fn into_imminent(self) -> Result<ImageToCome, Self> {
        if let Decode::Imminent(image) = self.decode { Ok(image) } else { Err(self) }
    }

    /// Another handle to a [stored](Self::stored) frame. It holds no pixels.
    pub fn try_clone(&self) -> Option<Self> {
        let Decode::Repeatable(decode) = &self.decode else { return None };
        Some(Self { decode: Decode::Repeatable(decode.clone()), ..*self })
    }

    /// Reads the pixels. An error affects only this frame.
    pub fn decode(self) -> Result<RgbdImage, SourceError> {
        match self.decode {
            Decode::Once(decode) => decode(),
            Decode::Repeatable(decode) => decode(),
            Decode::Imminent(image) => Ok(image()),
        }
    }
}

/// A stream of RGB-D frames. It holds no reference poses, so the tracker cannot see any.
pub trait Source: Send {
    /// Its format, size and calibration.
    fn info(&self) -> &SourceInfo;

    /// The next frame in order of time, or `None` at the end.
    fn next_frame(&mut self) -> Option<PendingFrame>;

    /// Waits up to `timeout`, and says whether [`Self::next_frame`] would now return at once.
    /// A recording never has to wait.
    fn wait(&mut self, _timeout: std::time::Duration) -> bool {
        true
    }

    /// The IMU's samples up to and including `until` that have not been taken yet, oldest first.
    fn take_imu(&mut self, _until: Stamp) -> Vec<ImuSample> {
        Vec::new()
    }

    /// Likewise the samples of a robot's own odometry.
    fn take_odometry(&mut self, _until: Stamp) -> Vec<OdometrySample> {
        Vec::new()
    }

    /// Likewise decodes a recording's next infrared image, unless that is after `until`.
    fn take_infrared(&mut self, _until: Stamp) -> Option<Result<Raw, SourceError>> {
        None
    }

    /// A live camera's counters so far. A source that returns them is treated as live: the pipeline
    /// drops frames rather than make it wait.
    fn camera_report(&self) -> Option<CameraReport> {
        None
    }
}
