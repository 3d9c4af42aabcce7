//! Disparity from a rectified pair, by semi-global matching (Hirschmüller 2008).
//!
//! Each pixel of the left image has a byte of cost for each disparity. Paths from 4, 5 or 8
//! directions add penalties for changing disparity, and the least sum wins. Winners that are
//! ambiguous or that the right image contradicts are dropped; a median, a speckle filter and one
//! Gauss-Newton step on the images follow. Both backends give the same bits.

pub(crate) mod cpu;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
mod depth;
mod matcher;
#[cfg(test)]
mod tests;

pub use depth::StereoDepth;
pub use matcher::{StereoError, StereoMatcher, disparity_picture};

use super::device::Result;
use crate::geometry::Size;
use crate::util::settings::{OutOfRange, settings};
use bytemuck::{Pod, Zeroable};

settings! {
    /// How disparities are found, and which are believed.
    StereoSettings in "stereo" {
        disparities: u32 = 1..=256,
        paths: u32,
        block_cost: bool,
        block_radius_px: u32 = 0..=5,
        small_penalty: u32 = 0..=MAX_PENALTY,
        large_penalty: u32 = 0..=MAX_PENALTY,
        edge_contrast: u32 = 1..=100_000,
        uniqueness_percent: u32 = 0..=99,
        left_right_px: u32 = 0..=256,
        median: bool,
        speckle_area_px: u32 = 0..=1_000_000,
        speckle_step_px: u32 = 0..=256,
        sub_pixel: bool,
        fill: bool,
    }
}

impl StereoSettings {
    /// Names the first value that cannot be used.
    pub(crate) fn check(&self) -> std::result::Result<(), OutOfRange> {
        if ![4, 5, 8].contains(&self.paths) {
            let (key, allowed) = ("stereo.paths".into(), "4, 5 or 8".into());
            return Err(OutOfRange { key, value: self.paths.to_string(), allowed });
        }
        self.validate()
    }
}

// The constants below have twins in `stereo.cuh`.

/// Steps of a stored disparity in one pixel.
const STEPS: u16 = 128;
/// The stored disparity of a pixel that has none. It sorts last.
const HOLE: u16 = u16::MAX;
/// What three paths add to the costs fits in a byte.
const MAX_PENALTY: u32 = 85;
/// With any penalty, a cost stays below [`PADDING_COST`].
const MAX_COST: u8 = 127;
/// The cost of the disparities that only round a pixel's costs up to whole vectors.
const PADDING_COST: u8 = u8::MAX;
/// The cost of a match beyond the right image's edge: worse than a true one, better than chance.
const OUTSIDE_COST: u8 = 10;
/// Census adds a quarter of the difference in brightness, up to this difference. It is small, so
/// that unequal exposures do no harm.
const BRIGHTNESS_CAP: u8 = 16;
/// The block cost's Sobel filter is clipped to this, either way.
const SOBEL_CAP: i16 = 31;
/// The sub-pixel step looks this far from a pixel, at those within [`SAME_SURFACE_PX`] of it.
const REFINE_RADIUS: usize = 3;
const SAME_SURFACE_PX: f32 = 1.0;
/// The squared gradient at which a pixel's brightness says as much as its winning disparity.
const PRIOR_WEIGHT: f32 = 4.0;

/// A pixel's costs are padded to a multiple of this many.
const CHUNK: usize = 32;

/// The settings for one size of image. Twin of `SgmParams` in `stereo.cuh`.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct SgmParams {
    width: u32,
    height: u32,
    disparities: u32,
    /// Bytes of cost for each pixel.
    stride: u32,
    paths: u32,
    block_cost: u32,
    block_radius_px: u32,
    /// Turns a block's sum into twice its mean, in 16 fractional bits.
    block_gain: u32,
    small_penalty: u32,
    large_penalty: u32,
    edge_contrast: u32,
    uniqueness_percent: u32,
    left_right_px: u32,
    median: u32,
    speckle_area_px: u32,
    /// In stored steps.
    speckle_step: u32,
    sub_pixel: u32,
    fill: u32,
}

impl SgmParams {
    /// For checked settings, and sides that fit in 32 bits.
    pub fn new(size: Size, settings: &StereoSettings) -> Self {
        let disparities = settings.disparities.min(size.width as u32);
        Self {
            width: size.width as u32,
            height: size.height as u32,
            disparities,
            stride: disparities.next_multiple_of(CHUNK as u32),
            paths: settings.paths,
            block_cost: settings.block_cost.into(),
            block_radius_px: settings.block_radius_px,
            block_gain: (2 << 16) / (2 * settings.block_radius_px + 1).pow(2),
            small_penalty: settings.small_penalty,
            large_penalty: settings.large_penalty,
            edge_contrast: settings.edge_contrast,
            uniqueness_percent: settings.uniqueness_percent,
            left_right_px: settings.left_right_px,
            median: settings.median.into(),
            speckle_area_px: settings.speckle_area_px,
            speckle_step: settings.speckle_step_px * u32::from(STEPS),
            sub_pixel: settings.sub_pixel.into(),
            fill: settings.fill.into(),
        }
    }

    #[inline(always)]
    fn size(&self) -> Size {
        Size::new(self.width as usize, self.height as usize)
    }

    /// The number of chunks of costs that each pixel has.
    #[inline(always)]
    fn chunks(&self) -> usize {
        self.stride as usize / CHUNK
    }

    /// The size of a cost volume in bytes.
    fn cells(&self) -> usize {
        self.size().area() * self.stride as usize
    }

    /// The penalties for a change of one disparity and of more, between neighbours that differ by
    /// `contrast` grey levels. They shrink at an edge, where surfaces tend to end.
    fn penalties(&self, contrast: u8) -> [u8; 2] {
        let shrunk = |penalty: u32, half_at: u32| {
            let divisor = half_at + u32::from(contrast);
            ((penalty * half_at + divisor / 2) / divisor) as u8
        };
        [
            shrunk(self.small_penalty, 2 * self.edge_contrast),
            shrunk(self.large_penalty, self.edge_contrast),
        ]
    }
}

/// Semi-global matching on one backend, for one size. It owns all its scratch.
pub(crate) trait Sgm: Send {
    /// Takes the left and the right image.
    fn upload(&mut self, pair: [&[u8]; 2]) -> Result<()>;

    /// Finds the disparities of the last pair, and leaves them on the device.
    fn solve(&mut self) -> Result<()>;

    /// Those disparities, in [`STEPS`] or as [`HOLE`].
    fn disparities(&mut self) -> Result<&[u16]>;

    /// The same as raw depth, given the depth of one step. It is 0 where that does not fit.
    fn depths(&mut self, depth_at_one_step: f32) -> Result<&[u16]>;
}
