//! Alignment on the GPU. The whole Gauss-Newton loop of all pairs is one graph.

use super::sums::Sums;
use super::{Align, Alignment, Correspondence, Model, Problem};
use crate::gpu::{DeviceArray, Gpu, Graphs, Kernel, Launch, Mirror, Stream, args, fatbin};
use crate::vision::device::Result;
use crate::vision::frame::{View, ViewPtrs};
use crate::vision::matching::MAX_MATCHES;
use bytemuck::{Pod, Zeroable};

/// As in `align.cu`: a pair's sums come in one part for its matches and the rest for its pixels.
const PARTS: usize = 33;
const THREADS: usize = 256;

/// Twin of `Job` in `align.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Job {
    source: ViewPtrs,
    target: ViewPtrs,
    count: u32,
    padding: [u32; 3],
    correspondences: [Correspondence; MAX_MATCHES],
}

pub(crate) struct CudaAligner {
    stream: Stream,
    /// By the number of pairs.
    graphs: Graphs<usize>,
    model: Model,
    jobs: Mirror<Job>,
    states: Mirror<Alignment>,
    parts: DeviceArray<[Sums; PARTS]>,
    sum_part: Kernel,
    step: Kernel,
}

impl Align<Gpu> for CudaAligner {
    fn new(gpu: &Gpu, model: &Model, capacity: usize) -> Result<Self> {
        Ok(Self {
            stream: Stream::new(gpu)?,
            graphs: Graphs::new(),
            model: *model,
            jobs: Mirror::zeroed(gpu, capacity)?,
            states: Mirror::zeroed(gpu, capacity)?,
            parts: DeviceArray::zeroed(gpu, capacity)?,
            sum_part: gpu.kernel(fatbin!("align"), "sum_part")?,
            step: gpu.kernel(fatbin!("align"), "step")?,
        })
    }

    fn run(
        &mut self,
        source: View<'_, Gpu>,
        problems: &[Problem<'_, Gpu>],
    ) -> Result<&[Alignment]> {
        let (stream, pairs) = (&self.stream, problems.len());
        if pairs == 0 {
            return Ok(&[]);
        }
        for (index, problem) in problems.iter().enumerate() {
            let (job, count) = (&mut self.jobs.host_mut()[index], problem.correspondences.len());
            (job.source, job.target) = (source.into(), problem.target.into());
            job.count = count as u32;
            job.correspondences[..count].copy_from_slice(problem.correspondences);
            self.states.host_mut()[index] = Alignment::starting(problem);
        }
        self.graphs.run(stream, pairs, || {
            self.jobs.upload(stream, pairs)?;
            self.states.upload(stream, pairs)?;
            let (jobs, states, parts) = (self.jobs.ptr(), self.states.ptr(), self.parts.ptr());
            let per_part = Launch { grid: [PARTS, pairs, 1], block: [THREADS, 1] };
            for pass in self.model.passes() {
                // SAFETY: the arguments are those in align.cu. Our buffers hold `pairs` pairs, or
                // indexing above would have refused, and the jobs are renewed before each run.
                unsafe {
                    stream.launch(
                        &self.sum_part,
                        per_part,
                        args![self.model, pass, jobs, states, parts],
                    )?;
                    stream.launch(&self.step, Launch::blocks(pairs, 32), args![parts, states])?;
                }
            }
            self.states.download(stream, pairs)
        })?;
        Ok(&self.states.host()[..pairs])
    }
}
