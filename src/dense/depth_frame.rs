//! Preparing a frame for TSDF integration: undistorted, corrected, and with moving pixels removed.

use super::FusionSettings;
use crate::geometry::{Calibration, NoiseSettings, Pinhole, Pose, Rigid, Size, Vec3};
use crate::image::{Image, RgbdImage};
use crate::vision::correction::{Correct, Correction, cpu::CpuCorrector};
use crate::vision::device::{Cpu, Result};
use crate::vision::frame::{Frame, Keypoint, Layout, Texel};
use crate::vision::prepare::{Prepare, Sensor, cpu::CpuPrepare};
use crate::vision::pyramid::Pyramid;
use crate::vision::{DepthSettings, MotionSettings, SiftSettings};
use rayon::prelude::*;

/// The cosine of the largest angle of incidence at which depth is reliable.
const MIN_FACING: f32 = 0.12;
/// At a depth edge, a normal is taken from this many pixels to each side.
const NORMAL_REACH: isize = 4;
/// A pixel at a depth edge may show something thin. Its truncation distance is scaled by this and
/// its weight by the square, so that a view of the same surface from elsewhere prevails.
const EDGE_CONFIDENCE: f32 = 0.5;

/// A raw frame with the results of tracking it.
pub(crate) struct PosedFrame {
    pub image: RgbdImage,
    pub world_from_camera: Pose,
    pub correction: Correction,
    /// Above 128 where something moves. It covers the undistorted image, at any size.
    pub mask: Option<Image<u8>>,
}

/// The measurement of one pixel.
#[derive(Clone, Copy, Default)]
pub(super) struct DepthSample {
    /// 0 where there is no static surface. So are `facing`, `weight` and `band_m`.
    pub depth_m: f32,
    /// Converts a difference in depth along the ray to a point-to-plane distance.
    pub facing: f32,
    pub weight: f32,
    /// The truncation distance, to each side of the surface.
    pub band_m: f32,
    /// The ray is free space up to this depth.
    pub free_m: f32,
    pub colour: [u8; 3],
}

/// A frame that is ready to be integrated, at full resolution.
pub(crate) struct DepthFrame {
    pub(super) camera: Pinhole,
    pub(super) world_from_camera: Rigid,
    pub(super) pixels: Vec<DepthSample>,
}

/// Turns the [`PosedFrame`]s of one camera into [`DepthFrame`]s.
pub(crate) struct DepthFrameBuilder {
    calibration: Calibration,
    layout: Layout,
    /// For each undistorted pixel, the nearest pixel of the raw image.
    distorted_pixels: Image<[u16; 2]>,
    settings: FusionSettings,
    noise: NoiseSettings,
    motion: MotionSettings,
    prepare: CpuPrepare,
    corrector: CpuCorrector,
    pyramid: Pyramid<Cpu>,
    raw: Frame<Cpu>,
    corrected: Frame<Cpu>,
}

impl DepthFrameBuilder {
    pub fn new(
        (calibration, size): (Calibration, Size),
        settings: FusionSettings,
        depth: &DepthSettings,
        noise: NoiseSettings,
        motion: MotionSettings,
    ) -> Result<Self> {
        // No extremum reaches this contrast, so SIFT describes no keypoints, which are not needed.
        let sift = SiftSettings { min_contrast: f32::MAX, ..SiftSettings::default() };
        let layout = Layout::new(Pinhole::new(&calibration.colour, size), sift.max_keypoints);
        let sensor = Sensor::new(&calibration, &layout.grids.full, depth, &noise);
        let distorted_pixels = Image::from_fn(size, |x, y| {
            let ray = layout.grids.full.unproject(x as f32, y as f32, 1.0);
            let [u, v] = calibration.colour.project([ray.x.into(), ray.y.into()]);
            [(u, size.width), (v, size.height)]
                .map(|(at, len)| ((at + 0.5) as u16).min(len as u16 - 1))
        });
        Ok(Self {
            calibration,
            distorted_pixels,
            settings,
            noise,
            motion,
            prepare: CpuPrepare::new(&Cpu, &layout, &sensor, &sift)?,
            corrector: CpuCorrector::new(&Cpu, &layout)?,
            pyramid: Pyramid::zeroed(&Cpu, &layout.levels)?,
            raw: Frame::zeroed(&Cpu, &layout)?,
            corrected: Frame::zeroed(&Cpu, &layout)?,
            layout,
        })
    }

