//! A quadratic cost over one pose.

use super::blocks::{inverse, product};
use super::uncertainty::{isotropic_covariance, isotropic_information};
use crate::geometry::{Pose, log};
use nalgebra::{Matrix6, Vector6};

/// The cost `g.x + x.Hx / 2` of the pose `exp(x) * at`. The Hessian H is the pose's information.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Quadratic {
    /// The linearisation point.
    pub at: Pose,
    pub hessian: Matrix6<f64>,
    pub gradient: Vector6<f64>,
}

impl Quadratic {
    /// A Gaussian prior with its mean `at`.
    pub fn prior(at: Pose, information: Matrix6<f64>) -> Self {
        Self { at, hessian: information, gradient: Vector6::zeros() }
    }

    /// The same cost, expanded about a nearby pose.
    pub fn about(&self, at: Pose) -> Self {
        let gradient = self.gradient + product(&self.hessian, &log(&(at * self.at.inverse())));
        Self { at, hessian: self.hessian, gradient }
    }

    /// The cost of a pose, which is zero at the linearisation point.
    pub fn value(&self, pose: &Pose) -> f64 {
        let twist = log(&(pose * self.at.inverse()));
        twist.dot(&(self.gradient + product(&self.hessian, &twist) * 0.5))
    }

    pub fn weighted(&self, weight: f64) -> Self {
        Self { at: self.at, hessian: self.hessian * weight, gradient: self.gradient * weight }
    }

    /// Inflates the covariance by S: H' = (I + H S)^-1 H. Neither H nor S need be invertible.
    pub fn inflated(&self, covariance: &Matrix6<f64>) -> Self {
        let factor = inverse(&(Matrix6::identity() + product(&self.hessian, covariance)));
        self.scaled_by(factor.unwrap_or_default())
    }

    /// Subtracts `excess` from each eigenvalue of the information, down to zero.
    pub fn without_information(&self, excess: f64) -> Self {
        // Usually every eigenvalue is larger, and then none has to be found.
        let rest = self.hessian - isotropic_information(1.0) * excess;
        if let Some(covariance) = rest.cholesky().and_then(|_| inverse(&self.hessian)) {
            let gradient = product(&rest, &product(&covariance, &self.gradient));
            return Self { at: self.at, hessian: rest, gradient };
        }
        let scale = isotropic_covariance(1.0).map(f64::sqrt);
        let mut eigen = (scale * self.hessian * scale).symmetric_eigen();
        eigen.eigenvalues.apply(|value| {
            *value = if *value > excess.max(0.0) { 1.0 - excess / *value } else { 0.0 }
        });
        self.scaled_by(isotropic_information(1.0).map(f64::sqrt) * eigen.recompose() * scale)
    }

    fn scaled_by(&self, factor: Matrix6<f64>) -> Self {
        Self {
            at: self.at,
            hessian: product(&factor, &self.hessian).symmetric_part(),
            gradient: product(&factor, &self.gradient),
        }
    }
}

/// The sum of both costs, about the first one's linearisation point.
impl std::ops::Add for Quadratic {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let other = other.about(self.at);
        Self {
            at: self.at,
            hessian: self.hessian + other.hessian,
            gradient: self.gradient + other.gradient,
        }
    }
}
