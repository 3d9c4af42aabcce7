//! Preparing a frame on the GPU: one upload, one graph, one wait.
//!
//! SIFT is the long way through the graph, so all that it does not need runs on branches beside it.

use super::{Prepare, Sensor};
use crate::gpu::{
    DeviceArray, DevicePtr, Gpu, GpuError, Graphs, Kernel, Launch, Mirror, Staging, Stream, args,
    fatbin,
};
use crate::image::RgbdImage;
use crate::vision::device;
use crate::vision::frame::{Exposure, Frame, Layout, ViewPtrs};
use crate::vision::pyramid::{Pyramid, cuda::Halver};
use crate::vision::sift::{SiftSettings, cuda::CudaSift};
use bytemuck::Zeroable;

/// Each with the pyramid that it writes, which comes from a small pool.
#[derive(PartialEq, Eq, Hash)]
enum Work {
    All([DevicePtr; 2]),
    Sift([DevicePtr; 2]),
}

pub(crate) struct CudaPrepare {
    stream: Stream,
    graphs: Graphs<Work>,
    /// Colour and depth.
    images: Staging<2>,
    steps: Steps,
}

struct Steps {
    layout: Layout,
    sensor: Sensor,
    branches: [Stream; 2],
    frame: Mirror<ViewPtrs>,
    exposure: Mirror<Exposure>,
    lens: Option<DeviceArray<[f32; 2]>>,
    rays: Option<DeviceArray<[f32; 2]>>,
    nearness: DeviceArray<u32>,
    rectify: Kernel,
    register: Kernel,
    clean: Kernel,
    make_texels: Kernel,
    halve_intensity: Halver,
    halve_depth: Halver,
    sift: CudaSift,
}

impl Prepare<Gpu> for CudaPrepare {
    fn new(
        gpu: &Gpu,
        layout: &Layout,
        sensor: &Sensor,
        sift: &SiftSettings,
    ) -> device::Result<Self> {
        let area = layout.grids.full.size().area();
        let depth_area = sensor.registration.as_ref().map_or(area, |to| to.rays.len());
        let kernel = |name| gpu.kernel(fatbin!("prepare"), name);
        let upload =
            |table: Option<&Vec<_>>| table.map(|t| DeviceArray::from_slice(gpu, t)).transpose();
        let steps = Steps {
            layout: layout.clone(),
            sensor: sensor.clone(),
            branches: [Stream::new(gpu)?, Stream::new(gpu)?],
            frame: Mirror::zeroed(gpu, 1)?,
            exposure: Mirror::zeroed(gpu, 1)?,
            lens: upload(sensor.lens.as_ref())?,
            rays: upload(sensor.registration.as_ref().map(|registration| &registration.rays))?,
            nearness: DeviceArray::zeroed(gpu, area)?,
            rectify: kernel("rectify")?,
            register: kernel("register_depth")?.early(),
            clean: kernel("clean")?.early(),
            make_texels: kernel("make_texels")?,
            halve_intensity: Halver::of_intensity(gpu)?,
            halve_depth: Halver::of_depth(gpu)?,
            sift: CudaSift::new(gpu, layout, sift)?,
        };
        let images = Staging::new(gpu, [3 * area, 2 * depth_area])?;
        Ok(Self { stream: Stream::new(gpu)?, graphs: Graphs::new(), images, steps })
    }

    fn run(
        &mut self,
        image: &RgbdImage,
        pyramid: &mut Pyramid<Gpu>,
        frame: &mut Frame<Gpu>,
    ) -> device::Result<()> {
        let Self { stream, graphs, images, steps } = self;
        steps.frame.host_mut()[0] = (&*frame).into();
        let (colour, depth) = (image.colour().pixels(), image.depth().pixels());
        let (work, uploaded) = (Work::All(planes(pyramid)), images.ptrs());
        images.upload(stream, [colour.as_flattened(), bytemuck::cast_slice(depth)])?;
        graphs.run(stream, work, || steps.queue(stream, uploaded, pyramid))?;
        frame.exposure = steps.exposure.host()[0];
        steps.sift.found().clone_into(&mut frame.found);
        Ok(())
    }

    /// It halves the finest level again, to the same values, so that its time is all of SIFT's.
    fn sift(&mut self, pyramid: &Pyramid<Gpu>, frame: &mut Frame<Gpu>) -> device::Result<()> {
        let Self { stream, graphs, steps, .. } = self;
        steps.frame.host_mut()[0] = (&*frame).into();
        graphs.run(stream, Work::Sift(planes(pyramid)), || {
            steps.frame.upload(stream, 1)?;
            let octaves = &steps.layout.levels[..steps.sift.octaves()];
            steps.halve_intensity.fill(stream, octaves, &pyramid.intensity)?;
            steps.sift.blur(stream, pyramid)?;
            steps.sift.find(stream, pyramid, steps.frame.ptr())
        })?;
        steps.sift.found().clone_into(&mut frame.found);
        Ok(())
    }
}

