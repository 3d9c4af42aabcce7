//! Sixteen pixels at once, with the widest instructions that the processor has.
//!
//! A vector has sixteen lanes on every processor and no product is fused with a sum, so all give the
//! same bits. A function that is generic over [`Simd`] must be `#[inline(always)]`, and must keep
//! vectors out of closures: whatever is not inlined into [`on_simd`] loses its instructions. Arrays
//! of vectors are indexed or borrowed, since iterating over one by value copies it through memory.

mod gather;
mod geometry;
#[cfg(test)]
mod tests;

pub(crate) use fearless_simd::prelude::*;
pub(crate) use gather::{Plane, columns, gather, gather_bytes, records};
pub(crate) use geometry::{Points, Texels, depth_sigma_m};

#[cfg(test)]
pub(crate) use tests::levels;

use super::lanes::Lanes;
use bytemuck::Pod;

pub(crate) const LANES: usize = 16;

pub(crate) type Floats<S> = fearless_simd::f32x16<S>;
pub(crate) type Ints<S> = fearless_simd::i32x16<S>;
pub(crate) type Flags<S> = fearless_simd::mask32x16<S>;

/// Compiles an expression once for each width of vector unit, and picks one at run time.
#[cfg(target_arch = "x86_64")]
macro_rules! on_simd {
    ($simd:ident => $work:expr) => {{
        // Functions of the caller's own, so that a profile names it. The features are those of
        // `fearless_simd`'s levels.
        #[target_feature(enable = "adx,aes,avx512bitalg,avx512bw,avx512cd,avx512dq,avx512f")]
        #[target_feature(enable = "avx512ifma,avx512vbmi,avx512vbmi2,avx512vl,avx512vnni")]
        #[target_feature(enable = "avx512vpopcntdq,bmi1,bmi2,cmpxchg16b,fma,gfni,lzcnt,movbe")]
        #[target_feature(enable = "pclmulqdq,popcnt,rdrand,rdseed,sha,vaes,vpclmulqdq")]
        #[target_feature(enable = "xsave,xsavec,xsaveopt,xsaves")]
        fn avx512<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        #[target_feature(enable = "avx2,bmi1,bmi2,cmpxchg16b,f16c,fma,lzcnt,movbe,popcnt,xsave")]
        fn avx2<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        fn sse2<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        let level = fearless_simd::Level::new();
        if let Some($simd) = level.as_avx512() {
            let work = $crate::vision::simd::once(
                #[inline(always)]
                || $work,
            );
            // SAFETY: the token proves that the processor has the features.
            unsafe { avx512(work) }
        } else if let Some($simd) = level.as_avx2() {
            let work = $crate::vision::simd::once(
                #[inline(always)]
                || $work,
            );
            // SAFETY: likewise.
            unsafe { avx2(work) }
        } else {
            let $simd = level.as_sse2().expect("every x86-64 processor has SSE2");
            sse2(
                #[inline(always)]
                || $work,
            )
        }
    }};
}

/// A closure that could be called again would be called through a shim, which is not inlined.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(crate) fn once<R, F: FnOnce() -> R>(work: F) -> F {
    work
}

#[cfg(not(target_arch = "x86_64"))]
macro_rules! on_simd {
    ($simd:ident => $work:expr) => {
        fearless_simd::dispatch!(fearless_simd::Level::new(), $simd => $work)
    };
}
pub(crate) use on_simd;

/// Binds a reference to the first values of a slice, with `fill` for any that are not there. A
/// function would copy them even when all are.
macro_rules! first_or {
    (let $name:ident: $type:ty = $values:expr, $fill:expr) => {
        let padded;
        let $name: $type = match $values.first_chunk() {
            Some(whole) => whole,
            None => {
                padded = $crate::vision::simd::padded(&$values, $fill);
                &padded
            }
        };
    };
}
pub(crate) use first_or;

#[cold]
#[inline(never)]
pub(crate) fn padded<T: Copy, const N: usize>(values: &[T], fill: T) -> [T; N] {
    std::array::from_fn(|i| values.get(i).copied().unwrap_or(fill))
}

/// Making vectors, as methods of the processor's token.
pub(crate) trait Make: Simd {
    #[inline(always)]
    fn floats(self, value: f32) -> Floats<Self> {
        Floats::splat(self, value)
    }

    #[inline(always)]
    fn ints(self, value: i32) -> Ints<Self> {
        Ints::splat(self, value)
    }

