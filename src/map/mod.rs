//! Keyframes, the residuals between frames, and the poses that follow from them.
//!
//! These are the host's decisions, written once for both backends. Every frame that was tracked is
//! a keyframe and a pose relative to it, so it follows when the solver moves that keyframe. The
//! latest frames form the open submap and keep their edges. When it closes they are solved
//! together, and only the edges between keyframes remain.
//!
//! Keyframes that edges connect form a segment, with a frame of reference of its own.

mod adopt;
mod budget;
mod edge;
pub(crate) mod file;
mod fusion;
mod graph;
mod insert;
mod locate;
mod region;
mod snapshot;
mod solver;
#[cfg(test)]
mod tests;

pub(crate) use edge::{Circumstances, Edge};
pub(crate) use fusion::FusedKeypoints;
pub(crate) use insert::{Inserted, Observation};
pub(crate) use locate::Located;
pub(crate) use snapshot::Snapshot;
pub(crate) use solver::{Adopt, SolverStopped};

use crate::geometry::Pose;
use crate::util::settings::settings;
use crate::vision::align;
use adopt::{KeyframeSolve, SubmapSolution};
use nalgebra::Matrix6;
use solver::{Pending, Solver};
use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

settings! {
    /// When keyframes are made, and how their poses are solved.
    MapSettings in "map" {
        keyframe_overlap: f64 = 0.0..=1.0,
        keyframe_inlier_share: f64 = 0.0..=1.0,
        revisit_frames: usize,
        revisit_inlier_share: f64 = 0.0..=1.0,
        max_keyframes: usize = 8..=100_000,
        checkpoint_s: f64 = 0.0..=1e9,
        fused_frames: usize = 0..=1000,
        min_loop_inliers: usize = 3..=512,
        pair_error_m: f64 = 0.0..=1.0,
        pair_error_share: f64 = 0.0..=1.0,
        crowd_error_m: f64 = 0.0..=10.0,
        crowd_error_s: f64 = 0.001..=100.0,
        max_misfit_m: f64 = 0.001..=10.0,
        max_drift_share: f64 = 0.0..=10.0,
        weak_sigma_m: f64 = 1e-4..=0.015,
        solver: bool,
        submap_frames: usize = 1..=1000,
        solved_keyframes: usize = 10..=100_000,
        polish_iterations: usize = 0..=20,
        solve_delay_frames: usize = 1..=1000,
        edges_per_delay_frame: usize = 1..=1_000_000,
    }
}

/// A frame's number among those that reached the tracker, after the keyframes of a saved map.
pub(crate) type FrameId = usize;
/// An index into the keyframes.
pub(crate) type KeyId = usize;

/// A pose, and the segment in whose frame of reference it holds.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Place {
    pub segment: usize,
    pub world_from_camera: Pose,
}

impl Place {
    /// The place of a camera at `this_from_other`.
    pub fn moved(&self, this_from_other: &Pose) -> Self {
        Self { world_from_camera: self.world_from_camera * this_from_other, ..*self }
    }

