//! The filters' measurements on the GPU.

use super::Verifier;
use crate::gpu::{DevicePtr, Gpu, GpuError, Kernel, Launch, Stream, args, fatbin};
use crate::vision::matching::MAX_MATCHES;

/// As in `verify.cu`.
const COMPARE_THREADS: usize = 256;
const PIXELS_PER_THREAD: usize = 4;

pub(crate) struct VerifyKernels {
    verifier: Verifier,
    fit: Kernel,
    compare: Kernel,
}

impl VerifyKernels {
    pub fn new(gpu: &Gpu, verifier: &Verifier) -> Result<Self, GpuError> {
        let kernel = |name| gpu.kernel(fatbin!("verify"), name);
        Ok(Self { verifier: *verifier, fit: kernel("fit")?, compare: kernel("compare")? })
    }

    /// Queues filling in the rigid and dense measurements of each pair.
    ///
    /// # Safety
    /// `views` must hold the source and `pairs` targets, and `results` their sorted matches.
    pub unsafe fn queue(
        &self,
        stream: &Stream,
        pairs: usize,
        views: DevicePtr,
        results: DevicePtr,
    ) -> Result<(), GpuError> {
        let parts = self
            .verifier
            .grids
            .thumbnail
            .size()
            .area()
            .div_ceil(COMPARE_THREADS * PIXELS_PER_THREAD);
        let both_ways = Launch { grid: [parts, pairs, 2], block: [COMPARE_THREADS, 1] };
        // SAFETY: the arguments are those in verify.cu, and the caller vouches for the buffers.
        unsafe {
            stream.launch(
                &self.fit,
                Launch::blocks(pairs, MAX_MATCHES),
                args![self.verifier, views, results],
            )?;
            stream.launch(&self.compare, both_ways, args![self.verifier, views, results])
        }
    }
}
