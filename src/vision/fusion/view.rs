//! A frame as fusion reads it: undistorted, straightened, and without what moves.

use super::FusionSettings;
use crate::geometry::{Calibration, NoiseSettings, Pinhole, Pose, Rigid, Size};
use crate::image::{Image, RgbdImage};
use crate::vision::device::{Cpu, Result};
use crate::vision::frame::{Frame, Keypoint, Layout, Texel};
use crate::vision::prepare::{Prepare, Sensor, cpu::CpuPrepare};
use crate::vision::pyramid::Pyramid;
use crate::vision::shutter::{Straighten, Sweep, cpu::CpuShutter};
use crate::vision::{DepthSettings, MotionSettings, SiftSettings};
use bytemuck::Zeroable;
use rayon::prelude::*;

/// A surface that is seen at a flatter angle than this cosine's has no reliable depth.
const MIN_FACING: f32 = 0.12;

/// A frame, and what tracking found of it.
pub(crate) struct Shot {
    pub image: RgbdImage,
    pub world_from_camera: Pose,
    pub sweep: Option<Sweep>,
    /// Above 128 where something moves. It covers the undistorted image, at any size.
    pub mask: Option<Image<u8>>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Pixel {
    /// 0 where there is no still surface, as are the next three.
    pub depth_m: f32,
    /// The distance from the surface for each metre of depth short of it.
    pub facing: f32,
    pub weight: f32,
    /// How far to each side of the surface the distance is believed.
    pub band_m: f32,
    /// Up to this depth there is surely nothing.
    pub free_m: f32,
    pub colour: [u8; 3],
}

pub(crate) struct View {
    pub(super) camera: Pinhole,
    pub(super) world_from_camera: Rigid,
    pub(super) pixels: Vec<Pixel>,
}

/// Makes the views of one camera.
pub(crate) struct Viewer {
    calibration: Calibration,
    layout: Layout,
    /// For each undistorted pixel, the nearest to where the lens shows it.
    lens: Image<[u16; 2]>,
    settings: FusionSettings,
    noise: NoiseSettings,
    motion: MotionSettings,
    prepare: CpuPrepare,
    shutter: CpuShutter,
    pyramid: Pyramid<Cpu>,
    /// As it was taken, and straightened.
    frames: [Frame<Cpu>; 2],
}

impl Viewer {
    pub fn new(
        (calibration, size): (Calibration, Size),
        settings: FusionSettings,
        depth: &DepthSettings,
        noise: NoiseSettings,
        motion: MotionSettings,
    ) -> Result<Self> {
        // No extremum has such a contrast, so no time goes to keypoints.
        let sift = SiftSettings { min_contrast: f32::MAX, ..SiftSettings::default() };
        let layout = Layout::new(Pinhole::new(&calibration.colour, size), sift.max_keypoints);
        let sensor = Sensor::new(&calibration, &layout.grids.full, depth, &noise);
        let lens = Image::from_fn(size, |x, y| {
            let ray = layout.grids.full.unproject(x as f32, y as f32, 1.0);
            let [u, v] = calibration.colour.project([ray.x.into(), ray.y.into()]);
            [(u, size.width), (v, size.height)]
                .map(|(at, len)| ((at + 0.5) as u16).min(len as u16 - 1))
        });
        Ok(Self {
            calibration,
            lens,
            settings,
            noise,
            motion,
            prepare: CpuPrepare::new(&Cpu, &layout, &sensor, &sift)?,
            shutter: CpuShutter::new(&Cpu, &layout)?,
            pyramid: Pyramid::zeroed(&Cpu, &layout.levels)?,
            frames: [Frame::zeroed(&Cpu, &layout)?, Frame::zeroed(&Cpu, &layout)?],
            layout,
        })
    }

    /// The calibration and the size that it was made for.
    pub fn camera(&self) -> (Calibration, Size) {
        (self.calibration, self.layout.grids.full.size())
    }

