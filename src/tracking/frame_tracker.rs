//! The way of a matched frame to its pose and into the map.

use super::correction::{CorrectedFrame, Corrector};
use super::diagnosis::Diagnosis;
use super::frames::{Feedback, FinalFrame, Flows, MatchedFrame};
use super::health::FrameQuality;
use super::history::{History, MAX_REVISED, PosePrior};
use super::mapping::back_end::KeyframeProblem;
use super::mapping::last_seen::LastSeen;
use super::mapping::mapper::{Mapped, Mapper};
use super::mapping::pose::NewFrame;
use super::mapping::probation::Probation;
use super::moving::moving_mask::{Masker, Past, free_space_evidence};
use super::moving::objects::{MovingObject, ObjectTracker};
use super::navigation::odometer::Steps;
use super::navigation::reckoning::{Reckoned, Reckoning};
use super::navigation::robot::{Extrapolator, Findings, Robot, RobotState};
use super::navigation::vertical::Vertical;
use super::refinement::Refiner;
use super::refinement::candidates::Inliers;
use super::refocus::{missing_zoom, refocus};
use super::room::cover;
use super::saved_map::{InitialMap, MapSnapshot};
use super::setup::Setup;
use super::state::{Estimate, Loss, Tracking};
use crate::estimator::{Belief, GraphSnapshot, ImuEstimate, Pass, unmeasured_sigma_m};
use crate::geometry::{Calibration, DepthNoise, Pose, SensorModel};
use crate::map::file::SavedSensor;
use crate::map::{
    Edge, FrameId, FrameLabel, KeyframeId, KeyframeUpdate, Labels, LocatedFrame, Map, MapEvent,
    MapPose, MaskedFrame,
};
use crate::optim::isotropic_covariance;
use crate::vision::backend::Methods;
use crate::vision::cells::Cells;
use crate::vision::device::{Device, Result};
use std::collections::BTreeSet;

/// So many keyframes are masked again when something proves to be no part of the room.
const REMASKED_KEYFRAMES: usize = 4;

/// A frame that tracking has finished with, whether or not its pose was measured.
pub(crate) struct TrackedFrame<D: Device> {
    pub matched: MatchedFrame<D>,
    pub source: FinalFrame<D>,
    pub tracking: Tracking,
    pub robot: RobotState,
    pub objects: Vec<MovingObject>,
    pub closed_loop: bool,
    /// What was found wrong with the input at this frame.
    pub warnings: Vec<String>,
    /// The earlier frames to which it had an edge.
    pub refined: Vec<FrameId>,
}

/// A corrected frame, and what has been gathered for masking it.
struct Unmasked<M: Methods> {
    corrected: CorrectedFrame<M>,
    references: Vec<LocatedFrame<M>>,
    at_rest: Cells,
}

pub(crate) struct FrameTracker<M: Methods> {
    /// Its noise of depth is the one that association assumes, which may exceed the stated one.
    setup: Setup<M>,
    stated_noise: DepthNoise,
    /// The sensor model of the saved map, if that was made with the same calibration.
    inherited: Option<SensorModel>,
    corrector: Corrector<M>,
    masker: Masker<M>,
    refiner: Refiner<M>,
    history: History<M>,
    pub mapper: Mapper,
    reckoning: Reckoning,
    vertical: Vertical<M>,
    robot: Robot,
    objects: ObjectTracker<M>,
    warnings: Vec<String>,
    labels: Labels,
    /// How many usable frames in a row have matched nothing in the map.
    unmatched_frames: usize,
    /// The share of the view that moved in the latest frame with a pose.
    last_moving_share: f32,
    diagnosis: Diagnosis<M>,
    probation: Probation,
    last_seen: LastSeen,
    /// The share of the view that earlier frames are known to have left out.
    ignored_share: f32,
    /// The keyframes whose images or masks have changed since the last feedback.
    revised: Vec<KeyframeId>,
}

