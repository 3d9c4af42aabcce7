//! What the command line, which runs the tracker, and the window, which watches it, agree on.

#![cfg_attr(not(feature = "gui"), allow(dead_code, reason = "only the window reads these"))]

mod tape;

pub use tape::{Take, Tape};

use bundleflow::eval::Trajectory;
use bundleflow::output::Summary;
use bundleflow::pipeline::{Control, FrameReport, Outcome, SavedMap, Settings};
use bundleflow::source::camera::CameraReport;
use bundleflow::source::{PendingFrame, Source, SourceInfo};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// Where the frames come from.
#[derive(Debug, Clone, PartialEq)]
pub enum Input {
    Demo,
    Recording(PathBuf),
    Camera,
}

/// A request to track.
#[derive(Clone)]
pub struct Order {
    pub input: Input,
    pub control: Control,
    /// For another try: its settings in place of the flags', and the folder of the first.
    pub retry: Option<(Settings, PathBuf)>,
}

/// What is known just before the first frame.
pub struct Start {
    pub info: SourceInfo,
    pub settings: Settings,
    pub backend: &'static str,
    pub folder: PathBuf,
    /// It serves only to be shown.
    pub reference: Option<Trajectory>,
    /// The map that the run begins in.
    pub map: Option<SavedMap>,
    /// Whether the frames keep their own pace, and cannot be held back.
    pub is_realtime: bool,
    /// A camera's recorder.
    pub tape: Option<Tape>,
}

/// Told of a run as it goes, on the run's own threads, so it must never wait.
pub trait Watcher: Send + Sync {
    fn start(&self, start: Start);
    /// A recording's frame, chosen or not, before it is decoded.
    fn listed(&self, frame: &PendingFrame);
    fn camera(&self, report: CameraReport);
    fn frame(&self, report: &FrameReport);
    fn note(&self, text: &str);
    /// The results are saved by now.
    fn end(&self, outcome: Outcome, summary: Summary);
}

/// Carries out an order, to its end or its stop.
pub type Runner = Arc<dyn Fn(&Order, Arc<dyn Watcher>) -> anyhow::Result<()> + Send + Sync>;

/// A source whose frames and counts a watcher learns of.
pub struct Watched<'a>(pub &'a mut dyn Source, pub Option<&'a dyn Watcher>);

impl Source for Watched<'_> {
    fn info(&self) -> &SourceInfo {
        self.0.info()
    }

    fn next_frame(&mut self) -> Option<PendingFrame> {
        self.0.next_frame().inspect(|frame| self.1.iter().for_each(|watcher| watcher.listed(frame)))
    }

    fn wait(&mut self, timeout: Duration) -> bool {
        if let Some(watcher) = self.1
            && let Some(report) = self.0.camera_report()
        {
            watcher.camera(report);
        }
        self.0.wait(timeout)
    }

    fn camera_report(&self) -> Option<CameraReport> {
        self.0.camera_report()
    }
}

/// A run was stopped while its input was being opened.
#[derive(Debug, thiserror::Error)]
#[error("stopped before the first frame; nothing was written")]
pub struct NeverBegan;
