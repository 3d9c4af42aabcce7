//! Regions: cubes of 4x4x4 blocks. Blocks are culled, paged, corrected and shown by regions.

use crate::vision::fusion::{BLOCK_SIDE, BlockKey};

const SIDE_BITS: u32 = 2;
pub(super) const REGION_SIDE: i32 = 1 << SIDE_BITS;
pub(super) const REGION_BLOCKS: usize = 1 << (3 * SIDE_BITS);

pub(super) type RegionKey = [i32; 3];

pub(super) fn region_of(block: BlockKey) -> RegionKey {
    block.map(|at| at >> SIDE_BITS)
}

pub(super) fn region_side_m(voxel_m: f32) -> f32 {
    voxel_m * (BLOCK_SIDE * REGION_SIDE) as f32
}

/// A block's place among those of its region, by x, then y, then z.
pub(super) fn index_of(block: BlockKey) -> usize {
    let [x, y, z] = block.map(|at| at & (REGION_SIDE - 1));
    (x + REGION_SIDE * (y + REGION_SIDE * z)) as usize
}

/// The inverse of [`region_of`] and [`index_of`].
pub(super) fn block_at([x, y, z]: RegionKey, index: usize) -> BlockKey {
    let within = |axis: u32| (index as i32 >> (SIDE_BITS * axis)) & (REGION_SIDE - 1);
    [x << SIDE_BITS | within(0), y << SIDE_BITS | within(1), z << SIDE_BITS | within(2)]
}

/// A block's bit in a set of the blocks of its region.
pub(super) fn bit_of(block: BlockKey) -> u64 {
    1 << index_of(block)
}

/// The 27 cubes around one and itself, by x, then y, then z.
pub(super) fn around(key: [i32; 3]) -> [[i32; 3]; 27] {
    std::array::from_fn(|at| {
        let at = at as i32;
        [key[0] + at % 3 - 1, key[1] + at / 3 % 3 - 1, key[2] + at / 9 - 1]
    })
}

/// A set of a region's blocks with all their neighbours, as a set for each region of [`around`].
pub(super) fn dilated(bits: u64) -> [u64; 27] {
    /// The blocks on the lowest face along each axis.
    const FACES: [u64; 3] = [0x1111_1111_1111_1111, 0x000f_000f_000f_000f, 0xffff];
    let along = |bits: u64, axis: usize| {
        let step = 1 << (SIDE_BITS * axis as u32);
        let (low, high) = (FACES[axis], FACES[axis] << (3 * step));
        let own = bits | (bits & !high) << step | (bits & !low) >> step;
        [(bits & low) << (3 * step), own, (bits & high) >> (3 * step)]
    };
    std::array::from_fn(|at| along(along(along(bits, 0)[at % 3], 1)[at / 3 % 3], 2)[at / 9])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_and_an_index_name_one_block() {
        for block in [[0, 1, 2], [-1, -4, 7], [-5, 3, 100]] {
            assert_eq!(block_at(region_of(block), index_of(block)), block);
        }
    }

    #[test]
    fn dilating_a_block_gives_the_27_around_it() {
        for block in (0..64).map(|at| [at % 4, at / 4 % 4, at / 16]) {
            let in_region = |region| {
                around(block).into_iter().filter(|&own| region_of(own) == region).map(bit_of).sum()
            };
            assert_eq!(dilated(bit_of(block)), around([0; 3]).map::<_, u64>(in_region));
        }
    }
}
