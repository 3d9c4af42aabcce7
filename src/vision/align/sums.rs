//! The normal equations `H = sum w J^T J` and `g = sum w J^T r`, with a few statistics beside them.

use crate::geometry::Pose;
use crate::optim::Quadratic;
use crate::vision::simd::*;
use bytemuck::{Pod, Zeroable};
use nalgebra::{Matrix6, Vector6};

// Indices into `Sums`. The upper triangle of the Hessian comes first, by rows.
const GRADIENT: usize = 21;
/// For pixels, the number that overlap the target. For matches, the sum of their robust weights.
pub(super) const OVERLAPPING: usize = 27;
pub(super) const INLIERS: usize = 28;
/// The weighted sums of intensity, whose ratio is the gain.
pub(super) const SOURCE_INTENSITY: usize = 29;
pub(super) const TARGET_INTENSITY: usize = 30;
/// For matches, the weighted sum of squared reprojection errors. For pixels, the weighted sum of
/// the variances of their normals.
pub(super) const NOISE: usize = 31;
const SUMS: usize = 32;

/// The index of a Hessian entry with `row <= column`.
#[inline(always)]
fn upper(row: usize, column: usize) -> usize {
    row * (11 - row) / 2 + column
}

#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Sums(pub [f32; SUMS]);

impl Sums {
    pub fn quadratic(&self, at: Pose) -> Quadratic {
        Quadratic {
            at,
            hessian: Matrix6::from_fn(|r, c| f64::from(self.0[upper(r.min(c), r.max(c))])),
            gradient: Vector6::from_fn(|r, _| f64::from(self.0[GRADIENT + r])),
        }
    }
}

/// One residual in each lane.
#[derive(Clone, Copy)]
pub(crate) struct Residuals<S: Simd> {
    /// The six entries of the Jacobian with respect to the twist, and then the residual.
    columns: [Floats<S>; 7],
    weight: Floats<S>,
}

impl<S: Simd> Residuals<S> {
    /// `by_point` is the residual's derivative with respect to `point`, which is in the
    /// target's frame.
    #[inline(always)]
    pub fn new(
        point: Points<S>,
        by_point: Points<S>,
        residual: Floats<S>,
        weight: Floats<S>,
    ) -> Self {
        let rotation = point.cross(by_point);
        Self {
            columns: [
                by_point.x, by_point.y, by_point.z, rotation.x, rotation.y, rotation.z, residual,
            ],
            weight,
        }
    }
}

/// [`Sums`] in each lane. The number of lanes is fixed, so every processor adds in the same order.
pub(crate) struct LaneSums<S: Simd>(pub [Floats<S>; SUMS]);

impl<S: Simd> LaneSums<S> {
    #[inline(always)]
    pub fn new(simd: S) -> Self {
        Self([simd.floats(0.0); SUMS])
    }

    #[inline(always)]
    pub fn add<const N: usize>(&mut self, rows: [Residuals<S>; N]) {
        // A macro unrolls the rows, since the compiler does not unroll a loop this long.
        macro_rules! add_rows {
            ($($r:literal)*) => {$(for c in $r..7 {
                let sum = &mut self.0[if c < 6 { upper($r, c) } else { GRADIENT + $r }];
                for Residuals { columns, weight } in &rows {
                    *sum += *weight * columns[$r] * columns[c];
                }
            })*};
        }
        add_rows!(0 1 2 3 4 5);
    }

    #[inline(always)]
    pub fn count(&mut self, index: usize, flags: Flags<S>) {
        self.0[index] = flags.select(self.0[index] + 1.0, self.0[index]);
    }

    #[inline(always)]
    pub fn total(&self) -> Sums {
        Sums(self.0.map(|lanes| lanes.iter().sum()))
    }
}
