//! One run, as the window follows it: tracked on one thread, and filed on another.

use super::archive::Archive;
use super::log::Log;
use crate::app::job::{RunObserver, RunRequest, RunStart, Runner, StoppedBeforeStart};
use anyhow::Context as _;
use bundleflow::image::RgbdImage;
use bundleflow::output::Summary;
use bundleflow::output::viewing::Backlog;
use bundleflow::pipeline::{FrameReport, Outcome};
use bundleflow::source::PendingFrame;
use bundleflow::source::camera::CameraReport;
use eframe::egui::Context;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

const MOST_NOTES: usize = 200;
/// Frames that come faster than this share a repaint.
const REPAINT: Duration = Duration::from_millis(16);

/// What the run's own threads write. They must not wait, so the window only copies it.
#[derive(Clone, Default)]
pub struct Status {
    pub notes: VecDeque<String>,
    pub camera: Option<CameraReport>,
    pub last_frame: Option<Instant>,
    /// Whether every report has been filed.
    pub is_over: bool,
    pub error: Option<String>,
}

pub struct Shared {
    /// From the start of tracking. The window holds this lock while it lays out its panels.
    pub log: Mutex<Option<Log>>,
    pub archive: Archive,
    status: Mutex<Status>,
    start: OnceLock<Arc<RunStart>>,
    ending: Mutex<Option<(Outcome, Summary)>>,
    backlog: Backlog,
    window: Context,
}

pub struct Run {
    pub request: RunRequest,
    pub shared: Arc<Shared>,
    thread: std::io::Result<JoinHandle<anyhow::Result<()>>>,
}

impl Run {
    /// Begins once `earlier` has stopped and saved, since both may want one camera.
    pub fn spawn(
        window: &Context,
        runner: Runner,
        request: RunRequest,
        earlier: Option<Self>,
    ) -> Self {
        let shared = Arc::new(Shared {
            log: Mutex::default(),
            archive: Archive::default(),
            status: Mutex::default(),
            start: OnceLock::new(),
            ending: Mutex::default(),
            backlog: Backlog::default(),
            window: window.clone(),
        });
        let (own, given) = (shared.clone(), request.clone());
        let thread = std::thread::Builder::new().name("run".into()).spawn(move || {
            let before = earlier.map_or(Ok(()), |earlier| earlier.hand_over(&own));
            let result = std::thread::scope(|scope| {
                let filing = std::thread::Builder::new().name("window".into());
                filing.spawn_scoped(scope, || own.file())?;
                let result = catch_unwind(AssertUnwindSafe(|| runner(&given, own.clone())));
                own.backlog.close();
                result.unwrap_or_else(|_| {
                    anyhow::bail!("the run stopped unexpectedly; this is a bug")
                })
            });
            own.conclude(result.as_ref().err().map(hints::error));
            match result {
                Err(error) if error.is::<StoppedBeforeStart>() => before.and(Err(error)),
                result => result.and(before),
            }
        });
        if let Err(error) = &thread {
            shared.conclude(Some(format!("cannot start a thread: {error}")));
        }
        Self { request, shared, thread }
    }

    pub fn status(&self) -> Status {
        self.shared.status.lock().clone()
    }

    /// Makes way for `next`. An error that the window has not shown goes to its notes, and counts.
    fn hand_over(self, next: &Shared) -> anyhow::Result<()> {
        let was_shown = self.status().is_over;
        let result = self.finish().context("the run before failed");
        match &result {
            Err(error) if !was_shown && !error.is::<StoppedBeforeStart>() => {
                next.note(&format!("{error:#}"))
            }
            _ => return Ok(()),
        }
        result
    }

    /// Stops it, and waits until its results are saved.
    pub fn finish(self) -> anyhow::Result<()> {
        self.request.control.stop().request();
        self.thread?.join().unwrap_or_else(|_| anyhow::bail!("the run stopped unexpectedly"))
    }
}

impl Shared {
    /// The images of a keyframe of the saved map, if this run's lens serves to show them.
    pub fn saved_image(&self, keyframe: usize) -> Result<Arc<RgbdImage>, String> {
        let start = self.start.get().ok_or("The run has not begun.")?;
        let photo = start.map.as_ref().map_or(Ok(None), |map| map.photo(keyframe));
        let photo = photo.map_err(|error| error.to_string())?;
        let photo = photo.filter(|photo| photo.calibration.colour == start.info.calibration.colour);
        Ok(Arc::new(photo.ok_or("The map has no image of this keyframe from this camera.")?.image))
    }

    /// Moves each report into the log and the archive.
    fn file(&self) {
        let (mut lens, mut is_writable) = (None, true);
        while let Some(report) = self.backlog.take() {
            let Some(start) = self.start.get() else { continue };
            lens = lens.or_else(|| self.log.lock().as_ref().map(|log| log.lens.clone()));
            let cloud = lens.as_ref().and_then(|lens| Log::cloud_of(lens, &report));
            self.archive.hold(&report);
            self.log
                .lock()
                .iter_mut()
                .zip([cloud])
                .for_each(|(log, cloud)| log.add(&report, cloud));
            self.window.request_repaint_after(REPAINT);
            if is_writable && let Err(error) = self.archive.write(&report, &start.folder) {
                is_writable = false;
                let from = report.position;
                self.note(&format!(
                    "from frame {from} on, nothing is kept for inspecting later: {error}"
                ));
            }
        }
    }

    fn conclude(&self, error: Option<String>) {
        let ending = self.ending.lock().take();
        if let (Some(log), Some((outcome, summary))) = (&mut *self.log.lock(), ending) {
            log.paths.finish(&outcome);
            (log.summary, log.revision) = (Some(summary), log.revision + 1);
        }
        let mut status = self.status.lock();
        (status.is_over, status.error) = (true, error);
        drop(status);
        self.window.request_repaint();
    }
}

impl RunObserver for Shared {
    fn on_start(&self, start: RunStart) {
        start.info.warnings.iter().for_each(|warning| self.note(warning));
        let log = Log::new(self.start.get_or_init(|| Arc::new(start)).clone());
        *self.log.lock() = Some(log);
        self.status.lock().last_frame = Some(Instant::now());
        self.window.request_repaint();
    }

    fn on_source_frame(&self, frame: &PendingFrame) {
        self.archive.list(frame);
    }

    fn on_camera_report(&self, report: CameraReport) {
        self.status.lock().camera = Some(report);
    }

    fn on_frame(&self, report: &FrameReport) {
        self.status.lock().last_frame = Some(Instant::now());
        self.backlog.offer(report);
    }

    fn note(&self, text: &str) {
        let notes = &mut self.status.lock().notes;
        notes.push_front(hints::with_flags(text));
        notes.truncate(MOST_NOTES);
    }

    fn on_end(&self, outcome: Outcome, summary: Summary) {
        *self.ending.lock() = Some((outcome, summary));
    }
}
