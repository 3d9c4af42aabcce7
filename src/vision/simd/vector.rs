//! The vector types, and how they are loaded, stored and converted.

use bytemuck::{Pod, Zeroable};
use fearless_simd::prelude::*;

pub(crate) const LANES: usize = 16;

pub(crate) type Floats<S> = fearless_simd::f32x16<S>;
pub(crate) type Ints<S> = fearless_simd::i32x16<S>;
pub(crate) type Flags<S> = fearless_simd::mask32x16<S>;

/// The memory of one [`Floats`], for buffers that are not tied to an instruction set.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct AlignedFloats(pub [f32; LANES]);

impl AlignedFloats {
    pub const ZERO: Self = Self([0.0; LANES]);
}

/// Binds an array reference to the first values of a slice, padded with `fill` if it is too short.
/// A function would have to copy the values even when the slice is long enough.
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

/// Constructors of vectors, as methods of the instruction set's token.
pub(crate) trait Constructors: Simd {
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
    fn iota(self, first: usize) -> Ints<Self> {
        Ints::load_array(self, [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15])
            + first as i32
    }

    /// Loads sixteen values from index `at`. Panics if the slice is too short.
    #[inline(always)]
    fn load(self, values: &[f32], at: usize) -> Floats<Self> {
        Floats::from_slice(self, &values[at..at + LANES])
    }

    /// Loads the first sixteen values, padded with `fill` if the slice is too short.
    #[inline(always)]
    fn load_or(self, values: &[f32], fill: f32) -> Floats<Self> {
        first_or!(let values: &[f32; LANES] = values, fill);
        Floats::load_array_ref(self, values)
    }

    /// Loads the first sixteen pairs as a vector for each component, padded with zeros.
    #[inline(always)]
    fn load_pairs(self, pairs: &[[f32; 2]]) -> [Floats<Self>; 2] {
        first_or!(let pairs: &[_; LANES] = pairs, [0.0; 2]);
        columns([self.load(pairs.as_flattened(), 0), self.load(pairs.as_flattened(), LANES)])
    }

    #[inline(always)]
    fn vector(self, stored: &AlignedFloats) -> Floats<Self> {
        Floats::load_array_ref(self, &stored.0)
    }

    #[inline(always)]
    fn vectors<const N: usize>(self, stored: &[AlignedFloats; N]) -> [Floats<Self>; N] {
        let mut vectors = [self.floats(0.0); N];
        for i in 0..N {
            vectors[i] = self.vector(&stored[i]);
        }
        vectors
    }
}

impl<S: Simd> Constructors for S {}

impl<S: Simd> From<Floats<S>> for AlignedFloats {
    #[inline(always)]
    fn from(vector: Floats<S>) -> Self {
        Self(vector.to_array())
    }
}

/// Transposes sixteen consecutive records of `N` fields into a vector for each field.
#[inline(always)]
pub(crate) fn columns<S: Simd, const N: usize>(mut vectors: [Floats<S>; N]) -> [Floats<S>; N] {
    const { assert!(N.is_power_of_two() && N <= LANES) };
    // A macro unrolls the stages. The compiler would not, and would keep the vectors in memory.
    macro_rules! separate {
        ($($least:literal)*) => {$(if N >= $least {
            let before = vectors;
            for i in 0..N / 2 {
                (vectors[i], vectors[N / 2 + i]) = before[2 * i].deinterleave(before[2 * i + 1]);
            }
        })*};
    }
    separate!(2 4 8 16);
    vectors
}

/// The inverse of [`columns`].
#[inline(always)]
pub(crate) fn records<S: Simd, const N: usize>(mut vectors: [Floats<S>; N]) -> [[f32; N]; LANES] {
    const { assert!(N.is_power_of_two() && N <= 8) };
    macro_rules! merge {
        ($($least:literal)*) => {$(if N >= $least {
            let before = vectors;
            for i in 0..N / 2 {
                (vectors[2 * i], vectors[2 * i + 1]) = before[i].interleave(before[N / 2 + i]);
            }
        })*};
    }
    merge!(2 4 8);
    let mut out = [[0.0; N]; LANES];
    for (vector, out) in vectors.iter().zip(out.as_flattened_mut().chunks_exact_mut(LANES)) {
        vector.store_slice(out);
    }
    out
}

