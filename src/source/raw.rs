//! What a camera delivers, before anything is paired, registered or dropped.

use crate::geometry::{ImuSample, Intrinsics, Stamp};
use crate::image::Image;
use std::fmt;
use std::sync::Arc;

/// One measurement of one stream. All stamps are capture times on one clock.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Raw {
    /// A colour image.
    Colour {
        /// When it was taken.
        stamp: Stamp,
        /// Red, green and blue.
        image: Arc<Image<[u8; 3]>>,
    },
    /// A depth image, in the depth camera's own pixels.
    Depth {
        /// When it was taken.
        stamp: Stamp,
        /// Depth in the calibration's units.
        image: Arc<Image<u16>>,
    },
    /// One image of the rectified infrared pair.
    Infrared {
        /// 1 for the left camera, which is the depth camera, and 2 for the right.
        index: u8,
        /// When it was taken.
        stamp: Stamp,
        /// Brightness.
        image: Arc<Image<u8>>,
    },
    /// A reading of the gyroscope.
    Gyro {
        /// When it was taken.
        stamp: Stamp,
        /// The angular velocity about the IMU's axes, which in a RealSense are the depth camera's.
        rad_per_s: [f64; 3],
    },
    /// A reading of the accelerometer.
    Accel {
        /// When it was taken.
        stamp: Stamp,
        /// Acceleration along the IMU's axes, gravity included.
        m_per_s2: [f64; 3],
    },
}

impl Raw {
    /// When it was taken.
    pub fn stamp(&self) -> Stamp {
        match *self {
            Self::Colour { stamp, .. }
            | Self::Depth { stamp, .. }
            | Self::Infrared { stamp, .. }
            | Self::Gyro { stamp, .. }
            | Self::Accel { stamp, .. } => stamp,
        }
    }

    /// The readings of an IMU's sample.
    pub fn of_imu(sample: ImuSample) -> impl Iterator<Item = Self> {
        let stamp = sample.stamp;
        let gyro = sample.gyro_rad_per_s.map(|rad_per_s| Self::Gyro { stamp, rad_per_s });
        gyro.into_iter()
            .chain(sample.accel_m_per_s2.map(|m_per_s2| Self::Accel { stamp, m_per_s2 }))
    }

    /// The sample, if this is a reading of the IMU.
    pub fn imu_sample(&self) -> Option<ImuSample> {
        match *self {
            Self::Gyro { stamp, rad_per_s } => Some(ImuSample::new(stamp, Some(rad_per_s), None)),
            Self::Accel { stamp, m_per_s2 } => Some(ImuSample::new(stamp, None, Some(m_per_s2))),
            _ => None,
        }
    }

    pub(super) fn set_stamp(&mut self, corrected: Stamp) {
        let (Self::Colour { stamp, .. }
        | Self::Depth { stamp, .. }
        | Self::Infrared { stamp, .. }
        | Self::Gyro { stamp, .. }
        | Self::Accel { stamp, .. }) = self;
        *stamp = corrected;
    }
}

/// The calibration of a rectified infrared pair whose left camera is the depth camera.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct RawCalibration {
    /// The intrinsics of both cameras.
    pub intrinsics: Intrinsics,
    /// How far the right camera lies along the left one's x axis. Positive.
    pub baseline_m: f64,
}

impl RawCalibration {
    /// A pair with these intrinsics and this baseline.
    pub const fn new(intrinsics: Intrinsics, baseline_m: f64) -> Self {
        Self { intrinsics, baseline_m }
    }
}

/// One of a camera's streams.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Stream {
    /// Colour images.
    Colour,
    /// Depth images.
    Depth,
    /// The left infrared camera.
    InfraredLeft,
    /// The right infrared camera.
    InfraredRight,
    /// The gyroscope.
    Gyro,
    /// The accelerometer.
    Accel,
}

impl Stream {
    pub(super) fn of(raw: &Raw) -> Self {
        match raw {
            Raw::Colour { .. } => Self::Colour,
            Raw::Depth { .. } => Self::Depth,
            Raw::Infrared { index: 2, .. } => Self::InfraredRight,
            Raw::Infrared { .. } => Self::InfraredLeft,
            Raw::Gyro { .. } => Self::Gyro,
            Raw::Accel { .. } => Self::Accel,
        }
    }

    pub(super) fn is_imu(self) -> bool {
        matches!(self, Self::Gyro | Self::Accel)
    }
}

impl fmt::Display for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Colour => "colour",
            Self::Depth => "depth",
            Self::InfraredLeft => "left infrared",
            Self::InfraredRight => "right infrared",
            Self::Gyro => "gyroscope",
            Self::Accel => "accelerometer",
        })
    }
}

/// The clock that a sample was stamped by: its timestamp domain.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Domain {
    /// The camera's own clock: 32 bits of microseconds, which wrap every 71.6 minutes.
    Hardware,
    /// The camera's clock, mapped to the host's by the SDK. It can step backwards.
    Global,
    /// The host's clock, read when the sample arrived.
    System,
}
