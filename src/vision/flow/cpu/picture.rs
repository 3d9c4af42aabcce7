//! One image at one level: its colours, and the bytes that patches are compared by.

use super::planes::{Planes, THREADED_AREA};
use crate::geometry::Size;
use crate::image::Image;
use crate::vision::device::vectorised;
use crate::vision::flow::plan::{CENTRE, SIDE};
use crate::vision::lanes::{LANES, Lanes, max, min, pick};
use rayon::prelude::*;

/// Red, green and blue, from 0 to 255.
pub type Colour = Planes<3>;

/// The 8x8 samples of red, green, blue and census.
pub type Patch<'a> = [&'a [u8; SIDE * SIDE]; 4];

pub fn load(image: &Image<[u8; 3]>, colour: &mut Colour) {
    let width = image.size().width;
    colour.fill(
        #[inline(always)]
        |x, y| {
            let (row, mut last) =
                (&image.pixels()[y as usize * width..][x as usize..width], [[0; 3]; LANES]);
            let pixels = row.first_chunk().unwrap_or_else(|| {
                last[..row.len()].copy_from_slice(row);
                &last
            });
            let channel = |i: usize| Lanes::from_fn(|lane| pixels[lane][i].into());
            [channel(0), channel(1), channel(2)]
        },
    );
}

#[inline(always)]
pub fn luma(colour: &Colour, x: isize, y: isize) -> Lanes {
    colour.load(0, x, y) * 0.3 + colour.load(1, x, y) * 0.6 + colour.load(2, x, y) * 0.1
}

#[inline(always)]
fn binomial(v: [Lanes; 5]) -> Lanes {
    (v[0] + v[4]) * 0.0625 + (v[1] + v[3]) * 0.25 + v[2] * 0.375
}

#[inline(always)]
fn blurred(fine: &Colour, i: usize, x: isize, y: isize) -> Lanes {
    let mut rows = [Lanes::ZERO; 5];
    for (row, y) in rows.iter_mut().zip(y - 2..) {
        let mut taps = [Lanes::ZERO; 5];
        for (tap, x) in taps.iter_mut().zip(x - 2..) {
            *tap = fine.load(i, x, y);
        }
        *row = binomial(taps);
    }
    binomial(rows)
}

/// Blurs, and keeps the even pixels. So a position, and a flow, halves exactly at any size.
pub fn halve(fine: &Colour, coarse: &mut Colour) {
    coarse.fill(
        #[inline(always)]
        |x, y| {
            let mut out = [Lanes::ZERO; 3];
            for (i, out) in out.iter_mut().enumerate() {
                let both = [blurred(fine, i, 2 * x, 2 * y), blurred(fine, i, 2 * x + 16, 2 * y)];
                let values: [f32; 2 * LANES] = bytemuck::cast(both);
                *out = Lanes::from_fn(|lane| values[2 * lane]);
            }
            out
        },
    );
}

/// The weights of the four pixels around a place that is `t` past the second (Catmull-Rom).
#[inline(always)]
pub fn cubic(t: f32) -> [f32; 4] {
    [
        ((-0.5 * t + 1.0) * t - 0.5) * t,
        (1.5 * t - 2.5) * t * t + 1.0,
        ((-1.5 * t + 2.0) * t + 0.5) * t,
        (0.5 * t - 0.5) * t * t,
    ]
}

/// Bicubic, with the pixels of `coarse` at the even places of `fine`.
pub fn double(coarse: &Colour, fine: &mut Colour) {
    fine.fill(
        #[inline(always)]
        |x, y| {
            let mut out = [Lanes::ZERO; 3];
            for (i, out) in out.iter_mut().enumerate() {
                let mut phases = [Lanes::ZERO; 2];
                for (phase, t) in phases.iter_mut().zip([0.0, 0.5]) {
                    for (dy, down) in (-1..).zip(cubic(0.5 * (y % 2) as f32)) {
                        let mut row = Lanes::ZERO;
                        for (dx, across) in (-1..).zip(cubic(t)) {
                            row = row + coarse.load(i, x / 2 + dx, y / 2 + dy) * across;
                        }
                        *phase = *phase + row * down;
                    }
                }
                *out = Lanes::from_fn(|lane| phases[lane % 2].0[lane / 2]);
            }
            out
        },
    );
}

