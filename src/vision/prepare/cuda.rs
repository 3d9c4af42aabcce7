//! Preparing a frame on the GPU: one graph and one wait.
//!
//! SIFT is the graph's critical path, so whatever it does not need runs on branches beside it. Its first
//! steps need no depth, which is transferred meanwhile.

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

/// A graph bakes in the addresses of its pyramid, so there is one for each pyramid of the pool.
#[derive(PartialEq, Eq, Hash)]
enum GraphKey {
    All([DevicePtr; 2]),
    Sift([DevicePtr; 2]),
}

pub(crate) struct CudaPrepare {
    stream: Stream,
    graphs: Graphs<GraphKey>,
    /// The raw colour and depth images.
    images: Staging<2>,
    kernels: PrepareKernels,
}

struct PrepareKernels {
    layout: Layout,
    sensor: Sensor,
    branches: [Stream; 2],
    frame: Mirror<ViewPtrs>,
    exposure: Mirror<Exposure>,
    lens: Option<DeviceArray<[f32; 2]>>,
    rays: Option<DeviceArray<[f32; 2]>>,
    z_buffer: DeviceArray<u32>,
    rectify_colour: Kernel,
    rectify_depth: Kernel,
    register: Kernel,
    filter_depth: Kernel,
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
        let depth_area =
            sensor.registration.as_ref().map_or(area, |registration| registration.rays.len());
        let kernel = |name| gpu.kernel(fatbin!("prepare"), name);
        let upload =
            |table: Option<&Vec<_>>| table.map(|t| DeviceArray::from_slice(gpu, t)).transpose();
        let kernels = PrepareKernels {
            layout: layout.clone(),
            sensor: sensor.clone(),
            branches: [Stream::new(gpu)?, Stream::new(gpu)?],
            frame: Mirror::zeroed(gpu, 1)?,
            exposure: Mirror::zeroed(gpu, 1)?,
            lens: upload(sensor.lens.as_ref())?,
            rays: upload(sensor.registration.as_ref().map(|registration| &registration.rays))?,
            z_buffer: DeviceArray::zeroed(gpu, area)?,
            rectify_colour: kernel("rectify_colour")?,
            rectify_depth: kernel("rectify_depth")?,
            register: kernel("register_depth")?,
            filter_depth: kernel("filter_depth")?.early(),
            make_texels: kernel("make_texels")?,
            halve_intensity: Halver::of_intensity(gpu)?,
            halve_depth: Halver::of_depth(gpu)?,
            sift: CudaSift::new(gpu, layout, sift)?,
        };
        let images = Staging::new(gpu, [3 * area, 2 * depth_area])?;
        Ok(Self { stream: Stream::new(gpu)?, graphs: Graphs::new(), images, kernels })
    }

    fn run(
        &mut self,
        image: &RgbdImage,
        pyramid: &mut Pyramid<Gpu>,
        frame: &mut Frame<Gpu>,
    ) -> device::Result<()> {
        let Self { stream, graphs, images, kernels } = self;
        kernels.frame.host_mut()[0] = (&*frame).into();
        let colour = image.colour().pixels();
        let depth = image.depth().pixels();
        let key = GraphKey::All(planes(pyramid));
        images.upload(stream, [colour.as_flattened(), bytemuck::cast_slice(depth)])?;
        graphs.run(stream, key, || kernels.queue(stream, images, pyramid))?;
        frame.exposure = kernels.exposure.host()[0];
        kernels.sift.found().clone_into(&mut frame.found);
        Ok(())
    }

    /// Also rebuilds the pyramid's octaves, with the same values, so that a benchmark times all of
    /// SIFT.
    fn sift(&mut self, pyramid: &Pyramid<Gpu>, frame: &mut Frame<Gpu>) -> device::Result<()> {
        let Self { stream, graphs, kernels, .. } = self;
        kernels.frame.host_mut()[0] = (&*frame).into();
        graphs.run(stream, GraphKey::Sift(planes(pyramid)), || {
            kernels.frame.upload(stream, 1)?;
            let octaves = &kernels.layout.levels[..kernels.sift.octaves()];
            kernels.halve_intensity.fill(stream, octaves, &pyramid.intensity)?;
            kernels.sift.blur(stream, pyramid)?;
            kernels.sift.find(stream, pyramid, kernels.frame.ptr())
        })?;
        kernels.sift.found().clone_into(&mut frame.found);
        Ok(())
    }
}

fn planes(pyramid: &Pyramid<Gpu>) -> [DevicePtr; 2] {
    [pyramid.intensity.ptr(), pyramid.depth_m.ptr()]
}

