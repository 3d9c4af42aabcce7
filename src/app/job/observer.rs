//! What a run tells its observer.

use crate::app::camera::CameraRecorder;
use bundleflow::eval::Trajectory;
use bundleflow::geometry::{ImuSample, OdometrySample, Stamp};
use bundleflow::output::Summary;
use bundleflow::pipeline::{FrameReport, LiveVolume, Outcome, SavedMap, Settings};
use bundleflow::source::camera::CameraReport;
use bundleflow::source::{PendingFrame, Source, SourceInfo};
use std::path::PathBuf;
use std::time::Duration;

/// What is known of a run just before its first frame.
pub struct RunStart {
    pub info: SourceInfo,
    pub settings: Settings,
    pub backend: &'static str,
    pub folder: PathBuf,
    /// The ground truth, for display only.
    pub reference: Option<Trajectory>,
    /// The saved map that the run continues.
    pub map: Option<SavedMap>,
    pub dense: Option<LiveVolume>,
    /// Whether the frames arrive at their own rate, so that pausing cannot hold them back.
    pub is_realtime: bool,
    /// Present if the input is a camera.
    pub recorder: Option<CameraRecorder>,
}

/// Follows a run. It is called on the run's own threads, so it must never block.
pub trait RunObserver: Send + Sync {
    fn on_start(&self, start: RunStart);
    /// Called for each frame of the source before it is decoded, even if `--frames` leaves it out.
    fn on_source_frame(&self, frame: &PendingFrame);
    fn on_camera_report(&self, report: CameraReport);
    fn on_frame(&self, report: &FrameReport);
    /// Shows a warning or another message to the user.
    fn note(&self, text: &str);
    /// Called once the results are saved.
    fn on_end(&self, outcome: Outcome, summary: Summary);
}

/// Passes a source's frames and camera statistics to the observer as they are read.
pub struct ObservedSource<'a> {
    pub source: &'a mut dyn Source,
    pub observer: Option<&'a dyn RunObserver>,
}

impl Source for ObservedSource<'_> {
    fn info(&self) -> &SourceInfo {
        self.source.info()
    }

    fn next_frame(&mut self) -> Option<PendingFrame> {
        let frame = self.source.next_frame()?;
        if let Some(observer) = self.observer {
            observer.on_source_frame(&frame);
        }
        Some(frame)
    }

    fn wait(&mut self, timeout: Duration) -> bool {
        if let Some(observer) = self.observer
            && let Some(report) = self.source.camera_report()
        {
            observer.on_camera_report(report);
        }
        self.source.wait(timeout)
    }

    fn take_imu(&mut self, until: Stamp) -> Vec<ImuSample> {
        self.source.take_imu(until)
    }

    fn take_odometry(&mut self, until: Stamp) -> Vec<OdometrySample> {
        self.source.take_odometry(until)
    }

    fn camera_report(&self) -> Option<CameraReport> {
        self.source.camera_report()
    }
}
