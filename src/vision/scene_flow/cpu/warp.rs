//! Looking at `to` through the flow: the linearised errors, and the change of exposure.

use super::Layer;
use super::grid::{Block, Grid, LANES, Lanes, max, min, pick, set};
use super::prepare::{Links, Source, Texel};
use crate::geometry::Pinhole;
use crate::vision::device::vectorised;
use crate::vision::scene_flow::plan::Stage;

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

#[inline(always)]
pub fn in_view(camera: &Pinhole, x: f32, y: f32) -> bool {
    (x >= -0.5) & (y >= -0.5) & (x <= camera.width as f32 - 0.5) & (y <= camera.height as f32 - 0.5)
}

#[inline(always)]
pub fn surface_gap_m(stage: &Stage, depth_m: f32) -> f32 {
    SURFACE_GAP_M + 3.0 * stage.noise.depth_sigma_m(depth_m)
}

/// What `to` shows at sixteen places.
pub struct Sample {
    /// Intensity and its gradient.
    pub grey: [Lanes; 3],
    pub purity: Lanes,
    /// Depth, which is 0 if missing, and its gradient.
    pub depth: [Lanes; 3],
}

/// Depth is blended only from the corners on the surface at `depth_m`. If those weigh too little
/// it is that of the nearest corner, and has no gradient.
#[inline(always)]
pub fn sample(stage: &Stage, texels: &[Texel], [x, y, depth_m]: [Lanes; 3]) -> Sample {
    let (width, height) = (stage.camera.width, stage.camera.height);
    let x = x.map(|x| min(max(x, 0.0), (width - 1) as f32));
    let y = y.map(|y| min(max(y, 0.0), (height - 1) as f32));
    let left = x.map(|x| min(x.floor(), max((width - 2) as f32, 0.0)));
    let top = y.map(|y| min(y.floor(), max((height - 2) as f32, 0.0)));
    let (right_share, lower_share) = (x - left, y - top);
    let (left_share, upper_share) = (right_share.map(|s| 1.0 - s), lower_share.map(|s| 1.0 - s));
    let shares = [
        left_share * upper_share,
        right_share * upper_share,
        left_share * lower_share,
        right_share * lower_share,
    ];
    let (across, down) = (usize::from(width > 1), if height > 1 { width as usize } else { 0 });
    let (columns, rows) = (left.whole(), top.whole());
    let gap_m = depth_m.map(|z| surface_gap_m(stage, z));
    let (mut blends, mut nearest) = ([[0.0; 8]; LANES], Lanes::ZERO);
    for (lane, blend) in blends.iter_mut().enumerate() {
        let at = rows[lane] as usize * width as usize + columns[lane] as usize;
        let texels = &texels[at..=at + down + across];
        let mut sums = [0.0; 8];
        for (corner, offset) in [0, across, down, down + across].into_iter().enumerate() {
            let (texel, share) = (texels[offset], shares[corner].0[lane]);
            let on_surface = (texel[4] - depth_m.0[lane]).abs() < gap_m.0[lane];
            let depth_share = pick(on_surface, share * texel[7], 0.0);
            for i in 0..8 {
                sums[i] += pick(i < 4, share, depth_share) * texel[i];
            }
        }
        *blend = sums;
        let offset = across * usize::from(right_share.0[lane] > 0.5)
            + down * usize::from(lower_share.0[lane] > 0.5);
        nearest.0[lane] = texels[offset][4];
    }
    let mut sums = [Lanes::ZERO; 8];
    for (lane, blend) in blends.iter().enumerate() {
        for i in 0..8 {
            sums[i].0[lane] = blend[i];
        }
    }
    let scale = sums[7].map(|total| pick(total > 0.1, 1.0 / total, 0.0));
    let blended = sums[4] * scale;
    let depth = Lanes::from_fn(|i| pick(scale.0[i] > 0.0, blended.0[i], nearest.0[i]));
    Sample {
        grey: [sums[0], sums[1], sums[2]],
        purity: sums[3],
        depth: [depth, sums[5] * scale, sums[6] * scale],
    }
}

/// Where the seed and the flow together put sixteen pixels.
#[inline(always)]
pub fn target(source: &Block<6>, flow: &Block<3>) -> [Lanes; 3] {
    [source[0] + flow[0], source[1] + flow[1], source[2] + flow[2]]
}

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

