//! A run: each stage on its thread, joined by channels, from the first frame to the outcome.

use super::accumulate::{AccumulateWorker, LiveMap, SharedWorker};
use super::capture::{self, Delivery};
use super::channel::{Inlet, Outlet, channel, stage_loop, stage_loop_with_follow_up};
use super::control::Control;
use super::dense::{self, DenseStage};
use super::feedback::{FeedbackInbox, feedback_channel};
use super::inspect::{self, inspect_loop};
use super::queues::Passed;
use super::samples::{SampleInlet, SampleOutlet, sample_channel};
use super::scene_flow::{FlowsToCome, SceneFlowWorker};
use super::schedule::Schedule;
use super::supervisor::Supervisor;
use crate::image::RgbdImage;
use crate::pipeline::stages::{
    Captured, KeypointStage, MatchStage, Matched, PrepareStage, Prepared, Reported, SceneFlowStage,
};
use crate::pipeline::{CaptureSettings, FrameReport, Options, Outcome, PipelineError, Settings};
use crate::source::Source;
use crate::source::camera::CameraReport;
use crate::tracking::{Associator, SceneFlowTracker, Setup};
use crate::vision::Backend;
use crate::vision::backend::{Methods, on_device};
use crossbeam::channel::{Receiver, bounded};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::Scope;

/// How many reports may wait for the caller before tracking does.
const REPORT_CAPACITY: usize = 64;
/// With a GPU and this many cores, the stages have cores to spare for spinning.
const MIN_CORES_TO_SPIN: usize = 6;
/// With this many threads and no GPU, preparing a frame in one stage would leave some of them idle.
const MIN_THREADS_TO_SPLIT_PREPARING: usize = 8;

/// Tracks `source` to its end or until it is stopped, calling `on_frame` for every frame in order.
///
/// An error means that the run could not start. A later one is the [`Outcome`]'s `failure`, and
/// requests a stop; so does a panic in `on_frame`.
/// `control` is a [`Control`], or just a `&`[`Stop`](super::Stop).
pub fn run(
    source: &mut dyn Source,
    backend: &Backend,
    settings: &Settings,
    options: Options,
    control: impl Into<Control>,
    mut on_frame: impl FnMut(FrameReport),
) -> Result<Outcome, PipelineError> {
    let hooks = Hooks { on_frame: &mut on_frame, on_start: None, on_spent: &drop };
    run_with_hooks(source, backend, settings, options, &control.into(), hooks)
}

pub(super) struct Hooks<'a> {
    pub on_frame: &'a mut dyn FnMut(FrameReport),
    /// It is given the run's map, once all that can fail at the start is done.
    pub on_start: Option<&'a dyn Fn(Weak<dyn LiveMap>)>,
    /// It is given images that the run has done with, to be filled again.
    pub on_spent: &'a dyn Fn(RgbdImage),
}

pub(super) fn run_with_hooks(
    source: &mut dyn Source,
    backend: &Backend,
    settings: &Settings,
    options: Options,
    control: &Control,
    hooks: Hooks<'_>,
) -> Result<Outcome, PipelineError> {
    on_device!(backend, device => {
        let run = Run::new(device, source, settings, options, control)?;
        let stages = Stages::new(&run.setup, settings, &run.options, hooks.on_start.is_some())?;
        if let Some(on_start) = hooks.on_start {
            let map: Arc<dyn LiveMap> = stages.accumulate.clone();
            on_start(Arc::downgrade(&map));
        }
        Ok(run.track(source, sample_channel(settings), stages, hooks))
    })
}

/// The stages, made before any thread starts so that a failure to make one is the caller's error.
struct Stages<M: Methods> {
    prepare: PrepareStage<M>,
    keypoints: Option<KeypointStage<M>>,
    matching: MatchStage<M>,
    feedback: FeedbackInbox<M>,
    scene_flow: SceneFlowStage<M>,
    accumulate: Arc<SharedWorker<M>>,
    dense: Option<DenseStage<M>>,
}

