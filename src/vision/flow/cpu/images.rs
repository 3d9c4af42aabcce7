//! The colour pyramid, and the patch descriptors that PatchMatch compares.

use super::planes::{Colour, MIN_THREADED_AREA, Planes, fill};
use crate::geometry::Size;
use crate::image::Image;
use crate::util::parallel;
use crate::vision::flow::plan::{PATCH_CENTRE, PATCH_SIDE};
use crate::vision::simd::*;

/// The 8x8 samples of red, green, blue and census.
pub type Patch<'a> = [&'a [u8; PATCH_SIDE * PATCH_SIDE]; 4];

pub fn load(image: &Image<[u8; 3]>, colour: &mut Colour) {
    let width = image.size().width;
    fill!(colour, |simd, x, y| {
        let row = &image.pixels()[y as usize * width..][x as usize..width];
        first_or!(let pixels: &[_; LANES] = row, [0; 3]);
        let mut channels = [simd.floats(0.0); 3];
        for (i, channel) in channels.iter_mut().enumerate() {
            for lane in 0..LANES {
                channel[lane] = pixels[lane][i].into();
            }
        }
        channels
    });
}

/// Blurs by (1 6 1) / 8 along both axes. For whole values that is exact in any order.
pub fn soften(sharp: &Colour, soft: &mut Colour) {
    fill!(soft, |simd, x, y| {
        let mut channels = [simd.floats(0.0); 3];
        for (i, channel) in channels.iter_mut().enumerate() {
            for dy in -1..2 {
                let sides = sharp.load(simd, i, x - 1, y + dy) + sharp.load(simd, i, x + 1, y + dy);
                let row = sides + sharp.load(simd, i, x, y + dy) * 6.0;
                *channel += row * if dy == 0 { 6.0 / 64.0 } else { 1.0 / 64.0 };
            }
        }
        channels
    });
}

#[inline(always)]
pub fn luma<S: Simd>(simd: S, colour: &Colour, x: isize, y: isize) -> Floats<S> {
    colour.load(simd, 0, x, y) * 0.3
        + colour.load(simd, 1, x, y) * 0.6
        + colour.load(simd, 2, x, y) * 0.1
}

#[inline(always)]
fn binomial<S: Simd>(v: &[Floats<S>; 5]) -> Floats<S> {
    (v[0] + v[4]) * 0.0625 + (v[1] + v[3]) * 0.25 + v[2] * 0.375
}

#[inline(always)]
fn blurred<S: Simd>(simd: S, fine: &Colour, channel: usize, x: isize, y: isize) -> Floats<S> {
    let mut rows = [simd.floats(0.0); 5];
    for (row, y) in rows.iter_mut().zip(y - 2..) {
        let mut taps = [simd.floats(0.0); 5];
        for (tap, x) in taps.iter_mut().zip(x - 2..) {
            *tap = fine.load(simd, channel, x, y);
        }
        *row = binomial(&taps);
    }
    binomial(&rows)
}

/// Blurs, and keeps the even pixels, so that positions and flows halve exactly at any image size.
pub fn halve(fine: &Colour, coarse: &mut Colour) {
    fill!(coarse, |simd, x, y| {
        let mut channels = [simd.floats(0.0); 3];
        for (i, channel) in channels.iter_mut().enumerate() {
            let left = blurred(simd, fine, i, 2 * x, 2 * y);
            let right = blurred(simd, fine, i, 2 * x + LANES as isize, 2 * y);
            *channel = left.unzip_low(right);
        }
        channels
    });
}

/// The Catmull-Rom weights of four pixels, for a position that is `t` past the second.
#[inline(always)]
pub fn cubic_weights<S: Simd>(t: Floats<S>) -> [Floats<S>; 4] {
    [
        ((t * -0.5 + 1.0) * t - 0.5) * t,
        (t * 1.5 - 2.5) * t * t + 1.0,
        ((t * -1.5 + 2.0) * t + 0.5) * t,
        (t * 0.5 - 0.5) * t * t,
    ]
}

/// Bicubic upsampling, with the pixels of `coarse` at the even positions of `fine`.
pub fn double(coarse: &Colour, fine: &mut Colour) {
    fill!(fine, |simd, x, y| {
        let across = [cubic_weights(simd.floats(0.0)), cubic_weights(simd.floats(0.5))];
        let down = &across[y as usize % 2];
        let mut channels = [simd.floats(0.0); 3];
        for (i, channel) in channels.iter_mut().enumerate() {
            let mut by_parity = [simd.floats(0.0); 2];
            for parity in 0..2 {
                for (dy, &down) in down.iter().enumerate() {
                    let mut row = simd.floats(0.0);
                    for (dx, &across) in across[parity].iter().enumerate() {
                        let (x, y) = (x / 2 + dx as isize - 1, y / 2 + dy as isize - 1);
                        row += coarse.load(simd, i, x, y) * across;
                    }
                    by_parity[parity] += row * down;
                }
            }
            *channel = by_parity[0].zip_low(by_parity[1]);
        }
        channels
    });
}

