//! Why a camera cannot be used.

use crate::geometry::CalibrationError;
use std::path::PathBuf;

/// Why a camera cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CameraError {
    /// The cargo feature is off.
    #[error(
        "this build has no RealSense support: install librealsense 2.56 or later and rebuild with \
         the `realsense` feature (see docs/camera.md){}",
        bag.as_ref().map(|p| format!("; `source::open` reads {} without either", p.display())).unwrap_or_default()
    )]
    NotBuilt {
        /// The file that was to be played.
        bag: Option<PathBuf>,
    },
    /// The SDK would refuse the bindings.
    #[error(
        "librealsense {installed} is installed, but this build needs {bindings} or a later \
         release of that major version; install one (see docs/camera.md)"
    )]
    Version {
        /// The version of the SDK.
        installed: String,
        /// The version that the bindings were made for.
        bindings: String,
    },
    /// The driver sees no device.
    #[error("no camera was found; plug one in")]
    NoCamera,
    /// No device has the serial number.
    #[error("no camera has the serial number {serial}; there is {found}")]
    UnknownSerial {
        /// What was asked for.
        serial: String,
        /// The devices there are, in words.
        found: String,
    },
    /// There is a choice, and none was made.
    #[error("there are several cameras, so choose one with `Request::serial`: {0}")]
    Several(String),
    /// The device cannot deliver what was asked for.
    #[error("{device} cannot deliver {wanted}; {advice}")]
    Unavailable {
        /// The device and its link, in words.
        device: String,
        /// What was asked for.
        wanted: String,
        /// What to do instead.
        advice: String,
    },
    /// The calibration cannot be right.
    #[error(transparent)]
    Calibration(#[from] CalibrationError),
    /// The driver failed, in its own words.
    #[error("{0}")]
    Driver(String),
    /// The system refused a thread.
    #[error("cannot start a thread: {0}")]
    Thread(std::io::Error),
}
