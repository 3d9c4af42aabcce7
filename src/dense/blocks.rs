//! The blocks of a TSDF, and their meshes.
//!
//! A fixed number of slots is on the device. When those run out, the regions that are furthest from where
//! the work is go to the host, and each comes back when it is needed.

use super::region::{RegionKey, around, bit_of, dilated, region_of, region_side_m};
use super::volume::{Patch, Patches, Volume};
use crate::vision::backend::Methods;
use crate::vision::device::Result;
use crate::vision::fusion::{
    ABSENT, Block, BlockKey, BlockVoxels, CHANGED, Frustum, Fuse, HAS_SURFACE, Model,
    Neighbourhood, View,
};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::Arc;

/// A region's mesh needs the 27 around it and itself.
const LEAST_SLOTS: usize = 2048;

#[derive(Default)]
struct Region {
    blocks: Vec<Block>,
    /// The voxels of each block, while the region is off the device.
    stored: Vec<BlockVoxels>,
    /// The blocks that have changed since they were meshed.
    changed: u64,
}

pub(crate) struct Blocks<M: Methods> {
    model: Model,
    fuser: M::Fuser,
    reader: M::Reader,
    voxels: M::Array<BlockVoxels>,
    capacity: usize,
    /// The slots that are not in use. Their voxels are empty.
    free: Vec<u32>,
    /// The slot of each block on the device.
    slots: FxHashMap<BlockKey, u32>,
    regions: BTreeMap<RegionKey, Region>,
    /// The blocks that have gone since the last mesh.
    removed: Vec<BlockKey>,
    stored_blocks: usize,
    patches: Patches,
}

impl<M: Methods> Blocks<M> {
    pub fn new(device: &M, model: &Model, capacity: usize) -> Result<Self> {
        let capacity = capacity.max(LEAST_SLOTS);
        Ok(Self {
            model: *model,
            fuser: Fuse::new(device, model)?,
            reader: device.reader()?,
            voxels: device.zeroed(capacity)?,
            capacity,
            free: (0..capacity as u32).rev().collect(),
            slots: FxHashMap::default(),
            regions: BTreeMap::new(),
            removed: Vec::new(),
            stored_blocks: 0,
            patches: Patches::new(),
        })
    }

    pub fn blocks_in(&self, region: RegionKey) -> usize {
        self.regions.get(&region).map_or(0, |own| own.blocks.len())
    }

    pub fn regions(&self) -> Vec<RegionKey> {
        self.regions.keys().copied().collect()
    }

    /// The regions that are in a frustum, or within `margin_m` of it.
    pub fn regions_in(&self, frustum: &Frustum, margin_m: f32) -> Vec<RegionKey> {
        let side_m = region_side_m(self.model.voxel_m);
        self.regions
            .keys()
            .copied()
            .filter(|&key| frustum.meets_cube(key, side_m, margin_m))
            .collect()
    }

    /// Adds the blocks that a view's surface needs. Returns the regions that have gained any.
    pub fn allocate(&mut self, view: &View<'_, M>) -> Result<Vec<RegionKey>> {
        let keys = self.fuser.find_blocks(view)?;
        self.add(keys)
    }

    /// Adds those of these blocks that are new. Returns the regions that have gained any.
    pub fn add(&mut self, mut keys: Vec<BlockKey>) -> Result<Vec<RegionKey>> {
        keys.retain(|key| !self.slots.contains_key(key));
        keys.sort_unstable_by_key(|&key| (region_of(key), key));
        keys.dedup();
        let mut grown = Vec::new();
        for keys in keys.chunk_by(|&a, &b| region_of(a) == region_of(b)) {
            let at = region_of(keys[0]);
            self.bring_in(&[at], 0)?;
            let new = Vec::from_iter(keys.iter().filter(|key| !self.slots.contains_key(*key)));
            self.bring_in(&[at], new.len())?;
            grown.extend((!new.is_empty()).then_some(at));
            for &key in new {
                let slot = self.take_slot(key);
                self.regions.entry(at).or_default().blocks.push(Block { key, slot });
            }
        }
        Ok(grown)
    }

