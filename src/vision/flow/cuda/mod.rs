//! Optical flow on the GPU, as one CUDA graph from the upload to the download.

mod layer;
#[cfg(test)]
mod tests;

use super::Flow;
use super::plan::{FlowPlan, PATCH_SIDE, Step};
use super::solver::{FindFlow, Input};
use crate::geometry::Size;
use crate::gpu::{
    DeviceArray, Gpu, GpuError, Graphs, Kernel, Launch, Mirror, Stream, args, fatbin,
};
use crate::vision::device;
use bytemuck::Zeroable;
use layer::{BORDER, FlowLayer, GuideField};
use std::collections::HashMap;
use std::ffi::c_void;
use std::mem::swap;

// These must match `flow_refine.cu`.
const TILE: [usize; 2] = [32, 16];
const SWEEP_SIDE: usize = 64;

/// The kernels that call `await_earlier`.
const EARLY: &str = "halve describe search cross_check drop_isolated median weigh_occlusion \
                     downsample upsample priors linearise reweight sweep";

/// Owns the device buffers, and launches the kernel of each of the plan's steps.
struct Launcher {
    gpu: Gpu,
    plan: FlowPlan,
    kernels: HashMap<&'static str, Kernel>,
    layers: Vec<FlowLayer>,
    /// The memory that the layers point into.
    _memory: Vec<DeviceArray<[f32; 4]>>,
    guide: DeviceArray<[f32; 4]>,
    images: Mirror<[u8; 3]>,
    /// Holds the initial flow for the upload, and then the result for the download.
    vectors: Mirror<[f32; 2]>,
    confident: Mirror<u8>,
}

impl Launcher {
    fn new(gpu: &Gpu, plan: FlowPlan) -> Result<Self, GpuError> {
        let files = [
            (
                fatbin!("flow"),
                "load soften halve double_images describe drop_isolated median weigh_occlusion",
            ),
            (fatbin!("flow"), "load_initial downsample upsample finish"),
            (fatbin!("flow_search"), "search cross_check prefer_smooth upsample_matches sub_pixel"),
            (fatbin!("flow_refine"), "priors linearise reweight sweep"),
        ];
        let named = files.into_iter().flat_map(|(file, names)| {
            names.split(' ').map(move |name| {
                let kernel = gpu.kernel(file, name)?;
                let is_early = EARLY.split(' ').any(|own| own == name);
                Ok((name, if is_early { kernel.early() } else { kernel }))
            })
        });
        let layers = (0..plan.sizes.len()).map(|level| FlowLayer::new(gpu, &plan, level));
        let (layers, _memory) = layers.collect::<Result<_, _>>()?;
        let area = plan.size().area();
        Ok(Self {
            gpu: gpu.clone(),
            kernels: named.collect::<Result<_, _>>()?,
            layers,
            _memory,
            guide: DeviceArray::zeroed(
                gpu,
                plan.guide.map_or(0, |guide_level| plan.sizes[guide_level].area()),
            )?,
            images: Mirror::write_only(gpu, 2 * area)?,
            vectors: Mirror::zeroed(gpu, area)?,
            confident: Mirror::zeroed(gpu, area)?,
            plan,
        })
    }

    fn stage_input(&mut self, input: Input<'_>) {
        let halves = self.images.host_mut().chunks_exact_mut(self.plan.size().area());
        halves
            .zip(input.images)
            .for_each(|(half, image)| self.gpu.copy_on_host(half, image.pixels()));
        if let Some(initial) = input.initial {
            self.gpu.copy_on_host(self.vectors.host_mut(), initial.pixels());
        }
    }

    /// The guide, or a null one if the plan has none. `shift` is given the guide's level.
    fn guide(&self, shift: impl Fn(usize) -> usize) -> GuideField {
        self.plan.guide.map_or(GuideField::zeroed(), |guide_level| GuideField {
            field: self.guide.ptr(),
            width: self.layers[guide_level].width,
            shift: shift(guide_level) as i32,
        })
    }

