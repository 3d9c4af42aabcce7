//! Wraps the errors of librealsense.

use crate::source::camera::CameraError;
use std::fmt::Display;

pub(super) fn sdk_error(error: impl Display) -> CameraError {
    CameraError::Driver(format!("librealsense: {error}"))
}