impl<M: Methods> FrameTracker<M> {
    /// Tracks one frame. Follow it with [`Self::publish`] and [`Self::prepare_for_next`].
    /// Its `flows` are asked for as late as can be.
    pub fn track(
        &mut self,
        mut matched: MatchedFrame<M>,
        flows: impl FnOnce() -> Flows<M>,
    ) -> Result<TrackedFrame<M>> {
        if let Some(setup) = self.setup.assuming(matched.assumed_noise) {
            self.adopt(&setup)?;
        }
        self.revise_history(&matched)?;
        let reckoned = self.reckon(&matched);
        let reliable = reckoned.as_ref().filter(|own| own.is_reliable);
        let prior = self.history.pose_prior(self.mapper.map(), &matched, reliable);
        let corrected = self.correct(&matched)?;
        matched.flows = flows();
        let (mut source, inliers) = self.mask(&mut matched, corrected, &prior)?;
        let mut edges = self.refine_pairs(&mut source, &mut matched, inliers, &prior)?;
        self.reckoning.overrule(self.mapper.map(), &mut edges);
        let refined = edges.iter().map(|edge| edge.target).collect();
        let (mut tracking, closed_loop) =
            self.estimate_pose_and_map(&mut source, &matched, &prior, reliable, edges)?;
        self.reckoning.settle(self.mapper.map_mut(), source.images.label.id, tracking.estimate());
        self.keep_level(&source.images, &mut tracking)?;
        let robot = self.steer(&matched, &tracking, reliable);
        let flow =
            matched.flows.scene.as_deref().map(|own| (own, matched.step.previous_from_frame));
        let objects =
            self.objects.follow(self.mapper.map(), &source.images, source.moving_share, flow)?;
        self.history.remember(self.mapper.map(), &source.images, matched.step, reliable);
        self.mask_in_hindsight(&matched, &source.images)?;
        let mut warnings = self.diagnosis.news(&matched, &self.mapper.camera().sensor);
        warnings.extend(self.reckoning.news());
        self.warnings.extend(warnings.clone());
        Ok(TrackedFrame {
            matched,
            source,
            tracking,
            robot,
            objects,
            closed_loop,
            warnings,
            refined,
        })
    }

    /// The map's events since the frame before, and the feedback for association. Solutions that
    /// were adopted after [`Self::track`] are in both.
    pub fn publish(&mut self, tracked: &TrackedFrame<M>) -> Result<(Vec<MapEvent>, Feedback<M>)> {
        let events = self.mapper.take_events();
        for event in &events {
            if let &MapEvent::KeyframeEvicted { keyframe } = event {
                self.history.forget(keyframe);
            }
        }
        self.refocus_history()?;
        let changed = events.iter().filter_map(MapEvent::keyframe).chain(self.revised.drain(..));
        let changed: BTreeSet<KeyframeId> = changed.collect();
        let (model, noise) = (self.mapper.camera().sensor.model, self.free_space_noise());
        let (navigation, latest) = (self.reckoning.inertial.navigation(), &tracked.source);
        let mut feedback =
            self.history.feedback(self.mapper.map(), model, noise, navigation, latest, changed);
        if self.diagnosis.is_contradicted() {
            feedback.reference_frames.clear();
        }
        Ok((events, feedback))
    }

    /// Does the work that the next frame needs and this one's pose does not.
    pub fn prepare_for_next(&mut self) -> Result<()> {
        self.mapper.release_old_frames();
        self.reckoning.review(self.mapper.map_mut());
        let is_good = |latest: &&MaskedFrame<M>| {
            FrameQuality::of(&latest.frame, &self.setup.layout.grids, &self.setup.settings.verify)
                .is_good()
        };
        if let Some(latest) = self.history.previous().filter(is_good) {
            self.diagnosis.offer(latest)?;
        }
        self.corrector.top_up()?;
        self.masker.top_up()
    }

    /// The problem around the frame `now`, if one is due. Between two solves the map may be turned.
    pub fn local_problem(&mut self, now: FrameId) -> Option<KeyframeProblem> {
        if !self.mapper.awaits_keyframes() {
            self.vertical.level_if_due(self.mapper.map_mut());
        }
        self.mapper.local_problem(now).map(|problem| self.with_imu(problem))
    }

    /// The problem of the whole map.
    pub fn global_problem(&mut self, pass: Pass) -> Option<KeyframeProblem> {
        self.mapper.global_problem(pass).map(|problem| self.with_imu(problem))
    }

