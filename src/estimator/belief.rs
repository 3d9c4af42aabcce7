//! A Gaussian over one pose.

use crate::geometry::{Pose, adjoint, exp, log};
use nalgebra::{Matrix6, Vector6};

/// A pose, with the covariance of the twist in `pose * exp(twist)`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Belief {
    pub pose: Pose,
    pub covariance: Matrix6<f64>,
}

impl Belief {
    pub fn exact(pose: Pose) -> Self {
        Self { pose, covariance: Matrix6::zeros() }
    }

    /// The belief after a `step` whose error is independent of this one's.
    pub fn then(&self, step: &Self) -> Self {
        let jacobian = adjoint(&step.pose.inverse());
        let covariance = jacobian * self.covariance * jacobian.transpose() + step.covariance;
        let mut pose = self.pose * step.pose;
        pose.rotation.renormalize();
        Self { pose, covariance }
    }

    /// The product with an independent belief in the same pose.
    pub fn fused(&self, other: &Self) -> Option<Self> {
        let gain = self.covariance * (self.covariance + other.covariance).cholesky()?.inverse();
        Some(Self {
            pose: self.pose * exp(&(gain * self.twist_to(other))),
            covariance: (gain * other.covariance).symmetric_part(),
        })
    }

    /// The squared Mahalanobis distance from an independent belief in the same pose.
    pub fn squared_distance(&self, other: &Self) -> f64 {
        let twist = self.twist_to(other);
        let factor = (self.covariance + other.covariance).cholesky();
        factor.map_or(f64::INFINITY, |factor| twist.dot(&factor.solve(&twist)))
    }

    pub fn twist_to(&self, other: &Self) -> Vector6<f64> {
        log(&self.pose.inv_mul(&other.pose))
    }

    /// The standard deviation of the position, as a distance.
    pub fn sigma_m(&self) -> f64 {
        self.covariance.fixed_view::<3, 3>(0, 0).trace().max(0.0).sqrt()
    }

    /// The standard deviation of the rotation, as an angle.
    pub fn sigma_rad(&self) -> f64 {
        self.covariance.fixed_view::<3, 3>(3, 3).trace().max(0.0).sqrt()
    }
}
