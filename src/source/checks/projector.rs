//! Recognises a projector's dots in an infrared image.

use crate::geometry::Size;
use crate::image::Image;

/// A circle of radius 3 around (3, 3), which is clear of a dot at its centre.
const RING: [[usize; 2]; 8] = [[0, 3], [6, 3], [3, 0], [3, 6], [1, 1], [1, 5], [5, 1], [5, 5]];
const MIN_CONTRAST: u8 = 6;
/// Dots cover at least this share of the image.
const MIN_DOT_SHARE: f64 = 0.005;
/// Natural texture has about as many dark spots as bright ones.
const MIN_BRIGHT_TO_DARK: usize = 5;

pub fn shows_projector_dots(grey: &Image<u8>) -> bool {
    let Size { width, height } = grey.size();
    let mut bright = 0;
    let mut dark = 0;
    for y in 0..height.saturating_sub(6) {
        for x in 0..width.saturating_sub(6) {
            let centre = grey[[x + 3, y + 3]];
            let ring = RING.map(|[dx, dy]| grey[[x + dx, y + dy]]);
            bright += usize::from(ring.iter().all(|&v| centre.saturating_sub(v) > MIN_CONTRAST));
            dark += usize::from(ring.iter().all(|&v| v.saturating_sub(centre) > MIN_CONTRAST));
        }
    }
    bright as f64 > MIN_DOT_SHARE * grey.size().area() as f64 && bright > MIN_BRIGHT_TO_DARK * dark
}
