//! Undistorts colour images for display, and unprojects their pixels into coloured points.

use crate::geometry::{Intrinsics, Size};
use crate::image::Image;
use crate::pipeline::inspect::{Pictures, Quantity};
use std::borrow::Cow;

/// A point in a camera's axes, in metres.
#[derive(Debug, Clone, Copy, PartialEq)]
#[expect(missing_docs, reason = "the fields are the name")]
pub struct ColouredPoint {
    pub point_m: [f32; 3],
    pub colour: [u8; 3],
}

/// The colour camera, with its distortion taken out.
#[derive(Debug, Clone)]
pub struct Lens {
    pinhole: Intrinsics,
    size: Size,
    /// For each undistorted pixel, its position in the captured image. `None` without distortion.
    source_pixels: Option<Image<[f32; 2]>>,
}

impl Lens {
    /// Prepares the undistortion of images of `size`.
    pub fn new(colour: &Intrinsics, size: Size) -> Self {
        let pinhole = Intrinsics::pinhole(colour.fx, colour.fy, colour.cx, colour.cy);
        let source_pixels = (!colour.is_pinhole()).then(|| {
            Image::from_fn(size, |x, y| {
                colour.project(pinhole.unproject([x as f64, y as f64])).map(|at| at as f32)
            })
        });
        Self { pinhole, size, source_pixels }
    }

    /// The camera of undistorted images.
    pub fn pinhole(&self) -> &Intrinsics {
        &self.pinhole
    }

    /// The size of the images.
    pub fn size(&self) -> Size {
        self.size
    }

    /// Returns the undistorted image, on which keypoints and fields lie. Unseen parts are black.
    pub fn undistort<'a>(&self, colour: &'a Image<[u8; 3]>) -> Cow<'a, Image<[u8; 3]>> {
        let Some(source_pixels) = &self.source_pixels else { return Cow::Borrowed(colour) };
        Cow::Owned(source_pixels.map(|&at| sample(colour, at)))
    }

    /// The point at `depth_m` behind a pixel of the undistorted image.
    pub fn unproject(&self, [x, y]: [f32; 2], depth_m: f32) -> [f32; 3] {
        let Intrinsics { fx, fy, cx, cy, .. } = self.pinhole;
        let ray = [(f64::from(x) - cx) / fx, (f64::from(y) - cy) / fy, 1.0];
        ray.map(|along| along as f32 * depth_m)
    }

    /// A frame's static points, on a grid of about `columns` across. `colour` is the captured image.
    pub fn cloud(
        &self,
        colour: &Image<[u8; 3]>,
        pictures: &Pictures,
        columns: usize,
    ) -> Vec<ColouredPoint> {
        let depth = pictures.field(Quantity::Depth);
        let moving = pictures.field(Quantity::Moving);
        let point = |[x, y]: [usize; 2]| {
            let pixel = [x as f32, y as f32];
            let [depth_m, ..] = depth?.under(pixel)?;
            let at =
                self.source_pixels.as_ref().map_or(pixel, |source_pixels| source_pixels[[x, y]]);
            (moving?.under(pixel)?[0] <= 0.5).then(|| ColouredPoint {
                point_m: self.unproject(pixel, depth_m),
                colour: sample(colour, at),
            })
        };
        let step = (self.size.width / columns.max(1)).max(1);
        let along = |side: usize| (0..side).step_by(step);
        let pixels =
            along(self.size.height).flat_map(|y| along(self.size.width).map(move |x| [x, y]));
        pixels.filter_map(point).collect()
    }
}

/// Samples bilinearly in fixed point, and returns black outside the image.
fn sample(image: &Image<[u8; 3]>, [x, y]: [f32; 2]) -> [u8; 3] {
    let Size { width, height } = image.size();
    if !(x >= 0.0 && y >= 0.0 && x <= width as f32 - 1.0 && y <= height as f32 - 1.0) {
        return [0; 3];
    }
    let [x, y] = [x, y].map(|at| (at * 16.0) as usize);
    let (left, top) = (x / 16, y / 16);
    let (across, down) = (x % 16, y % 16);
    let (right, bottom) = ((left + 1).min(width - 1), (top + 1).min(height - 1));
    let corners = [[left, top], [right, top], [left, bottom], [right, bottom]].map(|at| image[at]);
    [0, 1, 2].map(|channel| {
        let [a, b, c, d] = corners.map(|corner| usize::from(corner[channel]));
        let (upper, lower) = (a * (16 - across) + b * across, c * (16 - across) + d * across);
        ((upper * (16 - down) + lower * down) / 256) as u8
    })
}
