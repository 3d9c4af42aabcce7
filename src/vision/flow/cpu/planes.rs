//! Planar images from which sixteen pixels of a row can be loaded at any offset.

use crate::geometry::Size;
use crate::util::parallel;
use crate::vision::simd::*;

/// Below this many pixels, a pass ends before a second thread has woken.
pub const MIN_THREADED_AREA: usize = 10_000;

/// Red, green and blue, from 0 to 255.
pub type Colour = Planes<3>;
/// The flow's u and v in pixels, and its confidence: 1 for a match, less where it was filled in.
pub type Field = Planes<3>;

/// An image of `N` channels with a replicated border.
///
/// A row stores its channels one after the other, each with a block of padding on either side.
pub struct Planes<const N: usize> {
    blocks: Vec<AlignedFloats>,
    /// The blocks of one channel of one row, with its padding.
    channel_len: usize,
    size: Size,
}

impl<const N: usize> Planes<N> {
    pub fn zeroed(size: Size) -> Self {
        let channel_len = size.width.div_ceil(LANES) + 2;
        Self { blocks: bytemuck::zeroed_vec(N * channel_len * size.height), channel_len, size }
    }

    #[inline(always)]
    pub fn size(&self) -> Size {
        self.size
    }

    /// One channel of the sixteen pixels from (x, y), which may lie outside the image.
    #[inline(always)]
    pub fn load<S: Simd>(&self, simd: S, channel: usize, x: isize, y: isize) -> Floats<S> {
        let last_x = ((self.channel_len - 1) * LANES) as isize;
        let last_y = self.size.height as isize - 1;
        assert!(channel < N && last_y >= 0);
        let x = (x + LANES as isize).max(0).min(last_x);
        let y = y.max(0).min(last_y);
        let start = (y as usize * N + channel) * self.channel_len * LANES + x as usize;
        // SAFETY: the row and the channel exist, and a channel has sixteen values from `last_x` on.
        let values = unsafe { &*self.blocks.as_ptr().cast::<f32>().add(start).cast() };
        Floats::load_array_ref(simd, values)
    }

    #[inline(always)]
    pub fn get(&self, x: usize, y: usize) -> [f32; N] {
        let values: &[f32] = bytemuck::cast_slice(&self.blocks);
        let mut pixel = [0.0; N];
        for (channel, value) in pixel.iter_mut().enumerate() {
            *value = values[((y * N + channel) * self.channel_len + 1) * LANES + x];
        }
        pixel
    }

    /// Sets each pixel to `pixel(x, y)`.
    pub fn fill_pixels(&mut self, pixel: impl Fn(usize, usize) -> [f32; N] + Sync) {
        self.for_rows(&|y, row| {
            for x in 0..row.width {
                row.set_pixel(x, pixel(x, y));
            }
        });
    }

    /// Calls `work` with the index of each row and its writer, on several threads if it pays.
    pub fn for_rows(&mut self, work: &(dyn Fn(usize, &mut RowWriter<'_, N>) + Sync)) {
        let rows = if self.size.area() < MIN_THREADED_AREA { self.size.height } else { 16 };
        self.for_bands(rows, |first, band| {
            for (y, mut row) in (first..).zip(band) {
                work(y, &mut row);
            }
        });
    }

    /// Splits the image into bands of `rows` rows, and calls `work` in parallel with the index of
    /// each band's first row and the band's writers.
    pub fn for_bands<'a>(
        &'a mut self,
        rows: usize,
        work: impl Fn(usize, &mut dyn Iterator<Item = RowWriter<'a, N>>) + Sync,
    ) {
        let stride = N * self.channel_len;
        let width = self.size.width;
        parallel::for_each(
            self.blocks.chunks_mut(rows * stride).enumerate(),
            1,
            |(band, blocks)| {
                let mut writers =
                    blocks.chunks_mut(stride).map(|blocks| RowWriter { blocks, width });
                work(band * rows, &mut writers);
            },
        );
    }
}

/// Sets the sixteen pixels from each (x, y) to an expression that gives a vector for each channel.
macro_rules! fill {
    ($planes:expr, |$simd:ident, $x:ident, $y:ident| $channels:expr) => {
        $planes.for_rows(&|y, row| {
            on_simd!($simd => for block in 0..row.width.div_ceil(LANES) {
                let ($x, $y) = ((block * LANES) as isize, y as isize);
                row.set_block(block, $channels);
            })
        })
    };
}
pub(super) use fill;

/// Writes one row, and replicates its border into the padding when it is dropped.
pub struct RowWriter<'a, const N: usize> {
    blocks: &'a mut [AlignedFloats],
    pub width: usize,
}

impl<const N: usize> RowWriter<'_, N> {
    #[inline(always)]
    pub fn set_block<S: Simd>(&mut self, block: usize, channels: [Floats<S>; N]) {
        let blocks = &mut *self.blocks;
        let channel_len = blocks.len() / N;
        for (channel, &vector) in channels.iter().enumerate() {
            blocks[channel * channel_len + 1 + block] = vector.into();
        }
    }

    #[inline(always)]
    pub fn set_pixel(&mut self, x: usize, pixel: [f32; N]) {
        let channel_len = self.blocks.len() / N;
        for (channel, &value) in pixel.iter().enumerate() {
            self.blocks[channel * channel_len + 1 + x / LANES].0[x % LANES] = value;
        }
    }
}

impl<const N: usize> Drop for RowWriter<'_, N> {
    fn drop(&mut self) {
        for channel in self.blocks.chunks_exact_mut(self.blocks.len() / N) {
            let values: &mut [f32] = bytemuck::cast_slice_mut(channel);
            let (first, last) = (values[LANES], values[LANES + self.width - 1]);
            values[..LANES].fill(first);
            values[LANES + self.width..].fill(last);
        }
    }
}
