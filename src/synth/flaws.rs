//! The lasting faults of a real camera, which its calibration does not state.

use super::motion::{FRAMES_PER_S, between_frames};
use super::random::{hash, normal};
use crate::geometry::{Pinhole, Pose};

/// The depth at which the bowl has its stated share.
const BOWL_DEPTH_M: f64 = 3.0;
/// The smooth noise varies over this share of the image's width.
const WAVE_SHARE: f32 = 0.125;

/// How a generated camera differs from its [calibration](super::Scene::calibration). The default is
/// a faultless camera.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[non_exhaustive]
pub struct Flaws {
    /// A flat wall at 3 m is measured as a bowl, whose corners are this share too far. The bias is
    /// one of inverse depth, so the share grows with the distance.
    pub bowl_share: f64,
    /// The true focal length is this share longer than the stated one.
    pub focal_share: f64,
    /// Depth is taken this much later than colour, and its stamp does not say so. Only the camera
    /// moves in that time.
    pub depth_delay_s: f64,
    /// The depth camera is this far to the right of the colour camera, and is not registered to it.
    pub baseline_m: f64,
    /// The standard deviation of a noise in inverse depth that is smooth across the image, and new in
    /// each frame. Like all noise, it is absent from a scene [without](super::Scene::without_noise).
    pub smooth_noise_per_m: f64,
}

impl Flaws {
    /// A bowl of 3%, a focal length that is 3% off, depth 40 ms late, a baseline of 15 mm, and smooth
    /// noise of half a millimetre at 1 m.
    pub const fn severe() -> Self {
        Self {
            bowl_share: 0.03,
            focal_share: 0.03,
            depth_delay_s: 0.04,
            baseline_m: 0.015,
            smooth_noise_per_m: 5e-4,
        }
    }

    /// The pose of the depth camera at `frame`, unless it is the colour camera's. Between frames, the
    /// path is the cubic through the four around.
    pub(super) fn depth_pose(&self, path: &dyn Fn(usize) -> Pose, frame: usize) -> Option<Pose> {
        if self.depth_delay_s == 0.0 && self.baseline_m == 0.0 {
            return None;
        }
        let time = frame as f64 + FRAMES_PER_S * self.depth_delay_s;
        Some(
            between_frames::<4>(path, frame, time)(time)
                * Pose::translation(self.baseline_m, 0.0, 0.0),
        )
    }

    /// Adds the bowl to an image of inverse depths, and the smooth noise of `key` if there is one.
    pub(super) fn bend(&self, camera: &Pinhole, key: Option<u32>, inverse_depths: &mut [f32]) {
        let key = key.filter(|_| self.smooth_noise_per_m != 0.0);
        if self.bowl_share == 0.0 && key.is_none() {
            return;
        }
        let at_corner = camera.cx * camera.cx + camera.cy * camera.cy;
        let bowl = (-self.bowl_share / (1.0 + self.bowl_share) / BOWL_DEPTH_M) as f32 / at_corner;
        let wave_px = WAVE_SHARE * camera.width as f32;
        let width = camera.size().width;
        for (pixel, value) in
            inverse_depths.iter_mut().enumerate().filter(|(_, value)| **value > 0.0)
        {
            let [x, y] = [pixel % width, pixel / width].map(|at| at as f32);
            *value += bowl * ((x - camera.cx).powi(2) + (y - camera.cy).powi(2));
            if let Some(key) = key {
                *value +=
                    self.smooth_noise_per_m as f32 * value_noise(key, x / wave_px, y / wave_px);
            }
        }
    }
}

/// Normal numbers at whole coordinates, and their bilinear interpolation between.
pub(super) fn value_noise(key: u32, x: f32, y: f32) -> f32 {
    let node = |right: u32, down: u32| normal(hash(hash(key, y as u32 + down), x as u32 + right));
    let [top, bottom] =
        [0, 1].map(|down| node(0, down) + x.fract() * (node(1, down) - node(0, down)));
    top + y.fract() * (bottom - top)
}
