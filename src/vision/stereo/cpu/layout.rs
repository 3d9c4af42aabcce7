//! How the CPU divides the cost volume among vectors and threads.

use crate::vision::simd::*;
use crate::vision::stereo::CHUNK;
use fearless_simd::{u8x32, u16x32};

/// The fewest rows that a thread takes.
pub const BAND: usize = 8;

/// The costs of [`CHUNK`] consecutive disparities of one pixel.
pub type Chunk = [u8; CHUNK];

#[inline(always)]
pub fn load_chunk<S: Simd>(simd: S, bytes: &[u8], start: usize) -> u8x32<S> {
    u8x32::from_slice(simd, &bytes[start..start + CHUNK])
}

#[inline(always)]
pub fn load_widened<S: Simd>(simd: S, chunk: &Chunk) -> u16x32<S> {
    let (low, high) = u8x32::load_array_ref(simd, chunk).widen();
    low.combine(high)
}