    /// `this_from_other`, if the two share a frame of reference.
    pub fn sees(&self, other: &Self) -> Option<Pose> {
        (self.segment == other.segment)
            .then(|| self.world_from_camera.inv_mul(&other.world_from_camera))
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Keyframe {
    pub frame: FrameId,
    pub place: Place,
    /// The keyframe that it was tracked from, which it follows until it has been solved itself.
    parent: Option<KeyId>,
    /// Whether it is the first of its segment, and so holds the frame of reference.
    is_origin: bool,
    /// To earlier keyframes.
    edges: Vec<Arc<Edge>>,
    neighbours: Vec<KeyId>,
    /// Whether it still has its images.
    pub is_kept: bool,
    /// The most that a kept neighbour overlaps it.
    redundancy: f64,
    /// The latest frame that it placed, or else its own.
    last_used: Option<FrameId>,
}

#[derive(Debug, Clone, Copy)]
struct Anchored {
    keyframe: KeyId,
    key_from_camera: Pose,
}

pub(crate) struct Map {
    settings: MapSettings,
    model: align::Model,
    /// By [`FrameId`]. `None` where the pose was not measured.
    frames: Vec<Option<Anchored>>,
    keyframes: Vec<Keyframe>,
    /// How many of them came from a saved map. Each is the frame of its own number.
    loaded: usize,
    /// How many of those may not change, and the segments that they take up.
    frozen: usize,
    frozen_segments: usize,
    /// The kept keyframes that count against the budget.
    evictable: BTreeSet<KeyId>,
    /// Those that were added, moved or evicted since [`Self::take_changes`].
    changed: Vec<KeyId>,
    /// The edges with an end that is not a keyframe, since the last submap closed.
    open_edges: Vec<Arc<Edge>>,
    open_since: FrameId,
    /// Of the latest frames, relative to the keyframes around them.
    covariances: VecDeque<(FrameId, Matrix6<f64>)>,
    segments_begun: usize,
    /// The keyframes that closed a loop which still stands.
    loops: Vec<KeyId>,
    /// The source and the target of each loop that was pruned.
    false_loops: Vec<[KeyId; 2]>,
    pruned: usize,
    /// Counts changes to the keyframes' places.
    revision: usize,
    solver: Solver,
    submap_solves: VecDeque<Pending<SubmapSolution>>,
    keyframe_solve: Option<KeyframeSolve>,
    /// The keyframes whose edges no solve has begun on.
    unsolved: Vec<KeyId>,
}

impl Map {
    pub fn new(settings: &MapSettings, model: &align::Model) -> std::io::Result<Self> {
        Ok(Self {
            settings: *settings,
            model: *model,
            frames: Vec::new(),
            keyframes: Vec::new(),
            loaded: 0,
            frozen: 0,
            frozen_segments: 0,
            evictable: BTreeSet::new(),
            changed: Vec::new(),
            open_edges: Vec::new(),
            open_since: 0,
            covariances: VecDeque::new(),
            segments_begun: 0,
            loops: Vec::new(),
            false_loops: Vec::new(),
            pruned: 0,
            revision: 0,
            solver: Solver::start()?,
            submap_solves: VecDeque::new(),
            keyframe_solve: None,
            unsolved: Vec::new(),
        })
    }

    /// Goes on with other settings.
    pub fn retune(&mut self, settings: &MapSettings, model: &align::Model) {
        (self.settings, self.model) = (*settings, *model);
    }

    /// A frame's [`Self::anchor`], and its `key_from_camera`.
    pub fn anchored_at(&self, frame: FrameId) -> Option<(KeyId, Pose)> {
        self.anchored(frame).map(|at| (at.keyframe, at.key_from_camera))
    }

    fn anchored(&self, frame: FrameId) -> Option<Anchored> {
        *self.frames.get(frame)?
    }

    /// Where a frame is now believed to have been, if its pose was measured.
    pub fn place(&self, frame: FrameId) -> Option<Place> {
        let Anchored { keyframe, key_from_camera } = self.anchored(frame)?;
        Some(self.keyframes[keyframe].place.moved(&key_from_camera))
    }

    /// The keyframe relative to which a frame is kept.
    pub fn anchor(&self, frame: FrameId) -> Option<KeyId> {
        Some(self.anchored(frame)?.keyframe)
    }

    /// Which keyframe a frame is, if it is one.
    pub fn key_of(&self, frame: FrameId) -> Option<KeyId> {
        self.anchor(frame).filter(|&key| self.keyframes[key].frame == frame)
    }

    pub fn keyframes(&self) -> &[Keyframe] {
        &self.keyframes
    }

    /// The edges between keyframes.
    pub fn edges(&self) -> impl Iterator<Item = &Edge> {
        self.keyframes.iter().flat_map(|keyframe| &keyframe.edges).map(Arc::as_ref)
    }

    /// The keyframes that the solver may move.
    fn movable(&self) -> Range<KeyId> {
        self.frozen..self.keyframes.len()
    }

    /// In order, the keyframes that were added, moved or evicted since the last call.
    pub fn take_changes(&mut self) -> Vec<KeyId> {
        let mut changed = std::mem::take(&mut self.changed);
        changed.sort_unstable();
        changed.dedup();
        changed
    }

    /// What an edge says of its `target_from_source`, with its residuals weighed at the present poses.
    pub fn measurement(&self, edge: &Edge) -> crate::optim::Quadratic {
        let pose =
            self.place(edge.source).and_then(|source| self.place(edge.target)?.sees(&source));
        edge.measurement(pose, &self.settings, &self.model)
    }

    pub fn loops(&self) -> usize {
        self.loops.len()
    }

    /// How many edges the solver has found to be false.
    pub fn pruned(&self) -> usize {
        self.pruned
    }

    /// A number that changes whenever a keyframe is added or moved.
    pub fn revision(&self) -> usize {
        self.revision
    }
}
