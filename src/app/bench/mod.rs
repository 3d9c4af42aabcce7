//! Timings of tracking and of its parts. Each is wall time up to a finished result, after
//! warming up, and is refused if that result is wrong.

mod dense;
mod frames;
mod growth;
mod parts;
mod warp;

pub use dense::Pairs;

pub use growth::{Cost, in_large_map, in_long_run};

use crate::geometry::Stamp;
use crate::image::RgbdImage;
use crate::pipeline::{PipelineError, Settings, Setup};
use crate::source::{Source, SourceError, SourceInfo};
use crate::vision::backend::on_device;
use crate::vision::{Backend, FlowError, StereoDepth, StereoError, VisionError};

/// Frames are decoded beforehand and held in memory, so only so many are used.
const MOST_FRAMES: usize = 300;
const FEWEST_FRAMES: usize = 10;

/// One timing.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Row {
    /// Its name, such as `frame_full`.
    pub key: String,
    /// The median, unless the name says otherwise.
    pub milliseconds: f64,
    /// What was timed, and what it found.
    pub work: String,
}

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
    #[error("timing needs at least {FEWEST_FRAMES} frames of one size, but there are {0}")]
    FewFrames(usize),
    /// The work did not do its job, so its time means nothing.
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

struct Clip {
    info: SourceInfo,
    frames: Vec<(Stamp, RgbdImage)>,
}

/// Times the dense methods on `pairs`, and every other row on the first frames of `source`.
pub fn run(
    source: &mut dyn Source,
    pairs: &Pairs,
    backend: &Backend,
    settings: &Settings,
) -> Result<Vec<Row>, BenchError> {
    let mut clip = Clip { info: source.info().clone(), frames: Vec::new() };
    for frame in std::iter::from_fn(|| source.next_frame()).take(MOST_FRAMES) {
        clip.frames.push((frame.stamp, frame.decode()?));
    }
    clip.frames
        .retain(|(_, image)| image.check_sizes(clip.info.size, &clip.info.calibration).is_ok());
    if clip.frames.len() < FEWEST_FRAMES {
        return Err(BenchError::FewFrames(clip.frames.len()));
    }
    let mut rows = frames::time(&clip, backend, settings)?;
    let mut depth = StereoDepth::new(backend, &settings.stereo, &clip.info.calibration);
    let complete = |(stamp, image)| depth.complete(image).map(|image| (stamp, image));
    clip.frames = clip.frames.into_iter().map(complete).collect::<Result<_, _>>()?;
    rows.extend(on_device!(backend, device => {
        parts::time(&clip, &Setup::new(device, settings, &clip.info.calibration, clip.info.size)?)?
    }));
    rows.extend(dense::time(pairs, backend, settings)?);
    Ok(rows)
}

fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Result<(), BenchError> {
    if holds { Ok(()) } else { Err(BenchError::WrongResult(otherwise())) }
}
