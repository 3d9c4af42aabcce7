//! A request for a run.

use super::observer::RunObserver;
use bundleflow::pipeline::{Control, Settings};
use std::path::PathBuf;
use std::sync::Arc;

/// Where the frames come from.
#[derive(Debug, Clone, PartialEq)]
pub enum Input {
    Demo,
    Recording(PathBuf),
    Camera,
}

#[derive(Clone)]
pub struct RunRequest {
    pub input: Input,
    pub control: Control,
    pub retry: Option<Retry>,
}

/// Marks a request as a re-run from the window.
#[derive(Clone)]
pub struct Retry {
    /// These replace the settings that the flags give.
    pub settings: Settings,
    /// The folder of the input's first run. The re-run's `retry-N` goes inside it.
    pub first_folder: PathBuf,
}

/// Executes a request, and returns when the run has ended or been stopped.
pub type Runner =
    Arc<dyn Fn(&RunRequest, Arc<dyn RunObserver>) -> anyhow::Result<()> + Send + Sync>;

/// The run was stopped while its input was being opened.
#[derive(Debug, thiserror::Error)]
#[error("stopped before the first frame; nothing was written")]
pub struct StoppedBeforeStart;
