//! Adds each frame to the map, and hands out the problems that the back end has to solve.

use super::back_end::{KeyframeProblem, KeyframeSolution};
use super::keyframe_policy::{KeyframeDecision, decide_keyframe};
use super::pose::{NewFrame, PoseEstimate, PoseEstimator};
use super::probation::OldestMatches;
use crate::estimator::{
    Camera, KeyframeGraph, Pass, Purpose, RecentFrame, RecentFrames, Window, is_motion,
    local_region,
};
use crate::geometry::adjoint;
use crate::loop_closure::{AcceptedEdges, Clues, LoopCloser, merge_connected_segments};
use crate::map::{Anchor, Edge, EdgeKind, FrameId, KeyframeId, Map, MapEvent, MapSettings};
use crate::tracking::covariance::weak_directions;
use crate::tracking::navigation::reckoning::Reckoned;
use crate::tracking::state::{Caveat, Estimate};
use nalgebra::{Matrix6, Vector6};
use std::collections::BTreeSet;
use std::sync::Arc;

/// A sliding window has the keyframes with new edges and at least this many more, up to the limit.
const WINDOW_KEYFRAMES: usize = 6;
const MAX_WINDOW_KEYFRAMES: usize = 32;
/// It also has this many of the other frames, from the last so many.
const WINDOW_FRAMES: usize = 4;
const WINDOW_SPAN_FRAMES: usize = 60;
/// Without a new keyframe, a window is solved after this many frames if the camera is moving.
/// At rest there is nothing to learn, and the pose should hold still. On known ground the interval
/// grows by half each time, so that the map comes to rest too.
const WINDOW_INTERVAL_FRAMES: usize = 20;
/// The last refinement has this many of the other frames in its two passes. A map with more keyframes than the limit
/// ends with its pose graph alone, since its windows have long settled the calibration.
const FINAL_FRAMES: [usize; 2] = [50, 130];
const MAX_FINAL_KEYFRAMES: usize = 400;

/// Improves a pose by other senses than vision. If that fills in weak directions, it returns the
/// covariance relative to the newest keyframe.
type Fuse<'a> = &'a mut dyn FnMut(&Map, &mut Estimate) -> Option<Matrix6<f64>>;

/// A frame whose pose was measured.
pub(in crate::tracking) struct Mapped {
    pub estimate: Estimate,
    pub closed_loop: bool,
    pub oldest_matches: OldestMatches,
}

pub(crate) struct Mapper {
    map: Map,
    settings: MapSettings,
    camera: Camera,
    poses: PoseEstimator,
    loops: LoopCloser,
    recent: RecentFrames,
    /// The keyframes with edges that no solve has begun on.
    unsolved: Vec<KeyframeId>,
    /// While the solution of a [`KeyframeProblem`] is awaited, the keyframes that called for it.
    solving: Option<Vec<KeyframeId>>,
    /// The frame at which the last window was cut.
    last_window: FrameId,
    window_interval_frames: usize,
    /// How many problems have been handed out.
    problems: usize,
}

impl Mapper {
    pub fn new(map: Map, settings: MapSettings, camera: Camera) -> Self {
        Self {
            last_window: map.keyframes().len(),
            window_interval_frames: WINDOW_INTERVAL_FRAMES,
            map,
            settings,
            camera,
            poses: PoseEstimator::default(),
            loops: LoopCloser::default(),
            recent: RecentFrames::default(),
            unsolved: Vec::new(),
            solving: None,
            problems: 0,
        }
    }

    /// Estimates a frame's pose from its `edges` and stores it, unless no edge is accepted.
    /// `previous` is the latest tracked frame, unless tracking has been lost since.
    pub(in crate::tracking) fn add_frame(
        &mut self,
        frame: &NewFrame,
        previous: Option<FrameId>,
        clues: &Clues,
        edges: Vec<Edge>,
        fuse: Fuse<'_>,
    ) -> Option<Mapped> {
        let settings = self.settings;
        let oldest_matches = OldestMatches::among(&self.map, &edges);
        let accepted = self.loops.accept(&self.map, &settings, previous, clues, edges)?;
        if !frame.view.has_depth() {
            return self.add_frame_without_depth(frame, accepted, oldest_matches, fuse);
        }
        let has_merged = self.merge_segments(&accepted);
        let (estimate, report) = self.estimate(frame, &accepted, fuse)?;
        let decision =
            decide_keyframe(&self.map, &settings, frame, &accepted, &estimate.pose, has_merged);
        let oldest_matches =
            oldest_matches.at_pose(&self.map, &settings, &accepted.edges, &estimate.pose);
        self.store(frame, &estimate, accepted, &decision)?;
        self.evict_over_budget(frame.id);
        let estimate = Estimate { is_localised: decision.is_localised, ..report };
        Some(Mapped { estimate, closed_loop: decision.closes_loop, oldest_matches })
    }

