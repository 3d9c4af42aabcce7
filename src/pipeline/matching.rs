//! The match stage: masks what probably moves, then matches against recent frames and keyframes.
//!
//! It sees the map as it was some frames ago, and bridges the gap with its own ring of recent
//! frames and its own estimates of the steps between them.

use super::candidates::Candidates;
use super::follow::{Followed, Follower};
use super::messages::{
    Feedback, KeyChange, Matched, Pair, Prepared, Shared, Step, correspondences, inliers, seen_from,
};
use super::{FlowUse, PairReport, Settings, Setup, TrackingSettings};
use crate::geometry::{Pose, exp, log};
use crate::map::FrameId;
use crate::vision::align::{Align, Alignment, Problem};
use crate::vision::backend::Methods;
use crate::vision::device::Result;
use crate::vision::flow::Flow;
use crate::vision::frame::{FrameView, Grids, Mask};
use crate::vision::matching::{MatchPairs, PairResult};
use crate::vision::motion::{Evidence, FindMotion};
use crate::vision::pool::Pool;
use crate::vision::{Filter, VerifySettings};
use crossbeam::channel::Receiver;
use nalgebra::Vector6;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

/// The longest gap across which the camera is assumed to keep its speed.
const MAX_COAST_S: f64 = 0.2;
/// Over a shorter one, a step says nothing of the speed.
pub(super) const MIN_GAP_S: f64 = 0.004;
/// A fast turn misplaces the witnesses taken during it too, so it is remembered for about this long.
const TURN_MEMORY_S: f64 = 1.0;

impl TrackingSettings {
    /// Enough that a new keyframe is in the ring until the match stage learns of it.
    pub(super) fn recent_frames(&self) -> usize {
        (self.lag_frames - 1).max(2)
    }

    pub(super) fn most_pairs(&self) -> usize {
        self.recent_frames() + self.most_chosen()
    }

    /// Whether an alignment of pixels alone, without verified matches, is to be believed.
    pub(super) fn believes_dense(&self, alignment: &Alignment, grids: &Grids) -> bool {
        let overlapping = alignment.overlapping_pixels() as f64;
        overlapping > self.min_dense_overlap * grids.dense.size().area() as f64
            && alignment.fitting_pixels() as f64 >= self.min_dense_fit * overlapping
    }
}

pub(super) struct MatchStage<M: Methods> {
    settings: Settings,
    grids: Grids,
    matcher: M::Matcher,
    aligner: M::Aligner,
    motion: M::Motion,
    follower: Follower<M>,
    masks: Pool<Mask<M>>,
    candidates: Candidates<M>,
    inbox: Receiver<Feedback<M>>,
    /// Whether to wait for the feedback of one exact frame, as repeating needs.
    exact: bool,
    feedback: Option<Feedback<M>>,
    /// Newest first.
    recent: VecDeque<Shared<M>>,
    /// Each `previous_from_frame` since the feedback's frame, oldest first.
    steps: VecDeque<(FrameId, Pose)>,
    /// The camera's twist in a second.
    velocity: Vector6<f64>,
    angular_speed_rad_per_s: f32,
}

impl<M: Methods> MatchStage<M> {
    pub fn new(setup: &Setup<M>, inbox: Receiver<Feedback<M>>, exact: bool) -> Result<Self> {
        let tracking = &setup.settings.tracking;
        Ok(Self {
            settings: setup.settings.clone(),
            grids: setup.layout.grids,
            matcher: setup.matcher(tracking.most_pairs().max(tracking.most_searched()))?,
            aligner: setup.aligner(1)?,
            motion: setup.motion()?,
            follower: Follower::new(setup),
            masks: setup.pool(10, Mask::zeroed)?,
            candidates: Candidates::new(),
            inbox,
            exact,
            feedback: None,
            recent: VecDeque::new(),
            steps: VecDeque::new(),
            velocity: Vector6::zeros(),
            angular_speed_rad_per_s: 0.0,
        })
    }

