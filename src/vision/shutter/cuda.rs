//! Straightening a frame on the GPU, in one launch.

use super::{Deskew, ShutterMotion};
use crate::gpu::{Gpu, Kernel, Launch, Pinned, Stream, args, fatbin};
use crate::vision::device::Result;
use crate::vision::frame::{Frame, Grids, Keypoint, Layout, ViewPtrs};
use crate::vision::pyramid::Pyramid;

/// The threads that share a keypoint, each copying 16 bytes of its descriptor. As in `shutter.cu`.
const KEYPOINT_THREADS: usize = 8;

pub(crate) struct CudaShutter {
    stream: Stream,
    grids: Grids,
    keypoints: Pinned<Keypoint>,
    slopes: Pinned<[f32; 2]>,
    straighten: Kernel,
}

impl Deskew<Gpu> for CudaShutter {
    fn new(gpu: &Gpu, layout: &Layout) -> Result<Self> {
        Ok(Self {
            stream: Stream::new(gpu)?,
            grids: layout.grids,
            keypoints: Pinned::zeroed(gpu, layout.max_keypoints)?,
            slopes: Pinned::zeroed(gpu, layout.max_keypoints)?,
            straighten: gpu.kernel(fatbin!("shutter"), "straighten")?,
        })
    }

    fn run(
        &mut self,
        frame: &Frame<Gpu>,
        pyramid: &Pyramid<Gpu>,
        sweep: &ShutterMotion,
        straight: &mut Frame<Gpu>,
        other_work: impl FnOnce(),
    ) -> Result<&[[f32; 2]]> {
        let (grids, count) = (self.grids, frame.found.len());
        let texels = grids.dense.size().area() + grids.thumbnail.size().area();
        let (from, to) = (ViewPtrs::from(frame), ViewPtrs::from(&*straight));
        let (depth_m, keypoints, slopes) =
            (pyramid.depth_m.ptr(), self.keypoints.ptr(), self.slopes.ptr());
        // SAFETY: the arguments are those in shutter.cu, and all buffers have the layout's sizes.
        unsafe {
            self.stream.launch(
                &self.straighten,
                Launch::items(KEYPOINT_THREADS * count + texels),
                args![grids, *sweep, from, to, depth_m, keypoints, slopes],
            )?;
        }
        other_work();
        self.stream.wait()?;
        straight.found.clear();
        straight.found.extend(&self.keypoints.host()[..count]);
        straight.exposure = frame.exposure;
        Ok(&self.slopes.host()[..count])
    }
}
