//! The crate's one way to write SIMD code: `fearless_simd` vectors inside [`on_simd`].
//!
//! A float vector has sixteen lanes on every processor and no multiply is fused with an add, so
//! every instruction set gives the same bits. A plain loop inside [`on_simd`] is auto-vectorised
//! for the same instruction sets, which is enough where it has no shuffles or float reductions.
//!
//! Code that is not inlined into [`on_simd`] is compiled for the baseline only. So:
//!
//! - a function that is called from it must be `#[inline(always)]`;
//! - vectors stay out of closures;
//! - an innermost loop indexes rather than calls `zip`, which a build without LTO does not inline;
//! - arrays of vectors are indexed or borrowed, since iterating by value copies them through
//!   memory.

mod gather;
mod geometry;
#[cfg(test)]
mod tests;
mod vector;

pub(crate) use crate::util::on_simd;
pub(crate) use fearless_simd::prelude::*;
pub(crate) use gather::{Plane, gather, gather_bytes, prefetch_ends};
pub(crate) use geometry::{Points, Texels, depth_sigma_m};
#[cfg(test)]
pub(crate) use tests::levels;
pub(crate) use vector::*;
