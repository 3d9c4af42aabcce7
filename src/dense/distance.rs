//! The distance from any point to the surface.
//!
//! It is not stored. A query descends from patches to blocks to vertices, nearest first, so there is no
//! field to keep up to date, and no memory is spent on free space.

use super::region::{RegionKey, region_side_m};
use super::volume::Volume;
use crate::geometry::Vec3;
use crate::vision::fusion::{BLOCK_SIDE, BlockMesh, NetVertex};

const BEHIND_COSINE: f32 = 0.7;
/// A mesh's rim lies up to a voxel to either side of the true one, and on average this far short of it.
const CUT_VOXELS: f32 = 0.15;

/// How far a point is from the nearest surface.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Distance {
    /// It is negative behind the surface.
    pub metres: f32,
    /// The unit vector along which it grows.
    pub gradient: [f32; 3],
}

impl Volume {
    /// The distance from a point of the world to the nearest surface, if one is within `max_m`.
    ///
    /// Only what was seen is known: [`Self::was_seen_free`] tells whether the point itself was.
    pub fn distance(&self, point_m: [f32; 3], max_m: f32) -> Option<Distance> {
        let point = Vec3::from(point_m);
        let nearest = self.nearest_vertex(point, max_m)?;
        let (offset, normal) =
            (point - Vec3::from(nearest.position_m), nearest.normal().normalize());
        let along_m = offset.dot(&normal);
        // Between its vertices, the surface is their tangent plane.
        let (metres, gradient) = if (offset - normal * along_m).norm() < self.voxel_m {
            (along_m, normal)
        } else {
            // Beside the rim of a surface, a point is not behind it.
            let sign = if along_m < -BEHIND_COSINE * offset.norm() { -1.0 } else { 1.0 };
            (sign * offset.norm() - CUT_VOXELS * self.voxel_m, offset.normalize() * sign)
        };
        Some(Distance { metres, gradient: gradient.into() })
    }

    fn nearest_vertex<'a>(&'a self, point: Vec3, max_m: f32) -> Option<&'a NetVertex> {
        let squared_to_cube = |key: [i32; 3], side_m: f32| {
            let low = Vec3::from(key.map(|at| at as f32 * side_m));
            (low - point).sup(&(point - low.add_scalar(side_m))).sup(&Vec3::zeros()).norm_squared()
        };
        let (region_m, block_m) = (region_side_m(self.voxel_m), self.voxel_m * BLOCK_SIDE as f32);
        let (mut limit, mut nearest) = (max_m * max_m.abs(), None);
        let mut search = |block: &'a BlockMesh, limit: &mut f32| {
            for vertex in &*block.vertices {
                let squared = (Vec3::from(vertex.position_m) - point).norm_squared();
                if squared <= *limit {
                    (*limit, nearest) = (squared, Some(vertex));
                }
            }
        };
        // Near a surface, the point's own block rules out most others.
        let own_key = point.map(|at| (at / block_m).floor() as i32).into();
        self.block(own_key).into_iter().for_each(|own| search(own, &mut limit));
        let reach_m = limit.sqrt() + self.voxel_m;
        let [first, last] =
            [-reach_m, reach_m].map(|by| point.map(|at| ((at + by) / region_m).floor() as i32));
        let slab = self.patches.range(RegionKey::from(first)..=last.sup(&first).into());
        let patches = slab.map(|(&key, patch)| (squared_to_cube(key, region_m), patch));
        let mut patches = Vec::from_iter(patches.filter(|own| own.0 <= limit));
        patches.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut blocks = Vec::new();
        for (squared, patch) in patches {
            if squared > limit {
                break;
            }
            let others = patch.blocks().iter().filter(|own| own.key != own_key);
            let others = others.map(|own| (squared_to_cube(own.key, block_m), own));
            blocks.extend(others.filter(|own| own.0 <= limit));
            blocks.sort_by(|a, b| a.0.total_cmp(&b.0));
            for (squared, block) in blocks.drain(..) {
                if squared <= limit {
                    search(block, &mut limit);
                }
            }
        }
        nearest
    }
}
