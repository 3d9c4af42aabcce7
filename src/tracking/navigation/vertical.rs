//! When to look at the map's vertical, and to turn the map if the world is to be level.

use super::levelling::Leveller;
use crate::geometry::{DepthNoise, Pinhole, Pose};
use crate::map::{Gravity, Map, MaskedFrame};
use crate::tracking::saved_map::InitialMap;
use crate::tracking::setup::Setup;
use crate::tracking::state::Estimate;
use crate::vision::backend::Methods;
use crate::vision::device::Result;
use std::collections::BTreeSet;

/// After as many keyframes, the vertical is looked at once in so many frames.
const INTERVAL_FRAMES: usize = 30;

pub(in crate::tracking) struct Vertical<M: Methods> {
    grid: Pinhole,
    /// It is `None` unless the world is to be level.
    leveller: Option<Leveller<M>>,
    segment: Option<usize>,
    /// Gravity in that segment.
    pub gravity: Option<Gravity>,
    is_due: bool,
}

impl<M: Methods> Vertical<M> {
    /// Levels the map that a run starts in, if the world is to be level.
    pub fn new(setup: &Setup<M>, start: &mut InitialMap<M>) -> Result<Self> {
        let (grid, mut leveller) = (setup.layout.grids.dense, None);
        if setup.rig.is_level {
            let own = Leveller::new(&setup.device, &start.map, setup.rig.base_from_camera)?;
            let noise = setup.settings.noise.depth();
            leveller.insert(own).level_saved(&mut start.map, &start.keyframes, &grid, &noise)?;
        }
        Ok(Self { grid, leveller, segment: None, gravity: None, is_due: false })
    }

    /// Takes in a frame of the map. The first of a segment is levelled at once.
    pub fn observe(
        &mut self,
        map: &mut Map,
        images: &MaskedFrame<M>,
        noise: &DepthNoise,
        estimate: &mut Estimate,
    ) -> Result<()> {
        let (frame, segment) = (images.label.id, estimate.segment);
        let keyframe = map.keyframe_of(frame);
        if let Some((leveller, keyframe)) = self.leveller.as_mut().zip(keyframe) {
            leveller.observe(keyframe, images, &self.grid, noise)?;
        }
        let is_new = self.segment.replace(segment) != Some(segment);
        let is_due = is_new
            || map.keyframes().len() < INTERVAL_FRAMES
            || frame.is_multiple_of(INTERVAL_FRAMES);
        if is_due {
            (self.is_due, self.gravity) = (true, map.gravity(segment));
        }
        if is_new && map.origin(segment) == keyframe {
            self.level_if_due(map);
            estimate.world_from_camera =
                map.pose(frame).map_or(estimate.world_from_camera, |own| own.world_from_camera);
        }
        Ok(())
    }

    /// No solve may be under way in the present segment.
    pub fn level_if_due(&mut self, map: &mut Map) {
        if let Some((leveller, segment)) = self.leveller.as_mut().zip(self.segment)
            && std::mem::take(&mut self.is_due)
        {
            leveller.level(map, segment, false);
            self.gravity = map.gravity(segment);
        }
    }

    /// Levels every segment for the last time.
    pub fn finish(&mut self, map: &mut Map) {
        let Some(leveller) = &mut self.leveller else { return };
        for segment in BTreeSet::from_iter(map.keyframes().iter().map(|own| own.pose.segment)) {
            leveller.level(map, segment, true);
        }
    }

    /// The pose in the odometry frame of the first camera, which has this `estimate` if it is in the map.
    pub fn first_pose(&self, estimate: Option<&Estimate>) -> Pose {
        let both = estimate.zip(self.gravity);
        let down =
            both.map(|(own, gravity)| own.world_from_camera.rotation.inverse() * gravity.down);
        self.leveller.as_ref().map(|own| own.level_pose(down)).unwrap_or_default()
    }
}
