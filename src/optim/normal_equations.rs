//! The sparse normal equations `H x = -g` over many poses, solved by Cholesky factorisation.
//!
//! Blocks are summed in the order given and solved on one thread, so the result repeats.

use super::quadratic::Quadratic;
use faer::linalg::solvers::Solve;
use faer::sparse::{SparseColMat, Triplet};
use nalgebra::{Matrix6, Vector6};
use std::collections::BTreeMap;

pub(crate) struct NormalEquations {
    /// The lower triangle of H, by (column, row).
    blocks: BTreeMap<(usize, usize), Matrix6<f64>>,
    negative_gradient: faer::Mat<f64>,
}

impl NormalEquations {
    /// Starts with `damping` on the diagonal.
    pub fn new(poses: usize, damping: f64) -> Self {
        Self {
            blocks: (0..poses).map(|pose| ((pose, pose), Matrix6::identity() * damping)).collect(),
            negative_gradient: faer::Mat::zeros(6 * poses, 1),
        }
    }

    /// Adds a factor. `jacobians` has the index of each pose that it depends on, and the derivative
    /// of the cost's twist by that pose's.
    pub fn add(
        &mut self,
        cost: &Quadratic,
        jacobians: impl Iterator<Item = (usize, Matrix6<f64>)> + Clone,
    ) {
        for (row, row_jacobian) in jacobians.clone() {
            for (axis, gradient) in row_jacobian.tr_mul(&cost.gradient).iter().enumerate() {
                self.negative_gradient[(6 * row + axis, 0)] -= gradient;
            }
            for (column, column_jacobian) in jacobians.clone().filter(|&(column, _)| column <= row)
            {
                *self.blocks.entry((column, row)).or_default() +=
                    row_jacobian.tr_mul(&cost.hessian) * column_jacobian;
            }
        }
    }

    /// The Gauss-Newton step of each pose, or `None` if the factorisation fails.
    pub fn solve(self) -> Option<Vec<Vector6<f64>>> {
        let mut entries = Vec::with_capacity(36 * self.blocks.len());
        for (&(column, row), block) in &self.blocks {
            let cells =
                (0..36).map(|k| Triplet::new(6 * row + k % 6, 6 * column + k / 6, block[k]));
            entries.extend(cells.filter(|cell| cell.row >= cell.col));
        }
        let mut solution = self.negative_gradient;
        let size = solution.nrows();
        let hessian =
            SparseColMat::<usize, f64>::try_new_from_triplets(size, size, &entries).ok()?;
        hessian.sp_cholesky(faer::Side::Lower).ok()?.solve_in_place(&mut solution);
        let steps = solution.col_as_slice(0);
        let is_finite = steps.iter().all(|value| value.is_finite());
        is_finite.then(|| steps.chunks(6).map(Vector6::from_column_slice).collect())
    }
}
