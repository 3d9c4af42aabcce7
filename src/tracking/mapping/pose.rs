//! Where a frame's pose is estimated: in one problem, against the landmarks of the keyframes in view.
//!
//! An edge is the pose of an image pair, found by RANSAC in `association` and refined by ICP in
//! `refinement`. The lead edge is the one to the newest nearby frame. It is the prior, inflated by the
//! covariance of that frame. The edges to keyframes bring the residuals, which `estimator::locate`
//! minimises. A loop is left to the pose graph.

use crate::estimator::{Camera, Constraint, drift_sigma_m, locate, unmeasured_sigma_m};
use crate::geometry::adjoint;
use crate::loop_closure::AcceptedEdges;
use crate::map::{Edge, EdgeKind, FrameId, KeyframeId, Map, MapPose, MapSettings, View};
use crate::optim::isotropic_covariance;
use crate::tracking::covariance::with_variances;
use nalgebra::Matrix6;
use std::collections::VecDeque;
use std::sync::Arc;

/// This is more than the frames that a new one can be matched with, keyframes aside.
const KEPT_COVARIANCES: usize = 16;

/// A frame that is to be added to the map.
pub(in crate::tracking) struct NewFrame {
    pub id: FrameId,
    pub view: Arc<View>,
    /// The time since the frame before.
    pub gap_s: f64,
    /// Whether it shows something behind its matches that no keyframe does.
    pub has_new_backdrop: bool,
}

/// A pose, with the covariance of the twist in `world_from_camera * exp(twist)`.
#[derive(Debug, Clone, Copy)]
pub(super) struct PoseEstimate {
    pub pose: MapPose,
    /// It is relative to the keyframes in view, and takes those as exact.
    pub covariance: Matrix6<f64>,
    /// The covariance with the other senses, if they have filled in weak directions.
    pub reckoned: Option<Matrix6<f64>>,
}

impl PoseEstimate {
    pub fn exact(pose: MapPose) -> Self {
        Self { pose, covariance: Matrix6::zeros(), reckoned: None }
    }

    /// The odometry edge from a new keyframe to its `parent`, which holds what the other senses filled in.
    pub fn reckoned_edge(&self, map: &Map, frame: FrameId, parent: KeyframeId) -> Option<Edge> {
        let parent = &map.keyframes()[parent];
        let parent_from_camera = parent.pose.between(&self.pose)?;
        let jacobian = adjoint(&parent_from_camera);
        let covariance = jacobian * self.reckoned? * jacobian.transpose()
            + isotropic_covariance(drift_sigma_m(&parent_from_camera));
        let information = covariance.try_inverse()?.symmetric_part();
        Some(Edge::gaussian(
            [frame, parent.frame],
            EdgeKind::Chain,
            parent_from_camera,
            information,
        ))
    }

    /// The covariance with its variances times `factor`. A weak direction's is a bound already, so it
    /// grows only as much as that of a direction that is just not weak.
    pub fn honest_covariance(&self, factor: f64, settings: &MapSettings) -> Matrix6<f64> {
        let weak = settings.weak_sigma_m.powi(2);
        with_variances(&self.covariance, weak, |variance| {
            variance + (factor - 1.0) * variance.min(weak)
        })
        .unwrap_or(self.covariance * factor)
    }
}

#[derive(Default)]
pub(super) struct PoseEstimator {
    /// The covariances of the latest frames, newest first.
    covariances: VecDeque<(FrameId, Matrix6<f64>)>,
}

