//! The `[imu]` table of settings.

use crate::geometry::ImuNoise;
use crate::util::settings::settings;

settings! {
    /// Whether an IMU is fused, and the least noise that it is taken to have.
    ImuSettings in "imu" {
        fuse: bool,
        gyroscope_noise_density: f64 = 1e-6..=1.0,
        gyroscope_random_walk: f64 = 1e-8..=1.0,
        accelerometer_noise_density: f64 = 1e-5..=10.0,
        accelerometer_random_walk: f64 = 1e-7..=10.0,
    }
}

impl ImuSettings {
    /// The larger of each figure here and in what the source has `stated`.
    pub(super) fn noise(&self, stated: Option<ImuNoise>) -> ImuNoise {
        let larger = |own: f64, of: fn(ImuNoise) -> f64| own.max(stated.map_or(0.0, of));
        ImuNoise {
            gyroscope_noise_density: larger(self.gyroscope_noise_density, |noise| {
                noise.gyroscope_noise_density
            }),
            gyroscope_random_walk: larger(self.gyroscope_random_walk, |noise| {
                noise.gyroscope_random_walk
            }),
            accelerometer_noise_density: larger(self.accelerometer_noise_density, |noise| {
                noise.accelerometer_noise_density
            }),
            accelerometer_random_walk: larger(self.accelerometer_random_walk, |noise| {
                noise.accelerometer_random_walk
            }),
        }
    }
}