    /// Takes in the keyframes of a saved map, so that the first frame can be found among them.
    pub fn begin_with(&mut self, keyframes: Vec<KeyChange<M>>) {
        self.candidates.update(keyframes);
    }

    /// Goes on with other settings.
    pub fn retune(&mut self, setup: &Setup<M>) -> Result<()> {
        let old = std::mem::replace(self, Self::new(setup, self.inbox.clone(), self.exact)?);
        self.candidates = old.candidates;
        (self.feedback, self.recent, self.steps) = (old.feedback, old.recent, old.steps);
        (self.velocity, self.angular_speed_rad_per_s) = (old.velocity, old.angular_speed_rad_per_s);
        Ok(())
    }

    pub fn run(&mut self, mut prepared: Prepared<M>) -> Result<Matched<M>> {
        self.receive_feedback();
        let began = Instant::now();
        let gap_s = self
            .recent
            .front()
            .map_or(0.0, |previous| prepared.label.stamp.seconds_since(previous.label.stamp));
        let coasted = exp(&(self.velocity * gap_s.min(MAX_COAST_S)));
        let latest_from_frame =
            self.steps.iter().fold(Pose::identity(), |so_far, (_, step)| so_far * step) * coasted;
        let predicted = self.feedback.as_ref().and_then(|feedback| feedback.place);
        let predicted = predicted.map(|place| place.moved(&latest_from_frame));

        let mut mask = self.masks.take()?;
        let witnesses = self
            .feedback
            .as_ref()
            .map(|feedback| seen_from(&feedback.witnesses, prepared.label.stamp, predicted))
            .unwrap_or_default();
        let carried = self
            .feedback
            .as_ref()
            .map(|feedback| feedback.latest.earlier(prepared.label.stamp, latest_from_frame));
        let evidence = Evidence {
            references: &witnesses,
            carried,
            flow: None,
            angular_speed_rad_per_s: self.angular_speed_rad_per_s,
        };
        let chosen = self.motion.run_beside(&prepared.frame, &evidence, &mut mask, || {
            let measured = self.feedback.as_ref().is_some_and(|feedback| feedback.measured);
            let (tracking, frame) = (&self.settings.tracking, &prepared.frame);
            self.candidates.choose(tracking, &mut self.matcher, frame, predicted, measured)
        })?;
        let source =
            Shared { label: prepared.label, frame: prepared.frame.clone(), mask: Arc::new(mask) };

        let mut pairs = self.match_pairs(&source, &chosen)?;
        let optical_flow = self.follow(&source, pairs.first_mut())?;
        let measured = self.measure_step(source.view(), &pairs, coasted)?;
        if let Some(step) = measured.filter(|_| gap_s >= MIN_GAP_S) {
            self.velocity = log(&step) / gap_s;
        }
        let fading = self.angular_speed_rad_per_s * (-gap_s / TURN_MEMORY_S).exp() as f32;
        self.angular_speed_rad_per_s = fading.max(self.velocity.fixed_rows::<3>(3).norm() as f32);
        let step = Step {
            previous_from_frame: measured.unwrap_or(coasted),
            measured: measured.is_some(),
            angular_speed_rad_per_s: self.angular_speed_rad_per_s,
        };
        // Pixels may leave a direction free, in which an undamped speed would feed on itself.
        if pairs.first().is_none_or(|pair| pair.target_from_source.is_none()) {
            self.velocity *= 0.8;
        }
        self.steps.push_back((prepared.label.id, step.previous_from_frame));
        self.recent.push_front(source.clone());
        self.recent.truncate(self.settings.tracking.recent_frames());
        prepared.times.matching = began.elapsed();
        Ok(Matched { prepared, source, pairs, step, flow: None, optical_flow })
    }

