//! The pyramid on the GPU.

use super::{Level, Pyramid};
use crate::gpu::{Gpu, GpuError, Kernel, Launch, Stream, args, fatbin};

pub(crate) struct PyramidKernel(Kernel);

impl PyramidKernel {
    pub fn new(gpu: &Gpu) -> Result<Self, GpuError> {
        gpu.kernel(fatbin!("pyramid"), "halve").map(Self)
    }

    /// Queues computing every level from the finest.
    pub fn fill(
        &self,
        stream: &Stream,
        levels: &[Level],
        pyramid: &Pyramid<Gpu>,
    ) -> Result<(), GpuError> {
        for pair in levels.windows(2) {
            let (fine, coarse) = (pair[0], pair[1]);
            let planes = |level: Level| {
                [&pyramid.intensity, &pyramid.depth_m].map(|a| a.ptr_at(level.offset))
            };
            let (from, to, shape) =
                (planes(fine), planes(coarse), Launch::pixels(coarse.camera.size()));
            // SAFETY: the arguments are those of `halve`, and the pyramid holds both levels.
            unsafe {
                stream.launch(&self.0, shape, args![fine.camera, from[0], from[1], to[0], to[1]])
            }?;
        }
        Ok(())
    }
}
