//! Whether the pixels behind a pair's matches tell of another motion.
//!
//! A door that slides, or a cabinet that was moved, can have nearly all keypoints, so that no rival can be
//! fitted to the rest. What is behind it is the room all the same, however pale or narrow, so those pixels
//! are aligned alone. They dissent if they fit clearly better then than under the motion of the near
//! matches, and the two motions differ by more than a poor calibration explains.

use super::backdrop::Layers;
use super::pixel_votes::{Tally, ThumbnailPair};
use super::rivalry::{AS_FAR_SHARE, Body};
use super::suspect::{SKEW_S, SKEW_WITH_PATH_S, Suspect};
use crate::estimator::ENOUGH_MATCHES;
use crate::geometry::{DepthNoise, Pose, Rigid};
use crate::image::Image;
use crate::tracking::pair::{Pair, correspondences, for_alignment};
use crate::util::sort_by_value;
use crate::vision::align::{self, Alignment, Pixels, Problem};
use crate::vision::device::{Device, Result};
use crate::vision::frame::{Keypoint, Odds, Texel};
use crate::vision::matching::Match;

/// What creeps shows only in a pair of at least so many frames.
const MIN_GAP_FRAMES: usize = 3;
/// A camera that has turned by more since a keyframe is on its way, and lays things bare by its own motion.
const STEADY_RAD: f64 = 0.1;
/// The bias of far depth would turn a narrow strip, so depth has this share of its usual weight.
const DEPTH_SHARE: f32 = 0.03;
const ITERATIONS: u32 = 5;
/// The far pixels' own motion may leave this share of their misfit, and less against the rough motion of
/// few matches.
const MISFIT_SHARE: f32 = 0.5;
const MISFIT_SHARE_AGAINST_FEW: f32 = 0.35;
/// A motion leads if it has so many votes for each of the other's, and some more.
const VOTES_PER_VOTE: usize = 5;
/// The near pixels need fewer: those of a door's other leaf fit neither motion, and vote by chance.
const NEAR_VOTES_PER_VOTE: usize = 2;
const SMALL_LEAD: usize = 3;
const CLEAR_LEAD: usize = 30;
/// The room's votes spread over this share of the far pixels' extent.
const SPREAD_SHARE: f32 = 0.45;

/// The near matches of a pair, and the pixels that contradict them.
pub(super) struct Dissent<'a, D: Device> {
    pub pair: &'a Pair<D>,
    pub near: Body,
    pub room: Body,
    /// Whether those pixels are the room. If not, they may be.
    pub is_decided: bool,
}

/// What the pixels behind a frame's matches have to say.
pub(super) enum Testimony<'a, D: Device> {
    /// There are too few, or they do not contradict the matches.
    Silent,
    /// They were hidden in the earlier frames.
    NewBackdrop,
    Dissent(Dissent<'a, D>),
}

/// What the suspects of one frame share.
pub(super) struct Hearing<'a> {
    pub model: &'a align::Model,
    /// What is known of each pixel of the thumbnail.
    pub cells: &'a Image<Odds>,
    pub depth_noise: DepthNoise,
}

