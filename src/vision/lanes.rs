//! Arithmetic on sixteen pixels at once, written so that it is vectorised.

use bytemuck::{Pod, Zeroable};
use std::ops::{Add, Div, Mul, Sub};

pub const LANES: usize = 16;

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

    #[inline(always)]
    pub fn zip(self, other: Self, combine: impl Fn(f32, f32) -> f32) -> Self {
        Self::from_fn(|lane| combine(self.0[lane], other.0[lane]))
    }

    /// `yes` where the value is positive, and `no` elsewhere.
    #[inline(always)]
    pub fn choose(self, yes: Self, no: Self) -> Self {
        Self::from_fn(|lane| pick(self.0[lane] > 0.0, yes.0[lane], no.0[lane]))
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
