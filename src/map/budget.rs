//! Keyframe culling: which keyframe loses its images when there are too many.
//!
//! An evicted keyframe stays in the graph, so the frames that are anchored to it still follow it.

use super::edge::Edge;
use super::event::MapEvent;
use super::ids::{FrameId, KeyframeId};
use super::store::Map;
use std::cmp::Reverse;
use std::sync::Arc;

/// A keyframe is in use if one of this many latest frames was tracked against it.
const IN_USE_FRAMES: usize = 100;

impl Map {
    /// Notes that the source of `edge` was tracked against its target.
    pub fn mark_used(&mut self, edge: &Edge) {
        if let Some(target) = self.keyframe_of(edge.target) {
            self.keyframes[target].last_used = Some(edge.source);
        }
    }

    /// If the map is over `budget`, the most redundant keyframe, and the oldest among equals. One
    /// that is in use is chosen only if all are.
    pub fn next_to_evict(&self, budget: usize, now: FrameId) -> Option<KeyframeId> {
        if self.evictable.len() <= budget {
            return None;
        }
        self.evictable.iter().copied().min_by_key(|&key| {
            let keyframe = &self.keyframes[key];
            let recent_use = keyframe.last_used.filter(|&frame| frame + IN_USE_FRAMES > now);
            (recent_use, Reverse(keyframe.redundancy.to_bits()))
        })
    }

    /// Evicts a keyframe. It loses its observations, and its edges to earlier keyframes their residuals.
    pub fn evict(&mut self, keyframe: KeyframeId) {
        self.evictable.remove(&keyframe);
        for edge in &mut self.keyframes[keyframe].edges {
            *edge = Arc::new(edge.marginalised());
        }
        self.keyframes[keyframe].view = None;
        self.keyframes[keyframe].landmarks = Default::default();
        self.keyframes[keyframe].is_evicted = true;
        for neighbour in self.keyframes[keyframe].neighbours.clone() {
            self.update_redundancy(neighbour);
        }
        self.events.push(MapEvent::KeyframeEvicted { keyframe });
    }
}