    /// The image must have that size.
    pub fn view(&mut self, shot: &Shot) -> Result<View> {
        let ([taken, straight], sweep) = (&mut self.frames, shot.sweep.unwrap_or(Sweep::zeroed()));
        self.prepare.run(&shot.image, &mut self.pyramid, taken)?;
        self.shutter.run(taken, &self.pyramid, &sweep, straight, || ())?;
        let (camera, moving) = (self.layout.grids.full, self.moving(shot.mask.as_ref()));
        let (width, dense) = (camera.size().width, self.layout.grids.dense.size());
        let nearest = |at: usize, len: usize| {
            ((at + (1 << self.layout.dense_level) / 2) >> self.layout.dense_level).min(len - 1)
        };
        let free_m = self.free_m();
        let mut pixels = vec![Pixel::default(); camera.size().area()];
        pixels.par_chunks_mut(width).enumerate().with_min_len(16).for_each(|(y, pixels)| {
            let row = nearest(y, dense.height);
            for (x, pixel) in pixels.iter_mut().enumerate() {
                let column = nearest(x, dense.width);
                let texel = &self.frames[1].dense[row * dense.width + column];
                let surface = (!moving[[column, row]])
                    .then(|| self.surface(&shot.image, &sweep, [x as f32, y as f32], texel));
                *pixel = Pixel {
                    free_m: free_m[[column, row]],
                    ..surface.flatten().unwrap_or_default()
                };
            }
        });
        Ok(View { camera, world_from_camera: shot.world_from_camera.into(), pixels })
    }

    /// The mask on the dense grid, with a margin, since outlines are the least sure part of it.
    fn moving(&self, mask: Option<&Image<u8>>) -> Image<bool> {
        let (size, reach) = (self.layout.grids.dense.size(), self.settings.mask_margin);
        let Some(mask) = mask else { return Image::filled(size, false) };
        let Size { width, height } = mask.size();
        let is_marked = |x, y| mask[[x * width / size.width, y * height / size.height]] > 128;
        let across =
            Image::from_fn(size, |x, y| around(x, reach, size.width).any(|x| is_marked(x, y)));
        Image::from_fn(size, |x, y| around(y, reach, size.height).any(|y| across[[x, y]]))
    }

    /// On the dense grid. Beside a hole nothing is sure, since cleaning leaves one at each outline.
    fn free_m(&self) -> Image<f32> {
        let (size, texels) = (self.layout.grids.dense.size(), &self.frames[1].dense);
        Image::from_fn(size, |x, y| {
            let rows = around(y, 1, size.height)
                .map(|y| &texels[y * size.width..][around(x, 1, size.width)]);
            let seen_m =
                f32::from(rows.flatten().map(|texel| texel.free_mm).min().unwrap_or(0)) * 1e-3;
            let doubt_m = self.motion.free_sigmas * self.noise.depth_sigma_m(seen_m);
            (seen_m - self.motion.free_floor_m - doubt_m).min(self.settings.max_depth_m)
        })
    }

    fn surface(
        &self,
        image: &RgbdImage,
        sweep: &Sweep,
        [x, y]: [f32; 2],
        texel: &Texel,
    ) -> Option<Pixel> {
        let (camera, settings) = (&self.layout.grids.full, &self.settings);
        let ray = camera.unproject(x, y, 1.0);
        let facing = -texel.normal().dot(&ray);
        if texel.depth_m <= 0.0 || facing < MIN_FACING * ray.norm() {
            return None;
        }
        let point = Keypoint { x, y, depth_m: texel.depth_m, scale_px: 0.0 };
        let [in_colour, in_depth] = sweep.sightings(camera, &point);
        let [column, row] = camera.nearest_pixel(in_depth.point(camera), 0)?;
        let found_m = self.pyramid.depth_m[row * camera.size().width + column];
        let depth_m = found_m * texel.depth_m / in_depth.depth_m;
        let [column, row] = camera.nearest_pixel(in_colour.point(camera), 0)?;
        let sigma_m = self.noise.depth_sigma_m(depth_m);
        // Otherwise the normal is that of another surface.
        let is_alike = (depth_m - texel.depth_m).abs() < 0.1 * depth_m;
        (is_alike && depth_m <= settings.max_depth_m).then(|| Pixel {
            depth_m,
            facing,
            weight: facing / (sigma_m * sigma_m),
            band_m: (settings.band_voxels * settings.voxel_m)
                .max(settings.band_sigmas * sigma_m * facing),
            free_m: 0.0,
            colour: image.colour()[self.lens[[column, row]].map(usize::from)],
        })
    }
}

fn around(at: usize, reach: usize, len: usize) -> std::ops::Range<usize> {
    at.saturating_sub(reach)..len.min(at + reach + 1)
}