impl<M: Methods> Stages<M> {
    fn new(
        setup: &Setup<M>,
        settings: &Settings,
        options: &Options,
        is_saved_on_request: bool,
    ) -> Result<Self, PipelineError> {
        let lag_frames = (!options.realtime).then_some(setup.settings.tracking.lag_frames);
        let (to_match, feedback) = feedback_channel(lag_frames);
        let dense = options
            .dense
            .as_ref()
            .map(|own| DenseStage::new(setup, settings, own, options.realtime));
        let (to_dense, dense) = dense.transpose()?.unzip();
        let mut accumulate = AccumulateWorker::start(
            setup,
            options,
            &settings.dense,
            is_saved_on_request,
            to_match,
        )?;
        accumulate.to_dense = to_dense;
        let tracker = &mut accumulate.stage.tracker;
        tracker.start_near(options.camera_near());
        let mut associator = Associator::new(setup, tracker.keyframes())?;
        associator.look_near(options.camera_near());
        let is_split =
            M::WORKS_ON_HOST && rayon::current_num_threads() >= MIN_THREADS_TO_SPLIT_PREPARING;
        Ok(Self {
            prepare: PrepareStage::new(setup, tracker.mapper.map().keyframes().len(), !is_split)?,
            keypoints: is_split.then(|| KeypointStage::new(setup)).transpose()?,
            matching: MatchStage { associator },
            feedback,
            dense,
            scene_flow: SceneFlowStage { tracker: SceneFlowTracker::new(setup)? },
            accumulate: Arc::new(SharedWorker::new(accumulate)),
        })
    }
}

/// What the threads of a run share.
struct Run<'a, M: Methods> {
    setup: Setup<M>,
    /// The setup from each change of the settings on.
    later_setups: Vec<(usize, Setup<M>)>,
    selection: CaptureSettings,
    options: Options,
    is_live: bool,
    may_spin: bool,
    control: &'a Control,
    supervisor: Supervisor<'a>,
    passed: Passed,
    camera: OnceLock<Option<CameraReport>>,
    outcome: OnceLock<Outcome>,
}

impl<'a, M: Methods> Run<'a, M> {
    fn new(
        device: &M,
        source: &dyn Source,
        settings: &Settings,
        options: Options,
        control: &'a Control,
    ) -> Result<Self, PipelineError> {
        options.check(source.info().size)?;
        let ignored = options.ignore.clone().map(Arc::new);
        // Allocating on the device in the middle of a run would hold up every stage.
        let spare_buffers = if options.inspect { inspect::HELD_FRAMES } else { 0 }
            + if options.dense.is_some() { dense::CAPACITY + 1 } else { 0 };
        let setup = |settings: &Settings| -> Result<_, PipelineError> {
            let info = source.info();
            Ok(Setup {
                rig: options.rig(info),
                spare_buffers,
                keeps_colour: options.dense.is_some(),
                ignored: ignored.clone(),
                ..Setup::new(device, settings, &info.calibration, info.size)?
            })
        };
        let mut later_setups = Vec::new();
        for (position, settings) in settings.after_changes()? {
            later_setups.push((position, setup(&settings)?));
        }
        let is_live = source.camera_report().is_some();
        Ok(Self {
            setup: setup(settings)?,
            later_setups,
            selection: settings.capture,
            options: Options { realtime: options.realtime || is_live, ..options },
            is_live,
            may_spin: !M::WORKS_ON_HOST && !is_live && capture::decoders() >= MIN_CORES_TO_SPIN,
            control,
            supervisor: Supervisor::new(control.stop()),
            passed: Passed::default(),
            camera: OnceLock::new(),
            outcome: OnceLock::new(),
        })
    }

    fn track(
        self,
        source: &mut dyn Source,
        (to_prepare, samples): (SampleOutlet, SampleInlet),
        stages: Stages<M>,
        hooks: Hooks<'_>,
    ) -> Outcome {
        std::thread::scope(|scope| {
            let captured = self.spawn_capture(scope, source, to_prepare);
            let mut prepared = self.spawn_prepare(scope, stages.prepare, captured, samples);
            if let Some(stage) = stages.keypoints {
                prepared = self.spawn_keypoints(scope, stage, prepared);
            }
            let matched = self.spawn_match(scope, stages.matching, stages.feedback, prepared);
            let with_flow = self.spawn_scene_flow(scope, stages.scene_flow, matched);
            let mut reported = self.spawn_accumulate(scope, stages.accumulate, with_flow);
            if let Some(dense) = stages.dense {
                self.supervisor.spawn(scope, "dense", move || dense.run());
            }
            if self.options.inspect {
                reported = self.spawn_inspect(scope, reported);
            }
            self.hand_to_caller(reported, hooks);
        });
        let mut outcome = self.outcome.into_inner().unwrap_or_default();
        outcome.camera = self.camera.into_inner().flatten();
        outcome.failure = self.supervisor.into_failure().or(outcome.failure);
        outcome.stopped = self.control.stop().is_requested() || outcome.failure.is_some();
        outcome
    }