impl Hearing<'_> {
    /// Looks behind the best pair that leaves the camera's path. If that `is_due`, it also looks behind the
    /// one in which what creeps would show best.
    pub fn dissent<'a, D: Device>(
        &self,
        reader: &mut D::Reader,
        suspects: impl Iterator<Item = Suspect<'a, D>>,
        is_due: bool,
    ) -> Result<Testimony<'a, D>> {
        let (mut astray, mut others): (Vec<_>, Vec<_>) =
            suspects.partition(Suspect::leaves_the_path);
        sort_by_value(&mut astray, |own| -(own.pair.inliers.len() as f64));
        others.retain(|own| is_due && own.gap_frames >= MIN_GAP_FRAMES);
        // It is no second opinion where it agrees with the matches.
        others.iter_mut().for_each(|own| own.by_path = None);
        sort_by_value(&mut others, |own| own.slowest_creep().into());
        let Some(any) = astray.first().or(others.first()) else { return Ok(Testimony::Silent) };
        let thumbnail = D::read(reader, &any.source.thumbnail)?.to_vec();
        match self.behind_the_first(reader, &thumbnail, &astray)? {
            found @ Testimony::Dissent(_) => Ok(found),
            _ => self.behind_the_first(reader, &thumbnail, &others),
        }
    }

    /// Looks behind the first of the `suspects` that has anything there. `thumbnail` is their source's.
    fn behind_the_first<'a, D: Device>(
        &self,
        reader: &mut D::Reader,
        thumbnail: &[Texel],
        suspects: &[Suspect<'a, D>],
    ) -> Result<Testimony<'a, D>> {
        let mut testimony = Testimony::Silent;
        for suspect in suspects {
            let [source_m, target_m] = suspect.behind_m();
            let Some(now) = Layers::new(thumbnail, self.cells, source_m) else { continue };
            let [near, far] = suspect.near_and_far(source_m);
            let by_matches = self.align_matches(suspect, &near);
            if suspect.is_borne_out(&by_matches, &far) {
                return Ok(Testimony::Silent);
            }
            let earlier = D::read(reader, &suspect.pair.target.frame.thumbnail)?;
            let camera = &self.model.grids.thumbnail;
            let start = suspect.by_path.or_else(|| suspect.fit(far)).unwrap_or(by_matches);
            let shared = Layers::new(earlier, self.cells, target_m)
                .filter(|own| now.are_seen_in(own, camera, &start.into()));
            let Some(earlier) = shared else {
                // A door that slides away explains the matches' translation, but no rotation.
                let rotation = Pose::rotation(by_matches.rotation.scaled_axis());
                if rotation.rotation.angle() < STEADY_RAD
                    && now.are_hidden_in(earlier, camera, &rotation.into())
                {
                    testimony = Testimony::NewBackdrop;
                }
                continue;
            };
            let dissent = self.judge(suspect, (by_matches, &near), start, [&now, &earlier]);
            return Ok(dissent.map_or(Testimony::Silent, Testimony::Dissent));
        }
        Ok(testimony)
    }

    /// Aligns the far `layers` from `start`, and holds that against the `near` matches and their motion.
    fn judge<'a, D: Device>(
        &self,
        suspect: &Suspect<'a, D>,
        (by_matches, near): (Pose, &[Match]),
        start: Pose,
        layers @ [now, earlier]: [&Layers<'_>; 2],
    ) -> Option<Dissent<'a, D>> {
        let (pair, grids) = (suspect.pair, &self.model.grids);
        let has_light =
            suspect.source.exposure.gain_to(&pair.target.frame.exposure, grids).is_some();
        let far = layers.map(|own| &own.far[..]);
        let aligned = self.align_pixels(pair, start, far, has_light);
        let motions = [aligned.target_from_source(), by_matches].map(Rigid::from);
        let path_agrees = suspect.by_path.is_some_and(|path| {
            !suspect.are_apart(&[motions[0], path.into()], near, SKEW_WITH_PATH_S)
        });
        if !suspect.are_apart(&motions, near, if path_agrees { SKEW_WITH_PATH_S } else { SKEW_S }) {
            return None;
        }
        let (camera, gain) = (&grids.thumbnail, has_light.then_some(aligned.gain()));
        let tally = |[now, earlier]: [&[Texel]; 2]| {
            ThumbnailPair { camera, noise: self.depth_noise, now, earlier, gain }.tally(&motions)
        };
        let Tally { misfits: [own, other], votes: [pro, contra], compared, .. } = tally(far);
        let share =
            if near.len() < ENOUGH_MATCHES { MISFIT_SHARE_AGAINST_FEW } else { MISFIT_SHARE };
        let lead = if path_agrees { SMALL_LEAD } else { CLEAR_LEAD };
        if own > share * other || !leads(pro.len(), contra.len(), lead) {
            return None;
        }
        let room = now.far_pixels().filter(|at| contra.binary_search(at).is_err());
        let room = self.body(motions[0], &now.far, room);
        let near =
            Body { target_from_source: motions[1], keypoints: suspect.disputed(&motions, near) };
        // Matches that have slipped by a period of the texture are on nothing that moves.
        let has_moved = || {
            let Tally { votes, found_alone, .. } = tally([&now.near(), earlier.whole]);
            votes[1].len() + found_alone[1]
                >= SMALL_LEAD + found_alone[0] + NEAR_VOTES_PER_VOTE * votes[0].len()
        };
        let body = |pixels: Vec<usize>| self.body(motions[0], far[0], pixels.into_iter());
        let (voters, compared) = (body(pro), body(compared));
        // In front of a blank wall, a screen's votes are in one patch, and a person's outside the backdrop.
        let is_spread = voters.width() >= SPREAD_SHARE * compared.width();
        let is_backdrop = || {
            let [now, earlier] = layers.map(|own| own.backdrop(&self.depth_noise));
            let [in_backdrop, against] = tally([&now, &earlier]).votes;
            leads(in_backdrop.len(), against.len(), SMALL_LEAD)
        };
        let is_decided = path_agrees || is_spread && is_backdrop();
        let is_farthest = voters.depth_m(0.5) >= AS_FAR_SHARE * room.far_m();
        // Anything may pass behind a window.
        let dissents = !near.is_either_side_of(&room)
            && (is_decided || is_spread && is_farthest)
            && has_moved();
        dissents.then_some(Dissent { pair, near, room, is_decided })
    }

    fn problem<'a, D: Device>(
        &self,
        pair: &'a Pair<D>,
        target_from_source: Pose,
    ) -> Problem<'a, D> {
        let (target, depth_noise) = (pair.target.view(), self.depth_noise);
        Problem { target, target_from_source, correspondences: &[], dense: 1.0, depth_noise }
    }

    fn align_matches<D: Device>(&self, suspect: &Suspect<'_, D>, matches: &[Match]) -> Pose {
        let [own, other] = suspect.pair.points(suspect.source);
        let correspondences = &correspondences(for_alignment(matches), own, other);
        let start = suspect.pair.result.rigid.target_from_source.to_pose();
        let problem = Problem { correspondences, ..self.problem(suspect.pair, start) };
        align::cpu::by_matches(self.model, &problem).target_from_source()
    }

    fn align_pixels<D: Device>(
        &self,
        pair: &Pair<D>,
        start: Pose,
        texels: [&[Texel]; 2],
        compares_intensity: bool,
    ) -> Alignment {
        let mut model = *self.model;
        model.settings.geometric_weight *= DEPTH_SHARE;
        model.schedule.coarse_iterations = ITERATIONS;
        // A usurper's masks take the room for what moves.
        let blank = vec![0; model.grids.dense.size().area()];
        let pixels = Pixels { texels, masks: [&blank; 2], compares_intensity };
        align::cpu::by_thumbnails(&model, &self.problem(pair, start), pixels)
    }

    /// The body whose keypoints are these `pixels` of a thumbnail.
    fn body(&self, motion: Rigid, texels: &[Texel], pixels: impl Iterator<Item = usize>) -> Body {
        let (grids, width) = (&self.model.grids, self.cells.size().width);
        let keypoint = |at: usize| {
            let ([x, y], depth_m) =
                ([at % width, at / width].map(|own| own as f32), texels[at].depth_m);
            let [x, y] = grids.full.project(grids.thumbnail.unproject(x, y, depth_m));
            Keypoint { x, y, depth_m, scale_px: 0.0 }
        };
        Body { target_from_source: motion, keypoints: pixels.map(keypoint).collect() }
    }
}

fn leads(votes: usize, others: usize, by: usize) -> bool {
    votes >= by + VOTES_PER_VOTE * others
}
