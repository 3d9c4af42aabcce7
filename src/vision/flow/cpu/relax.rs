//! One reweighting of the energy, and red-black SOR on the linear system that it gives.
//!
//! All sweeps travel down the image together, each a row behind the last, so that their rows stay
//! in the cache. A band of rows starts early enough to give what one sweep after another would.

use super::Field;
use super::linearise::{Errors, Priors};
use super::planes::{Row, THREADED_AREA, columns};
use crate::vision::device::vectorised;
use crate::vision::flow::plan::Weights;
use crate::vision::lanes::{LANES, Lanes, max, pick};

/// Added under the root of each term, in squared pixels. Below it the loss is quadratic.
const DATA_EPSILON: f32 = 0.0009;
const SMOOTH_EPSILON: f32 = 0.0016;
const MATCH_EPSILON: f32 = 0.25;
/// Holds a pixel that nothing else does.
const DAMPING: f32 = 1e-4;

/// The values of a pixel in the ring: its step, its links right and down, the inverse of its 2x2
/// matrix times the relaxation, and its right-hand side.
const VALUES: usize = 9;
const RIGHT: usize = 2;
const DOWN: usize = 3;
const INVERSE: usize = 4;
const PULL: usize = 7;

/// Sixteen pixels of one parity of column.
type Half = [Lanes; VALUES];

#[derive(Clone, Copy)]
pub struct Problem<'a> {
    pub field: &'a Field,
    pub errors: &'a Errors,
    pub priors: &'a Priors,
    pub weights: &'a Weights,
}

impl Problem<'_> {
    /// The weight of the link from each of sixteen pixels to its neighbour at (dx, dy).
    #[inline(always)]
    fn link(&self, x: isize, y: isize, [dx, dy]: [isize; 2]) -> Lanes {
        let (field, mut squared) = (self.field, Lanes([SMOOTH_EPSILON; _]));
        for i in 0..2 {
            let along = field.load(i, x + dx, y + dy) - field.load(i, x, y);
            let here = field.load(i, x + dy, y + dx) - field.load(i, x - dy, y - dx);
            let there = field.load(i, x + 1, y + 1) - field.load(i, x + dx - dy, y + dy - dx);
            let across = (here + there) * 0.25;
            squared = squared + (along * along + across * across);
        }
        let weight = (self.priors.load(3, x, y) + self.priors.load(3, x + dx, y + dy))
            * squared.map(inverse_root);
        let last = if y + dy < field.size().height as isize {
            field.size().width as isize - dx
        } else {
            0
        };
        weight.zip(columns(x), |weight, x| pick(x < last as f32, weight, 0.0))
    }

    /// `links` are those left, right, up and down.
    #[inline(always)]
    fn system(&self, x: isize, y: isize, links: [Lanes; 4]) -> Half {
        let Self { field, errors, priors, weights } = *self;
        let (u, v) = (field.load(0, x, y), field.load(1, x, y));
        let (du, dv) = (u - errors.load(12, x, y), v - errors.load(13, x, y));
        let (off_u, off_v) = (priors.load(0, x, y) - u, priors.load(1, x, y) - v);
        let prior = priors.load(2, x, y)
            * (off_u * off_u + off_v * off_v + MATCH_EPSILON).map(inverse_root);
        let (mut diagonal, mut pull) = (prior + DAMPING, [prior * off_u, prior * off_v]);
        for (link, [dx, dy]) in links.into_iter().zip([[-1, 0], [1, 0], [0, -1], [0, 1]]) {
            diagonal = diagonal + link;
            pull[0] = pull[0] + link * (field.load(0, x + dx, y + dy) - u);
            pull[1] = pull[1] + link * (field.load(1, x + dx, y + dy) - v);
        }
        let mut matrix = [diagonal, Lanes::ZERO, diagonal];
        for (first, weight) in [(0, weights.colour), (6, weights.gradient)] {
            let mut e = [Lanes::ZERO; 6];
            for (i, e) in e.iter_mut().enumerate() {
                *e = errors.load(first + i, x, y);
            }
            let (eu, ev) = (e[0] * du + e[1] * dv + e[3], e[1] * du + e[2] * dv + e[4]);
            let squared = (eu + e[3]) * du + (ev + e[4]) * dv + e[5];
            let k = squared.map(|squared| weight * inverse_root(max(squared, 0.0) + DATA_EPSILON));
            matrix = [matrix[0] + k * e[0], matrix[1] + k * e[1], matrix[2] + k * e[2]];
            pull = [pull[0] - k * eu, pull[1] - k * ev];
        }
        // The errors' own matrix is never negative, which bounds what rounding may do to this.
        let least = diagonal * (matrix[0] + matrix[2] - diagonal);
        let scale = (matrix[0] * matrix[2] - matrix[1] * matrix[1])
            .zip(least, |det, least| weights.relaxation / max(det, least));
        let inverse = [matrix[2] * scale, matrix[1] * scale, matrix[0] * scale];
        [
            Lanes::ZERO,
            Lanes::ZERO,
            links[1],
            links[3],
            inverse[0],
            inverse[1],
            inverse[2],
            pull[0],
            pull[1],
        ]
    }
}

/// One over the root, to 0.2%: a guess from the bits and a Newton step, the same on any hardware.
#[inline(always)]
fn inverse_root(value: f32) -> f32 {
    let guess = f32::from_bits(0x5f37_59df_u32.wrapping_sub(value.to_bits() >> 1));
    guess * (1.5 - 0.5 * value * guess * guess)
}

