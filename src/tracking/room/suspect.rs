//! A pair whose matches may be on something that moves, and how far two guesses of its motion may differ
//! in a still room.

use crate::geometry::{Pose, Rigid};
use crate::optim::{LEVER_ARM_M, displacement_m};
use crate::tracking::pair::{Pair, for_alignment};
use crate::util::quantile;
use crate::vision::device::Device;
use crate::vision::frame::{Frame, Keypoint};
use crate::vision::matching::Match;
use crate::vision::verify::{Verifier, ransac::fit_rigid};

/// What is clearly behind something begins at this many times its depth.
pub(super) const BEHIND_RATIO: f32 = 1.3;
/// Far matches bear a motion out if most miss it by less than this share of the gate.
const AGREEING_GATES: f32 = 0.3;
/// Two motions are as far apart as they put this quantile of the matches. A door's hinge stays put.
const APART_QUANTILE: f32 = 0.75;
/// A poor calibration explains this share of the camera's motion.
const MOTION_SHARE: f32 = 0.05;
/// A rolling shutter explains the camera's rotation in this time.
pub(super) const SKEW_S: f32 = 0.03;
/// Only this is allowed for where the camera's path is a second opinion.
pub(super) const SKEW_WITH_PATH_S: f32 = 0.01;
/// A longer gap, as to a saved map's keyframe, counts as this.
const LONG_GAP_FRAMES: usize = 300;

pub(super) struct Suspect<'a, D: Device> {
    pub verifier: Verifier,
    pub source: &'a Frame<D>,
    pub pair: &'a Pair<D>,
    pub gap_frames: usize,
    /// Its `target_from_source` by the camera's path.
    pub by_path: Option<Pose>,
    /// The camera's recent peak of angular speed at the source, plus that at the target.
    pub turning_rad_per_s: f32,
}

impl<D: Device> Suspect<'_, D> {
    pub fn leaves_the_path(&self) -> bool {
        self.by_path.is_some_and(|path| {
            let motions = [path.into(), self.pair.result.rigid.target_from_source];
            self.are_apart(&motions, &self.pair.inliers, SKEW_WITH_PATH_S)
        })
    }

    /// The slowest creeping that would show in it, in radians a frame.
    pub fn slowest_creep(&self) -> f32 {
        self.slack_rad(&self.pair.result.rigid.target_from_source, SKEW_S)
            / self.gap_frames.min(LONG_GAP_FRAMES) as f32
    }

    /// The depth from which a pixel is behind the inliers, in the source and in the target.
    pub fn behind_m(&self) -> [f32; 2] {
        [0, 1].map(|side| {
            let depth_m = |own| self.pair.ends(self.source, own)[side].depth_m;
            let median_m = quantile(self.pair.inliers.iter().map(depth_m), 0.5);
            BEHIND_RATIO * median_m.unwrap_or(f32::INFINITY)
        })
    }

    /// The inliers that are nearer than `depth_m`, and all matches that are not.
    pub fn near_and_far(&self, depth_m: f32) -> [Vec<Match>; 2] {
        let [mut near, mut far] = [self.pair.inliers.clone(), self.pair.result.all_matches()];
        near.retain(|own| self.keypoint(own).depth_m < depth_m);
        far.retain(|own| self.keypoint(own).depth_m >= depth_m);
        [near, far]
    }

    /// Whether enough of these `matches` fit the `motion` closely.
    pub fn is_borne_out(&self, motion: &Pose, matches: &[Match]) -> bool {
        let verifier = &self.verifier;
        let misses = verifier.misses(&(*motion).into(), self.pair.points(self.source), matches);
        let limit_rad = AGREEING_GATES * verifier.gate_across_rad();
        let agreeing = misses.iter().filter(|own| own.across_rad < limit_rad).count();
        2 * agreeing > matches.len() && agreeing >= verifier.settings.min_inliers as usize
    }

    /// The motion of these `matches`, if they have one.
    pub fn fit(&self, mut matches: Vec<Match>) -> Option<Pose> {
        matches.iter_mut().for_each(|own| own.inlier = 0);
        let fit = fit_rigid(&self.verifier, self.pair.points(self.source), |_| 0.0, &mut matches)?;
        (fit.inliers >= self.verifier.settings.min_inliers)
            .then(|| fit.target_from_source.to_pose())
    }

    /// Whether two `motions` put the `matches` farther apart than a still room explains.
    pub fn are_apart(&self, motions: &[Rigid; 2], matches: &[Match], skew_s: f32) -> bool {
        self.are_apart_at(motions, for_alignment(matches).map(|own| self.keypoint(own)), skew_s)
    }

    /// The same for `keypoints` of the source.
    pub fn are_apart_at<'k>(
        &self,
        motions: &[Rigid; 2],
        keypoints: impl Iterator<Item = &'k Keypoint>,
        skew_s: f32,
    ) -> bool {
        let apart_rad = keypoints.map(|own| self.apart_rad(motions, own));
        quantile(apart_rad, APART_QUANTILE) > Some(self.slack_rad(&motions[0], skew_s))
    }

    /// The keypoints of those `matches` on which two `motions` differ.
    pub fn disputed(&self, motions: &[Rigid; 2], matches: &[Match]) -> Vec<Keypoint> {
        let differ = |own: &&Match| {
            2.0 * self.apart_rad(motions, self.keypoint(own)) > self.verifier.gate_across_rad()
        };
        matches.iter().filter(differ).map(|own| *self.keypoint(own)).collect()
    }

    fn apart_rad(&self, [first, second]: &[Rigid; 2], keypoint: &Keypoint) -> f32 {
        let point = keypoint.point(&self.verifier.grids.full);
        (first.apply(point) - second.apply(point)).norm() / point.z
    }

    fn slack_rad(&self, motion: &Rigid, skew_s: f32) -> f32 {
        let motion_rad = (displacement_m(&motion.to_pose()) / LEVER_ARM_M) as f32;
        self.verifier.gate_across_rad()
            + MOTION_SHARE * motion_rad
            + skew_s * self.turning_rad_per_s
    }

    fn keypoint(&self, found: &Match) -> &Keypoint {
        self.pair.ends(self.source, found)[0]
    }
}