    /// The pose to store, which keeps vision's own covariance, and the one to report.
    fn estimate(
        &self,
        frame: &NewFrame,
        accepted: &AcceptedEdges,
        fuse: Fuse<'_>,
    ) -> Option<(PoseEstimate, Estimate)> {
        let mut estimate =
            self.poses.estimate(&self.map, &self.settings, &self.camera, frame, accepted)?;
        let mut report = self.report(&estimate);
        estimate.reckoned = fuse(&self.map, &mut report);
        estimate.pose.world_from_camera = report.world_from_camera;
        Some((estimate, report))
    }

    /// Such a frame cannot be a keyframe, so it neither closes a loop nor merges segments.
    fn add_frame_without_depth(
        &mut self,
        frame: &NewFrame,
        mut accepted: AcceptedEdges,
        oldest_matches: OldestMatches,
        fuse: Fuse<'_>,
    ) -> Option<Mapped> {
        let (map, settings) = (&self.map, &self.settings);
        let pose = map.pose_implied_by(&accepted.lead)?;
        accepted.edges.retain(|edge| map.agrees(edge, &pose, settings.max_misfit_m));
        let (estimate, report) = self.estimate(frame, &accepted, fuse)?;
        let seen = accepted
            .edges
            .iter()
            .filter_map(|edge| Some((edge.inliers, map.keyframe_of(edge.target)?)));
        let is_localised = seen.clone().any(|(_, key)| map.is_loaded(key));
        let followed = map.anchor(accepted.lead.target)?.keyframe;
        let anchor = Some(seen.max().map_or(followed, |(_, key)| key));
        let oldest_matches = oldest_matches.at_pose(map, settings, &accepted.edges, &estimate.pose);
        self.store(
            frame,
            &estimate,
            accepted,
            &KeyframeDecision { anchor, closes_loop: false, is_localised },
        )?;
        Some(Mapped {
            estimate: Estimate { is_localised, ..report },
            closed_loop: false,
            oldest_matches,
        })
    }

    /// Adds a frame that matches nothing where dead reckoning puts it from the frame `last`.
    pub(in crate::tracking) fn bridge(
        &mut self,
        frame: &NewFrame,
        last: FrameId,
        reckoned: &Reckoned,
    ) -> Option<Mapped> {
        let last_from_frame = self.map.pose(last)?.between(&reckoned.pose)?;
        let jacobian = adjoint(&last_from_frame);
        let information =
            (jacobian * reckoned.covariance * jacobian.transpose()).cholesky()?.inverse();
        let edge = Edge::gaussian([frame.id, last], EdgeKind::Chain, last_from_frame, information);
        let mut note = |_: &Map, estimate: &mut Estimate| {
            estimate.covariance = reckoned.covariance;
            estimate.caveat = estimate.caveat.or(Some(Caveat::Reckoned));
            None
        };
        self.add_frame(frame, Some(last), &Clues::default(), vec![edge], &mut note)
    }

    /// Makes `frame` the origin of a new segment.
    pub(in crate::tracking) fn begin_segment(&mut self, frame: &NewFrame) -> Mapped {
        let pose = self.map.begin_segment(frame.id);
        self.map.set_view(self.map.keyframes().len() - 1, frame.view.clone());
        tracing::info!(segment = pose.segment, "began a segment");
        self.evict_over_budget(frame.id);
        let mut estimate = self.report(&PoseEstimate::exact(pose));
        // The first frame of all is where the world is, by definition.
        if self.map.keyframes().len() > 1 {
            estimate.caveat = Some(Caveat::Origin);
        }
        Mapped { estimate, closed_loop: false, oldest_matches: OldestMatches::default() }
    }

    /// Keeps those keypoints of a keyframe that have proved to be `moving` out of every later solve.
    pub(in crate::tracking) fn unmatch(&mut self, keyframe: KeyframeId, moving: &[bool]) {
        self.recent.unmatch(self.map.keyframes()[keyframe].frame, moving);
        self.map.unmatch(keyframe, moving);
    }

