//! PatchMatch. A round reads only the round before, so pixels may be processed in any order.

use super::images::{Patch, Patches};
use super::planes::Field;
use crate::geometry::Size;
use crate::util::parallel;
use crate::vision::flow::plan::{PATCH_CENTRE, PATCH_SIDE, SearchRound, SupportWeights};
use crate::vision::simd::on_simd;
use crate::vision::verify::hash;
use bytemuck::{Pod, Zeroable};

const SAMPLES: usize = PATCH_SIDE * PATCH_SIDE;
const CENTRE_SAMPLE: usize = PATCH_CENTRE * PATCH_SIDE + PATCH_CENTRE;
/// A sample's differences in colour and in census bits are truncated here, to limit outliers.
const COLOUR_CAP: u8 = 45;
const CENSUS_CAP: u8 = 4;
/// Every sample has at least this weight, so that a pixel unlike its neighbours still has a patch.
const MIN_WEIGHT: u8 = 4;

/// A vector that only the smooth flow gives is not confident, but no filled one outweighs it.
const SMOOTH_CONFIDENCE: f32 = 0.99;
/// It may cost more than the match by the margin, and by this share of what missing that by a pixel
/// adds. A vector up to two pixels from it gets the second share, and no margin.
const SMOOTH_MARGIN: f32 = 4.0;
const SMOOTH_SHARES: [f32; 2] = [0.5, 0.3];
const MAX_SMOOTH_COST: f32 = 38.0;
/// A match is vague if missing it by a pixel along some axis costs less than this more.
const VAGUE_RISE: f32 = 6.0;

/// A pixel's best match so far. Twin of `BestMatch` in `flow.cuh`.
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct BestMatch {
    pub flow: [i16; 2],
    pub cost: f32,
}

const NO_MATCH: BestMatch = BestMatch { flow: [i16::MIN; 2], cost: f32::MAX };

#[inline(always)]
fn distance(a: u8, b: u8) -> u8 {
    a.max(b) - a.min(b)
}

/// The largest difference in any colour channel between sample `i` and the patch's centre.
#[inline(always)]
fn distance_to_centre(patch: Patch, i: usize) -> u8 {
    let channel = |c: usize| distance(patch[c][i], patch[c][CENTRE_SAMPLE]);
    channel(0).max(channel(1)).max(channel(2))
}

/// A patch of the source image, to be compared with many patches of the target.
struct SourcePatch<'a> {
    samples: [[u8; SAMPLES]; 4],
    /// Each sample's adaptive support weight, from its position and its colour in the source.
    support: [u8; SAMPLES],
    target: &'a Patches,
    at: [i32; 2],
}

impl<'a> SourcePatch<'a> {
    #[inline(always)]
    fn new([source, target]: [&'a Patches; 2], support: &SupportWeights, at: [i32; 2]) -> Self {
        let patch = source.at(at);
        let mut support = support.0;
        for (i, support) in support.iter_mut().enumerate() {
            *support = support.saturating_sub(distance_to_centre(patch, i));
        }
        let samples = [*patch[0], *patch[1], *patch[2], *patch[3]];
        Self { samples, support, target, at }
    }

    /// The nearest flow that stays in the image.
    #[inline(always)]
    fn clamp_flow(&self, [u, v]: [i32; 2]) -> [i32; 2] {
        let Size { width, height } = self.target.size();
        let [x, y] = self.at;
        [u.max(-x).min(width as i32 - 1 - x), v.max(-y).min(height as i32 - 1 - y)]
    }

    /// The weighted mean of the samples' differences, for a flow that stays in the image.
    #[inline(always)]
    fn cost(&self, [u, v]: [i32; 2]) -> f32 {
        let (own, other) = (&self.samples, self.target.at([self.at[0] + u, self.at[1] + v]));
        let (mut weights, mut errors) = ([0u8; SAMPLES], [0u8; SAMPLES]);
        for i in 0..SAMPLES {
            let channel = |c: usize| distance(own[c][i], other[c][i]);
            let colour = channel(0).max(channel(1)).max(channel(2)).min(COLOUR_CAP);
            let census = ((own[3][i] ^ other[3][i]).count_ones() as u8).min(CENSUS_CAP);
            // A bit of the census is worth 16 levels of colour.
            errors[i] = colour.wrapping_add(census << 4);
            weights[i] =
                self.support[i].saturating_sub(distance_to_centre(other, i)).max(MIN_WEIGHT);
        }
        let (mut sum, mut total) = (0, 0);
        for i in 0..SAMPLES {
            let weight = i16::from(weights[i]) * i16::from(weights[i]);
            sum += i32::from(weight) * i32::from(errors[i]);
            total += i32::from(weights[i]) * i32::from(weights[i]);
        }
        sum as f32 / total as f32
    }

    /// The best of the whole flows within `reach` of `flow` on both axes.
    #[inline(always)]
    fn best_around(&self, flow: [f32; 2], reach: i32) -> BestMatch {
        let [left, top] = flow.map(|own| own.floor() as i32 + 1 - reach);
        let (mut best, side) = (NO_MATCH, 2 * reach);
        for at in 0..side * side {
            self.try_flow([left + at % side, top + at / side], &mut best);
        }
        best
    }

    /// Replaces `best` if `flow` costs less.
    #[inline(always)]
    fn try_flow(&self, flow: [i32; 2], best: &mut BestMatch) {
        let flow = self.clamp_flow(flow);
        if flow != widen(best.flow) {
            let cost = self.cost(flow);
            if cost < best.cost {
                *best = BestMatch { flow: [flow[0] as i16, flow[1] as i16], cost };
            }
        }
    }
}

#[inline(always)]
fn widen([u, v]: [i16; 2]) -> [i32; 2] {
    [u.into(), v.into()]
}

/// A vector from `-radius` to `radius` on both axes.
#[inline(always)]
fn random_offset(bits: u32, radius: i32) -> [i32; 2] {
    let component = |half: u32| ((half * (2 * radius as u32 + 1)) >> 16) as i32 - radius;
    [component(bits & 0xffff), component(bits >> 16)]
}

/// The matches that a round starts from: those of the round before, which may be a level coarser.
#[derive(Clone, Copy)]
pub struct PreviousRound<'a> {
    pub best: &'a [BestMatch],
    pub size: Size,
}