/// An image's descriptor bytes, laid out so that each channel of any patch is 64 contiguous bytes.
///
/// Each column of the image has a strip for each channel. A strip's entry holds the eight samples
/// of one row of a patch, so a patch is eight consecutive entries.
pub struct Patches {
    pub bytes: Planes<4>,
    strips: Vec<[u8; PATCH_SIDE]>,
    /// The distance between samples: 1 or 2. At 2, even and odd rows have separate strips.
    spacing_px: usize,
    strip_len: usize,
}

impl Patches {
    pub fn zeroed(size: Size, spacing_px: usize) -> Self {
        let strip_len = size.height.div_ceil(spacing_px) + PATCH_SIDE;
        let strips = bytemuck::zeroed_vec(size.width * spacing_px * 4 * strip_len);
        Self { bytes: Planes::zeroed(size), strips, spacing_px, strip_len }
    }

    #[inline(always)]
    pub fn size(&self) -> Size {
        self.bytes.size()
    }

    /// The colours go through a square root, so that differences in the dark count too. A bit of
    /// the 3x3 census, in raster order, is set if that neighbour is brighter than the centre.
    pub fn describe(&mut self, colour: &Colour) {
        fill!(self.bytes, |simd, x, y| {
            let mut channels = [simd.floats(0.0); 4];
            for (i, channel) in channels[..3].iter_mut().enumerate() {
                let value = clamp(colour.load(simd, i, x, y), 0.0, 255.0);
                *channel = ((value * 255.0).sqrt() + 0.5).floor();
            }
            let centre = luma(simd, colour, x, y);
            for (bit, &at) in [0, 1, 2, 3, 5, 6, 7, 8].iter().enumerate() {
                let neighbour = luma(simd, colour, x + at % 3 - 1, y + at / 3 - 1);
                channels[3] +=
                    zero_unless(neighbour.simd_gt(centre), simd.floats((1 << bit) as f32));
            }
            channels
        });
        let Self { ref bytes, ref mut strips, spacing_px, strip_len } = *self;
        let column_len = spacing_px * 4 * strip_len;
        let min_blocks = if bytes.size().area() < MIN_THREADED_AREA { usize::MAX } else { 1 };
        let blocks = strips.chunks_mut(LANES * column_len).enumerate();
        parallel::for_each(
            blocks,
            min_blocks,
            |(block, strips)| on_simd!(simd => fill_strips(simd, bytes, block * LANES, spacing_px, strip_len, strips)),
        );
    }

    #[inline(always)]
    pub fn at(&self, [x, y]: [i32; 2]) -> Patch<'_> {
        let shift = self.spacing_px / 2;
        let (parity, row) = (y as usize & shift, y as usize >> shift);
        let first = (x as usize * self.spacing_px + parity) * 4 * self.strip_len + row;
        let strips = &self.strips[first..first + 3 * self.strip_len + PATCH_SIDE];
        let channel = |i: usize| {
            strips[i * self.strip_len..]
                .as_flattened()
                .first_chunk()
                .expect("the slice ends with a patch")
        };
        [channel(0), channel(1), channel(2), channel(3)]
    }
}

/// Writes the strips of the sixteen columns from `x`.
#[inline(always)]
fn fill_strips<S: Simd>(
    simd: S,
    bytes: &Planes<4>,
    x: usize,
    spacing_px: usize,
    strip_len: usize,
    strips: &mut [[u8; PATCH_SIDE]],
) {
    let offset_px = |sample: usize| (sample as isize - PATCH_CENTRE as isize) * spacing_px as isize;
    for strip in 0..4 * spacing_px {
        let (parity, channel) = (strip / 4, strip % 4);
        for row in 0..strip_len {
            let y = offset_px(row) + parity as isize;
            let mut words = [simd.ints(0); 2];
            for sample in 0..PATCH_SIDE {
                let values = truncate(bytes.load(simd, channel, x as isize + offset_px(sample), y));
                words[sample / 4] |= values << (8 * (sample as u32 % 4));
            }
            let (low, high) = words[0].interleave(words[1]);
            let entries: [[u8; PATCH_SIDE]; LANES] =
                bytemuck::cast([low.to_array(), high.to_array()]);
            for (lane, entry) in entries.iter().enumerate() {
                if let Some(out) = strips.get_mut((lane * 4 * spacing_px + strip) * strip_len + row)
                {
                    *out = *entry;
                }
            }
        }
    }
}
