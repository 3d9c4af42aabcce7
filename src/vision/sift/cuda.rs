//! SIFT on the GPU: five launches, whatever the number of octaves.

use super::{CELL, SiftParams, SiftSettings};
use crate::gpu::{
    DeviceArray, DevicePtr, Gpu, GpuError, Kernel, Launch, Pinned, Stream, args, fatbin,
};
use crate::vision::frame::{Keypoint, Layout};
use crate::vision::pyramid::Pyramid;

// These must match `sift.cu`.
const TILE: [usize; 2] = [32, 16];
const TILE_THREADS: usize = 128;
const RANKED: usize = 16;
const RANK_THREADS: usize = 256;
const DESCRIBE_THREADS: usize = 128;

/// The storage of a `RankedKeypoint` of `sift.cu`.
type RankedKeypoint = [u64; 4];

pub(crate) struct CudaSift {
    params: SiftParams,
    device_params: DeviceArray<SiftParams>,
    blurs: DeviceArray<f32>,
    buckets: DeviceArray<u64>,
    candidates: DeviceArray<u64>,
    candidate_count: DeviceArray<u32>,
    chosen: DeviceArray<RankedKeypoint>,
    keypoint_count: Pinned<u32>,
    keypoints: Pinned<Keypoint>,
    blur: Kernel,
    scan: Kernel,
    prioritise: Kernel,
    rank: Kernel,
    describe: Kernel,
}

impl CudaSift {
    pub fn new(gpu: &Gpu, layout: &Layout, settings: &SiftSettings) -> Result<Self, GpuError> {
        let params = SiftParams::new(layout, settings);
        let kernel = |name| gpu.kernel(fatbin!("sift"), name);
        Ok(Self {
            params,
            device_params: DeviceArray::from_slice(gpu, &[params])?,
            blurs: DeviceArray::zeroed(gpu, params.blurs_len())?,
            buckets: DeviceArray::zeroed(gpu, params.buckets().area())?,
            candidates: DeviceArray::zeroed(gpu, params.buckets().area())?,
            candidate_count: DeviceArray::zeroed(gpu, 1)?,
            chosen: DeviceArray::zeroed(gpu, layout.max_keypoints)?,
            keypoint_count: Pinned::zeroed(gpu, 1)?,
            keypoints: Pinned::zeroed(gpu, layout.max_keypoints)?,
            blur: kernel("blur")?.early(),
            scan: kernel("scan")?,
            prioritise: kernel("prioritise")?.early(),
            rank: kernel("rank")?.early(),
            describe: kernel("describe")?.early(),
        })
    }

    /// The number of the pyramid's intensity levels that SIFT reads.
    pub fn octaves(&self) -> usize {
        self.params.octaves().len()
    }

    fn per_tile(&self) -> Launch {
        let tiles = |size| Launch::tiles(size, TILE, TILE).grid.iter().product::<usize>();
        let count = self.params.octaves().iter().map(|octave| tiles(octave.size())).sum();
        Launch::blocks(count, TILE_THREADS)
    }

    /// Queues the first step, which needs no depth.
    pub fn blur(&self, stream: &Stream, pyramid: &Pyramid<Gpu>) -> Result<(), GpuError> {
        let intensity = pyramid.intensity.ptr();
        let blurs = self.blurs.ptr();
        let count = self.candidate_count.ptr();
        // SAFETY: the arguments are those in sift.cu, and the buffers were sized from `params`.
        unsafe {
            stream.launch(&self.blur, self.per_tile(), args![self.params, intensity, blurs, count])
        }
    }

    /// Queues the rest, which fills the keypoints and descriptors of the `ViewPtrs` at `frame`.
    pub fn find(
        &mut self,
        stream: &Stream,
        pyramid: &Pyramid<Gpu>,
        frame: DevicePtr,
    ) -> Result<(), GpuError> {
        let params = self.params;
        let tables = self.device_params.ptr();
        let blurs = self.blurs.ptr();
        let depth_m = pyramid.depth_m.ptr();
        let buckets = self.buckets.ptr();
        let (candidates, count) = (self.candidates.ptr(), self.candidate_count.ptr());
        let chosen = self.chosen.ptr();
        let per_cell = Launch::tiles(params.buckets(), [CELL; 2], [CELL; 2]);
        // SAFETY: the arguments are those in sift.cu, and the buffers were sized from `params`.
        unsafe {
            stream.launch(&self.scan, self.per_tile(), args![params, blurs, depth_m, buckets])?;
            stream.launch(&self.prioritise, per_cell, args![params, buckets, candidates, count])?;
            stream.launch(
                &self.rank,
                Launch::blocks(params.buckets().area().div_ceil(RANKED), RANK_THREADS),
                args![params, blurs, depth_m, candidates, count, chosen, self.keypoint_count.ptr()],
            )?;
            stream.launch(
                &self.describe,
                Launch::blocks(params.max_keypoints as usize, DESCRIBE_THREADS),
                args![params, tables, blurs, chosen, count, frame, self.keypoints.ptr()],
            )
        }
    }

    /// The keypoints of the last run, once the stream has been waited for.
    pub fn found(&self) -> &[Keypoint] {
        &self.keypoints.host()[..self.keypoint_count.host()[0] as usize]
    }
}
