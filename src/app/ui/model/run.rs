//! The threads of a run in the window: one tracks, one stores its reports, and one follows its mesh.

use super::archive::Archive;
use super::dense::DenseScene;
use super::history::RunHistory;
use crate::app::hints;
use crate::app::job::{RunObserver, RunRequest, RunStart, Runner, StoppedBeforeStart};
use anyhow::Context as _;
use bundleflow::image::RgbdImage;
use bundleflow::output::Summary;
use bundleflow::output::viewing::{Backlog, FloorPlan};
use bundleflow::pipeline::{FrameReport, Outcome};
use bundleflow::source::PendingFrame;
use bundleflow::source::camera::CameraReport;
use crossbeam::channel::{Receiver, RecvTimeoutError};
use eframe::egui::Context;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

const MAX_NOTES: usize = 200;
/// The least time between two updates of the mesh. They never take over a fifth of all the time.
const MESH_PAUSE: Duration = Duration::from_millis(100);
/// Frames that come faster than this share a repaint.
const REPAINT: Duration = Duration::from_millis(16);

/// The run's threads write this and must not block, so the window only ever copies it.
#[derive(Clone, Default)]
pub struct RunStatus {
    pub notes: VecDeque<String>,
    pub camera: Option<CameraReport>,
    pub last_frame: Option<Instant>,
    /// Whether every report has been stored.
    pub is_over: bool,
    pub error: Option<String>,
}

/// The state that the run's threads share with the window.
pub struct RunState {
    /// Present from the start of tracking. The window holds this lock while it lays out its panels.
    pub history: Mutex<Option<RunHistory>>,
    pub archive: Archive,
    status: Mutex<RunStatus>,
    start: OnceLock<Arc<RunStart>>,
    ending: Mutex<Option<(Outcome, Summary)>>,
    backlog: Backlog,
    window: Context,
}

pub struct RunThread {
    pub request: RunRequest,
    pub state: Arc<RunState>,
    thread: std::io::Result<JoinHandle<anyhow::Result<()>>>,
}

impl RunThread {
    /// Begins once `previous` has stopped and saved, since both may want one camera.
    pub fn spawn(
        window: &Context,
        runner: Runner,
        request: RunRequest,
        previous: Option<Self>,
    ) -> Self {
        let state = Arc::new(RunState {
            history: Mutex::default(),
            archive: Archive::default(),
            status: Mutex::default(),
            start: OnceLock::new(),
            ending: Mutex::default(),
            backlog: Backlog::default(),
            window: window.clone(),
        });
        let thread_state = state.clone();
        let thread_request = request.clone();
        let thread = std::thread::Builder::new().name("run".into()).spawn(move || {
            let previous_result =
                previous.map_or(Ok(()), |previous| previous.hand_over(&thread_state));
            let result = std::thread::scope(|scope| {
                let storing = std::thread::Builder::new().name("window".into());
                storing.spawn_scoped(scope, || thread_state.store_reports())?;
                let (running, ended) = crossbeam::channel::bounded::<()>(0);
                let state = &thread_state;
                std::thread::Builder::new()
                    .name("mesh".into())
                    .spawn_scoped(scope, move || state.follow_volume(&ended))?;
                let result = catch_unwind(AssertUnwindSafe(|| {
                    runner(&thread_request, thread_state.clone())
                }));
                thread_state.backlog.close();
                drop(running);
                result.unwrap_or_else(|_| {
                    anyhow::bail!("the run stopped unexpectedly; this is a bug")
                })
            });
            thread_state.mark_over(result.as_ref().err().map(hints::error));
            match result {
                Err(error) if error.is::<StoppedBeforeStart>() => previous_result.and(Err(error)),
                result => result.and(previous_result),
            }
        });
        if let Err(error) = &thread {
            state.mark_over(Some(format!("cannot start a thread: {error}")));
        }
        Self { request, state, thread }
    }

    pub fn status(&self) -> RunStatus {
        self.state.status.lock().clone()
    }

