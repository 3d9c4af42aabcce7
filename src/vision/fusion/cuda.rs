//! Fusion on the GPU. What the host needs is written straight to its pinned memory.

use super::{
    BLOCK_VOXELS, Block, BlockKey, BlockMesh, BlockVoxels, CELL_SIDE, Fuse, MAX_VIEWS, Model,
    Neighbourhood, NetVertex, Placement, Sample, SampleInput, Sampling, TakeSamples, View,
};
use crate::geometry::Intrinsics;
use crate::gpu::{
    DeviceArray, DevicePtr, Gpu, Kernel, Launch, Mirror, Pinned, Stream, args, fatbin,
};
use crate::vision::device::{Result, VisionError};
use crate::vision::simd::prefetch;
use bytemuck::{Pod, Zeroable};

/// The size of `Cell` in `fusion_sample.cu`, in words.
const CELL_WORDS: usize = 12;
/// These equal the constants of the kernels.
const SEEN_KEYS: usize = 1 << 18;
const MAX_FOUND: usize = 1 << 20;
const MESH_THREADS: usize = 736;
const MAX_VERTICES: usize = (CELL_SIDE as usize).pow(3);
const MAX_TRIANGLES: usize = 6 * BLOCK_VOXELS;
/// The blocks of one launch.
const INTEGRATED_BLOCKS: usize = 1 << 15;
const MESHED_BLOCKS: usize = 512;

pub(crate) struct CudaSampler {
    stream: Stream,
    sampling: Sampling,
    lens: Option<DeviceArray<u32>>,
    cells: DeviceArray<[f32; CELL_WORDS]>,
    /// The greatest depth in each block of threads.
    deepest: Pinned<u32>,
    make_cells: Kernel,
    take_samples: Kernel,
}

impl TakeSamples<Gpu> for CudaSampler {
    fn new(gpu: &Gpu, sampling: &Sampling, lens: &Intrinsics) -> Result<Self> {
        let lens = Some(sampling.lens_table(lens)).filter(|table| !table.is_empty());
        Ok(Self {
            stream: Stream::new(gpu)?,
            sampling: *sampling,
            lens: lens.map(|table| DeviceArray::from_slice(gpu, &table)).transpose()?,
            cells: DeviceArray::zeroed(gpu, sampling.dense.size().area())?,
            deepest: Pinned::zeroed(
                gpu,
                Launch::pixels(sampling.grid.size()).grid.iter().product(),
            )?,
            make_cells: gpu.kernel(fatbin!("fusion_sample"), "make_cells")?,
            take_samples: gpu.kernel(fatbin!("fusion_sample"), "take_samples")?,
        })
    }

    fn run(
        &mut self,
        input: &SampleInput<'_, Gpu>,
        samples: &mut DeviceArray<Sample>,
    ) -> Result<f32> {
        let (sampling, correction) = (self.sampling, input.correction);
        let colour = input.pyramid.colour.as_ref().expect("a frame that is fused keeps its colour");
        let [texels, odds, cells] = [input.texels.ptr(), input.odds.ptr(), self.cells.ptr()];
        let [depth_m, colour, samples] = [input.pyramid.depth_m.ptr(), colour.ptr(), samples.ptr()];
        let lens = self.lens.as_ref().map_or(DevicePtr::zeroed(), DeviceArray::ptr);
        let deepest = self.deepest.ptr();
        // SAFETY: the arguments are those in fusion_sample.cu, and each buffer has the size of its grid.
        unsafe {
            self.stream.launch(
                &self.make_cells,
                Launch::pixels(sampling.dense.size()),
                args![sampling, correction, texels, odds, cells],
            )?;
            self.stream.launch(
                &self.take_samples,
                Launch::pixels(sampling.grid.size()),
                args![sampling, correction, cells, depth_m, colour, lens, samples, deepest],
            )?;
        }
        self.stream.wait()?;
        Ok(sampling.model.reach_m(self.deepest.host().iter().copied().max().unwrap_or(0) as u16))
    }
}

/// Twin of `View` in `fusion_integrate.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct DeviceView {
    samples: DevicePtr,
    placement: Placement,
}

impl From<&View<'_, Gpu>> for DeviceView {
    fn from(view: &View<'_, Gpu>) -> Self {
        Self { samples: view.samples.ptr(), placement: view.placement }
    }
}

pub(crate) struct CudaFuser {
    stream: Stream,
    model: Model,
    /// A lossy set of the keys that have been found so far.
    seen: DeviceArray<u64>,
    is_seen_stale: bool,
    found: Pinned<BlockKey>,
    found_count: Mirror<u32>,
    blocks: Mirror<Block>,
    views: Mirror<DeviceView>,
    flags: Mirror<u8>,
    neighbourhoods: Pinned<Neighbourhood>,
    /// The vertices and the triangles of each block.
    counts: Pinned<[u32; 2]>,
    vertices: Pinned<NetVertex>,
    triangles: Pinned<[u16; 3]>,
    find_blocks: Kernel,
    integrate: Kernel,
    mesh: Kernel,
}

