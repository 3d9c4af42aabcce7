//! The keyframe graph as the records of the map's file.

use super::pair_factor::FactorModel;
use crate::geometry::Stamp;
use crate::map::file::{SavedEdge, SavedKeyframe};
use crate::map::{Edge, KeyframeId, Map, MapPose};
use std::sync::Arc;

/// The graph at one moment. Taking it is quick, since its edges are marginalised only when read.
pub(crate) struct GraphSnapshot {
    pub keyframes: Vec<SavedKeyframe>,
    /// Each with its source and its target.
    edges: Vec<([KeyframeId; 2], Arc<Edge>)>,
    model: FactorModel,
}

impl GraphSnapshot {
    /// `stamps` are by frame.
    pub fn of(map: &Map, model: &FactorModel, stamps: &[Stamp]) -> Self {
        let mut keyframes = Vec::with_capacity(map.keyframes().len());
        let mut edges = Vec::new();
        for keyframe in map.keyframes() {
            let MapPose { segment, world_from_camera } = keyframe.pose;
            let stamp = stamps[keyframe.frame];
            keyframes.push(SavedKeyframe { stamp, segment, world_from_camera });
            let with_ends = |edge: &Arc<Edge>| Some((map.keyframes_of(edge)?, edge.clone()));
            edges.extend(keyframe.edges.iter().filter_map(with_ends));
        }
        Self { keyframes, edges, model: *model }
    }

    pub fn edges(&self) -> impl ExactSizeIterator<Item = SavedEdge> {
        self.edges.iter().map(|&([source, target], ref edge)| {
            let [world_from_source, world_from_target] =
                [source, target].map(|key| self.keyframes[key].world_from_camera);
            let target_from_source = world_from_target.inv_mul(&world_from_source);
            let cost = self.model.as_gaussian(edge, Some(target_from_source));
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
