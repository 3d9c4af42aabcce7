//! The voxels: which blocks there are, and adding a view to them.

use super::FusionSettings;
use super::view::{Pixel, View};
use crate::geometry::{Rigid, Vec3};
use crate::vision::simd::*;
use rayon::prelude::*;
use std::collections::{HashMap, HashSet};

/// The voxels along a block's edge.
pub(super) const SIDE: i32 = 8;
pub(super) const BLOCK_LEN: usize = (SIDE * SIDE * SIDE) as usize;
/// However flat the angle, nothing is said of what lies more than this many bands behind a surface.
const MOST_BANDS_BEHIND: f32 = 2.5;
/// No block is further from the origin, so that voxels' coordinates are exact as `f32`.
const MOST_BLOCKS_AWAY: f32 = (1 << 20) as f32;

/// The coordinates of a block, or of a voxel.
pub(super) type Key = [i32; 3];

#[derive(Clone, Copy, Default)]
pub(super) struct Voxel {
    /// Positive in front of the surface.
    pub distance_m: f32,
    weight: f32,
    /// In 256ths of a level.
    colour: [u16; 3],
    colour_weight: f32,
    /// How many views had it within their band, and how many saw through it. Both are halved
    /// before either overflows.
    views: [u8; 2],
}

impl Voxel {
    pub fn colour(&self) -> Vec3 {
        Vec3::from(self.colour.map(|level| f32::from(level) / 256.0))
    }

    /// Whether enough views found a surface near it, and it is not inside one that went away.
    pub fn is_still(&self, settings: &FusionSettings) -> bool {
        let [near, through] = self.views.map(f32::from);
        let is_gone =
            self.distance_m < 0.0 && through > settings.max_through_share * (near + through);
        self.views[0] >= settings.min_views && !is_gone
    }

    #[inline(always)]
    fn count(&mut self, which: usize) {
        if self.views[which] == u8::MAX {
            self.views = self.views.map(|count| count.div_ceil(2));
        }
        self.views[which] += 1;
    }

    /// `depth_m` is the voxel's own, along the pixel's ray.
    #[inline(always)]
    fn add(&mut self, pixel: &Pixel, depth_m: f32) {
        let (short_m, band_m) = (pixel.depth_m - depth_m, pixel.band_m);
        let distance_m = short_m * pixel.facing;
        let is_seen = distance_m > -band_m && short_m > -MOST_BANDS_BEHIND * band_m;
        if is_seen {
            // Behind a surface the distance is a guess, and wrong at every corner and thin thing.
            let weight = pixel.weight * (1.0 + distance_m.min(0.0) / band_m).powi(2);
            let share = gain(&mut self.weight, weight);
            self.distance_m += share * (distance_m.min(band_m) - self.distance_m);
        }
        if is_seen && distance_m < band_m {
            let nearness = 1.0 - distance_m.abs() / band_m;
            let share = gain(&mut self.colour_weight, pixel.weight * nearness * nearness);
            for (mean, level) in self.colour.iter_mut().zip(pixel.colour) {
                let before = f32::from(*mean);
                *mean = (before + share * (256.0 * f32::from(level) - before) + 0.5) as u16;
            }
            self.count(0);
        } else if depth_m < pixel.free_m {
            self.count(1);
        }
    }
}

/// Adds `weight` to a mean's `total`, and returns its share of that.
#[inline(always)]
fn gain(total: &mut f32, weight: f32) -> f32 {
    *total += weight;
    weight / total.max(f32::MIN_POSITIVE)
}

/// Where within its block the voxel of this index lies.
pub(super) fn offset(index: usize) -> Key {
    [1, SIDE, SIDE * SIDE].map(|stride| index as i32 / stride % SIDE)
}

/// The blocks that some view has a surface in. All are known before any view is added, so that
/// every view can vote on every surface.
pub(crate) struct Blocks {
    settings: FusionSettings,
    keys: HashSet<Key>,
}

impl Blocks {
    pub fn new(settings: FusionSettings) -> Self {
        Self { settings, keys: Default::default() }
    }

