//! Edge-preserving filters of a flow field.

use super::planes::{Colour, Field, fill};
use crate::vision::flow::plan::{MedianFilter, NeighbourTest};
use crate::vision::simd::*;

/// A filled vector's confidence is this share of its 25 samples' total weight, so it stays under 1.
const FILLED_CONFIDENCE: f32 = 0.039;
const OCCLUSION_FALLOFF: f32 = 5.0;

/// Zeroes a vector's confidence unless enough of the 7x7 samples around it are confident and agree.
pub fn drop_isolated(field: &Field, test: NeighbourTest, out: &mut Field) {
    let spacing = test.spacing as isize;
    fill!(out, |simd, x, y| {
        let (u, v) = (field.load(simd, 0, x, y), field.load(simd, 1, x, y));
        let mut count = simd.floats(0.0);
        for dy in -3..4 {
            for dx in -3..4 {
                let (x, y) = (x + dx * spacing, y + dy * spacing);
                let du = field.load(simd, 0, x, y) - u;
                let dv = field.load(simd, 1, x, y) - v;
                let agrees = greater(du.abs(), dv.abs()).simd_le(test.tolerance_px);
                count += zero_unless(agrees, field.load(simd, 2, x, y));
            }
        }
        [u, v, zero_unless(count.simd_ge(test.min_count), field.load(simd, 2, x, y))]
    });
}

/// The median of 5x5 samples, weighted by their confidence and by their similarity in colour.
pub fn median(field: &Field, colour: &Colour, filter: MedianFilter, out: &mut Field) {
    fill!(out, |simd, x, y| median_block(simd, field, colour, filter, [x, y]));
}

#[inline(always)]
fn median_block<S: Simd>(
    simd: S,
    field: &Field,
    colour: &Colour,
    filter: MedianFilter,
    [x, y]: [isize; 2],
) -> [Floats<S>; 3] {
    let mut out = [field.load(simd, 0, x, y), field.load(simd, 1, x, y), field.load(simd, 2, x, y)];
    let fills_holes = filter.fills_holes != 0;
    if fills_holes && out[2].simd_ge(1.0).all_true() {
        return out;
    }
    let centre =
        [colour.load(simd, 0, x, y), colour.load(simd, 1, x, y), colour.load(simd, 2, x, y)];
    let zero = simd.floats(0.0);
    let spacing = filter.spacing as isize;
    let mut samples = [[zero; 25]; 2];
    let mut weights = [zero; 25];
    let mut total = zero;
    for at in 0..25 {
        let x = x + (at as isize % 5 - 2) * spacing;
        let y = y + (at as isize / 5 - 2) * spacing;
        samples[0][at] = field.load(simd, 0, x, y);
        samples[1][at] = field.load(simd, 1, x, y);
        weights[at] = field.load(simd, 2, x, y) * affinity(colour, &centre, filter.falloff, [x, y]);
        total += weights[at];
    }
    let mut is_replaced = total.simd_gt(0.0);
    if fills_holes {
        let confidence = total * FILLED_CONFIDENCE;
        is_replaced = confidence.simd_gt(out[2]);
        out[2] = is_replaced.select(confidence, out[2]);
    }
    for i in 0..2 {
        out[i] = is_replaced.select(weighted_median(&samples[i], &weights, total * 0.5), out[i]);
    }
    out
}

/// The weight by colour: 1 for equal colours, and a quarter at a distance of 1 / sqrt(`falloff`).
#[inline(always)]
fn affinity<S: Simd>(
    colour: &Colour,
    centre: &[Floats<S>; 3],
    falloff: f32,
    [x, y]: [isize; 2],
) -> Floats<S> {
    let simd = centre[0].simd;
    let r = colour.load(simd, 0, x, y) - centre[0];
    let g = colour.load(simd, 1, x, y) - centre[1];
    let b = colour.load(simd, 2, x, y) - centre[2];
    let distance = (r * r + g * g + b * b) * falloff + 1.0;
    1.0 / (distance * distance)
}

/// The least value with half of the total weight at or below it.
#[inline(always)]
fn weighted_median<S: Simd>(
    values: &[Floats<S>; 25],
    weights: &[Floats<S>; 25],
    half_total: Floats<S>,
) -> Floats<S> {
    let none = half_total.simd.floats(f32::MAX);
    let mut median = none;
    // Five candidates at a time fit in the registers.
    for candidates in values.as_chunks::<5>().0 {
        let mut below = [half_total.simd.floats(0.0); 5];
        for at in 0..25 {
            for i in 0..5 {
                let is_below = values[at].simd_le(candidates[i]);
                below[i] = is_below.select(below[i] + weights[at], below[i]);
            }
        }
        for i in 0..5 {
            median = lesser(below[i].simd_ge(half_total).select(candidates[i], none), median);
        }
    }
    median
}

/// Sets the confidence from the flow's divergence, which is negative where a surface is occluded.
pub fn weigh_occlusion(field: &Field, out: &mut Field) {
    fill!(out, |simd, x, y| {
        let du_dx = field.load(simd, 0, x + 1, y) - field.load(simd, 0, x - 1, y);
        let dv_dy = field.load(simd, 1, x, y + 1) - field.load(simd, 1, x, y - 1);
        let convergence = lesser(du_dx + dv_dy, simd.floats(0.0));
        let confidence = 1.0 / (convergence * OCCLUSION_FALLOFF * convergence + 1.0);
        [field.load(simd, 0, x, y), field.load(simd, 1, x, y), confidence]
    });
}
