//! Starting the stages' threads, and stopping them in order.

use super::accumulate::AccumulateStage;
use super::inspect::{HELD_FRAMES, InspectStage, Reported};
use super::matching::MatchStage;
use super::messages::{Captured, Matched, Prepared};
use super::prepare::PrepareStage;
use super::relay::{link, relay, relay_and_tidy};
use super::scene_flow::FlowStage;
use super::setup::SIDES;
use super::{
    Control, FrameReport, Outcome, QueueDepths, Settings, SettingsError, Setup, Stop, capture,
};
use crate::geometry::{CalibrationError, Size};
use crate::map::SolverStopped;
use crate::map::file::{MapError, SavedMap};
use crate::source::Source;
use crate::vision::backend::{Methods, on_device};
use crate::vision::{Backend, StereoError, VisionError};
use crossbeam::channel::{bounded, unbounded};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{Builder, Scope};

/// How a run goes. Only the map that it begins with changes what a replay finds.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// Pace the frames by their stamps and drop those there is no time for, as with a camera.
    /// No stage then waits for feedback, so the run does not repeat. A live camera implies it.
    pub realtime: bool,
    /// Put each frame's moving mask in its report.
    pub masks: bool,
    /// Put each frame's workings in its report.
    pub inspect: bool,
    /// Begin in this map, anywhere. Its file is only read.
    pub map: Option<SavedMap>,
    /// Leave that map as it is, and report no pose until the camera has been found in it.
    pub localize_only: bool,
    /// Write the map to this file, now and then and at the end, unless `localize_only` is set. It
    /// replaces any file that is there, but may not be that of `map`.
    pub save_map: Option<PathBuf>,
}

