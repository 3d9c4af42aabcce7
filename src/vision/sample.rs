//! Reading an image between its pixels. Twin of `bilinear` in `sample.cuh`.

use crate::geometry::Size;

/// One channel of at least 2x2 pixels, with `stride` values from a row to the next.
#[derive(Clone, Copy)]
pub(super) struct Plane<'a> {
    values: &'a [f32],
    stride: u32,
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
            stride: stride as u32,
            last: [size.width, size.height].map(|n| (n - 1) as f32),
        }
    }

    /// The border repeats outside the image.
    #[inline(always)]
    pub fn bilinear(&self, x: f32, y: f32) -> f32 {
        let split = |value: f32, last: f32| {
            let value = if value > 0.0 { value } else { 0.0 };
            let value = if value < last { value } else { last };
            let whole = if value < last { value.floor() } else { last - 1.0 };
            // SAFETY: the comparisons above leave it, NaN included, from 0 to `last - 1`.
            (unsafe { whole.to_int_unchecked::<i32>() } as u32, value - whole)
        };
        let ((column, right), (row, down)) = (split(x, self.last[0]), split(y, self.last[1]));
        let at = row * self.stride + column;
        // SAFETY: the 2x2 patch lies in the image, which `new` checked to lie in the slice.
        // Without bounds checks, loops over this become vector gathers.
        let value = |offset: u32| unsafe { *self.values.get_unchecked((at + offset) as usize) };
        let top = value(0) + right * (value(1) - value(0));
        let bottom = value(self.stride) + right * (value(self.stride + 1) - value(self.stride));
        top + down * (bottom - top)
    }
}
