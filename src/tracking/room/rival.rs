//! Which of two rigid motions is the room's: sequential RANSAC, and a choice between its two models.
//!
//! RANSAC takes the motion with the most matches, and the mask then hides all that contradicts it. So
//! a robot's deck, or something large and near, could be taken for the room for good. Here the matches
//! that are left over, masked or not, are fitted again. Their motion is the room's if it is the farther
//! and the wider, or surrounds the other, and nothing behind it says otherwise. What never moves in the image
//! is held to be part of the camera on weaker grounds. A winner that proves not to be the room is called the usurper.
//!
//! Something near that creeps stays within RANSAC's gate. One motion then fits it and the room's far end
//! too: a false translation, with a rotation that hides it in the distance. So now and then the inliers
//! are looked at closely, with a gate as narrow as their own misses allow. Even there the false motion may
//! have the most matches, so the far end is also fitted alone. Or a pair with an older frame has
//! already told the two apart, while each single step still mixes them.

use super::rivalry::{AS_FAR_SHARE, Body, FAR_QUANTILE, Rivalry};
use super::skew::joint_miss_rad;
use crate::geometry::Rigid;
use crate::optim::{LEVER_ARM_M, displacement_m};
use crate::util::quantile;
use crate::vision::frame::Keypoint;
use crate::vision::matching::{Match, PairResult};
use crate::vision::verify::{Verifier, ransac::fit_rigid};
use nalgebra::UnitQuaternion;

/// The fewest matches of a rival, for each inlier that any pair needs.
const MATCHES_PER_INLIER: usize = 2;
/// Two motions are distinct if they put most of the winner's matches this many gates apart.
const DISTINCT_GATES: f32 = 1.5;
/// Under a poor calibration, the parts of a still room disagree by up to this share of the camera's motion.
const MOTION_SHARE: f32 = 0.1;
/// One skewed motion explains two bodies if it misses them by less than this share of what their own do.
const SKEW_SHARE: f32 = 0.9;
/// The gyro decides for a rival that misses it by less than this share of what the winner does.
const GYRO_SHARE: f32 = 0.3;
/// What a rival needs of the winner's far end, and of that times its width in the image: against a
/// winner that moves in the image, and against one that does not.
const AGAINST_MOVING: [f32; 2] = [1.2, 1.5];
const AGAINST_RESTING: [f32; 2] = [0.9, 0.75];
/// A rival on both sides of a moving winner need be no farther: that may be a screen, or a conveyor's belt.
const SURROUNDING: [f32; 2] = [0.9, 2.0];
/// With this, a rival may be the room all the same, unless the winner lies on both sides of it.
const CONTESTING: [f32; 2] = [AS_FAR_SHARE, 0.5];

/// A pair is of a short gap up to so many frames.
pub(super) const SHORT_GAP_FRAMES: usize = 2;
/// In a close look, the gate is this many times the inliers' median miss.
const CLOSE_GATE_MEDIANS: f32 = 2.5;
/// What lies beyond this share of a view's far end is taken for the room, and not something in it.
const ROOM_SHARE: f32 = 0.7;
/// What lies beyond this share of it is fitted alone.
const FAR_END_SHARE: f32 = 0.84;
/// That is done only over a short gap and so much motion. Over more, a repeating texture or a poor
/// calibration may put the far end out of step.
const FAR_END_MOTION_M: f64 = 0.1;
/// A motion fits matches clearly better than another if that misses them by this many times as much.
const CLEARLY_BETTER: f32 = 1.15;
/// A body drags a pair along if it has this share of the inliers.
const HIDDEN_SHARE: f32 = 0.1;
/// Over so many frames, its steps and the camera's are taken to be alike.
const HIDDEN_FRAMES: usize = 8;
/// The steps have followed it if they miss it by less than this share of what the room's motion does.
const FOLLOWED_SHARE: f32 = 0.5;
/// At most so many bodies are looked for in front of the room.
const MAX_OTHERS: usize = 4;