    fn step(&mut self, stream: &Stream, level: usize, step: Step) -> Result<(), GpuError> {
        let Self { plan, layers, .. } = &*self;
        let layer = layers[level];
        let size = plan.sizes[level];
        let (support, weights) = (plan.support, plan.weights_at(level));
        let launch = |name, shape, arguments: &mut [*mut c_void]| {
            // SAFETY: each call below passes the parameters that its kernel declares, and a layer
            // holds every array that the plan's steps use at its level.
            unsafe { stream.launch(&self.kernels[name], shape, arguments) }
        };
        let for_both_images =
            |shape: Launch| Launch { grid: [shape.grid[0], shape.grid[1], 2], ..shape };
        let guide_if = |is_guided| match is_guided {
            true => self.guide(|guide_level| level - guide_level),
            false => GuideField::zeroed(),
        };
        let pixels = Launch::pixels(size);
        let tiles = Launch::tiles(size, TILE, TILE);
        let patches = Launch::tiles(size, [8, 4], [8 * PATCH_SIDE, 4]);
        match step {
            Step::Load => {
                self.images.upload(stream, 2 * size.area())?;
                launch("load", for_both_images(pixels), args![layer, self.images.ptr()])
            }
            Step::Soften => {
                launch("soften", for_both_images(pixels), args![layer, self.images.ptr()])
            }
            Step::Halve => {
                launch("halve", for_both_images(pixels), args![layer, layers[level - 1]])
            }
            Step::Double => {
                launch("double_images", for_both_images(pixels), args![layer, layers[0]])
            }
            Step::Describe => {
                let bordered = Size::new(size.width + 2 * BORDER, size.height + 2 * BORDER);
                launch("describe", for_both_images(Launch::pixels(bordered)), args![layer])
            }
            Step::Search(round) => {
                let previous = layers[level + round.shift as usize];
                launch("search", for_both_images(patches), args![layer, previous, support, round])
            }
            Step::CrossCheck(tolerance_px) => {
                launch("cross_check", pixels, args![layer, tolerance_px])
            }
            Step::PreferSmooth => {
                launch("prefer_smooth", patches, args![layer, layers[level + 1], support])
            }
            Step::DropIsolated(test) => launch("drop_isolated", pixels, args![layer, test]),
            Step::Median(filter) => {
                launch("median", Launch::tiles(size, [32, 4], [32, 4]), args![layer, filter])
            }
            Step::UpsampleMatches => {
                launch("upsample_matches", patches, args![layer, layers[level + 1], support])
            }
            Step::SubPixel => {
                launch("sub_pixel", patches, args![layer, layers[layers.len() - 1], support])
            }
            Step::LoadInitial => {
                self.vectors.upload(stream, size.area())?;
                launch("load_initial", pixels, args![layer, self.vectors.ptr()])
            }
            Step::SaveGuide => {
                let field = GuideField { field: layer.field, width: layer.width, shift: 0 };
                launch("downsample", pixels, args![layer, field, self.guide.ptr()])
            }
            Step::Initialise(is_guided) => {
                let guide = guide_if(is_guided);
                launch("downsample", pixels, args![layer, guide, layer.field])
            }
            Step::Upsample => launch("upsample", pixels, args![layer, layers[level + 1]]),
            Step::Priors(is_guided) => {
                let guide = guide_if(is_guided);
                launch("priors", tiles, args![layer, guide, weights])
            }
            Step::Linearise => launch("linearise", tiles, args![layer, weights.gradient_floor]),
            Step::Relax(iterations) => {
                launch("reweight", pixels, args![layer, weights])?;
                let shape =
                    Launch::tiles(size, [SWEEP_SIDE - 4 * iterations; 2], [SWEEP_SIDE / 2; 2]);
                let retention = 1.0 - weights.relaxation;
                launch("sweep", shape, args![layer, iterations as i32, retention])
            }
            Step::WeighOcclusion => launch("weigh_occlusion", pixels, args![layer]),
        }?;
        let layer = &mut self.layers[level];
        match step {
            Step::Search(_) => swap(&mut layer.best, &mut layer.next_best),
            Step::PreferSmooth
            | Step::DropIsolated(_)
            | Step::Median(_)
            | Step::SubPixel
            | Step::Relax(_)
            | Step::WeighOcclusion => swap(&mut layer.field, &mut layer.spare),
            _ => {}
        }
        Ok(())
    }

    fn finish(&mut self, stream: &Stream) -> Result<(), GpuError> {
        let size = self.plan.size();
        let layer = self.layers[0];
        let matches =
            if self.plan.is_matched { self.guide(|level| level) } else { GuideField::zeroed() };
        let (vectors, confident) = (self.vectors.ptr(), self.confident.ptr());
        let arguments = args![layer, matches, vectors, confident];
        // SAFETY: the arguments are those of `finish`, and both outputs hold the finest level.
        unsafe { stream.launch(&self.kernels["finish"], Launch::pixels(size), arguments) }?;
        self.vectors.download(stream, size.area())?;
        self.confident.download(stream, size.area())
    }
}

/// The GPU's [`FindFlow`].
pub(crate) struct CudaOpticalFlow {
    graph: Graphs<()>,
    stream: Stream,
    /// The smooth flow is found on this, beside the search, whose many blocks would starve its few.
    branch: Stream,
    launcher: Launcher,
}

impl FindFlow<Gpu> for CudaOpticalFlow {
    fn new(gpu: &Gpu, plan: FlowPlan) -> device::Result<Self> {
        Ok(Self {
            graph: Graphs::new(),
            stream: Stream::new(gpu)?,
            branch: Stream::urgent(gpu)?,
            launcher: Launcher::new(gpu, plan)?,
        })
    }

    fn run(&mut self, input: Input<'_>, out: &mut Flow) -> device::Result<()> {
        let Self { graph, stream, branch, launcher } = self;
        launcher.stage_input(input);
        graph.run(stream, (), || {
            let smooth_steps = launcher.plan.smooth_steps.clone();
            for (index, (level, step)) in launcher.plan.steps.clone().into_iter().enumerate() {
                if smooth_steps.clone().next() == Some(index) {
                    branch.follow(stream)?;
                } else if let Step::PreferSmooth = step {
                    stream.follow(branch)?;
                }
                let own = if smooth_steps.contains(&index) { &*branch } else { &*stream };
                launcher.step(own, level, step)?;
            }
            launcher.finish(stream)
        })?;
        launcher.gpu.copy_downloaded(out.vectors_px.pixels_mut(), launcher.vectors.host());
        for (out, &byte) in out.confident.pixels_mut().iter_mut().zip(launcher.confident.host()) {
            *out = byte != 0;
        }
        Ok(())
    }
}