    /// If the accumulate stage has gone, this one learns so when it passes the frame on.
    fn receive_feedback(&mut self) {
        let is_due = self.steps.len() >= self.settings.tracking.lag_frames;
        let awaited = (self.exact && is_due).then(|| self.inbox.recv().ok()).flatten();
        let arrived = (!self.exact).then(|| self.inbox.try_iter()).into_iter().flatten();
        for mut news in awaited.into_iter().chain(arrived) {
            self.candidates.update(news.keyframes.drain(..));
            self.steps.retain(|&(frame, _)| frame > news.latest.label.id);
            self.feedback = Some(news);
        }
    }

    /// The pair with the previous frame comes first, and those with the `chosen` keyframes last.
    fn match_pairs(&mut self, source: &Shared<M>, chosen: &[Shared<M>]) -> Result<Vec<Pair<M>>> {
        let is_new =
            |key: &&Shared<M>| self.recent.iter().all(|recent| recent.label.id != key.label.id);
        let targets: Vec<&Shared<M>> =
            self.recent.iter().chain(chosen.iter().filter(is_new)).collect();
        let views: Vec<_> = targets.iter().map(|target| target.view()).collect();
        let results = self.matcher.run(source.view(), &views)?;
        let pairs = targets.into_iter().zip(results);
        Ok(pairs.map(|(target, result)| judged(target, result, &self.settings.verify)).collect())
    }

    /// Replaces the pair with the previous frame by one from optical flow, if it had too few
    /// matches and the other passes the same filters.
    fn follow(
        &mut self,
        source: &Shared<M>,
        pair: Option<&mut Pair<M>>,
    ) -> Result<Option<(Flow, FlowUse)>> {
        let Settings { tracking, verify, .. } = &self.settings;
        let has_few = |pair: &&mut Pair<M>| {
            pair.report.rigid < tracking.flow_below_inliers
                || pair.report.rejection.is_some_and(|rejection| rejection.filter <= Filter::Area)
        };
        let Some(pair) = pair.filter(|pair| tracking.flow_matches && has_few(pair)) else {
            return Ok(None);
        };
        let Some(Followed { flow, result, points }) =
            self.follower.matches(source, &pair.target)?
        else {
            return Ok(None);
        };
        let min_inliers = verify.min_inliers.max(tracking.min_flow_inliers);
        let mut other = judged(&pair.target, &result, &VerifySettings { min_inliers, ..*verify });
        let passed = other.target_from_source.is_some();
        if passed {
            (other.report.by_flow, other.followed) = (true, Some(points));
            *pair = other;
        }
        Ok(Some((flow, FlowUse { matches: Some(passed), is_seed: false })))
    }

    /// From the matches with the previous frame, or else from the pixels.
    fn measure_step(
        &mut self,
        source: FrameView<'_, M>,
        pairs: &[Pair<M>],
        coasted: Pose,
    ) -> Result<Option<Pose>> {
        let tracking = &self.settings.tracking;
        let Some(pair) =
            pairs.first().filter(|pair| pair.target_from_source.is_some() || tracking.dense)
        else {
            return Ok(None);
        };
        let verified = pair.target_from_source.is_some();
        let [own, other] = pair.points(source.frame);
        let problem = Problem {
            target: pair.target.view(),
            target_from_source: pair.target_from_source.unwrap_or(coasted),
            correspondences: &correspondences(
                if verified { &pair.inliers } else { &[] },
                own,
                other,
            ),
            dense: if verified { 0.0 } else { 1.0 },
        };
        let alignment = &self.aligner.run(source, &[problem])?[0];
        let measured = verified || tracking.believes_dense(alignment, &self.grids);
        Ok(measured.then(|| alignment.target_from_source()))
    }
}

fn judged<M: Methods>(target: &Shared<M>, result: &PairResult, verify: &VerifySettings) -> Pair<M> {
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
    Pair {
        target: target.clone(),
        report,
        target_from_source: rejection.is_none().then(|| result.rigid.target_from_source.to_pose()),
        inliers: inliers(result),
        result: Box::new(*result),
        followed: None,
        followed_odds: Vec::new(),
    }
}
