//! Matching a frame with its targets: by keypoints, and by what is left when those mislead or fail.

use super::flow_matching::{FlowMatcher, FlowMatches, MIN_FLOW_INLIERS};
use super::slips::{add_second_fits, mend_slips};
use crate::loop_closure::MAX_SCORED;
use crate::map::MaskedFrame;
use crate::tracking::known_odds::KnownOdds;
use crate::tracking::pair::{Basis, Pair};
use crate::tracking::setup::Setup;
use crate::tracking::state::FlowUse;
use crate::vision::backend::Methods;
use crate::vision::device::Result;
use crate::vision::flow::Flow;
use crate::vision::frame::{FrameView, Mask};
use crate::vision::matching::{MatchPairs, PairResult};
use crate::vision::verify::{Verifier, resection::resect};
use crate::vision::{Filter, VerifySettings};
use bytemuck::Zeroable;

/// A pair with fewer inliers than this gives a poor pose, so optical flow is asked for more.
const FLOW_BELOW_INLIERS: usize = 15;

pub(in crate::tracking) struct PairMatcher<M: Methods> {
    pub keypoints: M::Matcher,
    pub verifier: Verifier,
    device: M,
    pub reader: M::Reader,
    max_keypoints: usize,
    /// It is `None` if matches from optical flow are switched off.
    flow: Option<FlowMatcher<M>>,
}

impl<M: Methods> PairMatcher<M> {
    /// The matcher of keypoints is made with `in_order`.
    pub fn new(setup: &Setup<M>, in_order: &Setup<M>) -> Result<Self> {
        let tracking = &setup.settings.tracking;
        Ok(Self {
            keypoints: in_order.matcher(tracking.max_pairs().max(MAX_SCORED))?,
            verifier: setup.verifier(),
            device: setup.device.clone(),
            reader: setup.device.reader()?,
            max_keypoints: setup.layout.max_keypoints,
            flow: tracking.flow_matches.then(|| FlowMatcher::new(setup)),
        })
    }

    /// SIFT matching, sorting, RANSAC and dense verify with the targets of `pairs`. With `moving`, those
    /// pixels of every target are masked, in place of its own mask.
    pub fn match_again(
        &mut self,
        source: &MaskedFrame<M>,
        pairs: &[Pair<M>],
        moving: Option<&KnownOdds<M>>,
    ) -> Result<Vec<Pair<M>>> {
        let Self { keypoints: matcher, verifier, device, .. } = self;
        let shared = |moving: &KnownOdds<M>| -> Result<_> {
            Ok(Mask {
                pixels: device.upload(&moving.host)?,
                keypoints: device.zeroed(self.max_keypoints)?,
            })
        };
        let shared = moving.map(shared).transpose()?;
        let targets = Vec::from_iter(pairs.iter().map(|pair| pair.target.clone()));
        let views = Vec::from_iter(targets.iter().map(|target| FrameView {
            frame: &target.frame,
            mask: shared.as_ref().unwrap_or(&target.mask),
        }));
        Ok(judge_pairs(verifier, source, &targets, matcher.run_by_size(source.view(), &views)?))
    }

    /// See [`mend_slips`].
    pub fn mend_slips(
        &mut self,
        source: &MaskedFrame<M>,
        pairs: &mut [Pair<M>],
        after_stall: bool,
    ) -> Result<()> {
        mend_slips(&self.verifier, &mut self.reader, source, pairs, after_stall)
    }

    /// See [`add_second_fits`].
    pub fn add_second_fits(
        &mut self,
        source: &MaskedFrame<M>,
        pairs: &mut Vec<Pair<M>>,
        is_wanted: impl Fn(&Pair<M>) -> bool,
    ) -> Result<()> {
        add_second_fits(&self.verifier, &mut self.reader, source, pairs, is_wanted)
    }

    /// Replaces the pair with the previous frame by one from optical flow, if it had too few
    /// matches and the other passes the same filters.
    pub fn fall_back_on_optical_flow(
        &mut self,
        source: &MaskedFrame<M>,
        pair: Option<&mut Pair<M>>,
    ) -> Result<Option<(Flow, FlowUse)>> {
        let Some((matcher, pair)) = self.flow.as_mut().zip(pair) else { return Ok(None) };
        let has_few_matches = pair.report.rigid < FLOW_BELOW_INLIERS
            || pair.report.rejection.is_some_and(|rejection| rejection.filter <= Filter::Area);
        let (exposure, grids) = (&source.frame.exposure, &self.verifier.grids);
        let gain = exposure.gain_to(&pair.target.frame.exposure, grids);
        // A frame without depth is placed on landmarks, which only keypoints have.
        if !has_few_matches || gain.is_none() || !exposure.has_depth(grids) {
            return Ok(None);
        }
        let Some(FlowMatches { flow, result, points }) = matcher.matches(source, &pair.target)?
        else {
            return Ok(None);
        };
        let verify = self.verifier.settings;
        let min_inliers = verify.min_inliers.max(MIN_FLOW_INLIERS);
        let by_flow =
            Pair::verified(&pair.target, &result, &VerifySettings { min_inliers, ..verify });
        let has_passed = by_flow.target_from_source.is_some();
        if has_passed {
            *pair = by_flow;
            pair.report.by_flow = true;
            pair.flow_points = Some(points);
        }
        Ok(Some((flow, FlowUse { matches: Some(has_passed), is_seed: false })))
    }
}

/// The pair of `source` with each of `targets`, from what matching has measured.
pub(in crate::tracking) fn judge_pairs<M: Methods>(
    verifier: &Verifier,
    source: &MaskedFrame<M>,
    targets: &[MaskedFrame<M>],
    results: &[PairResult],
) -> Vec<Pair<M>> {
    let both = targets.iter().zip(results);
    both.map(|(target, result)| pair(verifier, source, target, result)).collect()
}

/// Judges a pair. If either frame has no depth, its rigid fit is void and it is resected.
fn pair<M: Methods>(
    verifier: &Verifier,
    source: &MaskedFrame<M>,
    target: &MaskedFrame<M>,
    result: &PairResult,
) -> Pair<M> {
    let has_depth = [source, target].map(|side| side.frame.exposure.has_depth(&verifier.grids));
    if has_depth == [true; 2] {
        return Pair::verified(target, result, &verifier.settings);
    }
    let mut result = PairResult { dense: Zeroable::zeroed(), ..*result };
    let keypoints = [&source.frame.found[..], &target.frame.found];
    let matches = &mut result.slots[..result.sorted as usize];
    result.rigid = resect(verifier, keypoints, has_depth, matches).unwrap_or(Zeroable::zeroed());
    Pair::judged(Basis::Resection, target, &result, &verifier.settings)
}
