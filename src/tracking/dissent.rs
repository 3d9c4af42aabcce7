//! Whether the pixels behind a pair's matches tell of another motion.
//!
//! A door that slides, or a cabinet that was moved, can have nearly all keypoints, so that no rival can be
//! fitted to the rest. What is behind it is the room all the same, however pale or narrow, so those pixels are
//! aligned alone. They dissent if they fit clearly better then than under the motion of the near matches, and
//! the two motions differ by more than a poor calibration explains.

use super::backdrop::Behind;
use super::pair::{Pair, correspondences, for_alignment};
use super::pixel_votes::{Tally, ThumbnailPair};
use super::rivalry::Body;
use crate::estimator::ENOUGH_MATCHES;
use crate::geometry::{DepthNoise, Pose, Rigid};
use crate::image::Image;
use crate::optim::{LEVER_ARM_M, displacement_m};
use crate::util::{quantile, sort_by_value};
use crate::vision::align::{self, Alignment, Pixels, Problem};
use crate::vision::device::{Device, Result};
use crate::vision::frame::{Frame, Keypoint, Odds, Texel};
use crate::vision::matching::Match;
use crate::vision::verify::{Verifier, cpu::fit_rigid};

/// The backdrop begins at this many times the median depth of the matches.
const BEHIND_RATIO: f32 = 1.3;
/// It must fill this share of the view.
const MIN_SHARE: f32 = 0.03;
/// The bias of far depth would turn a narrow backdrop, so depth has this share of its usual weight.
const DEPTH_SHARE: f32 = 0.03;
const ITERATIONS: u32 = 5;
/// What creeps shows only in a pair of at least so many frames.
const MIN_GAP_FRAMES: usize = 3;
/// Far matches bear a motion out if most miss it by less than this share of the gate.
const AGREEING_GATES: f32 = 0.3;

/// The backdrop's own motion may leave this share of its misfit. The second share holds against
/// few matches, whose motion is rough.
const MISFIT_SHARES: [f32; 2] = [0.5, 0.35];
/// The pixels that gain must be so many more than this many times those that lose. The second number
/// is enough if the camera's path sides with the backdrop.
const MIN_GAINS: [usize; 2] = [30, 3];
const GAINS_PER_LOSS: usize = 5;
/// If it does not, they must also spread over this share of what is behind, and so many lie in the backdrop.
const SPREAD_SHARE: f32 = 0.45;
const MIN_BACKDROP_GAINS: usize = 4;

/// Two motions are as far apart as they put this quantile of the matches. A door's hinge stays put.
const APART_QUANTILE: f32 = 0.75;
/// A poor calibration explains this share of the camera's motion.
const MOTION_SHARE: f32 = 0.05;
/// A rolling shutter explains the camera's rotation in the first time. Only the second is allowed for if
/// the path sides with the backdrop.
const SKEW_S: [f32; 2] = [0.03, 0.01];

/// A pair to look behind.
pub(super) struct Suspect<'a, D: Device> {
    pub pair: &'a Pair<D>,
    pub gap_frames: usize,
    /// Its `target_from_source` by the camera's path.
    pub by_path: Option<Pose>,
    /// The sum of the camera's angular speeds in both frames.
    pub turning_rad_per_s: f32,
}

/// The near matches of a pair, and the pixels that contradict them.
pub(super) struct Dissent<'a, D: Device> {
    pub pair: &'a Pair<D>,
    pub near: Body,
    pub room: Body,
}

/// The source of the pairs, and what is known of it.
pub(super) struct Hearing<'a, D: Device> {
    pub verifier: &'a Verifier,
    pub model: &'a align::Model,
    pub source: &'a Frame<D>,
    /// What is known of each pixel of the thumbnail.
    pub cells: &'a Image<Odds>,
    pub depth_noise: DepthNoise,
}

