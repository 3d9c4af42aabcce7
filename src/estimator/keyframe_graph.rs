//! The pose graph of the keyframes: which of them a solve moves, and applying its result.
//!
//! A solve is local unless it closes a loop, so that its work does not grow with the map.

use super::pose_graph::{Factor, Node, PoseGraph};
use crate::geometry::Pose;
use crate::map::{KeyframeId, Map, MapSettings};
use std::collections::BTreeMap;

/// How many keyframes a local solve moves, besides those with new edges.
const LOCAL_KEYFRAMES: usize = 50;

/// In order, the keyframes that should answer to the new edges of `seeds`: their nearest in the
/// covisibility graph, or all if one of those edges is a loop that the poses do not meet yet.
pub(crate) fn local_region(
    map: &Map,
    seeds: &[KeyframeId],
    settings: &MapSettings,
) -> Vec<KeyframeId> {
    let mut edges = seeds.iter().flat_map(|&key| &map.keyframes()[key].edges);
    let has_open_loop = edges.any(|edge| {
        let is_open = |source| !map.agrees(edge, &source, settings.max_misfit_m);
        edge.is_loop() && map.pose(edge.source).is_some_and(is_open)
    });
    if has_open_loop {
        return map.movable().collect();
    }
    map.nearest(seeds, seeds.len() + LOCAL_KEYFRAMES, |key| map.movable().contains(&key))
}

/// A copy of a part of the map, which can be optimised while the map goes on growing.
pub(crate) struct KeyframeGraph {
    pub graph: PoseGraph,
    /// The keyframe of each node.
    keyframes: Vec<KeyframeId>,
    /// The first keyframe that did not exist yet when the copy was made.
    first_unknown: KeyframeId,
}

impl KeyframeGraph {
    /// Copies the sorted `region`, and as fixed nodes the keyframes around it.
    pub fn of(map: &Map, region: &[KeyframeId]) -> Self {
        let is_inside = |key: KeyframeId| region.binary_search(&key).is_ok();
        let around = region.iter().flat_map(|&key| &map.keyframes()[key].neighbours);
        let mut keyframes: Vec<KeyframeId> =
            around.copied().filter(|&key| !is_inside(key)).collect();
        keyframes.extend(region);
        keyframes.sort_unstable();
        keyframes.dedup();
        let node = |&key: &KeyframeId| Node {
            world_from_camera: map.keyframes()[key].pose.world_from_camera,
            is_fixed: map.keyframes()[key].is_origin || !is_inside(key),
        };
        let nodes: Vec<Node> = keyframes.iter().map(node).collect();
        let mut factors = Vec::new();
        for (source, &key) in keyframes.iter().enumerate() {
            factors.extend(map.keyframes()[key].edges.iter().filter_map(|edge| {
                let target = keyframes.binary_search(&map.keyframe_of(edge.target)?).ok()?;
                let is_constant = nodes[source].is_fixed && nodes[target].is_fixed;
                (!is_constant).then(|| Factor { source, target, edge: edge.clone() })
            }));
        }
        let first_unknown = map.keyframes().len();
        Self { graph: PoseGraph { nodes, factors }, keyframes, first_unknown }
    }

    /// The node of a keyframe, if it was copied.
    pub fn node_of(&self, keyframe: KeyframeId) -> Option<usize> {
        self.keyframes.binary_search(&keyframe).ok()
    }

    /// Moves the map's keyframes to the nodes' poses. Those made since the copy follow their parents.
    pub fn apply(self, map: &mut Map) {
        let mut corrections = BTreeMap::<KeyframeId, Pose>::new();
        for (key, node) in self.keyframes.into_iter().zip(self.graph.nodes) {
            if !node.is_fixed {
                let old = map.keyframes()[key].pose.world_from_camera;
                corrections.insert(key, node.world_from_camera * old.inverse());
            }
        }
        for key in self.first_unknown..map.keyframes().len() {
            let parent = map.keyframes()[key].parent;
            if let Some(&correction) = parent.and_then(|parent| corrections.get(&parent)) {
                corrections.insert(key, correction);
            }
        }
        if !corrections.is_empty() {
            map.correct_keyframes(corrections);
        }
    }
}
