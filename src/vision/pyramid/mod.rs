//! The depth-aware image pyramid, which scene flow, alignment and the thumbnail share.
//!
//! Each level halves the one before with (1 4 6 4 1) / 16 on both axes, borders clamped. A depth
//! tap is also weighted by `max(0, gate - |z - centre|)`, so surfaces do not blend across an edge.
//! A missing centre stays missing. Both backends give the same bits.

pub(crate) mod cpu;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;

use super::device::{Device, Result};
use crate::geometry::Pinhole;
use std::ops::Range;

/// No level is made whose shorter side would be under this.
const MIN_SIDE: i32 = 8;
const TAPS: [f32; 5] = [0.0625, 0.25, 0.375, 0.25, 0.0625];
const DEPTH_GATE_M: f32 = 0.1;

/// One level's grid, and where its pixels start in the pyramid's arrays.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Level {
    pub camera: Pinhole,
    pub offset: usize,
}

impl Level {
    pub fn range(&self) -> Range<usize> {
        self.offset..self.offset + self.camera.size().area()
    }
}

/// The levels of a pyramid over `camera`, finest first.
pub(crate) fn levels(camera: Pinhole) -> Vec<Level> {
    let coarser = |level: &Level| {
        let camera = level.camera.halved();
        // The offset is aligned, so that kernels may load four pixels at once.
        let offset = level.range().end.next_multiple_of(4);
        (camera.width.min(camera.height) >= MIN_SIDE).then_some(Level { camera, offset })
    };
    std::iter::successors(Some(Level { camera, offset: 0 }), coarser).collect()
}

/// The index of the coarsest level that is at least `width` wide, or else of the finest.
pub(crate) fn level_at_least(levels: &[Level], width: usize) -> usize {
    levels.iter().rposition(|level| level.camera.size().width >= width).unwrap_or(0)
}

/// An undistorted frame at every level, one after the other.
pub(crate) struct Pyramid<D: Device> {
    /// The intensity, from 0 to 255.
    pub intensity: D::Array<f32>,
    pub depth_m: D::Array<f32>,
    /// The colour image as it was captured. Preparing fills it if it is there.
    pub colour: Option<D::Array<[u8; 3]>>,
}

impl<D: Device> Pyramid<D> {
    pub fn zeroed(device: &D, levels: &[Level]) -> Result<Self> {
        // A row's last vector may reach past its end.
        let len = levels.last().map_or(0, |level| level.range().end) + super::simd::LANES;
        Ok(Self { intensity: device.zeroed(len)?, depth_m: device.zeroed(len)?, colour: None })
    }

    /// One that also keeps the colour image.
    pub fn with_colour(device: &D, levels: &[Level]) -> Result<Self> {
        let colour = Some(device.zeroed(levels[0].range().len())?);
        Ok(Self { colour, ..Self::zeroed(device, levels)? })
    }
}

#[cfg(test)]
impl Pyramid<super::device::Cpu> {
    /// Builds a pyramid from the images of its finest level.
    pub fn from_finest(levels: &[Level], intensity: &[f32], depth_m: &[f32]) -> Self {
        let mut pyramid = Self::zeroed(&super::device::Cpu, levels).unwrap();
        pyramid.intensity[levels[0].range()].copy_from_slice(intensity);
        pyramid.depth_m[levels[0].range()].copy_from_slice(depth_m);
        cpu::fill(levels, &mut pyramid);
        pyramid
    }

    pub fn copy_to<D: Device>(&self, device: &D) -> Pyramid<D> {
        let [intensity, depth_m] =
            [&self.intensity, &self.depth_m].map(|a| device.upload(a).unwrap());
        Pyramid { intensity, depth_m, colour: None }
    }
}
