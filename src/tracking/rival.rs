//! Which of two rigid motions is the room's: sequential RANSAC, and a choice between its two models.
//!
//! RANSAC takes the motion with the most matches, and the mask then hides all that contradicts it. So
//! a robot's deck, or something large and near, could be taken for the room for good. Here the matches
//! that are left over, masked or not, are fitted again. Their motion is the room's if it is the farther
//! and the wider, and nothing behind it says otherwise. What never moves in the image is held to be
//! part of the camera on weaker grounds. A winner that proves not to be the room is called the usurper.
//!
//! Something near that creeps stays within RANSAC's gate. One motion then fits it and the room's far end
//! too: a false translation, with a rotation that hides it in the distance. So now and then the inliers
//! are looked at closely, with a gate as narrow as their own misses allow.

use super::pixel_votes::{ThumbnailPair, Vote};
use crate::geometry::{Pose, Rigid, Vec3};
use crate::image::Image;
use crate::optim::{LEVER_ARM_M, displacement_m};
use crate::util::quantile;
use crate::vision::frame::{IGNORED, Keypoint, ODDS_SCALE, Odds};
use crate::vision::matching::{Match, PairResult};
use crate::vision::motion::MAX_ODDS;
use crate::vision::verify::{Verifier, cpu::fit_rigid};
use nalgebra::{Matrix2, UnitQuaternion, Vector2};

/// The fewest matches of a rival, for each inlier that any pair needs.
const MATCHES_PER_INLIER: usize = 2;
/// Two motions are distinct if they put most of the winner's matches this many gates apart.
const DISTINCT_GATES: f32 = 1.5;
/// Under a poor calibration, the parts of a still room disagree by up to this share of the camera's motion.
const MOTION_SHARE: f32 = 0.1;
/// The gyro decides for a rival that misses it by less than this share of what the winner does.
const GYRO_SHARE: f32 = 0.3;
/// A body's far end is this quantile of its keypoints' depths.
const FAR_QUANTILE: f32 = 0.8;
/// What a rival needs of the winner's far end, and of that times its width in the image: against a
/// winner that moves in the image, and against one that does not.
const AGAINST_MOVING: [f32; 2] = [1.2, 1.5];
const AGAINST_RESTING: [f32; 2] = [0.9, 0.75];
/// A pixel belongs with the nearest of up to this many keypoints of each body, if that is within this
/// share of its depth.
const LABELLED_KEYPOINTS: usize = 96;
const LABEL_REACH: f32 = 0.25;

/// In a close look, the gate is this many times the inliers' median miss.
const CLOSE_GATE_MEDIANS: f32 = 2.5;
/// What lies beyond this share of a view's far end is taken for the room, and not something in it.
const ROOM_SHARE: f32 = 0.7;

/// The depth from which a view with these depths shows the room.
pub(crate) fn room_from_m(depths_m: impl Iterator<Item = f32>) -> f32 {
    ROOM_SHARE * quantile(depths_m.filter(|&depth_m| depth_m > 0.0), FAR_QUANTILE).unwrap_or(0.0)
}

/// The keypoints of a source that share a rigid motion.
struct Body {
    target_from_source: Rigid,
    keypoints: Vec<Keypoint>,
}

impl Body {
    fn depth_m(&self, share: f32) -> f32 {
        quantile(self.keypoints.iter().map(|own| own.depth_m), share).unwrap_or(0.0)
    }

    fn far_m(&self) -> f32 {
        self.depth_m(FAR_QUANTILE)
    }

    /// It grows as the area that the keypoints cover in the image.
    fn width(&self) -> f32 {
        let pixels = self.keypoints.iter().map(|own| Vector2::new(own.x, own.y));
        let count = self.keypoints.len() as f32;
        let mean = pixels.clone().sum::<Vector2<f32>>() / count;
        let scatter: Matrix2<f32> = pixels.map(|own| (own - mean) * (own - mean).transpose()).sum();
        (scatter / count).determinant().max(0.0).sqrt()
    }
}

/// When a close look is due. It costs two more fits, so it is rare once the room has long been plain.
#[derive(Default)]
pub(super) struct Vigilance {
    calm_frames: usize,
}

impl Vigilance {
    const ALERT_FRAMES: usize = 30;
    const INTERVAL_FRAMES: usize = 3;

    /// Whether the frame is to wait for a close look.
    pub fn is_alert(&self) -> bool {
        self.calm_frames < Self::ALERT_FRAMES
    }

    /// Whether one is to follow it. What that finds is left to the next frame, since it only creeps.
    pub fn is_due_afterwards(&self) -> bool {
        !self.is_alert() && self.calm_frames.is_multiple_of(Self::INTERVAL_FRAMES)
    }

    /// Counts a frame, which `is_calm` if it follows a measured one and has no usurper.
    pub fn count(&mut self, is_calm: bool) {
        self.calm_frames = if is_calm { self.calm_frames + 1 } else { 0 };
    }
}