    /// Stops this run for `next`. If it fails in a way that the window has not yet shown, `next`
    /// shows the error as a note, and it is returned.
    fn hand_over(self, next: &RunState) -> anyhow::Result<()> {
        let was_shown = self.status().is_over;
        let result = self.finish().context("the run before failed");
        match &result {
            Err(error) if !was_shown && !error.is::<StoppedBeforeStart>() => {
                next.note(&hints::error(error))
            }
            _ => return Ok(()),
        }
        result
    }

    /// Stops the run, and waits until its results are saved.
    pub fn finish(self) -> anyhow::Result<()> {
        self.request.control.stop().request();
        self.thread?.join().unwrap_or_else(|_| anyhow::bail!("the run stopped unexpectedly"))
    }
}

impl RunState {
    /// The images of a keyframe of the saved map, if they were taken with this run's intrinsics.
    pub fn saved_image(&self, keyframe: usize) -> Result<Arc<RgbdImage>, String> {
        let start = self.start.get().ok_or("The run has not begun.")?;
        let photo = start.map.as_ref().map_or(Ok(None), |map| map.photo(keyframe));
        let photo = photo.map_err(|error| error.to_string())?;
        let photo = photo.filter(|photo| photo.calibration.colour == start.info.calibration.colour);
        Ok(Arc::new(photo.ok_or("The map has no image of this keyframe from this camera.")?.image))
    }

    pub fn is_stereo(&self) -> bool {
        self.start.get().is_some_and(|start| start.info.baseline_m.is_some())
    }

    /// Moves each report into the history and the archive.
    fn store_reports(&self) {
        let mut lens = None;
        let mut is_writable = true;
        while let Some(report) = self.backlog.take() {
            let Some(start) = self.start.get() else { continue };
            lens =
                lens.or_else(|| self.history.lock().as_ref().map(|history| history.lens.clone()));
            let cloud = lens.as_ref().and_then(|lens| RunHistory::cloud_of(lens, &report));
            self.archive.hold(&report);
            if let Some(history) = &mut *self.history.lock() {
                history.add(&report, cloud);
            }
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

    /// Takes the live volume whenever frames have come, and once more when the run has `ended`.
    fn follow_volume(&self, ended: &Receiver<()>) {
        let (mut scene, mut floor_plan) = (DenseScene::default(), FloorPlan::default());
        let (mut pause, mut shown_frame) = (MESH_PAUSE, None);
        loop {
            let is_last = ended.recv_timeout(pause) != Err(RecvTimeoutError::Timeout);
            let last_frame = self.status.lock().last_frame;
            if let Some(live) = self.start.get().and_then(|start| start.dense.as_ref())
                && (std::mem::replace(&mut shown_frame, last_frame) != last_frame || is_last)
            {
                let began = Instant::now();
                scene.update(live.now(), &mut floor_plan);
                pause = MESH_PAUSE.max(4 * began.elapsed());
                if let Some(history) = &mut *self.history.lock() {
                    history.dense = Some(Arc::new(scene.clone()));
                    history.revision += 1;
                }
                self.window.request_repaint();
            }
            if is_last {
                return;
            }
        }
    }

    fn mark_over(&self, error: Option<String>) {
        let ending = self.ending.lock().take();
        if let (Some(history), Some((outcome, summary))) = (&mut *self.history.lock(), ending) {
            history.paths.finish(&outcome);
            history.summary = Some(summary);
            history.revision += 1;
        }
        let mut status = self.status.lock();
        status.is_over = true;
        status.error = error;
        drop(status);
        self.window.request_repaint();
    }
}

impl RunObserver for RunState {
    fn on_start(&self, start: RunStart) {
        start.info.warnings.iter().for_each(|warning| self.note(warning));
        let history = RunHistory::new(self.start.get_or_init(|| Arc::new(start)).clone());
        *self.history.lock() = Some(history);
        self.status.lock().last_frame = Some(Instant::now());
        self.window.request_repaint();
    }

    fn on_source_frame(&self, frame: &PendingFrame) {
        self.archive.add_source_frame(frame);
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
        notes.truncate(MAX_NOTES);
    }

    fn on_end(&self, outcome: Outcome, summary: Summary) {
        *self.ending.lock() = Some((outcome, summary));
    }
}
