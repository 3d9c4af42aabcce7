//! The primal-dual iteration (Pock and Chambolle 2011), with diagonal preconditioning.

use super::grid::{Block, Grid, is_threaded};
use super::prepare::Links;
use super::warp::{BRIGHTNESS, BRIGHTNESS_STEP, DEPTH, DEPTH_STEP, DEPTH_WEIGHT, STEP, Terms};
use crate::vision::scene_flow::plan::Stage;
use crate::vision::simd::*;

/// u, v and w, then the same extrapolated by their last step.
pub type Primal = Grid<6>;
/// The duals of the variation of u, v and w across, then down, then that of the depth error.
pub type Dual = Grid<7>;

/// What both halves of an iteration read.
#[derive(Clone, Copy)]
pub struct Problem<'a> {
    pub stage: &'a Stage,
    pub links: &'a Links,
    pub terms: &'a Terms,
}

impl Problem<'_> {
    pub fn iterate(self, primal: &mut Primal, dual: &mut Dual, iterations: usize) {
        let size = self.stage.size();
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
        let (links, terms) = (self.links.row(y), self.terms.row(y));
        let (here, next, below) = (primal.row(y), primal.near(y, [1, 0]), primal.near(y, [0, 1]));
        let steps = self.stage.dual_step;
        on_simd!(simd => for (block, out) in row.iter_mut().enumerate() {
            let ([right, lower], terms) = (simd.vectors(&links[block]), simd.vectors(&terms[block]));
            let (here, dual) = (simd.vectors(&here[block]), simd.vectors(out));
            let (next, below) = (simd.vectors(&next[block]), simd.vectors(&below[block]));
            for i in 0..3 {
                let value = here[3 + i];
                let across = dual[i] + (value.slide::<1>(next[3 + i]) - value) * steps[i];
                let down = dual[3 + i] + (below[3 + i] - value) * steps[i];
                let (across, down) = (only(right.simd_gt(0.0), across), only(lower.simd_gt(0.0), down));
                let scale = into_disc(across * across + down * down);
                (out[i], out[3 + i]) = ((across * scale).into(), (down * scale).into());
            }
            let error = terms[DEPTH] * here[3] + terms[DEPTH + 1] * here[4] + terms[DEPTH + 2] - here[5];
            out[6] = held(dual[6] + terms[DEPTH_STEP] * error, -1.0, 1.0).into();
        })
    }

    fn primal_row(&self, dual: &Dual, y: usize, row: &mut [Block<6>]) {
        let (links, links_above) = (self.links.row(y), self.links.near(y, [0, -1]));
        let (duals, duals_above, terms) = (dual.row(y), dual.near(y, [0, -1]), self.terms.row(y));
        let Stage { smoothness, stillness, .. } = *self.stage;
        on_simd!(simd => {
            let mut previous = [simd.floats(0.0); 3];
            for (block, out) in row.iter_mut().enumerate() {
                let (links, terms) = (simd.vectors(&links[block]), simd.vectors(&terms[block]));
                let (primal, dual) = (simd.vectors(out), simd.vectors(&duals[block]));
                let (link_up, above) = (simd.vector(&links_above[block][1]), &duals_above[block]);
                let pull = terms[DEPTH_WEIGHT] * dual[6];
                let mut moved = [pull * terms[DEPTH], pull * terms[DEPTH + 1], -pull];
                for i in 0..3 {
                    let (right, down) = (links[0] * dual[i], links[1] * dual[3 + i]);
                    let up = link_up * simd.vector(&above[3 + i]);
                    let divergence = (right - previous[i].slide::<15>(right)) + (down - up);
                    previous[i] = right;
                    moved[i] = primal[i] + terms[STEP + i] * (divergence * smoothness[i] - moved[i]);
                }
                for i in 0..2 {
                    let reach = terms[STEP + i] * stillness;
                    moved[i] = moved[i] - moved[i].max(-reach).min(reach);
                }
                let (ix, iy) = (terms[BRIGHTNESS], terms[BRIGHTNESS + 1]);
                let error = ix * moved[0] + iy * moved[1] + terms[BRIGHTNESS + 2];
                let share = held(error * terms[BRIGHTNESS_STEP], -1.0, 1.0);
                moved[0] -= terms[STEP] * ix * share;
                moved[1] -= terms[STEP + 1] * iy * share;
                for i in 0..3 {
                    (out[3 + i], out[i]) = ((moved[i] + (moved[i] - primal[i])).into(), moved[i].into());
                }
            }
        })
    }
}

/// The factor that projects a vector of this squared length into the unit disc, to within 0.2%.
#[inline(always)]
fn into_disc<S: Simd>(squared: Floats<S>) -> Floats<S> {
    squared.simd_gt(1.0).select(fast_inverse_sqrt(squared), squared.simd.floats(1.0))
}