/// A pair whose best motion seems not to be the room's.
pub(super) struct Rivalry {
    winner: Body,
    rival: Body,
}

/// The matches of a pair, and the gate within which they fit a motion.
pub(super) struct Contest<'a> {
    pub verifier: Verifier,
    pub keypoints: [&'a [Keypoint]; 2],
    pub result: &'a PairResult,
    /// The camera's rotation while the two frames are taken. The parts of a still room may disagree by so much.
    pub skew_rad: f32,
}

impl Contest<'_> {
    /// Looks for a rival among the matches that the pair's motion leaves over.
    pub fn among_the_rest(&self) -> Option<Rivalry> {
        let result = self.result;
        if (result.raw.saturating_sub(result.rigid.inliers) as usize) < self.fewest() {
            return None;
        }
        let best = result.rigid.target_from_source;
        let all = result.matches().iter().chain(result.masked_matches());
        let (fitting, others) = self.split(&best, all);
        let [farther, _] =
            if self.is_resting(&fitting)? { AGAINST_RESTING } else { AGAINST_MOVING };
        let far_m = farther * self.body(best, &fitting).far_m();
        let beyond = others.iter().filter(|found| self.ends(found)[0].depth_m >= far_m);
        if (beyond.count() as f32) < (1.0 - FAR_QUANTILE) * self.fewest() as f32 {
            return None;
        }
        let (rival, its_own) = self.fit(others)?;
        self.judge((best, &fitting), (rival, &its_own))
    }

    /// Looks for the motion that has the rotation of the `gyro`, if the pair's own does not. That is the
    /// room's, however little of the view it fills.
    pub fn by_gyro(&self, gyro: &UnitQuaternion<f64>) -> Option<Rivalry> {
        let miss_rad = |motion: &Rigid| motion.to_pose().rotation.angle_to(gyro) as f32;
        let best = self.result.rigid.target_from_source;
        if miss_rad(&best) < self.verifier.gate_across_rad() + MOTION_SHARE * gyro.angle() as f32 {
            return None;
        }
        let all = self.result.matches().iter().chain(self.result.masked_matches());
        let (fitting, others) = self.split(&best, all);
        let (rival, its_own) = self.fit(others).filter(|_| !fitting.is_empty())?;
        (miss_rad(&rival) < GYRO_SHARE * miss_rad(&best)).then(|| Rivalry {
            winner: self.body(best, &fitting),
            rival: self.body(rival, &its_own),
        })
    }

    /// Looks for two motions that the pair's has mixed.
    pub fn among_the_inliers(mut self) -> Option<Rivalry> {
        let best = self.result.rigid.target_from_source;
        let (inliers, _) = self.split(&best, self.result.matches().iter());
        let median_rad = quantile(inliers.iter().map(|found| self.miss_rad(&best, found)), 0.5)?;
        let Verifier { settings, noise, grids } = &mut self.verifier;
        let narrow_rad = CLOSE_GATE_MEDIANS * median_rad - noise.keypoint_px / grids.full.fx;
        settings.gate_across_rad = settings.gate_across_rad.min(narrow_rad.max(0.0));

        let all = self.result.matches();
        let (first, _) = self.fit(all.to_vec())?;
        let (second, _) = self.fit(self.split(&first, all.iter()).1)?;
        [[first, second], [second, first]].into_iter().find_map(|[near, room]| {
            let (of_room, _) = self.split(&room, all.iter());
            let (own, _) = self.split(&near, self.split(&room, inliers.iter()).1.iter());
            self.judge((near, &own), (room, &of_room))
        })
    }

    /// Each side is a motion with its matches.
    fn judge(&self, winner: (Rigid, &[Match]), rival: (Rigid, &[Match])) -> Option<Rivalry> {
        let is_resting = self.is_resting(winner.1)?;
        let [farther, roomier] = if is_resting { AGAINST_RESTING } else { AGAINST_MOVING };
        let motion_rad = (displacement_m(&rival.0.to_pose()) / LEVER_ARM_M) as f32;
        let slack_rad = if is_resting { 0.0 } else { self.skew_rad + MOTION_SHARE * motion_rad };
        let miss_rad = quantile(winner.1.iter().map(|found| self.miss_rad(&rival.0, found)), 0.5)?;
        let [winner, rival] = [winner, rival].map(|(motion, matches)| self.body(motion, matches));
        let is_room = (is_resting || rival.width() >= winner.width())
            && rival.far_m() >= farther * winner.far_m()
            && rival.far_m() * rival.width() >= roomier * winner.far_m() * winner.width()
            && miss_rad > DISTINCT_GATES * self.verifier.gate_across_rad() + slack_rad;
        is_room.then_some(Rivalry { winner, rival })
    }

    /// Whether a winner's matches keep their pixels, if they are enough for a winner.
    fn is_resting(&self, winner: &[Match]) -> Option<bool> {
        let shifts_px = winner.iter().map(|found| {
            let [source, target] = self.ends(found);
            ((source.x - target.x).powi(2) + (source.y - target.y).powi(2)).sqrt()
        });
        let shift_rad = quantile(shifts_px, 0.5)? / self.verifier.grids.full.fx;
        let is_resting = shift_rad < 0.25 * self.verifier.gate_across_rad();
        (winner.len() >= self.verifier.settings.min_inliers as usize).then_some(is_resting)
    }

    /// The best motion of `matches` with its inliers, if they are enough for a rival.
    fn fit(&self, mut matches: Vec<Match>) -> Option<(Rigid, Vec<Match>)> {
        if matches.len() < self.fewest() {
            return None;
        }
        matches.iter_mut().for_each(|found| found.inlier = 0);
        let fit = fit_rigid(&self.verifier, self.keypoints, |_| 0.0, &mut matches)?;
        matches.retain(|found| found.inlier != 0);
        (matches.len() >= self.fewest()
            && fit.conditioning <= self.verifier.settings.max_conditioning)
            .then_some((fit.target_from_source, matches))
    }

    /// The matches that fit `motion`, and the others.
    fn split<'m>(
        &self,
        motion: &Rigid,
        matches: impl Iterator<Item = &'m Match>,
    ) -> (Vec<Match>, Vec<Match>) {
        matches.partition(|found| self.miss_rad(motion, found) < self.verifier.gate_across_rad())
    }

    fn body(&self, target_from_source: Rigid, matches: &[Match]) -> Body {
        let keypoints = matches.iter().map(|found| *self.ends(found)[0]).collect();
        Body { target_from_source, keypoints }
    }

    fn miss_rad(&self, motion: &Rigid, found: &Match) -> f32 {
        self.verifier.miss_rad(motion, self.ends(found))
    }

    fn ends(&self, found: &Match) -> [&Keypoint; 2] {
        [
            &self.keypoints[0][usize::from(found.source)],
            &self.keypoints[1][usize::from(found.target)],
        ]
    }

    fn fewest(&self) -> usize {
        MATCHES_PER_INLIER * self.verifier.settings.min_inliers as usize
    }
}

