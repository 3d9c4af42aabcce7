//! Data association: a frame is matched with recent frames and keyframes, and each pair is verified.
//!
//! It knows the map only from [`Feedback`], which may be some frames old. It bridges that gap with
//! its own recent frames and the steps between them.

use super::flow_matching::{FlowMatcher, FlowMatches, MIN_FLOW_INLIERS};
use super::frames::{Feedback, MatchedFrame, PreparedFrame};
use super::moving_mask::free_space_evidence;
use super::pair::{Pair, correspondences};
use super::prediction::MotionModel;
use super::setup::{AlgorithmSettings, Setup};
use super::state::FlowUse;
use crate::geometry::{CameraMotion, Pose};
use crate::loop_closure::{KeyframeIndex, MAX_SCORED};
use crate::map::{FrameLabel, KeyframeUpdate, MaskedFrame};
use crate::vision::align::{Align, Problem};
use crate::vision::backend::Methods;
use crate::vision::correction::{Correct, Correction};
use crate::vision::device::Result;
use crate::vision::flow::Flow;
use crate::vision::frame::{Frame, Grids, Mask};
use crate::vision::matching::MatchPairs;
use crate::vision::motion::{Evidence, FindMotion};
use crate::vision::pool::{Pool, Pooled};
use crate::vision::{Filter, VerifySettings};
use std::collections::VecDeque;
use std::sync::Arc;

/// A pair with fewer inliers than this gives a poor pose, so optical flow is asked for more.
const FLOW_BELOW_INLIERS: usize = 15;

/// The parts that are made anew when the settings change.
struct Matchers<M: Methods> {
    keypoints: M::Matcher,
    flow: FlowMatcher<M>,
    aligner: M::Aligner,
    motion: M::Motion,
    corrector: M::Corrector,
}

impl<M: Methods> Matchers<M> {
    fn new(setup: &Setup<M>) -> Result<Self> {
        let tracking = &setup.settings.tracking;
        let capacity = tracking.max_pairs().max(MAX_SCORED);
        Ok(Self {
            keypoints: setup.matcher(capacity)?,
            flow: FlowMatcher::new(setup),
            aligner: setup.aligner(1)?,
            motion: setup.motion()?,
            corrector: Correct::new(&setup.device, &setup.layout)?,
        })
    }
}

pub(crate) struct Associator<M: Methods> {
    settings: AlgorithmSettings,
    grids: Grids,
    matchers: Matchers<M>,
    frames: Pool<Frame<M>>,
    masks: Pool<Mask<M>>,
    keyframes: KeyframeIndex<M>,
    feedback: Option<Feedback<M>>,
    /// Newest first.
    recent: VecDeque<MaskedFrame<M>>,
    motion_model: MotionModel,
}

impl<M: Methods> Associator<M> {
    /// `loaded` are the keyframes of a saved map, among which the first frame can then be found.
    pub fn new(setup: &Setup<M>, loaded: Vec<KeyframeUpdate<M>>) -> Result<Self> {
        let mut keyframes = KeyframeIndex::new(&setup.device)?;
        keyframes.update(loaded)?;
        Ok(Self {
            settings: setup.settings.clone(),
            grids: setup.layout.grids,
            matchers: Matchers::new(setup)?,
            frames: setup.pool(10, Frame::zeroed)?,
            masks: setup.pool(10, Mask::zeroed)?,
            keyframes,
            feedback: None,
            recent: VecDeque::new(),
            motion_model: MotionModel::default(),
        })
    }

    /// Goes on with other settings.
    pub fn reconfigure(&mut self, setup: &Setup<M>) -> Result<()> {
        self.settings = setup.settings.clone();
        self.matchers = Matchers::new(setup)?;
        Ok(())
    }

    /// How many frames have been associated since the one whose feedback came last.
    pub fn frames_without_feedback(&self) -> usize {
        self.motion_model.frames_without_feedback()
    }

    /// Every frame's feedback must be given, in order.
    pub fn take_feedback(&mut self, mut feedback: Feedback<M>) -> Result<()> {
        self.keyframes.update(feedback.keyframes.drain(..))?;
        self.motion_model.forget_until(feedback.frame.label.id);
        self.feedback = Some(feedback);
        Ok(())
    }

    pub fn associate(&mut self, prepared: PreparedFrame<M>) -> Result<MatchedFrame<M>> {
        let label = prepared.label;
        let previous = self.recent.front();
        let gap_s = previous.map_or(0.0, |frame| label.stamp.seconds_since(frame.label.stamp));
        let predicted_step = self.motion_model.predict_step(gap_s);

        let frame = self.correct_roughly(&prepared)?;
        let (source, keyframes) = self.mask_and_choose_keyframes(label, &frame, &predicted_step)?;
        let mut pairs = self.match_and_verify(&source, &keyframes)?;
        let optical_flow = self.fall_back_on_optical_flow(&source, pairs.first_mut())?;
        let measured_step = self.measure_step(&source, pairs.first(), predicted_step)?;

        let is_verified = pairs.first().is_some_and(|pair| pair.target_from_source.is_some());
        let step = self.motion_model.update(label.id, gap_s, measured_step, is_verified);
        self.recent.push_front(source.clone());
        self.recent.truncate(self.settings.tracking.recent_frames());
        Ok(MatchedFrame { prepared, source, pairs, step, scene_flow: None, optical_flow })
    }

