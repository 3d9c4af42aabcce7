//! A new frame's pose and its uncertainty, from its edges to frames that are already placed.

use super::edge::{Edge, LEVER_M, isotropic, loosened, stiffness};
use crate::geometry::{Pose, adjoint, exp};
use nalgebra::{Matrix6, Vector6};

/// The uncertainty of a direction that nothing constrains.
const UNKNOWN_M: f64 = 1.0;

/// A pose, with the covariance of the twist in `world_from_camera * exp(twist)`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Located {
    pub world_from_camera: Pose,
    pub covariance: Matrix6<f64>,
}

impl Located {
    pub fn exactly(world_from_camera: Pose) -> Self {
        Self { world_from_camera, covariance: Matrix6::zeros() }
    }

    /// Fuses `(edge, its target)` pairs. One that misfits by more than `scale_m` loses its say, so
    /// the answer stays with those that agree with `start`, and a loop is left to the solver.
    pub(super) fn fuse(start: Pose, edges: &[(&Edge, Located)], scale_m: f64) -> Self {
        let costs: Vec<_> =
            edges.iter().map(|(edge, target)| loosened(edge.own(), &target.covariance)).collect();
        let mut located = Self::exactly(start);
        for _ in 0..4 {
            let mut hessian = stiffness(UNKNOWN_M);
            let mut gradient = Vector6::zeros();
            for ((edge, target), cost) in edges.iter().zip(&costs) {
                let pose = target.world_from_camera.inv_mul(&located.world_from_camera);
                let cost = cost
                    .about(pose)
                    .weighted(1.0 / (1.0 + (edge.misfit_m(&pose) / scale_m).powi(2)));
                let jacobian = adjoint(&pose);
                hessian += jacobian.tr_mul(&cost.hessian) * jacobian;
                gradient += jacobian.tr_mul(&cost.gradient);
            }
            located.covariance =
                hessian.cholesky().map_or(isotropic(UNKNOWN_M), |factor| factor.inverse());
            located.world_from_camera *= exp(&-(located.covariance * gradient));
        }
        located.world_from_camera.rotation.renormalize();
        located
    }

    /// The twists, of unit length, along which the pose is uncertain by more than `sigma_m`.
    pub fn weak_directions(&self, sigma_m: f64) -> Vec<[f64; 6]> {
        let scale = Vector6::new(1.0, 1.0, 1.0, LEVER_M, LEVER_M, LEVER_M);
        let eigen = self.covariance.component_mul(&(scale * scale.transpose())).symmetric_eigen();
        let weak = (0..6).filter(|&axis| eigen.eigenvalues[axis] > sigma_m * sigma_m);
        weak.map(|axis| eigen.eigenvectors.column(axis).component_div(&scale).normalize().into())
            .collect()
    }
}