    /// Integrates `views` in their order into `regions`, which are first cleared if `afresh`. Each block that
    /// changes is given to `on_change`, with whether it has a surface.
    pub fn integrate(
        &mut self,
        regions: &[RegionKey],
        views: &[View<'_, M>],
        afresh: bool,
        mut on_change: impl FnMut(BlockKey, bool),
    ) -> Result<()> {
        let mut rest = regions;
        while !rest.is_empty() {
            let mut room = self.capacity / 2;
            let fits = |&at: &RegionKey| {
                room.checked_sub(self.blocks_in(at)).map(|left| room = left).is_some()
            };
            let part;
            (part, rest) = rest.split_at(rest.iter().copied().take_while(fits).count());
            self.bring_in(part, 0)?;
            let mut blocks = Vec::new();
            part.iter()
                .filter_map(|at| self.regions.get(at))
                .for_each(|own| blocks.extend(&own.blocks));
            let flags = self.fuser.integrate(&mut self.voxels, &blocks, views, afresh)?;
            let mut own_flags = flags.iter();
            for at in part {
                let Some(region) = self.regions.get_mut(at) else { continue };
                for (block, flags) in region.blocks.iter().zip(&mut own_flags) {
                    if flags & CHANGED != 0 {
                        region.changed |= bit_of(block.key);
                        on_change(block.key, flags & HAS_SURFACE != 0);
                    }
                }
            }
        }
        Ok(())
    }

    /// Removes the blocks of `regions` for which `is_kept` is false.
    pub fn retain(
        &mut self,
        regions: &[RegionKey],
        is_kept: impl Fn(BlockKey) -> bool,
    ) -> Result<()> {
        let mut freed = Vec::new();
        for at in regions {
            let Some(region) = self.regions.get_mut(at) else { continue };
            for index in (0..region.blocks.len()).rev() {
                if !is_kept(region.blocks[index].key) {
                    let block = region.blocks.remove(index);
                    self.removed.push(block.key);
                    if region.stored.is_empty() {
                        freed.push(block);
                    } else {
                        region.stored.remove(index);
                        self.stored_blocks -= 1;
                    }
                }
            }
            if region.blocks.is_empty() {
                self.regions.remove(at);
            }
        }
        // A run that nobody looks at must not pile these up.
        if self.removed.len() > self.capacity {
            self.removed.sort_unstable();
            self.removed.dedup();
        }
        self.release(&freed)
    }

    /// Meshes what has changed, and returns the whole surface.
    pub fn mesh(&mut self) -> Result<Volume> {
        let mut stale = FxHashMap::<RegionKey, u64>::default();
        let removed = self.removed.drain(..).map(|key| (region_of(key), bit_of(key)));
        let changed =
            self.regions.iter_mut().map(|(at, own)| (*at, std::mem::take(&mut own.changed)));
        for (at, bits) in removed.chain(changed).filter(|own| own.1 != 0) {
            let spread = around(at).into_iter().zip(dilated(bits)).filter(|own| own.1 != 0);
            spread.for_each(|(other, bits)| *stale.entry(other).or_default() |= bits);
        }
        let mut stale = Vec::from_iter(stale);
        stale.sort_unstable();
        for part in stale.chunks(if self.stored_blocks == 0 { usize::MAX } else { 1 }) {
            if self.stored_blocks > 0 {
                self.bring_in(&around(part[0].0), 0)?;
            }
            self.mesh_regions(part)?;
        }
        Ok(Volume {
            voxel_m: self.model.voxel_m,
            patches: self.patches.clone(),
            block_counts: [self.slots.len(), self.stored_blocks],
            ..Volume::default()
        })
    }

    /// Each region comes with the set of its blocks that are to be meshed.
    fn mesh_regions(&mut self, stale: &[(RegionKey, u64)]) -> Result<()> {
        let mut jobs = Vec::new();
        for (at, bits) in stale {
            let blocks = self.regions.get(at).into_iter().flat_map(|own| &own.blocks);
            jobs.extend(blocks.filter(|own| bits & bit_of(own.key) != 0).map(|own| {
                Neighbourhood {
                    key: own.key,
                    slots: around(own.key)
                        .map(|key| self.slots.get(&key).copied().unwrap_or(ABSENT)),
                }
            }));
        }
        let mut meshes = self.fuser.mesh(&self.voxels, &jobs)?.into_iter().peekable();
        for &(at, bits) in stale {
            let old = self.patches.get(&at).into_iter().flat_map(Patch::blocks);
            let mut blocks = Vec::from_iter(old.filter(|own| bits & bit_of(own.key) == 0).cloned());
            let new = std::iter::from_fn(|| meshes.next_if(|own| region_of(own.key) == at));
            blocks.extend(new.filter(|own| !own.vertices.is_empty()).map(Arc::new));
            match Patch::new(blocks) {
                Some(patch) => self.patches.insert(at, patch),
                None => self.patches.remove(&at),
            };
        }
        Ok(())
    }

    /// Puts `regions` on the device, and leaves `spare` slots free.
    fn bring_in(&mut self, regions: &[RegionKey], spare: usize) -> Result<()> {
        if self.stored_blocks == 0 && self.free.len() >= spare {
            return Ok(());
        }
        let stored = regions.iter().filter_map(|at| self.regions.get(at));
        let needed = spare + stored.map(|own| own.stored.len()).sum::<usize>();
        if self.free.len() < needed {
            self.send_away(regions, needed + self.capacity / 8)?;
        }
        for at in regions {
            let Some(mut region) = self.regions.remove(at) else { continue };
            self.stored_blocks -= region.stored.len();
            for (block, voxels) in region.blocks.iter_mut().zip(std::mem::take(&mut region.stored))
            {
                block.slot = self.take_slot(block.key);
                M::write(&mut self.reader, &mut self.voxels, block.slot as usize, &[voxels])?;
            }
            self.regions.insert(*at, region);
        }
        Ok(())
    }

    /// Moves the regions that are furthest from the `kept` ones to the host, until so many slots are free.
    fn send_away(&mut self, kept: &[RegionKey], free: usize) -> Result<()> {
        let centre = kept[kept.len() / 2];
        let mut others = Vec::from_iter(
            self.regions.iter_mut().filter(|(at, own)| own.stored.is_empty() && !kept.contains(at)),
        );
        others.sort_by_key(|(at, _)| {
            (0..3).map(|axis| i64::from(at[axis] - centre[axis]).pow(2)).sum::<i64>()
        });
        let mut freed = Vec::new();
        while self.free.len() + freed.len() < free
            && let Some((_, region)) = others.pop()
        {
            let read =
                |block: &Block| M::read_one(&mut self.reader, &self.voxels, block.slot as usize);
            region.stored = region.blocks.iter().map(read).collect::<Result<_>>()?;
            freed.extend(&region.blocks);
        }
        self.stored_blocks += freed.len();
        self.release(&freed)
    }

    fn take_slot(&mut self, key: BlockKey) -> u32 {
        let slot = self.free.pop().expect("room was made");
        self.slots.insert(key, slot);
        slot
    }

    fn release(&mut self, blocks: &[Block]) -> Result<()> {
        for block in blocks {
            self.slots.remove(&block.key);
            self.free.push(block.slot);
        }
        if !blocks.is_empty() {
            self.fuser.integrate(&mut self.voxels, blocks, &[], true)?;
        }
        Ok(())
    }
}
