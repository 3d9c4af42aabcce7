//! Scene flow on the GPU, as one CUDA graph.

mod tiling;

use super::params::{LevelParams, level_params};
use super::{Effort, FlowSolver, FlowVector, Hints, SceneFlowSettings, Shares, Tally};
use crate::geometry::{NoiseSettings, Pose, Rigid};
use crate::gpu::{
    DeviceArray, DevicePtr, Gpu, GpuError, Graphs, Kernel, Launch, Mirror, Stream, args, fatbin,
};
use crate::vision::cells::Cells;
use crate::vision::device;
use crate::vision::pyramid::{Level, Pyramid};
use bytemuck::{Pod, Zeroable};
use std::collections::hash_map::{Entry, HashMap};
use tiling::Tiling;

/// The side of a block of `start`.
const START_SIDE: usize = 32;

/// Twin of `SceneFlowLayer` in `scene_flow.cuh`, which lists the planes of each array.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct SceneFlowLayer {
    params: LevelParams,
    source: DevicePtr,
    target_pixels: DevicePtr,
    flow: DevicePtr,
    terms: DevicePtr,
    state: DevicePtr,
    next_state: DevicePtr,
    gain: DevicePtr,
}

impl SceneFlowLayer {
    /// Returns the layer and the memory that it points into.
    fn new(gpu: &Gpu, params: LevelParams) -> Result<(Self, DeviceArray<[f32; 4]>), GpuError> {
        let area = params.size().area();
        let memory = DeviceArray::zeroed(gpu, 17 * area + 1)?;
        let [source, target_pixels, flow, terms, state, next_state, gain] =
            [0, 2, 4, 5, 9, 13, 17].map(|plane| memory.ptr_at(plane * area));
        Ok((Self { params, source, target_pixels, flow, terms, state, next_state, gain }, memory))
    }
}

/// What differs from one solve to the next. Twin of `SolveArgs` in `scene_flow.cuh`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct SolveArgs {
    /// The intensity and depth of `from`, then of `to`.
    images: [DevicePtr; 4],
    out: DevicePtr,
    seed: Rigid,
    still: Cells,
    is_depth_alone: u32,
    tally: Tally,
    padding: u32,
}

impl SolveArgs {
    /// Panics if an array is too short for `level_params`, rather than let a kernel overrun it.
    fn new(
        level_params: &[LevelParams],
        [from, to]: [&Pyramid<Gpu>; 2],
        seed: &Pose,
        hints: &Hints,
        out: &DeviceArray<FlowVector>,
    ) -> Self {
        let end = level_params[level_params.len() - 1].range().end;
        let images = [&from.intensity, &from.depth_m, &to.intensity, &to.depth_m].map(|image| {
            image.ptr_at(end);
            image.ptr()
        });
        out.ptr_at(level_params[0].size().area());
        Self {
            images,
            out: out.ptr(),
            seed: Rigid::from(*seed),
            still: hints.still,
            is_depth_alone: hints.is_depth_alone.into(),
            tally: Tally::default(),
            padding: 0,
        }
    }
}

/// A launch with small blocks, so that even a coarse level is spread over many multiprocessors.
fn per_pixel(layer: &SceneFlowLayer) -> Launch {
    Launch::tiles(layer.params.size(), [32, 4], [32, 4])
}

/// Queues each step on its stream. The layers that it is given must outlive the work.
struct SceneFlowKernels {
    stream: Stream,
    prepare: Kernel,
    start: Kernel,
    apply_guide: Kernel,
    linearise: Kernel,
    /// The variants with one and with two pixels for each thread.
    iterate: [Kernel; 2],
    median: Kernel,
    finish: Kernel,
}

impl SceneFlowKernels {
    fn new(gpu: &Gpu) -> Result<Self, GpuError> {
        let kernel = |name| gpu.kernel(fatbin!("scene_flow"), name);
        let iterate = |name| gpu.kernel(fatbin!("scene_flow_iterate"), name).map(Kernel::early);
        Ok(Self {
            stream: Stream::new(gpu)?,
            prepare: kernel("prepare")?,
            start: kernel("start")?.early(),
            apply_guide: kernel("apply_guide")?,
            linearise: kernel("linearise")?.early(),
            iterate: [iterate("iterate_pixels")?, iterate("iterate_pairs")?],
            median: kernel("median")?.early(),
            finish: kernel("finish")?.early(),
        })
    }

    /// `table` is the device's copy of `layers`.
    fn prepare(
        &self,
        layers: &[SceneFlowLayer],
        table: DevicePtr,
        solve_args: DevicePtr,
    ) -> Result<(), GpuError> {
        let mut shape = Launch::pixels(layers[0].params.size());
        shape.grid[2] = layers.len();
        // SAFETY: the arguments are those of `prepare`, and `SolveArgs::new` checked the images.
        unsafe { self.stream.launch(&self.prepare, shape, args![table, solve_args]) }
    }

    fn start(
        &self,
        layer: SceneFlowLayer,
        coarser: Option<SceneFlowLayer>,
    ) -> Result<(), GpuError> {
        let mut shape = Launch::tiles(layer.params.size(), [START_SIDE; 2], [START_SIDE; 2]);
        shape.grid[1] += 1;
        // SAFETY: the arguments are those of `start`, and each layer holds all its planes.
        unsafe { self.stream.launch(&self.start, shape, args![layer, coarser.unwrap_or(layer)]) }
    }

