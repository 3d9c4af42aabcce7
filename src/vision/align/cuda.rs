//! Alignment on the GPU. The whole Gauss-Newton loop of all pairs is one CUDA graph, and a single
//! kernel if no pair has dense terms.

use super::sums::Sums;
use super::{
    Align, Alignment, Correspondence, INTENSITY_SIGMA, Iteration, Model, Problem, have_matches,
};
use crate::geometry::{DepthNoise, Rigid};
use crate::gpu::{
    DeviceArray, Gpu, GpuError, Graphs, Kernel, Launch, Mirror, Pinned, Stream, args, fatbin,
};
use crate::vision::device;
use crate::vision::frame::{FrameView, Grids, ViewPtrs};
use crate::vision::pair::MAX_MATCHES;
use bytemuck::{Pod, Zeroable};

// These equal the constants of `align.cu`. A pair's sums come in parts, one from each block: the
// first are of its matches, and the rest of its pixels.
const THREADS: usize = 256;
const MATCH_PARTS: usize = MAX_MATCHES / THREADS;
const MAX_PARTS: usize = 82;
const MAX_ITERATIONS: usize = 40;

/// What the kernels read of the [`Model`]. Twin of `AlignParams` in `align.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct AlignParams {
    grids: Grids,
    noise: DepthNoise,
    keypoint_px: f32,
    max_gap_m: f32,
    intensity_sigma: f32,
    geometric_weight: f32,
    photometric_weight: f32,
}

const _: () = assert!(size_of::<AlignParams>() == 100);

impl From<&Model> for AlignParams {
    fn from(model: &Model) -> Self {
        Self {
            grids: model.grids,
            noise: model.noise.depth(),
            keypoint_px: model.noise.keypoint_px,
            max_gap_m: model.max_gap_m,
            intensity_sigma: INTENSITY_SIGMA,
            geometric_weight: model.settings.geometric_weight,
            photometric_weight: model.settings.photometric_weight,
        }
    }
}

/// What one iteration hands to the next. Twin of `Estimate` in `align.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Estimate {
    target_from_source: Rigid,
    gain: f32,
}

const _: () = assert!(size_of::<Estimate>() == 52);

/// A [`Problem`] as the kernels see it. Twin of `AlignJob` in `align.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct AlignJob {
    source: ViewPtrs,
    target: ViewPtrs,
    start: Estimate,
    dense_weight: f32,
    count: u32,
    depth_noise: DepthNoise,
    /// 1 if intensities are compared, and otherwise 0.
    light: f32,
    padding: [u32; 2],
    correspondences: [Correspondence; MAX_MATCHES],
}

const _: () = assert!(size_of::<AlignJob>() == 16576);

/// One iteration's partial sums for one pair. Twin of `Partial` in `align.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Partial {
    state: Estimate,
    parts: [Sums; MAX_PARTS],
}

const _: () = assert!(size_of::<Partial>() == 10548);

/// All iterations, for the kernel that runs them itself. Twin of `Scales` in `align.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Scales {
    count: u32,
    inverse_squared_scale: [f32; MAX_ITERATIONS],
}

const _: () = assert!(size_of::<Scales>() == 164);

pub(crate) struct CudaAligner {
    stream: Stream,
    /// Keyed by the number of pairs, by whether any has dense terms, and by whether all have matches.
    graphs: Graphs<(usize, bool, bool)>,
    kernels: AlignKernels,
}

struct AlignKernels {
    model: Model,
    jobs: Mirror<AlignJob>,
    /// Each iteration reads one buffer and writes the other.
    partials: [DeviceArray<Partial>; 2],
    results: Pinned<Alignment>,
    linearise_part: Kernel,
    solve_last_step: Kernel,
    align_sparse: Kernel,
}

impl Align<Gpu> for CudaAligner {
    fn new(gpu: &Gpu, model: &Model, capacity: usize) -> device::Result<Self> {
        let kernel = |name| gpu.kernel(fatbin!("align"), name);
        let kernels = AlignKernels {
            model: *model,
            jobs: Mirror::zeroed(gpu, capacity)?,
            partials: [DeviceArray::zeroed(gpu, capacity)?, DeviceArray::zeroed(gpu, capacity)?],
            results: Pinned::zeroed(gpu, capacity)?,
            linearise_part: kernel("linearise_part")?.early(),
            solve_last_step: kernel("solve_last_step")?.early(),
            align_sparse: kernel("align_sparse")?,
        };
        Ok(Self { stream: Stream::new(gpu)?, graphs: Graphs::new(), kernels })
    }

