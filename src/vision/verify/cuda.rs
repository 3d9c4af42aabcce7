//! The filters' measurements on the GPU.

use super::Verifier;
use crate::geometry::DepthNoise;
use crate::gpu::{DeviceArray, DevicePtr, Gpu, GpuError, Kernel, Launch, Stream, args, fatbin};
use crate::vision::frame::Grids;
use crate::vision::pair::MAX_MATCHES;
use bytemuck::{Pod, Zeroable};

/// As in `verify.cu`.
const COMPARE_THREADS: usize = 256;
const HYPOTHESES: usize = 128;
/// So few that a block's sums of squared intensities fit 32 bits.
const MOST_PIXELS_PER_THREAD: usize = 16;

/// What the kernels read of the [`Verifier`]. Twin of `VerifyParams` in `verify.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct VerifyParams {
    grids: Grids,
    noise: DepthNoise,
    keypoint_px: f32,
    gate_floor_m: f32,
    gate_sigmas: f32,
    gate_across_rad: f32,
    dense_floor_m: f32,
    min_inliers: u32,
}

const _: () = assert!(size_of::<VerifyParams>() == 104);

impl From<&Verifier> for VerifyParams {
    fn from(verifier: &Verifier) -> Self {
        Self {
            grids: verifier.grids,
            noise: verifier.noise.depth(),
            keypoint_px: verifier.noise.keypoint_px,
            gate_floor_m: verifier.settings.gate_floor_m,
            gate_sigmas: verifier.settings.gate_sigmas,
            gate_across_rad: verifier.settings.gate_across_rad,
            dense_floor_m: verifier.settings.dense_floor_m,
            min_inliers: verifier.settings.min_inliers,
        }
    }
}

/// Room for a `Guess` of `verify.cu`.
type Guess = [u32; 13];

pub(crate) struct VerifyKernels {
    params: VerifyParams,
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
            params: verifier.into(),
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
        let blocks = self.params.grids.thumbnail.size().area().div_ceil(COMPARE_THREADS);
        let parts = (2 * spare).clamp(blocks.div_ceil(MOST_PIXELS_PER_THREAD), blocks);
        let both_ways = Launch { grid: [parts, pairs, 2], block: [COMPARE_THREADS, 1] };
        let params = self.params;
        let guesses = self.guesses.ptr();
        // SAFETY: the arguments are those in verify.cu, and the caller vouches for the buffers.
        unsafe {
            stream.launch(&self.score, shares, args![params, views, results, guesses])?;
            let per_pair = Launch::blocks(pairs, MAX_MATCHES);
            stream.launch(&self.fit, per_pair, args![params, views, guesses, results])?;
            stream.launch(&self.compare, both_ways, args![params, views, results])
        }
    }
}
