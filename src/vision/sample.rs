//! Reading an image between its pixels. Twin of `bilinear` in `sample.cuh`.

use crate::geometry::Size;

/// `value as i32` for what is not negative, and 0 for the rest. Unlike a cast, it is vectorised.
#[inline(always)]
pub(super) fn whole(value: f32) -> i32 {
    const LARGE: f32 = (1 << 30) as f32;
    let value = if value > 0.0 { value } else { 0.0 };
    // SAFETY: the comparisons leave it, NaN included, from 0 to `LARGE`.
    unsafe { (if value < LARGE { value } else { LARGE }).to_int_unchecked() }
}

/// One channel of at least 2x2 pixels, with `stride` values from a row to the next.
#[derive(Clone, Copy)]
pub(super) struct Plane<'a> {
    values: &'a [f32],
    stride: i32,
    /// The last column and row.
    last: [f32; 2],
}

impl<'a> Plane<'a> {
    #[inline(always)]
    pub fn new(values: &'a [f32], size: Size, stride: usize) -> Self {
        assert!(size.width >= 2 && size.height >= 2 && values.len() <= i32::MAX as usize);
        assert!(values.len() >= (size.height - 1) * stride + size.width);
        Self {
            values,
            stride: stride as i32,
            last: [size.width, size.height].map(|n| (n - 1) as f32),
        }
    }

    /// The border repeats outside the image.
    #[inline(always)]
    pub fn bilinear(&self, x: f32, y: f32) -> f32 {
        let split = |value: f32, last: f32| {
            let value = if value > 0.0 { value } else { 0.0 };
            let value = if value < last { value } else { last };
            let index = whole(value).min(last as i32 - 1);
            (index, value - index as f32)
        };
        let ((column, right), (row, down)) = (split(x, self.last[0]), split(y, self.last[1]));
        let at = row * self.stride + column;
        // SAFETY: the 2x2 patch lies in the image, which `new` checked to lie in the slice.
        // Without bounds checks, loops over this become vector gathers.
        let value = |offset: i32| unsafe { *self.values.get_unchecked((at + offset) as usize) };
        let top = value(0) + right * (value(1) - value(0));
        let bottom = value(self.stride) + right * (value(self.stride + 1) - value(self.stride));
        top + down * (bottom - top)
    }
}
