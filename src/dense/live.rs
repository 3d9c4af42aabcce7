//! The live volume. It fuses every frame, and keeps a few as views.
//!
//! When a keyframe moves, the regions that its frames saw are stale. Each is cleared and made again from
//! the kept views at their present poses, so many in a frame. A region is never shown half made.

use super::blocks::Blocks;
use super::region::{RegionKey, bit_of, region_of, region_side_m};
use super::sampler::Sampler;
use super::settings::{DenseSettings, FusionSettings};
use super::sight::Sight;
use super::view_store::ViewStore;
use super::views::{Choice, Moment, Viewpoints};
use super::volume::Volume;
use crate::geometry::{Pose, Vec3};
use crate::map::{Anchor, KeyframeId, MapPose};
use crate::optim::displacement_m;
use crate::tracking::Setup;
use crate::util::sort_by_value;
use crate::vision::backend::Methods;
use crate::vision::device::{Device, Result};
use crate::vision::fusion::{
    BlockVoxels, MAX_VIEWS, Model, Placement, SampleInput, TakeSamples, View,
};
use nalgebra::Vector3;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// A keyframe's frames are fused again once it has moved by this share of a voxel.
const TOLERANCE_VOXELS: f64 = 0.4;
/// The truncation distance is that of exports, which keeps the edges of coarse voxels sharp, but at least this.
const MIN_BAND_VOXELS: f32 = 2.0;
/// A view weighs as much as the frames that it stands for, up to this many.
const MAX_VIEW_FRAMES: u32 = 8;
/// Finding a view's blocks counts against the budget as integrating so many does.
const ALLOCATION_COST: usize = 1024;

/// What the map has become since the frame before.
#[derive(Debug, Clone, Default)]
pub(crate) struct MapChange {
    /// Each keyframe that is new or has moved, and that of the present frame.
    pub keyframes: BTreeMap<KeyframeId, MapPose>,
    /// The keyframes that the map has let go of.
    pub evicted: Vec<KeyframeId>,
    /// At the end, where each frame has been located.
    pub anchors: Vec<Option<Anchor>>,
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
    unplaced: Vec<usize>,
    stale: BTreeSet<RegionKey>,
    /// Where the latest frame was taken. What is near it is corrected first.
    camera: Vec3,
}

impl<M: Methods> LiveFusion<M> {
    pub fn new(
        setup: &Setup<M>,
        fusion: &FusionSettings,
        settings: &DenseSettings,
    ) -> Result<Self> {
        let model = fusion.model(&setup.settings.noise);
        let (voxel_m, band_m) =
            (settings.voxel_m, model.band_m.max(MIN_BAND_VOXELS * settings.voxel_m));
        let model = Model { voxel_m, band_m, is_live: 1, ..model };
        let sampler = Sampler::new(setup, fusion, model, false)?;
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
            unplaced: Vec::new(),
            camera: Vec3::zeros(),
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
        for key in &change.evicted {
            self.viewpoints.forget(*key);
            for id in self
                .keyframes
                .get_mut(key)
                .map(|own| std::mem::take(&mut own.views))
                .unwrap_or_default()
            {
                self.unplaced.retain(|&other| other != id);
                self.store.forget(id);
            }
        }
        for key in keys {
            let has_shifted = self.take_anchors(key, &change.anchors);
            self.follow_keyframe(key, has_shifted);
        }
        Ok(())
    }