/// One round from the first of `images` to the second: propagation, then random search.
pub fn round(
    images: [&Patches; 2],
    support: &SupportWeights,
    round: &SearchRound,
    previous: PreviousRound,
    out: &mut [BestMatch],
) {
    let rows = out.chunks_mut(images[0].size().width).enumerate();
    parallel::for_each(
        rows,
        8,
        |(y, row)| on_simd!(_simd => search_row(images, support, round, previous, y as i32, row)),
    );
}

#[inline(always)]
fn search_row(
    images: [&Patches; 2],
    support: &SupportWeights,
    round: &SearchRound,
    previous: PreviousRound,
    y: i32,
    row: &mut [BestMatch],
) {
    let (width, height) = (previous.size.width as i32, previous.size.height as i32);
    let SearchRound { starts_level, shift, jump, seed, radii } = *round;
    let row_start = y as u32 * row.len() as u32;
    for (x, out) in (0..).zip(row) {
        let patch = SourcePatch::new(images, support, [x, y]);
        let neighbour = |dx: i32, dy: i32| {
            let x = ((x >> shift) + dx).clamp(0, width - 1);
            let y = ((y >> shift) + dy).clamp(0, height - 1);
            previous.best[(y * width + x) as usize]
        };
        let mut best = if starts_level == 0 { neighbour(0, 0) } else { NO_MATCH };
        let mut tried = [best.flow; 5];
        let offsets = [[0, 0], [-jump, 0], [jump, 0], [0, -jump], [0, jump]];
        for (i, [dx, dy]) in offsets.into_iter().enumerate() {
            // The very first round starts from zero flow, not from an earlier run's matches.
            let flow = if starts_level > shift { [0; 2] } else { neighbour(dx, dy).flow };
            if !tried.contains(&flow) {
                let [u, v] = widen(flow);
                patch.try_flow([u << shift, v << shift], &mut best);
            }
            tried[i] = flow;
        }
        let mut bits = hash(seed ^ (row_start + x as u32));
        for radius in radii {
            let [u, v] = widen(best.flow);
            let [du, dv] = random_offset(bits, radius);
            patch.try_flow([u + du, v + dv], &mut best);
            bits = hash(bits);
        }
        *out = best;
    }
}

/// Writes the forward matches, with confidence 1 where the backward match agrees to `tolerance_px`.
pub fn cross_check([forward, backward]: &[Vec<BestMatch>; 2], tolerance_px: i32, out: &mut Field) {
    let (width, height) = (out.size().width as i32, out.size().height as i32);
    out.fill_pixels(|x, y| {
        let [u, v] = widen(forward[y * width as usize + x].flow);
        let (x, y) = (x as i32 + u, y as i32 + v);
        let [back_u, back_v] = widen(backward[(y * width + x) as usize].flow);
        // A pixel that leaves the image is matched with the border, so the border is rejected.
        let is_inside = x > 0 && y > 0 && x < width - 1 && y < height - 1;
        let is_consistent = (u + back_u).abs().max((v + back_v).abs()) <= tolerance_px;
        [u as f32, v as f32, f32::from(is_inside && is_consistent)]
    });
}

