//! The live volume. It fuses every frame, and keeps a few as views.
//!
//! When a keyframe moves, the regions that its frames saw are stale. Each is cleared and made again from
//! the kept views at their present poses, so many in a frame. A region is never shown half made.

use super::blocks::Blocks;
use super::region::{RegionKey, region_side_m};
use super::sampler::Sampler;
use super::settings::{DenseSettings, FusionSettings};
use super::sight::Sight;
use super::view_store::ViewStore;
use super::views::{Choice, Moment, Viewpoints};
use super::volume::Volume;
use crate::geometry::Pose;
use crate::map::{KeyframeId, MapPose};
use crate::optim::displacement_m;
use crate::tracking::Setup;
use crate::vision::backend::Methods;
use crate::vision::device::{Device, Result};
use crate::vision::fusion::{
    BlockVoxels, MAX_VIEWS, Model, Placement, SampleInput, TakeSamples, View,
};
use nalgebra::Vector3;
use rustc_hash::FxHashSet;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

/// A keyframe's frames are fused again once it has moved by this share of a voxel.
const TOLERANCE_VOXELS: f64 = 0.4;
/// A view weighs as much as the frames that it stands for, up to this many.
const MAX_VIEW_FRAMES: u32 = 8;
/// Finding a view's blocks counts against the budget as integrating so many does.
const ALLOCATION_COST: usize = 2048;

/// What the map has become since the frame before.
#[derive(Debug, Clone, Default)]
pub(crate) struct MapChange {
    /// Each keyframe that is new or has moved, and that of the present frame.
    pub keyframes: BTreeMap<KeyframeId, MapPose>,
    /// The segment to show, and its vector down.
    pub segment: Option<(usize, Option<Vector3<f64>>)>,
}

pub(crate) struct LiveFrame<'a, D: Device> {
    pub input: SampleInput<'a, D>,
    pub moment: Moment,
}

struct Keyframe {
    pose: MapPose,
    /// Where its frames are in the volume, if they are.
    fused_at: Option<Pose>,
    views: Vec<usize>,
    /// The regions to which its frames have added blocks.
    founded: BTreeSet<RegionKey>,
}

struct KeptView {
    moment: Moment,
    reach_m: f32,
    placement: Placement,
    sight: Arc<Sight>,
}

pub(crate) struct LiveFusion<M: Methods> {
    settings: DenseSettings,
    blocks: Blocks<M>,
    sampler: Sampler<M>,
    store: ViewStore<M>,
    viewpoints: Viewpoints,
    views: Vec<KeptView>,
    keyframes: BTreeMap<KeyframeId, Keyframe>,
    segment: usize,
    down: Option<Vector3<f64>>,
    /// The views that have yet to add their blocks at a new pose.
    unplaced: VecDeque<usize>,
    stale: BTreeSet<RegionKey>,
}

impl<M: Methods> LiveFusion<M> {
    pub fn new(
        setup: &Setup<M>,
        fusion: &FusionSettings,
        settings: &DenseSettings,
    ) -> Result<Self> {
        let fusion = FusionSettings {
            voxel_m: settings.voxel_m,
            band_voxels: settings.band_voxels,
            ..*fusion
        };
        let model = Model { is_live: 1, ..fusion.model(&setup.settings.noise) };
        let sampler = Sampler::new(setup, &fusion, model, false)?;
        let share_bytes = settings.max_memory_mb * 1_000_000 / 3;
        Ok(Self {
            settings: *settings,
            blocks: Blocks::new(&setup.device, &model, 2 * share_bytes / size_of::<BlockVoxels>())?,
            store: ViewStore::new(&setup.device, sampler.sampling.grid.size().area(), share_bytes)?,
            sampler,
            viewpoints: Viewpoints::new(settings),
            views: Vec::new(),
            keyframes: BTreeMap::new(),
            segment: 0,
            down: None,
            unplaced: VecDeque::new(),
            stale: BTreeSet::new(),
        })
    }

    /// Takes in the map's changes. They are made good by [`Self::correct`].
    pub fn follow(&mut self, change: &MapChange) -> Result<()> {
        for (&key, &pose) in &change.keyframes {
            let new =
                || Keyframe { pose, fused_at: None, views: Vec::new(), founded: BTreeSet::new() };
            self.keyframes.entry(key).or_insert_with(new).pose = pose;
        }
        let mut keys = Vec::from_iter(change.keyframes.keys().copied());
        if let Some((segment, down)) = change.segment {
            self.down = down;
            if std::mem::replace(&mut self.segment, segment) != segment {
                self.clear()?;
                keys = self.keyframes.keys().copied().collect();
            }
        }
        keys.into_iter().for_each(|key| self.follow_keyframe(key));
        Ok(())
    }

