//! Whether a frame's step has gone over to something that is masked.
//!
//! What enters the view where no reference frame has looked is not masked at once. If that is the front of
//! something large, it soon has more matches than the room. The masked matches then fit the step too, which
//! they did not a moment ago, and it is the step that has jumped and not they.

use super::rival::fewest_matches;
use crate::geometry::{Pose, Rigid};
use crate::tracking::pair::Pair;
use crate::util::quantile;
use crate::vision::device::Device;
use crate::vision::frame::Frame;
use crate::vision::verify::Verifier;

/// The masked matches must be this share of all.
const MASKED_SHARE: f32 = 0.15;
/// They fit a motion if most miss it by less than the first share of the gate, and not from the second on.
const FITTING_GATES: f32 = 0.5;
const MISSING_GATES: f32 = 1.0;
/// They are known to move for so many frames after they did not fit the step.
const MOVING_FRAMES: usize = 3;

#[derive(Default)]
pub(in crate::tracking) struct Takeover {
    moving_frames: usize,
}

impl Takeover {
    /// Takes in the `pair` of a frame with the one before, and its `predicted` step. If that has gone over,
    /// it returns the depths of the masked matches.
    pub fn detect<D: Device>(
        &mut self,
        verifier: &Verifier,
        source: &Frame<D>,
        pair: &Pair<D>,
        predicted: Pose,
    ) -> Option<Vec<f32>> {
        let was_moving = self.moving_frames > 0;
        self.moving_frames = self.moving_frames.saturating_sub(1);
        let (result, masked) = (&pair.result, pair.result.masked_matches());
        if masked.len() < fewest_matches(verifier).max((MASKED_SHARE * result.raw as f32) as usize)
            || result.rigid.inliers < verifier.settings.min_inliers
        {
            return None;
        }
        let miss_gates = |motion: &Rigid| {
            let misses = verifier.misses(motion, pair.points(source), masked);
            Some(
                quantile(misses.iter().map(|own| own.across_rad), 0.5)?
                    / verifier.gate_across_rad(),
            )
        };
        let own_gates = miss_gates(&result.rigid.target_from_source)?;
        if own_gates >= MISSING_GATES {
            self.moving_frames = MOVING_FRAMES;
        }
        let has_gone_over = was_moving
            && own_gates < FITTING_GATES
            && miss_gates(&predicted.into())? >= MISSING_GATES;
        has_gone_over.then(|| masked.iter().map(|own| pair.ends(source, own)[0].depth_m).collect())
    }
}
