//! Semi-global matching on the GPU: one CUDA graph, from the pair to its disparities.

use super::{Sgm, SgmParams};
use crate::gpu::{DeviceArray, Gpu, GpuError, Graph, Kernel, Launch, Mirror, Stream, args, fatbin};
use crate::vision::device::Result;

/// The pixels of a row that one thread compares. It must match `RUN` in `stereo_cost.cu`.
const RUN: usize = 8;

pub(crate) struct CudaSgm {
    stream: Stream,
    graph: Graph,
    buffers: SgmBuffers,
    to_depth: Kernel,
}

struct SgmBuffers {
    params: SgmParams,
    /// The left image, then the right.
    pair: Mirror<u8>,
    features: DeviceArray<[u32; 2]>,
    costs: DeviceArray<u8>,
    /// One aggregated cost volume for each direction.
    paths: DeviceArray<u8>,
    right_best: DeviceArray<u32>,
    parents: DeviceArray<i32>,
    lengths: DeviceArray<i32>,
    areas: DeviceArray<i32>,
    constraints: DeviceArray<[f32; 4]>,
    disparities: Mirror<u16>,
    /// The input or output of each filter, and finally the depths.
    spare: Mirror<u16>,
}

impl CudaSgm {
    pub fn new(gpu: &Gpu, params: &SgmParams) -> Result<Self> {
        let area = params.size().area();
        let buffers = SgmBuffers {
            params: *params,
            pair: Mirror::zeroed(gpu, 2 * area)?,
            features: DeviceArray::zeroed(gpu, 2 * area)?,
            costs: DeviceArray::zeroed(gpu, params.cells())?,
            paths: DeviceArray::zeroed(gpu, params.paths as usize * params.cells())?,
            right_best: DeviceArray::zeroed(gpu, area)?,
            parents: DeviceArray::zeroed(gpu, area + 1)?,
            lengths: DeviceArray::zeroed(gpu, area)?,
            areas: DeviceArray::zeroed(gpu, area + 1)?,
            constraints: DeviceArray::zeroed(gpu, area)?,
            disparities: Mirror::zeroed(gpu, area)?,
            spare: Mirror::zeroed(gpu, area)?,
        };
        let stream = Stream::new(gpu)?;
        let kernels = SgmKernels::new(gpu, params)?;
        let graph = stream.record(|| {
            buffers.queue_matching(&stream, &kernels)?;
            buffers.queue_filters(&stream, &kernels)
        })?;
        let to_depth = gpu.kernel(fatbin!("stereo_filter"), "disparity_to_depth")?;
        Ok(Self { stream, graph, buffers, to_depth })
    }
}

impl Sgm for CudaSgm {
    fn upload(&mut self, [left, right]: [&[u8]; 2]) -> Result<()> {
        let (first, second) = self.buffers.pair.host_mut().split_at_mut(left.len());
        first.copy_from_slice(left);
        second.copy_from_slice(right);
        Ok(self.buffers.pair.upload(&self.stream, 2 * left.len())?)
    }

    fn solve(&mut self) -> Result<()> {
        self.stream.replay(&self.graph)?;
        Ok(self.stream.wait()?)
    }

    fn disparities(&mut self) -> Result<&[u16]> {
        let SgmBuffers { params, disparities, .. } = &mut self.buffers;
        disparities.download(&self.stream, params.size().area())?;
        self.stream.wait()?;
        Ok(disparities.host())
    }

    fn depths(&mut self, depth_at_one_step: f32) -> Result<&[u16]> {
        let SgmBuffers { params, disparities, spare, .. } = &mut self.buffers;
        let area = params.size().area();
        // SAFETY: the arguments are those in stereo_filter.cu, and both buffers hold `area` pixels.
        unsafe {
            self.stream.launch(
                &self.to_depth,
                Launch::items(area),
                args![area as i32, depth_at_one_step, disparities.ptr(), spare.ptr()],
            )
        }?;
        spare.download(&self.stream, area)?;
        self.stream.wait()?;
        Ok(spare.host())
    }
}

struct SgmKernels {
    describe: Kernel,
    compare: Kernel,
    average: Kernel,
    aggregate: Kernel,
    choose: Kernel,
    check: Kernel,
    find_runs: Kernel,
    join_runs: Kernel,
    measure: Kernel,
    linearise: Kernel,
    refine: Kernel,
    fill: Kernel,
}

