//! The covisibility graph: which keyframes share an edge, and how much their views overlap.

use super::edge::Edge;
use super::ids::KeyframeId;
use super::store::Map;
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

impl Map {
    /// The keyframes at the source and the target of `edge`, if both ends are keyframes.
    pub fn keyframes_of(&self, edge: &Edge) -> Option<[KeyframeId; 2]> {
        Some([self.keyframe_of(edge.source)?, self.keyframe_of(edge.target)?])
    }

    /// Whether at most three edges lead from one keyframe to the other.
    pub fn are_near(&self, a: KeyframeId, b: KeyframeId) -> bool {
        let around = |key: KeyframeId| self.keyframes[key].neighbours.iter().copied().chain([key]);
        around(a).any(|key| key == b)
            || around(a).flat_map(around).any(|key| around(b).any(|other| other == key))
    }

    pub fn connect(&mut self, [source, target]: [KeyframeId; 2], edge: Edge) {
        self.link([source, target], edge);
        self.update_redundancy(source);
        self.update_redundancy(target);
    }

    /// Adds an edge, and leaves the redundancy of its ends out of date.
    pub(super) fn link(&mut self, [source, target]: [KeyframeId; 2], edge: Edge) {
        self.keyframes[source].edges.push(Arc::new(edge));
        self.keyframes[source].neighbours.push(target);
        self.keyframes[target].neighbours.push(source);
    }

    /// Gives the map's edge between the same keyframes the measurement of `edge`, if it has one.
    pub fn remeasure(&mut self, edge: &Edge) {
        let Some(source) = self.keyframe_of(edge.source) else { return };
        let mut edges = self.keyframes[source].edges.iter_mut();
        if let Some(own) = edges.find(|own| (own.target, own.kind) == (edge.target, edge.kind)) {
            *own = Arc::new(own.remeasured(edge.cost().at, edge.cost().hessian));
        }
    }

    /// Drops all matches with those keypoints of a keyframe that have proved to be `moving`.
    pub fn unmatch(&mut self, keyframe: KeyframeId, moving: &[bool]) {
        let frame = self.keyframes[keyframe].frame;
        let edges = self.keyframes[keyframe..].iter_mut().flat_map(|own| &mut own.edges);
        edges.for_each(|edge| edge.unmatch(frame, moving));
    }

    /// The `seeds`, and the keyframes that `is_wanted` nearest to them, until there are about `count`.
    pub fn nearest(
        &self,
        seeds: &[KeyframeId],
        count: usize,
        is_wanted: impl Fn(KeyframeId) -> bool,
    ) -> Vec<KeyframeId> {
        let mut found: BTreeSet<_> = seeds.iter().copied().filter(|&key| is_wanted(key)).collect();
        let mut frontier: VecDeque<KeyframeId> = found.iter().rev().copied().collect();
        while let Some(key) = frontier.pop_front() {
            for &neighbour in &self.keyframes[key].neighbours {
                if found.len() < count && is_wanted(neighbour) && found.insert(neighbour) {
                    frontier.push_back(neighbour);
                }
            }
        }
        found.into_iter().collect()
    }

    pub fn disconnect(&mut self, [source, target]: [KeyframeId; 2], edge: &Edge) {
        let edges = &mut self.keyframes[source].edges;
        edges.retain(|other| (other.target, other.kind) != (edge.target, edge.kind));
        for (key, other) in [(source, target), (target, source)] {
            let neighbours = &mut self.keyframes[key].neighbours;
            if let Some(index) = neighbours.iter().position(|&neighbour| neighbour == other) {
                neighbours.remove(index);
            }
            self.update_redundancy(key);
        }
    }

    pub(super) fn update_redundancy(&mut self, key: KeyframeId) {
        let own = &self.keyframes[key];
        let neighbours = own.neighbours.iter().map(|&other| &self.keyframes[other]);
        let overlaps = neighbours.filter(|other| !other.is_evicted).flat_map(|other| {
            let (later, earlier) =
                if other.frame > own.frame { (other, own) } else { (own, other) };
            later.edges.iter().filter(|edge| edge.target == earlier.frame).map(|edge| edge.overlap)
        });
        self.keyframes[key].redundancy = overlaps.fold(0.0, f64::max);
    }
}
