//! Where a frame's pose is estimated: the robust fusion of its edges to frames already in the map.
//!
//! An edge is the pose of an image pair, found by RANSAC in `association` and refined by ICP in
//! `refinement`. The lead edge is the one to the newest nearby frame.
//!
//! With X = `world_from_camera`, it minimises
//!
//! ```text
//! sum over edges of  w * E(world_from_target^-1 X)
//! ```
//!
//! by Gauss-Newton, starting from the lead edge. E is the edge's quadratic cost, inflated by the
//! covariance of its target, and w its Cauchy weight. So the pose stays with the edges that agree
//! with the lead, and a loop is left to the pose graph. The covariance is the inverse of the Hessian.

use crate::estimator::FactorModel;
use crate::geometry::{Pose, adjoint, exp};
use crate::loop_closure::AcceptedEdges;
use crate::map::{Edge, EdgeKind, FrameId, KeyframeId, Map, MapPose};
use crate::optim::{LEVER_ARM_M, cauchy_weight, isotropic_covariance, isotropic_information};
use nalgebra::{Matrix6, Vector6};
use std::collections::VecDeque;

const ITERATIONS: usize = 4;
/// The standard deviation along a direction that nothing constrains.
const UNCONSTRAINED_SIGMA_M: f64 = 1.0;
/// This is more than the frames that a new one can be matched with, keyframes aside.
const KEPT_COVARIANCES: usize = 16;

/// A pose, with the covariance of the twist in `world_from_camera * exp(twist)`.
#[derive(Debug, Clone, Copy)]
pub(super) struct PoseEstimate {
    pub pose: MapPose,
    /// It is relative to the keyframes in view, so that of a keyframe is zero.
    pub covariance: Matrix6<f64>,
}

impl PoseEstimate {
    pub fn exact(pose: MapPose) -> Self {
        Self { pose, covariance: Matrix6::zeros() }
    }

    /// The unit twists along which the pose is uncertain by more than `sigma_m`.
    pub fn weak_directions(&self, sigma_m: f64) -> Vec<[f64; 6]> {
        let scale = Vector6::new(1.0, 1.0, 1.0, LEVER_ARM_M, LEVER_ARM_M, LEVER_ARM_M);
        let eigen = self.covariance.component_mul(&(scale * scale.transpose())).symmetric_eigen();
        let weak = (0..6).filter(|&axis| eigen.eigenvalues[axis] > sigma_m * sigma_m);
        weak.map(|axis| eigen.eigenvectors.column(axis).component_div(&scale).normalize().into())
            .collect()
    }
}

#[derive(Default)]
pub(super) struct PoseEstimator {
    /// The covariances of the latest frames that are no keyframes, newest first.
    covariances: VecDeque<(FrameId, Matrix6<f64>)>,
}

impl PoseEstimator {
    /// The pose of the frame at the source of the `accepted` edges.
    pub fn estimate(
        &self,
        map: &Map,
        model: &FactorModel,
        accepted: &AcceptedEdges,
    ) -> Option<PoseEstimate> {
        let initial = map.pose_implied_by(&accepted.lead)?;
        let with_target = |edge| Some((edge, self.target_of(map, edge)?));
        let edges: Vec<_> = accepted.edges.iter().filter_map(with_target).collect();
        Some(fuse_edges(initial, &edges, model.kernel_scale_m()))
    }

    /// Keeps the covariance of a frame that did not become a keyframe, for the edges to it.
    pub fn remember(&mut self, frame: FrameId, estimate: &PoseEstimate) {
        self.covariances.push_front((frame, estimate.covariance));
        self.covariances.truncate(KEPT_COVARIANCES);
    }

    /// The odometry edge from a new keyframe to its `parent`. It stands for the frames between the
    /// two, whose own edges will be dropped. There is none if `lead` goes to a keyframe itself.
    pub fn chain_edge(
        &self,
        map: &Map,
        model: &FactorModel,
        lead: &Edge,
        parent: KeyframeId,
    ) -> Option<Edge> {
        if map.keyframe_of(lead.target).is_some() {
            return None;
        }
        let parent = &map.keyframes()[parent];
        let via = self.target_of(map, lead)?;
        let end = fuse_edges(map.pose_implied_by(lead)?, &[(lead, via)], f64::INFINITY);
        let parent_from_camera = parent.pose.world_from_camera.inv_mul(&end.pose.world_from_camera);
        let jacobian = adjoint(&parent_from_camera);
        // The frames share their keyframes' errors, so the chain is no more certain than one pair.
        let floor_m = model.shared_sigma_m(lead.terms.variance_factor, &parent_from_camera);
        let covariance =
            jacobian * end.covariance * jacobian.transpose() + isotropic_covariance(floor_m);
        let information = covariance.try_inverse()?.symmetric_part();
        Some(Edge::gaussian(
            [lead.source, parent.frame],
            EdgeKind::Chain,
            parent_from_camera,
            information,
        ))
    }

    fn target_of(&self, map: &Map, edge: &Edge) -> Option<PoseEstimate> {
        let known = self.covariances.iter().find(|(frame, _)| *frame == edge.target);
        let covariance = known.map_or(Matrix6::zeros(), |&(_, covariance)| covariance);
        Some(PoseEstimate { pose: map.pose(edge.target)?, covariance })
    }
}

/// Each edge comes with the estimate of its target.
fn fuse_edges(
    initial: MapPose,
    edges: &[(&Edge, PoseEstimate)],
    kernel_scale_m: f64,
) -> PoseEstimate {
    let costs: Vec<_> =
        edges.iter().map(|(edge, target)| edge.cost().inflated(&target.covariance)).collect();
    let mut world_from_camera: Pose = initial.world_from_camera;
    let mut covariance = Matrix6::zeros();
    for _ in 0..ITERATIONS {
        let mut hessian = isotropic_information(UNCONSTRAINED_SIGMA_M);
        let mut gradient = Vector6::zeros();
        for ((edge, target), cost) in edges.iter().zip(&costs) {
            let target_from_source = target.pose.world_from_camera.inv_mul(&world_from_camera);
            let weight = cauchy_weight(edge.residual_m(&target_from_source), kernel_scale_m);
            let cost = cost.about(target_from_source).weighted(weight);
            let jacobian = adjoint(&target_from_source);
            hessian += jacobian.tr_mul(&cost.hessian) * jacobian;
            gradient += jacobian.tr_mul(&cost.gradient);
        }
        covariance = match hessian.cholesky() {
            Some(factor) => factor.inverse(),
            None => isotropic_covariance(UNCONSTRAINED_SIGMA_M),
        };
        world_from_camera *= exp(&-(covariance * gradient));
    }
    world_from_camera.rotation.renormalize();
    PoseEstimate { pose: MapPose { world_from_camera, ..initial }, covariance }
}
