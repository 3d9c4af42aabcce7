//! Taking the camera's own motion out of a frame.
//!
//! A rolling shutter takes each row at another time, and depth is seldom taken together with colour.
//! Given the camera's speed, keypoints and texels are moved to where they were when the middle row
//! of colour was taken. Both backends give the same bits.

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

/// No camera's timing is further from zero than this.
const MOST_S: f64 = 0.06;

settings! {
    /// When a frame's rows and its depth were taken.
    ShutterSettings in "shutter" {
        correct: bool,
        readout_s: f64 = -MOST_S..=MOST_S,
        depth_delay_s: f64 = -MOST_S..=MOST_S,
        sigma_s: f64 = 0.0..=1.0,
        memory_frames: usize = 1..=1_000_000,
        max_gap_s: f64 = 0.0..=10.0,
        lead_share: f64 = 0.0..=1.0,
    }
}

/// A camera's timing, as tracking has found it.
#[derive(Debug, Clone, Copy, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Timing {
    /// From the top row to the bottom one. It is 0 for a global shutter.
    pub readout_s: f64,
    /// How much later depth is taken than its stamp says, on colour's clock.
    pub depth_delay_s: f64,
}

/// How the camera moved while it took a frame. Twin of `ShutterMotion` in `shutter.cu`.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct ShutterMotion {
    /// Both along the camera's own axes.
    pub velocity_m_per_s: [f32; 3],
    pub angular_velocity_rad_per_s: [f32; 3],
    pub readout_s: f32,
    /// From colour to depth.
    pub depth_delay_s: f32,
}

const _: () = assert!(size_of::<ShutterMotion>() == 32);

/// A keypoint's slope of depth is taken this far to each side of it.
const SLOPE_REACH: usize = 4;

impl ShutterMotion {
    /// `twist` is the camera's in a second, and `stamped_delay_s` what depth's stamp says.
    pub fn new(twist: &Vector6<f64>, timing: Timing, stamped_delay_s: f64) -> Self {
        Self {
            velocity_m_per_s: twist.fixed_rows::<3>(0).into_owned().cast().into(),
            angular_velocity_rad_per_s: twist.fixed_rows::<3>(3).into_owned().cast().into(),
            readout_s: timing.readout_s as f32,
            depth_delay_s: (timing.depth_delay_s + stamped_delay_s) as f32,
        }
    }

    /// Where a point of the straight frame was when colour took it, and when depth did.
    #[inline(always)]
    pub fn skewed(&self, camera: &Pinhole, point: &Keypoint) -> [Keypoint; 2] {
        let [across, down, away] = self.drift(camera, point);
        let row_s = self.readout_s * row_share(camera, point.y);
        [row_s, row_s + self.depth_delay_s].map(|time_s| Keypoint {
            x: point.x + across * time_s,
            y: point.y + down * time_s,
            depth_m: point.depth_m * (1.0 + away * time_s),
            ..*point
        })
    }

    /// How fast what a pixel shows drifts: across and down in pixels, and away as a share of its depth.
    #[inline(always)]
    fn drift(&self, camera: &Pinhole, keypoint: &Keypoint) -> [f32; 3] {
        let ray = camera.unproject(keypoint.x, keypoint.y, 1.0);
        let back = Vec3::from(self.velocity_m_per_s) * (1.0 / keypoint.depth_m)
            + Vec3::from(self.angular_velocity_rad_per_s).cross(&ray);
        [(ray.x * back.z - back.x) * camera.fx, (ray.y * back.z - back.y) * camera.fy, -back.z]
    }
}

/// How far down the image a row is, from -0.5 to 0.5.
fn row_share(camera: &Pinhole, y: f32) -> f32 {
    y / camera.height as f32 - 0.5
}

pub(crate) trait Deskew<D: Device>: Send + Sized {
    fn new(device: &D, layout: &Layout) -> Result<Self>;

    /// Fills `straight`, whose keypoints keep their order. Returns the slope of depth at each, in
    /// metres a pixel across and down, or NaN where it is not on a smooth surface. `other_work` is
    /// done meanwhile, if the device allows that.
    fn run(
        &mut self,
        frame: &Frame<D>,
        pyramid: &Pyramid<D>,
        sweep: &ShutterMotion,
        straight: &mut Frame<D>,
        other_work: impl FnOnce(),
    ) -> Result<&[[f32; 2]]>;
}
