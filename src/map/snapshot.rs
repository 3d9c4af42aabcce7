//! From the map to the records of its file, and back.

use super::file::{SavedEdge, SavedKeyframe, SavedMap};
use super::{Edge, KeyId, Map, MapSettings, Place};
use crate::geometry::Stamp;
use crate::vision::align;
use std::collections::BTreeSet;
use std::sync::Arc;

/// The graph at one moment. It is quick to take, and leaves the work to the thread that writes it.
pub(crate) struct Snapshot {
    pub keyframes: Vec<SavedKeyframe>,
    /// Each with its source and its target.
    edges: Vec<([KeyId; 2], Arc<Edge>)>,
    settings: MapSettings,
    model: align::Model,
}

impl Snapshot {
    pub fn edges(&self) -> impl ExactSizeIterator<Item = SavedEdge> {
        self.edges.iter().map(|&([source, target], ref edge)| {
            let [from, to] = [source, target].map(|key| self.keyframes[key].world_from_camera);
            let cost = edge.measurement(Some(to.inv_mul(&from)), &self.settings, &self.model);
            SavedEdge {
                source,
                target,
                kind: edge.kind,
                overlap: edge.overlap,
                target_from_source: cost.at,
                information: cost.hessian,
            }
        })
    }
}

impl Map {
    /// `stamps` are by frame.
    pub fn snapshot(&self, stamps: &[Stamp]) -> Snapshot {
        let (mut keyframes, mut edges) = (Vec::with_capacity(self.keyframes.len()), Vec::new());
        for (source, keyframe) in self.keyframes.iter().enumerate() {
            let Place { segment, world_from_camera } = keyframe.place;
            keyframes.push(SavedKeyframe {
                stamp: stamps[keyframe.frame],
                segment,
                world_from_camera,
            });
            let with_ends =
                |edge: &Arc<Edge>| Some(([source, self.key_of(edge.target)?], edge.clone()));
            edges.extend(keyframe.edges.iter().filter_map(with_ends));
        }
        Snapshot { keyframes, edges, settings: self.settings, model: self.model }
    }

    /// Fills an empty map. The saved keyframes become its first frames, and if they are `frozen`
    /// none of them is ever moved or evicted.
    pub fn load(&mut self, saved: &SavedMap, frozen: bool) {
        let mut segments = BTreeSet::new();
        for (key, &SavedKeyframe { segment, world_from_camera, .. }) in
            saved.keyframes().iter().enumerate()
        {
            self.add_keyframe(key, Place { segment, world_from_camera }, None);
            let keyframe = &mut self.keyframes[key];
            (keyframe.is_origin, keyframe.is_kept) =
                (segments.insert(segment), saved.has_view(key));
        }
        for saved in saved.edges() {
            let ends = [saved.source, saved.target];
            let mut edge = Edge::chain(ends, saved.target_from_source, saved.information);
            (edge.kind, edge.overlap) = (saved.kind, saved.overlap);
            self.link(ends, edge);
        }
        for key in 0..self.keyframes.len() {
            self.keyframes[key].last_used = None;
            self.rate(key);
        }
        self.evictable.retain(|&key| self.keyframes[key].is_kept && !frozen);
        self.segments_begun = segments.last().map_or(0, |last| last + 1);
        (self.loaded, self.open_since) = (self.keyframes.len(), self.keyframes.len());
        if frozen {
            (self.frozen, self.frozen_segments) = (self.loaded, self.segments_begun);
        }
    }
}