    /// `first` and the fifteen numbers after it.
    #[inline(always)]
    fn counting(self, first: usize) -> Ints<Self> {
        Ints::load_array(self, [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15])
            + first as i32
    }

    /// Sixteen values from `at`, which must all be there.
    #[inline(always)]
    fn load(self, values: &[f32], at: usize) -> Floats<Self> {
        Floats::from_slice(self, &values[at..at + LANES])
    }

    /// The first sixteen values, and `fill` for any that are not there.
    #[inline(always)]
    fn load_or(self, values: &[f32], fill: f32) -> Floats<Self> {
        first_or!(let values: &[f32; LANES] = values, fill);
        Floats::load_array_ref(self, values)
    }

    /// The firsts and the seconds of the first sixteen pairs, and 0 for any that are not there.
    #[inline(always)]
    fn load_pairs(self, pairs: &[[f32; 2]]) -> [Floats<Self>; 2] {
        first_or!(let pairs: &[_; LANES] = pairs, [0.0; 2]);
        columns([self.load(pairs.as_flattened(), 0), self.load(pairs.as_flattened(), LANES)])
    }

    #[inline(always)]
    fn lanes(self, lanes: &Lanes) -> Floats<Self> {
        Floats::load_array_ref(self, &lanes.0)
    }

    #[inline(always)]
    fn block<const N: usize>(self, block: &[Lanes; N]) -> [Floats<Self>; N] {
        let mut vectors = [self.floats(0.0); N];
        for (vector, lanes) in vectors.iter_mut().zip(block) {
            *vector = self.lanes(lanes);
        }
        vectors
    }
}

impl<S: Simd> Make for S {}

impl<S: Simd> From<Floats<S>> for Lanes {
    #[inline(always)]
    fn from(vector: Floats<S>) -> Self {
        Self(vector.to_array())
    }
}

/// Writes as many of `values` as `out` has room for.
#[inline(always)]
pub(crate) fn store<T: Pod>(values: [T; LANES], out: &mut [T]) {
    #[cold]
    #[inline(never)]
    fn partly<T: Copy>(values: [T; LANES], out: &mut [T]) {
        out.copy_from_slice(&values[..out.len()]);
    }
    match out.first_chunk_mut() {
        Some(whole) => *whole = values,
        None => partly(values, out),
    }
}

/// `value` where `flags` are set, and 0 elsewhere.
#[inline(always)]
pub(crate) fn only<S: Simd>(flags: Flags<S>, value: Floats<S>) -> Floats<S> {
    flags.select(value, value.simd.floats(0.0))
}

/// `value`, held between two bounds. NaN becomes the lower one, on every processor.
#[inline(always)]
pub(crate) fn held<S: Simd>(value: Floats<S>, least: f32, most: f32) -> Floats<S> {
    let floored = if cfg!(target_arch = "x86_64") {
        // It gives its second operand if the first is NaN.
        value.max(least)
    } else {
        value.max_precise(least)
    };
    floored.min(most)
}

/// The whole parts of values that an `i32` can hold.
#[inline(always)]
pub(crate) fn whole<S: Simd>(value: Floats<S>) -> Ints<S> {
    value.to_int()
}

#[inline(always)]
pub(crate) fn float<S: Simd>(value: Ints<S>) -> Floats<S> {
    value.to_float()
}

#[inline(always)]
fn widened<S: Simd>(simd: S, bytes: [i8; LANES]) -> Ints<S> {
    let (low, high) = fearless_simd::i8x16::load_array(simd, bytes).widen();
    let (low, high) = low.combine(high).widen();
    low.combine(high)
}

/// The lowest byte of each value.
#[inline(always)]
pub(crate) fn narrowed<S: Simd>(values: Ints<S>) -> [i8; LANES] {
    let (low, high) = values.split();
    let (low, high) = low.narrow(high).split();
    low.narrow(high).to_array()
}

/// Asks for a value to be brought into the cache.
#[inline(always)]
pub(crate) fn prefetch<T>(value: &T) {
    #[cfg(target_arch = "x86_64")]
    for offset in (0..size_of::<T>()).step_by(64) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        let line = std::ptr::from_ref(value).cast::<i8>().wrapping_add(offset);
        // SAFETY: it reads nothing, and every x86-64 processor has it.
        unsafe { _mm_prefetch(line, _MM_HINT_T0) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = value;
}

/// The positions of a number's set bits, lowest first.
#[inline(always)]
pub(crate) fn set_bits(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (bits != 0).then(|| bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        lowest
    })
}
