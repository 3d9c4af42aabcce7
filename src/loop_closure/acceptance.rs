//! Where a loop is accepted: a new frame's edges are sorted into ordinary pairs and loops.
//!
//! An edge is a loop if it reaches far in the covisibility graph, or contradicts the edge that the
//! frame continues from. A false loop does much harm, so one is accepted only if
//!
//! - it leads to a keyframe, and passed `VerifySettings::passes_strict_limits` and `map.min_loop_inliers`;
//! - a second keyframe, or the camera's own path, puts the camera at the same pose. That keyframe's
//!   edge need only have passed the usual filters. One is enough for the only copy in reach
//!   of a place that repeats, and in the two cases that `is_supported` names;
//! - the same place has not just been found false;
//! - the view fits no other place, or `look_alikes` can rule that out.
//!
//! `consistency` may still undo a loop that the pose graph contradicts.

use super::look_alikes::{LookAlikes, Verdict};
use super::whereabouts::Clues;
use crate::map::{Edge, EdgeKind, FrameId, KeyframeId, Map, MapPose, MapSettings};
use std::collections::VecDeque;
use std::sync::Arc;

/// A loop's edge supports those of this many later frames.
const SUPPORT_FRAMES: usize = 30;
/// A second keyframe is expected if any of this many nearest still has its images.
const NEARBY_KEYFRAMES: usize = 12;
/// A place that was found false is tried again once the map has this many more keyframes.
const RETRY_KEYFRAMES: usize = 3;

/// The edges of a new frame that are to be believed.
pub(crate) struct AcceptedEdges {
    pub edges: Vec<Edge>,
    /// The one that the frame continues from: to the newest frame that it matched nearby, or else
    /// the one with the most inliers, which relocalises it.
    pub lead: Edge,
    /// Whether the frame was tracked from nearby and also matches a distant part of the map.
    pub closes_loop: bool,
}

/// A loop that turned out to be false.
struct Rejected {
    source: KeyframeId,
    target: KeyframeId,
    /// The size of the map from which the place may be tried again.
    until_keyframes: usize,
}

/// Accepts loops, and remembers what became of them.
#[derive(Default)]
pub(crate) struct LoopCloser {
    /// The keyframes that closed a loop which still stands.
    closed: Vec<KeyframeId>,
    /// The loops' edges of the latest frames, accepted or not, oldest first.
    offered: VecDeque<Edge>,
    rejected: Vec<Rejected>,
    pruned_edges: usize,
    look_alikes: LookAlikes,
    /// Whether the latest frame fitted places that it could not tell apart.
    is_ambiguous: bool,
}

impl LoopCloser {
    /// Returns `None` if no edge is left. `previous` is the latest frame whose pose was measured,
    /// unless tracking has been lost since.
    pub fn accept(
        &mut self,
        map: &Map,
        settings: &MapSettings,
        previous: Option<FrameId>,
        clues: &Clues,
        mut edges: Vec<Edge>,
    ) -> Option<AcceptedEdges> {
        let here = previous.and_then(|frame| map.anchor(frame)).map(|anchor| anchor.keyframe);
        let is_near = |edge: &Edge| {
            let ends = here.zip(map.anchor(edge.target));
            ends.is_some_and(|(here, there)| map.are_near(here, there.keyframe))
        };
        let step_among = |edges: &[Edge]| {
            let near = edges.iter().filter(|edge| is_near(edge));
            near.max_by_key(|edge| (edge.target, edge.inliers)).cloned()
        };
        let step = step_among(&edges);
        let Verdict { is_ambiguous, in_reach } =
            self.look_alikes.sift((map, settings), step.as_ref(), clues, &mut edges);
        self.is_ambiguous = is_ambiguous;

        // Sifting may have dropped that step.
        let step = step_among(&edges);
        let continued_frame = step.as_ref().map(|edge| edge.target);
        let continued_pose = step.as_ref().and_then(|edge| map.pose_implied_by(edge));
        for edge in &mut edges {
            let agrees = |pose| map.agrees(edge, &pose, settings.max_misfit_m);
            if !(is_near(edge) && continued_pose.is_some_and(agrees)) {
                edge.kind = EdgeKind::Loop;
            }
        }
        self.offer(map, &edges);
        edges.retain(|edge| {
            !edge.is_loop()
                || self.may_try(map, here, edge)
                    && (self.is_supported(map, settings, continued_pose, edge)
                        || in_reach
                            .iter()
                            .any(|pose| map.agrees(edge, pose, settings.max_misfit_m)))
        });

        let rank =
            |edge: &&Edge| (Some(edge.target) == continued_frame && !edge.is_loop(), edge.inliers);
        let lead = edges.iter().max_by_key(rank)?.clone();
        keep_to_one_frozen_segment(map, &lead, &mut edges);
        let closes_loop = !lead.is_loop() && edges.iter().any(|edge| !is_near(edge));
        Some(AcceptedEdges { edges, lead, closes_loop })
    }

