//! The filters' measurements on the GPU.

use super::Verifier;
use crate::gpu::{DeviceArray, DevicePtr, Gpu, GpuError, Kernel, Launch, Stream, args, fatbin};
use crate::vision::matching::MAX_MATCHES;

/// As in `verify.cu`.
const COMPARE_THREADS: usize = 256;
const HYPOTHESES: usize = 128;
/// So few that a block's sums of squared intensities fit 32 bits.
const MOST_PIXELS_PER_THREAD: usize = 16;

/// Room for a `Guess` of `verify.cu`.
type Guess = [u32; 13];

pub(crate) struct VerifyKernels {
    verifier: Verifier,
    multiprocessors: usize,
    guesses: DeviceArray<[Guess; HYPOTHESES]>,
    score: Kernel,
    fit: Kernel,
    compare: Kernel,
}

impl VerifyKernels {
    pub fn new(gpu: &Gpu, verifier: &Verifier, capacity: usize) -> Result<Self, GpuError> {
        let kernel = |name| gpu.kernel(fatbin!("verify"), name);
        Ok(Self {
            verifier: *verifier,
            multiprocessors: gpu.multiprocessors(),
            guesses: DeviceArray::zeroed(gpu, capacity)?,
            score: kernel("score")?.early(),
            fit: kernel("fit")?.early(),
            compare: kernel("compare")?.early(),
        })
    }

    /// Queues filling in the rigid and dense measurements of each pair.
    ///
    /// # Safety
    /// `views` must hold the source and `pairs` targets, within the capacity, and
    /// `results` their sorted matches.
    pub unsafe fn queue(
        &self,
        stream: &Stream,
        pairs: usize,
        views: DevicePtr,
        results: DevicePtr,
    ) -> Result<(), GpuError> {
        // A small batch spreads each pair over the idle multiprocessors. The sums are integers.
        let spare = self.multiprocessors.div_ceil(pairs);
        let shares =
            Launch { grid: [1 << spare.min(8).ilog2(), pairs, 1], block: [MAX_MATCHES, 1] };
        let blocks = self.verifier.grids.thumbnail.size().area().div_ceil(COMPARE_THREADS);
        let parts = (2 * spare).clamp(blocks.div_ceil(MOST_PIXELS_PER_THREAD), blocks);
        let both_ways = Launch { grid: [parts, pairs, 2], block: [COMPARE_THREADS, 1] };
        let (verifier, guesses) = (self.verifier, self.guesses.ptr());
        // SAFETY: the arguments are those in verify.cu, and the caller vouches for the buffers.
        unsafe {
            stream.launch(&self.score, shares, args![verifier, views, results, guesses])?;
            let per_pair = Launch::blocks(pairs, MAX_MATCHES);
            stream.launch(&self.fit, per_pair, args![verifier, views, guesses, results])?;
            stream.launch(&self.compare, both_ways, args![verifier, views, results])
        }
    }
}
