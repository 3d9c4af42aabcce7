//! One step of iteratively reweighted least squares, solved by red-black successive
//! over-relaxation (SOR).
//!
//! All sweeps travel down the image together, each a row behind the last, so that their rows stay
//! in the cache. A thread's band starts early enough to give the same result as whole-image sweeps.

use super::linearise::{DataTerms, Priors};
use super::planes::{Field, MIN_THREADED_AREA, RowWriter};
use crate::vision::flow::plan::EnergyWeights;
use crate::vision::simd::*;
use std::ops::Range;

/// Each term has the Charbonnier loss sqrt(r² + epsilon). The epsilons are in squared pixels.
const DATA_EPSILON: f32 = 0.0009;
const SMOOTH_EPSILON: f32 = 0.0016;
const MATCH_EPSILON: f32 = 0.25;
/// Keeps a pixel's matrix invertible when no term constrains it.
const DAMPING: f32 = 1e-4;

/// The number of values in a pixel's equations. The first two are its step in u and v.
const VALUES: usize = 9;
/// The smoothness weights towards the right and the lower neighbour.
const RIGHT: usize = 2;
const DOWN: usize = 3;
/// Three values: the inverse of the pixel's symmetric 2x2 matrix, times the relaxation factor.
const INVERSE: usize = 4;
/// Two values: the right-hand side.
const RHS: usize = 7;

/// The equations of 32 pixels of a row: those of the even columns, then those of the odd ones.
type Equations = [[AlignedFloats; VALUES]; 2];

/// The energy, linearised about a flow field.
#[derive(Clone, Copy)]
pub struct Energy<'a> {
    pub field: &'a Field,
    pub data_terms: &'a DataTerms,
    pub priors: &'a Priors,
    pub weights: &'a EnergyWeights,
}

