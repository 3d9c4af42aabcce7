//! One comparison of a new frame, the source, with an earlier one, the target.

use super::state::PairReport;
use crate::geometry::Pose;
use crate::map::MaskedFrame;
use crate::vision::VerifySettings;
use crate::vision::align::Correspondence;
use crate::vision::device::Device;
use crate::vision::frame::{Frame, Keypoint, Odds};
use crate::vision::matching::{Match, PairResult};

pub(crate) struct Pair<D: Device> {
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

impl<D: Device> Pair<D> {
    /// Holds the measurements in `result` against the filters' limits.
    pub(super) fn verified(
        target: &MaskedFrame<D>,
        result: &PairResult,
        verify: &VerifySettings,
    ) -> Self {
        let rejection = verify.judge(result.sorted, &result.rigid, &result.dense).err();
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

    /// Whether a match is on something that moves, given the final mask at the source's keypoints.
    pub fn is_moving(&self, found: &Match, keypoint_odds: &[Odds]) -> bool {
        let odds = if self.flow_points.is_some() { &self.flow_point_odds } else { keypoint_odds };
        odds[usize::from(found.source)] > 0
    }

    /// The points that its matches index: in `source`, and in the target.
    pub fn points<'a>(&'a self, source: &'a Frame<D>) -> [&'a [Keypoint]; 2] {
        match &self.flow_points {
            Some([in_source, in_target]) => [in_source, in_target],
            None => [&source.found, &self.target.frame.found],
        }
    }
}

pub(crate) fn inliers(result: &PairResult) -> Vec<Match> {
    result.matches().iter().filter(|found| found.inlier != 0).copied().collect()
}

pub(crate) fn correspondences(
    matches: &[Match],
    source: &[Keypoint],
    target: &[Keypoint],
) -> Vec<Correspondence> {
    let keypoints = |found: &Match| Correspondence {
        source: source[usize::from(found.source)],
        target: target[usize::from(found.target)],
    };
    matches.iter().map(keypoints).collect()
}
