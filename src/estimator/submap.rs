//! Submaps: the latest frames are optimised together, and then their edges are dropped.

use super::pair_factor::FactorModel;
use super::pose_graph::{Factor, Node, PoseGraph};
use crate::geometry::Pose;
use crate::map::{Anchor, Edge, FrameId, Map};
use std::collections::BTreeSet;
use std::sync::Arc;

const ROBUST_ITERATIONS: usize = 4;

/// The edges that have an end which is no keyframe, since the last submap was closed.
pub(crate) struct OpenSubmap {
    edges: Vec<Arc<Edge>>,
    /// The frame at which the last one was closed.
    since: FrameId,
}

impl OpenSubmap {
    pub fn new(since: FrameId) -> Self {
        Self { edges: Vec::new(), since }
    }

    pub fn add(&mut self, edge: Edge) {
        self.edges.push(Arc::new(edge));
    }

    pub fn is_full(&self, now: FrameId, frames: usize) -> bool {
        now >= self.since + frames
    }

    /// Returns the problem of the frames so far, and opens the next submap. Keyframes and the
    /// frames of earlier submaps are fixed in it.
    pub fn close(&mut self, map: &Map, model: &FactorModel, now: FrameId) -> Submap {
        let Self { edges, since } = std::mem::replace(self, Self::new(now));
        let ends: BTreeSet<FrameId> =
            edges.iter().flat_map(|edge| [edge.source, edge.target]).collect();
        let member = |frame: FrameId| {
            let anchor = map.anchor(frame)?;
            let world_from_key = map.keyframes()[anchor.keyframe].pose.world_from_camera;
            Some(Member { frame, anchor, world_from_key })
        };
        let members: Vec<Member> = ends.into_iter().filter_map(member).collect();
        let nodes = members.iter().map(|member| Node {
            world_from_camera: member.world_from_key * member.anchor.key_from_camera,
            is_fixed: member.frame <= since || map.keyframe_of(member.frame).is_some(),
        });
        let index = |frame| members.binary_search_by_key(&frame, |member| member.frame).ok();
        let factors = edges.into_iter().filter_map(|edge| {
            Some(Factor { source: index(edge.source)?, target: index(edge.target)?, edge })
        });
        let graph = PoseGraph { nodes: nodes.collect(), factors: factors.collect() };
        Submap { graph, members, model: *model }
    }
}

/// The frame behind a node, as it was when the submap was closed.
struct Member {
    frame: FrameId,
    anchor: Anchor,
    world_from_key: Pose,
}

pub(crate) struct Submap {
    graph: PoseGraph,
    members: Vec<Member>,
    model: FactorModel,
}

impl Submap {
    /// Returns the new anchor of each frame. Anchors stay valid if their keyframes move meanwhile.
    pub fn solve(mut self) -> Vec<(FrameId, Anchor)> {
        self.graph.optimise_robustly(ROBUST_ITERATIONS, self.model.kernel_scale_m());
        self.graph.optimise_relinearised(&self.model);
        let solved = self.members.into_iter().zip(self.graph.nodes);
        let anchors = solved.filter(|(_, node)| !node.is_fixed).map(|(member, node)| {
            let key_from_camera = member.world_from_key.inv_mul(&node.world_from_camera);
            (member.frame, Anchor { key_from_camera, ..member.anchor })
        });
        anchors.collect()
    }
}
