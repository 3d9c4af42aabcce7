//! The camera's paths as a run goes: live, optimised, and the reference beside them.

use crate::eval::{MAX_DIFF_S, Trajectory};
use crate::geometry::{Pose, Stamp};
use crate::pipeline::inspect::Graph;
use crate::pipeline::{FrameReport, Outcome};
use std::collections::BTreeMap;
use std::sync::Arc;

/// A frame whose pose was measured.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct TrackedFrame {
    /// Its position in the recording.
    pub position: usize,
    /// When it was taken.
    pub stamp: Stamp,
    /// Its segment and its `world_from_camera`, as tracking first reported them.
    pub live: (usize, Pose),
    /// Its reference keyframe's index, and the `key_from_camera`.
    anchor: Option<(usize, Pose)>,
    /// Its final segment and pose, once the run has ended.
    solved: Option<(usize, Pose)>,
}

/// Gathers the poses of inspected reports.
#[derive(Debug, Clone, Default)]
pub struct Paths {
    frames: Vec<TrackedFrame>,
    graph: Arc<Graph>,
    reference: Trajectory,
    /// Aligns the reference with each segment at its first frame, so that drift shows where it began.
    world_from_reference: BTreeMap<usize, Pose>,
}

impl Paths {
    /// Starts with no frames. The `reference` is used only for display.
    pub fn new(reference: Option<&Trajectory>) -> Self {
        Self { reference: reference.cloned().unwrap_or_default(), ..Self::default() }
    }

    /// Adds the next frame.
    pub fn add(&mut self, report: &FrameReport) {
        let inspection = report.inspection.as_ref();
        let stamp = report.stamp;
        if let Some(graph) = inspection.and_then(|inspection| inspection.graph.clone()) {
            self.graph = graph;
        }
        let Some(estimate) = report.tracking.estimate() else { return };
        if let Some(reference) = self.reference_at(stamp) {
            let aligned = estimate.world_from_camera * reference.inverse();
            self.world_from_reference.entry(estimate.segment).or_insert(aligned);
        }
        self.frames.push(TrackedFrame {
            position: report.position,
            stamp,
            live: (estimate.segment, estimate.world_from_camera),
            anchor: inspection.and_then(|inspection| inspection.anchor),
            solved: None,
        });
    }

    /// Sets the final poses.
    pub fn finish(&mut self, outcome: &Outcome) {
        self.graph = Arc::new(outcome.graph.clone());
        for segment in &outcome.segments {
            for &(stamp, pose) in segment.trajectory.poses() {
                if let Ok(index) = self.frames.binary_search_by_key(&stamp, |frame| frame.stamp) {
                    self.frames[index].solved = Some((segment.id, pose));
                }
            }
        }
    }

    /// The tracked frames, in order of time.
    pub fn frames(&self) -> &[TrackedFrame] {
        &self.frames
    }

    /// The keyframes as they were last known.
    pub fn graph(&self) -> &Arc<Graph> {
        &self.graph
    }

    /// A frame's best known segment and pose. It follows its keyframe until the run's final solve.
    pub fn optimised(&self, frame: &TrackedFrame) -> (usize, Pose) {
        let anchored = frame.anchor.and_then(|(key, key_from_camera)| {
            let key = self.graph.keyframes.get(key)?;
            Some((key.segment, key.world_from_camera * key_from_camera))
        });
        frame.solved.or(anchored).unwrap_or(frame.live)
    }

    /// The reference's `world_from_camera` at `stamp`, in the world of `segment`.
    pub fn reference(&self, segment: usize, stamp: Stamp) -> Option<Pose> {
        Some(self.world_from_reference.get(&segment)? * self.reference_at(stamp)?)
    }

    /// How far a pose in a segment is from the reference at `stamp`.
    pub fn error_m(&self, stamp: Stamp, (segment, pose): (usize, Pose)) -> Option<f64> {
        Some((self.reference(segment, stamp)?.translation.vector - pose.translation.vector).norm())
    }

    fn reference_at(&self, stamp: Stamp) -> Option<Pose> {
        let poses = self.reference.poses();
        let after = poses.partition_point(|&(at, _)| at < stamp);
        let around = poses[after.saturating_sub(1)..].iter().take(2);
        let apart = around.map(|&(at, pose)| (at.seconds_since(stamp).abs(), pose));
        let (apart_s, pose) = apart.min_by(|a, b| a.0.total_cmp(&b.0))?;
        (apart_s <= MAX_DIFF_S).then_some(pose)
    }
}
