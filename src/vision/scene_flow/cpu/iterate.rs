//! The primal-dual iteration (Pock and Chambolle 2011), with diagonal preconditioning.

use super::grid::{Block, Grid, is_threaded};
use super::prepare::Links;
use super::warp::{BRIGHTNESS, BRIGHTNESS_STEP, DEPTH, DEPTH_STEP, DEPTH_WEIGHT, STEP, Terms};
use crate::vision::scene_flow::params::LevelParams;
use crate::vision::simd::*;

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
    pub fn iterate(self, primal: &mut Primal, dual: &mut Dual, iterations: usize) {
        let size = self.params.size();
        if is_threaded(size) {
            for _ in 0..iterations {
                dual.for_rows(|y, row| self.dual_row(primal, y, row));
                primal.for_rows(|y, row| self.primal_row(dual, y, row));
            }
            return;
        }
        // Each iteration follows a row behind the one before, while that is still in the cache.
        for front in 0..size.height + iterations {
            for y in ((front + 1).saturating_sub(iterations)..size.height.min(front + 1)).rev() {
                self.dual_row(primal, y, dual.row_mut(y));
                self.primal_row(dual, y, primal.row_mut(y));
            }
        }
    }

    fn dual_row(&self, primal: &Primal, y: usize, row: &mut [Block<7>]) {
        let links = self.links.row(y);
        let terms = self.terms.row(y);
        let (here, next, below) = (primal.row(y), primal.near(y, [1, 0]), primal.near(y, [0, 1]));
        let steps = self.params.dual_step;
        on_simd!(simd => for (block, out) in row.iter_mut().enumerate() {
            let [right, lower] = simd.vectors(&links[block]);
            let terms = simd.vectors(&terms[block]);
            let here = simd.vectors(&here[block]);
            let dual = simd.vectors(out);
            let (next, below) = (simd.vectors(&next[block]), simd.vectors(&below[block]));
            for i in 0..3 {
                let value = here[3 + i];
                let across = dual[i] + (value.slide::<1>(next[3 + i]) - value) * steps[i];
                let down = dual[3 + i] + (below[3 + i] - value) * steps[i];
                let across = zero_unless(right.simd_gt(0.0), across);
                let down = zero_unless(lower.simd_gt(0.0), down);
                let scale = unit_disc_scale(across * across + down * down);
                (out[i], out[3 + i]) = ((across * scale).into(), (down * scale).into());
            }
            let residual =
                terms[DEPTH] * here[3] + terms[DEPTH + 1] * here[4] + terms[DEPTH + 2] - here[5];
            out[6] = clamp(dual[6] + terms[DEPTH_STEP] * residual, -1.0, 1.0).into();
        })
    }

    fn primal_row(&self, dual: &Dual, y: usize, row: &mut [Block<6>]) {
        let (links, links_above) = (self.links.row(y), self.links.near(y, [0, -1]));
        let duals = dual.row(y);
        let duals_above = dual.near(y, [0, -1]);
        let terms = self.terms.row(y);
        let LevelParams { smoothness, stillness, .. } = *self.params;
        on_simd!(simd => {
            let mut previous = [simd.floats(0.0); 3];
            for (block, out) in row.iter_mut().enumerate() {
                let links = simd.vectors(&links[block]);
                let terms = simd.vectors(&terms[block]);
                let (primal, dual) = (simd.vectors(out), simd.vectors(&duals[block]));
                let link_up = simd.vector(&links_above[block][1]);
                let above = &duals_above[block];
                let weighted_dual = terms[DEPTH_WEIGHT] * dual[6];
                let mut moved =
                    [weighted_dual * terms[DEPTH], weighted_dual * terms[DEPTH + 1], -weighted_dual];
                for i in 0..3 {
                    let (right, down) = (links[0] * dual[i], links[1] * dual[3 + i]);
                    let up = link_up * simd.vector(&above[3 + i]);
                    let divergence = (right - previous[i].slide::<15>(right)) + (down - up);
                    previous[i] = right;
                    moved[i] =
                        primal[i] + terms[STEP + i] * (divergence * smoothness[i] - moved[i]);
                }
                // Soft thresholding is the proximal step of the L1 prior towards the seed.
                for i in 0..2 {
                    let threshold = terms[STEP + i] * stillness;
                    moved[i] = moved[i] - moved[i].max(-threshold).min(threshold);
                }
                // This is the proximal step of the L1 brightness residual.
                let (ix, iy) = (terms[BRIGHTNESS], terms[BRIGHTNESS + 1]);
                let residual = ix * moved[0] + iy * moved[1] + terms[BRIGHTNESS + 2];
                let share = clamp(residual * terms[BRIGHTNESS_STEP], -1.0, 1.0);
                moved[0] -= terms[STEP] * ix * share;
                moved[1] -= terms[STEP + 1] * iy * share;
                for i in 0..3 {
                    out[3 + i] = (moved[i] + (moved[i] - primal[i])).into();
                    out[i] = moved[i].into();
                }
            }
        })
    }
}

/// The factor that projects a vector of this squared length into the unit disc, to within 0.2%.
#[inline(always)]
fn unit_disc_scale<S: Simd>(squared: Floats<S>) -> Floats<S> {
    squared.simd_gt(1.0).select(fast_inverse_sqrt(squared), squared.simd.floats(1.0))
}
