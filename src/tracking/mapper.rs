//! Adds each frame to the map, and hands out the problems that the back end has to solve.
//!
//! A problem is a value. Whoever takes one solves it, on any thread, and gives the solution back.

use super::keyframe_policy::{KeyframeDecision, decide_keyframe};
use super::pose::{PoseEstimate, PoseEstimator};
use super::state::Estimate;
use crate::estimator::{FactorModel, KeyframeGraph, OpenSubmap, Submap, local_region};
use crate::loop_closure::{
    AcceptedEdges, LoopCloser, merge_connected_segments, optimise_and_find_false_edges,
};
use crate::map::{Anchor, Edge, FrameId, KeyframeId, Map, MapEvent};
use std::sync::Arc;

/// A frame whose pose was measured.
pub(super) struct Mapped {
    pub estimate: Estimate,
    pub closed_loop: bool,
}

pub(crate) struct Mapper {
    map: Map,
    model: FactorModel,
    poses: PoseEstimator,
    loops: LoopCloser,
    submap: OpenSubmap,
    /// The keyframes with edges that no solve has begun on.
    unsolved: Vec<KeyframeId>,
    /// While the solution of a [`KeyframeProblem`] is awaited, the keyframes that called for it.
    solving: Option<Vec<KeyframeId>>,
}

impl Mapper {
    pub fn new(map: Map, model: FactorModel) -> Self {
        Self {
            submap: OpenSubmap::new(map.keyframes().len()),
            map,
            model,
            poses: PoseEstimator::default(),
            loops: LoopCloser::default(),
            unsolved: Vec::new(),
            solving: None,
        }
    }

    /// Estimates a frame's pose from its `edges` and stores it, unless no edge is accepted.
    /// `previous` is the latest tracked frame, unless tracking has been lost since.
    pub(super) fn add_frame(
        &mut self,
        frame: FrameId,
        previous: Option<FrameId>,
        edges: Vec<Edge>,
    ) -> Option<Mapped> {
        let settings = self.model.settings;
        let accepted = self.loops.accept(&self.map, &settings, previous, edges)?;
        let has_merged = self.merge_segments(&accepted);
        let estimate = self.poses.estimate(&self.map, &self.model, &accepted)?;
        let decision = decide_keyframe(&self.map, &settings, &accepted, &estimate.pose, has_merged);
        self.store(frame, &estimate, accepted, &decision)?;
        self.evict_over_budget(frame);
        let estimate = self.report(&estimate, decision.is_localised);
        Some(Mapped { estimate, closed_loop: decision.closes_loop })
    }

    /// Makes `frame` the origin of a new segment.
    pub(super) fn begin_segment(&mut self, frame: FrameId) -> Mapped {
        let pose = self.map.begin_segment(frame);
        tracing::info!(segment = pose.segment, "began a segment");
        self.evict_over_budget(frame);
        Mapped { estimate: self.report(&PoseEstimate::exact(pose), false), closed_loop: false }
    }

    pub(super) fn reconfigure(&mut self, model: FactorModel) {
        self.model = model;
    }

    pub fn map(&self) -> &Map {
        &self.map
    }

    pub fn model(&self) -> &FactorModel {
        &self.model
    }

    pub fn loop_closer(&self) -> &LoopCloser {
        &self.loops
    }

    pub(super) fn take_events(&mut self) -> Vec<MapEvent> {
        self.map.take_events()
    }

    fn merge_segments(&mut self, accepted: &AcceptedEdges) -> bool {
        let has_merged = merge_connected_segments(&mut self.map, accepted);
        // The awaited solution would be in the old frames of reference, so the next solve takes over.
        if has_merged && let Some(seeds) = self.solving.take() {
            self.unsolved.extend(seeds);
        }
        has_merged
    }

    fn store(
        &mut self,
        frame: FrameId,
        estimate: &PoseEstimate,
        AcceptedEdges { mut edges, lead, .. }: AcceptedEdges,
        decision: &KeyframeDecision,
    ) -> Option<()> {
        if let Some(keyframe) = decision.anchor {
            let world_from_key = self.map.keyframes()[keyframe].pose.world_from_camera;
            let key_from_camera = world_from_key.inv_mul(&estimate.pose.world_from_camera);
            self.map.set_anchor(frame, Anchor { keyframe, key_from_camera });
            self.poses.remember(frame, estimate);
        } else {
            let parent = self.map.anchor(lead.target)?.keyframe;
            edges.extend(self.poses.chain_edge(&self.map, &self.model, &lead, parent));
            let keyframe = self.map.add_keyframe(frame, estimate.pose, Some(parent));
            if decision.closes_loop {
                self.loops.note_closed(keyframe);
            }
        }
        edges.into_iter().for_each(|edge| self.store_edge(edge));
        Some(())
    }