impl Fuse<Gpu> for CudaFuser {
    fn new(gpu: &Gpu, model: &Model) -> Result<Self> {
        Ok(Self {
            stream: Stream::new(gpu)?,
            model: *model,
            seen: DeviceArray::zeroed(gpu, SEEN_KEYS)?,
            is_seen_stale: false,
            found: Pinned::zeroed(gpu, MAX_FOUND)?,
            found_count: Mirror::zeroed(gpu, 4)?,
            blocks: Mirror::zeroed(gpu, INTEGRATED_BLOCKS)?,
            views: Mirror::zeroed(gpu, MAX_VIEWS)?,
            flags: Mirror::zeroed(gpu, INTEGRATED_BLOCKS)?,
            neighbourhoods: Pinned::zeroed(gpu, MESHED_BLOCKS)?,
            counts: Pinned::zeroed(gpu, MESHED_BLOCKS)?,
            vertices: Pinned::zeroed(gpu, MESHED_BLOCKS * MAX_VERTICES)?,
            triangles: Pinned::zeroed(gpu, MESHED_BLOCKS * MAX_TRIANGLES)?,
            find_blocks: gpu.kernel(fatbin!("fusion_integrate"), "find_blocks")?,
            integrate: gpu.kernel(fatbin!("fusion_integrate"), "integrate")?,
            mesh: gpu.kernel(fatbin!("fusion_mesh"), "mesh")?,
        })
    }

    fn find_blocks(
        &mut self,
        view: &View<'_, Gpu>,
        other_work: impl FnOnce(),
    ) -> Result<Vec<BlockKey>> {
        let (model, on_device) = (self.model, DeviceView::from(view));
        let [seen, found, count] = [self.seen.ptr(), self.found.ptr(), self.found_count.ptr()];
        self.found_count.host_mut()[0] = 0;
        self.found_count.upload(&self.stream, 4)?;
        if std::mem::take(&mut self.is_seen_stale) {
            self.seen.clear(&self.stream)?;
        }
        // SAFETY: the arguments are those in fusion_integrate.cu, and the buffers have its sizes.
        unsafe {
            let pixels = Launch::pixels(view.placement.camera.size());
            self.stream.launch(
                &self.find_blocks,
                pixels,
                args![model, on_device, seen, found, count],
            )?;
        }
        self.found_count.download(&self.stream, 4)?;
        other_work();
        self.stream.wait()?;
        let count = self.found_count.host()[0] as usize;
        let too_many = VisionError::OutOfMemory(count * size_of::<BlockVoxels>());
        Ok(self.found.host().get(..count).ok_or(too_many)?.to_vec())
    }

    fn forget_found(&mut self) {
        self.is_seen_stale = true;
    }

    fn integrate(
        &mut self,
        voxels: &mut DeviceArray<BlockVoxels>,
        blocks: &[Block],
        views: &[View<'_, Gpu>],
        afresh: bool,
    ) -> Result<Vec<u8>> {
        if blocks.is_empty() {
            return Ok(Vec::new());
        }
        for (job, view) in self.views.host_mut()[..views.len()].iter_mut().zip(views) {
            *job = view.into();
        }
        self.views.upload(&self.stream, views.len())?;
        let (model, count, afresh) = (self.model, views.len() as i32, i32::from(afresh));
        let [voxels, jobs, views] = [voxels.ptr(), self.blocks.ptr(), self.views.ptr()];
        let (mut all_flags, flags) = (Vec::with_capacity(blocks.len()), self.flags.ptr());
        for blocks in blocks.chunks(INTEGRATED_BLOCKS) {
            self.blocks.host_mut()[..blocks.len()].copy_from_slice(blocks);
            self.blocks.upload(&self.stream, blocks.len())?;
            // SAFETY: the arguments are those in fusion_integrate.cu. Each slot lies in `voxels`, and
            // each view has a sample for each pixel of its camera.
            unsafe {
                self.stream.launch(
                    &self.integrate,
                    Launch::blocks(blocks.len(), BLOCK_VOXELS),
                    args![model, jobs, views, count, afresh, voxels, flags],
                )?;
            }
            self.flags.download(&self.stream, blocks.len())?;
            self.stream.wait()?;
            all_flags.extend(&self.flags.host()[..blocks.len()]);
        }
        Ok(all_flags)
    }

    fn mesh(
        &mut self,
        voxels: &DeviceArray<BlockVoxels>,
        blocks: &[Neighbourhood],
        other_work: impl FnOnce(),
    ) -> Result<Vec<BlockMesh>> {
        let (model, voxels, jobs) = (self.model, voxels.ptr(), self.neighbourhoods.ptr());
        let [counts, vertices, triangles] =
            [self.counts.ptr(), self.vertices.ptr(), self.triangles.ptr()];
        let mut other_work = Some(other_work);
        let mut meshes = Vec::with_capacity(blocks.len());
        for blocks in blocks.chunks(MESHED_BLOCKS) {
            self.neighbourhoods.host_mut()[..blocks.len()].copy_from_slice(blocks);
            // SAFETY: the arguments are those in fusion_mesh.cu. Each slot is absent or lies in `voxels`,
            // and the outputs have room for the largest mesh of each block.
            unsafe {
                self.stream.launch(
                    &self.mesh,
                    Launch::blocks(blocks.len(), MESH_THREADS),
                    args![model, jobs, voxels, counts, vertices, triangles],
                )?;
            }
            other_work.take().into_iter().for_each(|work| work());
            self.stream.wait()?;
            let mesh_at = |at: usize| {
                let [vertices, triangles] = self.counts.host()[at].map(|count| count as usize);
                let vertices = &self.vertices.host()[at * MAX_VERTICES..][..vertices];
                (vertices, &self.triangles.host()[at * MAX_TRIANGLES..][..triangles])
            };
            for (at, block) in blocks.iter().enumerate() {
                // Each mesh is too short for the processor to see the next read coming.
                let ahead = mesh_at((at + 2).min(blocks.len() - 1));
                prefetch(ahead.0);
                prefetch(ahead.1);
                let (vertices, triangles) = mesh_at(at);
                let (vertices, triangles) = if vertices.is_empty() {
                    Default::default()
                } else {
                    (vertices.into(), triangles.into())
                };
                meshes.push(BlockMesh { key: block.key, vertices, triangles });
            }
        }
        other_work.into_iter().for_each(|work| work());
        Ok(meshes)
    }
}
