//! Preparing a frame on the GPU: one upload, one graph, one wait.

use super::{Prepare, Sensor};
use crate::gpu::{
    DeviceArray, DevicePtr, Gpu, GpuError, Graphs, Kernel, Launch, Mirror, Stream, args, fatbin,
};
use crate::image::RgbdImage;
use crate::vision::device::Result;
use crate::vision::frame::{Exposure, Frame, Layout, ViewPtrs};
use crate::vision::pyramid::{Pyramid, cuda::PyramidKernel};
use crate::vision::sift::{SiftSettings, cuda::CudaSift};
use bytemuck::Zeroable;

pub(crate) struct CudaPrepare {
    stream: Stream,
    /// By the pyramid that they write, which comes from a small pool.
    graphs: Graphs<DevicePtr>,
    steps: Steps,
}

struct Steps {
    layout: Layout,
    sensor: Sensor,
    colour: Mirror<[u8; 3]>,
    depth: Mirror<u16>,
    frame: Mirror<ViewPtrs>,
    exposure: Mirror<Exposure>,
    lens: Option<DeviceArray<[f32; 2]>>,
    rays: Option<DeviceArray<[f32; 2]>>,
    nearness: DeviceArray<u32>,
    rectify: Kernel,
    register: Kernel,
    clean: Kernel,
    make_texels: Kernel,
    pyramid: PyramidKernel,
    sift: CudaSift,
}

impl Prepare<Gpu> for CudaPrepare {
    fn new(gpu: &Gpu, layout: &Layout, sensor: &Sensor, sift: &SiftSettings) -> Result<Self> {
        let area = layout.grids.full.size().area();
        let kernel = |name| gpu.kernel(fatbin!("prepare"), name);
        let upload =
            |table: Option<&Vec<_>>| table.map(|t| DeviceArray::from_slice(gpu, t)).transpose();
        let steps = Steps {
            layout: layout.clone(),
            sensor: sensor.clone(),
            colour: Mirror::zeroed(gpu, area)?,
            depth: Mirror::zeroed(
                gpu,
                sensor.registration.as_ref().map_or(area, |to| to.rays.len()),
            )?,
            frame: Mirror::zeroed(gpu, 1)?,
            exposure: Mirror::zeroed(gpu, 1)?,
            lens: upload(sensor.lens.as_ref())?,
            rays: upload(sensor.registration.as_ref().map(|registration| &registration.rays))?,
            nearness: DeviceArray::zeroed(gpu, area)?,
            rectify: kernel("rectify")?,
            register: kernel("register_depth")?,
            clean: kernel("clean")?,
            make_texels: kernel("make_texels")?,
            pyramid: PyramidKernel::new(gpu)?,
            sift: CudaSift::new(gpu, layout, sift)?,
        };
        Ok(Self { stream: Stream::new(gpu)?, graphs: Graphs::new(), steps })
    }

    fn run(
        &mut self,
        image: &RgbdImage,
        pyramid: &mut Pyramid<Gpu>,
        frame: &mut Frame<Gpu>,
    ) -> Result<()> {
        let Self { stream, graphs, steps } = self;
        // Outside the graph, so that colour travels while depth is being copied to pinned memory.
        steps.colour.host_mut().copy_from_slice(image.colour().pixels());
        steps.colour.upload(stream, image.size().area())?;
        steps.depth.host_mut().copy_from_slice(image.depth().pixels());
        steps.depth.upload(stream, image.depth().size().area())?;
        steps.frame.host_mut()[0] = (&*frame).into();
        steps.exposure.host_mut()[0] = Exposure::default();
        graphs.run(stream, pyramid.intensity.ptr(), || steps.queue(stream, pyramid))?;
        frame.exposure = steps.exposure.host()[0];
        steps.sift.found().clone_into(&mut frame.found);
        Ok(())
    }

    fn sift(&mut self, pyramid: &Pyramid<Gpu>, frame: &mut Frame<Gpu>) -> Result<()> {
        let Self { stream, steps, .. } = self;
        steps.frame.host_mut()[0] = (&*frame).into();
        steps.frame.upload(stream, 1)?;
        steps.sift.queue(stream, pyramid, steps.frame.ptr())?;
        stream.wait()?;
        steps.sift.found().clone_into(&mut frame.found);
        Ok(())
    }
}

impl Steps {
    fn queue(
        &mut self,
        stream: &Stream,
        pyramid: &Pyramid<Gpu>,
    ) -> std::result::Result<(), GpuError> {
        let (camera, model) = (self.layout.grids.full, self.sensor.depth);
        let (intensity, depth_m) = (pyramid.intensity.ptr(), pyramid.depth_m.ptr());
        let (raw, nearness, pixels) =
            (self.depth.ptr(), self.nearness.ptr(), Launch::pixels(camera.size()));
        let lens = self.lens.as_ref().map_or(DevicePtr::zeroed(), DeviceArray::ptr);
        let registered = if self.rays.is_some() { DevicePtr::zeroed() } else { raw };
        self.frame.upload(stream, 1)?;
        self.exposure.upload(stream, 1)?;
        // SAFETY: the arguments are those in prepare.cu. Every buffer has the layout's size, and is
        // ours or the pyramid's that keys this graph.
        unsafe {
            let colour = self.colour.ptr();
            stream.launch(
                &self.rectify,
                pixels,
                args![camera, model, colour, registered, lens, intensity, nearness],
            )?;
            if let Some((to, rays)) = self.sensor.registration.as_ref().zip(self.rays.as_ref()) {
                stream.launch(
                    &self.register,
                    Launch::items(to.rays.len()),
                    args![
                        camera,
                        model,
                        to.colour_from_depth,
                        to.reach_px,
                        to.rays.len() as i32,
                        raw,
                        rays.ptr(),
                        nearness
                    ],
                )?;
            }
            stream.launch(&self.clean, pixels, args![camera, model, nearness, depth_m])?;
        }
        self.pyramid.fill(stream, &self.layout.levels, pyramid)?;

        let offsets =
            [0, 1].map(|step| self.layout.levels[self.layout.dense_level + step].offset as i32);
        let mut both_grids = Launch::pixels(self.layout.grids.dense.size());
        both_grids.grid[2] = 2;
        let (grids, frame, exposure) = (self.layout.grids, self.frame.ptr(), self.exposure.ptr());
        // SAFETY: as above; `frame` is renewed before each run, from a frame that outlives it.
        unsafe {
            stream.launch(
                &self.make_texels,
                both_grids,
                args![grids, offsets, intensity, depth_m, frame, exposure],
            )
        }?;
        self.sift.queue(stream, pyramid, frame)?;
        self.exposure.download(stream, 1)
    }
}
