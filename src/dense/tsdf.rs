//! The TSDF: allocating its blocks of voxels, and integrating frames into them.

use super::FusionSettings;
use super::depth_frame::{DepthFrame, DepthSample};
use crate::geometry::{Rigid, Vec3};
use crate::vision::simd::*;
use rayon::prelude::*;
use std::collections::{HashMap, HashSet};

/// The voxels along a block's edge.
pub(super) const BLOCK_SIDE: i32 = 8;
pub(super) const BLOCK_VOXELS: usize = (BLOCK_SIDE * BLOCK_SIDE * BLOCK_SIDE) as usize;
/// Even at a grazing angle, no voxel is updated more than this many truncation distances behind a
/// surface, along the ray.
const MAX_BANDS_BEHIND: f32 = 2.5;
/// Bounds the coordinates of blocks, so that those of voxels are exact in `f32`.
const MAX_BLOCK_INDEX: f32 = (1 << 20) as f32;

/// The coordinates of a block, or of a voxel.
pub(super) type GridIndex = [i32; 3];

/// Indices into [`Voxel::observations`].
const NEAR_SURFACE: usize = 0;
const FREE_SPACE: usize = 1;

#[derive(Clone, Copy, Default)]
pub(super) struct Voxel {
    /// The weighted mean of the truncated signed distance, positive in front of the surface.
    pub distance_m: f32,
    weight: f32,
    /// The weighted mean colour, in 256ths of an 8-bit level.
    colour: [u16; 3],
    colour_weight: f32,
    /// How many frames had the voxel within the truncation distance of a surface, and how many saw
    /// it as free space. Both counts are halved before either overflows.
    observations: [u8; 2],
}

impl Voxel {
    pub fn colour(&self) -> Vec3 {
        Vec3::from(self.colour.map(|level| f32::from(level) / 256.0))
    }

    /// Whether enough frames saw a surface near the voxel, and it is not inside something that
    /// moved away.
    pub fn is_static(&self, settings: &FusionSettings) -> bool {
        let [near, through] = self.observations.map(f32::from);
        let has_moved_away =
            self.distance_m < 0.0 && through > settings.max_through_share * (near + through);
        self.observations[NEAR_SURFACE] >= settings.min_views && !has_moved_away
    }

    #[inline(always)]
    fn count(&mut self, which: usize) {
        if self.observations[which] == u8::MAX {
            self.observations = self.observations.map(|count| count.div_ceil(2));
        }
        self.observations[which] += 1;
    }

    /// Integrates the pixel that the voxel projects to. `depth_m` is the voxel's depth in that
    /// camera.
    #[inline(always)]
    fn integrate(&mut self, pixel: &DepthSample, depth_m: f32) {
        let depth_gap_m = pixel.depth_m - depth_m;
        let band_m = pixel.band_m;
        let distance_m = depth_gap_m * pixel.facing;
        let is_observed = distance_m > -band_m && depth_gap_m > -MAX_BANDS_BEHIND * band_m;
        if is_observed {
            // The weight falls off behind the surface, where the distance is a guess that is wrong
            // at every corner and thin object.
            let weight = pixel.weight * (1.0 + distance_m.min(0.0) / band_m).powi(2);
            let share = accumulate_weight(&mut self.weight, weight);
            self.distance_m += share * (distance_m.min(band_m) - self.distance_m);
        }
        if is_observed && distance_m < band_m {
            let closeness = 1.0 - distance_m.abs() / band_m;
            let share =
                accumulate_weight(&mut self.colour_weight, pixel.weight * closeness * closeness);
            for (mean, level) in self.colour.iter_mut().zip(pixel.colour) {
                let before = f32::from(*mean);
                *mean = (before + share * (256.0 * f32::from(level) - before) + 0.5) as u16;
            }
            self.count(NEAR_SURFACE);
        } else if depth_m < pixel.free_m {
            self.count(FREE_SPACE);
        }
    }
}

/// Adds `weight` to the `total` of a running mean, and returns its share of the new total.
#[inline(always)]
fn accumulate_weight(total: &mut f32, weight: f32) -> f32 {
    *total += weight;
    weight / total.max(f32::MIN_POSITIVE)
}

/// The coordinates, within its block, of the voxel with this index.
pub(super) fn voxel_in_block(index: usize) -> GridIndex {
    [1, BLOCK_SIDE, BLOCK_SIDE * BLOCK_SIDE].map(|stride| index as i32 / stride % BLOCK_SIDE)
}

/// The first pass over the frames, which collects the blocks that hold a surface. All blocks are
/// allocated before any frame is integrated, so that every frame can carve free space in them.
pub(crate) struct BlockAllocator {
    settings: FusionSettings,
    keys: HashSet<GridIndex>,
}

impl BlockAllocator {
    pub fn new(settings: FusionSettings) -> Self {
        Self { settings, keys: Default::default() }
    }

    pub fn memory_mb(&self) -> usize {
        (self.keys.len() * BLOCK_VOXELS * size_of::<Voxel>()).div_ceil(1_000_000)
    }

