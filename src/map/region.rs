//! The keyframes that one solve moves. They are few unless a loop is to be closed, so that the
//! solver's work does not grow with the map.

use super::edge::Kind;
use super::graph::{Graph, Link, Node};
use super::{KeyId, Map};
use std::collections::{BTreeSet, VecDeque};

impl Map {
    /// In order, the keyframes that should answer to the new edges of `seeds`.
    pub(super) fn region_around(&self, seeds: &[KeyId]) -> Vec<KeyId> {
        let mut edges = seeds.iter().flat_map(|&key| &self.keyframes[key].edges);
        let closes_loop = edges.any(|edge| {
            let place = self.place(edge.source);
            edge.kind == Kind::Loop && place.is_some_and(|place| !self.agrees(edge, &place))
        });
        if closes_loop || self.movable().len() <= self.settings.solved_keyframes {
            return self.movable().collect();
        }
        let mut region: BTreeSet<KeyId> = seeds.iter().copied().collect();
        let most = region.len() + self.settings.solved_keyframes;
        let mut frontier: VecDeque<KeyId> = region.iter().rev().copied().collect();
        while let Some(key) = frontier.pop_front().filter(|_| region.len() < most) {
            let around = self.keyframes[key].neighbours.iter();
            frontier
                .extend(around.filter(|&&key| self.movable().contains(&key) && region.insert(key)));
        }
        region.into_iter().collect()
    }

    /// The graph of `region` and of the keyframes around it, which are fixed, and each node's keyframe.
    pub(super) fn graph_of(&self, region: &[KeyId]) -> (Graph, Vec<KeyId>) {
        let is_inside = |key: KeyId| region.binary_search(&key).is_ok();
        let around = region.iter().flat_map(|&key| &self.keyframes[key].neighbours);
        let mut keys: Vec<KeyId> = around.copied().filter(|&key| !is_inside(key)).collect();
        keys.extend(region);
        keys.sort_unstable();
        keys.dedup();
        let node = |&key: &KeyId| Node {
            world_from_camera: self.keyframes[key].place.world_from_camera,
            fixed: self.keyframes[key].is_origin || !is_inside(key),
        };
        let nodes: Vec<Node> = keys.iter().map(node).collect();
        let mut links = Vec::new();
        for (source, &key) in keys.iter().enumerate() {
            links.extend(self.keyframes[key].edges.iter().filter_map(|edge| {
                let target = keys.binary_search(&self.key_of(edge.target)?).ok()?;
                let is_held = nodes[source].fixed && nodes[target].fixed;
                (!is_held).then(|| Link { source, target, edge: edge.clone() })
            }));
        }
        (Graph { nodes, links }, keys)
    }
}
