//! Gathering sixteen records of an array into vectors.
//!
//! Each record is one plain load of all its fields, which are then transposed. That is several
//! times as fast as a gather instruction for each field.

use super::vector::{
    Constructors, Floats, Ints, LANES, clamp, columns, prefetch, to_float, truncate, widened,
};
use crate::geometry::Size;
use fearless_simd::prelude::*;
use fearless_simd::{f32x4, f32x8, f64x2};

/// Sixteen offsets into an array, at each of which `N` values can be read.
struct Offsets<'a, T, const N: usize> {
    values: &'a [T],
    starts: [u32; LANES],
}

impl<'a, T: Copy, const N: usize> Offsets<'a, T, N> {
    /// A start that is out of range becomes the last one, so an unused lane may hold anything.
    #[inline(always)]
    fn new<S: Simd>(values: &'a [T], starts: Ints<S>) -> Self {
        let last = values.len().checked_sub(N).expect("an image has at least one record");
        Self { values, starts: starts.cast_unsigned().min(last as u32).to_array() }
    }

    #[inline(always)]
    fn at(&self, lane: usize) -> [T; N] {
        // SAFETY: `new` left room for `N` values after each start. The volatile read is of a valid
        // reference. It forces a load, which is faster than extracting the lane from a register.
        unsafe {
            let start = std::ptr::read_volatile(&self.starts[lane]);
            self.values.as_ptr().add(start as usize).cast::<[T; N]>().read()
        }
    }
}

/// Loads the `N` values from each of `starts`, as a vector for each of the `N`.
#[inline(always)]
pub(crate) fn gather<S: Simd, const N: usize>(values: &[f32], starts: Ints<S>) -> [Floats<S>; N] {
    const { assert!(matches!(N, 1 | 2 | 4 | 8)) };
    let simd = starts.simd;
    let offsets = Offsets::<f32, N>::new(values, starts);
    let mut vectors = [simd.floats(0.0); N];
    for (index, vector) in vectors.iter_mut().enumerate() {
        let first = index * LANES / N;
        *vector = if N == 8 {
            f32x8::from_slice(simd, &offsets.at(first))
                .combine(f32x8::from_slice(simd, &offsets.at(first + 1)))
        } else {
            let low =
                quarter(simd, &offsets, first).combine(quarter(simd, &offsets, first + 4 / N));
            let high = quarter(simd, &offsets, first + 8 / N);
            low.combine(high.combine(quarter(simd, &offsets, first + 12 / N)))
        };
    }
    columns(vectors)
}

/// Loads four values: the records of `4 / N` lanes from `first` on.
#[inline(always)]
fn quarter<S: Simd, const N: usize>(
    simd: S,
    offsets: &Offsets<'_, f32, N>,
    first: usize,
) -> f32x4<S> {
    let one = |lane: usize| offsets.at(first + lane);
    match N {
        1 => f32x4::load_array(simd, [one(0)[0], one(1)[0], one(2)[0], one(3)[0]]),
        2 => {
            let both = |lane| bytemuck::pod_read_unaligned(bytemuck::cast_slice(&one(lane)));
            f64x2::load_array(simd, [both(0), both(1)]).bitcast()
        }
        _ => f32x4::from_slice(simd, &one(0)),
    }
}

/// The value at each of `indices`.
#[inline(always)]
pub(crate) fn gather_bytes<S: Simd>(values: &[i8], indices: Ints<S>) -> Ints<S> {
    let offsets = Offsets::<i8, 1>::new(values, indices);
    let mut found = [0; LANES];
    for (lane, found) in found.iter_mut().enumerate() {
        *found = offsets.at(lane)[0];
    }
    widened(indices.simd, found)
}

/// Prefetches the values at the first and the last of `indices`, unless those are out of range.
#[inline(always)]
pub(crate) fn prefetch_ends<S: Simd, T>(values: &[T], indices: Ints<S>) {
    for lane in [0, LANES - 1] {
        if let Some(value) = values.get(indices[lane] as usize) {
            prefetch(value);
        }
    }
}

/// One channel of at least 2x2 pixels, with `stride` values from a row to the next.
#[derive(Clone, Copy)]
pub(crate) struct Plane<'a> {
    pub values: &'a [f32],
    pub size: Size,
    pub stride: usize,
}

impl Plane<'_> {
    /// Prefetches the pixels of a rectangle, given two opposite corners.
    #[inline(always)]
    pub fn prefetch(&self, [left, top]: [f32; 2], [right, bottom]: [f32; 2]) {
        let (left, right) = (left as usize, (right as usize).min(self.size.width - 1));
        for row in top as usize..(bottom as usize + 1).min(self.size.height) {
            for line in left / LANES..right / LANES + 1 {
                prefetch(&self.values[row * self.stride + line * LANES]);
            }
        }
    }

    /// Samples with a replicated border. Twin of `bilinear` in `sample.cuh`.
    #[inline(always)]
    pub fn bilinear<S: Simd>(&self, x: Floats<S>, y: Floats<S>) -> Floats<S> {
        let (column, right) = split(x, self.size.width);
        let (row, down) = split(y, self.size.height);
        let at = row * self.stride as i32 + column;
        let [top_left, top_right] = gather(self.values, at);
        let [bottom_left, bottom_right] = gather(&self.values[self.stride..], at);
        let top = top_left + right * (top_right - top_left);
        let bottom = bottom_left + right * (bottom_right - bottom_left);
        top + down * (bottom - top)
    }
}

/// Splits a position into a pixel index, which is never the last of `len`, and a fraction.
#[inline(always)]
fn split<S: Simd>(position: Floats<S>, len: usize) -> (Ints<S>, Floats<S>) {
    let position = clamp(position, 0.0, (len - 1) as f32);
    let index = truncate(position).min(len as i32 - 2);
    (index, position - to_float(index))
}
