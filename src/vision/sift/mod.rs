//! SIFT (Lowe 2004) with RootSIFT descriptors (Arandjelovic and Zisserman 2012).
//!
//! Each octave is blurred straight from its level of the image pyramid, so none waits for another.
//! The base scale is 1 px, which finds the fine keypoints of a doubled image at a quarter of the
//! cost. The strongest extremum of each small bucket that has a good depth is a candidate. Its
//! priority is its contrast over its rank within a larger cell, so that the budget is filled
//! whatever the contrast, and is spread over the image. Both backends give the same bits.

pub(crate) mod cpu;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;

use super::frame::{Layout, MAX_KEYPOINTS};
use crate::geometry::Size;
use crate::util::settings::settings;
use bytemuck::{Pod, Zeroable};
use std::f32::consts::TAU;

settings! {
    /// Which keypoints are found.
    SiftSettings in "sift" {
        max_keypoints: usize = 16..=MAX_KEYPOINTS,
        min_contrast: f32 = 0.01..=100.0,
        max_edge_ratio: f32 = 1.5..=100.0,
    }
}

const MAX_OCTAVES: usize = 4;
/// The Gaussian blurs of an octave. Their five differences (DoG) have extrema in layers 1 to 3.
const BLURS: usize = 6;
const RADII: [usize; BLURS] = [3, 4, 5, 6, 8, 9];
const MAX_RADIUS: usize = RADII[BLURS - 1];
/// The blur that a pyramid level already has.
const INPUT_SIGMA_PX: f32 = 0.55;
/// No extremum is taken this near the border of its octave.
const BORDER: usize = 5;
/// The side of a bucket, in which only the strongest extremum is kept.
const BUCKET_PX: usize = 6;
/// The side of a cell, in buckets.
const CELL: usize = 8;
const ORIENTATION_BINS: usize = 32;
/// The sides, in gradient samples, of the patches for the orientation and for the descriptor.
const ORIENTATION_SIDE: usize = 12;
const PATCH_SIDE: usize = 16;

#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Octave {
    width: u32,
    height: u32,
    /// Where its level starts in the pyramid.
    offset: u32,
}

impl Octave {
    #[inline(always)]
    fn size(&self) -> Size {
        Size::new(self.width as usize, self.height as usize)
    }
}

/// The parameters, with every table that needs `exp` or `cos`, so that both backends read the same
/// bits. Twin of `SiftParams` in `sift.cu`.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct SiftParams {
    octaves: [Octave; MAX_OCTAVES],
    octave_count: u32,
    bucket_columns: u32,
    bucket_rows: u32,
    max_keypoints: u32,
    min_contrast: f32,
    /// The largest allowed ratio of the Hessian's squared trace to its determinant.
    max_edge_score: f32,
    sigmas_px: [f32; BLURS],
    /// Each blur's kernel, from the centre outwards.
    taps: [[f32; MAX_RADIUS + 1]; BLURS],
    /// The unit vector of each orientation bin.
    directions: [[f32; 2]; ORIENTATION_BINS],
    orientation_window: [f32; ORIENTATION_SIDE],
    /// For each of the descriptor's four cells along an axis, each gradient's weight in it.
    cell_weights: [[f32; PATCH_SIDE]; 4],
}

impl SiftParams {
    fn new(layout: &Layout, settings: &SiftSettings) -> Self {
        let gaussian = |offset: f32, sigma: f32| (-0.5 * (offset / sigma).powi(2)).exp();
        let centred = |index: usize, side: usize| index as f32 - 0.5 * (side - 1) as f32;
        let mut octaves = [Octave::zeroed(); MAX_OCTAVES];
        for (octave, level) in octaves.iter_mut().zip(&layout.levels) {
            let (width, height) = (level.camera.width as u32, level.camera.height as u32);
            *octave = Octave { width, height, offset: level.offset as u32 };
        }
        let sigmas_px = std::array::from_fn(|blur| 2f32.powf(blur as f32 / 3.0));
        let taps = std::array::from_fn(|blur| {
            let sigma = (sigmas_px[blur].powi(2) - INPUT_SIGMA_PX.powi(2)).sqrt();
            let taps: [f32; MAX_RADIUS + 1] =
                std::array::from_fn(
                    |k| if k <= RADII[blur] { gaussian(k as f32, sigma) } else { 0.0 },
                );
            taps.map(|tap| tap / (2.0 * taps.iter().sum::<f32>() - taps[0]))
        });
        Self {
            octaves,
            octave_count: layout.levels.len().min(MAX_OCTAVES) as u32,
            bucket_columns: octaves[0].width.div_ceil(BUCKET_PX as u32),
            bucket_rows: octaves[0].height.div_ceil(BUCKET_PX as u32),
            max_keypoints: layout.max_keypoints as u32,
            min_contrast: settings.min_contrast,
            max_edge_score: (settings.max_edge_ratio + 1.0).powi(2) / settings.max_edge_ratio,
            sigmas_px,
            taps,
            directions: std::array::from_fn(|bin| {
                let angle = TAU * bin as f32 / ORIENTATION_BINS as f32;
                [angle.cos(), angle.sin()]
            }),
            orientation_window: std::array::from_fn(|i| {
                gaussian(centred(i, ORIENTATION_SIDE), 2.5)
            }),
            cell_weights: std::array::from_fn(|cell| {
                std::array::from_fn(|i| {
                    let offset = centred(i, PATCH_SIDE);
                    (1.0 - (offset / 4.0 - centred(cell, 4)).abs()).max(0.0) * gaussian(offset, 8.0)
                })
            }),
        }
    }

    fn octaves(&self) -> &[Octave] {
        &self.octaves[..self.octave_count as usize]
    }

    /// On the GPU an octave's blurs start at [`BLURS`] times its offset, interleaved by rows.
    #[cfg(feature = "cuda")]
    fn blurs_len(&self) -> usize {
        self.octaves().last().map_or(0, |last| (last.offset as usize + last.size().area()) * BLURS)
    }

    fn buckets(&self) -> Size {
        Size::new(self.bucket_columns as usize, self.bucket_rows as usize)
    }
}
