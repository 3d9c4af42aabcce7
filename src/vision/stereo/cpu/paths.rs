//! What the paths add to the costs.
//!
//! A path's cost at a pixel is the pixel's own plus the cheapest way to come from the pixel before,
//! less the cheapest of all there. That addition is at most the large penalty, and only it is kept.

use super::{Lanes, lanes, lanes_at};
use crate::vision::device::vectorised;
use crate::vision::stereo::{LANES, PADDING_COST, Plan};

/// With no penalties nothing is added, so a path begins afresh.
const BEGIN: [u8; 2] = [0, 0];

pub(super) struct Walker<'a> {
    plan: &'a Plan,
    left: &'a [u8],
    costs: &'a [Lanes],
    /// By the contrast between a pixel and the one before it.
    penalties: [[u8; 2]; 256],
}

/// One path's costs at each of some pixels, with a vector of padding around each pixel's.
struct Front {
    costs: Vec<Lanes>,
    least: Vec<u8>,
}

impl Front {
    fn new(pixels: usize, vectors: usize) -> Self {
        Self {
            costs: vec![[PADDING_COST; LANES]; pixels * (vectors + 1) + 1],
            least: vec![0; pixels],
        }
    }

    /// Takes the path from the pixel `from` of `before` to this front's pixel `to`.
    #[inline(always)]
    fn step(
        &mut self,
        before: &Self,
        [from, to]: [usize; 2],
        [small, large]: [u8; 2],
        costs: &[Lanes],
        added: &mut [Lanes],
    ) {
        let (vectors, floor) = (costs.len(), before.least[from]);
        let previous = before.costs[from * (vectors + 1)..][..vectors + 2].windows(3);
        let next = &mut self.costs[to * (vectors + 1) + 1..][..vectors];
        let mut least = [u8::MAX; LANES];
        for (((previous, next), costs), added) in previous.zip(next).zip(costs).zip(added) {
            let around = previous.as_flattened();
            let (lower, higher) = (lanes_at(around, LANES - 1), lanes_at(around, LANES + 1));
            let (same, costs, so_far) = (previous[1], *costs, *added);
            let addition = lanes(|i| {
                let way = same[i].min(lower[i].min(higher[i]).saturating_add(small));
                way.wrapping_sub(floor).min(large)
            });
            let path = lanes(|i| costs[i].saturating_add(addition[i]));
            least = lanes(|i| least[i].min(path[i]));
            (*next, *added) = (path, lanes(|i| so_far[i].wrapping_add(addition[i])));
        }
        self.least[to] = least.into_iter().fold(u8::MAX, u8::min);
    }
}

impl<'a> Walker<'a> {
    pub fn new(plan: &'a Plan, left: &'a [u8], costs: &'a [Lanes]) -> Self {
        Self { plan, left, costs, penalties: std::array::from_fn(|i| plan.penalties(i as u8)) }
    }

    /// The sum of what the paths add that run down the image, or up it.
    pub fn sweep(&self, down: bool, added: &mut [Lanes]) {
        match (self.plan.paths, down) {
            (4, _) => sweep(self, down, &[0], added),
            (5, false) => {}
            _ => sweep(self, down, &[-1, 0, 1], added),
        }
    }

    /// The sum of what the two paths along row `y` add.
    pub fn cross(&self, y: usize, added: &mut [Lanes]) {
        cross(self, y, added);
    }

    #[inline(always)]
    fn penalties_between(&self, pixel: usize, other: usize) -> [u8; 2] {
        self.penalties[usize::from(self.left[pixel].abs_diff(self.left[other]))]
    }
}

vectorised! {
    /// Each of `slants` is the column that a path comes from, less the one that it goes to.
    fn sweep(walker: &Walker<'_>, down: bool, slants: &[isize], added: &mut [Lanes]) {
        let (size, vectors) = (walker.plan.size(), walker.plan.stride as usize / LANES);
        let fronts = || slants.iter().map(|_| Front::new(size.width, vectors)).collect::<Vec<_>>();
        let (mut before, mut now) = (fronts(), fronts());
        let row_at = |step: usize| if down { step } else { size.height - 1 - step } * size.width;
        for step in 0..size.height {
            let (row, row_before) = (row_at(step), row_at(step.saturating_sub(1)));
            let added = &mut added[row * vectors..][..size.width * vectors];
            added.fill([0; LANES]);
            let costs = walker.costs[row * vectors..].chunks_exact(vectors);
            for (x, (added, costs)) in added.chunks_exact_mut(vectors).zip(costs).enumerate() {
                for ((now, before), &slant) in now.iter_mut().zip(&before).zip(slants) {
                    let (from, penalties) = match x.wrapping_add_signed(slant) {
                        from if step > 0 && from < size.width => (from, walker.penalties_between(row + x, row_before + from)),
                        _ => (x, BEGIN),
                    };
                    now.step(before, [from, x], penalties, costs, added);
                }
            }
            std::mem::swap(&mut before, &mut now);
        }
    }

    /// The two ways take turns, since each step waits for the one before.
    fn cross(walker: &Walker<'_>, y: usize, added: &mut [Lanes]) {
        let (width, vectors) = (walker.plan.size().width, walker.plan.stride as usize / LANES);
        let (mut before, mut now) = (&mut Front::new(2, vectors), &mut Front::new(2, vectors));
        let (row, costs) = (y * width, &walker.costs[y * added.len()..][..added.len()]);
        added.fill([0; LANES]);
        for step in 0..width {
            for way in 0..2 {
                let [x, from] = if way == 0 { [step, step.wrapping_sub(1)] } else { [width - 1 - step, width - step] };
                let penalties = if step > 0 { walker.penalties_between(row + x, row + from) } else { BEGIN };
                let own = x * vectors..(x + 1) * vectors;
                now.step(before, [way; 2], penalties, &costs[own.clone()], &mut added[own]);
            }
            std::mem::swap(&mut before, &mut now);
        }
    }
}
