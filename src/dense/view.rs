//! A frame as fusion reads it: undistorted, straightened, and without what moves.

use super::FusionSettings;
use crate::geometry::{Calibration, NoiseSettings, Pinhole, Pose, Rigid, Size, Vec3};
use crate::image::{Image, RgbdImage};
use crate::vision::device::{Cpu, Result};
use crate::vision::frame::{Frame, Keypoint, Layout, Texel};
use crate::vision::prepare::{Prepare, Sensor, cpu::CpuPrepare};
use crate::vision::pyramid::Pyramid;
use crate::vision::shutter::{Deskew, ShutterMotion, cpu::CpuShutter};
use crate::vision::{DepthSettings, MotionSettings, SiftSettings};
use bytemuck::Zeroable;
use rayon::prelude::*;

/// A surface that is seen at a flatter angle than this cosine's has no reliable depth.
const MIN_FACING: f32 = 0.12;
/// Beside an outline, a normal is taken from this many pixels to each side.
const NORMAL_REACH: isize = 4;
/// Such a pixel has this share of the band, since what it shows may be thin, and its square of the
/// weight, so that a view of the same place from elsewhere prevails.
const OUTLINE_TRUST: f32 = 0.5;

/// A frame, and what tracking found of it.
pub(crate) struct PosedFrame {
    pub image: RgbdImage,
    pub world_from_camera: Pose,
    pub sweep: Option<ShutterMotion>,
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
    pub fn view(&mut self, shot: &PosedFrame) -> Result<View> {
        let ([taken, straight], sweep) =
            (&mut self.frames, shot.sweep.unwrap_or(ShutterMotion::zeroed()));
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
                    .then(|| self.surface(&shot.image, &sweep, [x, y], texel));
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
        sweep: &ShutterMotion,
        [x, y]: [usize; 2],
        texel: &Texel,
    ) -> Option<Pixel> {
        let (camera, settings) = (&self.layout.grids.full, &self.settings);
        let sight = |guess_m| self.sight(sweep, [x as f32, y as f32], guess_m);
        let (seen, normal, trust) = match sight(texel.depth_m) {
            Some(seen) if texel.normal() != Vec3::zeros() => (seen, texel.normal(), 1.0),
            // Beside an outline the texel has no normal, or that of another surface.
            _ => {
                let seen = sight(self.depth_m([x, y]))?;
                (seen, self.normal(seen.in_depth)?, OUTLINE_TRUST)
            }
        };
        let (ray, depth_m) = (camera.unproject(x as f32, y as f32, 1.0), seen.depth_m);
        let (facing, sigma_m) = (-normal.dot(&ray), self.noise.depth_sigma_m(depth_m));
        (facing >= MIN_FACING * ray.norm() && depth_m <= settings.max_depth_m).then(|| Pixel {
            depth_m,
            facing,
            weight: trust * trust * facing / (sigma_m * sigma_m),
            band_m: (trust * settings.band_voxels * settings.voxel_m)
                .max(settings.voxel_m)
                .max(settings.band_sigmas * sigma_m * facing),
            free_m: 0.0,
            colour: image.colour()[self.lens[seen.in_colour].map(usize::from)],
        })
    }

    /// As it was taken, but cleaned.
    fn depth_m(&self, [x, y]: [usize; 2]) -> f32 {
        self.pyramid.depth_m[y * self.layout.grids.full.size().width + x]
    }

    /// What a pixel of the straight frame shows, if its depth is about `guess_m`.
    fn sight(&self, sweep: &ShutterMotion, [x, y]: [f32; 2], guess_m: f32) -> Option<Sighting> {
        let camera = &self.layout.grids.full;
        let [colour, depth] =
            sweep.sightings(camera, &Keypoint { x, y, depth_m: guess_m, scale_px: 0.0 });
        let in_depth = camera.nearest_pixel(depth.point(camera), 0)?;
        let in_colour = camera.nearest_pixel(colour.point(camera), 0)?;
        let depth_m = self.depth_m(in_depth) * guess_m / depth.depth_m;
        is_alike(depth_m, guess_m).then_some(Sighting { depth_m, in_depth, in_colour })
    }

    /// From the furthest neighbours within [`NORMAL_REACH`] that are on the pixel's own surface.
    fn normal(&self, pixel: [usize; 2]) -> Option<Vec3> {
        let (camera, depth_m) = (&self.layout.grids.full, self.depth_m(pixel));
        let Size { width, height } = camera.size();
        let [across, along] = [(0, width), (1, height)].map(|(axis, len)| {
            let [before, after] = [-1, 1].map(|side| {
                let line = (1..=NORMAL_REACH).map_while(|steps| {
                    let mut other = pixel;
                    other[axis] =
                        pixel[axis].checked_add_signed(side * steps).filter(|&at| at < len)?;
                    is_alike(depth_m, self.depth_m(other)).then_some(other)
                });
                let [x, y] = line.last().unwrap_or(pixel);
                camera.unproject(x as f32, y as f32, self.depth_m([x, y]))
            });
            after - before
        });
        along.cross(&across).try_normalize(f32::MIN_POSITIVE)
    }
}

/// A point of a surface, and the pixels at which it was taken.
#[derive(Clone, Copy)]
struct Sighting {
    depth_m: f32,
    in_depth: [usize; 2],
    in_colour: [usize; 2],
}

/// Whether two depths close by are of one surface.
fn is_alike(depth_m: f32, other_m: f32) -> bool {
    (depth_m - other_m).abs() < 0.1 * depth_m
}

fn around(at: usize, reach: usize, len: usize) -> std::ops::Range<usize> {
    at.saturating_sub(reach)..len.min(at + reach + 1)
}