fn planes(pyramid: &Pyramid<Gpu>) -> [DevicePtr; 2] {
    [pyramid.intensity.ptr(), pyramid.depth_m.ptr()]
}

impl Steps {
    fn queue(
        &mut self,
        stream: &Stream,
        [colour, raw]: [DevicePtr; 2],
        pyramid: &Pyramid<Gpu>,
    ) -> Result<(), GpuError> {
        let ([of_depth, other], levels) = (&self.branches, &self.layout.levels);
        let octaves = self.sift.octaves();
        self.rectify(stream, [colour, raw], pyramid)?;
        of_depth.follow(stream)?;
        self.halve_intensity.fill(stream, &levels[..octaves], &pyramid.intensity)?;
        self.frame.upload(of_depth, 1)?;
        self.clean(of_depth, raw, pyramid)?;

        other.follow(stream)?;
        self.sift.blur(stream, pyramid)?;
        stream.follow(of_depth)?;
        self.sift.find(stream, pyramid, self.frame.ptr())?;

        self.halve_intensity.fill(other, &levels[octaves - 1..], &pyramid.intensity)?;
        self.halve_depth.fill(of_depth, levels, &pyramid.depth_m)?;
        of_depth.follow(other)?;
        self.make_texels(of_depth, pyramid)?;
        self.exposure.download(of_depth, 1)?;
        stream.follow(of_depth)
    }

    fn rectify(
        &self,
        stream: &Stream,
        [colour, raw]: [DevicePtr; 2],
        pyramid: &Pyramid<Gpu>,
    ) -> Result<(), GpuError> {
        let (camera, params) = (self.layout.grids.full, self.sensor.depth);
        let lens = self.lens.as_ref().map_or(DevicePtr::zeroed(), DeviceArray::ptr);
        let registered = if self.rays.is_some() { DevicePtr::zeroed() } else { raw };
        let (intensity, nearness, exposure) =
            (pyramid.intensity.ptr(), self.nearness.ptr(), self.exposure.ptr());
        // SAFETY: the arguments are those in prepare.cu. Every buffer has the layout's size, and is
        // ours or the pyramid's that keys this graph.
        unsafe {
            stream.launch(
                &self.rectify,
                Launch::pixels(camera.size()),
                args![camera, params, colour, registered, lens, intensity, nearness, exposure],
            )
        }
    }

    /// Registers the depth too, if it needs that.
    fn clean(
        &self,
        stream: &Stream,
        raw: DevicePtr,
        pyramid: &Pyramid<Gpu>,
    ) -> Result<(), GpuError> {
        let (camera, params, nearness) =
            (self.layout.grids.full, self.sensor.depth, self.nearness.ptr());
        // SAFETY: as in `rectify`.
        unsafe {
            if let Some((to, rays)) = self.sensor.registration.as_ref().zip(self.rays.as_ref()) {
                let (pose, count, rays) = (to.colour_from_depth, to.rays.len() as i32, rays.ptr());
                stream.launch(
                    &self.register,
                    Launch::items(to.rays.len()),
                    args![camera, params, pose, to.reach_px, count, raw, rays, nearness],
                )?;
            }
            let (pixels, depth_m) = (Launch::pixels(camera.size()), pyramid.depth_m.ptr());
            stream.launch(&self.clean, pixels, args![camera, params, nearness, depth_m])
        }
    }

    fn make_texels(&self, stream: &Stream, pyramid: &Pyramid<Gpu>) -> Result<(), GpuError> {
        let offsets =
            [0, 1].map(|step| self.layout.levels[self.layout.dense_level + step].offset as i32);
        let mut both_grids = Launch::pixels(self.layout.grids.dense.size());
        both_grids.grid[2] = 2;
        let (intensity, depth_m) = (pyramid.intensity.ptr(), pyramid.depth_m.ptr());
        let (grids, frame, exposure) = (self.layout.grids, self.frame.ptr(), self.exposure.ptr());
        // SAFETY: as in `rectify`; `frame` is renewed before each run, from a frame that outlives it.
        unsafe {
            stream.launch(
                &self.make_texels,
                both_grids,
                args![grids, offsets, intensity, depth_m, frame, exposure],
            )
        }
    }
}
