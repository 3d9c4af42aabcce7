//! Verification on the GPU: RANSAC, the Kabsch refit, and the dense comparison.

use super::Verifier;
use crate::geometry::DepthNoise;
use crate::gpu::{DeviceArray, DevicePtr, Gpu, GpuError, Kernel, Launch, Stream, args, fatbin};
use crate::vision::frame::Grids;
use crate::vision::pair::MAX_MATCHES;
use bytemuck::{Pod, Zeroable};

// These two equal the constants of `verify.cu`.
const DENSE_THREADS: usize = 256;
const HYPOTHESES: usize = 128;
/// Keeps a block's sums of squared intensities within 32 bits.
const MAX_PIXELS_PER_THREAD: usize = 16;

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
            dense_floor_m: verifier.settings.thumbnail_floor_m(),
            min_inliers: verifier.settings.min_inliers,
        }
    }
}

/// Room for a `Hypothesis` of `verify.cu`.
type Hypothesis = [u32; 13];

pub(crate) struct VerifyKernels {
    params: VerifyParams,
    multiprocessors: usize,
    hypotheses: DeviceArray<[Hypothesis; HYPOTHESES]>,
    score_hypotheses: Kernel,
    refit_best: Kernel,
    verify_dense: Kernel,
}

impl VerifyKernels {
    pub fn new(gpu: &Gpu, verifier: &Verifier, capacity: usize) -> Result<Self, GpuError> {
        let kernel = |name| gpu.kernel(fatbin!("verify"), name);
        Ok(Self {
            params: verifier.into(),
            multiprocessors: gpu.multiprocessors(),
            hypotheses: DeviceArray::zeroed(gpu, capacity)?,
            score_hypotheses: kernel("score_hypotheses")?.early(),
            refit_best: kernel("refit_best")?.early(),
            verify_dense: kernel("verify_dense")?.early(),
        })
    }

    /// Queues the kernels that fill in the rigid and dense measurements of each pair.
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
        // A small batch spreads each pair over the idle multiprocessors. The sums are integers, so
        // the result does not depend on the split.
        let blocks_per_pair = self.multiprocessors.div_ceil(pairs);
        let scoring = Launch {
            grid: [1 << blocks_per_pair.min(8).ilog2(), pairs, 1],
            block: [MAX_MATCHES, 1],
        };
        let blocks = self.params.grids.thumbnail.size().area().div_ceil(DENSE_THREADS);
        let parts = (2 * blocks_per_pair).clamp(blocks.div_ceil(MAX_PIXELS_PER_THREAD), blocks);
        let both_ways = Launch { grid: [parts, pairs, 2], block: [DENSE_THREADS, 1] };
        let params = self.params;
        let hypotheses = self.hypotheses.ptr();
        // SAFETY: the arguments are those in verify.cu, and the caller vouches for the buffers.
        unsafe {
            stream.launch(
                &self.score_hypotheses,
                scoring,
                args![params, views, results, hypotheses],
            )?;
            let per_pair = Launch::blocks(pairs, MAX_MATCHES);
            stream.launch(&self.refit_best, per_pair, args![params, views, hypotheses, results])?;
            stream.launch(&self.verify_dense, both_ways, args![params, views, results])
        }
    }
}
