//! Why a recording cannot be read.

use crate::geometry::{CalibrationError, Size};
use crate::image::{ImageError, SizeMismatch};
use crate::util::text::TextError;
use std::path::PathBuf;

/// Why a recording or one of its frames cannot be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SourceError {
    /// A source from outside this crate failed.
    #[error(transparent)]
    Other(Box<dyn std::error::Error + Send + Sync>),
    /// The path is missing or unreadable.
    #[error("{}: cannot be opened: {cause}; check the path and its permissions", path.display())]
    #[non_exhaustive]
    Open {
        /// The path that was given.
        path: PathBuf,
        /// The operating system's error.
        cause: std::io::Error,
    },
    /// The path holds no known layout.
    #[error(
        "{}: is not a recording{}; give a .bag, .db3, .mcap, .mkv or .sens file, a folder that \
         holds colour and depth images, or one in a layout of docs/recordings.md{}",
        path.display(),
        found.as_ref().map(|found| format!(": it {found}")).unwrap_or_default(),
        nearby.as_ref().map(|p| format!(", such as {}", p.display())).unwrap_or_default()
    )]
    #[non_exhaustive]
    UnknownLayout {
        /// The path that was given.
        path: PathBuf,
        /// A recording just inside it, or its parent if that is one.
        nearby: Option<PathBuf>,
        /// What it does hold, in words.
        found: Option<String>,
    },
    /// The layout is known, but yields no frame.
    #[error("{}: has no frames: {cause}", path.display())]
    #[non_exhaustive]
    NoFrames {
        /// The recording.
        path: PathBuf,
        /// Why, and what to change.
        cause: String,
    },
    /// Stereo depth was requested, but the recording has no stereo pair.
    #[error(
        "{}: has no stereo pair, which would be in image_0/ and image_1/, or in a RealSense's \
         infrared streams; turn `Topics::stereo` off",
        path.display()
    )]
    #[non_exhaustive]
    NoStereoPair {
        /// The recording.
        path: PathBuf,
    },
    /// No frame can be decoded. This holds the first frame's error.
    #[error("no frame can be read; the first fails with: {0}")]
    NoReadableFrame(Box<SourceError>),
    /// Neither the recording nor the caller gives the intrinsics.
    #[error(
        "{}: the camera is unknown; pass `CalibrationOverride::intrinsics` \
         (and `CalibrationOverride::depth_units_per_metre`, unless depth has \
         {depth_units_per_metre} units a metre), or `CalibrationOverride::camera` with one of {}, \
         or put a calibration beside the images: a calibration.toml, a YAML file of ROS, OpenCV \
         or Kalibr, or a 3x3 matrix",
        path.display(),
        super::CameraModel::names().collect::<Vec<_>>().join(", ")
    )]
    #[non_exhaustive]
    NoCalibration {
        /// The recording.
        path: PathBuf,
        /// The size of its colour images.
        size: Size,
        /// The depth scale that would be used.
        depth_units_per_metre: f64,
    },
    /// The folder identifies a known camera, but its images have another size.
    #[error(
        "the folder points to the {camera} camera, which is calibrated for {expected}, but \
         its images are {found}; pass `CalibrationOverride::intrinsics` for that size"
    )]
    #[non_exhaustive]
    ResizedCamera {
        /// The camera's title.
        camera: String,
        /// The size of the camera's images.
        expected: Size,
        /// The size of the recording's images.
        found: Size,
    },
    /// The calibration is for images of another size.
    #[error(
        "the calibration from {origin} is for {expected} images, but they are {found}; correct it, \
         or pass `CalibrationOverride::intrinsics` for that size"
    )]
    #[non_exhaustive]
    Resized {
        /// Where the calibration came from, in words.
        origin: String,
        /// The size that it states.
        expected: Size,
        /// The size of the recording's images.
        found: Size,
    },
    /// Colour and depth differ in size, and the calibration has no depth camera.
    #[error(
        "{}: depth is {depth} but colour is {colour}, and {origin} gives one lens; describe the \
         depth camera in a [depth] table of calibration.toml, or in the `depth` of \
         `CalibrationOverride::calibration`",
        path.display()
    )]
    #[non_exhaustive]
    NoDepthCamera {
        /// A file that holds a depth image.
        path: PathBuf,
        /// Where the calibration came from, in words.
        origin: String,
        /// The size of the colour images.
        colour: Size,
        /// The size of the depth images.
        depth: Size,
    },
    /// A `.sens` file, or one of its frames, is unusable.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    Sens {
        /// The file.
        path: PathBuf,
        /// What is wrong.
        cause: String,
    },
    /// The calibration is invalid.
    #[error("{cause} (calibration from {origin})")]
    #[non_exhaustive]
    Calibration {
        /// Where the calibration came from, in words.
        origin: String,
        /// What is wrong with it.
        cause: CalibrationError,
    },
    /// A frame's two images differ in size.
    #[error("{} and {}: {cause}", colour.display(), depth.display())]
    #[non_exhaustive]
    Mismatch {
        /// The colour file.
        colour: PathBuf,
        /// The depth file.
        depth: PathBuf,
        /// Their sizes.
        cause: SizeMismatch,
    },
    /// A frame differs in size from the first.
    #[error("{}: is {found}, but the recording began at {expected}; keep one size", path.display())]
    #[non_exhaustive]
    SizeChanged {
        /// The image file.
        path: PathBuf,
        /// The size of the first frame.
        expected: Size,
        /// The size of this frame.
        found: Size,
    },
    /// A RealSense or ROS recording, or one of its frames, is unusable.
    #[error(
        "{}: {fault}{}",
        path.display(),
        damage.as_ref().map(|damage| format!(" (note that {damage})")).unwrap_or_default()
    )]
    #[non_exhaustive]
    Bag {
        /// The recording.
        path: PathBuf,
        /// What is wrong.
        fault: Box<super::BagFault>,
        /// Damage to the file, which may be the cause.
        damage: Option<String>,
    },
    /// An image file is missing or unusable.
    #[error(transparent)]
    Image(#[from] ImageError),
    /// A list, a calibration or a pose file is unusable.
    #[error(transparent)]
    Text(#[from] TextError),
    /// One of a frame's images was not there when the recording was opened.
    #[error("{}: is absent, so the frame's other image is unpaired", .0.display())]
    Absent(PathBuf),
    /// A file was deleted, cut or rewritten after the recording was opened. Unlike other errors of a
    /// frame, this ends a run.
    #[error("{}: was deleted or changed while it was being read", .0.display())]
    Changed(PathBuf),
    /// A video or a Matroska file, or one of its frames, is unusable.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    Video {
        /// The file.
        path: PathBuf,
        /// What is wrong, and what to change.
        cause: String,
    },
}
