//! Images in host memory.

use super::StereoPair;
use crate::geometry::{Calibration, Size, Stamp};
use std::ops::{Index, IndexMut};

/// Pixels by rows from the top, without padding. Indexed by `[x, y]`.
#[derive(Debug, Clone, PartialEq)]
pub struct Image<P> {
    size: Size,
    pixels: Vec<P>,
}

impl<P> Image<P> {
    /// Wraps `pixels`, or returns `None` if there are not `size.area()` of them.
    pub fn from_pixels(size: Size, pixels: Vec<P>) -> Option<Self> {
        (size.width.checked_mul(size.height) == Some(pixels.len())).then_some(Self { size, pixels })
    }

    /// The image whose every pixel is `pixel`.
    pub fn filled(size: Size, pixel: P) -> Self
    where
        P: Clone,
    {
        Self { size, pixels: vec![pixel; size.area()] }
    }

    /// The image whose pixel (x, y) is `pixel(x, y)`.
    pub fn from_fn(size: Size, mut pixel: impl FnMut(usize, usize) -> P) -> Self {
        let pixels = (0..size.area()).map(|i| pixel(i % size.width, i / size.width)).collect();
        Self { size, pixels }
    }

    /// The image with `convert` applied to each pixel.
    pub fn map<Q>(&self, convert: impl FnMut(&P) -> Q) -> Image<Q> {
        Image { size: self.size, pixels: self.pixels.iter().map(convert).collect() }
    }

    /// Width and height.
    pub fn size(&self) -> Size {
        self.size
    }

    /// All pixels.
    pub fn pixels(&self) -> &[P] {
        &self.pixels
    }

    /// All pixels, to change.
    pub fn pixels_mut(&mut self) -> &mut [P] {
        &mut self.pixels
    }
}

impl<P> Index<[usize; 2]> for Image<P> {
    type Output = P;

    fn index(&self, [x, y]: [usize; 2]) -> &P {
        &self.pixels[y * self.size.width..][..self.size.width][x]
    }
}

impl<P> IndexMut<[usize; 2]> for Image<P> {
    fn index_mut(&mut self, [x, y]: [usize; 2]) -> &mut P {
        &mut self.pixels[y * self.size.width..][..self.size.width][x]
    }
}

/// Colour and depth images that differ in size.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("colour is {colour} but depth is {depth}; both must have one size")]
#[non_exhaustive]
pub struct SizeMismatch {
    /// The size of the colour image.
    pub colour: Size,
    /// The size of the depth image.
    pub depth: Size,
}

/// One moment of an RGB-D camera, as the sensor gave it.
#[derive(Debug, Clone, PartialEq)]
pub struct RgbdImage {
    colour: Image<[u8; 3]>,
    depth: Image<u16>,
    pair: Option<StereoPair>,
    depth_delay_ns: i64,
}

impl RgbdImage {
    /// Pairs RGB with raw depth, in which 0 and 65535 mean missing.
    pub fn new(colour: Image<[u8; 3]>, depth: Image<u16>) -> Result<Self, SizeMismatch> {
        if colour.size != depth.size {
            return Err(SizeMismatch { colour: colour.size, depth: depth.size });
        }
        Ok(Self::unregistered(colour, depth))
    }

    /// Pairs images of any sizes. The calibration must then give the depth camera and its size.
    pub fn unregistered(colour: Image<[u8; 3]>, depth: Image<u16>) -> Self {
        Self { colour, depth, pair: None, depth_delay_ns: 0 }
    }

    /// A frame whose depth is all missing until it is found from `pair`, as the pipeline does.
    pub fn stereo(colour: Image<[u8; 3]>, pair: StereoPair) -> Self {
        Self {
            colour,
            depth: Image::filled(pair.left.size, 0),
            pair: Some(pair),
            depth_delay_ns: 0,
        }
    }

    /// The pair from which depth is yet to be found.
    pub fn pair(&self) -> Option<&StereoPair> {
        self.pair.as_ref()
    }

    /// The same colour with this depth, and no pair.
    pub(crate) fn with_depth(self, depth: Image<u16>) -> Self {
        Self { depth, pair: None, ..self }
    }

    /// The same, with depth taken this long after colour. A time that is not finite counts as none.
    pub fn with_depth_delay_s(self, delay_s: f64) -> Self {
        let delay_s = if delay_s.is_finite() { delay_s } else { 0.0 };
        Self { depth_delay_ns: (delay_s * 1e9).round() as i64, ..self }
    }

    /// How much later depth was taken than colour, by their stamps.
    pub fn depth_delay_s(&self) -> f64 {
        self.depth_delay_ns as f64 * 1e-9
    }

    /// When depth was taken, if colour was at `colour`.
    pub fn depth_stamp(&self, colour: Stamp) -> Stamp {
        Stamp::from_nanos(colour.nanos.saturating_add(self.depth_delay_ns))
    }

    /// The size of the colour image.
    pub fn size(&self) -> Size {
        self.colour.size
    }

    /// Says what is wrong, unless colour is of `size` and depth of the size that goes with it.
    pub(crate) fn check_sizes(&self, size: Size, calibration: &Calibration) -> Result<(), String> {
        let sizes = [
            ("colour", self.colour.size, size),
            ("depth", self.depth.size, calibration.depth_size(size)),
            (
                "the right image",
                self.pair().map_or(self.depth.size, |p| p.right.size),
                self.depth.size,
            ),
        ];
        match sizes.into_iter().find(|(_, found, expected)| found != expected) {
            Some((part, found, expected)) => {
                Err(format!("{part} is {found} where {expected} is expected"))
            }
            None => Ok(()),
        }
    }

    /// Red, green and blue.
    pub fn colour(&self) -> &Image<[u8; 3]> {
        &self.colour
    }

    /// Depth in the calibration's units.
    pub fn depth(&self) -> &Image<u16> {
        &self.depth
    }
}
