//! The samples of wheel odometry, or of any other that a robot has.

use super::{Pose, Stamp};

/// Where a robot's own odometry puts its base. Only the motion between samples is used.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct OdometrySample {
    /// When it holds, on the clock of the images.
    pub stamp: Stamp,
    /// The base's pose, in any frame that does not jump.
    pub odometry_from_base: Pose,
}

impl OdometrySample {
    /// The base's pose at a moment.
    pub const fn new(stamp: Stamp, odometry_from_base: Pose) -> Self {
        Self { stamp, odometry_from_base }
    }
}

/// What a source states of its odometry.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[non_exhaustive]
pub struct OdometryCalibration {
    /// The colour camera's pose on the base that the samples are of.
    pub base_from_colour: Option<Pose>,
}

impl OdometryCalibration {
    /// Odometry of a base that has the camera at this pose.
    pub const fn new(base_from_colour: Option<Pose>) -> Self {
        Self { base_from_colour }
    }
}
