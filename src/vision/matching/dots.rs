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
struct Block([[[u8; 4]; LANES]; 32]);

/// The sources that are multiplied at once.
#[derive(Clone, Copy)]
pub(super) struct SourceGroup {
    blocks: [Block; BLOCKS],
    /// The largest [`quarter_energy`] among them.
    energy: u32,
}

/// The targets that are multiplied at once.
#[derive(Clone, Copy)]
pub(super) struct TargetGroup<'a> {
    descriptors: [&'a Descriptor; TARGETS],
    /// The largest [`quarter_energy`] among them.
    energy: u32,
}

/// For each target, its dot products with each of the blocks.
pub(super) type Tile<S> = [[Ints<S>; BLOCKS]; TARGETS];

/// Interleaves `descriptors`, padding with zeros.
#[inline(always)]
pub(super) fn interleave<'a, S: Simd>(
    simd: S,
    descriptors: impl ExactSizeIterator<Item = &'a Descriptor>,
) -> Vec<SourceGroup> {
    let empty = SourceGroup { blocks: [Block([[[0; 4]; LANES]; 32]); BLOCKS], energy: 0 };
    let mut groups = vec![empty; descriptors.len().div_ceil(LANES * BLOCKS)];
    for (index, descriptor) in descriptors.enumerate() {
        let group = &mut groups[index / (LANES * BLOCKS)];
        group.energy = group.energy.max(quarter_energy(simd, descriptor));
        let block = &mut group.blocks[index / LANES % BLOCKS];
        for (row, word) in block.0.iter_mut().zip(descriptor.as_chunks().0) {
            row[index % LANES] = *word;
        }
    }
    groups
}

impl<'a> TargetGroup<'a> {
    #[inline(always)]
    pub fn new<S: Simd>(simd: S, descriptors: [&'a Descriptor; TARGETS]) -> Self {
        let mut group = Self { descriptors, energy: 0 };
        for descriptor in descriptors {
            group.energy = group.energy.max(quarter_energy(simd, descriptor));
        }
        group
    }
}

/// The largest squared norm among the quarters that AVX2 sums in 16 bits. Others save the work.
#[inline(always)]
fn quarter_energy<S: Simd>(simd: S, descriptor: &Descriptor) -> u32 {
    if !cfg!(target_arch = "x86_64") || S::f32s::LEN != LANES / 2 {
        return u32::MAX;
    }
    let mut most = 0;
    for half in descriptor.as_chunks::<64>().0 {
        let bytes = u8x64::load_array_ref(simd, half);
        for quarter in [0xffff, !0xffff] {
            let own = bytes & simd.ints(quarter).bitcast::<u8x64<S>>();
            most = most.max(add_products(simd.ints(0), own, own).reduce_sum() as u32);
        }
    }
    most
}

#[inline(always)]
pub(super) fn multiply<S: Simd>(
    simd: S,
    sources: &SourceGroup,
    targets: TargetGroup<'_>,
) -> Tile<S> {
    let (blocks, TargetGroup { descriptors: targets, energy }) = (&sources.blocks, targets);
    // By Cauchy-Schwarz, no sum over a quarter can then overflow. That nearly always holds.
    if sources.energy.checked_mul(energy).is_some() {
        #[cfg(target_arch = "x86_64")]
        if simd.level().as_avx512().is_none()
            && let Some(avx2) = simd.level().as_avx2()
        {
            let first = multiply_in_16_bits(avx2, &blocks[0], targets);
            return tile_of(simd, [first, multiply_in_16_bits(avx2, &blocks[1], targets)]);
        }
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

/// Accumulates in 16 bits, which halves the multiplications. Each sum covers a quarter of a descriptor.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn multiply_in_16_bits(
    _: fearless_simd::Avx2,
    block: &Block,
    targets: [&Descriptor; TARGETS],
) -> [[i32; LANES]; TARGETS] {
    use bytemuck::cast;
    use std::arch::x86_64::*;
    // SAFETY: the token proves that the processor has AVX2.
    unsafe {
        // The sums begin at the lowest signed value, so that one signed instruction widens them.
        let mut totals = [[_mm256_set1_epi32(-4 * i32::from(i16::MIN)); 2]; TARGETS];
        for half in 0..2 {
            let mut sums = [[_mm256_set1_epi16(i16::MIN); 2]; TARGETS];
            for k in 0..16 {
                let k = half * 16 + k;
                let row: [__m256i; 2] = cast(block.0[k]);
                for (target, sums) in sums.iter_mut().enumerate() {
                    let word = i32::from_ne_bytes(targets[target].as_chunks().0[k]);
                    for (side, sum) in sums.iter_mut().enumerate() {
                        let products = _mm256_maddubs_epi16(row[side], _mm256_set1_epi32(word));
                        *sum = _mm256_add_epi16(*sum, products);
                    }
                }
            }
            for (at, total) in totals.as_flattened_mut().iter_mut().enumerate() {
                let pair = _mm256_madd_epi16(sums.as_flattened()[at], _mm256_set1_epi16(1));
                *total = _mm256_add_epi32(*total, pair);
            }
        }
        cast(totals)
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
        // A quarter of 45s times itself just fits in 16 bits, and one of 46s does not.
        [(48, 45), (48, 46), (128, 127)].into_iter().for_each(check);
    }

    fn check((end, constant): (u32, u8)) {
        let random = |n: u32| std::array::from_fn(|k| (hash(n * 128 + k as u32) % end) as u8);
        let mut sources: Vec<Descriptor> = (0..37).map(random).collect();
        sources[5] = [127; 128];
        sources[35] = [constant; 128];
        let targets = [random(100), random(101), [constant; 128], [0; 128]];
        for (level, (s, source)) in levels()
            .into_iter()
            .flat_map(|level| sources.iter().enumerate().map(move |source| (level, source)))
        {
            let found = fearless_simd::dispatch!(level, simd => {
                let groups = interleave(simd, sources.iter());
                let targets = TargetGroup::new(simd, targets.each_ref());
                multiply(simd, &groups[s / 32], targets).map(|dots| dots[s % 32 / LANES][s % LANES])
            });
            let products = |target: Descriptor| {
                source.iter().zip(target).map(|(&a, b)| i32::from(a) * i32::from(b)).sum::<i32>()
            };
            assert_eq!(found, targets.map(products), "{level:?}");
        }
    }
}
