//! The blocks of a TSDF, and their meshes.
//!
//! A fixed number of slots is on the device. When those run out, the regions that are furthest from where
//! the work is go to the host, and each comes back when it is needed.

use super::region::{
    REGION_BLOCKS, REGION_SIDE, RegionKey, around, bit_of, block_at, dilated, index_of, region_of,
    region_side_m,
};
use super::volume::{Patch, Patches, Volume};
use crate::vision::backend::Methods;
use crate::vision::device::Result;
use crate::vision::fusion::{
    ABSENT, Block, BlockKey, BlockVoxels, CHANGED, Frustum, Fuse, HAS_SURFACE, Model,
    Neighbourhood, View,
};
use crate::vision::simd::set_bits;
use rustc_hash::FxHashMap;

/// A region's mesh needs the 27 around it and itself.
const LEAST_SLOTS: usize = 2048;

struct Region {
    /// The set of its blocks.
    present: u64,
    /// The slot of each, while the region is on the device.
    slots: [u32; REGION_BLOCKS],
    /// The voxels of each in order, while it is not.
    stored: Vec<BlockVoxels>,
    /// The blocks that have changed since they were meshed.
    changed: u64,
}

impl Region {
    const EMPTY: Self =
        Self { present: 0, slots: [ABSENT; REGION_BLOCKS], stored: Vec::new(), changed: 0 };

    /// Those of its blocks that are in `set`, in order.
    fn blocks(&self, at: RegionKey, set: u64) -> impl Iterator<Item = Block> {
        let block = move |index| Block { key: block_at(at, index), slot: self.slots[index] };
        set_bits(self.present & set).map(block)
    }
}

fn sorted_keys(
    regions: &FxHashMap<RegionKey, Region>,
    is_wanted: impl Fn(&RegionKey) -> bool,
) -> Vec<RegionKey> {
    let mut keys = Vec::from_iter(regions.keys().copied().filter(is_wanted));
    keys.sort_unstable();
    keys
}

