//! Images stored so that sixteen pixels of a row can be worked on at once.

use crate::geometry::Size;
use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;
use std::ops::{Add, Div, Mul, Sub};

pub const LANES: usize = 16;

/// Below this many pixels a pass is over before a second thread has woken.
const THREADED_AREA: usize = 40_000;

/// One value of each of sixteen neighbouring pixels.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Lanes(pub [f32; LANES]);

impl Lanes {
    pub const ZERO: Self = Self([0.0; LANES]);

    #[inline(always)]
    pub fn from_fn(value: impl Fn(usize) -> f32) -> Self {
        let mut lanes = Self::ZERO;
        for lane in 0..LANES {
            lanes.0[lane] = value(lane);
        }
        lanes
    }

    #[inline(always)]
    pub fn map(self, convert: impl Fn(f32) -> f32) -> Self {
        Self::from_fn(|lane| convert(self.0[lane]))
    }

    /// The values as integers. They must be whole, and from 0 to 2^23.
    #[inline(always)]
    pub fn whole(self) -> [u32; LANES] {
        // A cast saturates, which keeps it from vectorising.
        bytemuck::cast(self.map(|v| f32::from_bits((v + 8_388_608.0).to_bits() & 0x7f_ffff)))
    }

    /// Each pixel's right neighbour, given the sixteen pixels that follow.
    #[inline(always)]
    pub fn right(self, next: Self) -> Self {
        let both = [self, next];
        Self::from_fn(|lane| bytemuck::cast_ref::<_, [f32; 2 * LANES]>(&both)[lane + 1])
    }

    /// Each pixel's left neighbour, given the sixteen pixels that come before.
    #[inline(always)]
    pub fn left(self, previous: Self) -> Self {
        let both = [previous, self];
        Self::from_fn(|lane| bytemuck::cast_ref::<_, [f32; 2 * LANES]>(&both)[lane + LANES - 1])
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident),*) => {$(
        impl $trait for Lanes {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self::from_fn(|lane| self.0[lane].$method(other.0[lane]))
            }
        }

        impl $trait<f32> for Lanes {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: f32) -> Self {
                Self::from_fn(|lane| self.0[lane].$method(other))
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);

/// `N` values of each of sixteen pixels.
pub type Block<const N: usize> = [Lanes; N];

/// An image of `N` values a pixel, with a border of zero blocks all round.
#[derive(Clone)]
pub struct Grid<const N: usize> {
    blocks: Vec<Block<N>>,
    stride: usize,
    size: Size,
}

impl<const N: usize> Grid<N> {
    pub fn zeroed(size: Size) -> Self {
        let stride = size.width.div_ceil(LANES) + 1;
        Self { blocks: vec![[Lanes::ZERO; N]; stride * (size.height + 2) + 2], stride, size }
    }

    pub fn clear(&mut self) {
        self.blocks.fill([Lanes::ZERO; N]);
    }

    /// The blocks of row `y + dy`, moved along by `dx` blocks. Both may be -1, 0 or 1.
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
    pub fn get(&self, x: usize, y: usize) -> [f32; N] {
        let block = &self.blocks[(y + 1) * self.stride + 1 + x / LANES];
        std::array::from_fn(|i| block[i].0[x % LANES])
    }

    /// Calls `work` with the number and the blocks of each row, on several threads if it pays.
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
    if size.area() < THREADED_AREA {
        rows.chunks_mut(stride).enumerate().for_each(|(y, row)| work(y, row));
    } else {
        rows.par_chunks_mut(stride).enumerate().with_min_len(16).for_each(|(y, row)| work(y, row));
    }
}

/// Writes pixel `x` of a row.
#[inline(always)]
pub fn set<const N: usize>(row: &mut [Block<N>], x: usize, values: [f32; N]) {
    for (lanes, value) in row[x / LANES].iter_mut().zip(values) {
        lanes.0[x % LANES] = value;
    }
}

/// `if` with both sides already computed, which vectorises where a branch may not.
#[inline(always)]
pub fn pick(condition: bool, yes: f32, no: f32) -> f32 {
    std::hint::select_unpredictable(condition, yes, no)
}

/// The larger value. Unlike `f32::max`, it is one instruction.
#[inline(always)]
pub fn max(a: f32, b: f32) -> f32 {
    pick(a > b, a, b)
}

/// The smaller value. Unlike `f32::min`, it is one instruction.
#[inline(always)]
pub fn min(a: f32, b: f32) -> f32 {
    pick(a < b, a, b)
}

/// `value`, held between -1 and 1.
#[inline(always)]
pub fn clamp_unit(value: f32) -> f32 {
    min(max(value, -1.0), 1.0)
}
