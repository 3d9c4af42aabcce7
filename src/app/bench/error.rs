//! Why a benchmark has no result.

use crate::pipeline::PipelineError;
use crate::source::SourceError;
use crate::vision::{FlowError, StereoError, VisionError};

pub(super) const MIN_FRAMES: usize = 10;

/// Why there are no timings.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BenchError {
    /// A frame cannot be read.
    #[error(transparent)]
    Source(#[from] SourceError),
    /// The work failed.
    #[error(transparent)]
    Pipeline(#[from] PipelineError),
    /// The images for optical flow cannot be used.
    #[error(transparent)]
    Flow(#[from] FlowError),
    /// The recording is too short.
    #[error("timing needs at least {MIN_FRAMES} frames of one size, but there are {0}")]
    FewFrames(usize),
    /// The result failed its check, so its time means nothing.
    #[error("{0}, so its time would mean nothing; try other images")]
    WrongResult(String),
}

impl From<VisionError> for BenchError {
    fn from(error: VisionError) -> Self {
        Self::Pipeline(error.into())
    }
}

impl From<StereoError> for BenchError {
    fn from(error: StereoError) -> Self {
        Self::Pipeline(error.into())
    }
}

/// Refuses a timing whose result is wrong.
pub(super) fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Result<(), BenchError> {
    if holds { Ok(()) } else { Err(BenchError::WrongResult(otherwise())) }
}
