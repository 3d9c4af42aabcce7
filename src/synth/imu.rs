//! An IMU that is fixed to a generated camera.

use super::motion::{FRAMES_PER_S, between_frames};
use super::random::{hash, normal};
use crate::geometry::{GRAVITY_M_PER_S2, ImuSample, Pose, Stamp};
use nalgebra::Vector3;

/// The path is differentiated over this many frames to each side.
const DIFFERENCE_FRAMES: f64 = 0.01;
/// The biases wander smoothly, between random values that are this far apart.
const WANDER_S: f64 = 10.0;

/// A generated IMU. The default is like the one in a RealSense D435i. Each pair of figures is for the
/// gyro, in rad/s, and for the accelerometer, in m/s².
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Imu {
    /// Where it is mounted.
    pub colour_from_imu: Pose,
    /// Samples a second. Each has both readings.
    pub rate_hz: u32,
    /// The density of the white noise, per √Hz.
    pub noise_densities: [f64; 2],
    /// The biases, along its own axes.
    pub biases: [[f64; 3]; 2],
    /// The standard deviation by which those drift, over about ten seconds.
    pub drifts: [f64; 2],
    /// The readings saturate at these.
    pub ranges: [f64; 2],
    /// Its stamps are later than the images' by this.
    pub time_offset_s: f64,
}

impl Default for Imu {
    fn default() -> Self {
        Self {
            colour_from_imu: Pose::new(
                Vector3::new(0.02, -0.005, -0.012),
                Vector3::z() * std::f64::consts::FRAC_PI_2,
            ),
            rate_hz: 200,
            noise_densities: [2.5e-4, 2e-3],
            biases: [[0.004, -0.003, 0.005], [0.04, -0.03, 0.05]],
            drifts: [2e-4, 5e-3],
            ranges: [1000f64.to_radians(), 4.0 * GRAVITY_M_PER_S2],
            time_offset_s: 0.0,
        }
    }
}

impl Imu {
    /// The sample that is `index` after the one at frame 0. It has no errors without a `seed`.
    pub(super) fn sample(
        &self,
        path: &dyn Fn(usize) -> Pose,
        index: usize,
        seed: Option<u32>,
    ) -> ImuSample {
        let rate_hz = f64::from(self.rate_hz.max(1));
        let time_s = index as f64 / rate_hz;
        let (frame, step_s) = (time_s * FRAMES_PER_S, DIFFERENCE_FRAMES / FRAMES_PER_S);
        let at = between_frames::<6>(path, frame as usize, frame);
        let [before, now, after] = [-1.0, 0.0, 1.0]
            .map(|side| at(frame + side * DIFFERENCE_FRAMES) * self.colour_from_imu);
        let rate = before.inv_mul(&after).rotation.scaled_axis() / (2.0 * step_s);
        let [first, middle, last] = [before, now, after].map(|pose| pose.translation.vector);
        let acceleration = (first - 2.0 * middle + last) / (step_s * step_s);
        let force = now.rotation.inverse() * (acceleration + Vector3::z() * GRAVITY_M_PER_S2);

        let read = |sensor: usize, exact: Vector3<f64>| {
            Some([0, 1, 2].map(|axis| {
                let error = seed.map_or(0.0, |seed| {
                    let key = hash(hash(7, seed), (3 * sensor + axis) as u32);
                    let white = f64::from(normal(hash(key, index as u32))) * rate_hz.sqrt();
                    self.biases[sensor][axis]
                        + self.drifts[sensor] * wander(hash(key, u32::MAX), time_s)
                        + self.noise_densities[sensor] * white
                });
                (exact[axis] + error).min(self.ranges[sensor]).max(-self.ranges[sensor])
            }))
        };
        let stamp = Stamp::default().after(time_s + self.time_offset_s);
        ImuSample::new(stamp, read(0, rate), read(1, force))
    }
}

fn wander(key: u32, time_s: f64) -> f64 {
    let at = time_s / WANDER_S;
    let [before, after] = [0, 1].map(|next| f64::from(normal(hash(key, at as u32 + next))));
    before + (after - before) * at.fract()
}
