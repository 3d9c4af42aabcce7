//! Data association: a frame is matched with recent frames and keyframes, and each pair is verified.
//!
//! It knows the map only from [`Feedback`], which may be some frames old. It bridges that gap with
//! its own recent frames and the steps between them.

mod noise_gauge;
mod room;
mod step;
mod workload;

use super::frames::{Feedback, Flows, Known, MatchedFrame, PreparedFrame, Step};
use super::health::FrameQuality;
use super::known_odds::KnownOdds;
use super::pair::Pair;
use super::prediction::MotionModel;
use super::refocus::{missing_zoom, refocus};
use super::setup::{AlgorithmSettings, Setup};
use crate::geometry::{CameraMotion, Pose};
use crate::loop_closure::KeyframeIndex;
use crate::map::{FrameId, KeyframeUpdate, MapPose, MaskedFrame};
use crate::tracking::matching::pair_matching::{PairMatcher, judge_pairs};
use crate::tracking::moving::moving_mask::free_space_evidence;
use crate::tracking::room::cover::Cover;
use crate::tracking::room::fixed_parts::FixedParts;
use crate::tracking::room::takeover::Takeover;
use crate::tracking::room::vigilance::{Look, Vigilance};
use crate::vision::align;
use crate::vision::backend::Methods;
use crate::vision::correction::{Correct, Correction};
use crate::vision::device::Result;
use crate::vision::frame::{Frame, FrameView, Mask};
use crate::vision::matching::MatchPairs;
use crate::vision::motion::{Evidence, FindMotion};
use crate::vision::pool::{Pool, Pooled};
use bytemuck::Zeroable;
use noise_gauge::NoiseGauge;
use std::collections::VecDeque;
use std::sync::Arc;
use workload::{Targets, Workload};

/// Over a longer gap than this, a predicted pose is too rough to test free space from.
const MAX_MASKING_GAP_S: f64 = 0.12;
/// A gap is a stall only if it is over this many times the gap before it.
const STALL_GAPS: f64 = 3.0;
/// A tracked frame outside the first segment looks for its shape there once in so many frames.
const SHAPE_INTERVAL_FRAMES: usize = 3;

/// The parts that are made anew when the settings change.
struct Matchers<M: Methods> {
    pairs: PairMatcher<M>,
    aligner: M::Aligner,
    align_model: align::Model,
    motion: M::Motion,
    corrector: M::Corrector,
}

impl<M: Methods> Matchers<M> {
    fn new(setup: &Setup<M>) -> Result<Self> {
        // Correcting, masking and matching a frame share one wait for the device.
        let in_order = &setup.in_order()?;
        Ok(Self {
            pairs: PairMatcher::new(setup, in_order)?,
            aligner: setup.aligner(1)?,
            align_model: setup.align_model(),
            motion: in_order.motion()?,
            corrector: Correct::new(&in_order.device, &setup.layout)?,
        })
    }
}

/// What is kept of a frame for the work that it need not wait for.
struct FollowUp<M: Methods> {
    /// The frame as it was captured.
    frame: Arc<Pooled<Frame<M>>>,
    step: Step,
    /// Its pairs, if they are to be looked at closely.
    close_look: Option<(Vec<Pair<M>>, Prediction)>,
}

/// Where a new frame is expected.
#[derive(Clone, Copy)]
struct Prediction {
    previous_from_frame: Pose,
    feedback_from_frame: Pose,
    pose: Option<MapPose>,
    /// Whether the pose of the latest feedback was measured.
    is_tracking: bool,
    /// The pose, if every step but the last was measured too, and that one is short. Tested from a
    /// pose that has coasted, a still room is all moving.
    sound: Option<MapPose>,
    /// Whether the frame comes too late for a prediction, and much later than frames have been coming.
    follows_stall: bool,
}

pub(crate) struct Associator<M: Methods> {
    /// Its noise of depth follows the gauge's.
    setup: Setup<M>,
    matchers: Matchers<M>,
    frames: Pool<Frame<M>>,
    masks: Pool<Mask<M>>,
    blank_mask: Arc<Pooled<Mask<M>>>,
    keyframes: KeyframeIndex<M>,
    feedback: Option<Feedback<M>>,
    /// Newest first.
    recent: VecDeque<MaskedFrame<M>>,
    motion_model: MotionModel,
    fixed_parts: FixedParts<M>,
    cover: Cover<M>,
    takeover: Takeover,
    vigilance: Vigilance,
    noise: NoiseGauge,
    /// The latest frame with a usurper, until its feedback has come.
    usurped: Option<FrameId>,
    workload: Workload,
    follow_up: Option<FollowUp<M>>,
}