pub(crate) struct Blocks<M: Methods> {
    model: Model,
    fuser: M::Fuser,
    reader: M::Reader,
    voxels: M::Array<BlockVoxels>,
    capacity: usize,
    /// The slots that are not in use. Their voxels are empty.
    free: Vec<u32>,
    regions: FxHashMap<RegionKey, Region>,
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
            regions: FxHashMap::default(),
            removed: Vec::new(),
            stored_blocks: 0,
            patches: Patches::new(),
        })
    }

    pub fn blocks_in(&self, region: RegionKey) -> usize {
        self.regions.get(&region).map_or(0, |own| own.present.count_ones() as usize)
    }

    pub fn regions(&self) -> Vec<RegionKey> {
        sorted_keys(&self.regions, |_| true)
    }

    /// The regions that are in a frustum, or within `margin_m` of it.
    pub fn regions_in(&self, frustum: &Frustum, margin_m: f32) -> Vec<RegionKey> {
        let side_m = region_side_m(self.model.voxel_m);
        sorted_keys(&self.regions, |&key| frustum.meets_cube(key, side_m, margin_m))
    }

    /// Adds the blocks that a view's surface needs. Returns the regions that have gained any.
    pub fn allocate(&mut self, view: &View<'_, M>) -> Result<Vec<RegionKey>> {
        let keys = self.fuser.find_blocks(view, || ())?;
        self.add(keys)
    }

    /// Allocates for a view and integrates it. Returns the regions that have gained blocks.
    pub fn fuse(&mut self, view: View<'_, M>) -> Result<Vec<RegionKey>> {
        let (frustum, side_m) = (view.placement.frustum, region_side_m(self.model.voxel_m));
        let is_in_view = |&key: &RegionKey| frustum.meets_cube(key, side_m, 0.0);
        let mut in_view = Vec::new();
        let list = || in_view = sorted_keys(&self.regions, is_in_view);
        let keys = self.fuser.find_blocks(&view, list)?;
        let grown = self.add(keys)?;
        for key in grown.iter().copied().filter(is_in_view) {
            if let Err(place) = in_view.binary_search(&key) {
                in_view.insert(place, key);
            }
        }
        self.integrate(&in_view, &[view], false, |_, _| ())?;
        Ok(grown)
    }

    /// Adds those of these blocks that are new. Returns the regions that have gained any.
    pub fn add(&mut self, keys: Vec<BlockKey>) -> Result<Vec<RegionKey>> {
        let mut wanted = FxHashMap::<RegionKey, u64>::default();
        keys.into_iter().for_each(|key| *wanted.entry(region_of(key)).or_default() |= bit_of(key));
        let mut new = Vec::from_iter(wanted.into_iter().filter_map(|(at, set)| {
            let new = set & !self.regions.get(&at).map_or(0, |own| own.present);
            (new != 0).then_some((at, new))
        }));
        new.sort_unstable();
        for &(at, set) in &new {
            self.bring_in(&[at], set.count_ones() as usize)?;
            let region = self.regions.entry(at).or_insert(Region::EMPTY);
            region.present |= set;
            for index in set_bits(set) {
                region.slots[index] = self.free.pop().expect("room was made");
            }
        }
        Ok(new.into_iter().map(|(at, _)| at).collect())
    }

    /// Integrates `views` in their order into `regions`, which are first cleared if `afresh`. Each region is given to
    /// `on_change`, with the set of its blocks that have changed, and that of those which have a surface.
    pub fn integrate(
        &mut self,
        regions: &[RegionKey],
        views: &[View<'_, M>],
        afresh: bool,
        mut on_change: impl FnMut(RegionKey, [u64; 2]),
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
            let mut blocks = Vec::with_capacity(part.len() * REGION_BLOCKS);
            for &at in part {
                let Some(region) = self.regions.get(&at) else { continue };
                region.blocks(at, u64::MAX).for_each(|block| blocks.push(block));
            }
            let flags = self.fuser.integrate(&mut self.voxels, &blocks, views, afresh)?;
            let mut own_flags = flags.iter();
            for &at in part {
                let Some(region) = self.regions.get_mut(&at) else { continue };
                let (mut changed, mut with_surface) = (0, 0);
                for (index, flags) in set_bits(region.present).zip(&mut own_flags) {
                    changed |= u64::from(flags & CHANGED != 0) << index;
                    with_surface |= u64::from(flags & HAS_SURFACE != 0) << index;
                }
                region.changed |= changed;
                on_change(at, [changed, with_surface]);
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
        for &at in regions {
            let Some(region) = self.regions.get_mut(&at) else { continue };
            let blocks = Vec::from_iter(region.blocks(at, u64::MAX));
            for (rank, block) in blocks.into_iter().enumerate().rev() {
                if is_kept(block.key) {
                    continue;
                }
                self.fuser.forget_found();
                self.removed.push(block.key);
                region.present &= !bit_of(block.key);
                region.slots[index_of(block.key)] = ABSENT;
                if region.stored.is_empty() {
                    freed.push(block);
                } else {
                    region.stored.remove(rank);
                    self.stored_blocks -= 1;
                }
            }
            if region.present == 0 {
                self.regions.remove(&at);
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
            block_counts: [self.capacity - self.free.len(), self.stored_blocks],
            ..Volume::default()
        })
    }

    /// Each region comes with the set of its blocks that are to be meshed.
    fn mesh_regions(&mut self, stale: &[(RegionKey, u64)]) -> Result<()> {
        let mut jobs = Vec::new();
        for &(at, bits) in stale {
            let Some(region) = self.regions.get(&at) else { continue };
            let slots = self.slots_around(at);
            jobs.extend(region.blocks(at, bits).map(|Block { key, .. }| {
                let [x, y, z] = key.map(|at| (at & (REGION_SIDE - 1)) as usize);
                let mut own = Neighbourhood { key, slots: [ABSENT; 27] };
                for (row, three) in own.slots.as_chunks_mut::<3>().0.iter_mut().enumerate() {
                    three.copy_from_slice(&slots[z + row / 3][y + row % 3][x..x + 3]);
                }
                own
            }));
        }
        let mut kept = Vec::new();
        let drop_old = || {
            kept.extend(stale.iter().map(|&(at, bits)| {
                let old = self.patches.remove(&at);
                let old = old.iter().flat_map(Patch::blocks);
                Vec::from_iter(old.filter(|own| bits & bit_of(own.key) == 0).cloned())
            }))
        };
        let mut meshes = self.fuser.mesh(&self.voxels, &jobs, drop_old)?.into_iter().peekable();
        for (&(at, _), mut blocks) in stale.iter().zip(kept) {
            let new = std::iter::from_fn(|| meshes.next_if(|own| region_of(own.key) == at));
            blocks.extend(new.filter(|own| !own.vertices.is_empty()));
            self.patches.extend(Patch::new(blocks).map(|patch| (at, patch)));
        }
        Ok(())
    }

    /// The slots of a region's blocks and of one more layer on each side, by z, then y, then x.
    fn slots_around(&self, at: RegionKey) -> [[[u32; 6]; 6]; 6] {
        let regions = around(at).map(|key| self.regions.get(&key));
        // For each of the six places along an axis: which of three regions, and where in that.
        const PLACES: [(usize, usize); 6] = [(0, 3), (1, 0), (1, 1), (1, 2), (1, 3), (2, 0)];
        let mut slots = [[[ABSENT; 6]; 6]; 6];
        for (row, slots) in slots.as_flattened_mut().iter_mut().enumerate() {
            let (y, z) = (PLACES[row % 6], PLACES[row / 6]);
            for (column, x) in PLACES.iter().enumerate() {
                if let Some(region) = regions[x.0 + 3 * y.0 + 9 * z.0] {
                    slots[column] = region.slots[x.1 + 4 * y.1 + 16 * z.1];
                }
            }
        }
        slots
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
            let Some(region) = self.regions.get_mut(at) else { continue };
            self.stored_blocks -= region.stored.len();
            for (index, voxels) in set_bits(region.present).zip(std::mem::take(&mut region.stored))
            {
                let slot = self.free.pop().expect("room was made");
                region.slots[index] = slot;
                M::write(&mut self.reader, &mut self.voxels, slot as usize, &[voxels])?;
            }
        }
        Ok(())
    }

    /// Moves the regions that are furthest from the `kept` ones to the host, until so many slots are free.
    fn send_away(&mut self, kept: &[RegionKey], free: usize) -> Result<()> {
        let centre = kept[kept.len() / 2];
        let mut others = Vec::from_iter(
            self.regions.iter_mut().filter(|(at, own)| own.stored.is_empty() && !kept.contains(at)),
        );
        others.sort_unstable_by_key(|(at, _)| {
            ((0..3).map(|axis| i64::from(at[axis] - centre[axis]).pow(2)).sum::<i64>(), **at)
        });
        let mut freed = Vec::new();
        while self.free.len() + freed.len() < free
            && let Some((&at, region)) = others.pop()
        {
            let blocks = Vec::from_iter(region.blocks(at, u64::MAX));
            let read = |block: &Block| {
                let slot = block.slot as usize;
                M::read_part(&mut self.reader, &self.voxels, slot..slot + 1).map(|own| own[0])
            };
            region.stored = blocks.iter().map(read).collect::<Result<_>>()?;
            region.slots.fill(ABSENT);
            freed.extend(blocks);
        }
        self.stored_blocks += freed.len();
        self.release(&freed)
    }

    fn release(&mut self, blocks: &[Block]) -> Result<()> {
        self.free.extend(blocks.iter().map(|block| block.slot));
        if !blocks.is_empty() {
            self.fuser.integrate(&mut self.voxels, blocks, &[], true)?;
        }
        Ok(())
    }
}