    /// Takes a better estimate of a frame's velocity.
    pub(in crate::tracking) fn revise_velocity(&mut self, frame: FrameId, velocity: Vector6<f64>) {
        self.recent.set_velocity(&mut self.map, frame, velocity);
    }

    /// What was learnt of the camera is kept, as far as the new settings allow.
    pub(in crate::tracking) fn reconfigure(&mut self, settings: MapSettings, camera: Camera) {
        self.settings = settings;
        if !camera.sensor.has_prior_of(&self.camera.sensor) {
            self.camera.sensor.take_prior_of(camera.sensor);
            self.map.forget_landmarks();
        }
    }

    pub fn map(&self) -> &Map {
        &self.map
    }

    pub(in crate::tracking) fn map_mut(&mut self) -> &mut Map {
        &mut self.map
    }

    pub fn settings(&self) -> &MapSettings {
        &self.settings
    }

    pub fn camera(&self) -> &Camera {
        &self.camera
    }

    pub fn loop_closer(&self) -> &LoopCloser {
        &self.loops
    }

    pub(in crate::tracking) fn take_events(&mut self) -> Vec<MapEvent> {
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
        frame: &NewFrame,
        estimate: &PoseEstimate,
        AcceptedEdges { mut edges, lead, .. }: AcceptedEdges,
        decision: &KeyframeDecision,
    ) -> Option<()> {
        self.poses.remember(frame.id, estimate, decision.anchor.is_none(), &self.settings);
        edges.iter().for_each(|edge| self.map.mark_used(edge));
        edges.retain(|edge| self.map.keyframe_of(edge.target).is_some());
        if let Some(keyframe) = decision.anchor {
            let world_from_key = self.map.keyframes()[keyframe].pose.world_from_camera;
            let key_from_camera = world_from_key.inv_mul(&estimate.pose.world_from_camera);
            self.map.set_anchor(frame.id, Anchor { keyframe, key_from_camera });
            if self.settings.solver {
                edges.retain(|edge| {
                    self.map.agrees(edge, &estimate.pose, self.settings.max_misfit_m)
                });
                let is_step = self.map.keyframe_of(lead.target).is_none();
                let edges = edges.into_iter().map(Arc::new).collect();
                self.recent.push(RecentFrame {
                    frame: frame.id,
                    view: frame.view.clone(),
                    covariance: estimate.covariance,
                    is_reckoned: estimate.reckoned.is_some(),
                    edges,
                    step: is_step.then(|| (lead.target, *lead.cost())),
                });
            }
            return Some(());
        }
        let parent = self.map.anchor(lead.target)?.keyframe;
        let reckoned = estimate.reckoned_edge(&self.map, frame.id, parent);
        edges.extend(reckoned.or_else(|| self.poses.chain_edge(&self.map, &lead, parent)));
        let keyframe = self.map.add_keyframe(frame.id, estimate.pose, Some(parent));
        self.map.set_view(keyframe, frame.view.clone());
        if decision.closes_loop {
            self.loops.note_closed(keyframe);
        }
        for edge in edges {
            self.map.connect(self.map.keyframes_of(&edge)?, edge);
        }
        self.unsolved.push(keyframe);
        Some(())
    }

    fn evict_over_budget(&mut self, now: FrameId) {
        while let Some(key) = self.map.next_to_evict(self.settings.max_keyframes, now) {
            self.map.evict(key);
        }
    }

    fn report(&self, estimate: &PoseEstimate) -> Estimate {
        Estimate {
            segment: estimate.pose.segment,
            world_from_camera: estimate.pose.world_from_camera,
            covariance: estimate
                .honest_covariance(self.camera.sensor.variance_factor.get(), &self.settings),
            weak_directions: weak_directions(&estimate.covariance, self.settings.weak_sigma_m),
            is_localised: false,
            caveat: self
                .map
                .is_outside_saved_map(estimate.pose.segment)
                .then_some(Caveat::OutsideMap),
        }
    }
}

