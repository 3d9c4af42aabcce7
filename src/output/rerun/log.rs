//! The handle that a run holds, and the logging thread behind it.

use super::dense::DenseLogger;
use super::error::RerunError;
use super::run_logger::RunLogger;
use super::sink::Destination;
use super::target::RerunTarget;
use crate::eval::Trajectory;
use crate::output::viewing::{Backlog, Shed};
use crate::pipeline::{FrameReport, LiveVolume, Outcome};
use crate::source::SourceInfo;
use crossbeam::channel::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// How long a viewer may accept no data, once the run has ended.
const STALL_TIMEOUT: Duration = Duration::from_secs(5);
/// Notes beyond this many waiting ones are left out.
const MAX_NOTES: usize = 1024;

/// A run's log, in a file or a viewer.
pub struct RerunLog {
    backlog: Backlog,
    /// How many frames have been offered. A note is shown at the frame that this counts up to.
    offered: AtomicUsize,
    notes: Sender<(usize, String)>,
    outcome: Arc<OnceLock<Outcome>>,
    dense: Arc<OnceLock<LiveVolume>>,
    destination: Arc<Destination>,
    /// The logging thread's result. Whichever of `finish` and `drop` comes first takes it.
    done: Option<Receiver<Result<(), RerunError>>>,
}

impl RerunLog {
    /// Makes the file and its folder, or reaches the viewer. An existing file is an error, unless
    /// `replace` is set. The `reference` is used only for display.
    pub fn open(
        target: &RerunTarget,
        replace: bool,
        source: &SourceInfo,
        reference: Option<&Trajectory>,
    ) -> Result<Self, RerunError> {
        let destination = Arc::new(Destination::open(target, replace)?);
        let run_logger = RunLogger::new(&destination, source, reference)?;
        let backlog = Backlog::default();
        let outcome = Arc::<OnceLock<Outcome>>::default();
        let dense = Arc::<OnceLock<LiveVolume>>::default();
        let (notes, pending_notes) = channel::bounded(MAX_NOTES);
        let (result_sender, done) = channel::bounded(1);
        let work = {
            let backlog = backlog.clone();
            let (outcome, dense) = (outcome.clone(), dense.clone());
            let destination = destination.clone();
            move || {
                drain(run_logger, &backlog, &pending_notes, &outcome, &dense, &destination);
                let _ = result_sender.send(destination.close());
            }
        };
        std::thread::Builder::new().name("rerun".into()).spawn(work).map_err(RerunError::sdk)?;
        let log = Self {
            backlog,
            offered: 0.into(),
            notes,
            outcome,
            dense,
            destination,
            done: Some(done),
        };
        source.warnings.iter().for_each(|warning| log.note(warning));
        Ok(log)
    }

    /// Also logs the run's live volume, as it grows.
    pub fn show_volume(&self, volume: &LiveVolume) {
        self.dense.get_or_init(|| volume.clone());
    }

    /// Queues a frame. It never blocks.
    pub fn offer(&self, report: &FrameReport) {
        self.offered.fetch_add(1, Relaxed);
        self.backlog.offer(report);
    }

    /// Queues a warning, to be shown at the frame that was last offered. It never blocks.
    pub fn note(&self, text: &str) {
        let _ = self.notes.try_send((self.offered.load(Relaxed), text.into()));
    }

    /// Logs what is still queued, and the final poses. A file is always waited for; a viewer until
    /// it has taken nothing for five seconds, which is [`RerunError::ViewerLost`].
    pub fn finish(mut self, outcome: &Outcome) -> Result<Shed, RerunError> {
        self.outcome.get_or_init(|| Outcome {
            segments: outcome.segments.clone(),
            graph: outcome.graph.clone(),
            ..Outcome::default()
        });
        if let Some(failure) = &outcome.failure {
            self.note(&format!("the run stopped early: {failure}"));
        }
        self.close().map(|()| self.backlog.shed())
    }

    fn close(&mut self) -> Result<(), RerunError> {
        let Some(done) = self.done.take() else { return Ok(()) };
        self.backlog.close();
        loop {
            let sent = self.destination.sent();
            match (done.recv_timeout(STALL_TIMEOUT), self.destination.stalled()) {
                (Ok(result), _) => return result,
                (Err(RecvTimeoutError::Disconnected), _) => {
                    return Err(RerunError::sdk("the logging thread panicked"));
                }
                // The SDK cannot be interrupted, so its threads are left to end with the process.
                (Err(_), Some(stalled)) if self.destination.sent() == sent => return Err(stalled),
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
            // An empty file would make the corrected command fail, since its name is taken.
            self.destination.discard();
        }
    }
}

/// Logs each frame as it comes, until there are no more or nothing can take them.
fn drain(
    mut run_logger: RunLogger,
    backlog: &Backlog,
    notes: &Receiver<(usize, String)>,
    outcome: &OnceLock<Outcome>,
    dense: &OnceLock<LiveVolume>,
    destination: &Destination,
) {
    let mut logged = 0;
    // This holds a note that belongs to a frame which is still in the backlog.
    let mut early = None;
    while let Some(report) = backlog.take()
        && destination.is_open()
    {
        if run_logger.dense.is_none() {
            run_logger.dense = dense.get().cloned().map(DenseLogger::new);
        }
        run_logger.frame(&report);
        logged += 1;
        while let Some((offered, text)) = early.take().or_else(|| notes.try_recv().ok()) {
            if offered > logged + backlog.shed().frames {
                early = Some((offered, text));
                break;
            }
            run_logger.note(&text);
        }
    }
    early.into_iter().chain(notes.try_iter()).for_each(|(_, text)| run_logger.note(&text));
    run_logger.finish(outcome.get());
}
