//! Which keyframe gives up its images when there are too many.
//!
//! It stays in the graph, so the frames that follow it still do, but nothing is matched with it again.

use super::{FrameId, KeyId, Map};
use std::sync::Arc;

/// A keyframe that one of this many latest frames was placed by is in use.
const IN_USE_FRAMES: usize = 100;

impl Map {
    /// Evicts those that a kept neighbour overlaps most, the oldest first among equals. One that is
    /// in use goes only if all are.
    pub(super) fn keep_to_budget(&mut self, now: FrameId) {
        while self.evictable.len() > self.settings.max_keyframes {
            let worth = |&key: &KeyId| {
                let keyframe = &self.keyframes[key];
                let in_use = keyframe.last_used.filter(|&frame| frame + IN_USE_FRAMES > now);
                (in_use, std::cmp::Reverse(keyframe.redundancy.to_bits()))
            };
            let Some(key) = self.evictable.iter().copied().min_by_key(worth) else { return };
            self.evict(key);
        }
    }

    fn evict(&mut self, key: KeyId) {
        self.evictable.remove(&key);
        self.changed.push(key);
        let edges = self.keyframes[key].edges.iter();
        self.keyframes[key].edges =
            edges.map(|edge| Arc::new(edge.reduced_to(&self.measurement(edge)))).collect();
        self.keyframes[key].is_kept = false;
        for neighbour in self.keyframes[key].neighbours.clone() {
            self.rate(neighbour);
        }
    }

    /// Renews a keyframe's redundancy.
    pub(super) fn rate(&mut self, key: KeyId) {
        let own = &self.keyframes[key];
        let kept = own.neighbours.iter().map(|&other| &self.keyframes[other]);
        let overlaps = kept.filter(|other| other.is_kept).flat_map(|other| {
            let (later, earlier) =
                if other.frame > own.frame { (other, own) } else { (own, other) };
            later.edges.iter().filter(|edge| edge.target == earlier.frame).map(|edge| edge.overlap)
        });
        self.keyframes[key].redundancy = overlaps.fold(0.0, f64::max);
    }
}