/// The bytes of an image, laid out so that each plane of any patch is 64 bytes in a row.
///
/// A pixel has the eight samples of its row of a patch, and those of a column follow each other.
pub struct Patches {
    pub bytes: Planes<4>,
    strips: Vec<[u8; SIDE]>,
    /// Between samples: 1 or 2 pixels.
    spacing: usize,
    /// The entries of a strip.
    len: usize,
}

impl Patches {
    pub fn zeroed(size: Size, spacing: usize) -> Self {
        let len = size.height.div_ceil(spacing) + SIDE;
        let strips = bytemuck::zeroed_vec(size.width * spacing * 4 * len);
        Self { bytes: Planes::zeroed(size), strips, spacing, len }
    }

    pub fn size(&self) -> Size {
        self.bytes.size()
    }

    /// The colours go through a square root, so that differences in the dark count too. A census
    /// bit, in raster order, is set if that neighbour is brighter than the centre.
    pub fn describe(&mut self, colour: &Colour) {
        self.bytes.fill(
            #[inline(always)]
            |x, y| {
                let mut out = [Lanes::ZERO; 4];
                for (i, out) in out[..3].iter_mut().enumerate() {
                    let value = colour.load(i, x, y).map(|v| min(max(v, 0.0), 255.0));
                    *out = value.map(|v| ((v * 255.0).sqrt() + 0.5).floor());
                }
                let (centre, mut bit) = (luma(colour, x, y), 1.0);
                for at in [0, 1, 2, 3, 5, 6, 7, 8] {
                    let other = luma(colour, x + at % 3 - 1, y + at / 3 - 1);
                    out[3] = out[3] + other.zip(centre, |a, b| pick(a > b, bit, 0.0));
                    bit *= 2.0;
                }
                out
            },
        );
        let Self { ref bytes, ref mut strips, spacing, len } = *self;
        let column = spacing * 4 * len;
        let blocks = strips.par_chunks_mut(LANES * column).enumerate();
        let fewest = if bytes.size().area() < THREADED_AREA { usize::MAX } else { 1 };
        blocks
            .with_min_len(fewest)
            .for_each(|(block, strips)| transpose(bytes, block * LANES, spacing, len, strips));
    }

    #[inline(always)]
    pub fn at(&self, [x, y]: [i32; 2]) -> Patch<'_> {
        let shift = self.spacing / 2;
        let (phase, row) = (y as usize & shift, y as usize >> shift);
        let first = (x as usize * self.spacing + phase) * 4 * self.len + row;
        let strips = &self.strips[first..first + 3 * self.len + SIDE];
        let plane = |i: usize| {
            strips[i * self.len..]
                .as_flattened()
                .first_chunk()
                .expect("the slice ends with a patch")
        };
        [plane(0), plane(1), plane(2), plane(3)]
    }
}

vectorised! {
    /// Writes the strips of the sixteen columns from `x`.
    fn transpose(
        bytes: &Planes<4>,
        x: usize,
        spacing: usize,
        len: usize,
        strips: &mut [[u8; SIDE]],
    ) {
        for (phase, plane) in (0..spacing).flat_map(|phase| (0..4).map(move |plane| (phase, plane)))
        {
            for row in 0..len {
                let y = (row as isize - CENTRE as isize) * spacing as isize + phase as isize;
                let mut halves = [[0u32; LANES]; 2];
                for sample in 0..SIDE {
                    let x = x as isize + (sample as isize - CENTRE as isize) * spacing as isize;
                    let values = bytes.load(plane, x, y).whole();
                    for lane in 0..LANES {
                        halves[sample / 4][lane] |= values[lane] << (8 * (sample % 4));
                    }
                }
                let [low, high] = std::hint::black_box(&halves);
                let first = (phase * 4 + plane) * len + row;
                for (lane, (&low, &high)) in low.iter().zip(high).enumerate() {
                    if let Some(entry) = strips.get_mut(first + lane * spacing * 4 * len) {
                        *entry = (u64::from(high) << 32 | u64::from(low)).to_le_bytes();
                    }
                }
            }
        }
    }
}
