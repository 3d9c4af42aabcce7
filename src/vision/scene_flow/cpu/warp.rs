//! Looking at `to` through the flow: the linearised errors, and the change of exposure.

use super::Layer;
use super::grid::{Block, Grid, put, set};
use super::prepare::{Links, Source, Texel};
use crate::geometry::Pinhole;
use crate::vision::scene_flow::plan::Stage;
use crate::vision::simd::*;

/// Depths further apart than this, plus their noise, belong to different surfaces.
const SURFACE_GAP_M: f32 = 0.1;
/// How fast the depth error loses weight with its slope and its size, per square metre.
const DEPTH_FALLOFF: f32 = 1000.0;
/// Slopes of intensity under this share of it, per pixel, may be shading or a passing shadow.
const SHADING_SLOPE: f32 = 0.025;
/// Squared slopes of intensity under this may be noise.
const NOISE_SLOPE_SQUARED: f32 = 0.5;
/// Exposure is measured on a lattice with at most this many pixels a side.
const EXPOSURE_SIDE: usize = 32;
const EXPOSURE_BINS: usize = 1024;
/// Bins for each unit of (a - b) / (a + b), so that they span gains from a half to two.
const EXPOSURE_SCALE: f32 = 1536.0;

/// u, v and w.
pub type Flow = Grid<3>;
/// The linearised problem at a pixel. Its values are named by the constants below.
pub type Terms = Grid<13>;
/// Three values: the brightness error is `[0] * u + [1] * v + [2]`.
pub const BRIGHTNESS: usize = 0;
/// One over how much a whole step along the gradient changes the brightness error.
pub const BRIGHTNESS_STEP: usize = 3;
/// Three values: the depth error is `[0] * u + [1] * v + [2] - w`.
pub const DEPTH: usize = 4;
pub const DEPTH_WEIGHT: usize = 7;
/// Three values: the steps of u, v and w.
pub const STEP: usize = 8;
pub const DEPTH_STEP: usize = 11;
/// How much the pixel counts in the median, by how well its depth agrees.
pub const TRUST: usize = 12;

/// The level as the linearisation reads it.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub stage: &'a Stage,
    pub source: &'a Source,
    pub links: &'a Links,
    pub texels: &'a [Texel],
    pub flow: &'a Flow,
    /// Takes `to`'s intensity to `from`'s exposure.
    pub gain: f32,
}

/// What `to` shows where the seed and the flow together put sixteen pixels.
pub struct Sample<S: Simd> {
    /// Column, row and depth.
    pub at: [Floats<S>; 3],
    /// Whether the pixel has a depth, and that place is in the image.
    pub in_view: Flags<S>,
    /// Depths further than this from that of the place belong to other surfaces.
    pub gap_m: Floats<S>,
    /// Intensity and its gradient.
    pub grey: [Floats<S>; 3],
    pub purity: Floats<S>,
    /// Depth, which is 0 if missing, and its gradient.
    pub depth: [Floats<S>; 3],
}

impl<S: Simd> Sample<S> {
    /// Depth is blended only from the corners on the place's surface. If those weigh too little it
    /// is that of the nearest corner, and has no gradient.
    #[inline(always)]
    pub fn new(
        stage: &Stage,
        texels: &[Texel],
        source: [Floats<S>; 6],
        flow: [Floats<S>; 3],
    ) -> Self {
        let (simd, Pinhole { width, height, .. }) = (flow[0].simd, stage.camera);
        let at = [source[0] + flow[0], source[1] + flow[1], source[2] + flow[2]];
        let (x, y) = (held(at[0], 0.0, (width - 1) as f32), held(at[1], 0.0, (height - 1) as f32));
        let (left, top) = (whole(x).min((width - 2).max(0)), whole(y).min((height - 2).max(0)));
        let (right, lower) = (x - float(left), y - float(top));
        let (across, down) = (i32::from(width > 1), if height > 1 { width } else { 0 });
        let gap_m = depth_sigma_m(&stage.noise, at[2]) * 3.0 + SURFACE_GAP_M;
        let (mut sums, mut nearest_m) = ([simd.floats(0.0); 8], simd.floats(0.0));
        let columns = [(0, 1.0 - right, right.simd_le(0.5)), (across, right, right.simd_gt(0.5))];
        let rows = [(0, 1.0 - lower, lower.simd_le(0.5)), (down, lower, lower.simd_gt(0.5))];
        for corner in 0..4 {
            let (column, row) = (columns[corner % 2], rows[corner / 2]);
            let index = top * width + left + (column.0 + row.0);
            let (texel, share) =
                (gather::<S, 8>(texels.as_flattened(), index << 3), column.1 * row.1);
            let depth_share = only((texel[4] - at[2]).abs().simd_lt(gap_m), share * texel[7]);
            for i in 0..4 {
                sums[i] += share * texel[i];
                sums[4 + i] += depth_share * texel[4 + i];
            }
            nearest_m = (column.2 & row.2).select(texel[4], nearest_m);
        }
        let is_blended = sums[7].simd_gt(0.1);
        let scale = only(is_blended, 1.0 / sums[7]);
        Self {
            at,
            in_view: source[2].simd_gt(0.0)
                & at[0].simd_ge(-0.5)
                & at[1].simd_ge(-0.5)
                & at[0].simd_le(width as f32 - 0.5)
                & at[1].simd_le(height as f32 - 0.5),
            gap_m,
            grey: [sums[0], sums[1], sums[2]],
            purity: sums[3],
            depth: [
                is_blended.select(sums[4] * scale, nearest_m),
                sums[5] * scale,
                sums[6] * scale,
            ],
        }
    }

