//! SIFT on the GPU: five launches, whatever the number of octaves.

use super::{CELL, Plan, SiftSettings};
use crate::gpu::{
    DeviceArray, DevicePtr, Gpu, GpuError, Kernel, Launch, Pinned, Stream, args, fatbin,
};
use crate::vision::frame::{Keypoint, Layout};
use crate::vision::pyramid::Pyramid;

/// As in `sift.cu`.
const TILE: [usize; 2] = [32, 16];
const TILE_THREADS: usize = 128;
const RANKED: usize = 16;
const RANK_THREADS: usize = 256;
const DESCRIBE_THREADS: usize = 128;

/// Room for a `Chosen` of `sift.cu`.
type Chosen = [u64; 4];

pub(crate) struct CudaSift {
    plan: Plan,
    device_plan: DeviceArray<Plan>,
    blurs: DeviceArray<f32>,
    buckets: DeviceArray<u64>,
    candidates: DeviceArray<u64>,
    candidate_count: DeviceArray<u32>,
    chosen: DeviceArray<Chosen>,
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
        let plan = Plan::new(layout, settings);
        let kernel = |name| gpu.kernel(fatbin!("sift"), name);
        Ok(Self {
            plan,
            device_plan: DeviceArray::from_slice(gpu, &[plan])?,
            blurs: DeviceArray::zeroed(gpu, plan.blurs_len())?,
            buckets: DeviceArray::zeroed(gpu, plan.buckets().area())?,
            candidates: DeviceArray::zeroed(gpu, plan.buckets().area())?,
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

    /// How many levels of intensity it reads.
    pub fn octaves(&self) -> usize {
        self.plan.octaves().len()
    }

    fn per_tile(&self) -> Launch {
        let tiles = |size| Launch::tiles(size, TILE, TILE).grid.iter().product::<usize>();
        let count = self.plan.octaves().iter().map(|octave| tiles(octave.size())).sum();
        Launch::blocks(count, TILE_THREADS)
    }

    /// Queues the first step, which needs no depth.
    pub fn blur(&self, stream: &Stream, pyramid: &Pyramid<Gpu>) -> Result<(), GpuError> {
        let (intensity, blurs, count) =
            (pyramid.intensity.ptr(), self.blurs.ptr(), self.candidate_count.ptr());
        // SAFETY: the arguments are those in sift.cu, and the buffers were sized from the plan.
        unsafe {
            stream.launch(&self.blur, self.per_tile(), args![self.plan, intensity, blurs, count])
        }
    }

    /// Queues the rest, which fills the keypoints and descriptors of the `ViewPtrs` at `frame`.
    pub fn find(
        &mut self,
        stream: &Stream,
        pyramid: &Pyramid<Gpu>,
        frame: DevicePtr,
    ) -> Result<(), GpuError> {
        let (plan, blurs, depth_m) = (self.plan, self.blurs.ptr(), pyramid.depth_m.ptr());
        let (buckets, candidates, count) =
            (self.buckets.ptr(), self.candidates.ptr(), self.candidate_count.ptr());
        let (tables, chosen) = (self.device_plan.ptr(), self.chosen.ptr());
        let per_cell = Launch::tiles(plan.buckets(), [CELL; 2], [CELL; 2]);
        // SAFETY: as in `blur`.
        unsafe {
            stream.launch(&self.scan, self.per_tile(), args![plan, blurs, depth_m, buckets])?;
            stream.launch(&self.prioritise, per_cell, args![plan, buckets, candidates, count])?;
            stream.launch(
                &self.rank,
                Launch::blocks(plan.buckets().area().div_ceil(RANKED), RANK_THREADS),
                args![plan, blurs, depth_m, candidates, count, chosen, self.keypoint_count.ptr()],
            )?;
            stream.launch(
                &self.describe,
                Launch::blocks(plan.max_keypoints as usize, DESCRIBE_THREADS),
                args![plan, tables, blurs, chosen, count, frame, self.keypoints.ptr()],
            )
        }
    }

    /// The keypoints of the last run, once the stream has been waited for.
    pub fn found(&self) -> &[Keypoint] {
        &self.keypoints.host()[..self.keypoint_count.host()[0] as usize]
    }
}
