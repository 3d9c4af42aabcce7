//! A frame as the ideal camera would have taken it: undistorted, deskewed and evenly exposed.

use super::sampler::PosedFrame;
use crate::geometry::{Pinhole, Pose};
use crate::image::Image;
use crate::optim::{LEVER_ARM_M, displacement_m};
use crate::util::sort_by_value;
use crate::vision::frame::Keypoint;
use crate::vision::fusion::{Sample, Sampling};
use rayon::prelude::*;

/// The mask is widened by this share of the image, since it is least reliable at its edges.
const MASK_MARGIN: f32 = 0.02;

pub(crate) struct Picture {
    pub camera: Pinhole,
    pub world_from_camera: Pose,
    pub colour: Image<[u8; 3]>,
    /// It is 0 where no static surface was measured.
    pub depth_m: Image<f32>,
    /// False where something moves, or the camera saw nothing.
    pub is_usable: Image<bool>,
}

impl Picture {
    /// `samples` must have one for each pixel of `frame`.
    pub fn new(
        frame: &PosedFrame,
        sampling: &Sampling,
        samples: &[Sample],
        gain: [f32; 3],
    ) -> Self {
        let (camera, size) = (sampling.full, sampling.full.size());
        let has_mask = frame.odds.iter().flat_map(Image::pixels).any(|&odds| odds > 0);
        // Deskewing hardly depends on depth, and a smooth map cannot tear the image.
        let source = |at: usize| {
            let (x, y) = ((at % size.width) as f32, (at / size.width) as f32);
            let ideal = Keypoint { x, y, depth_m: LEVER_ARM_M as f32, scale_px: 0.0 };
            let [seen, _] = frame.correction.measured(&camera, &ideal);
            let ray = camera.unproject(seen.x, seen.y, 1.0);
            let [u, v] =
                frame.calibration.colour.project([ray.x.into(), ray.y.into()]).map(|at| at as f32);
            let is_inside = (-0.5..size.width as f32 - 0.5).contains(&u)
                && (-0.5..size.height as f32 - 0.5).contains(&v);
            let is_masked = |[right, down]: [f32; 2]| {
                frame.is_masked([
                    x / size.width as f32 + right * MASK_MARGIN,
                    y / size.height as f32 + down * MASK_MARGIN,
                ])
            };
            let around = [[0.0, 0.0], [-1.0, -1.0], [1.0, -1.0], [-1.0, 1.0], [1.0, 1.0]];
            let colour = bilinear(frame.image.colour(), [u, v]);
            (
                [0, 1, 2].map(|channel| (colour[channel] * gain[channel] + 0.5) as u8),
                is_inside && !(has_mask && around.into_iter().any(is_masked)),
            )
        };
        let pixels: Vec<_> =
            (0..size.area()).into_par_iter().with_min_len(4096).map(source).collect();
        let at = |x: usize, y: usize| y * size.width + x;
        Self {
            camera,
            world_from_camera: frame.world_from_camera,
            colour: Image::from_fn(size, |x, y| pixels[at(x, y)].0),
            depth_m: Image::from_fn(size, |x, y| {
                f32::from(samples[at(x, y)].depth) * sampling.model.unit_m()
            }),
            is_usable: Image::from_fn(size, |x, y| pixels[at(x, y)].1),
        }
    }

    /// How sharp the usable part of a frame's colour is, and how large. It compares only views of one place.
    pub fn sharpness(frame: &PosedFrame) -> f32 {
        let (colour, size) = (frame.image.colour(), frame.image.size());
        let pixels = (0..size.height - 2)
            .step_by(2)
            .flat_map(|y| (0..size.width - 2).step_by(2).map(move |x| [x, y]));
        let usable = pixels.filter(|&[x, y]| {
            !frame.is_masked([x as f32 / size.width as f32, y as f32 / size.height as f32])
        });
        let green = |x: usize, y: usize| f32::from(colour[[x, y]][1]);
        // Motion blurs along one direction, so the worse of the two counts.
        let sums = usable.fold([0.0; 2], |[across, down], [x, y]| {
            [
                across + (green(x + 2, y) - green(x, y)).powi(2),
                down + (green(x, y + 2) - green(x, y)).powi(2),
            ]
        });
        sums[0].min(sums[1]) / size.area() as f32
    }
}

/// The border repeats outside the image.
pub(super) fn bilinear<T: Copy + Into<f32>>(image: &Image<[T; 3]>, [x, y]: [f32; 2]) -> [f32; 3] {
    let size = image.size();
    let (x, y) = (x.clamp(0.0, (size.width - 1) as f32), y.clamp(0.0, (size.height - 1) as f32));
    let (column, row) = ((x as usize).min(size.width - 2), (y as usize).min(size.height - 2));
    [0, 1, 2].map(|channel| {
        let [top, bottom] = [row, row + 1].map(|row| {
            let [left, right] =
                [column, column + 1].map(|column| -> f32 { image[[column, row]][channel].into() });
            left + (x - column as f32) * (right - left)
        });
        top + (y - row as f32) * (bottom - top)
    })
}

/// The sharpest of some frames, each with its pose and sharpness, of which no two are within `spacing_m`.
pub(crate) fn well_spread(frames: &[(Pose, f32)], spacing_m: f64) -> Vec<usize> {
    let mut order = Vec::from_iter(0..frames.len());
    sort_by_value(&mut order, |&at| -f64::from(frames[at].1));
    let mut chosen = Vec::<usize>::new();
    for index in order {
        if chosen
            .iter()
            .all(|&other| displacement_m(&frames[other].0.inv_mul(&frames[index].0)) >= spacing_m)
        {
            chosen.push(index);
        }
    }
    chosen.sort_unstable();
    chosen
}
