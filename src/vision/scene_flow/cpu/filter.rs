//! Depth-aware upsampling and filtering of the flow, between levels and between warps.

use super::grid::{Block, Grid, put};
use super::iterate::{Dual, Primal};
use super::prepare::SourceGrid;
use super::warp::{FlowGrid, MEDIAN_WEIGHT, Terms};
use crate::vision::simd::*;

/// A neighbour has half its weight when its depth differs by 1 / sqrt(this), in metres.
const EDGE_FALLOFF: f32 = 400.0;

/// A neighbour's weight, given its difference in depth.
#[inline(always)]
fn affinity<S: Simd>(step_m: Floats<S>) -> Floats<S> {
    1.0 / (step_m * EDGE_FALLOFF * step_m + 1.0)
}

/// Channel `i` of the 3x3 pixels around each pixel of a block, in raster order.
#[inline(always)]
fn window<S: Simd, const N: usize>(
    simd: S,
    grid: &Grid<N>,
    i: usize,
    [block, y]: [usize; 2],
) -> [Floats<S>; 9] {
    let mut window = [simd.floats(0.0); 9];
    for (row, dy) in window.chunks_exact_mut(3).zip(-1..) {
        row[1] = simd.vector(&grid.near(y, [0, dy])[block][i]);
        row[0] = simd.vector(&grid.near(y, [-1, dy])[block][i]).slide::<15>(row[1]);
        row[2] = row[1].slide::<1>(simd.vector(&grid.near(y, [1, dy])[block][i]));
    }
    window
}

/// The coarser level's channel `i` under each pixel of a block, and under its right neighbour.
#[inline(always)]
fn parents<S: Simd, const N: usize>(
    simd: S,
    grid: &Grid<N>,
    i: usize,
    [block, y]: [usize; 2],
) -> [Floats<S>; 2] {
    let here = simd.vector(&grid.row(y)[block / 2][i]);
    let next = here.slide::<1>(simd.vector(&grid.near(y, [1, 0])[block / 2][i]));
    match block % 2 {
        0 => [here.zip_low(here), here.zip_low(next)],
        _ => [here.zip_high(here), here.zip_high(next)],
    }
}

/// Blends the four nearest coarser vectors, favouring those on the pixel's own surface.
pub fn upsample_flow_row(
    coarse_flow: &FlowGrid,
    coarse_source: &SourceGrid,
    source: &SourceGrid,
    y: usize,
    row: &mut [Block<3>],
) {
    let size = coarse_flow.size();
    on_simd!(simd => for (block, out) in row.iter_mut().enumerate() {
        let depth_m = simd.vector(&source.row(y)[block][4]);
        let inside = (simd.iota(block * LANES + 1) >> 1).simd_lt(size.width as i32);
        let mut sums = [simd.floats(0.0); 3];
        let mut total = simd.floats(0.0);
        for coarse_y in [y / 2, y.div_ceil(2).min(size.height - 1)] {
            let [left, right] = parents(simd, coarse_source, 4, [block, coarse_y]);
            let weights =
                [affinity(left - depth_m), zero_unless(inside, affinity(right - depth_m))];
            for (i, sum) in sums.iter_mut().enumerate() {
                let [left, right] = parents(simd, coarse_flow, i, [block, coarse_y]);
                *sum += weights[0] * left + weights[1] * right;
            }
            total += weights[0] + weights[1];
        }
        put([sums[0] / total * 2.0, sums[1] / total * 2.0, sums[2] / total], out);
    })
}

pub fn upsample_dual_row(coarse: &Dual, y: usize, row: &mut [Block<7>]) {
    on_simd!(simd => for (block, out) in row.iter_mut().enumerate() {
        for (i, out) in out.iter_mut().enumerate() {
            *out = parents(simd, coarse, i, [block, y / 2])[0].into();
        }
    })
}

/// Clamps u and v to a pixel from the linearisation point, beyond which it is not valid.
pub fn limit_row(start: &[Block<3>], row: &mut [Block<6>]) {
    on_simd!(simd => for (start, primal) in start.iter().zip(&mut *row) {
        for i in 0..2 {
            let start = simd.vector(&start[i]);
            primal[i] = (start + clamp(simd.vector(&primal[i]) - start, -1.0, 1.0)).into();
        }
    })
}

/// The 3x3 weighted median of each of u, v and w: the least value with half the weight at or
/// below it. Neighbours without depth do not count, and a pixel without depth keeps its value.
pub fn median_row(
    source: &SourceGrid,
    terms: &Terms,
    primal: &Primal,
    y: usize,
    row: &mut [Block<3>],
) {
    on_simd!(simd => for (block, out) in row.iter_mut().enumerate() {
        let depths = window(simd, source, 4, [block, y]);
        let mut weights = window(simd, terms, MEDIAN_WEIGHT, [block, y]);
        let mut total = simd.floats(0.0);
        for (weight, &depth) in weights.iter_mut().zip(&depths) {
            *weight = zero_unless(depth.simd_gt(0.0), *weight * affinity(depth - depths[4]));
            total += *weight;
        }
        for (i, out) in out.iter_mut().enumerate() {
            let values = window(simd, primal, i, [block, y]);
            let mut median = simd.floats(f32::MAX);
            for candidate in &values {
                let mut below = simd.floats(0.0);
                for k in 0..9 {
                    below += zero_unless(values[k].simd_le(*candidate), weights[k]);
                }
                median = below.simd_ge(total * 0.5).select(candidate.min(median), median);
            }
            *out = depths[4].simd_gt(0.0).select(median, values[4]).into();
        }
    })
}
