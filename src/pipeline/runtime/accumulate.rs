//! The accumulate stage with the threads that serve it: the solver's and the map saver's.

use super::dense::{DenseFrame, DenseOutlet};
use super::map_saver::MapSaver;
use super::scene_flow::FlowsToCome;
use super::solver::Solver;
use crate::dense::DenseSettings;
use crate::map::MapEvent;
use crate::map::file::ShutterMotion;
use crate::pipeline::stages::{AccumulateStage, Matched, Reported};
use crate::pipeline::{Options, Outcome, PipelineError};
use crate::tracking::{Extrapolator, Feedback, Setup, TrackedFrame};
use crate::vision::backend::Methods;
use crossbeam::channel::Sender;
use parking_lot::Mutex;
use std::path::Path;
use std::time::Instant;

pub(super) struct AccumulateWorker<M: Methods> {
    pub stage: AccumulateStage<M>,
    solver: Solver,
    saver: Option<MapSaver<M>>,
    to_match: Sender<Feedback<M>>,
    pub to_dense: Option<DenseOutlet<M>>,
}

impl<M: Methods> AccumulateWorker<M> {
    /// A map that `is_saved_on_request` needs its keyframes' images even if the options name no file.
    pub fn start(
        setup: &Setup<M>,
        options: &Options,
        dense: &DenseSettings,
        is_saved_on_request: bool,
        to_match: Sender<Feedback<M>>,
    ) -> Result<Self, PipelineError> {
        let checkpoint_path = if options.localize_only { None } else { options.save_map.clone() };
        let stage = AccumulateStage::new(setup, options, dense)?;
        let solver = Solver::start(options.realtime)?;
        // The saver starts last, since only `finish` joins its thread.
        let mut saver = None;
        if checkpoint_path.is_some() || is_saved_on_request {
            saver = Some(MapSaver::start(setup, checkpoint_path, options.map.clone())?);
        }
        Ok(Self { stage, solver, saver, to_match, to_dense: None })
    }

    pub fn run(
        &mut self,
        Matched { frame, mut notes }: Matched<M>,
        flows: FlowsToCome<M>,
    ) -> Result<Reported<M>, PipelineError> {
        let mut began = Instant::now();
        let tracker = &mut self.stage.tracker;
        let tracked = tracker.track(frame, || {
            let (asked, (flows, time)) = (Instant::now(), flows.wait());
            // The wait is no part of this stage's time.
            (notes.times.scene_flow, began) = (time, began + asked.elapsed());
            flows
        })?;
        self.solver.advance(tracker, tracked.source.images.label.id)?;
        let (events, feedback) = tracker.publish(&tracked)?;
        // The match stage has gone once the last frame has passed it.
        _ = self.to_match.send(feedback);
        self.keep_keyframe_images(&tracked, &events);
        self.hand_to_dense(&tracked, &events);
        Ok(self.stage.report(tracked, events, notes, began)?)
    }

    /// Does the work that a frame's report need not wait for.
    pub fn follow_up(&mut self) -> Result<(), PipelineError> {
        self.stage.tracker.prepare_for_next()?;
        self.saver.as_mut().map_or(Ok(()), |saver| saver.checkpoint_if_due(&self.stage.tracker))
    }

    /// Solves and saves the whole map.
    pub fn finish(self) -> Outcome {
        let Self { mut stage, mut solver, saver, to_match, to_dense } = self;
        // The match stage may be waiting for feedback.
        drop(to_match);
        let began = Instant::now();
        let frames = stage.tracker.labels().stamps.len();
        let solved = solver.finish(&mut stage.tracker, frames);
        stage.tracker.finish();
        let last_solve = began.elapsed();
        let outcome = stage.outcome();
        if let Some(mut to_dense) = to_dense {
            let keyframes = stage.tracker.mapper.map().keyframes().iter().map(|own| own.pose);
            to_dense.change.keyframes = keyframes.enumerate().collect();
            to_dense.change.anchors =
                (0..frames).map(|frame| stage.tracker.mapper.map().anchor(frame)).collect();
            to_dense.change.segment =
                outcome.segments.first().map(|main| (main.id, main.gravity.map(|own| own.down)));
            to_dense.finish();
        }
        let saved = saver.map_or(Ok(()), |saver| saver.finish(&stage.tracker));
        Outcome { failure: solved.and(saved).err(), last_solve, ..outcome }
    }

