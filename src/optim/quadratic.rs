//! A quadratic cost over one pose.

use crate::geometry::{Pose, exp, log};
use nalgebra::{Matrix6, Vector6};

/// The cost `g.x + x.Hx / 2` of the pose `exp(x) * at`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Quadratic {
    pub at: Pose,
    pub hessian: Matrix6<f64>,
    pub gradient: Vector6<f64>,
}

impl Quadratic {
    /// The same cost, about a nearby pose.
    pub fn about(&self, at: Pose) -> Self {
        let gradient = self.gradient + self.hessian * log(&(at * self.at.inverse()));
        Self { at, hessian: self.hessian, gradient }
    }

    /// The same cost about its minimum, if it has one.
    pub fn centred(&self) -> Self {
        let step = self.hessian.cholesky().map(|factor| -factor.solve(&self.gradient));
        step.map_or(*self, |step| self.about(exp(&step) * self.at))
    }

    pub fn weighted(&self, weight: f64) -> Self {
        Self { at: self.at, hessian: self.hessian * weight, gradient: self.gradient * weight }
    }
}

/// The sum of both costs, about the first one's pose.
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