    pub fn memory_mb(&self) -> usize {
        (self.keys.len() * BLOCK_LEN * size_of::<Voxel>()).div_ceil(1_000_000)
    }

    pub fn add(&mut self, view: &View) {
        let (width, block_m) = (view.camera.size().width, self.settings.voxel_m * SIDE as f32);
        let of_row = |(y, row): (usize, &[Pixel])| {
            let mut keys = Vec::new();
            for (x, pixel) in row.iter().enumerate().filter(|(_, pixel)| pixel.depth_m > 0.0) {
                let point = view.camera.unproject(x as f32, y as f32, pixel.depth_m);
                let centre = view.world_from_camera.apply(point) / block_m;
                // The surface is found between the voxels on its two sides, wherever noise puts it.
                let reach = (0.5 * pixel.band_m / block_m).min(2.0);
                let [low, high] =
                    [-reach, reach].map(|by| centre.map(|at| (at + by).floor() as i32));
                if centre.amax() < MOST_BLOCKS_AWAY && keys.last() != Some(&[low, high]) {
                    keys.push([low, high]);
                }
            }
            keys
        };
        let boxes: Vec<_> = view.pixels.par_chunks(width).enumerate().map(of_row).collect();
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

/// The still scene as distances to its surface.
pub struct Volume {
    pub(super) settings: FusionSettings,
    /// In order.
    pub(super) keys: Vec<Key>,
    pub(super) slots: HashMap<Key, usize>,
    /// Each block's in turn.
    pub(super) voxels: Vec<Voxel>,
}

impl From<Blocks> for Volume {
    fn from(Blocks { settings, keys }: Blocks) -> Self {
        let mut keys = Vec::from_iter(keys);
        keys.sort_unstable();
        Self {
            settings,
            slots: keys.iter().copied().zip(0..).collect(),
            voxels: vec![Voxel::default(); keys.len() * BLOCK_LEN],
            keys,
        }
    }
}

impl Volume {
    pub(crate) fn add(&mut self, view: &View) {
        let voxel_m = self.settings.voxel_m;
        let camera_from_world = view.world_from_camera.inverse();
        let farthest_m = view.pixels.iter().fold(0.0f32, |most, pixel| {
            most.max(pixel.free_m).max(pixel.depth_m + MOST_BANDS_BEHIND * pixel.band_m)
        });
        let blocks = self.voxels.par_chunks_mut(BLOCK_LEN).zip(&self.keys).with_min_len(64);
        blocks.for_each(|(voxels, key)| {
            let origin = Vec3::from(key.map(|at| (at * SIDE) as f32 * voxel_m));
            if may_show(view, &camera_from_world, origin, voxel_m * SIDE as f32, farthest_m) {
                add_to_block(view, &camera_from_world, origin, voxel_m, voxels);
            }
        });
    }
}

fn add_to_block(
    view: &View,
    camera_from_world: &Rigid,
    origin: Vec3,
    voxel_m: f32,
    voxels: &mut [Voxel],
) {
    on_simd!(simd => for (first, voxels) in (0..).step_by(LANES).zip(voxels.chunks_mut(LANES)) {
        let (index, bits) = (simd.counting(first), SIDE.ilog2());
        let points = Points {
            x: float(index & (SIDE - 1)) * voxel_m + origin.x,
            y: float((index >> bits) & (SIDE - 1)) * voxel_m + origin.y,
            z: float(index >> (2 * bits)) * voxel_m + origin.z,
        };
        let points = points.moved(camera_from_world);
        let ([x, y], inside) = points.nearest_pixels(&view.camera, 0);
        let (places, depths_m) = ((y * view.camera.width + x).to_array(), points.z.to_array());
        for lane in set_bits(inside.to_bitmask()) {
            voxels[lane].add(&view.pixels[places[lane] as usize], depths_m[lane]);
        }
    })
}

/// Whether the ball around a block reaches into the view.
fn may_show(view: &View, camera_from_world: &Rigid, origin: Vec3, side_m: f32, far_m: f32) -> bool {
    let (camera, radius_m) = (&view.camera, 0.87 * side_m);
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
