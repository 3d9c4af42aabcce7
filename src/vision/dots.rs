//! A projector's dots in an infrared image: recognising them, and taking them out.
//!
//! They travel with the camera, so to keypoints and to intensity they say that it is at rest.

use crate::geometry::Size;
use crate::image::Image;

/// A circle of radius 3 around (3, 3), which is clear of a dot at its centre.
const RING: [[usize; 2]; 8] = [[0, 3], [6, 3], [3, 0], [3, 6], [1, 1], [1, 5], [5, 1], [5, 5]];
const MIN_CONTRAST: u8 = 6;
/// Natural texture has under this many bright spots for each dark one.
const BRIGHT_PER_DARK: f64 = 2.0;
/// Dots are the bright spots beyond that. They cover this share of the image, or a quarter of it once
/// they have been seen.
const MIN_DOT_SHARE: f64 = 0.004;
/// About this many rows are looked at.
const SAMPLED_ROWS: usize = 48;
/// From anywhere, an unlit pixel is at most this far along each axis.
const REACH: usize = 3;

/// Whether an image is grey, and strewn with small bright spots.
pub(crate) fn shows_projector_dots(image: &Image<[u8; 3]>, were_seen: bool) -> bool {
    let Size { width, height } = image.size();
    let (mut bright, mut dark, mut sampled) = (0, 0, 0);
    for y in (0..height.saturating_sub(6)).step_by(height.div_ceil(SAMPLED_ROWS).max(1)) {
        for x in 0..width.saturating_sub(6) {
            let [centre, green, blue] = image[[x + 3, y + 3]];
            if centre != green || centre != blue {
                return false;
            }
            let ring = RING.map(|[dx, dy]| image[[x + dx, y + dy]][0]);
            bright += usize::from(ring.iter().all(|&v| centre.saturating_sub(v) > MIN_CONTRAST));
            dark += usize::from(ring.iter().all(|&v| v.saturating_sub(centre) > MIN_CONTRAST));
            sampled += 1;
        }
    }
    let share = if were_seen { 0.25 * MIN_DOT_SHARE } else { MIN_DOT_SHARE };
    bright as f64 - BRIGHT_PER_DARK * dark as f64 > share * f64::from(sampled)
}

/// A grey image as it is between the dots. They only add light, so each pixel takes the darkest
/// value near it.
pub(crate) fn without_dots(image: &Image<[u8; 3]>) -> Image<[u8; 3]> {
    let Size { width, height } = image.size();
    let grey = image.map(|pixel| pixel[0]);
    let row = |y: usize| &grey.pixels()[y * width..][..width];
    let keep_darker = |kept: &mut [u8], other: &[u8]| {
        kept.iter_mut().zip(other).for_each(|(kept, &other)| *kept = other.min(*kept));
    };
    let mut clean = image.clone();
    for (y, out) in clean.pixels_mut().chunks_mut(width).enumerate() {
        let mut down = row(y).to_vec();
        for other in y.saturating_sub(REACH)..height.min(y + REACH + 1) {
            keep_darker(&mut down, row(other));
        }
        let mut across = down.clone();
        for shift in 1..=REACH.min(width - 1) {
            keep_darker(&mut across, &down[shift..]);
            keep_darker(&mut across[shift..], &down);
        }
        out.iter_mut().zip(across).for_each(|(out, darkest)| *out = [darkest; 3]);
    }
    clean
}
