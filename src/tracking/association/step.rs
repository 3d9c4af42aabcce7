//! The camera's step from the frame before, and what its matches then show.

use super::{Associator, Prediction};
use crate::geometry::Pose;
use crate::map::MaskedFrame;
use crate::tracking::frames::Step;
use crate::tracking::inertia::Inertia;
use crate::tracking::matching::slips::MAX_SLIP_M;
use crate::tracking::misses::Misses;
use crate::tracking::pair::{Basis, Pair, correspondences};
use crate::tracking::setup::AlgorithmSettings;
use crate::vision::align::{self, Align, Problem};
use crate::vision::backend::Methods;
use crate::vision::cells::Cells;
use crate::vision::correction::MAX_VELOCITY_GAP_S;
use crate::vision::device::Result;

impl<M: Methods> Associator<M> {
    /// Measures `previous_from_frame` from the verified matches of `pair`, or else by dense ICP.
    pub(super) fn measure_step(
        &mut self,
        source: &MaskedFrame<M>,
        pair: Option<&Pair<M>>,
        gap_s: f64,
        inertia: Option<Inertia>,
    ) -> Result<Option<Pose>> {
        let Some(pair) = pair else { return Ok(None) };
        if pair.basis == Basis::Resection {
            return Ok(pair.target_from_source);
        }
        let is_verified = pair.target_from_source.is_some();
        // From a poor guess, ICP settles on whatever planes are near.
        let can_align = self.setup.settings.tracking.dense && gap_s <= MAX_VELOCITY_GAP_S;
        if !is_verified && !can_align {
            return Ok(None);
        }
        let [in_source, in_target] = pair.points(&source.frame);
        let matches = if is_verified { &pair.inliers[..] } else { &[] };
        let problem = Problem {
            target: pair.target.view(),
            target_from_source: pair
                .target_from_source
                .unwrap_or(self.motion_model.predict_step(gap_s)),
            correspondences: &correspondences(matches, in_source, in_target),
            dense: if is_verified { 0.0 } else { 1.0 },
            depth_noise: self.setup.settings.noise.depth(),
        };
        if is_verified {
            let alignment = align::cpu::by_matches(&self.matchers.align_model, &problem);
            let step = alignment.target_from_source();
            let steadied = inertia.and_then(|own| own.steadied(&step, &alignment.sparse().hessian));
            return Ok(Some(steadied.unwrap_or(step)));
        }
        let alignment = &self.matchers.aligner.run(source.view(), &[problem])?[0];
        Ok(alignment
            .holds_without_matches(&self.setup.layout.grids)
            .then(|| alignment.target_from_source()))
    }

    /// Fits those `pairs` a second time that the camera's path cannot vouch for.
    pub(super) fn look_for_second_fits(
        &mut self,
        source: &MaskedFrame<M>,
        prediction: &Prediction,
        step: &Step,
        pairs: &mut Vec<Pair<M>>,
    ) -> Result<()> {
        let surprise = prediction.previous_from_frame.inv_mul(&step.previous_from_frame);
        let is_jump = prediction.follows_stall || surprise.translation.vector.norm() > MAX_SLIP_M;
        let has_path = prediction.is_tracking && step.is_measured;
        let segment = prediction.pose.map(|own| own.segment);
        let previous = self.recent.front().map(|frame| frame.label.id);
        let is_wanted = |pair: &Pair<M>| match self.keyframes.pose_of(pair.target.label.id) {
            Some(keyframe) => is_jump || !has_path || Some(keyframe.segment) != segment,
            None => is_jump && Some(pair.target.label.id) == previous,
        };
        self.matchers.pairs.add_second_fits(source, pairs, is_wanted)
    }

    /// Gauges the noise of depth by how the matches of `pair` fit the `step`, and returns what is still.
    pub(super) fn review_step(
        &mut self,
        source: &MaskedFrame<M>,
        pair: Option<&Pair<M>>,
        step: &Step,
    ) -> Option<Cells> {
        let (verifier, step) = (&self.matchers.pairs.verifier, step.previous_from_frame);
        let pair = pair.filter(|pair| pair.is_verified_by_keypoints());
        let misses = pair.map(|pair| Misses::new(verifier, &source.frame, pair, &step.into()));
        if let Some(at_1m_m) = misses.as_ref().and_then(Misses::noise_at_1m_m) {
            self.noise.add(at_1m_m, &step);
        }
        let AlgorithmSettings { tracking, scene_flow, .. } = &self.setup.settings;
        let misses = misses.filter(|_| tracking.scene_flow);
        misses.map(|own| own.still_cells(scene_flow.seed_error_rad))
    }
}
