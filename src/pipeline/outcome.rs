//! What is known when a run has ended.

use super::PipelineError;
use super::inspect::Graph;
use super::messages::Labels;
use crate::eval::Trajectory;
use crate::geometry::{Pose, Stamp};
use crate::map::Map;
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
}

/// A measurement of one keyframe from another.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct GraphEdge {
    /// An index into the segment's keyframes.
    pub target: usize,
    /// Likewise.
    pub source: usize,
    /// What was measured.
    pub target_from_source: Pose,
    /// Of the twist (translation, then rotation) in `target_from_source * exp(twist)`.
    pub information: Matrix6<f64>,
}

/// The results of a run, whole or cut short.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Outcome {
    /// Those with frames of this run: any in a saved map first, and then by their number of frames.
    /// There are several if tracking was lost and never rejoined.
    pub segments: Vec<Segment>,
    /// The keyframes of all segments, in the order in which they were made.
    pub graph: Graph,
    /// How many loops were closed.
    pub loops: usize,
    /// How many image pairs the solver found to be false.
    pub pruned_pairs: usize,
    /// The camera's timing, as it was believed to be at the end.
    pub timing: Timing,
    /// The time that solving the whole map took at the end.
    pub last_solve: std::time::Duration,
    /// Whether a stop was requested, so that frames may be missing at the end.
    pub stopped: bool,
    /// What became of the camera's frames, if the source was live.
    pub camera: Option<crate::source::camera::CameraReport>,
    /// Why the run ended early, if it failed. All else holds what was found until then.
    pub failure: Option<PipelineError>,
}

impl Outcome {
    pub(super) fn new(map: &Map, labels: &Labels) -> Self {
        let mut poses = BTreeMap::<usize, Vec<(Stamp, Pose)>>::new();
        let loaded = labels.keyframes.partition_point(|label| label.is_loaded);
        for (frame, &stamp) in labels.stamps.iter().enumerate().skip(loaded) {
            if let Some(place) = map.place(frame) {
                poses.entry(place.segment).or_default().push((stamp, place.world_from_camera));
            }
        }
        let segment = |(segment, poses): (usize, Vec<(Stamp, Pose)>)| {
            let keyframes: Vec<_> =
                map.keyframes().iter().filter(|key| key.place.segment == segment).collect();
            let index = |frame| keyframes.binary_search_by_key(&frame, |key| key.frame).ok();
            let edges = map.edges().filter_map(|edge| {
                let (target, source) = (index(edge.target)?, index(edge.source)?);
                let cost = map.measurement(edge);
                let carry = crate::geometry::adjoint(&cost.at);
                Some(GraphEdge {
                    target,
                    source,
                    target_from_source: cost.at,
                    information: carry.tr_mul(&cost.hessian) * carry,
                })
            });
            Segment {
                id: segment,
                trajectory: poses.into_iter().collect(),
                keyframes: keyframes
                    .iter()
                    .map(|key| (labels.stamps[key.frame], key.place.world_from_camera))
                    .collect(),
                edges: edges.collect(),
            }
        };
        let mut segments: Vec<Segment> = poses.into_iter().map(segment).collect();
        let saved: BTreeSet<_> =
            map.keyframes()[..loaded].iter().map(|key| key.place.segment).collect();
        segments.sort_by_key(|segment| {
            Reverse((saved.contains(&segment.id), segment.trajectory.poses().len()))
        });
        let graph = Graph::of(map, labels);
        Self { segments, graph, loops: map.loops(), pruned_pairs: map.pruned(), ..Self::default() }
    }
}
