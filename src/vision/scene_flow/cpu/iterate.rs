//! The primal-dual iteration (Pock and Chambolle 2011), with diagonal preconditioning.

use super::grid::{Block, Grid};
use super::prepare::Links;
use super::warp::{BRIGHTNESS, BRIGHTNESS_STEP, DEPTH, DEPTH_STEP, DEPTH_WEIGHT, STEP, Terms};
use crate::vision::scene_flow::params::LevelParams;
use crate::vision::simd::*;
use std::ops::Range;

/// u, v and w, then the same extrapolated by their last step.
pub type Primal = Grid<6>;
/// The duals of the total variation of u, v and w in x, then in y, then that of the depth residual.
pub type Dual = Grid<7>;

/// The linearised problem, which the dual and the primal step both read.
#[derive(Clone, Copy)]
pub struct PrimalDual<'a> {
    pub params: &'a LevelParams,
    pub links: &'a Links,
    pub terms: &'a Terms,
}

impl PrimalDual<'_> {
    /// Iterates on grids that begin at the image's row `top`. Only the `wanted` rows end up right. Each
    /// iteration needs one more row on either side of them, as far as the image has those.
    pub fn iterate(
        self,
        (primal, dual): (&mut Primal, &mut Dual),
        top: usize,
        wanted: Range<usize>,
        iterations: usize,
    ) {
        let height = self.params.size().height;
        // Each iteration follows a row behind the one before, while that is still in the cache.
        for front in top..wanted.end + iterations {
            for done in 0..iterations.min(front + 1) {
                let (y, left) = (front - done, iterations - done);
                if y + left >= wanted.start && y + 1 < (wanted.end + left).min(height + 1) {
                    self.dual_row(primal, [y, y - top], dual.row_mut(y - top));
                    self.primal_row(dual, [y, y - top], primal.row_mut(y - top));
                }
            }
        }
    }

    /// `y` is the row in the image, and `own` that in the grids.
    fn dual_row(&self, primal: &Primal, [y, own]: [usize; 2], row: &mut [Block<7>]) {
        let links = self.links.row(y);
        let terms = self.terms.row(y);
        let (here, next, below) =
            (primal.row(own), primal.near(own, [1, 0]), primal.near(own, [0, 1]));
        let steps = self.params.dual_step;
        on_simd!(simd => for (block, out) in row.iter_mut().enumerate() {
            let (links, terms) = (&links[block], &terms[block]);
            let (here, next, below) = (&here[block], &next[block], &below[block]);
            macro_rules! channels {
                ($($i:literal)*) => {$(
                    let value = simd.vector(&here[3 + $i]);
                    let beside = value.slide::<1>(simd.vector(&next[3 + $i]));
                    let across = simd.vector(&out[$i]) + (beside - value) * steps[$i];
                    let down = simd.vector(&out[3 + $i]) + (simd.vector(&below[3 + $i]) - value) * steps[$i];
                    let across = zero_unless(simd.vector(&links[0]).simd_gt(0.0), across);
                    let down = zero_unless(simd.vector(&links[1]).simd_gt(0.0), down);
                    let scale = unit_disc_scale(across * across + down * down);
                    (out[$i], out[3 + $i]) = ((across * scale).into(), (down * scale).into());
                )*};
            }
            channels!(0 1 2);
            let residual = simd.vector(&terms[DEPTH]) * simd.vector(&here[3])
                + simd.vector(&terms[DEPTH + 1]) * simd.vector(&here[4])
                + simd.vector(&terms[DEPTH + 2])
                - simd.vector(&here[5]);
            let moved = simd.vector(&out[6]) + simd.vector(&terms[DEPTH_STEP]) * residual;
            out[6] = clamp(moved, -1.0, 1.0).into();
        })
    }

    fn primal_row(&self, dual: &Dual, [y, own]: [usize; 2], row: &mut [Block<6>]) {
        let (links, links_above) = (self.links.row(y), self.links.near(y, [0, -1]));
        let duals = dual.row(own);
        let duals_above = dual.near(own, [0, -1]);
        let terms = self.terms.row(y);
        let LevelParams { smoothness, stillness, .. } = *self.params;
        on_simd!(simd => {
            let mut previous = [simd.floats(0.0); 3];
            for (block, out) in row.iter_mut().enumerate() {
                let (links, terms, dual) = (&links[block], &terms[block], &duals[block]);
                let (link_up, above) = (&links_above[block][1], &duals_above[block]);
                let weighted_dual = simd.vector(&terms[DEPTH_WEIGHT]) * simd.vector(&dual[6]);
                // With AVX2, an array of all the inputs would be copied through memory.
                macro_rules! descended {
                    ($i:literal, $of_depth:expr) => {{
                        let right = simd.vector(&links[0]) * simd.vector(&dual[$i]);
                        let down = simd.vector(&links[1]) * simd.vector(&dual[3 + $i]);
                        let up = simd.vector(link_up) * simd.vector(&above[3 + $i]);
                        let divergence = (right - previous[$i].slide::<15>(right)) + (down - up);
                        previous[$i] = right;
                        let step = simd.vector(&terms[STEP + $i]);
                        (simd.vector(&out[$i]) + step * (divergence * smoothness[$i] - $of_depth), step)
                    }};
                }
                let (w, _) = descended!(2, -weighted_dual);
                extrapolate(w, 2, out);
                let (u, u_step) = descended!(0, weighted_dual * simd.vector(&terms[DEPTH]));
                let u = soft_thresholded(u, u_step * stillness);
                let (v, v_step) = descended!(1, weighted_dual * simd.vector(&terms[DEPTH + 1]));
                let v = soft_thresholded(v, v_step * stillness);
                // This is the proximal step of the L1 brightness residual.
                let (ix, iy) = (simd.vector(&terms[BRIGHTNESS]), simd.vector(&terms[BRIGHTNESS + 1]));
                let residual = ix * u + iy * v + simd.vector(&terms[BRIGHTNESS + 2]);
                let share = clamp(residual * simd.vector(&terms[BRIGHTNESS_STEP]), -1.0, 1.0);
                extrapolate(u - u_step * ix * share, 0, out);
                extrapolate(v - v_step * iy * share, 1, out);
            }
        })
    }
}

/// The proximal step of the L1 prior towards the seed.
#[inline(always)]
fn soft_thresholded<S: Simd>(value: Floats<S>, threshold: Floats<S>) -> Floats<S> {
    value - value.max(-threshold).min(threshold)
}

/// Sets channel `i`, and its extrapolation by this step.
#[inline(always)]
fn extrapolate<S: Simd>(value: Floats<S>, i: usize, out: &mut Block<6>) {
    out[3 + i] = (value + (value - value.simd.vector(&out[i]))).into();
    out[i] = value.into();
}

/// The factor that projects a vector of this squared length into the unit disc, to within 0.2%.
#[inline(always)]
fn unit_disc_scale<S: Simd>(squared: Floats<S>) -> Floats<S> {
    squared.simd_gt(1.0).select(fast_inverse_sqrt(squared), squared.simd.floats(1.0))
}
