//! Images stored so that sixteen pixels of a row can be worked on at once.

use crate::geometry::Size;
use crate::util::parallel;
use crate::vision::simd::{AlignedFloats, Floats, LANES, Simd};
use std::ops::Range;
use std::slice::ChunksMut;

/// From this size on threads pay for a pass over the pixels.
const MIN_SHARED_PIXELS: usize = 10_000;

/// `N` channels of each of sixteen pixels.
pub type Block<const N: usize> = [AlignedFloats; N];

/// An image of `N` channels, with a border of zero blocks.
#[derive(Clone)]
pub struct Grid<const N: usize> {
    blocks: Vec<Block<N>>,
    stride: usize,
    size: Size,
}

impl<const N: usize> Grid<N> {
    pub fn zeroed(size: Size) -> Self {
        let stride = size.width.div_ceil(LANES) + 1;
        Self {
            blocks: vec![[AlignedFloats::ZERO; N]; stride * (size.height + 2) + 2],
            stride,
            size,
        }
    }

    pub fn size(&self) -> Size {
        self.size
    }

    pub fn clear(&mut self) {
        self.blocks.fill([AlignedFloats::ZERO; N]);
    }

    /// The blocks of row `y + dy`, shifted by `dx` blocks. Both may be -1, 0 or 1.
    #[inline(always)]
    pub fn near(&self, y: usize, [dx, dy]: [isize; 2]) -> &[Block<N>] {
        let start = ((y + 1) * self.stride + 1).wrapping_add_signed(dy * self.stride as isize + dx);
        &self.blocks[start..][..self.stride - 1]
    }

    #[inline(always)]
    pub fn row(&self, y: usize) -> &[Block<N>] {
        self.near(y, [0, 0])
    }

    #[inline(always)]
    pub fn row_mut(&mut self, y: usize) -> &mut [Block<N>] {
        &mut self.blocks[(y + 1) * self.stride + 1..][..self.stride - 1]
    }

    #[inline(always)]
    pub fn get(&self, x: usize, y: usize) -> [f32; N] {
        let block = &self.blocks[(y + 1) * self.stride + 1 + x / LANES];
        std::array::from_fn(|i| block[i].0[x % LANES])
    }

    /// The memory of these rows, with the border between them.
    pub fn rows(&self, rows: Range<usize>) -> &[Block<N>] {
        &self.blocks[(rows.start + 1) * self.stride + 1..][..rows.len() * self.stride]
    }

    /// The same of each `height` rows in turn.
    pub fn bands_mut(&mut self, height: usize) -> ChunksMut<'_, Block<N>> {
        let all = &mut self.blocks[self.stride + 1..][..self.stride * self.size.height];
        all.chunks_mut(height * self.stride)
    }

    /// Copies these `rows` of an image of the same width to its top.
    pub fn copy_rows_of(&mut self, other: &Self, rows: Range<usize>) {
        let rows = other.rows(rows);
        self.blocks[self.stride + 1..][..rows.len()].copy_from_slice(rows);
    }

    /// Calls `work` with the index and the blocks of each row, on several threads if it pays.
    pub fn for_rows(&mut self, work: impl Fn(usize, &mut [Block<N>]) + Sync) {
        let (stride, size) = (self.stride, self.size);
        let rows = &mut self.blocks[stride + 1..][..stride * size.height];
        for_rows(rows, stride, size, |y, row| work(y, &mut row[..stride - 1]));
    }
}

/// Calls `work` with each row of an image of `size`, on several threads if it pays.
pub fn for_rows<T: Send>(
    rows: &mut [T],
    stride: usize,
    size: Size,
    work: impl Fn(usize, &mut [T]) + Sync,
) {
    if size.area() < MIN_SHARED_PIXELS {
        rows.chunks_mut(stride).enumerate().for_each(|(y, row)| work(y, row));
    } else {
        parallel::for_each(rows.chunks_mut(stride).enumerate(), 16, |(y, row)| work(y, row));
    }
}

/// Writes pixel `x` of a row.
#[inline(always)]
pub fn set<const N: usize>(row: &mut [Block<N>], x: usize, values: [f32; N]) {
    for (channel, value) in row[x / LANES].iter_mut().zip(values) {
        channel.0[x % LANES] = value;
    }
}

/// Writes sixteen pixels.
#[inline(always)]
pub fn put<S: Simd, const N: usize>(values: [Floats<S>; N], out: &mut Block<N>) {
    for (out, &value) in out.iter_mut().zip(&values) {
        *out = value.into();
    }
}
