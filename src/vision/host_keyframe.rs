//! A keyframe in host memory, independent of any backend, as a map's file stores it.

use super::device::{Cpu, Device, Result};
use super::frame::{
    Descriptor, Frame, FrameView, Grids, Keypoint, Layout, Mask, Odds, SURFACE_SHARE,
};
use super::pyramid::{self, Pyramid};
use crate::geometry::Pinhole;
use crate::image::Image;
use bytemuck::Pod;

/// What cannot be recomputed of a keyframe. The images are on the dense grid.
pub(crate) struct HostKeyframe {
    /// Sorted with the strongest first.
    pub keypoints: Vec<Keypoint>,
    pub descriptors: Vec<Descriptor>,
    pub keypoint_odds: Vec<Odds>,
    pub depth_m: Image<f32>,
    pub intensity: Image<f32>,
    pub odds: Image<Odds>,
}

impl HostKeyframe {
    /// Downloads `view`, with `keypoints` in place of its own.
    pub fn of<D: Device>(
        view: FrameView<'_, D>,
        keypoints: &[Keypoint],
        grids: &Grids,
        reader: &mut D::Reader,
    ) -> Result<Self> {
        let size = grids.dense.size();
        let count = keypoints.len();
        let texels = D::read(reader, &view.frame.dense)?;
        let depth_m = Image::from_fn(size, |x, y| texels[y * size.width + x].depth_m);
        let intensity = Image::from_fn(size, |x, y| texels[y * size.width + x].intensity);
        let odds = D::read(reader, &view.mask.pixels)?;
        Ok(Self {
            odds: Image::from_fn(size, |x, y| odds[y * size.width + x]),
            keypoints: keypoints.to_vec(),
            descriptors: D::read(reader, &view.frame.descriptors)?[..count].to_vec(),
            keypoint_odds: D::read(reader, &view.mask.keypoints)?[..count].to_vec(),
            depth_m,
            intensity,
        })
    }

    /// Resamples the keyframe for a camera with `grids`. Its keypoints are now in `camera`, and its
    /// images on `grid`.
    pub fn resampled(mut self, [camera, grid]: [Pinhole; 2], grids: &Grids) -> Self {
        if camera != grids.full {
            for keypoint in &mut self.keypoints {
                [keypoint.x, keypoint.y] = grids.full.project(keypoint.point(&camera));
                keypoint.scale_px *= grids.full.fx / camera.fx;
            }
        }
        if grid == grids.dense {
            return self;
        }
        let taps = Image::from_fn(grids.dense.size(), |x, y| {
            BilinearTaps::new(&grid, grid.project(grids.dense.unproject(x as f32, y as f32, 1.0)))
        });
        let depth_m = taps.map(|taps| {
            let nearest_m = if taps.is_inside { self.depth_m[taps.nearest] } else { 0.0 };
            let is_near = |at| (self.depth_m[at] - nearest_m).abs() < SURFACE_SHARE * nearest_m;
            if taps.corners.into_iter().all(is_near) {
                taps.interpolate(&self.depth_m)
            } else {
                nearest_m
            }
        });
        let intensity = taps.map(|taps| taps.interpolate(&self.intensity));
        Self { depth_m, intensity, odds: taps.map(|taps| self.odds[taps.nearest]), ..self }
    }

    /// Recomputes the normals and the thumbnail, and uploads the keyframe with as many of its
    /// keypoints as `layout` has room for.
    pub fn upload<D: Device>(&self, device: &D, layout: &Layout) -> Result<(Frame<D>, Mask<D>)> {
        fn padded<T: Pod>(values: &[T], layout: &Layout) -> Vec<T> {
            let mut all = values.to_vec();
            all.resize(layout.max_keypoints, T::zeroed());
            all
        }
        let levels = &pyramid::levels(layout.grids.dense)[..2];
        let mut pyramid = Pyramid::zeroed(&Cpu, levels)?;
        let mut host = Frame::zeroed(&Cpu, layout)?;
        pyramid.intensity[levels[0].range()].copy_from_slice(self.intensity.pixels());
        pyramid.depth_m[levels[0].range()].copy_from_slice(self.depth_m.pixels());
        pyramid::cpu::fill(levels, &mut pyramid);
        host.exposure = super::prepare::cpu::fill_texels(
            levels,
            &pyramid,
            [&mut host.dense, &mut host.thumbnail],
        );
        let frame = Frame {
            keypoints: device.upload(&padded(&self.keypoints, layout))?,
            descriptors: device.upload(&padded(&self.descriptors, layout))?,
            dense: device.upload(&host.dense)?,
            thumbnail: device.upload(&host.thumbnail)?,
            found: self.keypoints.iter().take(layout.max_keypoints).copied().collect(),
            exposure: host.exposure,
            zoom: 1.0,
        };
        let keypoints = device.upload(&padded(&self.keypoint_odds, layout))?;
        Ok((frame, Mask { pixels: device.upload(self.odds.pixels())?, keypoints }))
    }
}

/// The four pixels around a position, which is first clamped to the image.
struct BilinearTaps {
    corners: [[usize; 2]; 4],
    fractions: [f32; 2],
    nearest: [usize; 2],
    is_inside: bool,
}

impl BilinearTaps {
    fn new(grid: &Pinhole, [x, y]: [f32; 2]) -> Self {
        let clamped =
            [x.clamp(0.0, (grid.width - 1) as f32), y.clamp(0.0, (grid.height - 1) as f32)];
        let left = (clamped[0] as usize).min(grid.size().width - 2);
        let top = (clamped[1] as usize).min(grid.size().height - 2);
        Self {
            corners: [[left, top], [left + 1, top], [left, top + 1], [left + 1, top + 1]],
            fractions: [clamped[0] - left as f32, clamped[1] - top as f32],
            nearest: clamped.map(|at| at.round() as usize),
            is_inside: (x - clamped[0]).abs() <= 0.5 && (y - clamped[1]).abs() <= 0.5,
        }
    }

    fn interpolate(&self, image: &Image<f32>) -> f32 {
        let [a, b, c, d] = self.corners.map(|at| image[at]);
        let [across, down] = self.fractions;
        let (top, bottom) = (a + across * (b - a), c + across * (d - c));
        top + down * (bottom - top)
    }
}