    fn with_imu(&self, mut problem: KeyframeProblem) -> KeyframeProblem {
        let map = self.mapper.map();
        let segment = self.reckoning.segment(map);
        let stamp_of = |frame: FrameId| {
            let is_own = !map.is_loaded(frame) && Some(map.pose(frame)?.segment) == segment;
            is_own.then(|| self.labels.stamps[frame])
        };
        if let Some(window) = &mut problem.window {
            window.add_imu(stamp_of, |from| self.reckoning.record(map, from));
        }
        problem
    }

    /// Levels every segment for the last time, if the world is to be level.
    pub fn finish(&mut self) {
        self.vertical.finish(self.mapper.map_mut());
    }

    fn reckon(&mut self, matched: &MatchedFrame<M>) -> Option<Reckoned> {
        let (gap_s, camera) = (self.gap_s(matched.prepared.label), &self.setup.layout.grids.full);
        let max_sigma_m = self.setup.settings.map.max_misfit_m;
        self.reckoning.advance(self.mapper.map(), (matched, camera), gap_s, max_sigma_m)
    }

    fn gap_s(&self, label: FrameLabel) -> f64 {
        self.history.previous().map_or(0.0, |own| label.stamp.seconds_since(own.label.stamp))
    }

    /// Applies to earlier frames what association has only now found to be no part of the room.
    fn revise_history(&mut self, matched: &MatchedFrame<M>) -> Result<()> {
        const NOTABLE_GROWTH: f32 = 0.02;
        if matched.known.usurper.is_some() {
            self.history.forget_references();
        }
        let share = matched.known.fixed.as_ref().map_or(0.0, |fixed| fixed.ignored_share);
        self.ignored_share = self.ignored_share.min(share);
        if let Some(fixed) = &matched.known.fixed
            && share > self.ignored_share + NOTABLE_GROWTH
        {
            self.ignored_share = share;
            self.revised.extend(
                self.history
                    .revise(REMASKED_KEYFRAMES, |frame| self.masker.leave_out(frame, fixed))?,
            );
        }
        Ok(())
    }

    /// Brings earlier frames to the focal length of the sensor model, if that has changed.
    fn refocus_history(&mut self) -> Result<()> {
        let model = &self.mapper.camera().sensor.model;
        let is_due = |frame| missing_zoom(model, frame).is_some();
        if !self.history.revisable().any(is_due) {
            return Ok(());
        }
        if self.history.previous().is_some_and(is_due) {
            self.history.forget_references();
        }
        let blank = self.setup.blank_pyramid()?;
        let change = |frame: &mut _| refocus(self.corrector.tools(), &blank, model, frame);
        self.revised.extend(self.history.revise(MAX_REVISED, change)?);
        Ok(())
    }

    /// Marks a usurper in the keyframes of the last moments. They were made before it was known, and
    /// would fail dense verify once it has moved on, just when they are needed to mend the path.
    fn mask_in_hindsight(&mut self, matched: &MatchedFrame<M>, now: &MaskedFrame<M>) -> Result<()> {
        const MAX_AGE_S: f64 = 0.5;
        let pose =
            matched.known.usurper.as_ref().and_then(|_| self.mapper.map().pose(now.label.id));
        let Some(pose) = pose else { return Ok(()) };
        let noise = self.free_space_noise();
        self.revised.extend(self.history.revise(REMASKED_KEYFRAMES, |frame| {
            let (map, FrameLabel { id, stamp, .. }) = (self.mapper.map(), frame.label);
            let is_recent = id < now.label.id && now.label.stamp.seconds_since(stamp) < MAX_AGE_S;
            if let Some(key) = map.keyframe_of(id).filter(|_| is_recent)
                && let Some(now_from_frame) = pose.between(&map.keyframes()[key].pose)
            {
                let moving = self.masker.carry_back(frame, now, now_from_frame, noise)?;
                self.mapper.unmatch(key, &moving);
            }
            Ok(())
        })?);
        Ok(())
    }

    /// The noise that the settings assume, or the camera's own if that has proved larger.
    fn free_space_noise(&self) -> DepthNoise {
        self.setup.settings.noise.depth().max(self.mapper.camera().sensor.noise.depth())
    }