/// On a repeating texture another copy often matches better than the true one, by the luck of how
/// each falls on the pixels. So a match gives way to the coarser level's smooth flow, unless that fits
/// clearly worse. A vague match that agrees with the smooth flow takes its value too: on a faint
/// texture the refinement would be slow to mend what the search got wrong.
pub fn prefer_smooth(
    images: &[Patches; 2],
    support: &SupportWeights,
    matches: &[BestMatch],
    [matched, coarser]: [&Field; 2],
    out: &mut Field,
) {
    out.for_rows(&|y, row| {
        on_simd!(_simd => for x in 0..row.width {
            let mut pixel @ [u, v, confidence] = matched.get(x, y);
            let [smooth_u, smooth_v, _] = coarser.get(x / 2, y / 2).map(|own| 2.0 * own);
            let patch = SourcePatch::new([&images[0], &images[1]], support, [x as i32, y as i32]);
            let cost = matches[y * row.width + x].cost;
            let across = patch.cost(patch.clamp_flow([u as i32 + 1, v as i32])) - cost;
            let down = patch.cost(patch.clamp_flow([u as i32, v as i32 + 1])) - cost;
            if confidence >= 1.0 && (u - smooth_u).abs().max((v - smooth_v).abs()) <= 2.0 {
                if across.min(down) < VAGUE_RISE {
                    pixel = [smooth_u, smooth_v, confidence];
                }
            } else {
                let rise = across.max(down);
                let near = patch.best_around([smooth_u, smooth_v], 1);
                if near.cost < (cost + SMOOTH_MARGIN + SMOOTH_SHARES[0] * rise).min(MAX_SMOOTH_COST) {
                    pixel = [smooth_u, smooth_v, SMOOTH_CONFIDENCE];
                } else {
                    let wide = patch.best_around([smooth_u, smooth_v], 2);
                    if wide.cost < (cost + SMOOTH_SHARES[1] * rise).min(MAX_SMOOTH_COST) {
                        pixel = [wide.flow[0].into(), wide.flow[1].into(), SMOOTH_CONFIDENCE];
                    }
                }
            }
            row.set_pixel(x, pixel);
        })
    });
}

/// Doubles the coarser level's matches. For a confident one, it tries the five nearest coarse
/// vectors, and then the eight flows around the best of them.
pub fn upsample_matches(
    images: &[Patches; 2],
    support: &SupportWeights,
    coarser: &Field,
    out: &mut Field,
) {
    out.for_rows(&|y, row| {
        on_simd!(_simd => for x in 0..row.width {
            row.set_pixel(x, upsample_match(images, support, coarser, [x, y]));
        })
    });
}

#[inline(always)]
fn upsample_match(
    images: &[Patches; 2],
    support: &SupportWeights,
    coarser: &Field,
    [x, y]: [usize; 2],
) -> [f32; 3] {
    let [u, v, confidence] = coarser.get(x / 2, y / 2);
    if confidence < 1.0 {
        return [2.0 * u, 2.0 * v, confidence];
    }
    let patch = SourcePatch::new([&images[0], &images[1]], support, [x as i32, y as i32]);
    let Size { width, height } = coarser.size();
    let mut best = NO_MATCH;
    for [dx, dy] in [[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]] {
        let column = (x / 2).saturating_add_signed(dx).min(width - 1);
        let row = (y / 2).saturating_add_signed(dy).min(height - 1);
        let [u, v, _] = coarser.get(column, row);
        patch.try_flow([2 * u as i32, 2 * v as i32], &mut best);
    }
    let [u, v] = widen(best.flow);
    for at in [0, 1, 2, 3, 5, 6, 7, 8] {
        patch.try_flow([u + at % 3 - 1, v + at / 3 - 1], &mut best);
    }
    [best.flow[0].into(), best.flow[1].into(), confidence]
}

/// Moves each confident vector, along each axis, to the minimum of a parabola fitted to the 3x3
/// costs around it at half-pixel steps. `doubled` holds the images at twice the size.
pub fn sub_pixel(doubled: &[Patches; 2], support: &SupportWeights, field: &Field, out: &mut Field) {
    out.for_rows(&|y, row| {
        on_simd!(_simd => for x in 0..row.width {
            let [mut u, mut v, confidence] = field.get(x, y);
            if confidence >= 1.0 {
                let at = [2 * x as i32, 2 * y as i32];
                let patch = SourcePatch::new([&doubled[0], &doubled[1]], support, at);
                let mut c = [0.0; 9];
                for (at, cost) in (0..).zip(&mut c) {
                    let flow = [2 * u as i32 + at % 3 - 1, 2 * v as i32 + at / 3 - 1];
                    *cost = patch.cost(patch.clamp_flow(flow));
                }
                u += parabola_minimum(c[0] + c[3] + c[6], c[1] + c[4] + c[7], c[2] + c[5] + c[8]);
                v += parabola_minimum(c[0] + c[1] + c[2], c[3] + c[4] + c[5], c[6] + c[7] + c[8]);
            }
            row.set_pixel(x, [u, v, confidence]);
        })
    });
}

/// The minimum's offset in pixels from the middle of three costs that are half a pixel apart.
#[inline(always)]
fn parabola_minimum(before: f32, middle: f32, after: f32) -> f32 {
    let curvature = (before + after - 2.0 * middle).max(1e-3);
    (0.25 * (before - after) / curvature).clamp(-0.5, 0.5)
}
