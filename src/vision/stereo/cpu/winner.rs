//! The disparity with the least sum, if it is unique and the right image agrees.

use super::{Lanes, lanes};
use crate::vision::device::vectorised;
use crate::vision::stereo::{HOLE, LANES, PADDING_COST, Plan, STEPS};

/// A key is a sum, which has 11 bits, above its lane's number. So ties go to the first.
const LANE_BITS: u32 = LANES.ilog2();
/// The key of a disparity that is out of the running.
const OUT: u16 = u16::MAX;

/// Scratch for one row.
pub(super) struct Ballot {
    keys: Vec<[u16; LANES]>,
    /// For each left pixel, its least sum above 8 bits of its disparity.
    claims: Vec<u32>,
    /// For each right pixel, the least claim to it.
    landed: Vec<u32>,
}

impl Ballot {
    pub fn new(plan: &Plan) -> Self {
        let width = plan.size().width;
        Self {
            keys: vec![[OUT; LANES]; width * plan.stride as usize / LANES],
            claims: vec![0; width],
            landed: vec![0; width],
        }
    }
}

#[inline(always)]
fn least(keys: &[u16; LANES]) -> u16 {
    keys.iter().copied().fold(OUT, u16::min)
}

/// Where two lines of equal and opposite slope through three sums meet, in steps from the middle.
/// A parabola would pull towards whole pixels.
#[inline(always)]
fn offset(before: i32, best: i32, after: i32) -> i32 {
    let half = i32::from(STEPS / 2);
    (half * (before - after) / (before.max(after) - best)).clamp(1 - half, half - 1)
}

vectorised! {
    pub(super) fn choose_row(plan: &Plan, costs: &[Lanes], added: [&[Lanes]; 3], ballot: &mut Ballot, out: &mut [u16]) {
        let (Ballot { keys, claims, landed }, paths) = (ballot, plan.paths as u16);
        let (vectors, count) = (plan.stride as usize / LANES, plan.disparities as usize);
        for (at, keys) in keys.iter_mut().enumerate() {
            let (own, a, b, c) = (costs[at], added[0][at], added[1][at], added[2][at]);
            *keys = lanes(|i| {
                let sum = paths * u16::from(own[i]) + u16::from(a[i]) + u16::from(b[i]) + u16::from(c[i]);
                sum << LANE_BITS | i as u16 | if own[i] == PADDING_COST { OUT } else { 0 }
            });
        }
        landed.fill(u32::MAX);
        for (x, keys) in keys.chunks_exact_mut(vectors).enumerate() {
            let mut claim = u32::MAX;
            for (first, keys) in (0..).step_by(LANES).zip(&*keys) {
                let key = u32::from(least(keys));
                claim = claim.min((key >> LANE_BITS) << 8 | (first + key % LANES as u32));
            }
            let (keys, winner) = (keys.as_flattened_mut(), claim as usize & 255);
            let sum = |disparity: usize| i32::from(keys[disparity] >> LANE_BITS);
            let between = plan.sub_pixel != 0 && winner > 0 && winner + 1 < count;
            let offset = if between { offset(sum(winner - 1), sum(winner), sum(winner + 1)) } else { 0 };
            (claims[x], out[x]) = (claim, (winner as i32 * i32::from(STEPS) + offset) as u16);
            // Its neighbours are no rivals.
            for disparity in [winner.saturating_sub(1), winner, (winner + 1).min(count - 1)] {
                keys[disparity] = OUT;
            }
            if let Some(seen_at) = x.checked_sub(winner) {
                landed[seen_at] = landed[seen_at].min(claim);
            }
        }
        for (x, keys) in keys.chunks_exact(vectors).enumerate() {
            let (best, winner) = (claims[x] >> 8, claims[x] & 255);
            let mut rival = OUT;
            for keys in keys {
                rival = rival.min(least(keys));
            }
            let unique = rival == OUT || u32::from(rival >> LANE_BITS) * (100 - plan.uniqueness_percent) >= 100 * best;
            let agreed = x >= winner as usize && (landed[x - winner as usize] & 255).abs_diff(winner) <= plan.left_right_px;
            out[x] = if unique && agreed { out[x] } else { HOLE };
        }
    }
}