    /// Corrects the frame, and does all that needs neither its flows nor its final mask.
    fn correct(&mut self, matched: &MatchedFrame<M>) -> Result<Unmasked<M>> {
        let (mut references, mut at_rest) = (Vec::new(), Cells::default());
        let gather_evidence = || {
            references = self.history.reference_frames(self.mapper.map());
            at_rest = self.masker.at_rest(matched);
        };
        let model = &self.mapper.camera().sensor.model;
        let corrected =
            self.corrector.correct(matched, model, self.reckoning.velocity(), gather_evidence)?;
        if let Some((previous, velocity)) = self.history.previous().zip(corrected.previous_velocity)
        {
            self.mapper.revise_velocity(previous.label.id, velocity);
        }
        Ok(Unmasked { corrected, references, at_rest })
    }

    fn mask(
        &mut self,
        matched: &mut MatchedFrame<M>,
        Unmasked { corrected, mut references, at_rest }: Unmasked<M>,
        prior: &PosePrior,
    ) -> Result<(FinalFrame<M>, Inliers)> {
        // Depth of another moment would pass for motion.
        if self.diagnosis.is_contradicted() {
            matched.flows.scene = None;
            references.clear();
        }
        let evidence =
            free_space_evidence(&references, matched.prepared.label.stamp, prior.measured);
        let past = Past { references: &evidence, at_rest, previous: self.history.previous() };
        let noise = self.free_space_noise();
        self.masker.mask(matched, corrected, past, noise, |frame, pairs| {
            Inliers::gather(&self.history, frame, pairs)
        })
    }

    fn refine_pairs(
        &mut self,
        source: &mut FinalFrame<M>,
        matched: &mut MatchedFrame<M>,
        inliers: Inliers,
        prior: &PosePrior,
    ) -> Result<Vec<Edge>> {
        let Self { refiner, mapper, history, corrector, .. } = self;
        let (past, make_room) = ((&*history, prior.initial), || corrector.make_room());
        let mut edges = refiner.refine(mapper, past, source, matched, inliers, make_room)?;
        refiner.add_surfels(mapper, &matched.prepared.frame, source, &mut edges)?;
        Ok(edges)
    }

    /// Returns the frame's state, and whether it closed a loop.
    fn estimate_pose_and_map(
        &mut self,
        source: &mut FinalFrame<M>,
        matched: &MatchedFrame<M>,
        prior: &PosePrior,
        reckoned: Option<&Reckoned>,
        edges: Vec<Edge>,
    ) -> Result<(Tracking, bool)> {
        let label = source.images.label;
        let quality = FrameQuality::of(
            &source.images.frame,
            &self.setup.layout.grids,
            &self.setup.settings.verify,
        );
        // The label goes first, so that a panic in the mapper leaves every pose with its label.
        self.labels.push(label);
        let frame = NewFrame {
            id: label.id,
            view: source.view.clone(),
            gap_s: self.gap_s(label),
            has_new_backdrop: matched.known.has_new_backdrop,
        };
        let caveat = self.diagnosis.caveat(matched, quality);
        // A suspect pose would teach the other senses its error.
        let mut fuse = |map: &Map, estimate: &mut Estimate| {
            let weak_sigma_m = self.setup.settings.map.weak_sigma_m;
            caveat.is_none().then(|| self.reckoning.fuse(map, estimate, weak_sigma_m)).flatten()
        };
        let clues =
            self.last_seen.clues((self.mapper.map(), self.mapper.settings()), matched, reckoned);
        let mut mapped = self.mapper.add_frame(&frame, prior.previous, &clues, edges, &mut fuse);
        let is_hidden = self.reckoning.is_held()
            || matched.known.cover.as_ref().is_some_and(|own| own.fills_view);
        if mapped.is_none() && !is_hidden && self.count_unmatched_frame(quality, prior) {
            self.masker.start_afresh(source, matched.known.beforehand())?;
            let bridged = prior
                .previous
                .zip(reckoned)
                .and_then(|(last, own)| self.mapper.bridge(&frame, last, own));
            mapped = Some(bridged.unwrap_or_else(|| self.mapper.begin_segment(&frame)));
        }
        self.labels.keyframes.truncate(self.mapper.map().keyframes().len());

        if let Some(Mapped { mut estimate, closed_loop, oldest_matches }) = mapped {
            (self.unmatched_frames, self.last_moving_share) = (0, source.moving_share);
            self.last_seen.note(self.mapper.map(), label, frame.gap_s, &estimate);
            let ambiguity = quality.caveat(source.moving_share).or(matched.known.caveat);
            estimate.caveat = estimate.caveat.or(caveat).or(ambiguity);
            let map = (self.mapper.map(), self.mapper.settings());
            let inherited =
                self.probation.review(map, &frame, &estimate, ambiguity.is_some(), oldest_matches);
            estimate.caveat = estimate.caveat.or(inherited);
            return Ok((Tracking::Tracked(Box::new(estimate)), closed_loop));
        }
        let loss = if self.mapper.loop_closer().is_ambiguous() {
            self.last_seen.note_ambiguous();
            Loss::LookAlike
        } else if is_hidden {
            Loss::Covered
        } else {
            quality.loss(self.mapper.map(), &matched.pairs, &self.setup.settings.verify)
        };
        let tracking = match prior.predicted.filter(|_| prior.is_recent) {
            Some(pose) => Tracking::Predicted { world_from_camera: pose.world_from_camera, loss },
            None => Tracking::Lost(loss),
        };
        Ok((tracking, false))
    }

