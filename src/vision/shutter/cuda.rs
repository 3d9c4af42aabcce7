//! Deskewing a frame on the GPU, in one launch.

use super::{Deskew, ShutterMotion};
use crate::gpu::{Gpu, Kernel, Launch, Pinned, Stream, args, fatbin};
use crate::vision::device::Result;
use crate::vision::frame::{Frame, Grids, Keypoint, Layout, ViewPtrs};
use crate::vision::pyramid::Pyramid;

/// The threads that share a keypoint, each copying 16 bytes of its descriptor. It equals the
/// constant of `shutter.cu`.
const KEYPOINT_THREADS: usize = 8;

pub(crate) struct CudaShutter {
    stream: Stream,
    grids: Grids,
    keypoints: Pinned<Keypoint>,
    depth_gradients: Pinned<[f32; 2]>,
    deskew: Kernel,
}

impl Deskew<Gpu> for CudaShutter {
    fn new(gpu: &Gpu, layout: &Layout) -> Result<Self> {
        Ok(Self {
            stream: Stream::new(gpu)?,
            grids: layout.grids,
            keypoints: Pinned::zeroed(gpu, layout.max_keypoints)?,
            depth_gradients: Pinned::zeroed(gpu, layout.max_keypoints)?,
            deskew: gpu.kernel(fatbin!("shutter"), "deskew")?,
        })
    }

    fn run(
        &mut self,
        frame: &Frame<Gpu>,
        pyramid: &Pyramid<Gpu>,
        motion: &ShutterMotion,
        deskewed: &mut Frame<Gpu>,
        other_work: impl FnOnce(),
    ) -> Result<&[[f32; 2]]> {
        let grids = self.grids;
        let count = frame.found.len();
        let texels = grids.dense.size().area() + grids.thumbnail.size().area();
        let (from, to) = (ViewPtrs::from(frame), ViewPtrs::from(&*deskewed));
        let depth_m = pyramid.depth_m.ptr();
        let keypoints = self.keypoints.ptr();
        let depth_gradients = self.depth_gradients.ptr();
        // SAFETY: the arguments are those in shutter.cu, and all buffers have the layout's sizes.
        unsafe {
            self.stream.launch(
                &self.deskew,
                Launch::items(KEYPOINT_THREADS * count + texels),
                args![grids, *motion, from, to, depth_m, keypoints, depth_gradients],
            )?;
        }
        other_work();
        self.stream.wait()?;
        deskewed.found.clear();
        deskewed.found.extend(&self.keypoints.host()[..count]);
        deskewed.exposure = frame.exposure;
        Ok(&self.depth_gradients.host()[..count])
    }
}
