//! A map in memory, from the records of its file.

use super::edge::Edge;
use super::file::{SavedKeyframe, SavedMap};
use super::pose::MapPose;
use super::store::{Loaded, Map};
use std::collections::BTreeSet;

impl Map {
    /// The saved keyframes become the map's first frames. If it `is_frozen`, none of them is ever
    /// moved or evicted.
    pub fn load(saved: &SavedMap, is_frozen: bool) -> Self {
        let mut map = Self::default();
        let mut segments = BTreeSet::new();
        for (key, keyframe) in saved.keyframes().iter().enumerate() {
            let SavedKeyframe { segment, world_from_camera, .. } = *keyframe;
            map.add_keyframe(key, MapPose { segment, world_from_camera }, None);
            let keyframe = &mut map.keyframes[key];
            keyframe.is_origin = segments.insert(segment);
            keyframe.is_evicted = !saved.has_view(key);
            keyframe.last_used = None;
        }
        for saved in saved.edges() {
            let ends = [saved.source, saved.target];
            let mut edge =
                Edge::gaussian(ends, saved.kind, saved.target_from_source, saved.information);
            edge.overlap = saved.overlap;
            map.link(ends, edge);
        }
        for key in 0..map.keyframes.len() {
            map.update_redundancy(key);
        }
        map.evictable.retain(|&key| !is_frozen && !map.keyframes[key].is_evicted);
        map.next_segment = segments.last().map_or(0, |last| last + 1);
        map.loaded =
            Loaded { keyframes: map.keyframes.len(), segments: map.next_segment, is_frozen };
        map.events.clear();
        map
    }
}
