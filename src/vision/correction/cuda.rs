//! Correcting a frame on the GPU, in one launch.

use super::{Correct, Correction, Observation};
use crate::gpu::{Gpu, Kernel, Launch, Pinned, Stream, args, fatbin};
use crate::vision::device::Result;
use crate::vision::frame::{Frame, Grids, Keypoint, Layout, ViewPtrs};
use crate::vision::pyramid::Pyramid;
use bytemuck::Zeroable;

/// The threads that share a keypoint, each copying 16 bytes of its descriptor. It equals the
/// constant of `correction.cu`.
const KEYPOINT_THREADS: usize = 8;

pub(crate) struct CudaCorrector {
    stream: Stream,
    grids: Grids,
    keypoints: Pinned<Keypoint>,
    observations: Pinned<Observation>,
    correct: Kernel,
}

impl Correct<Gpu> for CudaCorrector {
    fn new(gpu: &Gpu, layout: &Layout) -> Result<Self> {
        Ok(Self {
            stream: Stream::new(gpu)?,
            grids: layout.grids,
            keypoints: Pinned::zeroed(gpu, layout.max_keypoints)?,
            observations: Pinned::zeroed(gpu, layout.max_keypoints)?,
            correct: gpu.kernel(fatbin!("correction"), "correct")?,
        })
    }

    fn run(
        &mut self,
        frame: &Frame<Gpu>,
        pyramid: &Pyramid<Gpu>,
        correction: &Correction,
        corrected: &mut Frame<Gpu>,
        other_work: impl FnOnce(&Frame<Gpu>),
    ) -> Result<&[Observation]> {
        let grids = self.grids;
        let count = frame.found.len();
        let texels = grids.dense.size().area() + grids.thumbnail.size().area();
        let (from, to) = (ViewPtrs::from(frame), ViewPtrs::from(&*corrected));
        let depth_m = pyramid.depth_m.ptr();
        let keypoints = self.keypoints.ptr();
        let observations = self.observations.ptr();
        // SAFETY: the arguments are those in correction.cu, and all buffers have the layout's sizes.
        unsafe {
            self.stream.launch(
                &self.correct,
                Launch::items(KEYPOINT_THREADS * count + texels),
                args![grids, *correction, from, to, depth_m, keypoints, observations],
            )?;
        }
        corrected.found.resize(count, Keypoint::zeroed());
        corrected.exposure = frame.exposure;
        corrected.zoom = frame.zoom * correction.colour_zoom;
        other_work(corrected);
        self.stream.wait()?;
        corrected.found.copy_from_slice(&self.keypoints.host()[..count]);
        Ok(&self.observations.host()[..count])
    }
}