impl<D: Device> Hearing<'_, D> {
    /// Looks behind one pair that has a backdrop: one that leaves the camera's path, or else, if that
    /// `is_due`, the one in which what creeps would show best.
    pub fn dissent<'a>(
        &self,
        reader: &mut D::Reader,
        suspects: impl Iterator<Item = Suspect<'a, D>>,
        is_due: bool,
    ) -> Result<Option<Dissent<'a, D>>> {
        let mut thumbnail = Vec::new();
        for suspect in self.most_telling_first(suspects, is_due) {
            let pair = suspect.pair;
            let from_m = self.begins_at_m(pair);
            let [near, _] = self.split(pair, &pair.inliers, from_m[0]);
            let [_, far] = self.split(pair, &pair.result.all_matches(), from_m[0]);
            let by_matches = self.align_matches(pair, &near);
            if self.are_borne_out(pair, &far, &by_matches) {
                break;
            }
            if thumbnail.is_empty() {
                thumbnail = D::read(reader, &self.source.thumbnail)?.to_vec();
            }
            let Some(now) = self.behind(&thumbnail, from_m[0]) else { continue };
            let earlier = D::read(reader, &pair.target.frame.thumbnail)?;
            let Some(earlier) = self.behind(earlier, from_m[1]) else { continue };
            let start = suspect.by_path.or_else(|| self.fit(pair, far)).unwrap_or(by_matches);
            return Ok(self.judge(&suspect, (by_matches, &near), start, [&now, &earlier]));
        }
        Ok(None)
    }

    /// Those that leave the path come first, and only they keep their pose by it.
    fn most_telling_first<'a>(
        &self,
        suspects: impl Iterator<Item = Suspect<'a, D>>,
        is_due: bool,
    ) -> Vec<Suspect<'a, D>> {
        let motion = |own: &Suspect<'_, D>| own.pair.result.rigid.target_from_source;
        let mut suspects = Vec::from_iter(suspects.map(|own| {
            let is_off = |path: &Pose| {
                self.are_apart(&own, &[(*path).into(), motion(&own)], &own.pair.inliers, true)
            };
            Suspect { by_path: own.by_path.filter(is_off), ..own }
        }));
        suspects.retain(|own| own.by_path.is_some() || is_due && own.gap_frames >= MIN_GAP_FRAMES);
        sort_by_value(&mut suspects, |own| match own.by_path {
            Some(_) => -(own.pair.inliers.len() as f64),
            None => f64::from(self.slack_rad(own, &motion(own), false)) / own.gap_frames as f64,
        });
        suspects
    }

    /// Aligns what is `behind` from `start`, and holds that against the `near` matches and their motion.
    fn judge<'a>(
        &self,
        suspect: &Suspect<'a, D>,
        (by_matches, near): (Pose, &[Match]),
        start: Pose,
        behind: [&Behind; 2],
    ) -> Option<Dissent<'a, D>> {
        let (pair, grids) = (suspect.pair, &self.verifier.grids);
        let has_light = self.source.exposure.gain_to(&pair.target.frame.exposure, grids).is_some();
        let texels = behind.map(|own| &own.texels[..]);
        let aligned = self.align_pixels(pair, start, texels, has_light);
        let motions = [aligned.target_from_source(), by_matches].map(Rigid::from);
        let is_witnessed = suspect
            .by_path
            .is_some_and(|path| !self.are_apart(suspect, &[motions[0], path.into()], near, true));
        let (camera, gain) = (&grids.thumbnail, has_light.then_some(aligned.gain()));
        let tally = |[now, earlier]: [&[Texel]; 2]| {
            ThumbnailPair { camera, noise: self.depth_noise, now, earlier, gain }.tally(&motions)
        };
        if !self.are_apart(suspect, &motions, near, is_witnessed) {
            return None;
        }
        let Tally { misfits: [own, other], votes } = tally(texels);
        if own > MISFIT_SHARES[usize::from(near.len() < ENOUGH_MATCHES)] * other
            || !leads(&votes, MIN_GAINS[usize::from(is_witnessed)])
        {
            return None;
        }
        let body = |pixels: &[usize]| Body {
            target_from_source: motions[0],
            keypoints: pixels
                .iter()
                .map(|&at| self.as_keypoint(at, texels[0][at].depth_m))
                .collect(),
        };
        let room = body(&behind[0].pixels().collect::<Vec<_>>());
        // In front of a blank wall, a screen gains in one patch, and a person outside the backdrop.
        let is_the_room = || {
            let [now, earlier] = behind.map(|own| own.backdrop(&self.depth_noise));
            body(&votes[0]).width() >= SPREAD_SHARE * room.width()
                && leads(&tally([&now, &earlier]).votes, MIN_BACKDROP_GAINS)
        };
        let mut moved = Vec::from_iter(near.iter().map(|own| *pair.ends(self.source, own)[0]));
        moved.retain(|own| 2.0 * self.apart_rad(&motions, own) > self.verifier.gate_across_rad());
        let near = Body { target_from_source: motions[1], keypoints: moved };
        // Anything may pass behind a window.
        (!near.is_either_side_of(&room) && (is_witnessed || is_the_room())).then_some(Dissent {
            pair,
            near,
            room,
        })
    }

    /// The depth at which the backdrop begins, in the source and in the target.
    fn begins_at_m(&self, pair: &Pair<D>) -> [f32; 2] {
        [0, 1].map(|side| {
            let depths_m = pair.inliers.iter().map(|own| pair.ends(self.source, own)[side].depth_m);
            BEHIND_RATIO * quantile(depths_m, 0.5).unwrap_or(f32::INFINITY)
        })
    }

    /// The `matches` that are nearer than `depth_m`, and the others.
    fn split(&self, pair: &Pair<D>, matches: &[Match], depth_m: f32) -> [Vec<Match>; 2] {
        matches.iter().partition(|own| pair.ends(self.source, own)[0].depth_m < depth_m).into()
    }

    /// Whether the `far` matches are enough to speak for the backdrop, and fit the `motion`.
    fn are_borne_out(&self, pair: &Pair<D>, far: &[Match], motion: &Pose) -> bool {
        let misses = self.verifier.misses(&(*motion).into(), pair.points(self.source), far);
        let limit_rad = AGREEING_GATES * self.verifier.gate_across_rad();
        let agreeing = misses.iter().filter(|own| own.across_rad < limit_rad).count();
        2 * agreeing > far.len() && agreeing >= self.verifier.settings.min_inliers as usize
    }

    fn behind(&self, thumbnail: &[Texel], from_m: f32) -> Option<Behind> {
        Some(Behind::new(thumbnail, self.cells, from_m)).filter(|own| own.share() >= MIN_SHARE)
    }

    fn problem<'a>(&self, pair: &'a Pair<D>, target_from_source: Pose) -> Problem<'a, D> {
        let (target, depth_noise) = (pair.target.view(), self.depth_noise);
        Problem { target, target_from_source, correspondences: &[], dense: 1.0, depth_noise }
    }

    fn fit(&self, pair: &Pair<D>, mut matches: Vec<Match>) -> Option<Pose> {
        matches.iter_mut().for_each(|own| own.inlier = 0);
        let fit = fit_rigid(self.verifier, pair.points(self.source), |_| 0.0, &mut matches)?;
        (fit.inliers >= self.verifier.settings.min_inliers)
            .then(|| fit.target_from_source.to_pose())
    }

    fn align_matches(&self, pair: &Pair<D>, matches: &[Match]) -> Pose {
        let [own, other] = pair.points(self.source);
        let correspondences = &correspondences(for_alignment(matches), own, other);
        let problem = self.problem(pair, pair.result.rigid.target_from_source.to_pose());
        align::cpu::by_matches(self.model, &Problem { correspondences, ..problem })
            .target_from_source()
    }

    fn align_pixels(
        &self,
        pair: &Pair<D>,
        start: Pose,
        texels: [&[Texel]; 2],
        compares_intensity: bool,
    ) -> Alignment {
        let mut model = *self.model;
        model.settings.geometric_weight *= DEPTH_SHARE;
        model.schedule.coarse_iterations = ITERATIONS;
        let blank = vec![0; model.grids.dense.size().area()];
        let pixels = Pixels { texels, masks: [&blank; 2], compares_intensity };
        align::cpu::by_thumbnails(&model, &self.problem(pair, start), pixels)
    }

    /// How far two motions put a keypoint apart, for its depth.
    fn apart_rad(&self, [first, second]: &[Rigid; 2], keypoint: &Keypoint) -> f32 {
        let point = keypoint.point(&self.verifier.grids.full);
        (first.apply(point) - second.apply(point)).norm() / point.z
    }

    fn are_apart(
        &self,
        suspect: &Suspect<'_, D>,
        motions: &[Rigid; 2],
        matches: &[Match],
        is_witnessed: bool,
    ) -> bool {
        let keypoints = for_alignment(matches).map(|own| suspect.pair.ends(self.source, own)[0]);
        let apart_rad = quantile(keypoints.map(|own| self.apart_rad(motions, own)), APART_QUANTILE);
        apart_rad > Some(self.slack_rad(suspect, &motions[0], is_witnessed))
    }

    /// How far the parts of a still room may disagree after this `motion`.
    fn slack_rad(&self, suspect: &Suspect<'_, D>, motion: &Rigid, is_witnessed: bool) -> f32 {
        let motion_rad = (displacement_m(&motion.to_pose()) / LEVER_ARM_M) as f32;
        let skew_rad = SKEW_S[usize::from(is_witnessed)] * suspect.turning_rad_per_s;
        self.verifier.gate_across_rad() + MOTION_SHARE * motion_rad + skew_rad
    }

    /// The pixel of the thumbnail at index `at`.
    fn as_keypoint(&self, at: usize, depth_m: f32) -> Keypoint {
        let (grids, width) = (&self.verifier.grids, self.cells.size().width);
        let [x, y] = [at % width, at / width].map(|own| own as f32);
        let [x, y] = grids.full.project(grids.thumbnail.unproject(x, y, depth_m));
        Keypoint { x, y, depth_m, scale_px: 0.0 }
    }
}

/// Whether the pixels that gain are `by` so many more than chance explains, given those that lose.
fn leads([gains, losses]: &[Vec<usize>; 2], by: usize) -> bool {
    gains.len() >= by + GAINS_PER_LOSS * losses.len()
}
