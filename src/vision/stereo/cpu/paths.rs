//! Cost aggregation along paths.
//!
//! A path's cost at a pixel is the pixel's matching cost plus the cheapest transition from the
//! pixel before, less the minimum cost there. Only that addition is stored, as it is at most the
//! large penalty (P2).

use super::layout::{Chunk, load_chunk};
use crate::vision::simd::*;
use crate::vision::stereo::{CHUNK, PADDING_COST, SgmParams};
use fearless_simd::u8x32;

/// With zero penalties nothing is added, which starts a new path.
const NO_PENALTIES: [u8; 2] = [0, 0];

pub(super) struct Aggregator<'a> {
    params: &'a SgmParams,
    left: &'a [u8],
    costs: &'a [Chunk],
    /// P1 and P2 for each contrast between a pixel and the one before it.
    penalties: [[u8; 2]; 256],
}

/// One direction's path costs at several pixels, with a chunk of padding around each pixel's.
struct PathCosts {
    costs: Vec<Chunk>,
    minima: Vec<u8>,
}

impl PathCosts {
    fn new(pixels: usize, chunks: usize) -> Self {
        Self {
            costs: vec![[PADDING_COST; CHUNK]; pixels * (chunks + 1) + 1],
            minima: vec![0; pixels],
        }
    }

    /// Extends the path from pixel `from` of `before` to pixel `to` of `self`, whose matching costs
    /// are `costs`, and accumulates what it adds to them in `added`.
    #[inline(always)]
    fn step<S: Simd>(
        &mut self,
        simd: S,
        before: &Self,
        [from, to]: [usize; 2],
        [small, large]: [u8; 2],
        costs: &[Chunk],
        added: &mut [Chunk],
    ) {
        let chunks = costs.len();
        let previous_minimum = before.minima[from];
        let previous = &before.costs[from * (chunks + 1)..][..chunks + 2];
        let next = &mut self.costs[to * (chunks + 1) + 1..][..chunks];
        let added = &mut added[..chunks];
        let mut minima = u8x32::splat(simd, u8::MAX);
        for i in 0..chunks {
            let around: &[u8] = bytemuck::cast_slice(&previous[i..i + 3]);
            let lower = load_chunk(simd, around, CHUNK - 1);
            let same = load_chunk(simd, around, CHUNK);
            let higher = load_chunk(simd, around, CHUNK + 1);
            let transition = same.min(lower.min(higher).saturating_add(small));
            let addition = (transition - previous_minimum).min(large);
            let path = u8x32::load_array_ref(simd, &costs[i]).saturating_add(addition);
            minima = minima.min(path);
            next[i] = path.to_array();
            added[i] = (u8x32::load_array_ref(simd, &added[i]) + addition).to_array();
        }
        self.minima[to] = minima.reduce_min();
    }
}

impl<'a> Aggregator<'a> {
    pub fn new(params: &'a SgmParams, left: &'a [u8], costs: &'a [Chunk]) -> Self {
        Self { params, left, costs, penalties: std::array::from_fn(|i| params.penalties(i as u8)) }
    }

    /// Writes the sum of what the paths that run down the image add, or those that run up it.
    pub fn vertical(&self, is_downward: bool, added: &mut [Chunk]) {
        // Each is the column that a path comes from, minus the one that it goes to.
        let slants: &[isize] = match (self.params.paths, is_downward) {
            (4, _) => &[0],
            (5, false) => return,
            _ => &[-1, 0, 1],
        };
        on_simd!(simd => self.sweep_rows(simd, is_downward, slants, added));
    }

    /// Writes the sum of what the two paths along row `y` add.
    pub fn horizontal(&self, y: usize, added: &mut [Chunk]) {
        on_simd!(simd => self.sweep_columns(simd, y, added));
    }

    #[inline(always)]
    fn penalties_between(&self, pixel: usize, other: usize) -> [u8; 2] {
        self.penalties[usize::from(self.left[pixel].abs_diff(self.left[other]))]
    }

    #[inline(always)]
    fn sweep_rows<S: Simd>(
        &self,
        simd: S,
        is_downward: bool,
        slants: &[isize],
        added: &mut [Chunk],
    ) {
        let size = self.params.size();
        let chunks = self.params.chunks();
        let new_paths =
            || -> Vec<_> { slants.iter().map(|_| PathCosts::new(size.width, chunks)).collect() };
        let (mut before, mut now) = (new_paths(), new_paths());
        let row_at = |step| if is_downward { step } else { size.height - 1 - step } * size.width;
        for step in 0..size.height {
            let (row, row_before) = (row_at(step), row_at(step.saturating_sub(1)));
            let added = &mut added[row * chunks..][..size.width * chunks];
            added.fill([0; CHUNK]);
            let costs = &self.costs[row * chunks..][..size.width * chunks];
            for x in 0..size.width {
                let costs = &costs[x * chunks..][..chunks];
                let added = &mut added[x * chunks..][..chunks];
                for (path, &slant) in slants.iter().enumerate() {
                    let from = x.wrapping_add_signed(slant);
                    let (from, penalties) = if step > 0 && from < size.width {
                        (from, self.penalties_between(row + x, row_before + from))
                    } else {
                        (x, NO_PENALTIES)
                    };
                    now[path].step(simd, &before[path], [from, x], penalties, costs, added);
                }
            }
            std::mem::swap(&mut before, &mut now);
        }
    }

    /// The two directions are interleaved to hide latency, since each step needs the one before.
    #[inline(always)]
    fn sweep_columns<S: Simd>(&self, simd: S, y: usize, added: &mut [Chunk]) {
        let width = self.params.size().width;
        let chunks = self.params.chunks();
        let (mut before, mut now) =
            (&mut PathCosts::new(2, chunks), &mut PathCosts::new(2, chunks));
        let row = y * width;
        let costs = &self.costs[y * added.len()..][..added.len()];
        added.fill([0; CHUNK]);
        for step in 0..width {
            for direction in 0..2 {
                let [x, from] = if direction == 0 {
                    [step, step.wrapping_sub(1)]
                } else {
                    [width - 1 - step, width - step]
                };
                let penalties = if step > 0 {
                    self.penalties_between(row + x, row + from)
                } else {
                    NO_PENALTIES
                };
                let costs = &costs[x * chunks..][..chunks];
                let added = &mut added[x * chunks..][..chunks];
                now.step(simd, before, [direction; 2], penalties, costs, added);
            }
            std::mem::swap(&mut before, &mut now);
        }
    }
}