/// Writes as many of `values` as `out` has room for.
#[inline(always)]
pub(crate) fn store<T: Pod>(values: [T; LANES], out: &mut [T]) {
    #[cold]
    #[inline(never)]
    fn store_partial<T: Copy>(values: [T; LANES], out: &mut [T]) {
        out.copy_from_slice(&values[..out.len()]);
    }
    match out.first_chunk_mut() {
        Some(whole) => *whole = values,
        None => store_partial(values, out),
    }
}

/// `value` where `flags` are set, and 0 elsewhere.
#[inline(always)]
pub(crate) fn zero_unless<S: Simd>(flags: Flags<S>, value: Floats<S>) -> Floats<S> {
    // A blend takes AVX2 up to three times as long as this, and AVX-512 has masks.
    if S::f32s::LEN == LANES {
        return flags.select(value, value.simd.floats(0.0));
    }
    (flags.to_vector() & value.bitcast::<Ints<S>>()).bitcast()
}

/// `count` plus one where `flags` are set.
#[inline(always)]
pub(crate) fn counted<S: Simd>(flags: Flags<S>, count: Ints<S>) -> Ints<S> {
    // Without AVX-512's masks a set flag is -1.
    if S::f32s::LEN == LANES { flags.select(count + 1, count) } else { count - flags.to_vector() }
}

/// `a` where `a > b`, and otherwise `b`. Unlike `max`, it treats NaN and zeros alike everywhere.
#[inline(always)]
pub(crate) fn greater<S: Simd>(a: Floats<S>, b: Floats<S>) -> Floats<S> {
    if cfg!(target_arch = "x86_64") { a.max(b) } else { a.simd_gt(b).select(a, b) }
}

/// `a` where `a < b`, and otherwise `b`. Unlike `min`, it treats NaN and zeros alike everywhere.
#[inline(always)]
pub(crate) fn lesser<S: Simd>(a: Floats<S>, b: Floats<S>) -> Floats<S> {
    if cfg!(target_arch = "x86_64") { a.min(b) } else { a.simd_lt(b).select(a, b) }
}

/// Clamps `value` between two bounds. NaN becomes the lower one, on every processor.
#[inline(always)]
pub(crate) fn clamp<S: Simd>(value: Floats<S>, low: f32, high: f32) -> Floats<S> {
    greater(value, value.simd.floats(low)).min(high)
}

/// 1 / sqrt(`value`) to within 0.2%, from a guess on the bits and one Newton step.
///
/// It is cheaper than a root and a division, and unlike the hardware's estimates it gives the same
/// bits everywhere. Twin of `inverse_root` in `common.cuh`.
#[inline(always)]
pub(crate) fn fast_inverse_sqrt<S: Simd>(value: Floats<S>) -> Floats<S> {
    let bits: fearless_simd::u32x16<S> = value.bitcast();
    let guess: Floats<S> = (0x5f37_59df - (bits >> 1)).bitcast();
    guess * (1.5 - value * 0.5 * guess * guess)
}

/// Rounds towards zero. The values must fit in an `i32`.
#[inline(always)]
pub(crate) fn truncate<S: Simd>(value: Floats<S>) -> Ints<S> {
    value.to_int()
}

#[inline(always)]
pub(crate) fn to_float<S: Simd>(value: Ints<S>) -> Floats<S> {
    value.to_float()
}

#[inline(always)]
pub(crate) fn widened<S: Simd>(simd: S, bytes: [i8; LANES]) -> Ints<S> {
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

/// Prefetches every cache line of a value.
#[inline(always)]
pub(crate) fn prefetch<T: ?Sized>(value: &T) {
    #[cfg(target_arch = "x86_64")]
    for offset in (0..size_of_val(value)).step_by(64) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        let line = std::ptr::from_ref(value).cast::<i8>().wrapping_add(offset);
        // SAFETY: a prefetch cannot fault, and every x86-64 processor has the instruction.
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
