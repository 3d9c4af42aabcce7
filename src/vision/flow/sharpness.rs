//! Making a sharp frame comparable with a blurred one.

use crate::geometry::Size;
use crate::image::Image;

/// An image is the sharper one if its squared slopes are this many times the other's.
const SHARPER: f32 = 1.2;
/// It is blurred at most this often, by a standard deviation of one pixel each time.
const MOST_BLURS: usize = 12;

/// Blurs the sharper image until it is about as smooth as the other: their census would differ.
pub(crate) fn equally_sharp(mut images: [Image<f32>; 2]) -> [Image<f32>; 2] {
    let energies = images.each_ref().map(slope_energy);
    let sharper = usize::from(energies[1] > energies[0]);
    for _ in 0..MOST_BLURS {
        if slope_energy(&images[sharper]) <= SHARPER * energies[1 - sharper] {
            break;
        }
        images[sharper] = blur_and_transpose(&blur_and_transpose(&images[sharper]));
    }
    images
}

fn slope_energy(image: &Image<f32>) -> f32 {
    let (pixels, width) = (image.pixels(), image.size().width);
    let squared = |at: usize, step: usize| (pixels[at + step] - pixels[at]).powi(2);
    let rows = (0..pixels.len() - width).step_by(width);
    rows.flat_map(|first| first..first + width - 1)
        .map(|at| squared(at, 1) + squared(at, width))
        .sum()
}

fn blur_and_transpose(image: &Image<f32>) -> Image<f32> {
    let Size { width, height } = image.size();
    let mut out = Image::filled(Size::new(height, width), 0.0);
    for (y, row) in image.pixels().chunks_exact(width).enumerate() {
        for x in 0..width {
            let pair = |by: usize| row[x.saturating_sub(by)] + row[(x + by).min(width - 1)];
            out[[y, x]] = 0.0625 * pair(2) + 0.25 * pair(1) + 0.375 * row[x];
        }
    }
    out
}