    /// Fuses a frame, whose keyframe [`Self::follow`] must have been given.
    pub fn integrate(&mut self, LiveFrame { input, moment }: &LiveFrame<'_, M>) -> Result<()> {
        let Some(keyframe) = self.keyframes.get_mut(&moment.keyframe) else { return Ok(()) };
        let reach_m = self.sampler.method.run(input, &mut self.store.scratch)?;
        let pose = keyframe.pose.world_from_camera * moment.key_from_camera;
        let placement = Placement::new(&self.sampler.sampling.grid, &pose, reach_m);
        self.camera = pose.translation.vector.cast();
        let view = View { samples: &self.store.scratch, placement };
        keyframe.founded.extend(self.blocks.fuse(view)?);
        let id = match self.viewpoints.choose(*moment) {
            Choice::Drop(index) => {
                let frames = &mut self.views[keyframe.views[index]].placement.frames;
                *frames = (*frames + 1).min(MAX_VIEW_FRAMES);
                return Ok(());
            }
            Choice::Replace(index) | Choice::Uncover(index) => keyframe.views[index],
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
        let distance_m =
            |id: &usize| self.views[*id].placement.camera_from_world.apply(self.camera).norm();
        sort_by_value(&mut self.unplaced, |own| -f64::from(distance_m(own)));
        while budget > self.settings.correction_budget / 2
            && let Some(id) = self.unplaced.pop()
        {
            let KeptView { moment, placement, .. } = self.views[id];
            let grown =
                self.blocks.allocate(&View { samples: self.store.get(&[id])?[0], placement })?;
            self.keyframes.entry(moment.keyframe).and_modify(|own| own.founded.extend(grown));
            self.stale.extend(self.blocks.regions_in(&placement.frustum, 0.0));
            budget = budget.saturating_sub(ALLOCATION_COST);
        }
        if !self.stale.is_empty() {
            self.make_again(budget.max(1))?;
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

    fn is_notable(&self, old: &Pose, new: &Pose) -> bool {
        displacement_m(&old.inv_mul(new)) > TOLERANCE_VOXELS * f64::from(self.settings.voxel_m)
    }

    /// Returns whether any view of the keyframe has moved notably beside it.
    fn take_anchors(&mut self, key: KeyframeId, anchors: &[Option<Anchor>]) -> bool {
        let mut has_shifted = false;
        for &id in &self.keyframes[&key].views {
            let old = self.views[id].moment;
            if let Some(new) =
                anchors.get(old.frame).copied().flatten().filter(|own| own.keyframe == key)
            {
                has_shifted |= self.is_notable(&old.key_from_camera, &new.key_from_camera);
                self.views[id].moment.key_from_camera = new.key_from_camera;
            }
        }
        has_shifted
    }

    fn follow_keyframe(&mut self, key: KeyframeId, has_shifted: bool) {
        let Keyframe { pose, fused_at, .. } = self.keyframes[&key];
        let now = (pose.segment == self.segment).then_some(pose.world_from_camera);
        let has_moved = fused_at
            .zip(now)
            .map_or(fused_at != now, |(old, new)| has_shifted || self.is_notable(&old, &new));
        let Some(keyframe) = self.keyframes.get_mut(&key).filter(|_| has_moved) else { return };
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
                self.unplaced.push(id);
            }
        }
    }

    /// Makes stale regions again, until their blocks times the views that see them reach the `budget`.
    fn make_again(&mut self, mut budget: usize) -> Result<()> {
        let (shown, side_m) =
            (Vec::from_iter(self.shown_views()), region_side_m(self.settings.voxel_m));
        let (mut regions, mut needed) = (Vec::new(), BTreeSet::new());
        let mut stale = Vec::from_iter(self.stale.iter().copied());
        stale.sort_by_cached_key(|at| {
            (Vec3::from(at.map(|at| at as f32 + 0.5)) - self.camera / side_m).norm_squared() as u64
        });
        let is_ready = |at: &RegionKey| {
            !self
                .unplaced
                .iter()
                .any(|&id| self.views[id].placement.frustum.meets_cube(*at, side_m, 0.0))
        };
        let mut ready = stale.into_iter().filter(is_ready);
        while budget > 0
            && let Some(region) = ready.next()
        {
            self.stale.remove(&region);
            let seeing = shown
                .iter()
                .filter(|&&id| self.views[id].placement.frustum.meets_cube(region, side_m, 0.0));
            let count = seeing.map(|&id| needed.insert((self.views[id].moment.stamp, id))).count();
            budget = budget.saturating_sub(self.blocks.blocks_in(region) * count.max(1));
            regions.push(region);
        }
        let needed = Vec::from_iter(needed.into_iter().map(|(_, id)| id));
        let mut with_surface = FxHashMap::<RegionKey, u64>::default();
        let mut note = |at, [changed, found]: [u64; 2]| {
            let known = with_surface.entry(at).or_default();
            *known = *known & !changed | found;
        };
        for (index, ids) in needed.chunks(MAX_VIEWS.min(self.store.capacity())).enumerate() {
            let samples = self.store.get(ids)?.into_iter().zip(ids);
            let views = Vec::from_iter(
                samples.map(|(samples, &id)| View { samples, placement: self.views[id].placement }),
            );
            self.blocks.integrate(&regions, &views, index == 0, &mut note)?;
        }
        self.blocks.retain(&regions, |key| {
            with_surface.get(&region_of(key)).is_some_and(|set| set & bit_of(key) != 0)
        })
    }
}
