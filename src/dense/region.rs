//! Regions: cubes of 4x4x4 blocks. Blocks are culled, paged, corrected and shown by regions.

use crate::vision::fusion::{BLOCK_SIDE, BlockKey};

const SIDE_BITS: u32 = 2;
pub(super) const REGION_SIDE: i32 = 1 << SIDE_BITS;

pub(super) type RegionKey = [i32; 3];

pub(super) fn region_of(block: BlockKey) -> RegionKey {
    block.map(|at| at >> SIDE_BITS)
}

pub(super) fn region_side_m(voxel_m: f32) -> f32 {
    voxel_m * (BLOCK_SIDE * REGION_SIDE) as f32
}

/// A block's bit in a set of the blocks of its region.
pub(super) fn bit_of(block: BlockKey) -> u64 {
    let [x, y, z] = block.map(|at| at & (REGION_SIDE - 1));
    1 << (x + REGION_SIDE * (y + REGION_SIDE * z))
}

/// The 27 cubes around one and itself, by x, then y, then z.
pub(super) fn around(key: [i32; 3]) -> [[i32; 3]; 27] {
    std::array::from_fn(|at| {
        let at = at as i32;
        [key[0] + at % 3 - 1, key[1] + at / 3 % 3 - 1, key[2] + at / 9 - 1]
    })
}