    /// `guide_px` must hold a level that is `width` wide and `shift` levels finer.
    fn apply_guide(
        &self,
        layer: SceneFlowLayer,
        guide_px: DevicePtr,
        width: usize,
        shift: usize,
    ) -> Result<(), GpuError> {
        let shape = per_pixel(&layer);
        let [width, shift] = [width as i32, shift as i32];
        // SAFETY: the arguments are those of `apply_guide`, and halving keeps every second pixel.
        unsafe {
            self.stream.launch(&self.apply_guide, shape, args![layer, guide_px, width, shift])
        }
    }

    fn linearise(&self, layer: SceneFlowLayer) -> Result<(), GpuError> {
        let shape = per_pixel(&layer);
        // SAFETY: the argument is that of `linearise`, and holds all its planes.
        unsafe { self.stream.launch(&self.linearise, shape, args![layer]) }
    }

    /// Leaves `layer.state` pointing at the result.
    fn iterate(
        &self,
        layer: &mut SceneFlowLayer,
        tiling: Tiling,
        iterations: usize,
    ) -> Result<(), GpuError> {
        let Tiling { counts: [across, down], threads, halo, .. } = tiling;
        let kernel = &self.iterate[tiling.pixels_per_thread - 1];
        let mut remaining = iterations;
        let shape = Launch { grid: [across, down, 1], block: threads };
        while remaining > 0 {
            let batch = remaining.min(tiling.iterations);
            let [first, last] = [remaining == iterations, remaining == batch].map(i32::from);
            remaining -= batch;
            let [batch, halo] = [batch as i32, halo as i32];
            // SAFETY: the arguments are those of `iterate`, and the layer holds all its planes.
            unsafe { self.stream.launch(kernel, shape, args![*layer, batch, halo, first, last]) }?;
            std::mem::swap(&mut layer.state, &mut layer.next_state);
        }
        Ok(())
    }

    fn median(&self, layer: SceneFlowLayer) -> Result<(), GpuError> {
        let shape = per_pixel(&layer);
        // SAFETY: the argument is that of `median`, and holds all its planes.
        unsafe { self.stream.launch(&self.median, shape, args![layer]) }
    }

    fn finish(&self, layer: SceneFlowLayer, solve_args: DevicePtr) -> Result<(), GpuError> {
        let shape = per_pixel(&layer);
        // SAFETY: the arguments are those of `finish`, and `SolveArgs::new` checked the output.
        unsafe { self.stream.launch(&self.finish, shape, args![layer, solve_args]) }
    }
}

/// The GPU's [`FlowSolver`].
pub(crate) struct CudaFlow {
    /// They are keyed by whether it is a glance, and by the level of the guide.
    graphs: Graphs<(bool, Option<usize>)>,
    /// The buffer for a guide at each level, allocated on first use.
    guides: HashMap<usize, Mirror<[f32; 2]>>,
    gpu: Gpu,
    kernels: SceneFlowKernels,
    settings: SceneFlowSettings,
    levels: Vec<Level>,
    finest: usize,
    level_params: Vec<LevelParams>,
    layers: Vec<SceneFlowLayer>,
    table: DeviceArray<SceneFlowLayer>,
    solve_args: Mirror<SolveArgs>,
    /// The memory that the layers point into.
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
        let level_params = level_params(levels, finest, settings, noise);
        let (layers, _planes): (Vec<_>, Vec<_>) = level_params
            .iter()
            .map(|params| SceneFlowLayer::new(gpu, *params))
            .collect::<Result<_, _>>()?;
        Ok(Self {
            graphs: Graphs::new(),
            guides: HashMap::new(),
            gpu: gpu.clone(),
            kernels: SceneFlowKernels::new(gpu)?,
            settings: *settings,
            levels: levels.to_vec(),
            finest,
            level_params,
            table: DeviceArray::from_slice(gpu, &layers)?,
            layers,
            solve_args: Mirror::zeroed(gpu, 1)?,
            _planes,
        })
    }

    fn solve_from(
        &mut self,
        from_and_to: [&Pyramid<Gpu>; 2],
        to_from_from: &Pose,
        hints: &Hints,
        effort: Effort<'_>,
        out: &mut DeviceArray<FlowVector>,
    ) -> device::Result<Shares> {
        let Self { kernels, settings, levels, layers, solve_args, guides, .. } = self;
        solve_args.host_mut()[0] =
            SolveArgs::new(&self.level_params, from_and_to, to_from_from, hints, out);
        let guide = effort.guide();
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
        self.graphs.run(&kernels.stream, (matches!(effort, Effort::Glance), guide), || {
            let schedule = effort.schedule(settings, layers.len());
            let layers = &layers[..schedule.len()];
            solve_args.upload(&kernels.stream, 1)?;
            if let Some(level) = guide {
                guides[&level].upload(&kernels.stream, levels[level].range().len())?;
            }
            kernels.prepare(layers, self.table.ptr(), solve_args.ptr())?;
            let mut coarser = None;
            for (index, mut layer) in layers.iter().copied().enumerate().rev() {
                kernels.start(layer, coarser)?;
                if let Some(level) = guide
                    && let Some(shift) = (self.finest + index).checked_sub(level)
                {
                    let width = levels[level].camera.size().width;
                    kernels.apply_guide(layer, guides[&level].ptr(), width, shift)?;
                }
                let [warps, iterations] = schedule[index];
                let tiling =
                    Tiling::fastest(layer.params.size(), iterations, self.gpu.multiprocessors());
                for _ in 0..warps {
                    kernels.linearise(layer)?;
                    kernels.iterate(&mut layer, tiling, iterations)?;
                    kernels.median(layer)?;
                }
                coarser = Some(layer);
            }
            kernels.finish(layers[0], solve_args.ptr())?;
            solve_args.download(&kernels.stream, 1)
        })?;
        Ok(solve_args.host()[0].tally.shares(self.level_params[0].size()))
    }
}

#[cfg(test)]
mod tests;
