//! Moving the flow between warps and between levels without mixing surfaces.

use super::Layer;
use super::grid::{Block, Grid, LANES, Lanes, clamp_unit, min, pick};
use super::iterate::Primal;
use super::prepare::Source;
use super::warp::{TRUST, Terms};
use crate::vision::device::vectorised;

/// A neighbour counts half when its depth differs by one over the root of this.
const EDGE_FALLOFF: f32 = 400.0;

/// How much a neighbour counts, given the difference in depth.
#[inline(always)]
pub fn affinity(step_m: f32) -> f32 {
    1.0 / (1.0 + EDGE_FALLOFF * step_m * step_m)
}

/// Value `i` of the 3x3 pixels around each of a block's, by rows.
#[inline(always)]
pub fn window<const N: usize>(grid: &Grid<N>, i: usize, block: usize, y: usize) -> [Lanes; 9] {
    let mut window = [Lanes::ZERO; 9];
    for (row, dy) in window.chunks_exact_mut(3).zip(-1..) {
        let middle = grid.near(y, [0, dy])[block][i];
        row[0] = middle.left(grid.near(y, [-1, dy])[block][i]);
        row[1] = middle;
        row[2] = middle.right(grid.near(y, [1, dy])[block][i]);
    }
    window
}

/// The coarser level's value `i` under each of a block's pixels, and that under the next pixel.
#[inline(always)]
fn parents<const N: usize>(grid: &Grid<N>, i: usize, block: usize, y: usize) -> [Lanes; 2] {
    let both = [grid.row(y)[block / 2][i], grid.near(y, [1, 0])[block / 2][i]];
    let values = &bytemuck::cast_slice::<_, f32>(&both)[block % 2 * (LANES / 2)..][..LANES];
    [Lanes::from_fn(|lane| values[lane / 2]), Lanes::from_fn(|lane| values[lane.div_ceil(2)])]
}

vectorised! {
    /// Blends the four nearest coarser vectors, favouring those on the pixel's own surface.
    pub fn upsample_flow_row(coarse: &Layer, source: &Source, y: usize, row: &mut [Block<3>]) {
        let size = coarse.stage.size();
        for (block, out) in row.iter_mut().enumerate() {
            let depth_m = source.row(y)[block][4];
            let (mut sums, mut total) = ([Lanes::ZERO; 3], Lanes::ZERO);
            for coarse_y in [y / 2, y.div_ceil(2).min(size.height - 1)] {
                let [left, right] = parents(&coarse.source, 4, block, coarse_y);
                let weights = [
                    (left - depth_m).map(affinity),
                    Lanes::from_fn(|lane| {
                        let inside = (block * LANES + lane).div_ceil(2) < size.width;
                        pick(inside, affinity(right.0[lane] - depth_m.0[lane]), 0.0)
                    }),
                ];
                for (i, sum) in sums.iter_mut().enumerate() {
                    let [left, right] = parents(&coarse.flow, i, block, coarse_y);
                    *sum = *sum + (weights[0] * left + weights[1] * right);
                }
                total = total + (weights[0] + weights[1]);
            }
            *out = [sums[0] / total * 2.0, sums[1] / total * 2.0, sums[2] / total];
        }
    }

    pub fn upsample_dual_row(coarse: &Layer, y: usize, row: &mut [Block<7>]) {
        for (block, out) in row.iter_mut().enumerate() {
            for (i, out) in out.iter_mut().enumerate() {
                *out = parents(&coarse.dual, i, block, y / 2)[0];
            }
        }
    }

    /// Holds u and v within a pixel of where they were linearised, beyond which that says nothing.
    pub fn limit_row(start: &[Block<3>], row: &mut [Block<6>]) {
        for (start, primal) in start.iter().zip(row) {
            // Keeps the compiler from vectorising across blocks, which gathers every value.
            let primal = std::hint::black_box(primal);
            for i in 0..2 {
                primal[i] = start[i] + (primal[i] - start[i]).map(clamp_unit);
            }
        }
    }

    /// The 3x3 weighted median of each of u, v and w: the least value with half the weight at or
    /// below it. Neighbours without depth do not count, and a pixel without keeps its value.
    pub fn median_row(
        source: &Source,
        terms: &Terms,
        primal: &Primal,
        y: usize,
        row: &mut [Block<3>],
    ) {
        for (block, out) in row.iter_mut().enumerate() {
            let depths = window(source, 4, block, y);
            let mut weights = window(terms, TRUST, block, y);
            let mut total = Lanes::ZERO;
            for (weight, depth) in weights.iter_mut().zip(&depths) {
                let near = *weight * (*depth - depths[4]).map(affinity);
                *weight = Lanes::from_fn(|lane| pick(depth.0[lane] > 0.0, near.0[lane], 0.0));
                total = total + *weight;
            }
            let half = total * 0.5;
            for (i, out) in out.iter_mut().enumerate() {
                let values = window(primal, i, block, y);
                let mut median = Lanes([f32::MAX; LANES]);
                for candidate in &values {
                    let mut below = Lanes::ZERO;
                    for (value, weight) in values.iter().zip(&weights) {
                        below = below + Lanes::from_fn(|lane| {
                            pick(value.0[lane] <= candidate.0[lane], weight.0[lane], 0.0)
                        });
                    }
                    median = Lanes::from_fn(|lane| {
                        let enough = below.0[lane] >= half.0[lane];
                        min(pick(enough, candidate.0[lane], f32::MAX), median.0[lane])
                    });
                }
                *out = Lanes::from_fn(|lane| {
                    pick(depths[4].0[lane] > 0.0, median.0[lane], values[4].0[lane])
                });
            }
        }
    }
}
