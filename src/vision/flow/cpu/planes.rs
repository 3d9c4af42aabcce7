//! Images from which sixteen pixels of a row can be read at any small offset.

use crate::geometry::Size;
use crate::vision::device::vectorised;
use crate::vision::lanes::{LANES, Lanes};
use rayon::prelude::*;

/// Below this many pixels a pass is over before a second thread has woken.
pub const THREADED_AREA: usize = 10_000;

/// An image of `N` values a pixel, whose border repeats outwards.
///
/// A row holds a run for each value, with a block of padding on either side.
pub struct Planes<const N: usize> {
    blocks: Vec<Lanes>,
    /// The blocks of a run.
    run: usize,
    size: Size,
}

impl<const N: usize> Planes<N> {
    pub fn zeroed(size: Size) -> Self {
        let run = size.width.div_ceil(LANES) + 2;
        Self { blocks: bytemuck::zeroed_vec(N * run * size.height), run, size }
    }

    #[inline(always)]
    pub fn size(&self) -> Size {
        self.size
    }

    #[inline(always)]
    fn values(&self) -> &[f32] {
        bytemuck::cast_slice(&self.blocks)
    }

    /// Value `i` of the sixteen pixels from (x, y), either of which may lie outside.
    #[inline(always)]
    pub fn load(&self, i: usize, x: isize, y: isize) -> Lanes {
        let (last_x, last_y) = (((self.run - 1) * LANES) as isize, self.size.height as isize - 1);
        let (x, y) = ((x + LANES as isize).max(0).min(last_x), y.max(0).min(last_y));
        assert!(i < N && last_y >= 0);
        let start = (y as usize * N + i) * self.run * LANES + x as usize;
        // SAFETY: the row and the run exist, and sixteen values are left of the run at `last_x`.
        Lanes(unsafe { *self.blocks.as_ptr().cast::<f32>().add(start).cast() })
    }

    #[inline(always)]
    pub fn get(&self, x: usize, y: usize) -> [f32; N] {
        let mut pixel = [0.0; N];
        for (i, value) in pixel.iter_mut().enumerate() {
            *value = self.values()[((y * N + i) * self.run + 1) * LANES + x];
        }
        pixel
    }

    /// Sets the sixteen pixels from each (x, y) to `block(x, y)`, which must be `inline(always)`.
    pub fn fill(&mut self, block: impl Fn(isize, isize) -> [Lanes; N] + Sync) {
        self.for_rows(|y, row| fill_row(row, y as isize, &block));
    }

    /// Sets each pixel on its own.
    pub fn fill_pixels(&mut self, pixel: impl Fn(usize, usize) -> [f32; N] + Sync) {
        self.for_rows(|y, row| fill_row_by_pixel(row, y, &pixel));
    }

    fn for_rows(&mut self, work: impl Fn(usize, Row<'_, N>) + Sync) {
        let rows = if self.size.area() < THREADED_AREA { self.size.height } else { 16 };
        self.for_bands(rows, |first, band| (first..).zip(band).for_each(|(y, row)| work(y, row)));
    }

    /// Calls `work` with the first row's number and the rows of each band of `rows` rows.
    pub fn for_bands<'a>(
        &'a mut self,
        rows: usize,
        work: impl Fn(usize, &mut dyn Iterator<Item = Row<'a, N>>) + Sync,
    ) {
        let (stride, width) = (N * self.run, self.size.width);
        self.blocks.par_chunks_mut(rows * stride).enumerate().for_each(|(band, blocks)| {
            work(band * rows, &mut blocks.chunks_mut(stride).map(|blocks| Row { blocks, width }))
        });
    }
}

/// A row to write. Its padding is renewed when it is dropped.
pub struct Row<'a, const N: usize> {
    blocks: &'a mut [Lanes],
    width: usize,
}

impl<const N: usize> Row<'_, N> {
    #[inline(always)]
    pub fn set(&mut self, block: usize, values: [Lanes; N]) {
        let run = self.blocks.len() / N;
        for (i, value) in values.iter().enumerate() {
            self.blocks[i * run + 1 + block] = *value;
        }
    }
}

impl<const N: usize> Drop for Row<'_, N> {
    #[inline(always)]
    fn drop(&mut self) {
        for run in self.blocks.chunks_exact_mut(self.blocks.len() / N) {
            let values: &mut [f32] = bytemuck::cast_slice_mut(run);
            let (first, last) = (values[LANES], values[LANES + self.width - 1]);
            values[..LANES].fill(first);
            values[LANES + self.width..].fill(last);
        }
    }
}

vectorised! {
    fn fill_row<const N: usize, F: Fn(isize, isize) -> [Lanes; N]>(
        row: Row<N>,
        y: isize,
        block: &F,
    ) {
        let mut row = row;
        for index in 0..row.width.div_ceil(LANES) {
            // Keeps the compiler from vectorising across blocks, which gathers every value.
            let index = std::hint::black_box(index);
            row.set(index, block((index * LANES) as isize, y));
        }
    }

    fn fill_row_by_pixel<const N: usize, F: Fn(usize, usize) -> [f32; N]>(
        row: Row<N>,
        y: usize,
        pixel: &F,
    ) {
        let run = row.blocks.len() / N * LANES;
        let values: &mut [f32] = bytemuck::cast_slice_mut(row.blocks);
        for x in 0..row.width {
            for (i, value) in pixel(x, y).into_iter().enumerate() {
                values[i * run + LANES + x] = value;
            }
        }
    }
}

/// The columns of the sixteen pixels from `x`.
#[inline(always)]
pub fn columns(x: isize) -> Lanes {
    Lanes::from_fn(|lane| (x as i32 + lane as i32) as f32)
}
