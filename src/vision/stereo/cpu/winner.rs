//! Winner-takes-all, with the uniqueness test and the left-right consistency check.

use super::layout::{Chunk, load_widened};
use crate::vision::simd::*;
use crate::vision::stereo::{CHUNK, HOLE, PADDING_COST, STEPS, SgmParams};
use fearless_simd::u16x32;

/// A key is an aggregated cost of 11 bits above its lane's index, so ties go to the lower
/// disparity.
const LANE_BITS: u32 = CHUNK.ilog2();
/// The key of a disparity that cannot win.
const EXCLUDED: u16 = u16::MAX;

/// Chooses the disparities of one row at a time.
pub(super) struct WinnerSearch {
    keys: Vec<[u16; CHUNK]>,
    /// For each left pixel, its minimum aggregated cost above the 8 bits of that disparity.
    left_best: Vec<u32>,
    /// For each right pixel, the minimum of `left_best` over the left pixels that match it.
    right_best: Vec<u32>,
}

impl WinnerSearch {
    pub fn new(params: &SgmParams) -> Self {
        let width = params.size().width;
        Self {
            keys: vec![[EXCLUDED; CHUNK]; width * params.chunks()],
            left_best: vec![0; width],
            right_best: vec![0; width],
        }
    }

    /// `added` holds what the downward, the upward and the horizontal paths add to the row's
    /// `costs`.
    pub fn choose_row(
        &mut self,
        params: &SgmParams,
        costs: &[Chunk],
        added: [&[Chunk]; 3],
        out: &mut [u16],
    ) {
        on_simd!(simd => {
            self.fill_keys(simd, params.paths as u16, costs, added);
            self.find_winners(simd, *params, out);
            self.reject_winners(simd, *params, out);
        })
    }

    #[inline(always)]
    fn fill_keys<S: Simd>(&mut self, simd: S, paths: u16, costs: &[Chunk], added: [&[Chunk]; 3]) {
        let lanes = u16x32::load_array(simd, std::array::from_fn(|lane| lane as u16));
        for (at, keys) in self.keys.iter_mut().enumerate() {
            let cost = load_widened(simd, &costs[at]);
            let mut sum = cost * paths;
            for added in added {
                sum += load_widened(simd, &added[at]);
            }
            let is_padding = cost.simd_eq(u16::from(PADDING_COST));
            let key = (sum << LANE_BITS) | lanes;
            *keys = is_padding.select(u16x32::splat(simd, EXCLUDED), key).to_array();
        }
    }

    /// Also excludes each winner and its two neighbours from `keys`, for the uniqueness test.
    #[inline(always)]
    fn find_winners<S: Simd>(&mut self, simd: S, params: SgmParams, out: &mut [u16]) {
        let (left_best, right_best) = (&mut self.left_best[..], &mut self.right_best[..]);
        let count = params.disparities as usize;
        right_best.fill(u32::MAX);
        for (x, keys) in self.keys.chunks_exact_mut(params.chunks()).enumerate() {
            let mut best = u32::MAX;
            for (chunk, keys) in keys.iter().enumerate() {
                let first = (chunk * CHUNK) as u32;
                let key = u32::from(u16x32::load_array_ref(simd, keys).reduce_min());
                best = best.min((key >> LANE_BITS) << 8 | (first + key % CHUNK as u32));
            }
            let keys = keys.as_flattened_mut();
            let winner = best as usize & 255;
            let sum = |disparity: usize| i32::from(keys[disparity] >> LANE_BITS);
            let mut steps = winner as i32 * i32::from(STEPS);
            if params.sub_pixel != 0 && winner > 0 && winner + 1 < count {
                steps += equiangular_offset(sum(winner - 1), sum(winner), sum(winner + 1));
            }
            out[x] = steps as u16;
            left_best[x] = best;
            for disparity in [winner.saturating_sub(1), winner, (winner + 1).min(count - 1)] {
                keys[disparity] = EXCLUDED;
            }
            if let Some(right_x) = x.checked_sub(winner) {
                right_best[right_x] = right_best[right_x].min(best);
            }
        }
    }

    #[inline(always)]
    fn reject_winners<S: Simd>(&self, simd: S, params: SgmParams, out: &mut [u16]) {
        let (left_best, right_best) = (&self.left_best[..], &self.right_best[..]);
        for (x, keys) in self.keys.chunks_exact(params.chunks()).enumerate() {
            let (cost, winner) = (left_best[x] >> 8, left_best[x] & 255);
            let mut others = u16x32::splat(simd, EXCLUDED);
            for keys in keys {
                others = others.min(u16x32::load_array_ref(simd, keys));
            }
            let second = others.reduce_min();
            let is_unique = second == EXCLUDED
                || u32::from(second >> LANE_BITS) * (100 - params.uniqueness_percent) >= 100 * cost;
            let is_consistent = x >= winner as usize
                && (right_best[x - winner as usize] & 255).abs_diff(winner) <= params.left_right_px;
            out[x] = if is_unique && is_consistent { out[x] } else { HOLE };
        }
    }
}

/// The sub-pixel offset, in [`STEPS`], at which two lines of opposite slope through three costs
/// meet. A parabola would bias it towards whole pixels.
#[inline(always)]
fn equiangular_offset(before: i32, best: i32, after: i32) -> i32 {
    let half = i32::from(STEPS / 2);
    (half * (before - after) / (before.max(after) - best)).clamp(1 - half, half - 1)
}