vectorised! {
    pub fn linearise_row(scene: Scene, y: usize, row: &mut [Block<13>]) {
        let Scene { stage, source, links, texels, flow, gain } = scene;
        for (block, out) in row.iter_mut().enumerate() {
            let (source, flow) = (&source.row(y)[block], &flow.row(y)[block]);
            let [right, down] = links.row(y)[block];
            let left = right.left(links.near(y, [-1, 0])[block][0]);
            let ties = right + left + down + links.near(y, [0, -1])[block][1];
            let at = target(source, flow);
            let seen = sample(stage, texels, at);
            for lane in 0..LANES {
                let (u, v) = (flow[0].0[lane], flow[1].0[lane]);
                let (seed_m, found_m) = (source[2].0[lane], seen.depth[0].0[lane]);
                let zt = found_m - at[2].0[lane];
                let hidden = (found_m > 0.0) & (zt < -surface_gap_m(stage, at[2].0[lane]));
                let usable =
                    (seed_m > 0.0) & in_view(&stage.camera, at[0].0[lane], at[1].0[lane]) & !hidden;
                let has_depth = usable & (found_m > 0.0);

                let grey = source[3].0[lane];
                let (ix, iy) = (seen.grey[1].0[lane], seen.grey[2].0[lane]);
                let (texture, shading) = (ix * ix + iy * iy, SHADING_SLOPE * grey);
                let belief = min(source[5].0[lane], seen.purity.0[lane]) * texture
                    / (texture + shading * shading + NOISE_SLOPE_SQUARED);
                let belief = pick(usable, belief, 0.0);
                let (ix, iy) = (belief * gain * ix, belief * gain * iy);
                let it = belief * (gain * seen.grey[0].0[lane] - grey);

                let (zx, zy) = (seen.depth[1].0[lane], seen.depth[2].0[lane]);
                let falloff = 1.0 + DEPTH_FALLOFF * (zx * zx + zy * zy + zt * zt);
                let weight = stage.depth_weight / (stage.noise.depth_sigma_m(seed_m) * falloff);
                let weight = pick(has_depth, weight, 0.0);

                let step = |i: usize, slope: f32| {
                    stage.step[i] / (weight * slope + stage.smoothness[i] * ties.0[lane] + 1e-6)
                };
                let steps = [step(0, zx.abs()), step(1, zy.abs()), step(2, 1.0)];
                let terms = [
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
                    1.0 / (stage.step[0] * (zx.abs() + zy.abs()) + stage.step[2]),
                    pick(has_depth, max(1.0 / (1.0 + 100.0 * zt * zt), 0.2), 0.2),
                ];
                for i in 0..13 {
                    out[i].0[lane] = terms[i];
                }
            }
        }
    }

    /// The median ratio of `from`'s intensity to `to`'s, over pixels that show one surface in both.
    pub fn exposure_gain(layer: &Layer) -> f32 {
        let (stage, size) = (&layer.stage, layer.stage.size());
        let [across, down] = [size.width, size.height].map(|side| side.div_ceil(EXPOSURE_SIDE));
        let mut bins = [0u32; EXPOSURE_BINS];
        for y in (0..size.height).step_by(down) {
            for first in (0..size.width).step_by(across * LANES) {
                let (mut source, mut flow) = ([Lanes::ZERO; 6], [Lanes::ZERO; 3]);
                for (lane, x) in (first..size.width).step_by(across).take(LANES).enumerate() {
                    set(std::slice::from_mut(&mut source), lane, layer.source.get(x, y));
                    set(std::slice::from_mut(&mut flow), lane, layer.flow.get(x, y));
                }
                let at = target(&source, &flow);
                let seen = sample(stage, &layer.texels, at);
                for lane in 0..LANES {
                    let (a, b, depth_m) = (source[3].0[lane], seen.grey[0].0[lane], at[2].0[lane]);
                    // Black and clipped pixels say nothing of the gain.
                    if source[2].0[lane] > 0.0
                        && in_view(&stage.camera, at[0].0[lane], at[1].0[lane])
                        && (seen.depth[0].0[lane] - depth_m).abs() < surface_gap_m(stage, depth_m)
                        && min(a, b) > 8.0
                        && max(a, b) < 250.0
                    {
                        let bin = (a - b) / (a + b) * EXPOSURE_SCALE + (EXPOSURE_BINS / 2) as f32;
                        bins[((bin + 0.5) as usize).min(EXPOSURE_BINS - 1)] += 1;
                    }
                }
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
}
