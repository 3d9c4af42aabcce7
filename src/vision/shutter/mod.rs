//! Deskewing: rolling-shutter correction, and correction of the delay between colour and depth.
//!
//! A rolling shutter exposes each row at another time, and depth is seldom taken together with
//! colour. Given the camera's velocity, keypoints and texels are moved along the motion field to
//! where they were when the middle row of colour was exposed. Both backends give the same bits.

pub(crate) mod cpu;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
mod estimate;
#[cfg(test)]
mod tests;

pub(crate) use estimate::{TimingEstimator, TimingObservation};

use super::device::{Device, Result};
use super::frame::{Frame, Keypoint, Layout};
use super::pyramid::Pyramid;
use crate::geometry::{Pinhole, Vec3};
use crate::util::settings::settings;
use bytemuck::{Pod, Zeroable};
use nalgebra::Vector6;

/// The largest readout time or depth delay, in either direction.
const MAX_TIME_S: f64 = 0.06;

settings! {
    /// Rolling-shutter correction (deskewing), and the online calibration of its timing.
    ShutterSettings in "shutter" {
        correct: bool,
        readout_s: f64 = -MAX_TIME_S..=MAX_TIME_S,
        depth_delay_s: f64 = -MAX_TIME_S..=MAX_TIME_S,
        sigma_s: f64 = 0.0..=1.0,
        memory_frames: usize = 1..=1_000_000,
        max_gap_s: f64 = 0.0..=10.0,
        lead_share: f64 = 0.0..=1.0,
    }
}

/// A camera's timing, as tracking has estimated it.
#[derive(Debug, Clone, Copy, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Timing {
    /// The rolling shutter's readout time, from the top row to the bottom one. It is 0 for a global
    /// shutter.
    pub readout_s: f64,
    /// How much later depth is taken than its stamp says, on colour's clock.
    pub depth_delay_s: f64,
}

/// How the camera moved while it took a frame. Twin of `ShutterMotion` in `shutter.cu`.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct ShutterMotion {
    /// Both velocities are in the camera's frame.
    pub velocity_m_per_s: [f32; 3],
    pub angular_velocity_rad_per_s: [f32; 3],
    pub readout_s: f32,
    /// How much later depth was taken than colour.
    pub depth_delay_s: f32,
}

const _: () = assert!(size_of::<ShutterMotion>() == 32);

/// A keypoint's depth gradient is taken from this many pixels to each side of it.
const GRADIENT_REACH: usize = 4;

impl ShutterMotion {
    /// `twist` is the camera's velocity per second, and `stamped_delay_s` the delay of depth by its
    /// stamp.
    pub fn new(twist: &Vector6<f64>, timing: Timing, stamped_delay_s: f64) -> Self {
        Self {
            velocity_m_per_s: twist.fixed_rows::<3>(0).into_owned().cast().into(),
            angular_velocity_rad_per_s: twist.fixed_rows::<3>(3).into_owned().cast().into(),
            readout_s: timing.readout_s as f32,
            depth_delay_s: (timing.depth_delay_s + stamped_delay_s) as f32,
        }
    }

    /// The inverse of deskewing: where a point appears in the colour image, and in the depth image.
    #[inline(always)]
    pub fn skewed(&self, camera: &Pinhole, point: &Keypoint) -> [Keypoint; 2] {
        let [across, down, away] = self.motion_field(camera, point);
        let row_s = self.readout_s * row_offset(camera, point.y);
        [row_s, row_s + self.depth_delay_s].map(|time_s| Keypoint {
            x: point.x + across * time_s,
            y: point.y + down * time_s,
            depth_m: point.depth_m * (1.0 + away * time_s),
            ..*point
        })
    }

    /// The velocity of a static point: across and down in pixels per second, and away from the
    /// camera as a share of its depth per second.
    #[inline(always)]
    fn motion_field(&self, camera: &Pinhole, keypoint: &Keypoint) -> [f32; 3] {
        let ray = camera.unproject(keypoint.x, keypoint.y, 1.0);
        let back = Vec3::from(self.velocity_m_per_s) * (1.0 / keypoint.depth_m)
            + Vec3::from(self.angular_velocity_rad_per_s).cross(&ray);
        [(ray.x * back.z - back.x) * camera.fx, (ray.y * back.z - back.y) * camera.fy, -back.z]
    }
}

/// A row's exposure time as a share of the readout time, from -0.5 at the top to 0.5 at the bottom.
fn row_offset(camera: &Pinhole, y: f32) -> f32 {
    y / camera.height as f32 - 0.5
}

/// A backend's implementation of deskewing.
pub(crate) trait Deskew<D: Device>: Send + Sized {
    fn new(device: &D, layout: &Layout) -> Result<Self>;

    /// Fills `deskewed`, whose keypoints keep their order. Returns the depth gradient at each, in
    /// metres per pixel across and down, or NaN where the surface is not smooth. It also calls
    /// `other_work`: concurrently, if the device can.
    fn run(
        &mut self,
        frame: &Frame<D>,
        pyramid: &Pyramid<D>,
        motion: &ShutterMotion,
        deskewed: &mut Frame<D>,
        other_work: impl FnOnce(),
    ) -> Result<&[[f32; 2]]>;
}
