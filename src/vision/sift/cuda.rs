//! SIFT on the GPU: four launches, whatever the number of octaves.

use super::{CELL, Plan, SiftSettings};
use crate::gpu::{
    DeviceArray, DevicePtr, Gpu, GpuError, Kernel, Launch, Mirror, Stream, args, fatbin,
};
use crate::vision::frame::{Keypoint, Layout};
use crate::vision::pyramid::Pyramid;

/// As in `sift.cu`.
const TILE: [usize; 2] = [32, 32];

pub(crate) struct CudaSift {
    plan: Plan,
    device_plan: DeviceArray<Plan>,
    /// For each block that works on a tile: its octave, and its first column and row.
    tiles: DeviceArray<[u32; 3]>,
    tile_count: usize,
    blurs: DeviceArray<f32>,
    buckets: DeviceArray<u64>,
    candidates: DeviceArray<u64>,
    candidate_count: Mirror<u32>,
    keypoints: Mirror<Keypoint>,
    blur: Kernel,
    scan: Kernel,
    prioritise: Kernel,
    describe: Kernel,
}

impl CudaSift {
    pub fn new(gpu: &Gpu, layout: &Layout, settings: &SiftSettings) -> Result<Self, GpuError> {
        let plan = Plan::new(layout, settings);
        let mut tiles = Vec::new();
        for (index, octave) in (0..).zip(plan.octaves()) {
            for top in (0..octave.height).step_by(TILE[1]) {
                tiles.extend((0..octave.width).step_by(TILE[0]).map(|left| [index, left, top]));
            }
        }
        let kernel = |name| gpu.kernel(fatbin!("sift"), name);
        Ok(Self {
            plan,
            device_plan: DeviceArray::from_slice(gpu, &[plan])?,
            tiles: DeviceArray::from_slice(gpu, &tiles)?,
            tile_count: tiles.len(),
            blurs: DeviceArray::zeroed(gpu, plan.blurs_len())?,
            buckets: DeviceArray::zeroed(gpu, plan.buckets().area())?,
            candidates: DeviceArray::zeroed(gpu, plan.buckets().area())?,
            candidate_count: Mirror::zeroed(gpu, 1)?,
            keypoints: Mirror::zeroed(gpu, layout.max_keypoints)?,
            blur: kernel("blur")?,
            scan: kernel("scan")?,
            prioritise: kernel("prioritise")?,
            describe: kernel("describe")?,
        })
    }

    /// Queues filling the keypoints and descriptors of the `ViewPtrs` at `frame`.
    pub fn queue(
        &mut self,
        stream: &Stream,
        pyramid: &Pyramid<Gpu>,
        frame: DevicePtr,
    ) -> Result<(), GpuError> {
        let (plan, tiles, blurs) = (self.device_plan.ptr(), self.tiles.ptr(), self.blurs.ptr());
        let (buckets, candidates, count) =
            (self.buckets.ptr(), self.candidates.ptr(), self.candidate_count.ptr());
        let (intensity, depth_m, keypoints) =
            (pyramid.intensity.ptr(), pyramid.depth_m.ptr(), self.keypoints.ptr());
        let per_tile = Launch { grid: [self.tile_count, 1, 1], block: [TILE[0], 8] };
        let per_cell = Launch::tiles(self.plan.buckets(), [CELL; 2], [CELL; 2]);
        let per_bucket = Launch::blocks(self.plan.buckets().area(), 128);
        // SAFETY: the arguments are those in sift.cu, and the buffers were sized from the plan.
        unsafe {
            stream.launch(&self.blur, per_tile, args![plan, tiles, intensity, blurs, count])?;
            stream.launch(&self.scan, per_tile, args![plan, tiles, blurs, depth_m, buckets])?;
            stream.launch(&self.prioritise, per_cell, args![plan, buckets, candidates, count])?;
            stream.launch(
                &self.describe,
                per_bucket,
                args![plan, blurs, depth_m, candidates, count, frame, keypoints],
            )?;
        }
        self.candidate_count.download(stream, 1)?;
        self.keypoints.download(stream, self.plan.max_keypoints as usize)
    }

    /// The keypoints of the last run, once the stream has been waited for.
    pub fn found(&self) -> &[Keypoint] {
        &self.keypoints.host()
            [..self.candidate_count.host()[0].min(self.plan.max_keypoints) as usize]
    }
}
