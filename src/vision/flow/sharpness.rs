//! Making a sharp frame comparable with a blurred one.

use crate::geometry::Size;
use crate::image::Image;

/// Two images are equally sharp if their sums of squared gradients are within this ratio.
const MAX_ENERGY_RATIO: f32 = 1.2;
/// The sharper image is blurred at most this often, with a sigma of one pixel each time.
const MAX_BLURS: usize = 12;

/// Blurs the sharper image until it is about as smooth as the other, so that their census agrees.
pub(crate) fn equally_sharp(mut images: [Image<f32>; 2]) -> [Image<f32>; 2] {
    let energies = images.each_ref().map(gradient_energy);
    let sharper = usize::from(energies[1] > energies[0]);
    for _ in 0..MAX_BLURS {
        if gradient_energy(&images[sharper]) <= MAX_ENERGY_RATIO * energies[1 - sharper] {
            break;
        }
        images[sharper] = blur_and_transpose(&blur_and_transpose(&images[sharper]));
    }
    images
}

fn gradient_energy(image: &Image<f32>) -> f32 {
    let pixels = image.pixels();
    let width = image.size().width;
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
