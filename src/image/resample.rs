//! Resamples images on the host, for sources that rectify or whose lens changes.

use super::Image;
use crate::geometry::{Intrinsics, Size};

/// Neighbouring depths are interpolated if they differ by less than this share.
const SAME_SURFACE_SHARE: f32 = 0.05;
/// A lens that moves no pixel by this much is the same lens.
const NEGLIGIBLE_PX: f64 = 0.05;

/// The four pixels around a position, clamped to the image, each with its bilinear weight.
fn corners(size: Size, [x, y]: [f32; 2]) -> [([usize; 2], f32); 4] {
    let along = |at: f32, side: usize| {
        let at = at.max(0.0).min((side - 1) as f32);
        let low = at as usize;
        let share = at - low as f32;
        [(low, 1.0 - share), ((low + 1).min(side - 1), share)]
    };
    let [left, right] = along(x, size.width);
    let [top, bottom] = along(y, size.height);
    [(left, top), (right, top), (left, bottom), (right, bottom)]
        .map(|((x, across), (y, down))| ([x, y], across * down))
}

/// The image whose pixel (x, y) is that of `image` at `source(x, y)`, interpolated bilinearly.
pub(crate) fn resample<const CHANNELS: usize>(
    image: &Image<[u8; CHANNELS]>,
    source: impl Fn(usize, usize) -> [f32; 2],
) -> Image<[u8; CHANNELS]> {
    Image::from_fn(image.size(), |x, y| {
        let mut sums = [0.5; CHANNELS];
        for (pixel, weight) in corners(image.size(), source(x, y)) {
            for (sum, level) in sums.iter_mut().zip(image[pixel]) {
                *sum += weight * f32::from(level);
            }
        }
        sums.map(|sum| sum as u8)
    })
}

/// Takes the pixels of one lens to those of another that differs in focal length and principal
/// point alone, as a lens does when it is focused or stabilised.
#[derive(Clone, Copy)]
pub(super) struct LensChange {
    scale: [f32; 2],
    shift: [f32; 2],
}

impl LensChange {
    /// Returns `None` if the change is negligible in an image of `size`.
    pub fn new(actual: &Intrinsics, wanted: &Intrinsics, size: Size) -> Option<Self> {
        let scale = [actual.fx / wanted.fx, actual.fy / wanted.fy];
        let shift = [actual.cx - scale[0] * wanted.cx, actual.cy - scale[1] * wanted.cy];
        let is_moved = |axis: usize, side: usize| {
            let at_far_edge = shift[axis] + (scale[axis] - 1.0) * side as f64;
            shift[axis].abs().max(at_far_edge.abs()) > NEGLIGIBLE_PX
        };
        let change = Self { scale: scale.map(|v| v as f32), shift: shift.map(|v| v as f32) };
        (is_moved(0, size.width) || is_moved(1, size.height)).then_some(change)
    }

    fn source(self, x: usize, y: usize) -> [f32; 2] {
        [self.scale[0] * x as f32 + self.shift[0], self.scale[1] * y as f32 + self.shift[1]]
    }

    pub fn colour(self, image: &Image<[u8; 3]>) -> Image<[u8; 3]> {
        resample(image, |x, y| self.source(x, y))
    }

    /// Each pixel takes its nearest one's value, or zero outside the image.
    pub fn nearest<P: Copy + Default>(self, image: &Image<P>) -> Image<P> {
        let Size { width, height } = image.size();
        Image::from_fn(image.size(), |x, y| {
            let [u, v] = self.source(x, y).map(|at| at + 0.5);
            let is_inside = (0.0..width as f32).contains(&u) && (0.0..height as f32).contains(&v);
            if is_inside { image[[u as usize, v as usize]] } else { P::default() }
        })
    }

    /// Interpolates within a surface, and takes the nearest pixel at an edge or a hole.
    pub fn depth(self, depth: &Image<u16>) -> Image<u16> {
        let nearest = self.nearest(depth);
        Image::from_fn(depth.size(), |x, y| {
            let own = f32::from(nearest[[x, y]]);
            let around = corners(depth.size(), self.source(x, y))
                .map(|(pixel, weight)| (f32::from(depth[pixel]), weight));
            if around.iter().all(|(other, _)| (other - own).abs() < SAME_SURFACE_SHARE * own) {
                around.iter().map(|(other, weight)| other * weight).sum::<f32>().round() as u16
            } else {
                nearest[[x, y]]
            }
        })
    }
}
