//! Images in host memory.

use crate::geometry::Size;
use std::fmt;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

/// An image in row-major order from the top, without padding. It is indexed by `[x, y]`.
#[derive(Clone)]
pub struct Image<P> {
    size: Size,
    pixels: Vec<P>,
    /// A file that decodes to these very pixels, and saves encoding them. Any change of them drops it.
    file: Option<Arc<[u8]>>,
}

impl<P> Image<P> {
    fn new(size: Size, pixels: Vec<P>) -> Self {
        Self { size, pixels, file: None }
    }

    pub(super) fn decoded_from(self, file: &[u8]) -> Self {
        Self { file: Some(file.into()), ..self }
    }

    pub(super) fn file(&self) -> Option<&[u8]> {
        self.file.as_deref()
    }

    /// Wraps `pixels`, or returns `None` if there are not `size.area()` of them.
    pub fn from_pixels(size: Size, pixels: Vec<P>) -> Option<Self> {
        (size.width.checked_mul(size.height) == Some(pixels.len())).then(|| Self::new(size, pixels))
    }

    /// The image whose every pixel is `pixel`.
    pub fn filled(size: Size, pixel: P) -> Self
    where
        P: Clone,
    {
        Self::new(size, vec![pixel; size.area()])
    }

    /// The image whose pixel (x, y) is `pixel(x, y)`.
    pub fn from_fn(size: Size, mut pixel: impl FnMut(usize, usize) -> P) -> Self {
        let pixels = (0..size.area()).map(|i| pixel(i % size.width, i / size.width)).collect();
        Self::new(size, pixels)
    }

    /// The image with `convert` applied to each pixel.
    pub fn map<Q>(&self, convert: impl FnMut(&P) -> Q) -> Image<Q> {
        Image::new(self.size, self.pixels.iter().map(convert).collect())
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
        self.file = None;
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

impl<P: PartialEq> PartialEq for Image<P> {
    fn eq(&self, other: &Self) -> bool {
        self.size == other.size && self.pixels == other.pixels
    }
}

impl<P: fmt::Debug> fmt::Debug for Image<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Image").field("size", &self.size).field("pixels", &self.pixels).finish()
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
        let width = self.size.width;
        &mut self.pixels_mut()[y * width..][..width][x]
    }
}