    fn keep_level(&mut self, images: &MaskedFrame<M>, tracking: &mut Tracking) -> Result<()> {
        let Tracking::Tracked(estimate) = tracking else { return Ok(()) };
        let noise = self.free_space_noise();
        self.vertical.observe(self.mapper.map_mut(), images, &noise, estimate)
    }

    fn steer(
        &mut self,
        matched: &MatchedFrame<M>,
        tracking: &Tracking,
        reckoned: Option<&Reckoned>,
    ) -> RobotState {
        let (label, map) = (matched.prepared.label, self.mapper.map());
        let in_map = |estimate: &Estimate| {
            let pose =
                map.pose(self.history.previous()?.label.id)?.between(&map.pose(label.id)?)?;
            Some(Belief { pose, covariance: estimate.covariance })
        };
        let unseen_s = self
            .history
            .last_tracked()
            .map_or(0.0, |last| label.stamp.seconds_since(last.label.stamp));
        let found = Findings {
            stamp: label.stamp,
            tracking,
            predicted_covariance: reckoned
                .map_or(isotropic_covariance(unmeasured_sigma_m(unseen_s)), |own| own.covariance),
            steps: Steps {
                gap_s: self.gap_s(label),
                in_map: tracking.estimate().and_then(in_map),
                reckoned: self.reckoning.step(),
                seen: self.reckoning.credible(&matched.step),
                inertial: self.reckoning.inertial.velocity(),
            },
            inertial: &self.reckoning.inertial,
            gravity: self.vertical.gravity,
            is_slipping: self.reckoning.is_slipping(),
        };
        self.robot.advance(&found, || self.vertical.first_pose(tracking.estimate()))
    }

    /// Counts a frame that matched nothing, and says whether it should begin a segment: at once if
    /// tracking is lost, and otherwise when the prediction has had its chance.
    fn count_unmatched_frame(&mut self, quality: FrameQuality, prior: &PosePrior) -> bool {
        let map = self.mapper.map();
        let tracking = &self.setup.settings.tracking;
        let is_usable = match quality {
            FrameQuality::Good => true,
            FrameQuality::DepthAlone(_) => tracking.dense,
            FrameQuality::NoDepth => false,
        };
        self.unmatched_frames = if is_usable { self.unmatched_frames + 1 } else { 0 };
        // After a loss, a frame without keypoints is likely to be blurred, and sharp ones to follow.
        let is_fit_to_begin = quality.is_good() || map.keyframes().is_empty();
        let is_due = prior.predicted.is_none() && is_fit_to_begin
            || self.unmatched_frames >= tracking.new_segment_after_frames;
        // Association learns of a loss some frames late, and only then looks for a cover.
        let may_be_covered = self.last_moving_share >= cover::ARRIVED_SHARE
            && self.unmatched_frames <= tracking.lag_frames + cover::LOST_FRAMES;
        is_usable && is_due && !may_be_covered && !map.has_frozen_part()
    }
}

