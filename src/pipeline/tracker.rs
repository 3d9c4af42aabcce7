//! Tracking frames that the caller pushes, as from a camera of their own.

use super::{FrameReport, Options, Outcome, PipelineError, Settings, Stop, run};
use crate::geometry::{Calibration, Size, Stamp};
use crate::image::RgbdImage;
use crate::source::camera::CameraReport;
use crate::source::{PendingFrame, Source, SourceInfo};
use crate::vision::Backend;
use crossbeam::channel::{Receiver, RecvTimeoutError, Sender, bounded, unbounded};
use std::thread::{Builder, JoinHandle};
use std::time::Duration;

/// Why a frame was not taken. Unless tracking has stopped, the next one may be.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum PushError {
    /// Its images are not of the sizes that the tracker was started for.
    #[error("{0}; start another tracker for another size")]
    Size(String),
    /// Its stamp, and that of the frame before, which it does not follow.
    #[error("the stamp {0} s is not after {1} s; push frames in the order of their stamps")]
    Stamp(Stamp, Stamp),
    /// A stage has failed.
    #[error("tracking has stopped; `finish` gives the cause and the results so far")]
    Stopped,
}

type Thread = JoinHandle<Result<Outcome, PipelineError>>;

/// The pipeline on threads of its own. Each frame that is pushed gets one report, in order.
///
/// The same frames give the same poses as a replay of them. With [`Options::realtime`] a push does
/// not wait for tracking, and a frame that it has no time for is reported as dropped.
///
/// ```
/// use bundleflow::pipeline::{Options, Settings, Tracker};
/// use bundleflow::{geometry::Size, synth::Scene, vision::Backend};
///
/// let camera = Scene::room().with_size(Size::new(320, 240));
/// let (backend, settings) = (Backend::cpu(), Settings::default());
/// let mut tracker =
///     Tracker::start(camera.calibration(), camera.size(), &backend, &settings, Options::default())?;
/// for frame in 0..5 {
///     tracker.push(camera.stamp(frame), camera.render(frame))?;
///     let report = tracker.wait().ok_or("tracking has stopped")?;
///     assert_eq!(report.tracking.state(), "tracked");
/// }
/// assert_eq!(tracker.finish().segments[0].trajectory.poses().len(), 5);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Tracker {
    calibration: Calibration,
    size: Size,
    /// Until the run is ended.
    running: Option<(Sender<PendingFrame>, Thread)>,
    reports: Receiver<FrameReport>,
    last_stamp: Option<Stamp>,
    pushed: usize,
    reported: usize,
}

impl Tracker {
    /// Starts tracking a camera whose colour images are of `size`. The settings' choice of frames
    /// does not apply.
    pub fn start(
        calibration: Calibration,
        size: Size,
        backend: &Backend,
        settings: &Settings,
        options: Options,
    ) -> Result<Self, PipelineError> {
        let ((to_track, frames), (to_caller, reports)) = (bounded(1), unbounded());
        let (ready, readiness) = bounded(1);
        let mut source = Pushed {
            info: SourceInfo::new("pushed frames", size, calibration),
            is_live: options.realtime,
            ready: Some(ready),
            frames,
            next: None,
        };
        let (backend, settings) =
            (backend.clone(), Settings { capture: Default::default(), ..settings.clone() });
        let work = move || {
            let report = |report| drop(to_caller.send(report));
            run(&mut source, &backend, &settings, options, &Stop::default(), report)
        };
        let thread = Builder::new().name("tracker".into()).spawn(work);
        let mut tracker = Self {
            calibration,
            size,
            running: Some((to_track, thread.map_err(PipelineError::Thread)?)),
            reports,
            last_stamp: None,
            pushed: 0,
            reported: 0,
        };
        match readiness.recv() {
            Ok(()) => Ok(tracker),
            Err(_) => Err(tracker.end().failure.unwrap_or(PipelineError::Panicked("tracker"))),
        }
    }

    /// Hands over a frame, whose colour was taken at `stamp`. Its report has the number of frames
    /// pushed before it as its position.
    pub fn push(&mut self, stamp: Stamp, image: RgbdImage) -> Result<(), PushError> {
        image.check_sizes(self.size, &self.calibration).map_err(PushError::Size)?;
        if let Some(last) = self.last_stamp.filter(|&last| last >= stamp) {
            return Err(PushError::Stamp(stamp, last));
        }
        let (frames, _) = self.running.as_ref().ok_or(PushError::Stopped)?;
        let frame = PendingFrame::new(self.pushed, stamp, || Ok(image));
        frames.send(frame).or(Err(PushError::Stopped))?;
        (self.last_stamp, self.pushed) = (Some(stamp), self.pushed + 1);
        Ok(())
    }

    /// The next report, if it is ready. Reports are kept until they are taken.
    pub fn poll(&mut self) -> Option<FrameReport> {
        self.reports.try_recv().ok().inspect(|_| self.reported += 1)
    }

    /// Waits for the next report. There is none if every frame has had its own, or a stage failed.
    pub fn wait(&mut self) -> Option<FrameReport> {
        let is_owed = self.reported < self.pushed;
        is_owed.then(|| self.reports.recv().ok())?.inspect(|_| self.reported += 1)
    }

    /// Tracks the frames that are under way, solves the map, and saves it if the options ask for
    /// that. Reports that were not taken are lost, so [`Self::wait`] for those first.
    ///
    /// Dropping the tracker does the same, but tells of no failure.
    pub fn finish(mut self) -> Outcome {
        self.end()
    }

    fn end(&mut self) -> Outcome {
        let Some((frames, thread)) = self.running.take() else { return Outcome::default() };
        drop(frames);
        match thread.join().unwrap_or(Err(PipelineError::Panicked("tracker"))) {
            Ok(outcome) => Outcome { camera: None, ..outcome },
            Err(failure) => Outcome { failure: Some(failure), stopped: true, ..Outcome::default() },
        }
    }
}

impl Drop for Tracker {
    fn drop(&mut self) {
        self.end();
    }
}

struct Pushed {
    info: SourceInfo,
    is_live: bool,
    /// Told when the first frame is waited for, by when all that can fail at the start is done.
    ready: Option<Sender<()>>,
    frames: Receiver<PendingFrame>,
    next: Option<PendingFrame>,
}

impl Source for Pushed {
    fn info(&self) -> &SourceInfo {
        &self.info
    }

    fn next_frame(&mut self) -> Option<PendingFrame> {
        self.next.take().or_else(|| self.frames.recv().ok())
    }

    fn wait(&mut self, timeout: Duration) -> bool {
        _ = self.ready.take().map(|ready| ready.send(()));
        match self.next.take().map_or_else(|| self.frames.recv_timeout(timeout), Ok) {
            Ok(frame) => self.next = Some(frame),
            Err(RecvTimeoutError::Timeout) => return false,
            Err(RecvTimeoutError::Disconnected) => {}
        }
        true
    }

    fn camera_report(&self) -> Option<CameraReport> {
        self.is_live.then(CameraReport::default)
    }
}