    pub fn allocate(&mut self, frame: &DepthFrame) {
        let width = frame.camera.size().width;
        let block_m = self.settings.voxel_m * BLOCK_SIDE as f32;
        let boxes_of_row = |(y, row): (usize, &[DepthSample])| {
            let mut keys = Vec::new();
            for (x, pixel) in row.iter().enumerate().filter(|(_, pixel)| pixel.depth_m > 0.0) {
                let point = frame.camera.unproject(x as f32, y as f32, pixel.depth_m);
                let centre = frame.world_from_camera.apply(point) / block_m;
                // Extraction needs the voxels on both sides of the surface, wherever noise puts it.
                let reach = (0.5 * pixel.band_m / block_m).min(2.0);
                let [low, high] =
                    [-reach, reach].map(|by| centre.map(|at| (at + by).floor() as i32));
                if centre.amax() < MAX_BLOCK_INDEX && keys.last() != Some(&[low, high]) {
                    keys.push([low, high]);
                }
            }
            keys
        };
        let boxes: Vec<_> = frame.pixels.par_chunks(width).enumerate().map(boxes_of_row).collect();
        let boxes: HashSet<_> = boxes.into_iter().flatten().collect();
        for [low, high] in boxes {
            for z in low.z..=high.z {
                for y in low.y..=high.y {
                    self.keys.extend((low.x..=high.x).map(|x| [x, y, z]));
                }
            }
        }
    }
}

/// The static scene as a truncated signed distance field (TSDF).
pub struct Volume {
    pub(super) settings: FusionSettings,
    /// The coordinates of the blocks, sorted.
    pub(super) keys: Vec<GridIndex>,
    /// The position of each block in `keys`.
    pub(super) slots: HashMap<GridIndex, usize>,
    /// The voxels of all blocks, in the order of `keys`.
    pub(super) voxels: Vec<Voxel>,
}

impl From<BlockAllocator> for Volume {
    fn from(BlockAllocator { settings, keys }: BlockAllocator) -> Self {
        let mut keys = Vec::from_iter(keys);
        keys.sort_unstable();
        Self {
            settings,
            slots: keys.iter().copied().zip(0..).collect(),
            voxels: vec![Voxel::default(); keys.len() * BLOCK_VOXELS],
            keys,
        }
    }
}

impl Volume {
    pub(crate) fn integrate(&mut self, frame: &DepthFrame) {
        let voxel_m = self.settings.voxel_m;
        let camera_from_world = frame.world_from_camera.inverse();
        let farthest_m = frame.pixels.iter().fold(0.0f32, |most, pixel| {
            most.max(pixel.free_m).max(pixel.depth_m + MAX_BANDS_BEHIND * pixel.band_m)
        });
        let blocks = self.voxels.par_chunks_mut(BLOCK_VOXELS).zip(&self.keys).with_min_len(64);
        blocks.for_each(|(voxels, key)| {
            let origin = Vec3::from(key.map(|at| (at * BLOCK_SIDE) as f32 * voxel_m));
            if intersects_frustum(
                frame,
                &camera_from_world,
                origin,
                voxel_m * BLOCK_SIDE as f32,
                farthest_m,
            ) {
                integrate_block(frame, &camera_from_world, origin, voxel_m, voxels);
            }
        });
    }
}

fn integrate_block(
    frame: &DepthFrame,
    camera_from_world: &Rigid,
    origin: Vec3,
    voxel_m: f32,
    voxels: &mut [Voxel],
) {
    on_simd!(simd => for (first, voxels) in (0..).step_by(LANES).zip(voxels.chunks_mut(LANES)) {
        let index = simd.iota(first);
        let bits = BLOCK_SIDE.ilog2();
        let points = Points {
            x: to_float(index & (BLOCK_SIDE - 1)) * voxel_m + origin.x,
            y: to_float((index >> bits) & (BLOCK_SIDE - 1)) * voxel_m + origin.y,
            z: to_float(index >> (2 * bits)) * voxel_m + origin.z,
        };
        let points = points.transformed(camera_from_world);
        let ([x, y], inside) = points.nearest_pixels(&frame.camera, 0);
        let pixel_indices = (y * frame.camera.width + x).to_array();
        let depths_m = points.z.to_array();
        for lane in set_bits(inside.to_bitmask()) {
            voxels[lane].integrate(&frame.pixels[pixel_indices[lane] as usize], depths_m[lane]);
        }
    })
}

/// Whether a block's bounding sphere intersects the frame's frustum, out to `far_m`.
fn intersects_frustum(
    frame: &DepthFrame,
    camera_from_world: &Rigid,
    origin: Vec3,
    side_m: f32,
    far_m: f32,
) -> bool {
    let camera = &frame.camera;
    let radius_m = 0.87 * side_m;
    let centre = camera_from_world.apply(origin.add_scalar(0.5 * side_m));
    let low = camera.unproject(-0.5, -0.5, 1.0);
    let high = camera.unproject(camera.width as f32, camera.height as f32, 1.0);
    let is_between = |axis: usize| {
        let beyond = |slope: f32| (centre[axis] - slope * centre.z) / (1.0 + slope * slope).sqrt();
        beyond(low[axis]) > -radius_m && beyond(high[axis]) < radius_m
    };
    centre.z - radius_m < far_m && is_between(0) && is_between(1)
}

impl std::fmt::Debug for Volume {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Volume").field("blocks", &self.keys.len()).finish_non_exhaustive()
    }
}