impl<M: Methods> Associator<M> {
    /// `loaded` are the keyframes of a saved map, among which the first frame can then be found.
    pub fn new(setup: &Setup<M>, loaded: Vec<KeyframeUpdate<M>>) -> Result<Self> {
        let mut keyframes = KeyframeIndex::new(&setup.device, setup.layout.grids)?;
        keyframes.update(loaded)?;
        Ok(Self {
            setup: setup.clone(),
            matchers: Matchers::new(setup)?,
            frames: setup.pool(10, Frame::zeroed)?,
            masks: setup.pool(10, Mask::zeroed)?,
            blank_mask: Arc::new(Pooled::unpooled(Mask::zeroed(&setup.device, &setup.layout)?)),
            keyframes,
            feedback: None,
            recent: VecDeque::new(),
            motion_model: MotionModel::default(),
            fixed_parts: FixedParts::new(setup)?,
            cover: Cover::Absent,
            takeover: Takeover::default(),
            vigilance: Vigilance::default(),
            noise: NoiseGauge::new(setup.settings.noise.depth()),
            usurped: None,
            workload: Workload::default(),
            follow_up: None,
        })
    }

    /// Begins the search of the loaded keyframes around this `world_from_camera`, if there is one.
    pub fn look_near(&mut self, pose: Option<Pose>) {
        self.keyframes.look_near(pose);
    }

    /// Goes on with other settings.
    pub fn reconfigure(&mut self, setup: &Setup<M>) -> Result<()> {
        self.noise.restate(setup.settings.noise.depth());
        self.adopt(setup.clone())
    }

    fn adopt(&mut self, setup: Setup<M>) -> Result<()> {
        self.matchers = Matchers::new(&setup)?;
        self.fixed_parts.reconfigure(&setup);
        self.setup = setup;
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
        self.usurped = self.usurped.filter(|&id| id > feedback.frame.label.id);
        self.workload.count_mask(feedback.is_measured.then_some(feedback.moving_share));
        self.cover.take_feedback(&mut self.matchers.pairs.reader, &feedback)?;
        self.feedback = Some(feedback);
        Ok(())
    }

    pub fn associate(&mut self, prepared: PreparedFrame<M>) -> Result<MatchedFrame<M>> {
        self.follow_up()?;
        let assumed_noise = self.noise.assumed();
        if let Some(setup) = self.setup.assuming(assumed_noise) {
            self.adopt(setup)?;
        }
        self.refocus_recent()?;
        let label = prepared.label;
        let before = self.recent.front().map_or(label.stamp, |frame| frame.label.stamp);
        let gap_s = label.stamp.seconds_since(before);
        let navigation = self.feedback.as_ref().and_then(|feedback| feedback.navigation);
        self.motion_model.listen(&prepared.samples.imu, navigation, [before, label.stamp]);
        let prediction = self.predict(gap_s);
        let mut cover = self.find_cover((&prepared.frame, label.stamp))?;
        let known = cover.as_ref().map(|own| &own.odds);
        let (mut source, mut pairs) = self.correct_mask_and_match(&prepared, &prediction, known)?;
        self.watch_cover(&mut cover, &mut source, &mut pairs, &prediction)?;
        let is_look_due = self.vigilance.is_due_afterwards();
        let (mut pairs, usurper) =
            self.match_with_the_room(&mut source, pairs, &prediction, cover.is_some())?;
        let close_look = (is_look_due && usurper.is_none()).then(|| (pairs.clone(), prediction));
        let optical_flow =
            self.matchers.pairs.fall_back_on_optical_flow(&source, pairs.first_mut())?;
        // If there is a usurper, the steps so far have followed it.
        let inertia = self.motion_model.inertia(gap_s).filter(|_| usurper.is_none());
        let measured_step = self.measure_step(&source, pairs.first(), gap_s, inertia)?;

        let is_verified = pairs.first().is_some_and(|pair| pair.target_from_source.is_some());
        let step = self.motion_model.update(label.id, gap_s, measured_step, is_verified);
        let still = self.review_step(&source, pairs.first(), &step);
        self.look_for_second_fits(&source, &prediction, &step, &mut pairs)?;
        self.search_by_shape(&source, &step, &mut pairs)?;
        if let Some(pair) = pairs.first().filter(|pair| pair.is_verified_by_keypoints()) {
            self.fixed_parts.find_spots(
                &self.matchers.pairs.verifier,
                &source.frame,
                pair,
                &step,
            )?;
        }
        let is_keyframe = |frame| self.keyframes.pose_of(frame).is_some();
        self.workload.count_pairs(&self.setup.settings, &pairs, is_keyframe);
        // Beside a cover, a step is too rough to tell what travels with the camera.
        let sure = Step { is_measured: step.is_measured && cover.is_none(), ..step };
        self.follow_up = Some(FollowUp { frame: prepared.frame.clone(), step: sure, close_look });
        self.recent.push_front(source.clone());
        self.recent.truncate(self.setup.settings.tracking.recent_frames());
        let known = Known {
            fixed: self.fixed_parts.known().cloned(),
            found_share: self.fixed_parts.found_share(),
            usurper,
            caveat: self.doubt_of_the_room(cover.is_some()),
            has_new_backdrop: self.vigilance.take_new_backdrop(),
            is_path_doubted: self.vigilance.doubts_the_path(),
            follows_stall: prediction.follows_stall,
            cover,
        };
        Ok(MatchedFrame {
            prepared,
            source,
            pairs,
            step,
            known,
            assumed_noise,
            depth_noise: self.noise.latest(),
            is_calm: self.workload.is_calm(),
            still,
            flows: Flows { optical: optical_flow, ..Flows::default() },
        })
    }

