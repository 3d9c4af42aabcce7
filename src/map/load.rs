//! A map in memory, from the records of its file.

use super::edge::Edge;
use super::file::{SavedKeyframe, SavedMap};
use super::pose::MapPose;
use super::store::{Loaded, Map};
use std::collections::BTreeSet;

impl Map {
    /// The keyframes of the `saved` maps become the map's first frames, each map in segments of its
    /// own. If it `is_frozen`, none of them is ever moved or evicted.
    pub fn load(saved: &[SavedMap], is_frozen: bool) -> Self {
        let mut map = Self::default();
        saved.iter().for_each(|saved| map.append(saved));
        for key in 0..map.keyframes.len() {
            map.update_redundancy(key);
        }
        map.evictable.retain(|&key| !is_frozen && !map.keyframes[key].is_evicted);
        map.loaded =
            Loaded { keyframes: map.keyframes.len(), segments: map.next_segment, is_frozen };
        map.events.clear();
        map
    }

    fn append(&mut self, saved: &SavedMap) {
        let (first, first_segment) = (self.keyframes.len(), self.next_segment);
        let mut segments = BTreeSet::new();
        for (key, keyframe) in saved.keyframes().iter().enumerate() {
            let SavedKeyframe { segment, world_from_camera, gravity, .. } = *keyframe;
            let segment = first_segment + segment;
            self.add_keyframe(first + key, MapPose { segment, world_from_camera }, None);
            self.next_segment = self.next_segment.max(segment + 1);
            let keyframe = &mut self.keyframes[first + key];
            keyframe.is_origin = segments.insert(segment);
            keyframe.is_evicted = !saved.has_view(key);
            keyframe.last_used = None;
            keyframe.gravity = gravity;
        }
        for saved in saved.edges() {
            let ends = [first + saved.source, first + saved.target];
            let mut edge =
                Edge::gaussian(ends, saved.kind, saved.target_from_source, saved.information);
            edge.overlap = saved.overlap;
            self.link(ends, edge);
        }
    }
}