    /// How far what `to` shows is behind the place.
    #[inline(always)]
    pub fn behind_m(&self) -> Floats<S> {
        self.depth[0] - self.at[2]
    }

    #[inline(always)]
    pub fn is_hidden(&self) -> Flags<S> {
        self.depth[0].simd_gt(0.0) & self.behind_m().simd_lt(-self.gap_m)
    }
}

pub fn linearise_row(scene: Scene, y: usize, row: &mut [Block<13>]) {
    on_simd!(simd => for (block, out) in row.iter_mut().enumerate() {
        put(linearise(simd, &scene, [block, y]), out);
    })
}

#[inline(always)]
fn linearise<S: Simd>(simd: S, scene: &Scene, [block, y]: [usize; 2]) -> [Floats<S>; 13] {
    let Scene { stage, source, links, texels, flow, gain } = *scene;
    let (source, flow) = (simd.vectors(&source.row(y)[block]), simd.vectors(&flow.row(y)[block]));
    let [right, down] = simd.vectors(&links.row(y)[block]);
    let left = simd.vector(&links.near(y, [-1, 0])[block][0]).slide::<15>(right);
    let ties = right + left + down + simd.vector(&links.near(y, [0, -1])[block][1]);
    let seen = Sample::new(stage, texels, source, flow);
    let ([u, v, _], [_, _, seed_m, grey, _, purity]) = (flow, source);
    let ([found_m, zx, zy], zt) = (seen.depth, seen.behind_m());
    let usable = seen.in_view & !seen.is_hidden();
    let has_depth = usable & found_m.simd_gt(0.0);

    let [found_grey, ix, iy] = seen.grey;
    let (texture, shading) = (ix * ix + iy * iy, grey * SHADING_SLOPE);
    let belief =
        purity.min(seen.purity) * texture / (texture + shading * shading + NOISE_SLOPE_SQUARED);
    let belief = only(usable, belief);
    let (ix, iy) = (belief * gain * ix, belief * gain * iy);
    let it = belief * (found_grey * gain - grey);

    let falloff = (zx * zx + zy * zy + zt * zt) * DEPTH_FALLOFF + 1.0;
    let weight = stage.depth_weight / (depth_sigma_m(&stage.noise, seed_m) * falloff);
    let weight = only(has_depth, weight);
    let mut steps = [weight * zx.abs(), weight * zy.abs(), weight];
    for (i, step) in steps.iter_mut().enumerate() {
        *step = stage.step[i] / (*step + ties * stage.smoothness[i] + 1e-6);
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
        1.0 / ((zx.abs() + zy.abs()) * stage.step[0] + stage.step[2]),
        only(has_depth, 1.0 / (zt * 100.0 * zt + 1.0)).max(0.2),
    ]
}

/// The median ratio of `from`'s intensity to `to`'s, over pixels that show one surface in both.
pub fn exposure_gain(layer: &Layer) -> f32 {
    let (stage, size) = (&layer.stage, layer.stage.size());
    let [across, down] = [size.width, size.height].map(|side| side.div_ceil(EXPOSURE_SIDE));
    let mut bins = [0u32; EXPOSURE_BINS];
    for y in (0..size.height).step_by(down) {
        for first in (0..size.width).step_by(across * LANES) {
            let (mut source, mut flow) = ([AlignedFloats::ZERO; 6], [AlignedFloats::ZERO; 3]);
            for (lane, x) in (first..size.width).step_by(across).take(LANES).enumerate() {
                set(std::slice::from_mut(&mut source), lane, layer.source.get(x, y));
                set(std::slice::from_mut(&mut flow), lane, layer.flow.get(x, y));
            }
            on_simd!(simd => {
                let seen = Sample::new(stage, &layer.texels, simd.vectors(&source), simd.vectors(&flow));
                let (a, b) = (simd.vector(&source[3]), seen.grey[0]);
                // Black and clipped pixels say nothing of the gain.
                let tells = seen.in_view
                    & seen.behind_m().abs().simd_lt(seen.gap_m)
                    & a.min(b).simd_gt(8.0)
                    & a.max(b).simd_lt(250.0);
                let bin = (a - b) / (a + b) * EXPOSURE_SCALE + (EXPOSURE_BINS / 2) as f32 + 0.5;
                for lane in set_bits(tells.to_bitmask()) {
                    bins[(bin[lane] as usize).min(EXPOSURE_BINS - 1)] += 1;
                }
            });
        }
    }
    let (total, mut below) = (bins.iter().sum::<u32>(), 0);
    let median = bins.iter().position(|count| {
        below += count;
        2 * below > total
    });
    let contrast = median.map_or(0.0, |bin| bin as f32 - (EXPOSURE_BINS / 2) as f32);
    (EXPOSURE_SCALE + contrast) / (EXPOSURE_SCALE - contrast)
}
