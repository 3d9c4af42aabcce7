//! Scene flow on the GPU, as one recorded graph.

mod tiling;

use super::plan::{Stage, stages};
use super::{FlowSolver, FlowVector, Guide, SceneFlowSettings};
use crate::geometry::{NoiseSettings, Pose, Rigid};
use crate::gpu::{
    DeviceArray, DevicePtr, Gpu, GpuError, Graphs, Kernel, Launch, Mirror, Stream, args, fatbin,
};
use crate::vision::device;
use crate::vision::pyramid::{Level, Pyramid};
use bytemuck::{Pod, Zeroable};
use std::collections::hash_map::{Entry, HashMap};
use tiling::Tiling;

/// The side of a block of `start`.
const START_SIDE: usize = 32;

/// Twin of `Layer` in `scene_flow.cuh`, which lists the planes of each array.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Layer {
    stage: Stage,
    source: DevicePtr,
    texels: DevicePtr,
    flow: DevicePtr,
    terms: DevicePtr,
    state: DevicePtr,
    next_state: DevicePtr,
    gain: DevicePtr,
}

impl Layer {
    /// The layer, and the memory that it points into.
    fn new(gpu: &Gpu, stage: Stage) -> Result<(Self, DeviceArray<[f32; 4]>), GpuError> {
        let area = stage.size().area();
        let memory = DeviceArray::zeroed(gpu, 17 * area + 1)?;
        let [source, texels, flow, terms, state, next_state, gain] =
            [0, 2, 4, 5, 9, 13, 17].map(|plane| memory.ptr_at(plane * area));
        Ok((Self { stage, source, texels, flow, terms, state, next_state, gain }, memory))
    }
}

/// Twin of `Job` in `scene_flow.cuh`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Job {
    /// The intensity and depth of `from`, then of `to`.
    images: [DevicePtr; 4],
    out: DevicePtr,
    seed: Rigid,
    stranded: u32,
    padding: u32,
}

impl Job {
    /// Panics if an array is too short for `stages`, rather than let a kernel overrun it.
    fn new(
        stages: &[Stage],
        [from, to]: [&Pyramid<Gpu>; 2],
        seed: &Pose,
        out: &DeviceArray<FlowVector>,
    ) -> Self {
        let end = stages[stages.len() - 1].range().end;
        let images = [&from.intensity, &from.depth_m, &to.intensity, &to.depth_m].map(|image| {
            image.ptr_at(end);
            image.ptr()
        });
        out.ptr_at(stages[0].size().area());
        Self { images, out: out.ptr(), seed: Rigid::from(*seed), stranded: 0, padding: 0 }
    }
}

/// Small blocks, so that a coarse level too is spread over many multiprocessors.
fn per_pixel(layer: &Layer) -> Launch {
    Launch::tiles(layer.stage.size(), [32, 4], [32, 4])
}

/// Queues each step on its stream. The layers that it is given must outlive the work.
struct Kernels {
    stream: Stream,
    prepare: Kernel,
    start: Kernel,
    adopt: Kernel,
    linearise: Kernel,
    /// With one pixel a thread, and with two.
    iterate: [Kernel; 2],
    median: Kernel,
    finish: Kernel,
}

impl Kernels {
    fn new(gpu: &Gpu) -> Result<Self, GpuError> {
        let kernel = |name| gpu.kernel(fatbin!("scene_flow"), name);
        let iterate = |name| gpu.kernel(fatbin!("scene_flow_iterate"), name).map(Kernel::early);
        Ok(Self {
            stream: Stream::new(gpu)?,
            prepare: kernel("prepare")?,
            start: kernel("start")?.early(),
            adopt: kernel("adopt")?,
            linearise: kernel("linearise")?.early(),
            iterate: [iterate("iterate_pixels")?, iterate("iterate_pairs")?],
            median: kernel("median")?.early(),
            finish: kernel("finish")?.early(),
        })
    }

    /// `table` is the device's copy of `layers`.
    fn prepare(&self, layers: &[Layer], table: DevicePtr, job: DevicePtr) -> Result<(), GpuError> {
        let mut shape = Launch::pixels(layers[0].stage.size());
        shape.grid[2] = layers.len();
        // SAFETY: the arguments are those of `prepare`, and `Job::new` checked the images.
        unsafe { self.stream.launch(&self.prepare, shape, args![table, job]) }
    }

    fn start(&self, layer: Layer, coarser: Option<Layer>) -> Result<(), GpuError> {
        let mut shape = Launch::tiles(layer.stage.size(), [START_SIDE; 2], [START_SIDE; 2]);
        shape.grid[1] += 1;
        // SAFETY: the arguments are those of `start`, and each layer holds all its planes.
        unsafe { self.stream.launch(&self.start, shape, args![layer, coarser.unwrap_or(layer)]) }
    }

    /// `guide_px` must hold a level that is `width` wide and `shift` levels finer.
    fn adopt(
        &self,
        layer: Layer,
        guide_px: DevicePtr,
        width: usize,
        shift: usize,
    ) -> Result<(), GpuError> {
        let (shape, width, shift) = (per_pixel(&layer), width as i32, shift as i32);
        // SAFETY: the arguments are those of `adopt`, and halving keeps every second pixel.
        unsafe { self.stream.launch(&self.adopt, shape, args![layer, guide_px, width, shift]) }
    }