impl SgmKernels {
    fn new(gpu: &Gpu, params: &SgmParams) -> Result<Self> {
        let cost = |name| gpu.kernel(fatbin!("stereo_cost"), name);
        let paths = |name| gpu.kernel(fatbin!("stereo_paths"), name);
        let filter = |name| gpu.kernel(fatbin!("stereo_filter"), name);
        Ok(Self {
            describe: cost("describe_pixels")?,
            compare: cost(if params.block_cost != 0 {
                "compare_intervals"
            } else {
                "compare_census"
            })?,
            average: cost("average_blocks")?,
            aggregate: paths(if params.stride <= 128 { "aggregate_128" } else { "aggregate_256" })?,
            choose: paths("choose_winners")?.early(),
            check: filter("check_winners")?.early(),
            find_runs: filter("find_runs")?.early(),
            join_runs: filter("join_runs")?.early(),
            measure: filter("measure_regions")?.early(),
            linearise: filter("linearise_pixels")?.early(),
            refine: filter("refine_pixels")?.early(),
            fill: filter("fill_holes")?,
        })
    }
}

type Queued = std::result::Result<(), GpuError>;

impl SgmBuffers {
    /// Queues the costs, the aggregation and the winners, which are left in `disparities`.
    fn queue_matching(&self, stream: &Stream, kernels: &SgmKernels) -> Queued {
        let params = self.params;
        let size = params.size();
        let stride = params.stride as usize;
        let pair = self.pair.ptr();
        let features = self.features.ptr();
        let costs = self.costs.ptr();
        let paths = self.paths.ptr();
        let winners = self.disparities.ptr();
        let right_best = self.right_best.ptr();
        let mut both = Launch::pixels(size);
        both.grid[2] = 2;
        let mut runs = Launch::items(size.width.div_ceil(RUN) * stride / 4);
        runs.grid[1] = size.height;
        let lines = 2 * size.height + (params.paths as usize - 2) * size.width;
        let group = (stride / 16).next_power_of_two();
        // SAFETY: the arguments are those in stereo_cost.cu and stereo_paths.cu. Every buffer has
        // the size that `params` gives, and lives as long as the graph.
        unsafe {
            stream.launch(&kernels.describe, both, args![params, pair, features, right_best])?;
            if params.block_cost != 0 {
                stream.launch(&kernels.compare, runs, args![params, features, paths])?;
                let words = Launch::items(params.cells() / 4);
                stream.launch(&kernels.average, words, args![params, paths, costs])?;
            } else {
                stream.launch(&kernels.compare, runs, args![params, features, costs])?;
            }
            stream.launch(
                &kernels.aggregate,
                Launch::items(32 * lines),
                args![params, pair, costs, paths],
            )?;
            stream.launch(
                &kernels.choose,
                Launch::items(size.area() * group),
                args![params, group as i32, paths, winners, right_best],
            )
        }
    }

    /// Queues the post-processing, which reads and writes `disparities`.
    fn queue_filters(&self, stream: &Stream, kernels: &SgmKernels) -> Queued {
        let params = self.params;
        let size = params.size();
        let pair = self.pair.ptr();
        let (result, spare) = (self.disparities.ptr(), self.spare.ptr());
        let (parents, lengths, areas) = (self.parents.ptr(), self.lengths.ptr(), self.areas.ptr());
        let constraints = self.constraints.ptr();
        let pixels = Launch::pixels(size);
        // SAFETY: the arguments are those in stereo_filter.cu. Every buffer has the size that
        // `params` gives, and lives as long as the graph.
        unsafe {
            stream.launch(
                &kernels.check,
                pixels,
                args![params, result, self.right_best.ptr(), spare],
            )?;
            if params.speckle_area_px > 0 {
                let (rows, all) = (Launch::items(32 * size.height), Launch::items(size.area()));
                stream.launch(
                    &kernels.find_runs,
                    rows,
                    args![params, spare, parents, lengths, areas],
                )?;
                stream.launch(
                    &kernels.join_runs,
                    pixels,
                    args![params, spare, lengths, parents],
                )?;
                stream.launch(&kernels.measure, all, args![params, lengths, parents, areas])?;
            }
            stream.launch(
                &kernels.linearise,
                pixels,
                args![params, pair, spare, parents, areas, constraints],
            )?;
            stream.launch(&kernels.refine, pixels, args![params, constraints, result])?;
            if params.fill != 0 {
                stream.launch(&kernels.fill, pixels, args![params, 0i32, result, spare])?;
                stream.launch(&kernels.fill, pixels, args![params, 1i32, spare, result])?;
            }
        }
        Ok(())
    }
}