/// Starting, and what others read.
impl<M: Methods> FrameTracker<M> {
    pub fn new(setup: &Setup<M>, mut start: InitialMap<M>) -> Result<Self> {
        let inherited =
            start.sensor.filter(|own| own.stated == setup.calibration).map(|own| own.model);
        let (rig, in_order) = (&setup.rig, &setup.in_order()?);
        Ok(Self {
            stated_noise: setup.settings.noise.depth(),
            reckoning: Reckoning::new(&setup.settings.imu, rig),
            vertical: Vertical::new(setup, &mut start)?,
            robot: Robot::new(rig.base_from_camera, rig.is_level),
            objects: ObjectTracker::new(setup)?,
            warnings: Vec::new(),
            setup: setup.clone(),
            inherited,
            corrector: Corrector::new(in_order)?,
            masker: Masker::new(in_order)?,
            refiner: Refiner::new(in_order)?,
            history: History::new(&setup.settings, setup.layout.grids, start.keyframes),
            mapper: Mapper::new(start.map, setup.settings.map, setup.camera(inherited)),
            labels: start.labels,
            unmatched_frames: 0,
            last_moving_share: 0.0,
            diagnosis: Diagnosis::new(&setup.device, setup.layout.grids)?,
            probation: Probation::default(),
            last_seen: LastSeen::default(),
            ignored_share: 0.0,
            revised: Vec::new(),
        })
    }

    /// Takes the camera to begin at about this `world_from_camera` in the saved map, if there is one.
    pub fn start_near(&mut self, pose: Option<Pose>) {
        let segment = self.mapper.map().keyframes().first().map(|own| own.pose.segment);
        if let Some((segment, world_from_camera)) = segment.zip(pose) {
            self.last_seen = LastSeen::hinted(MapPose { segment, world_from_camera });
        }
    }

    /// Goes on with other settings.
    pub fn reconfigure(&mut self, setup: &Setup<M>) -> Result<()> {
        // Another noise makes the estimator learn it anew, so the assumed one stays if it can.
        let stated = setup.settings.noise.depth();
        let is_restated = std::mem::replace(&mut self.stated_noise, stated) != stated;
        let kept = setup.assuming(self.setup.settings.noise.depth()).filter(|_| !is_restated);
        self.adopt(kept.as_ref().unwrap_or(setup))
    }

    fn adopt(&mut self, setup: &Setup<M>) -> Result<()> {
        self.setup = setup.clone();
        self.mapper.reconfigure(setup.settings.map, setup.camera(self.inherited));
        self.history.reconfigure(&setup.settings);
        self.corrector.reconfigure(setup);
        let in_order = &setup.in_order()?;
        self.masker.reconfigure(in_order)?;
        self.refiner.reconfigure(in_order)?;
        self.refocus_history()
    }

    /// Every keyframe that can be matched.
    pub fn keyframes(&self) -> Vec<KeyframeUpdate<M>> {
        let keys = self.history.keyframes().keys();
        keys.map(|&key| self.history.keyframe_update(self.mapper.map(), key)).collect()
    }

    /// The calibration that the run was given.
    pub fn calibration(&self) -> &Calibration {
        &self.setup.calibration
    }

    /// What the run has found wrong with its input.
    pub fn warnings(&self) -> Vec<String> {
        let last = self.diagnosis.last_news(&self.mapper.camera().sensor);
        self.warnings.iter().cloned().chain(last).chain(self.reckoning.last_news()).collect()
    }

    /// Gravity in the present segment.
    pub fn gravity(&self) -> Option<crate::map::Gravity> {
        self.vertical.gravity
    }

    pub fn imu(&self) -> Option<ImuEstimate> {
        self.reckoning.inertial.estimate()
    }

    pub fn extrapolator(&self) -> Option<Extrapolator> {
        self.robot.extrapolator()
    }

    pub fn labels(&self) -> &Labels {
        &self.labels
    }

    pub fn snapshot(&self) -> MapSnapshot<M> {
        MapSnapshot {
            graph: GraphSnapshot::of(self.mapper.map(), self.mapper.camera(), &self.labels.stamps),
            sensor: Some(SavedSensor {
                stated: self.setup.calibration,
                model: self.mapper.camera().sensor.model,
            }),
            images: self.history.keyframes().clone(),
        }
    }
}
