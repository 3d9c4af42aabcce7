//! Starting the stages' threads, and stopping them in order.

use super::accumulate::AccumulateStage;
use super::matching::MatchStage;
use super::messages::Passing;
use super::prepare::PrepareStage;
use super::scene_flow::FlowStage;
use super::setup::SIDES;
use super::{FrameReport, Outcome, Settings, SettingsError, Setup, capture};
use crate::geometry::{CalibrationError, Size};
use crate::map::SolverStopped;
use crate::source::Source;
use crate::vision::backend::{Methods, on_device};
use crate::vision::{Backend, VisionError};
use crossbeam::channel::{Sender, bounded, unbounded};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::{Builder, Scope};

/// How a run goes. None of this changes what a replay finds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// Pace the frames by their stamps and drop those there is no time for, as with a camera.
    /// No stage then waits for feedback, so the run does not repeat. A live camera implies it.
    pub realtime: bool,
    /// Put each frame's moving mask in its report.
    pub masks: bool,
}

/// Asks a run to take no more frames. Those under way are finished. Clones share the request.
#[derive(Debug, Clone, Default)]
pub struct Stop(Arc<AtomicBool>);

impl Stop {
    /// Makes the request, from any thread.
    pub fn request(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Whether it has been made.
    pub fn is_requested(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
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
    /// The backend failed.
    #[error(transparent)]
    Vision(#[from] VisionError),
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

/// Tracks `source` to its end or until `stop`, calling `on_frame` for every frame in order.
///
/// An error means that the run could not start. A later one is the [`Outcome`]'s `failure`, and
/// requests `stop`.
pub fn run(
    source: &mut dyn Source,
    backend: &Backend,
    settings: &Settings,
    options: Options,
    stop: &Stop,
    mut on_frame: impl FnMut(FrameReport),
) -> Result<Outcome, PipelineError> {
    let (calibration, size) = (source.info().calibration, source.info().size);
    on_device!(backend, device => {
        run_on(&Setup::new(device, settings, &calibration, size)?, source, options, stop, &mut on_frame)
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
        if let Err(error) =
            catch_unwind(AssertUnwindSafe(work)).unwrap_or(Err(PipelineError::Panicked(name)))
        {
            self.fail(error);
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

/// Passes each frame through `stage`, until either side closes.
fn relay<In, Out, E>(
    input: impl IntoIterator<Item = Passing<In>>,
    mut stage: impl FnMut(In) -> Result<Out, E>,
    output: Sender<Passing<Out>>,
) -> Result<(), PipelineError>
where
    PipelineError: From<E>,
{
    for passing in input {
        let passing = match passing {
            Ok(frame) => Ok(stage(frame)?),
            Err(report) => Err(report),
        };
        if output.send(passing).is_err() {
            break;
        }
    }
    Ok(())
}

fn run_on<M: Methods>(
    setup: &Setup<M>,
    source: &mut dyn Source,
    options: Options,
    stop: &Stop,
    on_frame: &mut dyn FnMut(FrameReport),
) -> Result<Outcome, PipelineError> {
    let (is_live, camera) = (source.camera_report().is_some(), OnceLock::new());
    let options = Options { realtime: options.realtime || is_live, ..options };
    // Unbounded, but never longer than the frames between its two ends.
    let (to_match, feedback) = unbounded();
    let mut prepare = PrepareStage::new(setup)?;
    let mut matching = MatchStage::new(setup, feedback, !options.realtime)?;
    let mut flow = FlowStage::new(setup)?;
    let mut accumulate = AccumulateStage::new(setup, options, to_match)?;

    let (size, selection) = (source.info().size, setup.settings.capture);
    let decoders = rayon::current_num_threads().min(16);
    let (watch, outcome) = (Watch { failure: OnceLock::new(), stop }, OnceLock::new());
    std::thread::scope(|scope| {
        let (watch, outcome, camera) = (&watch, &outcome, &camera);
        let ((to_decode, jobs), (to_deliver, tickets)) = (bounded(decoders), bounded(2 * decoders));
        let ((to_prepare, captured), (to_matching, prepared)) = (bounded(1), bounded(1));
        let ((to_flow, matched), (to_accumulate, flowed)) = (bounded(1), bounded(1));
        let (to_caller, reports) = bounded(64);

        watch.spawn(scope, "capture", move || {
            capture::list(source, selection, stop, to_decode, to_deliver);
            camera.get_or_init(|| source.camera_report());
            Ok(())
        });
        for jobs in vec![jobs; decoders] {
            watch.spawn(scope, "decode", move || {
                capture::decode(jobs, size, &setup.calibration);
                Ok(())
            });
        }
        let waiting = options.realtime.then(|| captured.clone());
        watch.spawn(scope, "deliver", move || {
            match waiting {
                Some(waiting) => {
                    capture::deliver_paced(tickets, stop, to_prepare, waiting, is_live)
                }
                None => capture::deliver_all(tickets, stop, to_prepare),
            }
            Ok(())
        });
        watch.spawn(scope, "prepare", move || {
            relay(captured.into_iter().flatten(), |frame| prepare.run(frame), to_matching)
        });
        watch.spawn(scope, "match", move || relay(prepared, |frame| matching.run(frame), to_flow));
        watch.spawn(scope, "scene flow", move || {
            relay(matched, |frame| flow.run(frame), to_accumulate)
        });
        watch.spawn(scope, "accumulate", move || {
            // Guarded apart from the map's last solve, so that the poses so far survive a failure.
            watch.guard("accumulate", || relay(flowed, |frame| accumulate.run(frame), to_caller));
            outcome.get_or_init(|| accumulate.finish());
            Ok(())
        });
        watch.guard("output", || {
            reports
                .into_iter()
                .for_each(|report| on_frame(report.unwrap_or_else(|untracked| *untracked)));
            Ok(())
        });
    });
    let camera = camera.into_inner().flatten();
    let outcome = Outcome { camera, ..outcome.into_inner().unwrap_or_default() };
    Ok(Outcome {
        failure: watch.failure.into_inner().or(outcome.failure),
        stopped: stop.is_requested(),
        ..outcome
    })
}