    /// Does the work on the latest frame that only the next one needs, unless that is done already.
    pub fn follow_up(&mut self) -> Result<()> {
        let Some((FollowUp { frame, step, close_look }, source)) =
            self.follow_up.take().zip(self.recent.front().cloned())
        else {
            return Ok(());
        };
        if let Some((pairs, prediction)) = close_look
            && self.find_usurper(&source, &pairs, &prediction, Look::Close)?.is_some()
        {
            self.vigilance.alert();
            self.workload = Workload::default();
        }
        self.fixed_parts.update(&frame, &step)?;
        self.keyframes.look_around(&mut self.matchers.pairs.keypoints, &source.frame)
    }

    /// Brings the recent frames to the focal length that the next one is corrected to.
    fn refocus_recent(&mut self) -> Result<()> {
        let Some(Feedback { sensor_model: model, .. }) = &self.feedback else { return Ok(()) };
        if self.recent.iter().all(|frame| missing_zoom(model, frame).is_none()) {
            return Ok(());
        }
        let (blank, method) = (self.setup.blank_pyramid()?, &mut self.matchers.corrector);
        let mut recent = self.recent.iter_mut();
        recent.try_for_each(|frame| refocus((&mut *method, &self.frames), &blank, model, frame))
    }

    fn predict(&self, gap_s: f64) -> Prediction {
        let (feedback, model) = (self.feedback.as_ref(), &self.motion_model);
        let previous_from_frame = model.predict_step(gap_s);
        let feedback_from_frame = model.feedback_from_previous() * previous_from_frame;
        let pose = feedback.and_then(|own| Some(own.pose?.compose(&feedback_from_frame)));
        let is_tracking = feedback.is_some_and(|feedback| feedback.is_measured);
        let is_sound = is_tracking && model.are_steps_measured() && gap_s <= MAX_MASKING_GAP_S;
        let sound = pose.filter(|_| is_sound);
        let follows_stall =
            self.recent.front().zip(self.recent.get(1)).is_some_and(|(last, before)| {
                let usual_s = last.label.stamp.seconds_since(before.label.stamp);
                gap_s > self.setup.settings.tracking.max_predicted_s.max(STALL_GAPS * usual_s)
            });
        Prediction {
            previous_from_frame,
            feedback_from_frame,
            pose,
            is_tracking,
            sound,
            follows_stall,
        }
    }

