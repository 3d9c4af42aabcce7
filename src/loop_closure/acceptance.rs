//! Where a loop is accepted: a new frame's edges are sorted into ordinary pairs and loops.
//!
//! An edge is a loop if it reaches far in the covisibility graph, or contradicts the edge that the
//! frame continues from. A false loop does much harm, so one is accepted only if it passed the
//! stricter verification, leads to a keyframe, and has not been found false from about here before.
//! That verification is `VerifySettings::passes_strict_limits`, and `map.min_loop_inliers`.

use crate::map::{Edge, EdgeKind, FrameId, KeyframeId, Map, MapSettings};
use std::sync::Arc;

/// The edges of a new frame that are to be believed.
pub(crate) struct AcceptedEdges {
    pub edges: Vec<Edge>,
    /// The one that the frame continues from: to the newest frame that it matched nearby, or else
    /// the one with the most inliers, which relocalises it.
    pub lead: Edge,
    /// Whether the frame was tracked from nearby and also matches a distant part of the map.
    pub closes_loop: bool,
}

/// Accepts loops, and remembers what became of them.
#[derive(Default)]
pub(crate) struct LoopCloser {
    /// The keyframes that closed a loop which still stands.
    closed: Vec<KeyframeId>,
    /// The source and the target of each loop that turned out to be false.
    rejected: Vec<[KeyframeId; 2]>,
    pruned_edges: usize,
}

impl LoopCloser {
    /// Returns `None` if no edge is left. `previous` is the latest frame whose pose was measured,
    /// unless tracking has been lost since.
    pub fn accept(
        &self,
        map: &Map,
        settings: &MapSettings,
        previous: Option<FrameId>,
        mut edges: Vec<Edge>,
    ) -> Option<AcceptedEdges> {
        let here = previous.and_then(|frame| map.anchor(frame)).map(|anchor| anchor.keyframe);
        let is_near = |edge: &Edge| {
            let ends = here.zip(map.anchor(edge.target));
            ends.is_some_and(|(here, there)| map.are_near(here, there.keyframe))
        };
        let newest_near = edges.iter().filter(|edge| is_near(edge)).max_by_key(|edge| edge.target);
        let continued_frame = newest_near.map(|edge| edge.target);
        let continued_pose = newest_near.and_then(|edge| map.pose_implied_by(edge));
        for edge in &mut edges {
            let agrees = |pose| map.agrees(edge, &pose, settings.max_misfit_m);
            if !(is_near(edge) && continued_pose.is_some_and(agrees)) {
                edge.kind = EdgeKind::Loop;
            }
        }
        edges.retain(|edge| !edge.is_loop() || self.accepts_loop(map, here, edge));

        let rank = |edge: &&Edge| (Some(edge.target) == continued_frame, edge.inliers);
        let lead = edges.iter().max_by_key(rank)?.clone();
        keep_to_one_frozen_segment(map, &lead, &mut edges);
        let closes_loop = !lead.is_loop() && edges.iter().any(|edge| !is_near(edge));
        Some(AcceptedEdges { edges, lead, closes_loop })
    }

    /// `here` is the keyframe that the camera was last tracked at.
    fn accepts_loop(&self, map: &Map, here: Option<KeyframeId>, edge: &Edge) -> bool {
        let Some(there) = map.keyframe_of(edge.target) else { return false };
        let is_same_place = |&[source, target]: &[KeyframeId; 2]| {
            here.is_some_and(|here| map.are_near(here, source)) && map.are_near(there, target)
        };
        edge.passed_loop_checks && !self.rejected.iter().any(is_same_place)
    }

    /// Counts the loop that a new keyframe has closed.
    pub fn note_closed(&mut self, keyframe: KeyframeId) {
        tracing::info!(keyframe, "closed a loop");
        self.closed.push(keyframe);
    }

    /// Removes edges that the consistency test found false, and remembers the loops among them.
    pub fn prune(&mut self, map: &mut Map, false_edges: &[Arc<Edge>]) {
        if false_edges.is_empty() {
            return;
        }
        tracing::info!(edges = false_edges.len(), "pruned edges that contradict the map");
        self.pruned_edges += false_edges.len();
        let pruned: Vec<_> =
            false_edges.iter().filter_map(|edge| Some((map.keyframes_of(edge)?, edge))).collect();
        for &(ends, edge) in &pruned {
            map.disconnect(ends, edge);
        }
        map.split_disconnected();
        for ([source, target], edge) in pruned {
            // An edge that only contradicted its neighbours says nothing against the place.
            if edge.is_loop() && !map.are_near(source, target) {
                self.rejected.push([source, target]);
            }
        }
        self.closed.retain(|&key| map.keyframes()[key].edges.iter().any(|edge| edge.is_loop()));
    }

    /// How many loops were closed and still stand.
    pub fn loops(&self) -> usize {
        self.closed.len()
    }

    /// How many edges were found to be false.
    pub fn pruned_edges(&self) -> usize {
        self.pruned_edges
    }
}

/// Drops the edges into all frozen segments but one, since merging two would move one of them.
fn keep_to_one_frozen_segment(map: &Map, lead: &Edge, edges: &mut Vec<Edge>) {
    let frozen_segment = |edge: &Edge| {
        let segment = map.pose(edge.target)?.segment;
        map.is_frozen(segment).then_some(segment)
    };
    let kept = [lead].into_iter().chain(&*edges).find_map(frozen_segment);
    edges.retain(|edge| frozen_segment(edge).is_none_or(|segment| Some(segment) == kept));
}
