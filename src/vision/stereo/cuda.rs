//! Semi-global matching on the GPU: one graph, from the pair to its disparities.

use super::{Plan, Sgm};
use crate::gpu::{DeviceArray, Gpu, GpuError, Graph, Kernel, Launch, Mirror, Stream, args, fatbin};
use crate::vision::device::Result;

/// As `RUN` in `stereo_cost.cu`.
const RUN: usize = 8;

pub(crate) struct CudaSgm {
    stream: Stream,
    graph: Graph,
    buffers: Buffers,
    to_depth: Kernel,
}

struct Buffers {
    plan: Plan,
    /// The left image, then the right.
    pair: Mirror<u8>,
    features: DeviceArray<[u32; 2]>,
    costs: DeviceArray<u8>,
    /// A volume for each direction.
    paths: DeviceArray<u8>,
    landed: DeviceArray<u32>,
    parents: DeviceArray<i32>,
    lengths: DeviceArray<i32>,
    areas: DeviceArray<i32>,
    constraints: DeviceArray<[f32; 4]>,
    disparities: Mirror<u16>,
    /// The other side of each filter, and at last the depths.
    spare: Mirror<u16>,
}

impl CudaSgm {
    pub fn new(gpu: &Gpu, plan: &Plan) -> Result<Self> {
        let area = plan.size().area();
        let buffers = Buffers {
            plan: *plan,
            pair: Mirror::zeroed(gpu, 2 * area)?,
            features: DeviceArray::zeroed(gpu, 2 * area)?,
            costs: DeviceArray::zeroed(gpu, plan.cells())?,
            paths: DeviceArray::zeroed(gpu, plan.paths as usize * plan.cells())?,
            landed: DeviceArray::zeroed(gpu, area)?,
            parents: DeviceArray::zeroed(gpu, area + 1)?,
            lengths: DeviceArray::zeroed(gpu, area)?,
            areas: DeviceArray::zeroed(gpu, area + 1)?,
            constraints: DeviceArray::zeroed(gpu, area)?,
            disparities: Mirror::zeroed(gpu, area)?,
            spare: Mirror::zeroed(gpu, area)?,
        };
        let (stream, kernels) = (Stream::new(gpu)?, Kernels::new(gpu, plan)?);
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
        let Buffers { plan, disparities, .. } = &mut self.buffers;
        disparities.download(&self.stream, plan.size().area())?;
        self.stream.wait()?;
        Ok(disparities.host())
    }

    fn depths(&mut self, depth_of_step: f32) -> Result<&[u16]> {
        let Buffers { plan, disparities, spare, .. } = &mut self.buffers;
        let area = plan.size().area();
        // SAFETY: the arguments are those in stereo_filter.cu, and both buffers hold `area` pixels.
        unsafe {
            self.stream.launch(
                &self.to_depth,
                Launch::items(area),
                args![area as i32, depth_of_step, disparities.ptr(), spare.ptr()],
            )
        }?;
        spare.download(&self.stream, area)?;
        self.stream.wait()?;
        Ok(spare.host())
    }
}

struct Kernels {
    describe: Kernel,
    compare: Kernel,
    average: Kernel,
    walk: Kernel,
    choose: Kernel,
    check: Kernel,
    find_runs: Kernel,
    join_runs: Kernel,
    measure: Kernel,
    linearise: Kernel,
    refine: Kernel,
    fill: Kernel,
}

impl Kernels {
    fn new(gpu: &Gpu, plan: &Plan) -> Result<Self> {
        let cost = |name| gpu.kernel(fatbin!("stereo_cost"), name);
        let paths = |name| gpu.kernel(fatbin!("stereo_paths"), name);
        let filter = |name| gpu.kernel(fatbin!("stereo_filter"), name);
        Ok(Self {
            describe: cost("describe_pixels")?,
            compare: cost(if plan.block_cost != 0 { "compare_spans" } else { "compare_census" })?,
            average: cost("average_blocks")?,
            walk: paths(if plan.stride <= 128 { "walk_128" } else { "walk_256" })?,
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

impl Buffers {
    /// From the pair to the winners, in `disparities`.
    fn queue_matching(&self, stream: &Stream, kernels: &Kernels) -> Queued {
        let (plan, size, stride) = (self.plan, self.plan.size(), self.plan.stride as usize);
        let (pair, features, landed) = (self.pair.ptr(), self.features.ptr(), self.landed.ptr());
        let (costs, paths, winners) = (self.costs.ptr(), self.paths.ptr(), self.disparities.ptr());
        let (mut both, mut runs) =
            (Launch::pixels(size), Launch::items(size.width.div_ceil(RUN) * stride / 4));
        (both.grid[2], runs.grid[1]) = (2, size.height);
        let lines = 2 * size.height + (plan.paths as usize - 2) * size.width;
        let group = (stride / 16).next_power_of_two();
        // SAFETY: the arguments are those in stereo_cost.cu and stereo_paths.cu. Every buffer has the
        // plan's size, and lives as long as the graph.
        unsafe {
            stream.launch(&kernels.describe, both, args![plan, pair, features, landed])?;
            if plan.block_cost != 0 {
                stream.launch(&kernels.compare, runs, args![plan, features, paths])?;
                let words = Launch::items(plan.cells() / 4);
                stream.launch(&kernels.average, words, args![plan, paths, costs])?;
            } else {
                stream.launch(&kernels.compare, runs, args![plan, features, costs])?;
            }
            stream.launch(
                &kernels.walk,
                Launch::items(32 * lines),
                args![plan, pair, costs, paths],
            )?;
            stream.launch(
                &kernels.choose,
                Launch::items(size.area() * group),
                args![plan, group as i32, paths, winners, landed],
            )
        }
    }

    /// From the winners to the result, both in `disparities`.
    fn queue_filters(&self, stream: &Stream, kernels: &Kernels) -> Queued {
        let (plan, size) = (self.plan, self.plan.size());
        let (result, spare, pair) = (self.disparities.ptr(), self.spare.ptr(), self.pair.ptr());
        let (parents, lengths, areas) = (self.parents.ptr(), self.lengths.ptr(), self.areas.ptr());
        let (pixels, constraints) = (Launch::pixels(size), self.constraints.ptr());
        // SAFETY: as above, for stereo_filter.cu.
        unsafe {
            stream.launch(&kernels.check, pixels, args![plan, result, self.landed.ptr(), spare])?;
            if plan.speckle_area_px > 0 {
                let (rows, all) = (Launch::items(32 * size.height), Launch::items(size.area()));
                stream.launch(
                    &kernels.find_runs,
                    rows,
                    args![plan, spare, parents, lengths, areas],
                )?;
                stream.launch(&kernels.join_runs, pixels, args![plan, spare, lengths, parents])?;
                stream.launch(&kernels.measure, all, args![plan, lengths, parents, areas])?;
            }
            stream.launch(
                &kernels.linearise,
                pixels,
                args![plan, pair, spare, parents, areas, constraints],
            )?;
            stream.launch(&kernels.refine, pixels, args![plan, constraints, result])?;
            if plan.fill != 0 {
                stream.launch(&kernels.fill, pixels, args![plan, 0i32, result, spare])?;
                stream.launch(&kernels.fill, pixels, args![plan, 1i32, spare, result])?;
            }
        }
        Ok(())
    }
}