/// Why a run could not start, or ended early.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PipelineError {
    /// A setting cannot be used.
    #[error(transparent)]
    Settings(#[from] SettingsError),
    /// The calibration cannot be that of these images.
    #[error(transparent)]
    Calibration(#[from] CalibrationError),
    /// The images are too small or too large.
    #[error("the images are {0}, but each side must be from {min} to {max} pixels", min = SIDES.start(), max = SIDES.end())]
    ImageSize(Size),
    /// The images of a pair differ in size, from each other or from the calibration.
    #[error("the frames must have one size, but {0}")]
    PairSize(String),
    /// The camera's motion between two frames was asked for, but they do not match.
    #[error("the camera's motion could not be found ({0}); use `--seed none`")]
    NoCameraMotion(crate::vision::Rejection),
    /// Depth cannot be found from a frame's pair.
    #[error(transparent)]
    Stereo(#[from] StereoError),
    /// A map cannot be used, or saved.
    #[error(transparent)]
    Map(#[from] MapError),
    /// There is nothing to localise in.
    #[error("localising needs a map: set `Options::map`")]
    NoMap,
    /// The backend failed.
    #[error(transparent)]
    Vision(#[from] VisionError),
    /// It failed in this stage, during the run.
    #[error("the {0} stage failed: {1}")]
    Stage(&'static str, VisionError),
    /// The system refused a thread.
    #[error("cannot start a thread: {0}")]
    Thread(std::io::Error),
    /// A stage panicked, which is a bug.
    #[error("the {0} stage stopped unexpectedly; this is a bug")]
    Panicked(&'static str),
}

impl From<SolverStopped> for PipelineError {
    fn from(_: SolverStopped) -> Self {
        Self::Panicked("solver")
    }
}

/// Tracks `source` to its end or until it is stopped, calling `on_frame` for every frame in order.
///
/// An error means that the run could not start. A later one is the [`Outcome`]'s `failure`, and
/// requests a stop. `control` is a [`Control`], or just a `&`[`Stop`].
pub fn run(
    source: &mut dyn Source,
    backend: &Backend,
    settings: &Settings,
    options: Options,
    control: impl Into<Control>,
    mut on_frame: impl FnMut(FrameReport),
) -> Result<Outcome, PipelineError> {
    let (calibration, size) = (source.info().calibration, source.info().size);
    let (control, later) = (control.into(), settings.after_changes()?);
    // Allocating on the device in the middle of a run holds up every stage.
    let spare_buffers = if options.inspect { HELD_FRAMES } else { 0 };
    on_device!(backend, device => {
        let setup = |settings| {
            Setup::new(device, settings, &calibration, size).map(|new| Setup { spare_buffers, ..new })
        };
        let later = later.iter().map(|(from, later)| setup(later).map(|later| (*from, later)));
        let later: Vec<_> = later.collect::<Result<_, _>>()?;
        run_on(&setup(settings)?, &later, source, options, &control, &mut on_frame)
    })
}

/// Keeps the first failure of any thread, and stops the others.
struct Watch<'a> {
    failure: OnceLock<PipelineError>,
    stop: &'a Stop,
}

impl Watch<'_> {
    fn fail(&self, error: PipelineError) {
        self.failure.get_or_init(|| error);
        self.stop.request();
    }

    fn guard(&self, name: &'static str, work: impl FnOnce() -> Result<(), PipelineError>) {
        match catch_unwind(AssertUnwindSafe(work)) {
            Ok(Ok(())) => {}
            Ok(Err(
                PipelineError::Vision(cause) | PipelineError::Stereo(StereoError::Vision(cause)),
            )) => self.fail(PipelineError::Stage(name, cause)),
            Ok(Err(error)) => self.fail(error),
            Err(_) => self.fail(PipelineError::Panicked(name)),
        }
    }

    /// However `work` ends, its channels close, which ends the stages on both sides of it.
    fn spawn<'s>(
        &'s self,
        scope: &'s Scope<'s, '_>,
        name: &'static str,
        work: impl FnOnce() -> Result<(), PipelineError> + Send + 's,
    ) {
        if let Err(error) =
            Builder::new().name(name.into()).spawn_scoped(scope, move || self.guard(name, work))
        {
            self.fail(PipelineError::Thread(error));
        }
    }
}

/// The settings that a stage has yet to change to, each with the position at which it does.
struct Later<'a, M>(&'a [(usize, Setup<M>)]);

impl<'a, M> Later<'a, M> {
    fn due(&mut self, position: usize) -> Result<Option<&'a Setup<M>>, VisionError> {
        #[cfg(test)]
        super::faults::strike(position)?;
        let due;
        (due, self.0) = self.0.split_at(self.0.partition_point(|(from, _)| position >= *from));
        Ok(due.last().map(|(_, setup)| setup))
    }
}

/// How many frames have passed each stage.
#[derive(Default)]
struct Passed {
    decode: AtomicUsize,
    prepare: AtomicUsize,
    matching: AtomicUsize,
    scene_flow: AtomicUsize,
    accumulate: AtomicUsize,
}

impl Passed {
    fn queued(&self, reported: usize) -> QueueDepths {
        // The later stages first, so that none seems to be ahead of the one before it.
        let [accumulate, scene_flow, matching, prepare, decode] =
            [&self.accumulate, &self.scene_flow, &self.matching, &self.prepare, &self.decode]
                .map(|count| count.load(Ordering::Relaxed));
        QueueDepths {
            prepare: decode.saturating_sub(prepare),
            matching: prepare.saturating_sub(matching),
            scene_flow: matching.saturating_sub(scene_flow),
            accumulate: scene_flow.saturating_sub(accumulate),
            output: accumulate.saturating_sub(reported),
        }
    }
}

fn run_on<M: Methods>(
    setup: &Setup<M>,
    later: &[(usize, Setup<M>)],
    source: &mut dyn Source,
    options: Options,
    control: &Control,
    on_frame: &mut dyn FnMut(FrameReport),
) -> Result<Outcome, PipelineError> {
    let (is_live, camera) = (source.camera_report().is_some(), OnceLock::new());
    let options = Options { realtime: options.realtime || is_live, ..options };
    // Unbounded, but never longer than the frames between its two ends.
    let (to_match, feedback) = unbounded();
    let mut prepare =
        PrepareStage::new(setup, options.map.as_ref().map_or(0, |map| map.keyframes().len()))?;
    let mut matching = MatchStage::new(setup, feedback, !options.realtime)?;
    let mut flow = FlowStage::new(setup)?;
    let mut accumulate = AccumulateStage::new(setup, options.clone(), to_match)?;
    matching.begin_with(accumulate.load(setup)?);

    let (size, selection, stop) = (source.info().size, setup.settings.capture, control.stop());
    let (decoders, passed) = (capture::decoders(), Passed::default());
    let has_idle_cores = !M::WORKS_ON_HOST && decoders >= 6;
    let (watch, outcome) = (Watch { failure: OnceLock::new(), stop }, OnceLock::new());
    std::thread::scope(|scope| {
        let (watch, outcome, camera, passed) = (&watch, &outcome, &camera, &passed);
        let ((to_decode, jobs), (to_deliver, tickets)) = (bounded(decoders), bounded(2 * decoders));
        let ((to_prepare, captured), (to_matching, prepared)) =
            (bounded(1), link(1, has_idle_cores));
        let ((to_flow, matched), (to_accumulate, flowed)) =
            (link(1, has_idle_cores), link(1, has_idle_cores));
        let (to_caller, reports) = link::<Reported<M>>(64, false);

        watch.spawn(scope, "capture", move || {
            capture::list(source, selection, stop, to_decode, to_deliver);
            camera.get_or_init(|| source.camera_report());
            Ok(())
        });
        for jobs in vec![jobs; decoders] {
            watch.spawn(scope, "decode", move || {
                capture::decode(jobs, size, &setup.calibration, &passed.decode, || {
                    if has_idle_cores && passed.queued(0).prepare == 1 {
                        setup.device.expect_frame();
                    }
                });
                Ok(())
            });
        }
        let waiting = options.realtime.then(|| captured.clone());
        watch.spawn(scope, "deliver", move || {
            match waiting {
                Some(waiting) => {
                    capture::deliver_paced(tickets, stop, to_prepare, waiting, is_live)
                }
                None => capture::deliver_all(tickets, control, to_prepare),
            }
            Ok(())
        });
        watch.spawn(scope, "prepare", move || {
            let mut later = Later(later);
            let stage = |frame: Captured| {
                later.due(frame.position)?.map_or(Ok(()), |setup| prepare.retune(setup))?;
                prepare.run(frame)
            };
            relay(captured.into_iter().flatten(), stage, (to_matching, &passed.prepare))
        });
        watch.spawn(scope, "match", move || {
            let mut later = Later(later);
            let stage = |frame: Prepared<M>| {
                later.due(frame.label.position)?.map_or(Ok(()), |setup| matching.retune(setup))?;
                matching.run(frame)
            };
            relay(prepared, stage, (to_flow, &passed.matching))
        });
        watch.spawn(scope, "scene flow", move || {
            let mut later = Later(later);
            let stage = |frame: Matched<M>| {
                later.due(frame.position())?.map_or(Ok(()), |setup| flow.retune(setup))?;
                flow.run(frame)
            };
            relay(matched, stage, (to_accumulate, &passed.scene_flow))
        });
        let to_next = if options.inspect {
            let (to_inspect, exhibits) = link(InspectStage::<M>::ROOM, false);
            watch.spawn(scope, "inspect", move || {
                let (mut later, mut inspect) = (Later(later), InspectStage::new(setup)?);
                let waiting = exhibits.frames.clone();
                let stage = |frame: Reported<M>| {
                    inspect.setup = later.due(frame.report.position)?.unwrap_or(inspect.setup);
                    inspect.run(frame, &waiting).map(Reported::from)
                };
                relay(exhibits, stage, (to_caller, &AtomicUsize::default()))
            });
            to_inspect
        } else {
            to_caller
        };
        watch.spawn(scope, "accumulate", move || {
            let mut later = Later(later);
            let run = |accumulate: &mut AccumulateStage<M>, frame: Matched<M>| {
                later.due(frame.position())?.map_or(Ok(()), |setup| accumulate.retune(setup))?;
                accumulate.run(frame)
            };
            // Guarded apart from the map's last solve, so that the poses so far survive a failure.
            watch.guard("accumulate", || {
                let output = (to_next, &passed.accumulate);
                relay_and_tidy(flowed, &mut accumulate, run, AccumulateStage::tidy, output)
            });
            outcome.get_or_init(|| accumulate.finish());
            Ok(())
        });
        watch.guard("output", || {
            for (count, passing) in (1..).zip(reports.frames) {
                let (report, _freed_afterwards) = passing.map_or_else(
                    |untracked| (*untracked, None),
                    |frame| (frame.report, frame.spent),
                );
                on_frame(FrameReport { queued: passed.queued(count), ..report });
            }
            Ok(())
        });
    });
    let camera = camera.into_inner().flatten();
    let outcome = Outcome { camera, ..outcome.into_inner().unwrap_or_default() };
    let failure = watch.failure.into_inner().or(outcome.failure);
    Ok(Outcome { stopped: stop.is_requested() || failure.is_some(), failure, ..outcome })
}