    /// The calibration and the image size that the builder was made for.
    pub fn camera(&self) -> (Calibration, Size) {
        (self.calibration, self.layout.grids.full.size())
    }

    /// The frame must be from [`Self::camera`].
    pub fn build(&mut self, frame: &PosedFrame) -> Result<DepthFrame> {
        let correction = frame.correction;
        self.prepare.run(&frame.image, &mut self.pyramid, &mut self.raw)?;
        self.corrector.run(&self.raw, &self.pyramid, &correction, &mut self.corrected, || ())?;
        let camera = self.layout.grids.full;
        let moving = self.dilated_mask(frame.mask.as_ref());
        let width = camera.size().width;
        let dense = self.layout.grids.dense.size();
        let nearest = |at: usize, len: usize| {
            ((at + (1 << self.layout.dense_level) / 2) >> self.layout.dense_level).min(len - 1)
        };
        let free_m = self.free_m();
        let mut pixels = vec![DepthSample::default(); camera.size().area()];
        pixels.par_chunks_mut(width).enumerate().with_min_len(16).for_each(|(y, pixels)| {
            let row = nearest(y, dense.height);
            for (x, pixel) in pixels.iter_mut().enumerate() {
                let column = nearest(x, dense.width);
                let texel = &self.corrected.dense[row * dense.width + column];
                let surface = if moving[[column, row]] {
                    None
                } else {
                    self.surface_sample(&frame.image, &correction, [x, y], texel)
                };
                *pixel =
                    DepthSample { free_m: free_m[[column, row]], ..surface.unwrap_or_default() };
            }
        });
        Ok(DepthFrame { camera, world_from_camera: frame.world_from_camera.into(), pixels })
    }

    /// The motion mask on the dense grid, dilated because it is least reliable at its edges.
    fn dilated_mask(&self, mask: Option<&Image<u8>>) -> Image<bool> {
        let size = self.layout.grids.dense.size();
        let reach = self.settings.mask_margin;
        let Some(mask) = mask else { return Image::filled(size, false) };
        let Size { width, height } = mask.size();
        let is_marked = |x, y| mask[[x * width / size.width, y * height / size.height]] > 128;
        let across =
            Image::from_fn(size, |x, y| window(x, reach, size.width).any(|x| is_marked(x, y)));
        Image::from_fn(size, |x, y| window(y, reach, size.height).any(|y| across[[x, y]]))
    }

    /// The free-space depth on the dense grid. There is none beside a hole, since the depth filter
    /// leaves a hole at every depth edge.
    fn free_m(&self) -> Image<f32> {
        let size = self.layout.grids.dense.size();
        let texels = &self.corrected.dense;
        Image::from_fn(size, |x, y| {
            let rows = window(y, 1, size.height)
                .map(|y| &texels[y * size.width..][window(x, 1, size.width)]);
            let seen_m =
                f32::from(rows.flatten().map(|texel| texel.free_mm).min().unwrap_or(0)) * 1e-3;
            let margin_m = self.motion.free_sigmas * self.noise.depth_sigma_m(seen_m);
            (seen_m - self.motion.free_floor_m - margin_m).min(self.settings.max_depth_m)
        })
    }