/// Writes the flow after `iterations` to `out`.
pub fn relax(problem: Problem, iterations: usize, out: &mut Field) {
    let threads = if out.size().area() < THREADED_AREA { 1 } else { rayon::current_num_threads() };
    let rows = out.size().height.div_ceil(threads).max(2 * iterations);
    out.for_bands(rows, |first, band| relax_band(problem, 2 * iterations, first, rows, band));
}

vectorised! {
    fn relax_band(
        problem: Problem,
        sweeps: usize,
        first: usize,
        rows: usize,
        out: &mut dyn Iterator<Item = Row<3>>,
    ) {
        let (field, keep) = (problem.field, 1.0 - problem.weights.relaxation);
        let (top, end) = (first.saturating_sub(sweeps), (first + rows).min(field.size().height));
        let bottom = (end + sweeps).min(field.size().height);
        // A row of the ring has the even and the odd half of each 32 pixels, and zeros at its ends.
        let pairs = field.size().width.div_ceil(2 * LANES);
        let (stride, depth) = (pairs + 2, sweeps + 2);
        let mut ring: Vec<[Half; 2]> = bytemuck::zeroed_vec(stride * depth);
        let start = |y: usize| y % depth * stride + 1;
        let mut above = vec![Lanes::ZERO; 2 * pairs];
        for (block, above) in above.iter_mut().enumerate().filter(|_| top > 0) {
            *above = problem.link((block * LANES) as isize, top as isize - 1, [0, 1]);
        }
        for front in top..end + sweeps {
            let mut before = Lanes::ZERO;
            for pair in 0..pairs {
                let mut both = [[Lanes::ZERO; VALUES]; 2];
                for (block, system) in (2 * pair..).zip(&mut both).filter(|_| front < bottom) {
                    let (x, y) = (std::hint::black_box(block * LANES) as isize, front as isize);
                    let (right, down) = (problem.link(x, y, [1, 0]), problem.link(x, y, [0, 1]));
                    *system = problem.system(x, y, [right.left(before), right, above[block], down]);
                    (before, above[block]) = (right, down);
                }
                let halves = &mut ring[start(front) + pair];
                for i in 0..VALUES {
                    let values: [f32; 2 * LANES] = bytemuck::cast([both[0][i], both[1][i]]);
                    let halves = std::hint::black_box(&mut *halves);
                    halves[0][i] = Lanes::from_fn(|lane| values[2 * lane]);
                    halves[1][i] = Lanes::from_fn(|lane| values[2 * lane + 1]);
                }
            }
            for sweep in 0..sweeps.min(front - top) {
                let y = front - 1 - sweep;
                if y < bottom && y + sweeps > first + sweep {
                    let rows = [start(y + depth - 1), start(y), start(y + 1)];
                    if (y + sweep) % 2 == 0 {
                        sweep_row::<0>(&mut ring, rows, pairs, keep);
                    } else {
                        sweep_row::<1>(&mut ring, rows, pairs, keep);
                    }
                }
            }
            if front >= first + sweeps
                && let Some(mut row) = out.next()
            {
                let y = front - sweeps;
                for block in 0..field.size().width.div_ceil(LANES) {
                    let (x, halves) =
                        (std::hint::black_box(block * LANES) as isize, &ring[start(y) + block / 2]);
                    let mut moved = [field.load(2, x, y as isize); 3];
                    for i in 0..2 {
                        let half =
                            |parity: usize| halves[parity][i].0.as_chunks::<8>().0[block % 2];
                        let steps = [half(0), half(1)];
                        moved[i] = field.load(i, x, y as isize)
                            + Lanes::from_fn(|lane| steps[lane % 2][lane / 2]);
                    }
                    row.set(block, moved);
                }
            }
        }
    }
}

/// Updates the columns of one parity, given where the rows above, here and below start.
#[inline(always)]
fn sweep_row<const ODD: usize>(
    ring: &mut [[Half; 2]],
    [above, here, below]: [usize; 3],
    pairs: usize,
    keep: f32,
) {
    for pair in 0..pairs {
        let pair = std::hint::black_box(pair);
        let (up, own, down) =
            (&ring[above + pair][ODD], &ring[here + pair][ODD], &ring[below + pair][ODD]);
        let (beside, further) =
            (&ring[here + pair][1 - ODD], &ring[here + pair + 2 * ODD - 1][1 - ODD]);
        let left_link = if ODD == 1 { beside[RIGHT] } else { beside[RIGHT].left(further[RIGHT]) };
        let mut pull = [Lanes::ZERO; 2];
        for i in 0..2 {
            let [left, right] = if ODD == 1 {
                [beside[i], beside[i].right(further[i])]
            } else {
                [beside[i].left(further[i]), beside[i]]
            };
            pull[i] = own[PULL + i]
                + (left_link * left + own[RIGHT] * right)
                + (up[DOWN] * up[i] + own[DOWN] * down[i]);
        }
        let u = own[0] * keep + (own[INVERSE] * pull[0] - own[INVERSE + 1] * pull[1]);
        let v = own[1] * keep + (own[INVERSE + 2] * pull[1] - own[INVERSE + 1] * pull[0]);
        let own = &mut ring[here + pair][ODD];
        (own[0], own[1]) = (u, v);
    }
}
