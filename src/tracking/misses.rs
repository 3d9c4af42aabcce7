//! How far the matches with the frame before miss under the camera's step, and what follows from that.

use super::pair::Pair;
use crate::geometry::Rigid;
use crate::util::quantile;
use crate::vision::cells::Cells;
use crate::vision::device::Device;
use crate::vision::frame::{Frame, Keypoint};
use crate::vision::matching::Match;
use crate::vision::verify::{Miss, Verifier};

pub(super) struct Misses<'a> {
    verifier: &'a Verifier,
    source: &'a [Keypoint],
    /// The unmasked matches, and then the masked ones.
    matches: Vec<Match>,
    misses: Vec<Miss>,
    unmasked: usize,
}

impl<'a> Misses<'a> {
    pub fn new<D: Device>(
        verifier: &'a Verifier,
        source: &'a Frame<D>,
        pair: &'a Pair<D>,
        target_from_source: &Rigid,
    ) -> Self {
        let (points @ [source, _], matches) = (pair.points(source), pair.result.all_matches());
        let misses = verifier.misses(target_from_source, points, &matches);
        Self { verifier, source, matches, misses, unmasked: pair.result.matches().len() }
    }

    /// Each miss, with its keypoint in the source.
    fn all(&self) -> impl Iterator<Item = (&Miss, &Keypoint)> {
        let sources = self.matches.iter().map(|found| &self.source[usize::from(found.source)]);
        self.misses.iter().zip(sources)
    }

    /// The noise of depth at 1 m, from how the true matches miss along their rays.
    pub fn noise_at_1m_m(&self) -> Option<f32> {
        // The median of a difference of two normal variables, in standard deviations of one.
        const MEDIAN_SIGMAS: f32 = 0.95;
        let gate_rad = self.verifier.gate_across_rad();
        let true_ones = self.all().take(self.unmasked).filter(|(own, _)| own.across_rad < gate_rad);
        let at_1m_m = true_ones.map(|(own, source)| own.along_m.abs() / source.depth_m.powi(2));
        Some(quantile(at_1m_m, 0.5)? / MEDIAN_SIGMAS)
    }

    /// Whether most masked matches do move, and are enough for a body.
    pub fn bear_out_the_mask(&self) -> bool {
        // What creeps moves by less than the gate in one frame.
        const MOVED_GATES: f32 = 0.4;
        let (masked, moved_rad) =
            (&self.misses[self.unmasked..], MOVED_GATES * self.verifier.gate_across_rad());
        let moved = masked.iter().filter(|own| own.across_rad > moved_rad).count();
        2 * moved > masked.len() && moved >= self.verifier.settings.min_inliers as usize
    }

    /// The cells whose matches miss by less than `still_rad`, masked or not. A cell near any other
    /// match may be on an outline, and is left out.
    pub fn still_cells(&self, still_rad: f32) -> Cells {
        let around = |is_still: bool, reach| {
            let those = self.all().filter(|(own, _)| (own.across_rad < still_rad) == is_still);
            Cells::around(&self.verifier.grids.full, those.map(|(_, source)| source), reach)
        };
        around(true, 0).without(around(false, 1))
    }
}