    /// The sample of a pixel of the corrected frame, unless its depth is missing or unreliable.
    fn surface_sample(
        &self,
        image: &RgbdImage,
        correction: &Correction,
        [x, y]: [usize; 2],
        texel: &Texel,
    ) -> Option<DepthSample> {
        let camera = &self.layout.grids.full;
        let settings = &self.settings;
        let observe = |expected_m| self.observe(correction, [x as f32, y as f32], expected_m);
        let (observed, normal, confidence) = match observe(texel.depth_m) {
            Some(observed) if texel.normal() != Vec3::zeros() => (observed, texel.normal(), 1.0),
            // At a depth edge the texel has no normal, or that of another surface.
            _ => {
                let observed = observe(self.depth_m([x, y]))?;
                (observed, self.normal(observed.depth_pixel)?, EDGE_CONFIDENCE)
            }
        };
        let ray = camera.unproject(x as f32, y as f32, 1.0);
        let depth_m = observed.depth_m;
        let facing = -normal.dot(&ray);
        let sigma_m = self.noise.depth_sigma_m(depth_m);
        (facing >= MIN_FACING * ray.norm() && depth_m <= settings.max_depth_m).then(|| {
            DepthSample {
                depth_m,
                facing,
                weight: confidence * confidence * facing / (sigma_m * sigma_m),
                band_m: (confidence * settings.band_voxels * settings.voxel_m)
                    .max(settings.voxel_m)
                    .max(settings.band_sigmas * sigma_m * facing),
                free_m: 0.0,
                colour: image.colour()
                    [self.distorted_pixels[observed.colour_pixel].map(usize::from)],
            }
        })
    }

    /// The filtered depth of a pixel before correcting.
    fn depth_m(&self, [x, y]: [usize; 2]) -> f32 {
        self.pyramid.depth_m[y * self.layout.grids.full.size().width + x]
    }

    /// Looks up a pixel of the corrected frame in the images as they were taken. Returns `None`
    /// unless the depth there is about `expected_m`.
    fn observe(
        &self,
        correction: &Correction,
        [x, y]: [f32; 2],
        expected_m: f32,
    ) -> Option<Observation> {
        let camera = &self.layout.grids.full;
        let [colour, depth] =
            correction.measured(camera, &Keypoint { x, y, depth_m: expected_m, scale_px: 0.0 });
        let depth_pixel = camera.nearest_pixel(depth.point(camera), 0)?;
        let colour_pixel = camera.nearest_pixel(colour.point(camera), 0)?;
        let depth_m = self.depth_m(depth_pixel) * expected_m / depth.depth_m;
        is_same_surface(depth_m, expected_m).then_some(Observation {
            depth_m,
            depth_pixel,
            colour_pixel,
        })
    }

    /// The normal, from the furthest neighbours within [`NORMAL_REACH`] on the pixel's own surface.
    fn normal(&self, pixel: [usize; 2]) -> Option<Vec3> {
        let camera = &self.layout.grids.full;
        let depth_m = self.depth_m(pixel);
        let Size { width, height } = camera.size();
        let [across, along] = [(0, width), (1, height)].map(|(axis, len)| {
            let [before, after] = [-1, 1].map(|side| {
                let line = (1..=NORMAL_REACH).map_while(|steps| {
                    let mut other = pixel;
                    other[axis] =
                        pixel[axis].checked_add_signed(side * steps).filter(|&at| at < len)?;
                    is_same_surface(depth_m, self.depth_m(other)).then_some(other)
                });
                let [x, y] = line.last().unwrap_or(pixel);
                camera.unproject(x as f32, y as f32, self.depth_m([x, y]))
            });
            after - before
        });
        along.cross(&across).try_normalize(f32::MIN_POSITIVE)
    }
}

/// A surface point's corrected depth, and its pixels in the depth and the colour image.
#[derive(Clone, Copy)]
struct Observation {
    depth_m: f32,
    depth_pixel: [usize; 2],
    colour_pixel: [usize; 2],
}

/// Whether the depths of two nearby pixels belong to one surface.
fn is_same_surface(depth_m: f32, other_m: f32) -> bool {
    (depth_m - other_m).abs() < 0.1 * depth_m
}

fn window(at: usize, reach: usize, len: usize) -> std::ops::Range<usize> {
    at.saturating_sub(reach)..len.min(at + reach + 1)
}
