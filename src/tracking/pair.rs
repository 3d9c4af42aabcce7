//! One comparison of a new frame, the source, with an earlier one, the target.

use super::state::PairReport;
use crate::geometry::Pose;
use crate::loop_closure::ShapeMatch;
use crate::map::MaskedFrame;
use crate::vision::align::Correspondence;
use crate::vision::device::Device;
use crate::vision::frame::{Frame, Keypoint, Odds};
use crate::vision::matching::{Match, PairResult};
use crate::vision::{Check, Filter, Rejection, VerifySettings};
use bytemuck::Zeroable;

/// What a pair's pose was found from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Basis {
    /// Matches with depth on both sides, from keypoints or from optical flow.
    Matches,
    /// Matches with a frame that has no depth.
    Resection,
    /// The two surfaces alone.
    Shape,
}

pub(crate) struct Pair<D: Device> {
    pub basis: Basis,
    pub target: MaskedFrame<D>,
    pub report: PairReport,
    /// RANSAC's pose, if the pair passed every filter.
    pub target_from_source: Option<Pose>,
    pub inliers: Vec<Match>,
    pub result: Box<PairResult>,
    /// If optical flow supplied the matches, the points that they index in the source and the target.
    pub flow_points: Option<[Vec<Keypoint>; 2]>,
    /// The final mask at the source's flow points, once that is known.
    pub flow_point_odds: Vec<Odds>,
}

impl<D: Device> Clone for Pair<D> {
    fn clone(&self) -> Self {
        Self {
            target: self.target.clone(),
            inliers: self.inliers.clone(),
            result: self.result.clone(),
            flow_points: self.flow_points.clone(),
            flow_point_odds: self.flow_point_odds.clone(),
            ..*self
        }
    }
}

impl<D: Device> Pair<D> {
    /// Holds the measurements in `result` against the filters' limits.
    pub(super) fn verified(
        target: &MaskedFrame<D>,
        result: &PairResult,
        verify: &VerifySettings,
    ) -> Self {
        Self::judged(Basis::Matches, target, result, verify)
    }

    pub(super) fn by_shape(found: &ShapeMatch<D>, verify: &VerifySettings) -> Self {
        let mut result = PairResult { dense: found.dense, ..PairResult::zeroed() };
        result.rigid.target_from_source = found.target_from_source.into();
        Self::judged(Basis::Shape, &found.keyframe, &result, verify)
    }

    /// Applies those filters that `basis` allows.
    pub(super) fn judged(
        basis: Basis,
        target: &MaskedFrame<D>,
        result: &PairResult,
        verify: &VerifySettings,
    ) -> Self {
        let failed = checks(basis, result, verify).find(|check| !check.passes());
        let rejection = failed.map(|check| blame(check, result, verify));
        let report = PairReport {
            target: target.label.position,
            is_loaded: target.label.is_loaded,
            by_flow: false,
            raw: result.raw as usize,
            unmasked: result.unmasked as usize,
            sorted: result.sorted as usize,
            rigid: result.rigid.inliers as usize,
            still: 0,
            rejection,
        };
        Self {
            basis,
            target: target.clone(),
            report,
            target_from_source: rejection
                .is_none()
                .then(|| result.rigid.target_from_source.to_pose()),
            inliers: inliers(result),
            result: Box::new(*result),
            flow_points: None,
            flow_point_odds: Vec::new(),
        }
    }

    /// The filters that were applied, as far as anything was measured.
    pub fn checks(&self, verify: &VerifySettings) -> impl Iterator<Item = Check> {
        checks(self.basis, &self.result, verify)
    }

    /// Whether a match is on something that moves, given the final mask at the source's keypoints.
    pub fn is_moving(&self, found: &Match, keypoint_odds: &[Odds]) -> bool {
        let odds = if self.flow_points.is_some() { &self.flow_point_odds } else { keypoint_odds };
        odds[usize::from(found.source)] > 0
    }

    /// The inliers that are not, if the pair passed.
    pub(super) fn still(&self, keypoint_odds: &[Odds]) -> Vec<Match> {
        let mut still = self.verified_inliers().to_vec();
        still.retain(|found| !self.is_moving(found, keypoint_odds));
        still
    }

    /// The inliers, if the pair passed.
    pub(super) fn verified_inliers(&self) -> &[Match] {
        if self.target_from_source.is_some() { &self.inliers } else { &[] }
    }

    /// Whether it passed on the matches of keypoints that have depths.
    pub(super) fn is_verified_by_keypoints(&self) -> bool {
        self.basis == Basis::Matches && self.target_from_source.is_some() && !self.report.by_flow
    }

    /// The two points of one of its matches.
    pub fn ends<'a>(&'a self, source: &'a Frame<D>, found: &Match) -> [&'a Keypoint; 2] {
        let [own, other] = self.points(source);
        [&own[usize::from(found.source)], &other[usize::from(found.target)]]
    }

    /// The points that its matches index: in `source`, and in the target.
    pub fn points<'a>(&'a self, source: &'a Frame<D>) -> [&'a [Keypoint]; 2] {
        match &self.flow_points {
            Some([in_source, in_target]) => [in_source, in_target],
            None => [&source.found, &self.target.frame.found],
        }
    }
}

fn checks(
    basis: Basis,
    result: &PairResult,
    verify: &VerifySettings,
) -> impl Iterator<Item = Check> {
    verify.checks(result.sorted, &result.rigid, &result.dense).filter(move |check| match basis {
        Basis::Matches => true,
        Basis::Resection => check.filter <= Filter::Area,
        Basis::Shape => false,
    })
}

/// The cause of a failed check. Too little to go by is the mask's doing if it took most matches.
fn blame(check: Check, result: &PairResult, verify: &VerifySettings) -> Rejection {
    let masked = result.raw - result.unmasked;
    if check.filter <= Filter::Overlap && masked > result.unmasked.max(verify.min_inliers) {
        return Rejection { filter: Filter::Mask, value: masked as f32, limit: result.raw as f32 };
    }
    Rejection { filter: check.filter, value: check.value, limit: check.limit }
}

pub(crate) fn inliers(result: &PairResult) -> Vec<Match> {
    let mut matches = result.matches().to_vec();
    matches.retain(|found| found.inlier != 0);
    matches
}

/// As many of a pair's inliers, evenly spread, as are worth aligning. More share their errors, and the
/// estimator gets them all.
pub(super) fn for_alignment(inliers: &[Match]) -> impl Iterator<Item = &Match> {
    const MAX_ALIGNED: usize = 128;
    let count = inliers.len().min(MAX_ALIGNED);
    (0..count).map(move |at| &inliers[at * inliers.len() / count])
}

pub(crate) fn correspondences<'a>(
    matches: impl IntoIterator<Item = &'a Match>,
    source: &[Keypoint],
    target: &[Keypoint],
) -> Vec<Correspondence> {
    let keypoints = |found: &Match| Correspondence {
        source: source[usize::from(found.source)],
        target: target[usize::from(found.target)],
    };
    matches.into_iter().map(keypoints).collect()
}
