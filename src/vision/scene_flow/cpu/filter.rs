//! Moving the flow between warps and between levels without mixing surfaces.

use super::Layer;
use super::grid::{Block, Grid, put};
use super::iterate::Primal;
use super::prepare::Source;
use super::warp::{TRUST, Terms};
use crate::vision::simd::*;

/// A neighbour counts half when its depth differs by one over the root of this.
const EDGE_FALLOFF: f32 = 400.0;

/// How much a neighbour counts, given the difference in depth.
#[inline(always)]
fn affinity<S: Simd>(step_m: Floats<S>) -> Floats<S> {
    1.0 / (step_m * EDGE_FALLOFF * step_m + 1.0)
}

/// Value `i` of the 3x3 pixels around each of a block's, by rows.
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

/// The coarser level's value `i` under each of a block's pixels, and that under the next pixel.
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
pub fn upsample_flow_row(coarse: &Layer, source: &Source, y: usize, row: &mut [Block<3>]) {
    let size = coarse.stage.size();
    on_simd!(simd => for (block, out) in row.iter_mut().enumerate() {
        let depth_m = simd.vector(&source.row(y)[block][4]);
        let inside = (simd.counting(block * LANES + 1) >> 1).simd_lt(size.width as i32);
        let (mut sums, mut total) = ([simd.floats(0.0); 3], simd.floats(0.0));
        for coarse_y in [y / 2, y.div_ceil(2).min(size.height - 1)] {
            let [left, right] = parents(simd, &coarse.source, 4, [block, coarse_y]);
            let weights = [affinity(left - depth_m), only(inside, affinity(right - depth_m))];
            for (i, sum) in sums.iter_mut().enumerate() {
                let [left, right] = parents(simd, &coarse.flow, i, [block, coarse_y]);
                *sum += weights[0] * left + weights[1] * right;
            }
            total += weights[0] + weights[1];
        }
        put([sums[0] / total * 2.0, sums[1] / total * 2.0, sums[2] / total], out);
    })
}

pub fn upsample_dual_row(coarse: &Layer, y: usize, row: &mut [Block<7>]) {
    on_simd!(simd => for (block, out) in row.iter_mut().enumerate() {
        for (i, out) in out.iter_mut().enumerate() {
            *out = parents(simd, &coarse.dual, i, [block, y / 2])[0].into();
        }
    })
}

/// Holds u and v within a pixel of where they were linearised, beyond which that says nothing.
pub fn limit_row(start: &[Block<3>], row: &mut [Block<6>]) {
    on_simd!(simd => for (start, primal) in start.iter().zip(&mut *row) {
        for i in 0..2 {
            let start = simd.vector(&start[i]);
            primal[i] = (start + held(simd.vector(&primal[i]) - start, -1.0, 1.0)).into();
        }
    })
}

/// The 3x3 weighted median of each of u, v and w: the least value with half the weight at or
/// below it. Neighbours without depth do not count, and a pixel without keeps its value.
pub fn median_row(source: &Source, terms: &Terms, primal: &Primal, y: usize, row: &mut [Block<3>]) {
    on_simd!(simd => for (block, out) in row.iter_mut().enumerate() {
        let depths = window(simd, source, 4, [block, y]);
        let mut weights = window(simd, terms, TRUST, [block, y]);
        let mut total = simd.floats(0.0);
        for (weight, &depth) in weights.iter_mut().zip(&depths) {
            *weight = only(depth.simd_gt(0.0), *weight * affinity(depth - depths[4]));
            total += *weight;
        }
        for (i, out) in out.iter_mut().enumerate() {
            let (values, mut median) = (window(simd, primal, i, [block, y]), simd.floats(f32::MAX));
            for candidate in &values {
                let mut below = simd.floats(0.0);
                for k in 0..9 {
                    below = values[k].simd_le(*candidate).select(below + weights[k], below);
                }
                median = below.simd_ge(total * 0.5).select(candidate.min(median), median);
            }
            *out = depths[4].simd_gt(0.0).select(median, values[4]).into();
        }
    })
}
