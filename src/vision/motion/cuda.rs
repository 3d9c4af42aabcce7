//! Motion segmentation on the GPU.

use super::{Earlier, Evidence, FindMotion, MAX_REFERENCE_FRAMES, MaskSummary, Model};
use crate::geometry::{DepthNoise, Pinhole, Rigid};
use crate::gpu::{
    DeviceArray, DevicePtr, Gpu, Graphs, Kernel, Launch, Mirror, Pinned, Stream, args, fatbin,
};
use crate::vision::cells::Cells;
use crate::vision::device::Result;
use crate::vision::frame::{Frame, FrameView, MAX_KEYPOINTS, Mask, Odds, ViewPtrs};
use bytemuck::{Pod, Zeroable};

/// The rows of a block's threads that share the reference frames. It equals the constant of
/// `motion.cu`.
const REFERENCE_ROWS: usize = 4;

/// What the kernels read of the [`Model`]. Twin of `MotionParams` in `motion.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct MotionParams {
    dense: Pinhole,
    thumbnail: Pinhole,
    settle_s: f32,
    free_floor_m: f32,
    free_sigmas: f32,
    skew_s: f32,
    memory: f32,
    spread: f32,
    seen_through_odds: f32,
    seen_still_odds: f32,
    flow_moving_odds: f32,
    flow_still_odds: f32,
    at_rest_odds: f32,
    dense_level: u32,
    flow_level: u32,
    flow_width: u32,
    flow_height: u32,
}

const _: () = assert!(size_of::<MotionParams>() == 108);

impl From<&Model> for MotionParams {
    fn from(model: &Model) -> Self {
        Self {
            dense: model.grids.dense,
            thumbnail: model.grids.thumbnail,
            settle_s: model.settings.settle_s,
            free_floor_m: model.settings.free_floor_m,
            free_sigmas: model.settings.free_sigmas,
            skew_s: super::SKEW_S,
            memory: super::MEMORY,
            spread: super::SPREAD,
            seen_through_odds: super::SEEN_THROUGH_ODDS,
            seen_still_odds: super::SEEN_STILL_ODDS,
            flow_moving_odds: super::FLOW_MOVING_ODDS,
            flow_still_odds: super::FLOW_STILL_ODDS,
            at_rest_odds: super::AT_REST_ODDS,
            dense_level: model.dense_level,
            flow_level: model.flow_level,
            flow_width: model.flow_width,
            flow_height: model.flow_height,
        }
    }
}

/// An [`Earlier`] as the kernels see it. Twin of `Earlier` in `motion.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct EarlierPtrs {
    view: ViewPtrs,
    earlier_from_frame: Rigid,
    age_s: f32,
    padding: u32,
}

const _: () = assert!(size_of::<EarlierPtrs>() == 112);

impl From<&Earlier<'_, Gpu>> for EarlierPtrs {
    fn from(earlier: &Earlier<'_, Gpu>) -> Self {
        Self {
            view: earlier.view.into(),
            earlier_from_frame: earlier.earlier_from_frame.into(),
            age_s: earlier.age_s,
            padding: 0,
        }
    }
}

/// A frame and its [`Evidence`], with null for what is absent. Twin of `MotionJob` in `motion.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct MotionJob {
    frame: ViewPtrs,
    carried: EarlierPtrs,
    flow: DevicePtr,
    known: DevicePtr,
    depth_noise: DepthNoise,
    at_rest: Cells,
    reference_count: u32,
    angular_speed_rad_per_s: f32,
    references: [EarlierPtrs; MAX_REFERENCE_FRAMES],
}

const _: () = assert!(size_of::<MotionJob>() == 2120);

/// What comes back to the host. Twin of `Summary` in `motion.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Summary {
    moving_pixels: u32,
    pixels_with_depth: u32,
    keypoints: [Odds; MAX_KEYPOINTS],
}

