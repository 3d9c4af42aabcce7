//! The pyramid on the GPU, a plane at a time.

use super::Level;
use crate::gpu::{DeviceArray, Gpu, GpuError, Kernel, Launch, Stream, args, fatbin};

/// The kernel that downsamples one plane: intensity or depth.
pub(crate) struct Halver(Kernel);

impl Halver {
    pub fn of_intensity(gpu: &Gpu) -> Result<Self, GpuError> {
        gpu.kernel(fatbin!("pyramid"), "halve_intensity").map(Kernel::early).map(Self)
    }

    pub fn of_depth(gpu: &Gpu) -> Result<Self, GpuError> {
        gpu.kernel(fatbin!("pyramid"), "halve_depth").map(Kernel::early).map(Self)
    }

    /// Queues computing each of `levels` from the first of them.
    pub fn fill(
        &self,
        stream: &Stream,
        levels: &[Level],
        plane: &DeviceArray<f32>,
    ) -> Result<(), GpuError> {
        for pair in levels.windows(2) {
            let [from, to] = [0, 1].map(|index| plane.ptr_at(pair[index].offset));
            let shape = Launch::tiles(pair[1].camera.size(), [32, 4], [32, 4]);
            // SAFETY: the arguments are those in pyramid.cu, and the plane holds both levels.
            unsafe { stream.launch(&self.0, shape, args![pair[0].camera, from, to]) }?;
        }
        Ok(())
    }
}