    /// Learns what repeats from the edges of one keyframe, before any are accepted between two maps.
    pub fn study(&mut self, map: &Map, settings: &MapSettings, edges: &[Edge]) {
        self.look_alikes.study((map, settings), edges);
    }

    /// The edges to believe among those from one keyframe of a saved map into another map.
    pub fn accept_between_maps(
        &mut self,
        map: &Map,
        settings: &MapSettings,
        mut edges: Vec<Edge>,
    ) -> Vec<Edge> {
        edges.iter_mut().for_each(|edge| edge.kind = EdgeKind::Loop);
        self.look_alikes.forget_doubt();
        self.look_alikes.sift((map, settings), None, &Clues::default(), &mut edges);
        self.offer(map, &edges);
        edges.retain(|edge| {
            self.may_try(map, None, edge)
                && self.is_supported(map, settings, map.pose(edge.source), edge)
        });
        edges
    }

    /// Notes a new frame's loops, and forgets what is too old.
    fn offer(&mut self, map: &Map, edges: &[Edge]) {
        let Some(now) = edges.first().map(|edge| edge.source) else { return };
        self.offered.retain(|edge| edge.source + SUPPORT_FRAMES > now);
        let loops =
            edges.iter().filter(|edge| edge.is_loop() && map.keyframe_of(edge.target).is_some());
        self.offered.extend(loops.map(Edge::marginalised));
        self.rejected.retain(|place| map.keyframes().len() < place.until_keyframes);
    }

    /// `here` is the keyframe that the camera was last tracked at.
    fn may_try(&self, map: &Map, here: Option<KeyframeId>, edge: &Edge) -> bool {
        let Some(there) = map.keyframe_of(edge.target) else { return false };
        let is_same_place = |place: &Rejected| {
            here.is_some_and(|here| map.are_near(here, place.source))
                && map.are_near(there, place.target)
        };
        edge.passed_loop_checks && !self.rejected.iter().any(is_same_place)
    }

    /// Whether anything else agrees with a loop. `continued` is where the camera's own path puts it.
    fn is_supported(
        &self,
        map: &Map,
        settings: &MapSettings,
        continued: Option<MapPose>,
        edge: &Edge,
    ) -> bool {
        let implied_by_other = |other: &Edge| {
            let then = map.pose_implied_by(other)?;
            if other.source == edge.source {
                return Some(then);
            }
            Some(then.compose(&map.pose(other.source)?.between(&continued?)?))
        };
        let others = self.offered.iter().filter(|other| other.target != edge.target);
        let mut poses = others.filter_map(implied_by_other).chain(continued);
        if poses.any(|pose| map.agrees(edge, &pose, settings.max_misfit_m)) {
            return true;
        }
        // No second keyframe can be asked for if there is none, or if this one has seen all that a
        // lost camera sees.
        let there = Vec::from_iter(map.keyframe_of(edge.target));
        let around = map.nearest(&there, NEARBY_KEYFRAMES, |_| true);
        around.iter().all(|key| there.contains(key) || map.keyframes()[*key].is_evicted)
            || continued.is_none() && edge.overlap >= settings.keyframe_overlap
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
                let until_keyframes = map.keyframes().len() + RETRY_KEYFRAMES;
                self.rejected.push(Rejected { source, target, until_keyframes });
            }
        }
        self.closed.retain(|&key| map.keyframes()[key].edges.iter().any(|edge| edge.is_loop()));
    }

    /// Whether the latest frame fitted places that it could not tell apart.
    pub fn is_ambiguous(&self) -> bool {
        self.is_ambiguous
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
