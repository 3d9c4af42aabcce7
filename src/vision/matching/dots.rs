//! Dot products of byte descriptors, with the widest instructions that the processor has.

use crate::vision::frame::Descriptor;
use crate::vision::simd::*;
use fearless_simd::u8x64;

/// How many blocks of sources, and how many targets, are multiplied at once to fill the pipeline.
pub(super) const BLOCKS: usize = 2;
pub(super) const TARGETS: usize = 4;

/// [`LANES`] descriptors, interleaved four bytes at a time.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub(super) struct Block([[[u8; 4]; LANES]; 32]);

/// For each target, its dot products with each of the blocks.
pub(super) type Tile<S> = [[Ints<S>; BLOCKS]; TARGETS];

/// Interleaves `descriptors`, padding with zeros.
pub(super) fn interleave<'a>(
    descriptors: impl ExactSizeIterator<Item = &'a Descriptor>,
) -> Vec<[Block; BLOCKS]> {
    let mut out =
        vec![[Block([[[0; 4]; LANES]; 32]); BLOCKS]; descriptors.len().div_ceil(LANES * BLOCKS)];
    for (index, descriptor) in descriptors.enumerate() {
        let block = &mut out.as_flattened_mut()[index / LANES];
        for (row, word) in block.0.iter_mut().zip(descriptor.as_chunks().0) {
            row[index % LANES] = *word;
        }
    }
    out
}

#[inline(always)]
pub(super) fn multiply<S: Simd>(
    simd: S,
    blocks: &[Block; BLOCKS],
    targets: [&Descriptor; TARGETS],
) -> Tile<S> {
    #[cfg(target_arch = "x86_64")]
    if simd.level().as_avx512().is_none()
        && let Some(avx2) = simd.level().as_avx2()
        && let Some(first) = multiply_in_16_bits(avx2, &blocks[0], targets)
        && let Some(second) = multiply_in_16_bits(avx2, &blocks[1], targets)
    {
        return tile_of(simd, [first, second]);
    }
    #[cfg(target_arch = "aarch64")]
    if std::arch::is_aarch64_feature_detected!("dotprod") {
        // SAFETY: the processor has the instruction.
        let sums = unsafe {
            [multiply_by_udot(&blocks[0], targets), multiply_by_udot(&blocks[1], targets)]
        };
        return tile_of(simd, sums);
    }
    let mut tile = [[simd.ints(0); BLOCKS]; TARGETS];
    for k in 0..32 {
        for (target, sums) in targets.iter().zip(&mut tile) {
            let word = simd.ints(i32::from_ne_bytes(target.as_chunks().0[k]));
            for (block, sum) in blocks.iter().zip(sums) {
                let row = u8x64::from_slice(simd, block.0[k].as_flattened());
                *sum = add_products(*sum, row, word.bitcast());
            }
        }
    }
    tile
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[inline(always)]
fn tile_of<S: Simd>(simd: S, [first, second]: [[[i32; LANES]; TARGETS]; BLOCKS]) -> Tile<S> {
    let mut tile = [[simd.ints(0); BLOCKS]; TARGETS];
    for (index, sums) in tile.iter_mut().enumerate() {
        sums[0] = Ints::load_array(simd, first[index]);
        sums[1] = Ints::load_array(simd, second[index]);
    }
    tile
}

/// One block's sums fill half of NEON's registers. Every Jetson since Xavier has the instruction.
#[cfg(target_arch = "aarch64")]
#[target_feature(enable = "dotprod")]
fn multiply_by_udot(block: &Block, targets: [&Descriptor; TARGETS]) -> [[i32; LANES]; TARGETS] {
    use std::arch::aarch64::*;
    let mut sums = [[vdupq_n_u32(0); 4]; TARGETS];
    for k in 0..32 {
        // SAFETY: both are 64 plain bytes.
        let row: [uint8x16_t; 4] = unsafe { std::mem::transmute(block.0[k]) };
        for target in 0..TARGETS {
            let word = vdupq_n_u32(u32::from_ne_bytes(targets[target].as_chunks().0[k]));
            for (quarter, sum) in sums[target].iter_mut().enumerate() {
                // SAFETY: it touches only these registers. Its intrinsic is not stable.
                unsafe {
                    std::arch::asm!(
                        "udot {:v}.4s, {:v}.16b, {:v}.16b",
                        inout(vreg) *sum, in(vreg) row[quarter], in(vreg) word,
                        options(pure, nomem, nostack, preserves_flags),
                    );
                }
            }
        }
    }
    // SAFETY: both are 64 plain numbers.
    unsafe { std::mem::transmute(sums) }
}

/// Accumulates in 16 bits, which halves the multiplications. Each sum covers a quarter of a
/// descriptor, so it saturates only if both have nearly all their norm there. Returns `None` then.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn multiply_in_16_bits(
    _: fearless_simd::Avx2,
    block: &Block,
    targets: [&Descriptor; TARGETS],
) -> Option<[[i32; LANES]; TARGETS]> {
    use bytemuck::cast;
    use std::arch::x86_64::*;
    // SAFETY: the token proves that the processor has AVX2.
    unsafe {
        let zero = _mm256_setzero_si256();
        let low_half = _mm256_set1_epi32(0xffff);
        let mut totals = [[zero; 2]; TARGETS];
        let mut most = zero;
        for first in [0, 16] {
            let mut sums = [[zero; 2]; TARGETS];
            for k in first..first + 16 {
                let row: [__m256i; 2] = cast(block.0[k]);
                for (target, sums) in sums.iter_mut().enumerate() {
                    let word = i32::from_ne_bytes(targets[target].as_chunks().0[k]);
                    for (half, sum) in sums.iter_mut().enumerate() {
                        let products = _mm256_maddubs_epi16(row[half], _mm256_set1_epi32(word));
                        *sum = _mm256_adds_epu16(*sum, products);
                    }
                }
            }
            for (at, total) in totals.as_flattened_mut().iter_mut().enumerate() {
                let sum = sums.as_flattened()[at];
                let pair =
                    _mm256_add_epi32(_mm256_and_si256(sum, low_half), _mm256_srli_epi32::<16>(sum));
                *total = _mm256_add_epi32(*total, pair);
                most = _mm256_max_epu16(most, sum);
            }
        }
        let saturated = _mm256_movemask_epi8(_mm256_cmpeq_epi16(most, _mm256_set1_epi16(-1)));
        if saturated == 0 { Some(cast(totals)) } else { None }
    }
}

