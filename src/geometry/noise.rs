//! How uncertain the camera's measurements are.

use crate::util::settings::settings;

settings! {
    /// The noise of the camera. Gates and weights are derived from it.
    #[derive(bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C)]
    NoiseSettings in "noise" {
        depth_floor_m: f32 = 1e-4..=0.1,
        depth_at_1m_m: f32 = 0.0..=0.1,
        keypoint_px: f32 = 0.05..=10.0,
    }
}

impl NoiseSettings {
    /// The standard deviation of a depth. Triangulating sensors lose precision with its square.
    #[inline(always)]
    pub(crate) fn depth_sigma_m(&self, depth_m: f32) -> f32 {
        self.depth_floor_m + self.depth_at_1m_m * depth_m * depth_m
    }
}
