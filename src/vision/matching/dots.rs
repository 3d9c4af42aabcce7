//! Dot products of byte descriptors, with the widest instructions that the processor has.

use crate::vision::frame::Descriptor;

/// Source descriptors in one vector of results.
pub(super) const LANES: usize = 16;
/// Blocks of sources, and targets, that are multiplied at once to keep the multipliers busy.
pub(super) const BLOCKS: usize = 2;
pub(super) const TARGETS: usize = 4;

/// [`LANES`] descriptors, interleaved four bytes at a time.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub(super) struct Block([[[u8; 4]; LANES]; 32]);

/// For each target, its dot products with each of the blocks.
pub(super) type Tile = [[[u32; LANES]; BLOCKS]; TARGETS];

/// Interleaves `descriptors`, padding with zeros.
pub(super) fn interleave(descriptors: &[Descriptor], out: &mut Vec<[Block; BLOCKS]>) {
    out.clear();
    out.resize(descriptors.len().div_ceil(LANES * BLOCKS), [Block([[[0; 4]; LANES]; 32]); BLOCKS]);
    for (index, descriptor) in descriptors.iter().enumerate() {
        let block = &mut out.as_flattened_mut()[index / LANES];
        for (row, word) in block.0.iter_mut().zip(descriptor.as_chunks().0) {
            row[index % LANES] = *word;
        }
    }
}

/// Fills a [`Tile`] for each group of source blocks.
pub(super) type Multiply = fn(&[[Block; BLOCKS]], &[Descriptor; TARGETS], &mut [Tile]);

/// Every version that this processor can run, fastest first.
pub(super) fn available() -> Vec<Multiply> {
    let mut versions: Vec<Multiply> = vec![portable];
    #[cfg(target_arch = "x86_64")]
    {
        if is_x86_feature_detected!("avx2") {
            // SAFETY: the processor has the feature.
            versions.insert(0, |sources, targets, out| unsafe { x86::avx2(sources, targets, out) });
        }
        if is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512vnni") {
            // SAFETY: the processor has the features.
            versions.insert(0, |sources, targets, out| unsafe { x86::vnni(sources, targets, out) });
        }
    }
    versions
}

fn portable(sources: &[[Block; BLOCKS]], targets: &[Descriptor; TARGETS], out: &mut [Tile]) {
    for (blocks, tile) in sources.iter().zip(out) {
        for (target, sums) in targets.iter().zip(tile) {
            for (block, sums) in blocks.iter().zip(sums) {
                *sums = [0; LANES];
                for (row, word) in block.0.iter().zip(target.as_chunks::<4>().0) {
                    for (sum, source) in sums.iter_mut().zip(row) {
                        *sum +=
                            (0..4).map(|k| u32::from(source[k]) * u32::from(word[k])).sum::<u32>();
                    }
                }
            }
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use super::{BLOCKS, Block, Descriptor, TARGETS, Tile};
    use bytemuck::cast;
    use std::arch::x86_64::*;

    #[inline(always)]
    fn word(descriptor: &Descriptor, k: usize) -> i32 {
        i32::from_ne_bytes(descriptor.as_chunks().0[k])
    }

    #[target_feature(enable = "avx512f,avx512vnni")]
    pub fn vnni(sources: &[[Block; BLOCKS]], targets: &[Descriptor; TARGETS], out: &mut [Tile]) {
        for (blocks, tile) in sources.iter().zip(out) {
            let mut sums = [[_mm512_setzero_si512(); BLOCKS]; TARGETS];
            for k in 0..32 {
                for (target, sums) in targets.iter().zip(&mut sums) {
                    let word = _mm512_set1_epi32(word(target, k));
                    for (block, sum) in blocks.iter().zip(sums) {
                        *sum = _mm512_dpbusd_epi32(*sum, cast(block.0[k]), word);
                    }
                }
            }
            *tile = cast(sums);
        }
    }

    /// Bytes are under 128, so the 16-bit sum of two products cannot saturate.
    #[target_feature(enable = "avx2")]
    pub fn avx2(sources: &[[Block; BLOCKS]], targets: &[Descriptor; TARGETS], out: &mut [Tile]) {
        let ones = _mm256_set1_epi16(1);
        for (blocks, tile) in sources.iter().zip(out) {
            for (index, block) in blocks.iter().enumerate() {
                let mut sums = [[_mm256_setzero_si256(); 2]; TARGETS];
                for (k, row) in block.0.iter().enumerate() {
                    for (target, sums) in targets.iter().zip(&mut sums) {
                        let word = _mm256_set1_epi32(word(target, k));
                        for (half, sum) in cast::<_, [__m256i; 2]>(*row).into_iter().zip(sums) {
                            *sum = _mm256_add_epi32(
                                *sum,
                                _mm256_madd_epi16(_mm256_maddubs_epi16(half, word), ones),
                            );
                        }
                    }
                }
                for (row, sums) in tile.iter_mut().zip(sums) {
                    row[index] = cast(sums);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::vision::verify::hash;

    #[test]
    fn every_version_gives_the_plain_dot_product() {
        let random = |n: u32| std::array::from_fn(|k| (hash(n * 128 + k as u32) % 128) as u8);
        let mut sources: Vec<Descriptor> = (0..37).map(random).collect();
        sources[5] = [127; 128];
        let targets = [random(100), random(101), [127; 128], [0; 128]];
        let mut blocks = Vec::new();
        interleave(&sources, &mut blocks);
        for multiply in available() {
            let mut tiles = [[[[9; LANES]; BLOCKS]; TARGETS]; 2];
            multiply(&blocks, &targets, &mut tiles);
            for (s, source) in sources.iter().enumerate() {
                for (t, target) in targets.iter().enumerate() {
                    let dot: u32 =
                        source.iter().zip(target).map(|(&a, &b)| u32::from(a) * u32::from(b)).sum();
                    assert_eq!(tiles[s / 32][t].as_flattened()[s % 32], dot);
                }
            }
        }
    }
}