impl Energy<'_> {
    /// Writes the flow after `iterations` of SOR to `out`.
    pub fn relax(self, iterations: usize, out: &mut Field) {
        let size = out.size();
        let threads =
            if size.area() < MIN_THREADED_AREA { 1 } else { rayon::current_num_threads() };
        let sweeps = 2 * iterations;
        let band_rows = size.height.div_ceil(threads).max(sweeps);
        out.for_bands(band_rows, |first, band| {
            let rows = first..(first + band_rows).min(size.height);
            on_simd!(simd => self.relax_band(simd, sweeps, rows, band))
        });
    }

    #[inline(always)]
    fn relax_band<S: Simd>(
        self,
        simd: S,
        sweeps: usize,
        rows: Range<usize>,
        out: &mut dyn Iterator<Item = RowWriter<3>>,
    ) {
        let size = self.field.size();
        let retention = 1.0 - self.weights.relaxation;
        let top = rows.start.saturating_sub(sweeps);
        let bottom = (rows.end + sweeps).min(size.height);
        // A ring buffer holds the rows between the first sweep and the last, with zeros at their
        // ends.
        let row_len = size.width.div_ceil(2 * LANES);
        let ring_rows = sweeps + 2;
        let mut ring: Vec<Equations> = bytemuck::zeroed_vec((row_len + 2) * ring_rows);
        let start = |y: usize| y % ring_rows * (row_len + 2) + 1;
        let mut links_up = vec![simd.floats(0.0); 2 * row_len];
        if top > 0 {
            for (block, link) in links_up.iter_mut().enumerate() {
                *link = self.link(simd, [(block * LANES) as isize, top as isize - 1], [0, 1]);
            }
        }
        for front in top..rows.end + sweeps {
            let newest = &mut ring[start(front)..][..row_len];
            if front < bottom {
                self.assemble_row(simd, front as isize, &mut links_up, newest);
            } else {
                bytemuck::fill_zeroes(newest);
            }
            for sweep in 0..sweeps.min(front - top) {
                let y = front - 1 - sweep;
                if y < bottom && y + sweeps > rows.start + sweep {
                    let starts = [start(y + ring_rows - 1), start(y), start(y + 1)];
                    if (y + sweep) % 2 == 0 {
                        sweep_row::<S, 0>(simd, &mut ring, starts, row_len, retention);
                    } else {
                        sweep_row::<S, 1>(simd, &mut ring, starts, row_len, retention);
                    }
                }
            }
            if front >= rows.start + sweeps
                && let Some(mut row) = out.next()
            {
                let y = front - sweeps;
                self.apply_steps(simd, y as isize, &ring[start(y)..], &mut row);
            }
        }
    }

    /// Sets up the equations of row `y`. `links_up` holds the links to the row above, and is left
    /// with those to the row below.
    #[inline(always)]
    fn assemble_row<S: Simd>(
        &self,
        simd: S,
        y: isize,
        links_up: &mut [Floats<S>],
        out: &mut [Equations],
    ) {
        let mut previous_right = simd.floats(0.0);
        for (pair, [even, odd]) in out.iter_mut().enumerate() {
            let mut blocks = [[simd.floats(0.0); VALUES]; 2];
            for (half, values) in blocks.iter_mut().enumerate() {
                let block = 2 * pair + half;
                let at = [(block * LANES) as isize, y];
                let (right, down) = (self.link(simd, at, [1, 0]), self.link(simd, at, [0, 1]));
                let left = previous_right.slide::<15>(right);
                *values = self.equations(simd, at, &[left, right, links_up[block], down]);
                previous_right = right;
                links_up[block] = down;
            }
            for i in 0..VALUES {
                let (evens, odds) = blocks[0][i].deinterleave(blocks[1][i]);
                (even[i], odd[i]) = (evens.into(), odds.into());
            }
        }
    }

    /// The smoothness weight between each of sixteen pixels and its neighbour at (dx, dy).
    #[inline(always)]
    fn link<S: Simd>(&self, simd: S, [x, y]: [isize; 2], [dx, dy]: [isize; 2]) -> Floats<S> {
        let Self { field, priors, .. } = *self;
        let mut squared = simd.floats(SMOOTH_EPSILON);
        for i in 0..2 {
            let along = field.load(simd, i, x + dx, y + dy) - field.load(simd, i, x, y);
            let here = field.load(simd, i, x + dy, y + dx) - field.load(simd, i, x - dy, y - dx);
            let there =
                field.load(simd, i, x + 1, y + 1) - field.load(simd, i, x + dx - dy, y + dy - dx);
            let across = (here + there) * 0.25;
            squared += along * along + across * across;
        }
        let weight = (priors.load(simd, 3, x, y) + priors.load(simd, 3, x + dx, y + dy))
            * fast_inverse_sqrt(squared);
        let size = field.size();
        let end = if y + dy < size.height as isize { size.width as isize - dx } else { 0 };
        zero_unless(simd.iota(x as usize).simd_lt(end as i32), weight)
    }

    /// The normal equations of sixteen pixels, given their links left, right, up and down.
    #[inline(always)]
    fn equations<S: Simd>(
        &self,
        simd: S,
        [x, y]: [isize; 2],
        links: &[Floats<S>; 4],
    ) -> [Floats<S>; VALUES] {
        let Self { field, data_terms, priors, weights } = *self;
        let zero = simd.floats(0.0);
        let (u, v) = (field.load(simd, 0, x, y), field.load(simd, 1, x, y));

        let to_match = [priors.load(simd, 0, x, y) - u, priors.load(simd, 1, x, y) - v];
        let squared = to_match[0] * to_match[0] + to_match[1] * to_match[1];
        let match_weight = priors.load(simd, 2, x, y) * fast_inverse_sqrt(squared + MATCH_EPSILON);
        let mut diagonal = match_weight + DAMPING;
        let mut rhs = [match_weight * to_match[0], match_weight * to_match[1]];

        for (side, &link) in links.iter().enumerate() {
            let [dx, dy] = [[-1, 0], [1, 0], [0, -1], [0, 1]][side];
            diagonal += link;
            rhs[0] += link * (field.load(simd, 0, x + dx, y + dy) - u);
            rhs[1] += link * (field.load(simd, 1, x + dx, y + dy) - v);
        }

        let (du, dv) = (u - data_terms.load(simd, 12, x, y), v - data_terms.load(simd, 13, x, y));
        let [mut uu, mut uv, mut vv] = [diagonal, zero, diagonal];
        for (term, &weight) in [weights.colour, weights.gradient].iter().enumerate() {
            let mut e = [zero; 6];
            for (i, e) in e.iter_mut().enumerate() {
                *e = data_terms.load(simd, 6 * term + i, x, y);
            }
            let (eu, ev) = (e[0] * du + e[1] * dv + e[3], e[1] * du + e[2] * dv + e[4]);
            let squared = (eu + e[3]) * du + (ev + e[4]) * dv + e[5];
            let weight = fast_inverse_sqrt(greater(squared, zero) + DATA_EPSILON) * weight;
            uu += weight * e[0];
            uv += weight * e[1];
            vv += weight * e[2];
            rhs[0] -= weight * eu;
            rhs[1] -= weight * ev;
        }

        // The data terms' matrix is positive semi-definite, so only rounding gives less than this.
        let min_determinant = diagonal * (uu + vv - diagonal);
        let scale = weights.relaxation / greater(uu * vv - uv * uv, min_determinant);
        [zero, zero, links[1], links[3], vv * scale, uv * scale, uu * scale, rhs[0], rhs[1]]
    }

    /// Writes row `y` of the field plus the solved steps.
    #[inline(always)]
    fn apply_steps<S: Simd>(&self, simd: S, y: isize, row: &[Equations], out: &mut RowWriter<3>) {
        for block in 0..out.width.div_ceil(LANES) {
            let x = (block * LANES) as isize;
            let [even, odd] = &row[block / 2];
            let mut channels = [self.field.load(simd, 2, x, y); 3];
            for i in 0..2 {
                let (even, odd) = (simd.vector(&even[i]), simd.vector(&odd[i]));
                let step = if block % 2 == 0 { even.zip_low(odd) } else { even.zip_high(odd) };
                channels[i] = self.field.load(simd, i, x, y) + step;
            }
            out.set_block(block, channels);
        }
    }
}