    /// Fuses a frame, whose keyframe [`Self::follow`] must have been given.
    pub fn integrate(&mut self, LiveFrame { input, moment }: &LiveFrame<'_, M>) -> Result<()> {
        let Some(keyframe) = self.keyframes.get_mut(&moment.keyframe) else { return Ok(()) };
        let reach_m = self.sampler.method.run(input, &mut self.store.scratch)?;
        let pose = keyframe.pose.world_from_camera * moment.key_from_camera;
        let placement = Placement::new(&self.sampler.sampling.grid, &pose, reach_m);
        let view = View { samples: &self.store.scratch, placement };
        keyframe.founded.extend(self.blocks.allocate(&view)?);
        self.blocks.integrate(&self.blocks.regions_in(&placement.frustum, 0.0), &[view], false)?;

        let id = match self.viewpoints.choose(*moment) {
            Choice::Drop(index) => {
                let frames = &mut self.views[keyframe.views[index]].placement.frames;
                *frames = (*frames + 1).min(MAX_VIEW_FRAMES);
                return Ok(());
            }
            Choice::Replace(index) => keyframe.views[index],
            Choice::Keep => {
                keyframe.views.push(self.views.len());
                self.views.len()
            }
        };
        let sight = Arc::new(Sight::new(&self.sampler.sampling, self.store.read_scratch()?, &pose));
        let kept = KeptView { moment: *moment, reach_m, placement, sight };
        match self.views.get_mut(id) {
            Some(old) => {
                *old = KeptView {
                    placement: Placement { frames: old.placement.frames, ..placement },
                    ..kept
                }
            }
            None => self.views.push(kept),
        }
        self.store.keep_scratch(id)
    }

    /// Does one frame's share of what the map's changes call for. Returns whether any is left.
    pub fn correct(&mut self) -> Result<bool> {
        let mut budget = self.settings.correction_budget;
        while budget > 0
            && let Some(id) = self.unplaced.pop_front()
        {
            let KeptView { moment, placement, .. } = self.views[id];
            let grown =
                self.blocks.allocate(&View { samples: self.store.get(&[id])?[0], placement })?;
            self.keyframes.entry(moment.keyframe).and_modify(|own| own.founded.extend(grown));
            self.stale.extend(self.blocks.regions_in(&placement.frustum, 0.0));
            budget = budget.saturating_sub(ALLOCATION_COST);
        }
        if budget > 0 && !self.stale.is_empty() {
            self.make_again(budget)?;
        }
        Ok(!self.unplaced.is_empty() || !self.stale.is_empty())
    }

    /// The volume as it is now.
    pub fn volume(&mut self) -> Result<Volume> {
        let sights = self.shown_views().map(|id| self.views[id].sight.clone()).collect();
        Ok(self.blocks.mesh()?.placed(self.segment, sights, self.down))
    }

    fn shown_views(&self) -> impl Iterator<Item = usize> {
        self.keyframes
            .values()
            .filter(|own| own.fused_at.is_some())
            .flat_map(|own| &own.views)
            .copied()
    }

    fn clear(&mut self) -> Result<()> {
        self.unplaced.clear();
        self.stale.clear();
        for keyframe in self.keyframes.values_mut() {
            (keyframe.fused_at, keyframe.founded) = Default::default();
        }
        self.blocks.retain(&self.blocks.regions(), |_| false)
    }

    fn follow_keyframe(&mut self, key: KeyframeId) {
        let Some(keyframe) = self.keyframes.get_mut(&key) else { return };
        let now =
            (keyframe.pose.segment == self.segment).then_some(keyframe.pose.world_from_camera);
        let tolerance_m = TOLERANCE_VOXELS * f64::from(self.settings.voxel_m);
        let both = keyframe.fused_at.zip(now);
        if keyframe.fused_at == now
            || both.is_some_and(|(old, new)| displacement_m(&old.inv_mul(&new)) <= tolerance_m)
        {
            return;
        }
        self.stale.append(&mut keyframe.founded);
        self.unplaced.retain(|id| !keyframe.views.contains(id));
        let was_fused = std::mem::replace(&mut keyframe.fused_at, now).is_some();
        for &id in &keyframe.views {
            let view = &mut self.views[id];
            if was_fused {
                // The frames that it stands for saw a little more.
                let margin_m = 2.0 * self.settings.view_spacing_m as f32;
                self.stale.extend(self.blocks.regions_in(&view.placement.frustum, margin_m));
            }
            if let Some(pose) = now.map(|own| own * view.moment.key_from_camera) {
                let moved = Placement::new(&view.placement.camera, &pose, view.reach_m);
                view.placement = Placement { frames: view.placement.frames, ..moved };
                view.sight = Arc::new(view.sight.at(&pose));
                self.unplaced.push_back(id);
            }
        }
    }

    /// Makes stale regions again, until their blocks times the views that see them reach the `budget`.
    fn make_again(&mut self, mut budget: usize) -> Result<()> {
        let (shown, side_m) =
            (Vec::from_iter(self.shown_views()), region_side_m(self.settings.voxel_m));
        let (mut regions, mut needed) = (Vec::new(), BTreeSet::new());
        while budget > 0
            && let Some(region) = self.stale.pop_first()
        {
            let seeing = shown
                .iter()
                .filter(|&&id| self.views[id].placement.frustum.meets_cube(region, side_m, 0.0));
            let count = seeing.map(|&id| needed.insert((self.views[id].moment.stamp, id))).count();
            budget = budget.saturating_sub(self.blocks.blocks_in(region) * count.max(1));
            regions.push(region);
        }
        let needed = Vec::from_iter(needed.into_iter().map(|(_, id)| id));
        let mut with_surface = FxHashSet::default();
        for (index, ids) in needed.chunks(MAX_VIEWS.min(self.store.capacity())).enumerate() {
            let samples = self.store.get(ids)?.into_iter().zip(ids);
            let views = Vec::from_iter(
                samples.map(|(samples, &id)| View { samples, placement: self.views[id].placement }),
            );
            with_surface.extend(self.blocks.integrate(&regions, &views, index == 0)?);
        }
        self.blocks.retain(&regions, |key| with_surface.contains(&key))
    }
}
