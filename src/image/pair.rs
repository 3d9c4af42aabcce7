//! Rectified stereo pairs.

use super::{Image, ImageError, ImageFault, read_colour, read_depth};
use std::path::Path;

/// The images of two rectified cameras that share a lens.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct StereoPair {
    /// The left camera's brightness. Depth lies on its pixels.
    pub left: Image<u8>,
    /// The right camera's brightness.
    pub right: Image<u8>,
    /// How far the right camera lies along the left one's x axis.
    pub baseline_m: f64,
}

impl StereoPair {
    /// The left and the right image of cameras that are `baseline_m` apart.
    pub fn new([left, right]: [Image<u8>; 2], baseline_m: f64) -> Self {
        Self { left, right, baseline_m }
    }
}

impl Image<[u8; 3]> {
    /// The brightness of each pixel, by the weights of BT.601. Grey stays as it is.
    pub fn to_grey(&self) -> Image<u8> {
        self.map(|pixel| {
            let [r, g, b] = pixel.map(u32::from);
            ((19595 * r + 38470 * g + 7471 * b + (1 << 15)) >> 16) as u8
        })
    }
}

/// Reads the brightness of two PNG or JPEG files.
///
/// Two 16-bit grey images are scaled alike, so that their brightest pixel fits a byte: a sensor's
/// 10 or 12 bits would otherwise be nearly black.
pub fn read_grey_pair(paths: [impl AsRef<Path>; 2]) -> Result<[Image<u8>; 2], ImageError> {
    let [left, right] = paths.each_ref().map(AsRef::as_ref);
    match read_depth(left).and_then(|left| Ok([left, read_depth(right)?])) {
        Ok(deep) => {
            let brightest = deep.iter().flat_map(Image::pixels).fold(0, |most, &v| v.max(most));
            let shift = (u16::BITS - brightest.leading_zeros()).saturating_sub(8);
            Ok(deep.map(|image| image.map(|&value| (value >> shift) as u8)))
        }
        Err(ImageError { fault: ImageFault::NotDepth(_), .. }) => {
            Ok([read_colour(left)?.to_grey(), read_colour(right)?.to_grey()])
        }
        Err(error) => Err(error),
    }
}