impl PrepareKernels {
    fn queue(
        &mut self,
        stream: &Stream,
        images: &mut Staging<2>,
        pyramid: &Pyramid<Gpu>,
    ) -> Result<(), GpuError> {
        let [colour, raw] = images.ptrs();
        let [depth_branch, intensity_branch] = &self.branches;
        let levels = &self.layout.levels;
        let octaves = self.sift.octaves();
        depth_branch.follow(stream)?;
        intensity_branch.follow(stream)?;
        self.rectify_colour(stream, colour, pyramid)?;
        self.halve_intensity.fill(stream, &levels[..octaves], &pyramid.intensity)?;
        self.frame.upload(intensity_branch, 1)?;
        if self.rays.is_some() {
            self.rectify_depth(intensity_branch, DevicePtr::zeroed())?;
        }
        images.upload_last(depth_branch)?;
        depth_branch.follow(intensity_branch)?;
        self.filter_depth(depth_branch, raw, pyramid)?;

        intensity_branch.follow(stream)?;
        self.sift.blur(stream, pyramid)?;
        stream.follow(depth_branch)?;
        self.sift.find(stream, pyramid, self.frame.ptr())?;

        self.halve_intensity.fill(intensity_branch, &levels[octaves - 1..], &pyramid.intensity)?;
        if let Some(kept) = &pyramid.colour {
            // SAFETY: both hold the colour image, and are ours or the pyramid's that keys this graph.
            unsafe { kept.copy_from(intensity_branch, colour)? };
        }
        self.halve_depth.fill(depth_branch, levels, &pyramid.depth_m)?;
        depth_branch.follow(intensity_branch)?;
        self.make_texels(depth_branch, pyramid)?;
        self.exposure.download(depth_branch, 1)?;
        stream.follow(depth_branch)
    }

    fn lens(&self) -> DevicePtr {
        self.lens.as_ref().map_or(DevicePtr::zeroed(), DeviceArray::ptr)
    }

    fn rectify_colour(
        &self,
        stream: &Stream,
        colour: DevicePtr,
        pyramid: &Pyramid<Gpu>,
    ) -> Result<(), GpuError> {
        let camera = self.layout.grids.full;
        let intensity = pyramid.intensity.ptr();
        let exposure = self.exposure.ptr();
        // SAFETY: the arguments are those in prepare.cu. Every buffer has the layout's size, and is
        // ours or the pyramid's that keys this graph.
        unsafe {
            stream.launch(
                &self.rectify_colour,
                Launch::pixels(camera.size()),
                args![camera, colour, self.lens(), intensity, exposure],
            )
        }
    }

    /// Without `raw`, it clears the z-buffer.
    fn rectify_depth(&self, stream: &Stream, raw: DevicePtr) -> Result<(), GpuError> {
        let camera = self.layout.grids.full;
        // SAFETY: the arguments are those in prepare.cu, and every buffer has the layout's size.
        unsafe {
            stream.launch(
                &self.rectify_depth,
                Launch::pixels(camera.size()),
                args![camera, self.sensor.depth, raw, self.lens(), self.z_buffer.ptr()],
            )
        }
    }

    /// Registers depth first, if it is from a separate camera.
    fn filter_depth(
        &self,
        stream: &Stream,
        raw: DevicePtr,
        pyramid: &Pyramid<Gpu>,
    ) -> Result<(), GpuError> {
        let camera = self.layout.grids.full;
        let params = self.sensor.depth;
        let z_buffer = self.z_buffer.ptr();
        let pixels = Launch::pixels(camera.size());
        // SAFETY: the arguments are those in prepare.cu. `raw` and the rays have an entry for each
        // depth pixel, and the other buffers one for each colour pixel.
        unsafe {
            if let Some((registration, rays)) =
                self.sensor.registration.as_ref().zip(self.rays.as_ref())
            {
                let pose = registration.colour_from_depth;
                let count = registration.rays.len() as i32;
                let rays = rays.ptr();
                stream.launch(
                    &self.register,
                    Launch::items(registration.rays.len()),
                    args![camera, params, pose, registration.reach_px, count, raw, rays, z_buffer],
                )?;
            } else {
                self.rectify_depth(stream, raw)?;
            }
            let depth_m = pyramid.depth_m.ptr();
            stream.launch(&self.filter_depth, pixels, args![camera, params, z_buffer, depth_m])
        }
    }

    fn make_texels(&self, stream: &Stream, pyramid: &Pyramid<Gpu>) -> Result<(), GpuError> {
        let offsets =
            [0, 1].map(|step| self.layout.levels[self.layout.dense_level + step].offset as i32);
        let mut both_grids = Launch::pixels(self.layout.grids.dense.size());
        both_grids.grid[2] = 2;
        let [intensity, depth_m] = planes(pyramid);
        let grids = self.layout.grids;
        let frame = self.frame.ptr();
        let exposure = self.exposure.ptr();
        // SAFETY: the arguments are those in prepare.cu, and every buffer has the layout's size.
        // `frame` is renewed before each run, from a frame that outlives the run.
        unsafe {
            stream.launch(
                &self.make_texels,
                both_grids,
                args![grids, offsets, intensity, depth_m, frame, exposure],
            )
        }
    }
}
