//! An IMU's samples, and its calibration.

use super::{Pose, Stamp};
use serde::{Deserialize, Serialize};

/// Standard gravity. Anywhere on Earth it is within 0.3% of this.
pub(crate) const GRAVITY_M_PER_S2: f64 = 9.80665;

/// One reading of an IMU, along its own axes. Some IMUs sample their two sensors apart, so either
/// may be absent.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct ImuSample {
    /// When it was taken, on the clock of the images.
    pub stamp: Stamp,
    /// The angular velocity.
    pub gyro_rad_per_s: Option<[f64; 3]>,
    /// The specific force: at rest it is about 9.8, and points up.
    pub accel_m_per_s2: Option<[f64; 3]>,
}

impl ImuSample {
    /// A reading. A vector that is not finite counts as absent.
    pub fn new(
        stamp: Stamp,
        gyro_rad_per_s: Option<[f64; 3]>,
        accel_m_per_s2: Option<[f64; 3]>,
    ) -> Self {
        let [gyro_rad_per_s, accel_m_per_s2] = [gyro_rad_per_s, accel_m_per_s2]
            .map(|vector| vector.filter(|vector| vector.iter().all(|value| value.is_finite())));
        Self { stamp, gyro_rad_per_s, accel_m_per_s2 }
    }
}

/// What a source states of its IMU.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[non_exhaustive]
pub struct ImuCalibration {
    /// The extrinsics: the transform from the IMU's frame to the colour camera's.
    pub colour_from_imu: Option<Pose>,
    /// The noise of its sensors.
    pub noise: Option<ImuNoise>,
}

impl ImuCalibration {
    /// An IMU with these extrinsics, whose noise is not stated.
    pub const fn new(colour_from_imu: Option<Pose>) -> Self {
        Self { colour_from_imu, noise: None }
    }
}

/// An IMU's continuous-time noise, under the names that Kalibr and EuRoC give it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ImuNoise {
    /// In rad/s/√Hz.
    pub gyroscope_noise_density: f64,
    /// In rad/s²/√Hz.
    pub gyroscope_random_walk: f64,
    /// In m/s²/√Hz.
    pub accelerometer_noise_density: f64,
    /// In m/s³/√Hz.
    pub accelerometer_random_walk: f64,
}

impl ImuNoise {
    const KEYS: [&str; 4] = [
        "gyroscope_noise_density",
        "gyroscope_random_walk",
        "accelerometer_noise_density",
        "accelerometer_random_walk",
    ];

    /// Looks each field up by its name. Returns `None` unless all are there.
    pub(crate) fn from_named(value_of: impl Fn(&str) -> Option<f64>) -> Option<Self> {
        let [gyro, gyro_walk, accel, accel_walk] = Self::KEYS.map(value_of);
        Some(Self {
            gyroscope_noise_density: gyro?,
            gyroscope_random_walk: gyro_walk?,
            accelerometer_noise_density: accel?,
            accelerometer_random_walk: accel_walk?,
        })
    }

    /// Each field with its name.
    pub(crate) fn named(&self) -> impl Iterator<Item = (&'static str, f64)> {
        Self::KEYS.into_iter().zip([
            self.gyroscope_noise_density,
            self.gyroscope_random_walk,
            self.accelerometer_noise_density,
            self.accelerometer_random_walk,
        ])
    }
}