    /// One thread lists the frames, a pool decodes them, and one delivers them in order.
    fn spawn_capture<'s>(
        &'s self,
        scope: &'s Scope<'s, '_>,
        source: &'s mut dyn Source,
        samples: SampleOutlet,
    ) -> Receiver<Delivery> {
        let decoders = capture::decoders();
        let size = source.info().size;
        let stop = self.control.stop();
        let (to_decode, jobs) = bounded(decoders);
        let (to_deliver, tickets) = bounded(2 * decoders);
        let (output, captured) = bounded(1);
        self.supervisor.spawn(scope, "capture", move || {
            capture::list(source, self.selection, stop, samples, to_decode, to_deliver);
            self.camera.get_or_init(|| source.camera_report());
            Ok(())
        });
        for jobs in vec![jobs; decoders] {
            let on_idle = || {
                if self.may_spin && self.passed.queued(0).prepare == 1 {
                    self.setup.device.expect_frame();
                }
            };
            self.supervisor.spawn(scope, "decode", move || {
                capture::decode(jobs, size, &self.setup.calibration, &self.passed.decode, on_idle)
            });
        }
        let waiting = self.options.realtime.then(|| captured.clone());
        self.supervisor.spawn(scope, "deliver", move || {
            match waiting {
                Some(waiting) => {
                    capture::deliver_paced(tickets, stop, output, waiting, self.is_live)
                }
                None => capture::deliver_all(tickets, self.control, output),
            }
            Ok(())
        });
        captured
    }

    fn spawn_prepare<'s>(
        &'s self,
        scope: &'s Scope<'s, '_>,
        mut stage: PrepareStage<M>,
        input: Receiver<Delivery>,
        mut samples: SampleInlet,
    ) -> Inlet<Prepared<M>> {
        let mut schedule = self.schedule();
        let prepare = move |frame: Captured| {
            schedule.apply(frame.position, |setup| stage.reconfigure(setup))?;
            let samples = samples.until(frame.position);
            stage.run(frame, samples)
        };
        let (output, next) = self.between_stages();
        self.supervisor.spawn(scope, "prepare", move || {
            stage_loop(input.into_iter().flatten(), prepare, output, &self.passed.prepare)
        });
        next
    }

    fn spawn_keypoints<'s>(
        &'s self,
        scope: &'s Scope<'s, '_>,
        mut stage: KeypointStage<M>,
        input: Inlet<Prepared<M>>,
    ) -> Inlet<Prepared<M>> {
        let mut schedule = self.schedule();
        let find = move |frame: Prepared<M>| {
            schedule.apply(frame.notes.position, |setup| {
                KeypointStage::new(setup).map(|new| stage = new)
            })?;
            Ok(stage.run(frame)?)
        };
        let (output, next) = self.between_stages();
        // A frame in this stage counts as waiting to be matched.
        self.supervisor.spawn(scope, "keypoints", move || {
            stage_loop(input, find, output, &Default::default())
        });
        next
    }

    fn spawn_match<'s>(
        &'s self,
        scope: &'s Scope<'s, '_>,
        mut stage: MatchStage<M>,
        feedback: FeedbackInbox<M>,
        input: Inlet<Prepared<M>>,
    ) -> Inlet<Matched<M>> {
        let mut schedule = self.schedule();
        let (output, next) = self.between_stages();
        self.supervisor.spawn(scope, "match", move || {
            let associate = |stage: &mut MatchStage<M>, frame: Prepared<M>| {
                schedule
                    .apply(frame.notes.position, |setup| stage.associator.reconfigure(setup))?;
                feedback.deliver(&mut stage.associator)?;
                Ok(stage.run(frame)?)
            };
            let follow_up = |stage: &mut MatchStage<M>| {
                stage.associator.follow_up()?;
                feedback.deliver(&mut stage.associator)?;
                Ok(())
            };
            stage_loop_with_follow_up(
                input,
                &mut stage,
                associate,
                follow_up,
                output,
                &self.passed.matching,
            )
        });
        next
    }

    fn spawn_scene_flow<'s>(
        &'s self,
        scope: &'s Scope<'s, '_>,
        stage: SceneFlowStage<M>,
        input: Inlet<Matched<M>>,
    ) -> Inlet<(Matched<M>, FlowsToCome<M>)> {
        let mut schedule = self.schedule();
        let take = move |worker: &mut SceneFlowWorker<M>, mut frame: Matched<M>| {
            let tracker = &mut worker.stage.tracker;
            schedule.apply(frame.notes.position, |setup| tracker.reconfigure(setup))?;
            let flows = worker.take(&mut frame);
            Ok((frame, flows))
        };
        let solve = |worker: &mut SceneFlowWorker<M>| Ok(worker.solve()?);
        let (output, next) = self.between_stages();
        self.supervisor.spawn(scope, "scene flow", move || {
            let worker = &mut SceneFlowWorker::new(stage, self.may_spin);
            stage_loop_with_follow_up(input, worker, take, solve, output, &self.passed.scene_flow)
        });
        next
    }

    fn spawn_accumulate<'s>(
        &'s self,
        scope: &'s Scope<'s, '_>,
        worker: Arc<SharedWorker<M>>,
        input: Inlet<(Matched<M>, FlowsToCome<M>)>,
    ) -> Inlet<Reported<M>> {
        let capacity = if self.options.inspect { inspect::CAPACITY } else { REPORT_CAPACITY };
        let (output, next) = channel(capacity, false);
        self.supervisor.spawn(scope, "accumulate", move || {
            let mut schedule = self.schedule();
            let track = |(): &mut (), (frame, flows): (Matched<M>, _)| {
                worker.with(|worker| {
                    let tracker = &mut worker.stage.tracker;
                    schedule.apply(frame.notes.position, |setup| tracker.reconfigure(setup))?;
                    worker.run(frame, flows)
                })
            };
            let follow_up = |(): &mut ()| worker.with(AccumulateWorker::follow_up);
            // This is guarded apart from the last solve, so that the poses so far survive a failure.
            self.supervisor.guard("accumulate", || {
                stage_loop_with_follow_up(
                    input,
                    &mut (),
                    track,
                    follow_up,
                    output,
                    &self.passed.accumulate,
                )
            });
            if let Some(worker) = worker.take() {
                self.outcome.get_or_init(|| worker.finish());
            }
            Ok(())
        });
        next
    }

    fn spawn_inspect<'s>(
        &'s self,
        scope: &'s Scope<'s, '_>,
        input: Inlet<Reported<M>>,
    ) -> Inlet<Reported<M>> {
        let (output, next) = channel(REPORT_CAPACITY, false);
        self.supervisor.spawn(scope, "inspect", move || {
            inspect_loop(&self.setup, self.schedule(), input, output)
        });
        next
    }

    fn hand_to_caller(&self, input: Inlet<Reported<M>>, hooks: Hooks<'_>) {
        self.supervisor.guard("output", || {
            for (count, passing) in (1..).zip(input.frames) {
                let Reported { mut report, image_to_free, .. } =
                    passing.unwrap_or_else(|untracked| Reported::from(*untracked));
                report.queued = self.passed.queued(count);
                tracing::trace!(
                    position = report.position,
                    state = report.tracking.state(),
                    "frame"
                );
                (hooks.on_frame)(report);
                image_to_free.and_then(Arc::into_inner).into_iter().for_each(hooks.on_spent);
            }
            Ok(())
        });
    }

    fn schedule(&self) -> Schedule<'_, M> {
        Schedule(&self.later_setups)
    }

    fn between_stages<T>(&self) -> (Outlet<T>, Inlet<T>) {
        channel(1, self.may_spin)
    }
}