    /// An edge between keyframes stays in the map. Any other lasts until its submap is solved.
    fn store_edge(&mut self, edge: Edge) {
        self.map.mark_used(&edge);
        if let Some([source, target]) = self.map.keyframes_of(&edge) {
            self.map.connect([source, target], edge);
            if self.unsolved.last() != Some(&source) {
                self.unsolved.push(source);
            }
        } else if self.model.settings.solver {
            self.submap.add(edge);
        }
    }

    fn evict_over_budget(&mut self, now: FrameId) {
        while let Some(key) = self.map.next_to_evict(self.model.settings.max_keyframes, now) {
            let edges = self.map.keyframes()[key].edges.iter();
            let edges = edges.map(|edge| Arc::new(self.model.marginalise(&self.map, edge)));
            self.map.evict(key, edges.collect());
        }
    }

    fn report(&self, estimate: &PoseEstimate, is_localised: bool) -> Estimate {
        Estimate {
            segment: estimate.pose.segment,
            world_from_camera: estimate.pose.world_from_camera,
            covariance: estimate.covariance,
            weak_directions: estimate.weak_directions(self.model.settings.weak_sigma_m),
            is_localised,
        }
    }
}

/// The back end's problems. There are none if `map.solver` is off.
impl Mapper {
    /// Closes the open submap if it is full at the frame `now`.
    pub fn full_submap(&mut self, now: FrameId) -> Option<Submap> {
        let is_full = self.submap.is_full(now, self.model.settings.submap_frames);
        if is_full { self.close_submap(now) } else { None }
    }

    /// Closes the open submap, however few frames it has.
    pub fn close_submap(&mut self, now: FrameId) -> Option<Submap> {
        self.model.settings.solver.then(|| self.submap.close(&self.map, &self.model, now))
    }

    pub fn adopt_submap(&mut self, anchors: Vec<(FrameId, Anchor)>) {
        for (frame, anchor) in anchors {
            self.map.set_anchor(frame, anchor);
        }
    }

    /// The keyframes around those with new edges, if there are any and no solution is awaited.
    pub fn local_problem(&mut self) -> Option<KeyframeProblem> {
        if !self.model.settings.solver || self.unsolved.is_empty() || self.awaits_keyframes() {
            return None;
        }
        let region = local_region(&self.map, &self.unsolved, &self.model.settings);
        Some(self.keyframe_problem(&region))
    }

    /// All keyframes, as at the end of a run.
    pub fn global_problem(&mut self) -> Option<KeyframeProblem> {
        let region = Vec::from_iter(self.map.movable());
        self.model.settings.solver.then(|| self.keyframe_problem(&region))
    }

    /// Whether the solution of the last [`KeyframeProblem`] is still wanted. A merge ends that.
    pub fn awaits_keyframes(&self) -> bool {
        self.solving.is_some()
    }

    /// Takes a solution into the map, unless it is no longer awaited.
    pub fn adopt_keyframes(&mut self, solution: KeyframeSolution) {
        if self.solving.take().is_some() {
            solution.keyframes.apply(&mut self.map);
            self.loops.prune(&mut self.map, &solution.false_edges);
        }
    }

    fn keyframe_problem(&mut self, region: &[KeyframeId]) -> KeyframeProblem {
        self.solving = Some(std::mem::take(&mut self.unsolved));
        KeyframeProblem { keyframes: KeyframeGraph::of(&self.map, region), model: self.model }
    }

    #[cfg(test)]
    pub(super) fn prune(&mut self, false_edges: &[Arc<Edge>]) {
        self.loops.prune(&mut self.map, false_edges);
    }
}

pub(crate) struct KeyframeProblem {
    keyframes: KeyframeGraph,
    model: FactorModel,
}

pub(crate) struct KeyframeSolution {
    keyframes: KeyframeGraph,
    false_edges: Vec<Arc<Edge>>,
}

impl KeyframeProblem {
    pub fn edges(&self) -> usize {
        self.keyframes.graph.factors.len()
    }

    pub fn solve(mut self) -> KeyframeSolution {
        let false_edges = optimise_and_find_false_edges(&mut self.keyframes.graph, &self.model);
        KeyframeSolution { keyframes: self.keyframes, false_edges }
    }
}