impl PoseEstimator {
    pub fn estimate(
        &self,
        map: &Map,
        settings: &MapSettings,
        camera: &Camera,
        frame: &NewFrame,
        AcceptedEdges { edges, lead, .. }: &AcceptedEdges,
    ) -> Option<PoseEstimate> {
        let continued = map.pose_implied_by(lead)?;
        let is_used = |edge: &&Edge| {
            let Some(key) = map.keyframe_of(edge.target) else { return false };
            let is_left_to_graph =
                edge.is_loop() && !lead.is_loop() && map.movable().contains(&key);
            !is_left_to_graph && map.agrees(edge, &continued, settings.max_misfit_m)
        };
        let used = edges.iter().filter(is_used);
        let strongest =
            used.clone().filter(|edge| edge.inliers > 0).max_by_key(|edge| edge.inliers);
        let drawn = strongest.and_then(|edge| {
            let world_from_target = map.pose(edge.target)?.world_from_camera;
            let constraint = Constraint { world_from_target, cost: *edge.cost() };
            Some(constraint.draw(&continued.world_from_camera))
        });
        let initial = drawn.unwrap_or(continued.world_from_camera);

        let mut inflation = self.carried_covariance(lead.target, settings, frame.gap_s);
        // A keyframe's residuals must not count twice, so its edge is only a loose prior.
        if map.keyframe_of(lead.target).is_some() {
            inflation += isotropic_covariance(unmeasured_sigma_m(frame.gap_s));
        }
        let world_from_target = map.pose(lead.target)?.world_from_camera;
        let prior = Constraint { world_from_target, cost: lead.cost().inflated(&inflation) };
        let located =
            |view: &View| locate(map, camera, view, used.clone(), Some(prior.clone()), initial);
        let (world_from_camera, mut covariance) = located(&frame.view);
        // The noise in surfels' normals would seem to measure a slide along a wall.
        if frame.view.has_surfels() {
            covariance = located(&View { observations: Arc::default(), ..(*frame.view).clone() }).1;
        }
        let pose = MapPose { world_from_camera, ..continued };
        Some(PoseEstimate { pose, covariance, reckoned: None })
    }

    /// Keeps a frame's covariance, for the edges to it. Later poses are relative to a keyframe, so that
    /// hands on only its weak directions, which go on growing until something measures them.
    pub fn remember(
        &mut self,
        frame: FrameId,
        estimate: &PoseEstimate,
        is_keyframe: bool,
        settings: &MapSettings,
    ) {
        let weak = settings.weak_sigma_m.powi(2);
        let only_weak = |variance: f64| if variance > weak { variance } else { 0.0 };
        let covariance = match is_keyframe {
            true => with_variances(&estimate.covariance, weak, only_weak).unwrap_or_default(),
            false => estimate.covariance,
        };
        self.covariances.push_front((frame, covariance));
        self.covariances.truncate(KEPT_COVARIANCES);
    }

    /// The odometry edge from a new keyframe to its `parent`. It stands for the frames between the
    /// two, whose own edges will be dropped. There is none if `lead` goes to a keyframe itself.
    pub fn chain_edge(&self, map: &Map, lead: &Edge, parent: KeyframeId) -> Option<Edge> {
        if map.keyframe_of(lead.target).is_some() {
            return None;
        }
        let parent = &map.keyframes()[parent];
        let parent_from_via = parent.pose.between(&map.pose(lead.target)?)?;
        let parent_from_camera = parent_from_via * lead.target_from_source();
        let jacobian = adjoint(&parent_from_via);
        let at_via = lead.cost().hessian.try_inverse()? + self.covariance(lead.target);
        // The frames share their keyframes' errors, so the chain is no more certain than one pair.
        let covariance = jacobian * at_via * jacobian.transpose()
            + isotropic_covariance(drift_sigma_m(&parent_from_camera));
        let information = covariance.try_inverse()?.symmetric_part();
        let ends = [lead.source, parent.frame];
        Some(Edge::gaussian(ends, EdgeKind::Chain, parent_from_camera, information))
    }

    fn covariance(&self, frame: FrameId) -> Matrix6<f64> {
        let known = self.covariances.iter().find(|known| known.0 == frame);
        known.map_or(Matrix6::zeros(), |known| known.1)
    }

    /// The covariance that `frame` hands to one `gap_s` later. Along a weak direction the same unknown
    /// velocity goes on, so there the standard deviations add, and not the variances.
    fn carried_covariance(
        &self,
        frame: FrameId,
        settings: &MapSettings,
        gap_s: f64,
    ) -> Matrix6<f64> {
        let covariance = self.covariance(frame);
        let weak = settings.weak_sigma_m.powi(2);
        let step_m = unmeasured_sigma_m(gap_s);
        // The edge brings the step's own variance, so only the cross term is added.
        let grown = |variance: f64| {
            variance + if variance > weak { 2.0 * variance.sqrt() * step_m } else { 0.0 }
        };
        with_variances(&covariance, weak, grown).unwrap_or(covariance)
    }
}
