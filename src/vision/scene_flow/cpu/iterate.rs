//! The primal-dual iteration (Pock and Chambolle 2011), with diagonal preconditioning.

use super::grid::{Block, Grid, Lanes, clamp_unit, max, min, pick};
use super::prepare::Links;
use super::warp::{BRIGHTNESS, BRIGHTNESS_STEP, DEPTH, DEPTH_STEP, DEPTH_WEIGHT, STEP, Terms};
use crate::vision::device::vectorised;
use crate::vision::scene_flow::plan::Stage;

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

/// What scales a vector of this squared length back into the unit disc, to within 0.2%.
///
/// A guess from the bits and one Newton step: cheaper than a root and a division, and unlike the
/// hardware's estimates it is the same everywhere.
#[inline(always)]
fn into_disc(squared: f32) -> f32 {
    let guess = f32::from_bits(0x5f37_59df_u32.wrapping_sub(squared.to_bits() >> 1));
    pick(squared > 1.0, guess * (1.5 - 0.5 * squared * guess * guess), 1.0)
}

#[inline(always)]
fn where_linked(value: Lanes, link: Lanes) -> Lanes {
    Lanes::from_fn(|lane| pick(link.0[lane] > 0.0, value.0[lane], 0.0))
}

vectorised! {
    pub fn dual_row(problem: Problem, primal: &Primal, y: usize, row: &mut [Block<7>]) {
        let (links, terms) = (problem.links.row(y), problem.terms.row(y));
        let (here, next, below) = (primal.row(y), primal.near(y, [1, 0]), primal.near(y, [0, 1]));
        let steps = problem.stage.dual_step;
        for (block, dual) in row.iter_mut().enumerate() {
            let (links, terms, here) = (&links[block], &terms[block], &here[block]);
            for i in 0..3 {
                let value = here[3 + i];
                let across = (value.right(next[block][3 + i]) - value) * steps[i];
                let down = (below[block][3 + i] - value) * steps[i];
                let across = where_linked(dual[i] + across, links[0]);
                let down = where_linked(dual[3 + i] + down, links[1]);
                let scale = (across * across + down * down).map(into_disc);
                (dual[i], dual[3 + i]) = (across * scale, down * scale);
            }
            let error =
                terms[DEPTH] * here[3] + terms[DEPTH + 1] * here[4] + terms[DEPTH + 2] - here[5];
            dual[6] = (dual[6] + terms[DEPTH_STEP] * error).map(clamp_unit);
        }
    }

    pub fn primal_row(problem: Problem, dual: &Dual, y: usize, row: &mut [Block<6>]) {
        let (links, links_above) = (problem.links.row(y), problem.links.near(y, [0, -1]));
        let (duals, duals_above) = (dual.row(y), dual.near(y, [0, -1]));
        let terms = problem.terms.row(y);
        let Stage { smoothness, stillness, .. } = *problem.stage;
        let mut previous = [Lanes::ZERO; 3];
        for (block, primal) in row.iter_mut().enumerate() {
            let (links, terms, dual) = (&links[block], &terms[block], &duals[block]);
            let pull = terms[DEPTH_WEIGHT] * dual[6];
            let pulls = [pull * terms[DEPTH], pull * terms[DEPTH + 1], pull * -1.0];
            let mut moved = [Lanes::ZERO; 3];
            for i in 0..3 {
                let (right, down) = (links[0] * dual[i], links[1] * dual[3 + i]);
                let up = links_above[block][1] * duals_above[block][3 + i];
                let divergence = (right - right.left(previous[i])) + (down - up);
                previous[i] = right;
                moved[i] = primal[i] + terms[STEP + i] * (divergence * smoothness[i] - pulls[i]);
            }
            for i in 0..2 {
                let (value, reach) = (moved[i].0, (terms[STEP + i] * stillness).0);
                moved[i] = moved[i] - Lanes::from_fn(|l| min(max(value[l], -reach[l]), reach[l]));
            }
            let (ix, iy) = (terms[BRIGHTNESS], terms[BRIGHTNESS + 1]);
            let error = ix * moved[0] + iy * moved[1] + terms[BRIGHTNESS + 2];
            let share = (error * terms[BRIGHTNESS_STEP]).map(clamp_unit);
            moved[0] = moved[0] - terms[STEP] * ix * share;
            moved[1] = moved[1] - terms[STEP + 1] * iy * share;
            for i in 0..3 {
                (primal[3 + i], primal[i]) = (moved[i] + (moved[i] - primal[i]), moved[i]);
            }
        }
    }
}
