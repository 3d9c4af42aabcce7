//! Iterating on several threads. Each takes a copy of a band of rows, with as many more on either side as
//! can reach it in one round. So threads meet only between rounds, and the result is that of one thread.

use super::grid::Grid;
use super::iterate::{Dual, Primal, PrimalDual};
use crate::geometry::Size;
use crate::util::parallel;

const ROUND_ITERATIONS: usize = 10;
/// A thinner band would be mostly margin.
const MIN_BAND_ROWS: usize = 20;
/// A level with fewer pixels is done before other threads have woken.
const MIN_PIXELS: usize = 10_000;
/// Up to this size the pipeline's other stages work beside it, and it gets one thread in so many.
const PIPELINE_PIXELS: usize = 40_000;
const PIPELINE_SHARE: usize = 4;

pub struct Bands {
    rows: usize,
    copies: Vec<(Primal, Dual)>,
    /// Where a round's result is gathered.
    next: (Primal, Dual),
}

impl Bands {
    /// It is `None` if one thread is best for a level of this `size`.
    pub fn for_pool(size: Size) -> Option<Self> {
        let share = if size.area() < PIPELINE_PIXELS { PIPELINE_SHARE } else { 1 };
        let count = (rayon::current_num_threads() / share).min(size.height / MIN_BAND_ROWS);
        (count > 1 && size.area() >= MIN_PIXELS).then(|| Self::new(size, count))
    }

    pub fn new(size: Size, count: usize) -> Self {
        let rows = size.height.div_ceil(count);
        let grids = |size| (Grid::zeroed(size), Grid::zeroed(size));
        let copy = grids(Size::new(size.width, rows + 2 * ROUND_ITERATIONS));
        Self { rows, copies: vec![copy; size.height.div_ceil(rows)], next: grids(size) }
    }

    pub fn iterate(
        &mut self,
        solver: PrimalDual<'_>,
        (primal, dual): (&mut Primal, &mut Dual),
        iterations: usize,
    ) {
        let Self { rows, copies, next } = self;
        let (rows, height) = (*rows, primal.size().height);
        for done in (0..iterations).step_by(ROUND_ITERATIONS) {
            let round = ROUND_ITERATIONS.min(iterations - done);
            let outs = next.0.bands_mut(rows).zip(next.1.bands_mut(rows));
            parallel::for_each(
                copies.iter_mut().zip(outs).enumerate(),
                1,
                |(band, (copy, out))| {
                    let wanted = band * rows..height.min((band + 1) * rows);
                    let top = wanted.start.saturating_sub(round);
                    copy.0.copy_rows_of(primal, top..height.min(wanted.end + round));
                    copy.1.copy_rows_of(dual, top..height.min(wanted.end + round));
                    solver.iterate((&mut copy.0, &mut copy.1), top, wanted.clone(), round);
                    out.0.copy_from_slice(copy.0.rows(wanted.start - top..wanted.end - top));
                    out.1.copy_from_slice(copy.1.rows(wanted.start - top..wanted.end - top));
                },
            );
            std::mem::swap(primal, &mut next.0);
            std::mem::swap(dual, &mut next.1);
        }
    }
}
