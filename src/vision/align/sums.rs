//! Normal equations: summed in vector lanes, and held as a quadratic cost.

use crate::geometry::Pose;
use crate::optim::Quadratic;
use crate::vision::simd::*;
use bytemuck::{Pod, Zeroable};
use nalgebra::{Matrix6, Vector6};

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

#[inline(always)]
fn upper(row: usize, column: usize) -> usize {
    row * (11 - row) / 2 + column
}

#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Sums(pub [f32; SUMS]);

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
pub(super) struct Rows<S: Simd> {
    /// The Jacobian, and then the residual.
    columns: [Floats<S>; 7],
    weight: Floats<S>,
}

impl<S: Simd> Rows<S> {
    /// `slope` is the residual's derivative by `point`, which is in the target's coordinates.
    #[inline(always)]
    pub fn new(point: Points<S>, slope: Points<S>, residual: Floats<S>, weight: Floats<S>) -> Self {
        let turn = point.cross(slope);
        Self { columns: [slope.x, slope.y, slope.z, turn.x, turn.y, turn.z, residual], weight }
    }
}

/// [`Sums`] in each lane. The count of lanes is fixed, so every processor adds in the same order.
pub(super) struct LaneSums<S: Simd>(pub [Floats<S>; SUMS]);

impl<S: Simd> LaneSums<S> {
    #[inline(always)]
    pub fn new(simd: S) -> Self {
        Self([simd.floats(0.0); SUMS])
    }

    #[inline(always)]
    pub fn add<const N: usize>(&mut self, rows: [Rows<S>; N]) {
        // Written out, since a loop this long is not unrolled.
        macro_rules! add_rows {
            ($($r:literal)*) => {$(for c in $r..7 {
                let sum = &mut self.0[if c < 6 { upper($r, c) } else { GRADIENT + $r }];
                for Rows { columns, weight } in &rows {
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