/// Adds to each lane the products of its four bytes. They are under 128, so they serve as signed
/// too, and the 16-bit sum of two products cannot saturate.
#[inline(always)]
fn add_products<S: Simd>(sum: Ints<S>, a: u8x64<S>, b: u8x64<S>) -> Ints<S> {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::*;
        let simd = sum.simd;
        if simd.level().as_avx512().is_some() {
            // SAFETY: the AVX-512 level includes VNNI.
            let sum = unsafe { _mm512_dpbusd_epi32(sum.into(), a.into(), b.into()) };
            return sum.simd_into(simd);
        }
        if simd.level().as_avx2().is_some() {
            let (a, b) = (a.split(), b.split());
            // SAFETY: the level shows that the processor has AVX2.
            let (low, high) = unsafe {
                let ones = _mm256_set1_epi16(1);
                let low = _mm256_madd_epi16(_mm256_maddubs_epi16(a.0.into(), b.0.into()), ones);
                (low, _mm256_madd_epi16(_mm256_maddubs_epi16(a.1.into(), b.1.into()), ones))
            };
            return sum + fearless_simd::i32x8::simd_from(simd, low).combine(high);
        }
    }
    sum + a.pairwise_dot_product(b).pairwise_widening_add().cast_signed()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::vision::verify::hash;

    #[test]
    fn every_level_gives_the_plain_dot_product() {
        // Small values fit the narrow sums, and large ones do not.
        [48, 128].into_iter().for_each(check_with_values_below);
    }

    fn check_with_values_below(end: u32) {
        let random = |n: u32| std::array::from_fn(|k| (hash(n * 128 + k as u32) % end) as u8);
        let mut sources: Vec<Descriptor> = (0..37).map(random).collect();
        sources[5] = [127; 128];
        let targets = [random(100), random(101), [end as u8 - 1; 128], [0; 128]];
        let blocks = interleave(sources.iter());
        for (level, (s, source)) in levels()
            .into_iter()
            .flat_map(|level| sources.iter().enumerate().map(move |source| (level, source)))
        {
            let found = fearless_simd::dispatch!(level, simd => {
                multiply(simd, &blocks[s / 32], targets.each_ref()).map(|dots| dots[s % 32 / LANES][s % LANES])
            });
            let products = |target: Descriptor| {
                source.iter().zip(target).map(|(&a, b)| i32::from(a) * i32::from(b)).sum::<i32>()
            };
            assert_eq!(found, targets.map(products), "{level:?}");
        }
    }
}
