//! What is known when a run has ended.

use super::error::PipelineError;
use super::inspect::Graph;
use crate::estimator::ImuEstimate;
use crate::eval::Trajectory;
use crate::geometry::{Calibration, Pose, Stamp, adjoint};
use crate::map::{Gravity, Keyframe, Labels};
use crate::source::camera::CameraReport;
use crate::tracking::Mapper;
use crate::vision::Timing;
use nalgebra::Matrix6;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// Frames whose poses share a frame of reference.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Segment {
    /// Its number, as in each frame's estimate. Merged segments keep the lowest.
    pub id: usize,
    /// The final pose of each frame that was measured.
    pub trajectory: Trajectory,
    /// Its keyframes' final `world_from_camera`, in order of time, those of a saved map first.
    pub keyframes: Vec<(Stamp, Pose)>,
    /// The constraints between them.
    pub edges: Vec<GraphEdge>,
    /// Gravity in its frame of reference, if that is known.
    pub gravity: Option<Gravity>,
}

/// A measurement of one keyframe from another.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct GraphEdge {
    /// The earlier keyframe, as an index into the segment's keyframes.
    pub target: usize,
    /// The later keyframe, as such an index.
    pub source: usize,
    /// What was measured.
    pub target_from_source: Pose,
    /// The information of the twist (translation, then rotation) in `target_from_source * exp(twist)`.
    pub information: Matrix6<f64>,
}

/// The results of a run, whole or cut short.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Outcome {
    /// The segments with frames of this run: any in a saved map first, then the longest first.
    /// There are several if tracking was lost and never rejoined.
    pub segments: Vec<Segment>,
    /// The keyframes of all segments, in the order in which they were made.
    pub graph: Graph,
    /// How many loops were closed.
    pub loops: usize,
    /// How many image pairs the solver found to be false.
    pub pruned_pairs: usize,
    /// The camera's timing, as calibrated by the end.
    pub timing: Timing,
    /// The calibration as the run refined it. There is none if it tracked no frame.
    pub calibration: Option<Calibration>,
    /// What was known of the IMU at the end, if one was aligned with the camera.
    pub imu: Option<ImuEstimate>,
    /// The run's `Options::base_from_camera`. The poses here are the camera's all the same.
    pub base_from_camera: Option<Pose>,
    /// What the run found wrong with its input, such as a calibration that is far off: the frames'
    /// warnings in their order, and then any that the last refinement gave.
    pub warnings: Vec<String>,
    /// The time that optimising the whole map took at the end.
    pub last_solve: std::time::Duration,
    /// Whether a stop was requested, so that frames may be missing at the end.
    pub stopped: bool,
    /// What became of the camera's frames, if the source was live.
    pub camera: Option<CameraReport>,
    /// Why the run ended early, if it failed. All else holds what was found until then.
    pub failure: Option<PipelineError>,
}

impl Outcome {
    pub(super) fn of(mapper: &Mapper, labels: &Labels, stated: &Calibration) -> Self {
        let (map, sensor) = (mapper.map(), &mapper.camera().sensor);
        let loaded = labels.keyframes.partition_point(|label| label.is_loaded);
        let mut poses = BTreeMap::<usize, Vec<(Stamp, Pose)>>::new();
        for (frame, &stamp) in labels.stamps.iter().enumerate().skip(loaded) {
            if let Some(pose) = map.pose(frame) {
                poses.entry(pose.segment).or_default().push((stamp, pose.world_from_camera));
            }
        }
        let segment = |(id, poses)| Segment::of(mapper, labels, id, poses);
        let mut segments: Vec<Segment> = poses.into_iter().map(segment).collect();
        let saved: BTreeSet<_> =
            map.keyframes()[..loaded].iter().map(|key| key.pose.segment).collect();
        segments.sort_by_key(|segment| {
            Reverse((saved.contains(&segment.id), segment.trajectory.poses().len()))
        });
        Self {
            segments,
            graph: Graph::of(map, labels),
            loops: mapper.loop_closer().loops(),
            pruned_pairs: mapper.loop_closer().pruned_edges(),
            timing: sensor.model.timing(),
            calibration: map.has_tracked_frames().then(|| sensor.model.applied_to(stated)),
            ..Self::default()
        }
    }
}

impl Segment {
    fn of(mapper: &Mapper, labels: &Labels, id: usize, poses: Vec<(Stamp, Pose)>) -> Self {
        let map = mapper.map();
        let keyframes: Vec<&Keyframe> =
            map.keyframes().iter().filter(|key| key.pose.segment == id).collect();
        let index = |frame| keyframes.binary_search_by_key(&frame, |key| key.frame).ok();
        let edges = map.edges().filter_map(|edge| {
            let target = index(edge.target)?;
            let source = index(edge.source)?;
            let cost = edge.cost();
            // The map's twists multiply on the left, and these on the right.
            let jacobian = adjoint(&cost.at);
            let information = jacobian.tr_mul(&cost.hessian) * jacobian;
            Some(GraphEdge { target, source, target_from_source: cost.at, information })
        });
        let stamped = |key: &&Keyframe| (labels.stamps[key.frame], key.pose.world_from_camera);
        Self {
            id,
            trajectory: poses.into_iter().collect(),
            keyframes: keyframes.iter().map(stamped).collect(),
            edges: edges.collect(),
            gravity: map.gravity(id),
        }
    }
}
