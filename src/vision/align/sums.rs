//! Normal equations: summed in vector lanes, and held as a quadratic cost.

use crate::geometry::{Pose, exp, log};
use bytemuck::{Pod, Zeroable};
use nalgebra::{Matrix6, Vector6};

pub(super) const LANES: usize = 16;

// The Hessian's upper triangle comes first, by rows.
const GRADIENT: usize = 21;
/// Of matches, the sum of their robust weights.
pub(super) const OVERLAPPING: usize = 27;
pub(super) const FITTING: usize = 28;
pub(super) const SOURCE_INTENSITY: usize = 29;
pub(super) const TARGET_INTENSITY: usize = 30;
/// Of matches, their squared reprojection errors; of pixels, their normals' variance. Weighted.
pub(super) const NOISE: usize = 31;
const SUMS: usize = 32;

#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Sums(pub [f32; SUMS]);

impl Sums {
    pub fn quadratic(&self, at: Pose) -> Quadratic {
        let upper = |r: usize, c: usize| f64::from(self.0[r * (11 - r) / 2 + c]);
        Quadratic {
            at,
            hessian: Matrix6::from_fn(|r, c| upper(r.min(c), r.max(c))),
            gradient: Vector6::from_fn(|r, _| f64::from(self.0[GRADIENT + r])),
        }
    }
}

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

/// One residual in each lane.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Rows {
    jacobian: [[f32; LANES]; 6],
    residual: [f32; LANES],
    weight: [f32; LANES],
}

impl Rows {
    /// `slope` is the residual's derivative by `point`, which is in the target's coordinates.
    #[inline(always)]
    pub fn set(
        &mut self,
        lane: usize,
        point: [f32; 3],
        slope: [f32; 3],
        residual: f32,
        weight: f32,
    ) {
        for axis in 0..3 {
            let (next, last) = ((axis + 1) % 3, (axis + 2) % 3);
            self.jacobian[axis][lane] = slope[axis];
            self.jacobian[3 + axis][lane] = point[next] * slope[last] - point[last] * slope[next];
        }
        (self.residual[lane], self.weight[lane]) = (residual, weight);
    }
}

/// [`Sums`] in each lane. The count of lanes is fixed, so every processor adds in the same order.
pub(super) struct LaneSums(pub [[f32; LANES]; SUMS]);

impl LaneSums {
    pub const ZERO: Self = Self([[0.0; LANES]; SUMS]);

    #[inline(always)]
    pub fn add(&mut self, rows: &Rows) {
        for r in 0..6 {
            let weighted: [f32; LANES] =
                std::array::from_fn(|lane| rows.weight[lane] * rows.jacobian[r][lane]);
            for c in r..6 {
                self.add_products(r * (11 - r) / 2 + c, &weighted, &rows.jacobian[c]);
            }
            self.add_products(GRADIENT + r, &weighted, &rows.residual);
        }
    }

    #[inline(always)]
    fn add_products(&mut self, index: usize, a: &[f32; LANES], b: &[f32; LANES]) {
        let sums = self.0[index];
        self.0[index] = std::array::from_fn(|lane| sums[lane] + a[lane] * b[lane]);
    }

    #[inline(always)]
    pub fn total(&self) -> Sums {
        Sums(self.0.map(|lanes| lanes.iter().sum()))
    }
}
