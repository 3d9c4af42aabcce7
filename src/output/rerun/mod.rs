//! Logs a run for the [Rerun](https://rerun.io) viewer, from a thread of its own.
//!
//! A sink that backs up stops that thread, and the [`Backlog`] before it then sheds pictures, so
//! tracking never waits and memory is bounded. No frame costs more for coming late in a run.

mod blueprint;
mod camera;
mod cloud;
mod error;
mod layout;
mod plots;
mod scene;
mod segments;
mod sheet;
mod sink;
mod target;
mod text;
mod viewer;
mod world;

pub use error::RerunError;
pub use target::RerunTarget;

use super::viewing::{Backlog, Shed};
use crate::eval::Trajectory;
use crate::pipeline::{FrameReport, Outcome};
use crate::source::SourceInfo;
use crossbeam::channel::{self, Receiver, RecvTimeoutError, Sender};
use scene::Scene;
use sink::Outlet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// How long a viewer may take nothing, once the run has ended.
const PATIENCE: Duration = Duration::from_secs(5);
/// Notes beyond this many waiting ones are left out.
const MOST_NOTES: usize = 1024;

/// A run's log, in a file or a viewer.
pub struct RerunLog {
    backlog: Backlog,
    /// How many frames have been offered, which is what dates a note.
    offered: AtomicUsize,
    notes: Sender<(usize, String)>,
    outcome: Arc<OnceLock<Outcome>>,
    outlet: Arc<Outlet>,
    /// Taken by whichever of `finish` and `drop` comes first.
    done: Option<Receiver<Result<(), RerunError>>>,
}

impl RerunLog {
    /// Makes the file and its folder, or reaches the viewer. An existing file is an error, unless
    /// `replace` is set. The `reference` serves only to be shown.
    pub fn open(
        target: &RerunTarget,
        replace: bool,
        source: &SourceInfo,
        reference: Option<&Trajectory>,
    ) -> Result<Self, RerunError> {
        let outlet = Arc::new(Outlet::open(target, replace)?);
        let scene = Scene::new(&outlet, source, reference)?;
        let (backlog, outcome) = (Backlog::default(), Arc::<OnceLock<Outcome>>::default());
        let ((notes, noted), (report, done)) = (channel::bounded(MOST_NOTES), channel::bounded(1));
        let shared = (backlog.clone(), outcome.clone(), outlet.clone());
        let work = move || {
            let (backlog, outcome, outlet) = shared;
            drain(scene, &backlog, &noted, &outcome, &outlet);
            let _ = report.send(outlet.close());
        };
        std::thread::Builder::new().name("rerun".into()).spawn(work).map_err(RerunError::sdk)?;
        let log = Self { backlog, offered: 0.into(), notes, outcome, outlet, done: Some(done) };
        source.warnings.iter().for_each(|warning| log.note(warning));
        Ok(log)
    }

    /// Queues a frame. It never waits.
    pub fn offer(&self, report: &FrameReport) {
        self.offered.fetch_add(1, Relaxed);
        self.backlog.offer(report);
    }

    /// Queues a warning, to be shown at the frame that was last offered. It never waits.
    pub fn note(&self, text: &str) {
        let _ = self.notes.try_send((self.offered.load(Relaxed), text.into()));
    }

    /// Logs what is still queued, and the final poses. A file is always waited for; a viewer until
    /// it has taken nothing for five seconds, which is [`RerunError::ViewerLost`].
    pub fn finish(mut self, outcome: &Outcome) -> Result<Shed, RerunError> {
        let (segments, graph) = (outcome.segments.clone(), outcome.graph.clone());
        self.outcome.get_or_init(|| Outcome { segments, graph, ..Outcome::default() });
        if let Some(failure) = &outcome.failure {
            self.note(&format!("the run stopped early: {failure}"));
        }
        self.close().map(|()| self.backlog.shed())
    }

    fn close(&mut self) -> Result<(), RerunError> {
        let Some(done) = self.done.take() else { return Ok(()) };
        self.backlog.close();
        loop {
            let sent = self.outlet.sent();
            match (done.recv_timeout(PATIENCE), self.outlet.stalled()) {
                (Ok(result), _) => return result,
                (Err(RecvTimeoutError::Disconnected), _) => {
                    return Err(RerunError::sdk("the logging thread panicked"));
                }
                // The SDK cannot be interrupted, so its threads are left to end with the process.
                (Err(_), Some(stalled)) if self.outlet.sent() == sent => return Err(stalled),
                (Err(_), _) => {}
            }
        }
    }
}

impl Drop for RerunLog {
    fn drop(&mut self) {
        let never_began = self.done.is_some() && self.offered.load(Relaxed) == 0;
        let _ = self.close();
        if never_began {
            // Or it would stand in the way of the corrected command.
            self.outlet.discard();
        }
    }
}

/// Logs each frame as it comes, until there are no more or nothing can take them.
fn drain(
    mut scene: Scene,
    backlog: &Backlog,
    notes: &Receiver<(usize, String)>,
    outcome: &OnceLock<Outcome>,
    outlet: &Outlet,
) {
    let (mut logged, mut early) = (0, None);
    while let Some(report) = backlog.take().filter(|_| outlet.is_open()) {
        scene.frame(&report);
        logged += 1;
        while let Some((offered, text)) = early.take().or_else(|| notes.try_recv().ok()) {
            if offered > logged + backlog.shed().frames {
                early = Some((offered, text));
                break;
            }
            scene.note(&text);
        }
    }
    early.into_iter().chain(notes.try_iter()).for_each(|(_, text)| scene.note(&text));
    scene.finish(outcome.get());
}