    fn linearise(&self, layer: Layer) -> Result<(), GpuError> {
        let shape = per_pixel(&layer);
        // SAFETY: the argument is that of `linearise`, and holds all its planes.
        unsafe { self.stream.launch(&self.linearise, shape, args![layer]) }
    }

    /// Leaves `layer.state` pointing at the answer.
    fn iterate(
        &self,
        layer: &mut Layer,
        tiling: Tiling,
        iterations: usize,
    ) -> Result<(), GpuError> {
        let Tiling { counts: [across, down], threads, halo, .. } = tiling;
        let (kernel, mut left) = (&self.iterate[tiling.pixels_per_thread - 1], iterations);
        let shape = Launch { grid: [across, down, 1], block: threads };
        while left > 0 {
            let now = left.min(tiling.iterations);
            let [first, last] = [left == iterations, left == now].map(i32::from);
            left -= now;
            let [now, halo] = [now as i32, halo as i32];
            // SAFETY: the arguments are those of `iterate`, and the layer holds all its planes.
            unsafe { self.stream.launch(kernel, shape, args![*layer, now, halo, first, last]) }?;
            std::mem::swap(&mut layer.state, &mut layer.next_state);
        }
        Ok(())
    }

    fn median(&self, layer: Layer) -> Result<(), GpuError> {
        let shape = per_pixel(&layer);
        // SAFETY: the argument is that of `median`, and holds all its planes.
        unsafe { self.stream.launch(&self.median, shape, args![layer]) }
    }

    fn finish(&self, layer: Layer, job: DevicePtr) -> Result<(), GpuError> {
        let shape = per_pixel(&layer);
        // SAFETY: the arguments are those of `finish`, and `Job::new` checked the output.
        unsafe { self.stream.launch(&self.finish, shape, args![layer, job]) }
    }
}

/// The GPU's [`FlowSolver`].
pub(crate) struct CudaFlow {
    /// By the guide's level.
    graphs: Graphs<Option<usize>>,
    /// The same, and made at the first need.
    guides: HashMap<usize, Mirror<[f32; 2]>>,
    gpu: Gpu,
    kernels: Kernels,
    settings: SceneFlowSettings,
    levels: Vec<Level>,
    finest: usize,
    stages: Vec<Stage>,
    layers: Vec<Layer>,
    table: DeviceArray<Layer>,
    job: Mirror<Job>,
    /// What the layers point into.
    _planes: Vec<DeviceArray<[f32; 4]>>,
}

impl FlowSolver<Gpu> for CudaFlow {
    fn new(
        gpu: &Gpu,
        levels: &[Level],
        finest: usize,
        settings: &SceneFlowSettings,
        noise: &NoiseSettings,
    ) -> device::Result<Self> {
        let stages = stages(levels, finest, settings, noise);
        let (layers, _planes): (Vec<_>, Vec<_>) =
            stages.iter().map(|stage| Layer::new(gpu, *stage)).collect::<Result<_, _>>()?;
        Ok(Self {
            graphs: Graphs::new(),
            guides: HashMap::new(),
            gpu: gpu.clone(),
            kernels: Kernels::new(gpu)?,
            settings: *settings,
            levels: levels.to_vec(),
            finest,
            stages,
            table: DeviceArray::from_slice(gpu, &layers)?,
            layers,
            job: Mirror::zeroed(gpu, 1)?,
            _planes,
        })
    }

    fn solve_from(
        &mut self,
        from: &Pyramid<Gpu>,
        to: &Pyramid<Gpu>,
        to_from_from: &Pose,
        guide: Option<Guide<'_>>,
        out: &mut DeviceArray<FlowVector>,
    ) -> device::Result<f32> {
        let Self { kernels, settings, levels, layers, job, guides, .. } = self;
        job.host_mut()[0] = Job::new(&self.stages, [from, to], to_from_from, out);
        if let Some(guide) = guide {
            let mirror = match guides.entry(guide.level) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    new.insert(Mirror::zeroed(&self.gpu, levels[guide.level].range().len())?)
                }
            };
            mirror.host_mut().iter_mut().zip(guide.vectors_px()).for_each(|(to, px)| *to = px);
        }
        let guide = guide.map(|guide| guide.level);
        self.graphs.run(&kernels.stream, guide, || {
            job.upload(&kernels.stream, 1)?;
            if let Some(level) = guide {
                guides[&level].upload(&kernels.stream, levels[level].range().len())?;
            }
            kernels.prepare(layers, self.table.ptr(), job.ptr())?;
            let mut coarser = None;
            for (index, mut layer) in layers.iter().copied().enumerate().rev() {
                kernels.start(layer, coarser)?;
                if let Some(level) = guide
                    && let Some(shift) = (self.finest + index).checked_sub(level)
                {
                    let width = levels[level].camera.size().width;
                    kernels.adopt(layer, guides[&level].ptr(), width, shift)?;
                }
                let tiling = Tiling::fastest(
                    layer.stage.size(),
                    settings.iterations,
                    self.gpu.multiprocessors(),
                );
                for _ in 0..settings.warps {
                    kernels.linearise(layer)?;
                    kernels.iterate(&mut layer, tiling, settings.iterations)?;
                    kernels.median(layer)?;
                }
                coarser = Some(layer);
            }
            kernels.finish(layers[0], job.ptr())?;
            job.download(&kernels.stream, 1)
        })?;
        Ok(job.host()[0].stranded as f32 / self.stages[0].size().area() as f32)
    }
}

#[cfg(test)]
mod tests;