    /// Corrects the frame as the keyframes are, but for its motion, which is yet to be measured.
    fn correct_roughly(&mut self, prepared: &PreparedFrame<M>) -> Result<Arc<Pooled<Frame<M>>>> {
        let model = self.feedback.as_ref().map(|feedback| &feedback.sensor_model);
        let Some(model) = model.filter(|model| model.bends_at_rest()) else {
            return Ok(prepared.frame.clone());
        };
        let correction = Correction::new(model, &CameraMotion::default());
        let mut frame = self.frames.take()?;
        self.matchers.corrector.run(
            &prepared.frame,
            &prepared.pyramid,
            &correction,
            &mut frame,
            || (),
        )?;
        Ok(Arc::new(frame))
    }

    /// Makes a preliminary mask from the predicted pose. The keyframes are chosen meanwhile, since
    /// a GPU can do both at once.
    fn mask_and_choose_keyframes(
        &mut self,
        label: FrameLabel,
        frame: &Arc<Pooled<Frame<M>>>,
        predicted_step: &Pose,
    ) -> Result<(MaskedFrame<M>, Vec<MaskedFrame<M>>)> {
        let feedback = self.feedback.as_ref();
        let feedback_from_frame = self.motion_model.feedback_from_previous() * predicted_step;
        let feedback_pose = feedback.and_then(|feedback| feedback.pose);
        let predicted = feedback_pose.map(|pose| pose.compose(&feedback_from_frame));

        let references = feedback.map_or(&[][..], |feedback| &feedback.reference_frames);
        let evidence = Evidence {
            references: &free_space_evidence(references, label.stamp, predicted),
            carried: feedback
                .map(|feedback| feedback.frame.as_earlier(label.stamp, feedback_from_frame)),
            flow: None,
            angular_speed_rad_per_s: self.motion_model.angular_speed_rad_per_s(),
        };
        let limits = self.settings.tracking.search_limits();
        let is_tracking = feedback.is_some_and(|feedback| feedback.is_measured);
        let Matchers { keypoints: matcher, motion, .. } = &mut self.matchers;
        let mut mask = self.masks.take()?;
        let keyframes = motion.run_beside(frame, &evidence, &mut mask, || {
            self.keyframes.candidates(&limits, matcher, frame, predicted, is_tracking)
        })?;
        Ok((MaskedFrame { label, frame: frame.clone(), mask: Arc::new(mask) }, keyframes))
    }

    /// SIFT matching, sorting, RANSAC and dense verify, against the recent frames and then `keyframes`.
    fn match_and_verify(
        &mut self,
        source: &MaskedFrame<M>,
        keyframes: &[MaskedFrame<M>],
    ) -> Result<Vec<Pair<M>>> {
        let is_not_recent = |keyframe: &&MaskedFrame<M>| {
            self.recent.iter().all(|recent| recent.label.id != keyframe.label.id)
        };
        let targets: Vec<&MaskedFrame<M>> =
            self.recent.iter().chain(keyframes.iter().filter(is_not_recent)).collect();
        let views: Vec<_> = targets.iter().map(|target| target.view()).collect();
        let results = self.matchers.keypoints.run(source.view(), &views)?;
        let verify = &self.settings.verify;
        let pairs = targets.into_iter().zip(results);
        Ok(pairs.map(|(target, result)| Pair::verified(target, result, verify)).collect())
    }

    /// Replaces the pair with the previous frame by one from optical flow, if it had too few
    /// matches and the other passes the same filters.
    fn fall_back_on_optical_flow(
        &mut self,
        source: &MaskedFrame<M>,
        pair: Option<&mut Pair<M>>,
    ) -> Result<Option<(Flow, FlowUse)>> {
        let AlgorithmSettings { tracking, verify, .. } = &self.settings;
        let Some(pair) = pair else { return Ok(None) };
        let has_few_matches = pair.report.rigid < FLOW_BELOW_INLIERS
            || pair.report.rejection.is_some_and(|rejection| rejection.filter <= Filter::Area);
        if !(tracking.flow_matches && has_few_matches) {
            return Ok(None);
        }
        let Some(FlowMatches { flow, result, points }) =
            self.matchers.flow.matches(source, &pair.target)?
        else {
            return Ok(None);
        };
        let min_inliers = verify.min_inliers.max(MIN_FLOW_INLIERS);
        let by_flow =
            Pair::verified(&pair.target, &result, &VerifySettings { min_inliers, ..*verify });
        let has_passed = by_flow.target_from_source.is_some();
        if has_passed {
            *pair = by_flow;
            pair.report.by_flow = true;
            pair.flow_points = Some(points);
        }
        Ok(Some((flow, FlowUse { matches: Some(has_passed), is_seed: false })))
    }

    /// Measures `previous_from_frame` from the verified matches of `pair`, or else by dense ICP.
    fn measure_step(
        &mut self,
        source: &MaskedFrame<M>,
        pair: Option<&Pair<M>>,
        predicted_step: Pose,
    ) -> Result<Option<Pose>> {
        let tracking = &self.settings.tracking;
        let Some(pair) = pair else { return Ok(None) };
        let is_verified = pair.target_from_source.is_some();
        if !is_verified && !tracking.dense {
            return Ok(None);
        }
        let [in_source, in_target] = pair.points(&source.frame);
        let matches = if is_verified { &pair.inliers[..] } else { &[] };
        let problem = Problem {
            target: pair.target.view(),
            target_from_source: pair.target_from_source.unwrap_or(predicted_step),
            correspondences: &correspondences(matches, in_source, in_target),
            dense: if is_verified { 0.0 } else { 1.0 },
            depth_noise: self.settings.noise.depth(),
        };
        let alignment = &self.matchers.aligner.run(source.view(), &[problem])?[0];
        let is_measured = is_verified || alignment.holds_without_matches(&self.grids);
        Ok(is_measured.then(|| alignment.target_from_source()))
    }
}