/// The depth from which a view with these depths shows the room.
pub(crate) fn room_from_m(depths_m: impl Iterator<Item = f32>) -> f32 {
    ROOM_SHARE * quantile(depths_m.filter(|&depth_m| depth_m > 0.0), FAR_QUANTILE).unwrap_or(0.0)
}

/// The fewest matches of a body.
pub(super) fn fewest_matches(verifier: &Verifier) -> usize {
    MATCHES_PER_INLIER * verifier.settings.min_inliers as usize
}

/// The matches of a pair, and the gate within which they fit a motion.
pub(super) struct Contest<'a> {
    pub verifier: Verifier,
    pub keypoints: [&'a [Keypoint]; 2],
    pub result: &'a PairResult,
    /// How many frames the source is after the target. For a saved map's keyframe it is the most there is.
    pub gap_frames: usize,
}

impl Contest<'_> {
    /// Looks for a rival among the matches that the pair's motion leaves over.
    pub fn among_the_rest(&self) -> Option<Rivalry> {
        let result = self.result;
        if (result.raw.saturating_sub(result.rigid.inliers) as usize) < self.fewest() {
            return None;
        }
        let best = result.rigid.target_from_source;
        let all = &result.all_matches();
        let (fitting, others) = self.split(&best, all);
        let [farther, _] = if self.is_resting(&fitting)? { AGAINST_RESTING } else { SURROUNDING };
        let far_m = farther * self.body(best, &fitting).far_m();
        let beyond = others.iter().filter(|found| self.ends(found)[0].depth_m >= far_m);
        if (beyond.count() as f32) < (1.0 - FAR_QUANTILE) * self.fewest() as f32 {
            return None;
        }
        let (rival, its_own) = self.fit(others)?;
        self.judge((best, &fitting), (rival, &its_own))
    }

    /// Looks for a body that this pair leaves over, and that the `step` from the frame before has followed.
    pub fn hidden_in(&self, step: &PairResult) -> Option<Rivalry> {
        if self.gap_frames > HIDDEN_FRAMES {
            return None;
        }
        let mut is_inlier = vec![false; self.keypoints[0].len()];
        step.matches().iter().for_each(|own| is_inlier[usize::from(own.source)] = own.inlier != 0);
        let best = self.result.rigid.target_from_source;
        let (fitting, mut others) = self.split(&best, self.result.matches());
        others.retain(|found| is_inlier[usize::from(found.source)]);
        if (others.len() as f32) < HIDDEN_SHARE * step.rigid.inliers as f32 {
            return None;
        }
        let (body, its_own) = self.fit(others)?;
        // Such steps would explain it. They would not if it rests and its matches have slipped.
        let steps = std::iter::repeat_n(step.rigid.target_from_source.to_pose(), self.gap_frames);
        let by_steps = steps.reduce(|total, step| total * step)?.into();
        let [steps_rad, best_rad] =
            [&by_steps, &best].map(|motion| self.median_miss_rad(motion, &its_own));
        let is_followed = steps_rad? < FOLLOWED_SHARE * best_rad?;
        is_followed.then(|| self.decide((body, &its_own), (best, &fitting)))?
    }

    /// Looks for the motion that has the rotation of the `gyro`, if the pair's own does not. That is the
    /// room's, however little of the view it fills.
    pub fn by_gyro(&self, gyro: &UnitQuaternion<f64>) -> Option<Rivalry> {
        let miss_rad = |motion: &Rigid| motion.to_pose().rotation.angle_to(gyro) as f32;
        let best = self.result.rigid.target_from_source;
        if miss_rad(&best) < self.verifier.gate_across_rad() + MOTION_SHARE * gyro.angle() as f32 {
            return None;
        }
        let all = &self.result.all_matches();
        let (fitting, others) = self.split(&best, all);
        let (rival, its_own) = self.fit(others).filter(|_| !fitting.is_empty())?;
        (miss_rad(&rival) < GYRO_SHARE * miss_rad(&best))
            .then(|| self.rivalry(self.body(best, &fitting), self.body(rival, &its_own)))
    }

    /// Looks for two motions that the pair's has mixed.
    pub fn among_the_inliers(mut self) -> Option<Rivalry> {
        let best = self.result.rigid.target_from_source;
        let (inliers, _) = self.split(&best, self.result.matches());
        let median_rad = self.median_miss_rad(&best, &inliers)?;
        let Verifier { settings, noise, grids } = &mut self.verifier;
        let narrow_rad = CLOSE_GATE_MEDIANS * median_rad - noise.keypoint_px / grids.full.fx;
        settings.gate_across_rad = settings.gate_across_rad.min(narrow_rad.max(0.0));

        let all = self.result.matches();
        let beside = |motion: &Rigid| Some(self.fit(self.split(motion, all).1)?.0);
        let judge = |near: Rigid, room: Rigid| {
            let (of_room, _) = self.split(&room, all);
            let (own, _) = self.split(&near, &self.split(&room, &inliers).1);
            self.decide((near, &own), (room, &of_room))
        };
        let (first, _) = self.fit(all.to_vec())?;
        let second = beside(&first);
        second.and_then(|second| judge(first, second).or_else(|| judge(second, first))).or_else(
            || {
                let room = self.fit_far_end(all)?;
                judge(beside(&room)?, room)
            },
        )
    }

    /// The motion of the farthest matches, if it fits them clearly better than the pair's does. Alone
    /// they tell a translation poorly, so otherwise a still room's near part would seem to move.
    fn fit_far_end(&self, matches: &[Match]) -> Option<Rigid> {
        if self.gap_frames > SHORT_GAP_FRAMES {
            return None;
        }
        let depth_m = |found: &Match| self.ends(found)[0].depth_m;
        let from_m = FAR_END_SHARE * quantile(matches.iter().map(depth_m), FAR_QUANTILE)?;
        let far = Vec::from_iter(matches.iter().filter(|found| depth_m(found) >= from_m).copied());
        let (motion, _) = self.fit(far.clone())?;
        let [own_rad, best_rad] = [&motion, &self.result.rigid.target_from_source]
            .map(|motion| self.median_miss_rad(motion, &far));
        let is_small = displacement_m(&motion.to_pose()) < FAR_END_MOTION_M;
        (is_small && best_rad? > CLEARLY_BETTER * own_rad?).then_some(motion)
    }

    fn decide(&self, winner: (Rigid, &[Match]), rival: (Rigid, &[Match])) -> Option<Rivalry> {
        self.judge(winner, rival).filter(|own| own.is_decided)
    }

    /// Each side is a motion with its matches.
    fn judge(&self, winner: (Rigid, &[Match]), rival: (Rigid, &[Match])) -> Option<Rivalry> {
        let is_resting = self.is_resting(winner.1)?;
        let motion_rad = (displacement_m(&rival.0.to_pose()) / LEVER_ARM_M) as f32;
        let slack_rad = if is_resting { 0.0 } else { MOTION_SHARE * motion_rad };
        let miss_rad = self.median_miss_rad(&rival.0, winner.1)?;
        let sides = [winner, rival];
        let [winner, rival] = sides.map(|(motion, matches)| self.body(motion, matches));
        let has = |[farther, roomier]: [f32; 2]| {
            rival.far_m() >= farther * winner.far_m()
                && rival.far_m() * rival.width() >= roomier * winner.far_m() * winner.width()
        };
        let is_beyond = has(if is_resting { AGAINST_RESTING } else { AGAINST_MOVING });
        let is_around = !is_resting && !is_beyond && has(SURROUNDING) && rival.flanks(&winner);
        let is_decided =
            (is_resting || rival.width() >= winner.width()) && (is_beyond || is_around);
        let may_be_room = is_decided || has(CONTESTING) && !winner.flanks(&rival);
        let is_distinct = miss_rad > DISTINCT_GATES * self.verifier.gate_across_rad() + slack_rad;
        (may_be_room && is_distinct && (is_resting || !self.is_skew(sides))).then(|| Rivalry {
            is_around,
            is_decided,
            ..self.rivalry(winner, rival)
        })
    }

    /// Whether a rolling shutter has split one body into these two.
    fn is_skew(&self, sides @ [_, (rival, _)]: [(Rigid, &[Match]); 2]) -> bool {
        let median_rad =
            |(motion, matches): &(Rigid, &[Match])| self.median_miss_rad(motion, matches);
        let apart_rad: Option<f32> = sides.iter().map(median_rad).sum();
        let ends = sides.map(|(_, matches)| matches.iter().map(|found| self.ends(found)).collect());
        let joint_rad = joint_miss_rad(&self.verifier.grids.full, &rival, ends);
        joint_rad.zip(apart_rad).is_some_and(|(joint, apart)| joint < SKEW_SHARE * apart)
    }

    /// The two bodies, and whatever else moves in front of the `rival`.
    pub fn rivalry(&self, winner: Body, rival: Body) -> Rivalry {
        let apart_rad = DISTINCT_GATES * self.verifier.gate_across_rad();
        let mut rest = self.result.all_matches();
        let mut misses_rad = self.misses_rad(&rival.target_from_source, &rest);
        rest.retain(|_| misses_rad.next() > Some(apart_rad));
        let bodies = std::iter::from_fn(|| {
            let (motion, _) = self.fit(rest.clone())?;
            let own;
            (own, rest) = self.split(&motion, &rest);
            Some(self.body(motion, &own))
        });
        let [farther, _] = AGAINST_MOVING;
        let is_in_front =
            |body: &Body| !body.keypoints.is_empty() && farther * body.far_m() <= rival.far_m();
        let others = bodies.take(MAX_OTHERS).filter(is_in_front).collect();
        Rivalry { winner, rival, others, is_around: false, is_decided: true }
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
    fn split(&self, motion: &Rigid, matches: &[Match]) -> (Vec<Match>, Vec<Match>) {
        let gate_rad = self.verifier.gate_across_rad();
        let mut sides = [(); 2].map(|()| Vec::with_capacity(matches.len()));
        for (found, miss_rad) in matches.iter().zip(self.misses_rad(motion, matches)) {
            sides[usize::from(miss_rad < gate_rad)].push(*found);
        }
        let [others, fitting] = sides;
        (fitting, others)
    }

    fn body(&self, target_from_source: Rigid, matches: &[Match]) -> Body {
        let keypoints = matches.iter().map(|found| *self.ends(found)[0]).collect();
        Body { target_from_source, keypoints }
    }

    fn misses_rad(&self, motion: &Rigid, matches: &[Match]) -> impl Iterator<Item = f32> + use<> {
        self.verifier.misses(motion, self.keypoints, matches).into_iter().map(|own| own.across_rad)
    }

    fn median_miss_rad(&self, motion: &Rigid, matches: &[Match]) -> Option<f32> {
        quantile(self.misses_rad(motion, matches), 0.5)
    }

    fn ends(&self, found: &Match) -> [&Keypoint; 2] {
        [
            &self.keypoints[0][usize::from(found.source)],
            &self.keypoints[1][usize::from(found.target)],
        ]
    }

    fn fewest(&self) -> usize {
        fewest_matches(&self.verifier)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::geometry::Vec3;
    use crate::synth::Scene;
    use crate::vision::{device::Cpu, testing::Rig};
    use bytemuck::Zeroable;

    /// How many keypoints a body has, their left edge and width, their depth, and how far they have moved.
    type Part = (usize, [f32; 2], f32, f32);

    /// The keypoints of a camera at rest, and their pair, in which those after the `unmasked` are masked.
    fn pair_of(
        verifier: &Verifier,
        parts: &[Part],
        unmasked: u32,
    ) -> ([Vec<Keypoint>; 2], PairResult) {
        let camera = verifier.grids.full;
        let [mut source, mut target] = [Vec::new(), Vec::new()];
        for &(count, [left, width], depth_m, step_m) in parts {
            for at in 0..count {
                let spread = |step: f32| (at as f32 * step).fract();
                let (x, y) = (left + width * spread(0.618), 120.0 + 240.0 * spread(0.414));
                let own = Keypoint { x, y, depth_m: depth_m + 0.1 * spread(0.732), scale_px: 2.0 };
                let [x, y] = camera.project(own.point(&camera) + Vec3::x() * step_m);
                source.push(own);
                target.push(Keypoint {
                    x: x + spread(0.236) - 0.5,
                    y: y + spread(0.162) - 0.5,
                    ..own
                });
            }
        }
        let raw = source.len() as u32;
        let mut result = PairResult { raw, unmasked, sorted: unmasked, ..Zeroable::zeroed() };
        (0..).zip(&mut result.slots).for_each(|(at, own)| (own.source, own.target) = (at, at));
        let matches = &mut result.slots[..unmasked as usize];
        result.rigid = fit_rigid(verifier, [&source, &target], |_| 0.0, matches).unwrap();
        ([source, target], result)
    }

    fn moved_m(motion: &Rigid) -> f64 {
        displacement_m(&motion.to_pose())
    }

    /// A wall, a chair, and a walker with more keypoints than the chair, who has come so far.
    fn room_and_walker(walked_m: f32) -> [Part; 3] {
        [
            (90, [60.0, 420.0], 3.3, 0.0),
            (8, [20.0, 80.0], 2.2, 0.0),
            (70, [220.0, 80.0], 1.7, walked_m),
        ]
    }

    #[test]
    fn a_walker_that_one_motion_fits_with_the_wall_is_told_from_it_and_nobody_is_unmasked() {
        let verifier = Rig::new(&Cpu, Scene::room()).setup.verifier();
        let masked_already = (40, [480.0, 120.0], 1.0, -0.04);
        let parts = [&room_and_walker(0.025)[..], &[masked_already]].concat();
        let ([source, target], result) = &pair_of(&verifier, &parts, 168);
        assert!(moved_m(&result.rigid.target_from_source) > 0.02);

        let keypoints = [&source[..], target];
        let contest = Contest { verifier, keypoints, result, gap_frames: 1 };
        let Rivalry { winner, rival, others, .. } = contest.among_the_inliers().unwrap();
        assert!(moved_m(&rival.target_from_source) < 0.005);
        assert!((1.7..1.8).contains(&winner.far_m()));
        assert!(others.iter().any(|body| body.keypoints.len() == 40 && body.far_m() < 1.1));
    }

    #[test]
    fn a_walker_that_an_older_frame_shows_is_found_only_if_the_last_step_has_followed_it() {
        let verifier = Rig::new(&Cpu, Scene::room()).setup.verifier();
        let step = |walked_m| pair_of(&verifier, &room_and_walker(walked_m), 168).1;
        let ([source, target], result) = &pair_of(&verifier, &room_and_walker(0.2), 168);
        assert!(moved_m(&result.rigid.target_from_source) < 0.005);

        let keypoints = [&source[..], target];
        let contest = Contest { verifier, keypoints, result, gap_frames: 8 };
        let Rivalry { winner, rival, .. } = contest.hidden_in(&step(0.025)).unwrap();
        assert!(moved_m(&rival.target_from_source) < 0.005 && winner.keypoints.len() > 60);
        assert!(contest.hidden_in(&step(0.3)).is_none());
        assert!(contest.hidden_in(&step(0.0)).is_none(), "it is at rest again");
    }
}