/// The back end's problems. There are none if `map.solver` is off.
impl Mapper {
    /// The keyframes around the frame `now`, if they are due and no solution is awaited.
    pub fn local_problem(&mut self, now: FrameId) -> Option<KeyframeProblem> {
        let is_due = !self.unsolved.is_empty() || self.is_due_without_keyframe(now);
        if !self.settings.solver || !is_due || self.awaits_keyframes() {
            return None;
        }
        let mut seeds = self.unsolved.clone();
        seeds.extend(self.map.anchor(now).map(|anchor| anchor.keyframe));
        if seeds.is_empty() {
            return None;
        }
        self.window_interval_frames = if self.unsolved.is_empty() {
            self.window_interval_frames * 3 / 2
        } else {
            WINDOW_INTERVAL_FRAMES
        };
        let newest = &seeds[seeds.len().saturating_sub(MAX_WINDOW_KEYFRAMES - WINDOW_KEYFRAMES)..];
        let is_observed = |key: KeyframeId| self.map.keyframes()[key].view.is_some();
        let keyframes = self.map.nearest(newest, newest.len() + WINDOW_KEYFRAMES, is_observed);
        let frames = self.recent.sample(now.saturating_sub(WINDOW_SPAN_FRAMES), WINDOW_FRAMES);
        let purpose = Purpose::Sliding { last_cut: std::mem::replace(&mut self.last_window, now) };
        let window = Window::new(&self.map, &self.camera, &keyframes, &frames, purpose);
        seeds.extend(keyframes);
        Some(self.problem(&local_region(&self.map, &seeds, &self.settings), Some(window)))
    }

    /// The passes in which to solve the [`Self::global_problem`] at the end of a run.
    pub fn final_passes(&self) -> &'static [Pass] {
        let is_refined = self.map.movable().len() <= MAX_FINAL_KEYFRAMES;
        if is_refined { &[Pass::First, Pass::Second] } else { &[Pass::First] }
    }

    /// All keyframes, as at the end of a run.
    pub fn global_problem(&mut self, pass: Pass) -> Option<KeyframeProblem> {
        if !self.settings.solver {
            return None;
        }
        let region = Vec::from_iter(self.map.movable());
        let window = (region.len() <= MAX_FINAL_KEYFRAMES).then(|| {
            let frames = self.recent.sample(0, FINAL_FRAMES[pass as usize]);
            let own_edges = region.iter().flat_map(|&key| &self.map.keyframes()[key].edges);
            let edges = own_edges.chain(frames.iter().flat_map(|frame| &frame.edges));
            let seen = edges.filter_map(|edge| self.map.keyframe_of(edge.target));
            let keyframes = Vec::from_iter(BTreeSet::from_iter(seen.chain(self.map.movable())));
            // If it has all of the run, the windows' evidence would count twice.
            let mut camera = self.camera.clone();
            let is_evicted = |&key: &KeyframeId| {
                self.map.keyframes()[key].is_evicted && !self.map.is_loaded(key)
            };
            if self.recent.is_complete() && !region.iter().any(is_evicted) {
                camera.sensor.forget_evidence();
            }
            Window::new(&self.map, &camera, &keyframes, &frames, Purpose::Final(pass))
        });
        Some(self.problem(&region, window))
    }

    /// Whether the solution of the last [`KeyframeProblem`] is still wanted. A merge ends that.
    pub fn awaits_keyframes(&self) -> bool {
        self.solving.is_some()
    }

    /// Takes a solution into the map, unless it is no longer awaited.
    pub fn adopt_keyframes(&mut self, solution: KeyframeSolution) {
        if self.solving.take().is_none() {
            return;
        }
        solution.keyframes.apply(&mut self.map);
        if let Some(window) = solution.window {
            window.apply(&mut self.map, &mut self.camera.sensor);
        }
        self.loops.prune(&mut self.map, &solution.false_edges);
    }

    /// Locates once more, and forgets the residuals of, the frames that have been kept long enough.
    pub(in crate::tracking) fn release_old_frames(&mut self) {
        self.recent.trim(&mut self.map, &self.camera);
    }

    /// Locates all frames that are still kept, and takes each one's velocity from the new poses.
    pub fn relocate_frames(&mut self) {
        self.recent.relocate(&mut self.map, &self.camera);
        self.recent.differentiate(&mut self.map);
    }

    fn is_due_without_keyframe(&self, now: FrameId) -> bool {
        let step = || self.map.pose(now - 1)?.between(&self.map.pose(now)?);
        now >= self.last_window + self.window_interval_frames
            && step().is_some_and(|step| is_motion(&step))
    }

    fn problem(&mut self, region: &[KeyframeId], window: Option<Window>) -> KeyframeProblem {
        self.solving = Some(std::mem::take(&mut self.unsolved));
        let keyframes = KeyframeGraph::of(&self.map, region);
        self.problems += 1;
        KeyframeProblem { keyframes, window, settings: self.settings, number: self.problems - 1 }
    }

    #[cfg(test)]
    pub(in crate::tracking) fn prune(&mut self, false_edges: &[Arc<Edge>]) {
        self.loops.prune(&mut self.map, false_edges);
    }
}
