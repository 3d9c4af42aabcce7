//! Timings of tracking and of its parts. Each is wall time up to a finished result, after
//! warming up, and is refused if that result is wrong.

mod clip;
mod dense;
mod error;
mod frames;
mod growth;
mod sparse;
mod timing;
mod volume;
mod warp;

pub use dense::Pairs;
pub use error::BenchError;
pub use growth::{Cost, in_large_map, in_long_run};
pub use timing::Row;

use crate::pipeline::{Settings, Setup};
use crate::source::Source;
use crate::vision::backend::on_device;
use crate::vision::{Backend, StereoDepth};
use clip::Clip;

/// Times the dense methods on `pairs`, and every other row on the first frames of `source`.
pub fn run(
    source: &mut dyn Source,
    pairs: &Pairs,
    backend: &Backend,
    settings: &Settings,
) -> Result<Vec<Row>, BenchError> {
    let mut clip = Clip::read(source)?;
    let (mut rows, poses) = frames::time(&clip, backend, settings)?;
    let mut depth = StereoDepth::new(backend, &settings.stereo, &clip.info.calibration);
    let complete = |(stamp, image)| depth.complete(image).map(|image| (stamp, image));
    clip.frames = clip.frames.into_iter().map(complete).collect::<Result<_, _>>()?;
    rows.extend(on_device!(backend, device => {
        let setup = Setup::new(device, settings, &clip.info.calibration, clip.info.size)?;
        [sparse::time(&clip, &setup)?, volume::time(&clip, &poses, &setup, settings)?].concat()
    }));
    rows.extend(dense::time(pairs, backend, settings)?);
    Ok(rows)
}
