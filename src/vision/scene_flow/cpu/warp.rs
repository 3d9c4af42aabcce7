//! Warps `to` by the flow, to linearise the residuals and to measure the change of exposure.

use super::grid::{Block, Grid, put, set};
use super::prepare::{Links, SourceGrid, TargetPixel};
use crate::geometry::Pinhole;
use crate::vision::scene_flow::params::LevelParams;
use crate::vision::simd::*;

/// Depths further apart than this, plus their noise, belong to different surfaces.
const SURFACE_GAP_M: f32 = 0.1;
/// How fast the depth residual loses weight with the depth's gradient and its own size, in 1/m².
const DEPTH_FALLOFF: f32 = 1000.0;
/// A gradient under this share of the intensity, per pixel, may be shading or a passing shadow.
const SHADING_GRADIENT: f32 = 0.025;
/// A squared intensity gradient under this may be noise.
const NOISE_GRADIENT_SQUARED: f32 = 0.5;
/// Exposure is measured on a sparse grid with at most this many pixels a side.
const EXPOSURE_SIDE: usize = 32;
const EXPOSURE_BINS: usize = 1024;
/// The bins in one unit of (a - b) / (a + b). The histogram then spans gains from a half to two.
const EXPOSURE_SCALE: f32 = 1536.0;

/// The unknowns: u and v in pixels, and w in metres.
pub type FlowGrid = Grid<3>;
/// The linearised problem at a pixel. Its channels are named by the constants below.
pub type Terms = Grid<13>;
/// Three channels: the brightness residual is `[0] * u + [1] * v + [2]`.
pub const BRIGHTNESS: usize = 0;
/// The inverse of the change in the brightness residual from a whole step along its gradient.
pub const BRIGHTNESS_STEP: usize = 3;
/// Three channels: the depth residual is `[0] * u + [1] * v + [2] - w`.
pub const DEPTH: usize = 4;
pub const DEPTH_WEIGHT: usize = 7;
/// Three channels: the primal step sizes of u, v and w.
pub const STEP: usize = 8;
pub const DEPTH_STEP: usize = 11;
/// The pixel's weight in the median filter, which falls with its depth residual.
pub const MEDIAN_WEIGHT: usize = 12;

/// The buffers of a level that a warp reads.
#[derive(Clone, Copy)]
pub struct WarpInput<'a> {
    pub params: &'a LevelParams,
    pub source: &'a SourceGrid,
    pub links: &'a Links,
    pub target_pixels: &'a [TargetPixel],
    pub flow: &'a FlowGrid,
    /// The factor that takes `to`'s intensity to `from`'s exposure.
    pub gain: f32,
}

/// Bilinear samples of `to` at the positions to which the seed and the flow warp sixteen pixels.
pub struct Sample<S: Simd> {
    /// The warped column, row and depth.
    pub at: [Floats<S>; 3],
    /// Whether the pixel has a depth, and its warped position is in the image.
    pub in_view: Flags<S>,
    /// Depths further than this from the warped depth belong to other surfaces.
    pub gap_m: Floats<S>,
    /// Intensity and its gradient.
    pub grey: [Floats<S>; 3],
    pub boundary_weight: Floats<S>,
    /// Depth, which is 0 if missing, and its gradient.
    pub depth: [Floats<S>; 3],
}

impl<S: Simd> Sample<S> {
    /// Depth is blended only from the corners on the warped point's surface. If those weigh too
    /// little, it is the nearest corner's depth, with a zero gradient.
    #[inline(always)]
    pub fn new(
        params: &LevelParams,
        target_pixels: &[TargetPixel],
        source: [Floats<S>; 6],
        flow: [Floats<S>; 3],
    ) -> Self {
        let simd = flow[0].simd;
        let Pinhole { width, height, .. } = params.camera;
        let at = [source[0] + flow[0], source[1] + flow[1], source[2] + flow[2]];
        let (x, y) =
            (clamp(at[0], 0.0, (width - 1) as f32), clamp(at[1], 0.0, (height - 1) as f32));
        let (left, top) =
            (truncate(x).min((width - 2).max(0)), truncate(y).min((height - 2).max(0)));
        let (right, lower) = (x - to_float(left), y - to_float(top));
        let (across, down) = (i32::from(width > 1), if height > 1 { width } else { 0 });
        let gap_m = depth_sigma_m(&params.noise, at[2]) * 3.0 + SURFACE_GAP_M;
        let mut sums = [simd.floats(0.0); 8];
        let mut nearest_m = simd.floats(0.0);
        // Each has its offset, its bilinear weight, and whether it is the nearer of the two.
        let columns = [(0, 1.0 - right, right.simd_le(0.5)), (across, right, right.simd_gt(0.5))];
        let rows = [(0, 1.0 - lower, lower.simd_le(0.5)), (down, lower, lower.simd_gt(0.5))];
        for corner in 0..4 {
            let (column, row) = (columns[corner % 2], rows[corner / 2]);
            let index = top * width + left + (column.0 + row.0);
            let pixel = gather::<S, 8>(target_pixels.as_flattened(), index << 3);
            let share = column.1 * row.1;
            let depth_share =
                zero_unless((pixel[4] - at[2]).abs().simd_lt(gap_m), share * pixel[7]);
            for i in 0..4 {
                sums[i] += share * pixel[i];
                sums[4 + i] += depth_share * pixel[4 + i];
            }
            nearest_m = (column.2 & row.2).select(pixel[4], nearest_m);
        }
        let is_blended = sums[7].simd_gt(0.1);
        let scale = zero_unless(is_blended, 1.0 / sums[7]);
        Self {
            at,
            in_view: source[2].simd_gt(0.0)
                & at[0].simd_ge(-0.5)
                & at[1].simd_ge(-0.5)
                & at[0].simd_le(width as f32 - 0.5)
                & at[1].simd_le(height as f32 - 0.5),
            gap_m,
            grey: [sums[0], sums[1], sums[2]],
            boundary_weight: sums[3],
            depth: [
                is_blended.select(sums[4] * scale, nearest_m),
                sums[5] * scale,
                sums[6] * scale,
            ],
        }
    }

