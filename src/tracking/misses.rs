//! How far the matches with the frame before miss under the camera's step, and what follows from that.

use super::pair::Pair;
use crate::geometry::Rigid;
use crate::util::quantile;
use crate::vision::cells::Cells;
use crate::vision::device::Device;
use crate::vision::frame::{Frame, Keypoint};
use crate::vision::matching::Match;
use crate::vision::verify::Verifier;

struct Miss {
    source: Keypoint,
    across_rad: f32,
    along_m: f32,
}

pub(super) struct Misses<'a> {
    verifier: &'a Verifier,
    /// The unmasked matches, and then the masked ones.
    all: Vec<Miss>,
    unmasked: usize,
}

impl<'a> Misses<'a> {
    pub fn new<D: Device>(
        verifier: &'a Verifier,
        source: &Frame<D>,
        pair: &Pair<D>,
        target_from_source: &Rigid,
    ) -> Self {
        let miss = |found: &Match| {
            let ends @ [own, other] = pair.ends(source, found);
            let point = target_from_source.apply(own.point(&verifier.grids.full));
            let across_rad = verifier.miss_rad(target_from_source, ends);
            Miss { source: *own, across_rad, along_m: point.z - other.depth_m }
        };
        let (unmasked, masked) = (pair.result.matches(), pair.result.masked_matches());
        let all = unmasked.iter().chain(masked).map(miss).collect();
        Self { verifier, all, unmasked: unmasked.len() }
    }

    /// The noise of depth at 1 m, from how the true matches miss along their rays.
    pub fn noise_at_1m_m(&self) -> Option<f32> {
        // The median of a difference of two normal variables, in standard deviations of one.
        const MEDIAN_SIGMAS: f32 = 0.95;
        let gate_rad = self.verifier.gate_across_rad();
        let true_ones = self.all[..self.unmasked].iter().filter(|own| own.across_rad < gate_rad);
        let at_1m_m = true_ones.map(|own| own.along_m.abs() / own.source.depth_m.powi(2));
        Some(quantile(at_1m_m, 0.5)? / MEDIAN_SIGMAS)
    }

    /// Whether most masked matches do move, and are enough for a body.
    pub fn bear_out_the_mask(&self) -> bool {
        // What creeps moves by less than the gate in one frame.
        const MOVED_GATES: f32 = 0.4;
        let (masked, moved_rad) =
            (&self.all[self.unmasked..], MOVED_GATES * self.verifier.gate_across_rad());
        let moved = masked.iter().filter(|own| own.across_rad > moved_rad).count();
        2 * moved > masked.len() && moved >= self.verifier.settings.min_inliers as usize
    }

    /// The cells whose matches miss by less than `still_rad`, masked or not. A cell near any other
    /// match may be on an outline, and is left out.
    pub fn still_cells(&self, still_rad: f32) -> Cells {
        let around = |is_still: bool, reach| {
            let those = self.all.iter().filter(|own| (own.across_rad < still_rad) == is_still);
            Cells::around(&self.verifier.grids.full, those.map(|own| &own.source), reach)
        };
        around(true, 0).without(around(false, 1))
    }
}
