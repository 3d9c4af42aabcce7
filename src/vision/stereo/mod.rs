//! Disparity from a rectified pair, by semi-global matching (Hirschmüller 2008).
//!
//! The cost volume has a byte for each disparity of each left pixel. It is aggregated along 4, 5 or
//! 8 directions with penalties P1 and P2 for changing disparity, and the minimum wins. Winners that
//! fail the uniqueness test or the left-right check are dropped. A median filter, a speckle filter
//! and one Gauss-Newton step on the images follow. Both backends give the same bits.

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
    /// How disparities are found, and which are accepted.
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
    /// Returns an error for the first value that cannot be used.
    pub(crate) fn check(&self) -> std::result::Result<(), OutOfRange> {
        if ![4, 5, 8].contains(&self.paths) {
            return Err(OutOfRange {
                key: "stereo.paths".into(),
                value: self.paths.to_string(),
                allowed: "4, 5 or 8".into(),
            });
        }
        self.validate()
    }
}

// The constants below have twins in `stereo.cuh`.

/// Disparities are stored in fixed point, with this many steps to a pixel.
const STEPS: u16 = 128;
/// The stored disparity of a pixel that has none. It sorts last.
const HOLE: u16 = u16::MAX;
/// With penalties up to this, what three paths add to a cost fits in a byte.
const MAX_PENALTY: u32 = 85;
/// With any penalty, a cost stays below [`PADDING_COST`].
const MAX_COST: u8 = 127;
/// The cost of the unused disparities that pad a pixel's costs to whole chunks.
const PADDING_COST: u8 = u8::MAX;
/// The cost of a match beyond the right image's edge: between a true and a random match's.
const OUTSIDE_COST: u8 = 10;
/// Census adds a quarter of the difference in brightness, up to this difference. It is small, so
/// that unequal exposures do no harm.
const BRIGHTNESS_CAP: u8 = 16;
/// The block cost's Sobel response is clipped to plus or minus this.
const SOBEL_CAP: i16 = 31;
/// The radius in pixels of the sub-pixel refinement's window.
const REFINE_RADIUS: usize = 3;
/// The refinement uses the neighbours whose disparity is within this of the centre's.
const SAME_SURFACE_PX: f32 = 1.0;
/// The weight of a winning disparity as a prior of the refinement, as a squared image gradient.
const PRIOR_WEIGHT: f32 = 4.0;

/// A pixel's costs are stored in chunks of this many disparities.
const CHUNK: usize = 32;

/// The parameters for one image size. Twin of `SgmParams` in `stereo.cuh`.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct SgmParams {
    width: u32,
    height: u32,
    disparities: u32,
    /// The bytes of cost for each pixel, with padding.
    stride: u32,
    paths: u32,
    block_cost: u32,
    block_radius_px: u32,
    /// The factor that turns a block's sum into twice its mean, in 16 fractional bits.
    block_gain: u32,
    small_penalty: u32,
    large_penalty: u32,
    edge_contrast: u32,
    uniqueness_percent: u32,
    left_right_px: u32,
    median: u32,
    speckle_area_px: u32,
    /// The largest disparity step within a region, in [`STEPS`].
    speckle_step: u32,
    sub_pixel: u32,
    fill: u32,
}

impl SgmParams {
    /// The settings must have been checked, and the sides must fit in 32 bits.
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

    /// P1 and P2, for a change of one disparity and of more, between neighbours that differ by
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

/// Semi-global matching on one backend, for one size. It allocates all its buffers when it is made.
pub(crate) trait Sgm: Send {
    /// Takes the left and the right image.
    fn upload(&mut self, pair: [&[u8]; 2]) -> Result<()>;

    /// Finds the disparities of the last pair, and leaves them on the device.
    fn solve(&mut self) -> Result<()>;

    /// Downloads the disparities, in [`STEPS`] or as [`HOLE`].
    fn disparities(&mut self) -> Result<&[u16]>;

    /// Downloads them as raw depth, which is 0 at holes and where it does not fit in 16 bits.
    fn depths(&mut self, depth_at_one_step: f32) -> Result<&[u16]>;
}