impl Rivalry {
    /// Whether the winner is nearer than the rival to where the camera's path puts the source. If not,
    /// the pair has slipped, as on a repeating texture, and the winner is nothing that moves.
    pub fn was_followed(&self, target_from_source: &Pose) -> bool {
        let off_m = |body: &Body| {
            displacement_m(&body.target_from_source.to_pose().inv_mul(target_from_source))
        };
        off_m(&self.winner) < off_m(&self.rival)
    }

    /// Whether the pixels that are as far as the rival, or farther, side with it. A crowd behind a
    /// desk is far and wide too, but the wall behind the crowd rests with the desk.
    pub fn is_upheld_by(&self, pixels: &ThumbnailPair<'_>) -> bool {
        let near_m = self.rival.depth_m(0.5);
        let motions = [&self.rival.target_from_source, &self.winner.target_from_source];
        let far = (0..pixels.now.len()).filter(|&at| pixels.now[at].depth_m >= near_m);
        let weight = |at: usize| match pixels.vote(at, motions) {
            Vote::First => pixels.now[at].depth_m.powi(2),
            Vote::Second => -pixels.now[at].depth_m.powi(2),
            Vote::Neither => 0.0,
        };
        far.map(weight).sum::<f32>() >= 0.0
    }

    /// `cells` with the winner's pixels marked as moving, and the rival's as still.
    pub fn label(
        &self,
        verifier: &Verifier,
        pixels: &ThumbnailPair<'_>,
        cells: &Image<Odds>,
    ) -> Image<Odds> {
        let labelled = [(&self.winner, MAX_ODDS), (&self.rival, -1.0)].map(|(body, odds)| {
            let some =
                body.keypoints.iter().step_by(body.keypoints.len().div_ceil(LABELLED_KEYPOINTS));
            some.map(move |own| (own.point(&verifier.grids.full), (odds * ODDS_SCALE) as Odds))
        });
        let labelled: Vec<(Vec3, Odds)> = labelled.into_iter().flatten().collect();
        Image::from_fn(cells.size(), |x, y| {
            let depth_m = pixels.now[y * cells.size().width + x].depth_m;
            let point = pixels.camera.unproject(x as f32, y as f32, depth_m);
            let mut nearest = ((LABEL_REACH * depth_m).powi(2), 0);
            for &(other, odds) in &labelled {
                let squared = (other - point).norm_squared();
                nearest = if squared < nearest.0 { (squared, odds) } else { nearest };
            }
            if cells[[x, y]] == IGNORED { IGNORED } else { nearest.1 }
        })
    }
}
