//! A run on a thread of its own, whose frames the caller pushes.

use super::accumulate::LiveMap;
use super::channel::receive_soon;
use super::control::Control;
use super::report_queue::{BUDGET_BYTES, ReportQueue};
use super::run::{Hooks, run_with_hooks};
use super::supervisor::spawn_detached;
use crate::geometry::{Calibration, ImuSample, OdometrySample, Size, Stamp};
use crate::image::RgbdImage;
use crate::pipeline::{Options, Outcome, PipelineError, Settings};
use crate::source::camera::CameraReport;
use crate::source::{ImageToCome, PendingFrame, Source, SourceInfo, off_centre_warnings};
use crate::tracking::{Extrapolator, Samples};
use crate::vision::Backend;
use crossbeam::channel::{Receiver, RecvTimeoutError, Sender, bounded};
use std::path::Path;
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

const PANICKED: PipelineError = PipelineError::Panicked("tracker");

/// All that a run is started with.
#[derive(Debug, Clone)]
pub(in crate::pipeline) struct RunSpec {
    pub calibration: Calibration,
    pub size: Size,
    pub backend: Backend,
    pub settings: Settings,
    pub options: Options,
}

pub(in crate::pipeline) struct PushedRun {
    frames: Sender<(PendingFrame, Samples)>,
    reports: Arc<ReportQueue>,
    spent: Receiver<RgbdImage>,
    map: Weak<dyn LiveMap>,
    thread: JoinHandle<Result<Outcome, PipelineError>>,
}

impl PushedRun {
    /// Returns once the run is ready for its first frame.
    pub fn start(spec: RunSpec) -> Result<Self, PipelineError> {
        let RunSpec { calibration, size, backend, settings, options } = spec;
        let (frames, pushed) = bounded(1);
        let (on_started, started) = bounded(1);
        let (on_spent, spent) = bounded(2);
        let reports = Arc::new(ReportQueue::new(BUDGET_BYTES));
        let queue = ClosedOnDrop(reports.clone());
        let thread = spawn_detached("tracker", move || {
            let mut source = PushedSource {
                info: SourceInfo::new("pushed frames", size, calibration),
                is_live: options.realtime,
                frames: pushed,
                next: None,
                samples: Samples::default(),
            };
            // A source warns of this when it is opened.
            let doubts = Vec::from_iter(off_centre_warnings(&calibration, size));
            let mut untold = doubts.clone();
            let hooks = Hooks {
                on_frame: &mut |mut report| {
                    report.warnings.splice(..0, untold.drain(..));
                    queue.0.add(report);
                },
                on_start: Some(&|map| _ = on_started.send(map)),
                on_spent: &|image| _ = on_spent.try_send(image),
            };
            let mut outcome = run_with_hooks(
                &mut source,
                &backend,
                &settings,
                options,
                &Control::default(),
                hooks,
            )?;
            outcome.warnings.splice(..0, doubts);
            Ok(outcome)
        })?;
        match started.recv() {
            Ok(map) => Ok(Self { frames, reports, spent, map, thread }),
            Err(_) => Err(thread.join().ok().and_then(Result::err).unwrap_or(PANICKED)),
        }
    }

    /// Waits while the pipeline is full. False if the run has stopped.
    pub fn push(&self, frame: PendingFrame, samples: Samples) -> bool {
        self.frames.send((frame, samples)).is_ok()
    }

    /// An image that the run has done with. Filling it is quicker than filling new memory.
    pub fn spent_image(&self) -> Option<RgbdImage> {
        self.spent.try_recv().ok()
    }

    pub fn extrapolator(&self) -> Option<Extrapolator> {
        self.map.upgrade()?.extrapolator()
    }

    pub fn reports(&self) -> &Arc<ReportQueue> {
        &self.reports
    }

    pub fn save_map(&self, path: &Path) -> Result<(), PipelineError> {
        self.map.upgrade().ok_or(PipelineError::Stopped)?.save_as(path)
    }

    /// Tracks the frames that are under way, and ends the run.
    pub fn finish(self) -> Outcome {
        drop(self.frames);
        match self.thread.join().unwrap_or(Err(PANICKED)) {
            Ok(outcome) => Outcome { camera: None, ..outcome },
            Err(failure) => Outcome { failure: Some(failure), stopped: true, ..Outcome::default() },
        }
    }
}

/// A function that gives an image, and one that takes it. The first must be called within moments, and
/// the frame can be pushed before that.
pub(in crate::pipeline) fn image_to_come() -> (impl FnOnce(RgbdImage), ImageToCome) {
    let (sender, receiver) = bounded(1);
    // Nobody waits for it if the run has stopped.
    let give = move |image| _ = sender.send(image);
    (give, Box::new(move || receive_soon(&receiver).expect("the image is always given")))
}

/// However the run's thread ends, nobody goes on waiting for its reports.
struct ClosedOnDrop(Arc<ReportQueue>);

impl Drop for ClosedOnDrop {
    fn drop(&mut self) {
        self.0.close();
    }
}

struct PushedSource {
    info: SourceInfo,
    is_live: bool,
    frames: Receiver<(PendingFrame, Samples)>,
    /// A frame that `wait` has received.
    next: Option<(PendingFrame, Samples)>,
    /// What came with the frames so far, and has not been taken.
    samples: Samples,
}

impl Source for PushedSource {
    fn info(&self) -> &SourceInfo {
        &self.info
    }

    fn next_frame(&mut self) -> Option<PendingFrame> {
        let (frame, samples) = self.next.take().or_else(|| self.frames.recv().ok())?;
        self.samples.append(samples);
        self.samples.bound();
        Some(frame)
    }

    fn take_imu(&mut self, until: Stamp) -> Vec<ImuSample> {
        self.samples.imu.extract_if(.., |own| own.stamp <= until).collect()
    }

    fn take_odometry(&mut self, until: Stamp) -> Vec<OdometrySample> {
        self.samples.odometry.extract_if(.., |own| own.stamp <= until).collect()
    }

    fn wait(&mut self, timeout: Duration) -> bool {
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