/// Updates the even or the odd columns of a row, given where it and its neighbours start in `ring`.
/// `retention` is the share of the old step that SOR keeps: 1 minus the relaxation factor.
#[inline(always)]
fn sweep_row<S: Simd, const ODD: usize>(
    simd: S,
    ring: &mut [Equations],
    [above, here, below]: [usize; 3],
    row_len: usize,
    retention: f32,
) {
    for pair in 0..row_len {
        let own = simd.vectors(&ring[here + pair][ODD]);
        let (up, down) = (&ring[above + pair][ODD], &ring[below + pair][ODD]);
        // The horizontal neighbours have the other parity, and one lies in the adjacent 32 pixels.
        let beside = &ring[here + pair][1 - ODD];
        let adjacent = &ring[here + pair + 2 * ODD - 1][1 - ODD];
        let mut link_left = simd.vector(&beside[RIGHT]);
        if ODD == 0 {
            link_left = simd.vector(&adjacent[RIGHT]).slide::<15>(link_left);
        }
        let mut rhs = [own[RHS], own[RHS + 1]];
        for i in 0..2 {
            let (beside, adjacent) = (simd.vector(&beside[i]), simd.vector(&adjacent[i]));
            let left = if ODD == 1 { beside } else { adjacent.slide::<15>(beside) };
            let right = if ODD == 1 { beside.slide::<1>(adjacent) } else { beside };
            rhs[i] += link_left * left + own[RIGHT] * right;
            rhs[i] +=
                simd.vector(&up[DOWN]) * simd.vector(&up[i]) + own[DOWN] * simd.vector(&down[i]);
        }
        let u = own[0] * retention + (own[INVERSE] * rhs[0] - own[INVERSE + 1] * rhs[1]);
        let v = own[1] * retention + (own[INVERSE + 2] * rhs[1] - own[INVERSE + 1] * rhs[0]);
        let own = &mut ring[here + pair][ODD];
        (own[0], own[1]) = (u.into(), v.into());
    }
}
