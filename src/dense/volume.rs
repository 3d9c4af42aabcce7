//! What has been fused, as it was at one moment.

use super::region::{RegionKey, region_of};
use super::sight::Sight;
use super::surface::{Surface, Vertex};
use crate::vision::fusion::{BLOCK_SIDE, BlockKey, BlockMesh, CELL_SIDE, NetVertex};
use nalgebra::Vector3;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

/// The coordinates of a patch, in cubes of 32 voxels a side.
pub type PatchId = [i32; 3];
pub(super) type Patches = BTreeMap<RegionKey, Patch>;

/// The mesh within one cube of a [`Volume`]. A clone is cheap.
#[derive(Debug, Clone, PartialEq)]
pub struct Patch(Arc<[BlockMesh]>);

impl Patch {
    pub(super) fn new(mut blocks: Vec<BlockMesh>) -> Option<Self> {
        blocks.sort_unstable_by_key(|own| own.key);
        (!blocks.is_empty()).then(|| Self(blocks.into()))
    }

    pub(super) fn blocks(&self) -> &[BlockMesh] {
        &self.0
    }

    /// Its triangles. A vertex on the border between two blocks is there once for each.
    pub fn surface(&self) -> Surface {
        let mut surface = Surface::default();
        for block in self.blocks() {
            let first = surface.vertices.len() as u32;
            surface.vertices.extend(block.vertices.iter().map(Vertex::from));
            let triangles = block.triangles.iter().map(|own| own.map(|at| first + u32::from(at)));
            surface.triangles.extend(triangles);
        }
        surface
    }

    /// For each vertex of [`Self::surface`], how many frames saw it, up to 255.
    pub fn coverage(&self) -> Vec<u8> {
        self.blocks().iter().flat_map(|own| &*own.vertices).map(|own| own.frames).collect()
    }

    /// Each vertex that is in no other patch.
    pub(super) fn own_vertices(&self) -> impl Iterator<Item = &NetVertex> {
        self.blocks().iter().flat_map(own_vertices)
    }
}

fn own_vertices(block: &BlockMesh) -> impl Iterator<Item = &NetVertex> {
    block.vertices.iter().filter(|own| own.voxel().iter().all(|&at| at >= 0))
}

/// The surface of the static scene, as a truncated signed distance field (TSDF) gave it, and the space
/// that was seen to be free. It does not change, and a clone is cheap.
#[derive(Clone, Default)]
pub struct Volume {
    pub(super) voxel_m: f32,
    pub(super) patches: Patches,
    pub(super) sights: Vec<Arc<Sight>>,
    pub(super) down: Option<Vector3<f64>>,
    pub(super) segment: usize,
    pub(super) block_counts: [usize; 2],
}

impl Volume {
    /// The edge of a voxel.
    pub fn voxel_m(&self) -> f32 {
        self.voxel_m
    }

    /// The segment of the map in whose frame of reference it is.
    pub fn segment(&self) -> usize {
        self.segment
    }

    /// How many blocks of 8 KiB were on the device, and how many had left it for the host.
    pub fn block_counts(&self) -> [usize; 2] {
        self.block_counts
    }

    /// The patches that differ from those of an `earlier` volume of the same run, or of an empty one.
    /// One that has gone is `None`.
    pub fn changes_since<'a>(
        &'a self,
        earlier: &'a Self,
    ) -> impl Iterator<Item = (PatchId, Option<&'a Patch>)> {
        let is_new = |(id, own): &(&PatchId, &Patch)| {
            earlier.patches.get(*id).is_none_or(|old| !Arc::ptr_eq(&old.0, &own.0))
        };
        let gone = earlier.patches.keys().filter(|id| !self.patches.contains_key(*id));
        let changed = self.patches.iter().filter(is_new).map(|(id, own)| (*id, Some(own)));
        changed.chain(gone.map(|id| (*id, None)))
    }

    /// Whether a kept frame saw through this point of the world.
    pub fn was_seen_free(&self, point_m: [f32; 3]) -> bool {
        self.sights.iter().any(|sight| sight.is_free(point_m.into()))
    }

    /// A point for each cell that the surface crosses.
    pub fn cloud(&self) -> Surface {
        let vertices = self.patches.values().flat_map(Patch::own_vertices).map(Vertex::from);
        Surface { vertices: vertices.collect(), triangles: Vec::new() }
    }

    /// The points of [`Self::cloud`] joined by triangles. Points without a triangle are left out.
    pub fn mesh(&self) -> Surface {
        let blocks = Vec::from_iter(self.patches.values().flat_map(Patch::blocks));
        let mut count = 0;
        let mut firsts = FxHashMap::default();
        for block in &blocks {
            firsts.insert(block.key, count);
            count += block.vertices.len() as u32;
        }
        let welded = blocks.par_iter().flat_map_iter(|block| {
            let id = |vertex: &NetVertex| {
                let (owner, index) = self.owner(block.key, vertex)?;
                Some(firsts[&owner] + index as u32)
            };
            let ids = Vec::from_iter(block.vertices.iter().map(id));
            block.triangles.iter().filter_map(move |own| {
                let [a, b, c] = own.map(|at| ids[usize::from(at)]);
                Some([a?, b?, c?])
            })
        });
        let vertices = blocks.iter().flat_map(|own| &*own.vertices).map(Vertex::from).collect();
        Surface { vertices, triangles: welded.collect() }.without_unused_vertices()
    }

    pub(super) fn block(&self, key: BlockKey) -> Option<&BlockMesh> {
        let blocks = self.patches.get(&region_of(key))?.blocks();
        Some(&blocks[blocks.binary_search_by_key(&key, |own| own.key).ok()?])
    }

    /// The block that a vertex of the block at `key` belongs to, and its index there.
    fn owner(&self, key: BlockKey, vertex: &NetVertex) -> Option<(BlockKey, usize)> {
        let voxel = vertex.voxel();
        let key = [0, 1, 2].map(|axis| key[axis] + voxel[axis].div_euclid(BLOCK_SIDE));
        let cell =
            voxel.iter().rfold(0, |cell, at| cell * CELL_SIDE + at.rem_euclid(BLOCK_SIDE) + 1);
        Some((
            key,
            self.block(key)?.vertices.binary_search_by_key(&(cell as u16), |own| own.cell).ok()?,
        ))
    }

    /// Adds what else is known of its segment.
    pub(crate) fn placed(
        self,
        segment: usize,
        sights: Vec<Arc<Sight>>,
        down: Option<Vector3<f64>>,
    ) -> Self {
        Self { segment, sights, down, ..self }
    }
}

impl fmt::Debug for Volume {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Volume").field("patches", &self.patches.len()).finish_non_exhaustive()
    }
}
