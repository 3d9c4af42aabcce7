//! Images in host memory.

use crate::geometry::Size;
use std::ops::{Index, IndexMut};

/// An image in row-major order from the top, without padding. It is indexed by `[x, y]`.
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

    /// All pixels, without a copy.
    pub fn into_pixels(self) -> Vec<P> {
        self.pixels
    }

    /// All pixels, mutably.
    pub fn pixels_mut(&mut self) -> &mut [P] {
        &mut self.pixels
    }
}

impl Image<[u8; 3]> {
    /// The luma of each pixel, by the weights of BT.601. A grey pixel keeps its value.
    pub fn to_grey(&self) -> Image<u8> {
        self.map(|pixel| {
            let [r, g, b] = pixel.map(u32::from);
            ((19595 * r + 38470 * g + 7471 * b + (1 << 15)) >> 16) as u8
        })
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