    /// How far `to`'s surface lies behind the warped point.
    #[inline(always)]
    pub fn behind_m(&self) -> Floats<S> {
        self.depth[0] - self.at[2]
    }

    #[inline(always)]
    pub fn is_occluded(&self) -> Flags<S> {
        self.depth[0].simd_gt(0.0) & self.behind_m().simd_lt(-self.gap_m)
    }
}

pub fn linearise_row(input: WarpInput, y: usize, row: &mut [Block<13>]) {
    on_simd!(simd => for (block, out) in row.iter_mut().enumerate() {
        put(linearise(simd, &input, [block, y]), out);
    })
}

#[inline(always)]
fn linearise<S: Simd>(simd: S, input: &WarpInput, [block, y]: [usize; 2]) -> [Floats<S>; 13] {
    let WarpInput { params, source, links, target_pixels, flow, gain } = *input;
    let (source, flow) = (simd.vectors(&source.row(y)[block]), simd.vectors(&flow.row(y)[block]));
    let [right, down] = simd.vectors(&links.row(y)[block]);
    let left = simd.vector(&links.near(y, [-1, 0])[block][0]).slide::<15>(right);
    let link_sum = right + left + down + simd.vector(&links.near(y, [0, -1])[block][1]);
    let seen = Sample::new(params, target_pixels, source, flow);
    let [u, v, _] = flow;
    let [_, _, seed_m, grey, _, boundary_weight] = source;
    let [found_m, zx, zy] = seen.depth;
    let zt = seen.behind_m();
    let usable = seen.in_view & !seen.is_occluded();
    let has_depth = usable & found_m.simd_gt(0.0);

    let [found_grey, ix, iy] = seen.grey;
    let texture = ix * ix + iy * iy;
    let shading = grey * SHADING_GRADIENT;
    let brightness_weight = boundary_weight.min(seen.boundary_weight) * texture
        / (texture + shading * shading + NOISE_GRADIENT_SQUARED);
    let brightness_weight = zero_unless(usable, brightness_weight);
    let (ix, iy) = (brightness_weight * gain * ix, brightness_weight * gain * iy);
    let it = brightness_weight * (found_grey * gain - grey);

    let falloff = (zx * zx + zy * zy + zt * zt) * DEPTH_FALLOFF + 1.0;
    let weight = params.depth_weight / (depth_sigma_m(&params.noise, seed_m) * falloff);
    let weight = zero_unless(has_depth, weight);
    let mut steps = [weight * zx.abs(), weight * zy.abs(), weight];
    for (i, step) in steps.iter_mut().enumerate() {
        *step = params.step[i] / (*step + link_sum * params.smoothness[i] + 1e-6);
    }
    [
        ix,
        iy,
        it - ix * u - iy * v,
        1.0 / (steps[0] * ix * ix + steps[1] * iy * iy + 1e-6),
        zx,
        zy,
        found_m - seed_m - zx * u - zy * v,
        weight,
        steps[0],
        steps[1],
        steps[2],
        1.0 / ((zx.abs() + zy.abs()) * params.step[0] + params.step[2]),
        zero_unless(has_depth, 1.0 / (zt * 100.0 * zt + 1.0)).max(0.2),
    ]
}

/// The median ratio of `from`'s intensity to `to`'s, over pixels that show one surface in both.
pub fn exposure_gain(input: WarpInput) -> f32 {
    let params = input.params;
    let size = params.size();
    let [across, down] = [size.width, size.height].map(|side| side.div_ceil(EXPOSURE_SIDE));
    let mut bins = [0u32; EXPOSURE_BINS];
    for y in (0..size.height).step_by(down) {
        for first in (0..size.width).step_by(across * LANES) {
            let (mut source, mut flow) = ([AlignedFloats::ZERO; 6], [AlignedFloats::ZERO; 3]);
            for (lane, x) in (first..size.width).step_by(across).take(LANES).enumerate() {
                set(std::slice::from_mut(&mut source), lane, input.source.get(x, y));
                set(std::slice::from_mut(&mut flow), lane, input.flow.get(x, y));
            }
            on_simd!(simd => {
                let (source, flow) = (simd.vectors(&source), simd.vectors(&flow));
                let seen = Sample::new(params, input.target_pixels, source, flow);
                let (a, b) = (source[3], seen.grey[0]);
                // Black and clipped pixels carry no information about the gain.
                let is_usable = seen.in_view
                    & seen.behind_m().abs().simd_lt(seen.gap_m)
                    & a.min(b).simd_gt(8.0)
                    & a.max(b).simd_lt(250.0);
                let bin = (a - b) / (a + b) * EXPOSURE_SCALE + (EXPOSURE_BINS / 2) as f32 + 0.5;
                for lane in set_bits(is_usable.to_bitmask()) {
                    bins[(bin[lane] as usize).min(EXPOSURE_BINS - 1)] += 1;
                }
            });
        }
    }
    let total: u32 = bins.iter().sum();
    let mut below = 0;
    let median = bins.iter().position(|count| {
        below += count;
        2 * below > total
    });
    let contrast = median.map_or(0.0, |bin| bin as f32 - (EXPOSURE_BINS / 2) as f32);
    (EXPOSURE_SCALE + contrast) / (EXPOSURE_SCALE - contrast)
}