    /// Corrects the frame as the keyframes are, but for its motion, which is yet to be measured. It then
    /// gets a preliminary mask from the predicted pose, and is matched with the recent frames and some keyframes.
    fn correct_mask_and_match(
        &mut self,
        prepared: &PreparedFrame<M>,
        &Prediction {
            previous_from_frame,
            feedback_from_frame,
            pose,
            is_tracking,
            sound,
            follows_stall,
        }: &Prediction,
        cover: Option<&KnownOdds<M>>,
    ) -> Result<(MaskedFrame<M>, Vec<Pair<M>>)> {
        let label = prepared.label;
        let feedback = self.feedback.as_ref();
        // Feedback from before a usurper was found takes that for the room, so the last mask serves.
        let (references, carried) = match self.usurped {
            Some(_) => (&[][..], self.recent.front().map(|last| (last, previous_from_frame))),
            None => (
                feedback.map_or(&[][..], |feedback| &feedback.reference_frames),
                feedback.map(|feedback| (&feedback.frame, feedback_from_frame)),
            ),
        };
        let evidence = Evidence {
            references: &free_space_evidence(references, label.stamp, sound),
            carried: carried.map(|(earlier, pose)| earlier.as_earlier(label.stamp, pose)),
            flow: None,
            angular_speed_rad_per_s: self.motion_model.angular_speed_rad_per_s(),
            depth_noise: feedback
                .map_or(self.noise.latest(), |own| own.depth_noise.max(self.noise.latest())),
            known: cover.or(self.fixed_parts.known().map(Arc::as_ref)).map(|known| &known.device),
            at_rest: Zeroable::zeroed(),
        };
        // A close look needs the older pairs.
        let is_sound = sound.is_some() && !self.vigilance.is_alert();
        let Targets { recent_frames, keyframes: limits } =
            self.workload.targets(&self.setup.settings, is_sound);
        let Matchers { pairs, motion, corrector, .. } = &mut self.matchers;
        let matcher = &mut pairs.keypoints;
        let mut targets = Vec::from_iter(self.recent.iter().take(recent_frames).cloned());
        // In a calm scene it would be blank, and what enters is too small at first to mislead RANSAC.
        let is_needed = !self.workload.is_calm() || evidence.known.is_some();
        let mut mask = is_needed.then(|| self.masks.take()).transpose()?;
        let mask_and_match = |frame: &Frame<M>| {
            let match_under = |mask: &Mask<M>| {
                // The matcher is moved in, so that its results outlive this call. The search reads
                // descriptors on another stream, so it gets the frame that is complete.
                let (matcher, captured) = (matcher, &prepared.frame);
                let mut keyframes = self.keyframes.candidates(
                    &limits,
                    matcher,
                    captured,
                    pose,
                    is_tracking && !follows_stall,
                )?;
                keyframes.retain(|own| targets.iter().all(|other| other.label.id != own.label.id));
                targets.extend(keyframes);
                let views = Vec::from_iter(targets.iter().map(MaskedFrame::view));
                matcher.run_by_size(FrameView { frame, mask }, &views)
            };
            match &mut mask {
                Some(mask) => Ok(motion.run_beside(frame, &evidence, mask, match_under)?.1),
                None => match_under(&self.blank_mask),
            }
        };
        let model = feedback.map(|own| &own.sensor_model).filter(|model| model.bends_at_rest());
        let (frame, results) = match model {
            None => (prepared.frame.clone(), mask_and_match(&prepared.frame)),
            Some(model) => {
                let correction = Correction::new(model, &CameraMotion::default());
                let (mut frame, mut results) = (self.frames.take()?, Ok(&[][..]));
                corrector.run(
                    &prepared.frame,
                    &prepared.pyramid,
                    &correction,
                    &mut frame,
                    |own| results = mask_and_match(own),
                )?;
                (Arc::new(frame), results)
            }
        };
        let mask = mask.map_or_else(|| self.blank_mask.clone(), Arc::new);
        let source = MaskedFrame { label, frame, mask };
        let pairs = judge_pairs(&pairs.verifier, &source, &targets, results?);
        Ok((source, pairs))
    }

    /// Adds the keyframes in which a camera that is lost, or outside the first segment, finds its
    /// shape. Where both frames have keypoints, those are the judge.
    fn search_by_shape(
        &mut self,
        source: &MaskedFrame<M>,
        step: &Step,
        pairs: &mut Vec<Pair<M>>,
    ) -> Result<()> {
        let AlgorithmSettings { verify, tracking, map, .. } = &self.setup.settings;
        let feedback = self.feedback.as_ref().filter(|feedback| feedback.is_measured);
        let is_due = match feedback.and_then(|feedback| feedback.pose) {
            Some(pose) if step.is_measured && self.motion_model.are_steps_measured() => {
                !self.keyframes.is_in_first_segment(&pose)
                    && source.label.id.is_multiple_of(SHAPE_INTERVAL_FRAMES)
            }
            _ => true,
        };
        if !is_due || !tracking.dense || !source.frame.exposure.has_depth(&self.setup.layout.grids)
        {
            return Ok(());
        }
        let has_keypoints =
            |frame: &Frame<M>| FrameQuality::of(frame, &self.setup.layout.grids, verify).is_good();
        let is_wanted =
            |keyframe: &Frame<M>| !(has_keypoints(&source.frame) && has_keypoints(keyframe));
        let verifier = &self.matchers.pairs.verifier;
        for found in self.keyframes.find_by_shape(verifier, source, map.max_misfit_m, is_wanted)? {
            let pair = Pair::by_shape(&found, verify);
            match pairs.iter_mut().find(|known| known.target.label.id == pair.target.label.id) {
                Some(known) if known.target_from_source.is_some() => {}
                Some(known) => *known = pair,
                None => pairs.push(pair),
            }
        }
        Ok(())
    }
}