    fn run_beside<T>(
        &mut self,
        source: FrameView<'_, Gpu>,
        problems: &[Problem<'_, Gpu>],
        other_work: impl FnOnce() -> T,
    ) -> device::Result<(&[Alignment], T)> {
        let Self { stream, graphs, kernels } = self;
        let pairs = problems.len();
        if pairs == 0 {
            return Ok((&[], other_work()));
        }
        let model = kernels.model;
        for (job, problem) in kernels.jobs.host_mut()[..pairs].iter_mut().zip(problems) {
            let Alignment { target_from_source, gain, dense_weight, .. } =
                Alignment::starting(problem);
            let count = problem.correspondences.len();
            job.source = source.into();
            job.target = problem.target.into();
            job.start = Estimate { target_from_source, gain };
            job.dense_weight = dense_weight;
            job.depth_noise = problem.depth_noise;
            job.light = model.compares_intensity([source, problem.target]).into();
            job.count = count as u32;
            job.correspondences[..count].copy_from_slice(problem.correspondences);
        }
        let has_pixels = problems.iter().any(|problem| problem.dense > 0.0);
        let have_matches = have_matches(problems);
        graphs.start(stream, (pairs, has_pixels, have_matches), || {
            if has_pixels {
                kernels.queue(stream, pairs, have_matches)
            } else {
                kernels.queue_sparse(stream, pairs, have_matches)
            }
        })?;
        let other = other_work();
        stream.wait()?;
        Ok((&kernels.results.host()[..pairs], other))
    }
}

impl AlignKernels {
    fn queue(&self, stream: &Stream, pairs: usize, have_matches: bool) -> Result<(), GpuError> {
        let model = &self.model;
        let params = AlignParams::from(model);
        let jobs = self.jobs.ptr();
        let [mut previous, mut next] = self.partials.each_ref().map(DeviceArray::ptr);
        let mut previous_parts = 0;
        self.jobs.upload(stream, pairs)?;
        for iteration in model.schedule(have_matches) {
            let grid =
                if iteration.coarse == 1 { model.grids.thumbnail } else { model.grids.dense };
            let parts = (MATCH_PARTS + grid.size().area().div_ceil(THREADS)).min(MAX_PARTS);
            // SAFETY: the arguments are those in align.cu. Our buffers hold `pairs` pairs, or the
            // upload would have refused, and the jobs are renewed before each run.
            unsafe {
                stream.launch(
                    &self.linearise_part,
                    Launch { grid: [parts, pairs, 1], block: [THREADS, 1] },
                    args![params, iteration, jobs, previous_parts, previous, next],
                )
            }?;
            std::mem::swap(&mut previous, &mut next);
            previous_parts = parts as i32;
        }
        let per_pair = Launch::blocks(pairs, THREADS);
        let results = self.results.ptr();
        // SAFETY: the arguments are those in align.cu, and every buffer holds `pairs` pairs.
        unsafe {
            stream.launch(
                &self.solve_last_step,
                per_pair,
                args![jobs, previous_parts, previous, results],
            )
        }
    }

    fn queue_sparse(
        &self,
        stream: &Stream,
        pairs: usize,
        have_matches: bool,
    ) -> Result<(), GpuError> {
        let mut schedule = Scales::zeroed();
        for Iteration { inverse_squared_scale, .. } in self.model.schedule(have_matches) {
            schedule.inverse_squared_scale[schedule.count as usize] = inverse_squared_scale;
            schedule.count += 1;
        }
        let params = AlignParams::from(&self.model);
        let jobs = self.jobs.host_ptr();
        let results = self.results.ptr();
        // SAFETY: the arguments are those in align.cu. The caller has just filled `pairs` jobs, and
        // the results have the same capacity.
        unsafe {
            stream.launch(
                &self.align_sparse,
                Launch::blocks(pairs, THREADS),
                args![params, schedule, jobs, results],
            )
        }
    }
}