    fn hand_to_dense(&mut self, tracked: &TrackedFrame<M>, events: &[MapEvent]) {
        let Some(to_dense) = &mut self.to_dense else { return };
        let (map, moment) = (self.stage.tracker.mapper.map(), self.stage.moment(tracked));
        let keys =
            events.iter().filter_map(MapEvent::keyframe).chain(moment.map(|own| own.keyframe));
        to_dense.change.keyframes.extend(keys.map(|key| (key, map.keyframes()[key].pose)));
        let evictions = events.iter().filter(|own| matches!(own, MapEvent::KeyframeEvicted { .. }));
        to_dense.change.evicted.extend(evictions.filter_map(MapEvent::keyframe));
        if let Some(moment) = moment {
            let segment = map.keyframes()[moment.keyframe].pose.segment;
            to_dense.change.segment =
                Some((segment, self.stage.tracker.gravity().map(|own| own.down)));
        }
        let frame =
            moment.zip(tracked.source.view.capture.as_ref()).map(|(moment, capture)| DenseFrame {
                pyramid: tracked.matched.prepared.pyramid.clone(),
                images: tracked.source.images.clone(),
                correction: capture.applied,
                moment,
            });
        to_dense.send(frame);
    }

    fn keep_keyframe_images(&mut self, tracked: &TrackedFrame<M>, events: &[MapEvent]) {
        let Some(saver) = &mut self.saver else { return };
        for event in events {
            match *event {
                MapEvent::KeyframeAdded { keyframe, .. } => {
                    let timing = self.stage.tracker.mapper.camera().sensor.model.timing();
                    let capture = tracked.source.view.capture.as_ref();
                    let motion = capture.map(|capture| ShutterMotion::new(&capture.motion, timing));
                    saver.add(keyframe, tracked.matched.prepared.image.clone(), motion);
                }
                MapEvent::KeyframeEvicted { keyframe } => saver.forget(keyframe),
                MapEvent::KeyframeMoved { .. } | MapEvent::SegmentsMerged { .. } => {}
            }
        }
    }
}

/// A worker that another thread can ask for the map between two frames. It is gone once the run ends.
pub(super) struct SharedWorker<M: Methods> {
    worker: Mutex<Option<AccumulateWorker<M>>>,
    extrapolator: Mutex<Option<Extrapolator>>,
}

impl<M: Methods> SharedWorker<M> {
    pub fn new(worker: AccumulateWorker<M>) -> Self {
        Self { worker: Mutex::new(Some(worker)), extrapolator: Mutex::new(None) }
    }

    pub fn with<T>(
        &self,
        work: impl FnOnce(&mut AccumulateWorker<M>) -> Result<T, PipelineError>,
    ) -> Result<T, PipelineError> {
        let mut worker = self.worker.lock();
        let worker = worker.as_mut().ok_or(PipelineError::Stopped)?;
        let result = work(worker);
        *self.extrapolator.lock() = worker.stage.tracker.extrapolator();
        result
    }

    pub fn take(&self) -> Option<AccumulateWorker<M>> {
        self.worker.lock().take()
    }
}

/// The map of a run that is under way, whatever its backend.
pub(super) trait LiveMap: Send + Sync {
    fn save_as(&self, path: &Path) -> Result<(), PipelineError>;
    /// That of the latest frame. It does not wait for the frame that is being tracked.
    fn extrapolator(&self) -> Option<Extrapolator>;
}

impl<M: Methods> LiveMap for SharedWorker<M> {
    fn save_as(&self, path: &Path) -> Result<(), PipelineError> {
        self.with(|worker| {
            let saver = worker.saver.as_mut().expect("a run that hands out its map has a saver");
            saver.save_as(&worker.stage.tracker, path)
        })
    }

    fn extrapolator(&self) -> Option<Extrapolator> {
        *self.extrapolator.lock()
    }
}
