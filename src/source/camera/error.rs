//! Why a camera cannot be used.

use crate::geometry::CalibrationError;
use std::path::PathBuf;

/// Why a camera cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CameraError {
    /// The `realsense` cargo feature is off.
    #[error(
        "this build has no RealSense support: install librealsense 2.56 or later and rebuild with \
         the `realsense` feature (see docs/camera.md){}",
        other_reader(bag)
    )]
    NotBuilt {
        /// The file that was to be played.
        bag: Option<PathBuf>,
    },
    /// The installed SDK is not compatible with the bindings.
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
        /// The serial number that was requested.
        serial: String,
        /// The devices that are plugged in, in words.
        found: String,
    },
    /// Several cameras are plugged in, and no serial number was given.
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
    /// The calibration is invalid.
    #[error(transparent)]
    Calibration(#[from] CalibrationError),
    /// The driver failed, with this message.
    #[error("{0}")]
    Driver(String),
    /// A thread could not be started.
    #[error("cannot start a thread: {0}")]
    Thread(std::io::Error),
    /// The SDK cannot be loaded.
    #[error(
        "the RealSense SDK cannot be loaded ({cause}): install librealsense 2.56 or later, or name \
         its file in BUNDLEFLOW_REALSENSE_LIBRARY (see docs/camera.md){}",
        other_reader(bag)
    )]
    NoSdk {
        /// The message of the system's loader.
        cause: String,
        /// The file that was to be played.
        bag: Option<PathBuf>,
    },
}

fn other_reader(bag: &Option<PathBuf>) -> String {
    let advice =
        |bag: &PathBuf| format!("; `source::open` reads {} without the SDK", bag.display());
    bag.as_ref().map(advice).unwrap_or_default()
}