const _: () = assert!(size_of::<Summary>() == 2056);

pub(crate) struct CudaMotion {
    stream: Stream,
    graph: Graphs<()>,
    params: MotionParams,
    job: Mirror<MotionJob>,
    /// Each pixel's log-odds before smoothing, and its depth.
    unsmoothed: DeviceArray<[f32; 2]>,
    counts: DeviceArray<[u32; 2]>,
    summary: Pinned<Summary>,
    fuse_evidence: Kernel,
    smooth_odds: Kernel,
    mark_keypoints: Kernel,
}

impl FindMotion<Gpu> for CudaMotion {
    fn new(gpu: &Gpu, model: &Model) -> Result<Self> {
        let kernel = |name| gpu.kernel(fatbin!("motion"), name);
        Ok(Self {
            stream: Stream::new(gpu)?,
            graph: Graphs::new(),
            params: model.into(),
            job: Mirror::zeroed(gpu, 1)?,
            unsmoothed: DeviceArray::zeroed(gpu, model.grids.dense.size().area())?,
            counts: DeviceArray::zeroed(gpu, 1)?,
            summary: Pinned::zeroed(gpu, 1)?,
            fuse_evidence: kernel("fuse_evidence")?.early(),
            smooth_odds: kernel("smooth_odds")?.early(),
            mark_keypoints: kernel("mark_keypoints")?.early(),
        })
    }

    fn run_beside<T>(
        &mut self,
        frame: &Frame<Gpu>,
        evidence: &Evidence<'_, Gpu>,
        mask: &mut Mask<Gpu>,
        other_work: impl FnOnce(&Mask<Gpu>) -> Result<T>,
    ) -> Result<(MaskSummary<'_>, T)> {
        let job = &mut self.job.host_mut()[0];
        job.frame = FrameView { frame, mask }.into();
        job.carried = evidence.carried.as_ref().map_or(EarlierPtrs::zeroed(), EarlierPtrs::from);
        job.flow = evidence.flow.map_or(DevicePtr::zeroed(), DeviceArray::ptr);
        job.known = evidence.known.map_or(DevicePtr::zeroed(), DeviceArray::ptr);
        job.depth_noise = evidence.depth_noise;
        job.at_rest = evidence.at_rest;
        job.reference_count = evidence.references.len() as u32;
        job.angular_speed_rad_per_s = evidence.angular_speed_rad_per_s;
        for (slot, reference) in
            job.references[..evidence.references.len()].iter_mut().zip(evidence.references)
        {
            *slot = reference.into();
        }
        let stream = &self.stream;
        let params = self.params;
        self.graph.start(stream, (), || {
            self.job.upload(stream, 1)?;
            let job = self.job.ptr();
            let unsmoothed = self.unsmoothed.ptr();
            let counts = self.counts.ptr();
            let size = params.dense.size();
            let runs =
                Launch { grid: [size.area().div_ceil(32), 1, 1], block: [32, REFERENCE_ROWS + 1] };
            let pixels = Launch::tiles(size, [32, 4], [32, 4]);
            // SAFETY: the arguments are those in motion.cu, the buffers are sized from the model,
            // and the job is renewed before each run.
            unsafe {
                stream.launch(&self.fuse_evidence, runs, args![params, job, unsmoothed, counts])?;
                stream.launch(&self.smooth_odds, pixels, args![params, job, unsmoothed, counts])?;
                stream.launch(
                    &self.mark_keypoints,
                    Launch::items(MAX_KEYPOINTS),
                    args![params, job, counts, self.summary.ptr()],
                )
            }
        })?;
        let other = other_work(mask);
        stream.wait()?;
        let Summary { moving_pixels, pixels_with_depth, ref keypoints } = self.summary.host()[0];
        let keypoints = &keypoints[..frame.found.len()];
        Ok((MaskSummary { keypoints, moving_pixels, pixels_with_depth }, other?))
    }
}
