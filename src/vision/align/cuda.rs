//! Alignment on the GPU. The whole Gauss-Newton loop of all pairs is one graph, and without pixels
//! one kernel.

use super::sums::Sums;
use super::{Align, Alignment, Correspondence, Model, Pass, Problem};
use crate::geometry::{DepthNoise, Rigid};
use crate::gpu::{
    DeviceArray, Gpu, GpuError, Graphs, Kernel, Launch, Mirror, Pinned, Stream, args, fatbin,
};
use crate::vision::device;
use crate::vision::frame::{FrameView, Grids, ViewPtrs};
use crate::vision::pair::MAX_MATCHES;
use bytemuck::{Pod, Zeroable};

/// As in `align.cu`: a pair's sums come in parts, the first for its matches and the rest for its pixels.
const THREADS: usize = 256;
const MATCH_PARTS: usize = MAX_MATCHES / THREADS;
const MOST_PARTS: usize = 82;
const MOST_PASSES: usize = 40;

/// What the kernels read of the [`Model`]. Twin of `AlignParams` in `align.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct AlignParams {
    grids: Grids,
    noise: DepthNoise,
    keypoint_px: f32,
    max_gap_m: f32,
    depth_range_m: f32,
    intensity_sigma: f32,
    geometric_weight: f32,
    photometric_weight: f32,
}

const _: () = assert!(size_of::<AlignParams>() == 104);

impl From<&Model> for AlignParams {
    fn from(model: &Model) -> Self {
        Self {
            grids: model.grids,
            noise: model.noise.depth(),
            keypoint_px: model.noise.keypoint_px,
            max_gap_m: model.settings.max_gap_m,
            depth_range_m: model.settings.depth_range_m,
            intensity_sigma: model.settings.intensity_sigma,
            geometric_weight: model.settings.geometric_weight,
            photometric_weight: model.settings.photometric_weight,
        }
    }
}

/// Twin of `State` in `align.cu`, as are the types below of theirs.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct State {
    target_from_source: Rigid,
    gain: f32,
}

const _: () = assert!(size_of::<State>() == 52);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Job {
    source: ViewPtrs,
    target: ViewPtrs,
    start: State,
    dense_weight: f32,
    count: u32,
    padding: u32,
    correspondences: [Correspondence; MAX_MATCHES],
}

const _: () = assert!(size_of::<Job>() == 16560);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Partial {
    state: State,
    parts: [Sums; MOST_PARTS],
}

const _: () = assert!(size_of::<Partial>() == 10548);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Passes {
    count: u32,
    strictness: [f32; MOST_PASSES],
}

const _: () = assert!(size_of::<Passes>() == 164);

pub(crate) struct CudaAligner {
    stream: Stream,
    /// By the number of pairs, and whether any has pixels.
    graphs: Graphs<(usize, bool)>,
    steps: Steps,
}

struct Steps {
    model: Model,
    jobs: Mirror<Job>,
    /// Each pass reads one and writes the other.
    partials: [DeviceArray<Partial>; 2],
    results: Pinned<Alignment>,
    sum_part: Kernel,
    finish: Kernel,
    align_matches: Kernel,
}

impl Align<Gpu> for CudaAligner {
    fn new(gpu: &Gpu, model: &Model, capacity: usize) -> device::Result<Self> {
        let kernel = |name| gpu.kernel(fatbin!("align"), name);
        let steps = Steps {
            model: *model,
            jobs: Mirror::zeroed(gpu, capacity)?,
            partials: [DeviceArray::zeroed(gpu, capacity)?, DeviceArray::zeroed(gpu, capacity)?],
            results: Pinned::zeroed(gpu, capacity)?,
            sum_part: kernel("sum_part")?.early(),
            finish: kernel("finish")?.early(),
            align_matches: kernel("align_matches")?,
        };
        Ok(Self { stream: Stream::new(gpu)?, graphs: Graphs::new(), steps })
    }

    fn run(
        &mut self,
        source: FrameView<'_, Gpu>,
        problems: &[Problem<'_, Gpu>],
    ) -> device::Result<&[Alignment]> {
        let (Self { stream, graphs, steps }, pairs) = (self, problems.len());
        if pairs == 0 {
            return Ok(&[]);
        }
        for (job, problem) in steps.jobs.host_mut()[..pairs].iter_mut().zip(problems) {
            let Alignment { target_from_source, gain, dense_weight, .. } =
                Alignment::starting(problem);
            let count = problem.correspondences.len();
            (job.source, job.target) = (source.into(), problem.target.into());
            (job.start, job.dense_weight) = (State { target_from_source, gain }, dense_weight);
            job.count = count as u32;
            job.correspondences[..count].copy_from_slice(problem.correspondences);
        }
        let has_pixels = problems.iter().any(|problem| problem.dense > 0.0);
        graphs.run(stream, (pairs, has_pixels), || {
            if has_pixels { steps.queue(stream, pairs) } else { steps.queue_sparse(stream, pairs) }
        })?;
        Ok(&steps.results.host()[..pairs])
    }
}

impl Steps {
    fn queue(&self, stream: &Stream, pairs: usize) -> Result<(), GpuError> {
        let model = &self.model;
        let params = AlignParams::from(model);
        let jobs = self.jobs.ptr();
        let ([mut earlier, mut later], mut earlier_parts) =
            (self.partials.each_ref().map(DeviceArray::ptr), 0);
        self.jobs.upload(stream, pairs)?;
        for pass in model.passes() {
            let grid = if pass.coarse == 1 { model.grids.thumbnail } else { model.grids.dense };
            let parts = (MATCH_PARTS + grid.size().area().div_ceil(THREADS)).min(MOST_PARTS);
            // SAFETY: the arguments are those in align.cu. Our buffers hold `pairs` pairs, or the
            // upload would have refused, and the jobs are renewed before each run.
            unsafe {
                stream.launch(
                    &self.sum_part,
                    Launch { grid: [parts, pairs, 1], block: [THREADS, 1] },
                    args![params, pass, jobs, earlier_parts, earlier, later],
                )
            }?;
            (earlier, later, earlier_parts) = (later, earlier, parts as i32);
        }
        let (per_pair, results) = (Launch::blocks(pairs, THREADS), self.results.ptr());
        // SAFETY: as above.
        unsafe {
            stream.launch(&self.finish, per_pair, args![jobs, earlier_parts, earlier, results])
        }
    }

    fn queue_sparse(&self, stream: &Stream, pairs: usize) -> Result<(), GpuError> {
        let mut passes = Passes::zeroed();
        for Pass { strictness, .. } in self.model.passes() {
            passes.strictness[passes.count as usize] = strictness;
            passes.count += 1;
        }
        let params = AlignParams::from(&self.model);
        let jobs = self.jobs.host_ptr();
        let results = self.results.ptr();
        // SAFETY: as in `queue`.
        unsafe {
            stream.launch(
                &self.align_matches,
                Launch::blocks(pairs, THREADS),
                args![params, passes, jobs, results],
            )
        }
    }
}
