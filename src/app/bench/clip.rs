//! The frames that are timed, decoded beforehand and held in memory.

use super::error::{BenchError, MIN_FRAMES};
use crate::geometry::{ImuSample, Stamp};
use crate::image::RgbdImage;
use crate::source::{Source, SourceInfo};

const MAX_FRAMES: usize = 300;

pub(super) struct Clip {
    pub info: SourceInfo,
    pub frames: Vec<(Stamp, RgbdImage)>,
    pub imu: Vec<ImuSample>,
}

impl Clip {
    /// Decodes the first frames of `source`, and leaves out any of another size.
    pub fn read(source: &mut dyn Source) -> Result<Self, BenchError> {
        let info = source.info().clone();
        let mut frames = Vec::new();
        for frame in std::iter::from_fn(|| source.next_frame()).take(MAX_FRAMES) {
            frames.push((frame.stamp, frame.decode()?));
        }
        frames.retain(|(_, image)| image.check_sizes(info.size, &info.calibration).is_ok());
        if frames.len() < MIN_FRAMES {
            return Err(BenchError::FewFrames(frames.len()));
        }
        let imu = source.take_imu(frames[frames.len() - 1].0.after(1.0));
        Ok(Self { info, frames, imu })
    }
}
