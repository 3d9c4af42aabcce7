//! Why a run could not start, or ended early.

use super::settings::SettingsError;
use crate::geometry::{CalibrationError, Size};
use crate::map::file::MapError;
use crate::vision::{Rejection, StereoError, VisionError};
use std::ops::RangeInclusive;

/// The widths and heights that the methods can work with.
pub(super) const SIDES: RangeInclusive<usize> = 32..=8192;
/// No sensor is further than this from another, or from its robot's base.
pub(super) const MAX_MOUNT_M: f64 = 100.0;

/// Why a run could not start, or ended early.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PipelineError {
    /// A setting cannot be used.
    #[error(transparent)]
    Settings(#[from] SettingsError),
    /// The calibration cannot be that of these images.
    #[error(transparent)]
    Calibration(#[from] CalibrationError),
    /// The images are too small or too large.
    #[error("the images are {0}, but each side must be from {min} to {max} pixels", min = SIDES.start(), max = SIDES.end())]
    ImageSize(Size),
    /// The images of a pair differ in size, from each other or from the calibration.
    #[error("the frames must have one size, but {0}")]
    PairSize(String),
    /// The camera's motion between two frames was asked for, but they do not match.
    #[error("the camera's motion could not be found ({0})")]
    NoCameraMotion(Rejection),
    /// Depth cannot be found from a frame's pair.
    #[error(transparent)]
    Stereo(#[from] StereoError),
    /// A map cannot be used, or saved.
    #[error(transparent)]
    Map(#[from] MapError),
    /// There is nothing to localise in.
    #[error("localising needs a map: set `Options::map`")]
    NoMap,
    /// The backend failed.
    #[error(transparent)]
    Vision(#[from] VisionError),
    /// The backend failed in this stage, during the run.
    #[error("the {0} stage failed: {1}")]
    Stage(&'static str, VisionError),
    /// The system refused a thread.
    #[error("cannot start a thread: {0}")]
    Thread(std::io::Error),
    /// A stage panicked, which is a bug.
    #[error("the {0} stage stopped unexpectedly; this is a bug")]
    Panicked(&'static str),
    /// The map was to be saved, but has no keyframe yet.
    #[error("there is no map to save, since no frame has been tracked yet")]
    EmptyMap,
    /// The map was to be saved, but a stage has failed.
    #[error("tracking has stopped; `finish` gives the cause and the results so far")]
    Stopped,
    /// The recording can no longer be read.
    #[error(transparent)]
    Source(Box<crate::source::SourceError>),
    /// The mask of pixels to ignore has the first size, and the colour images the second.
    #[error("`Options::ignore` is {0}, but the colour images are {1}; draw it on one of them")]
    IgnoreSize(Size, Size),
    /// The mask of pixels to ignore leaves none.
    #[error("`Options::ignore` covers the whole image; what is to be used must be black")]
    AllIgnored,
    /// The pose of the camera on the robot, or of the IMU beside the camera, cannot be one.
    #[error(
        "a sensor's mount must be a rotation and a translation of under {MAX_MOUNT_M} m; check `Options::base_from_camera` and the IMU's"
    )]
    Mount,
}
