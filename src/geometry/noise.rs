//! The sensor's noise model.

use crate::util::settings::settings;
use bytemuck::{Pod, Zeroable};

settings! {
    /// The noise of the camera. Gates and weights are derived from it.
    #[repr(C)] // Only because it was released so: nothing reads the layout.
    NoiseSettings in "noise" {
        depth_floor_m: f32 = 1e-4..=0.1,
        depth_at_1m_m: f32 = 0.0..=0.1,
        keypoint_px: f32 = 0.05..=10.0,
    }
}

impl NoiseSettings {
    #[inline(always)]
    pub(crate) fn depth(&self) -> DepthNoise {
        DepthNoise { floor_m: self.depth_floor_m, at_1m_m: self.depth_at_1m_m }
    }
}

/// The noise of a triangulating depth sensor: `sigma(z) = floor_m + at_1m_m z^2`. Twin of
/// `DepthNoise` in `common.cuh`.
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct DepthNoise {
    pub floor_m: f32,
    pub at_1m_m: f32,
}

const _: () = assert!(size_of::<DepthNoise>() == 8);

impl DepthNoise {
    /// The standard deviation of a depth.
    #[inline(always)]
    pub fn sigma_m(&self, depth_m: f32) -> f32 {
        self.floor_m + self.at_1m_m * depth_m * depth_m
    }

    /// Whether gates and weights that were made for the `other` are wrong for this one.
    pub fn clearly_exceeds(self, other: Self) -> bool {
        const RATIO: f32 = 1.5;
        self.sigma_m(1.0) >= RATIO * other.sigma_m(1.0)
    }

    /// The noise that is at least this one, and at least the `other`.
    pub fn max(self, other: Self) -> Self {
        Self { floor_m: self.floor_m.max(other.floor_m), at_1m_m: self.at_1m_m.max(other.at_1m_m) }
    }
}
