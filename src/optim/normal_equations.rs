//! The sparse normal equations `H x = -g` over many poses, solved by Cholesky factorisation.
//!
//! Blocks are summed in the order given and solved on one thread, so the result repeats.

use super::blocks::{add_product, product};
use super::cholesky::{Cholesky, Columns};
use super::quadratic::Quadratic;
use nalgebra::{DMatrix, DVector, Matrix6, Vector6};

/// This holds still the directions that nothing constrains. It equals a prior of a kilometre, so
/// that even thousands of poses can move together.
const LEAST_INFORMATION: f64 = 1e-6;
/// This outweighs rounding, which could make such a direction's information negative.
const LEAST_DAMPING: f64 = 1e-13;

pub(crate) struct NormalEquations {
    columns: Columns,
    pub gradient: Vec<Vector6<f64>>,
}

impl NormalEquations {
    pub fn new(poses: usize) -> Self {
        let diagonal = |pose| vec![(pose, Matrix6::identity() * LEAST_INFORMATION)];
        let columns = (0..poses).map(diagonal).collect();
        Self { columns, gradient: vec![Vector6::zeros(); poses] }
    }

    /// A block of H with `row >= column`.
    #[inline]
    pub fn block(&mut self, row: usize, column: usize) -> &mut Matrix6<f64> {
        let blocks = &mut self.columns[column];
        let index = blocks.binary_search_by_key(&row, |block| block.0).unwrap_or_else(|index| {
            blocks.insert(index, (row, Matrix6::zeros()));
            index
        });
        &mut blocks[index].1
    }

    /// Adds a factor. `jacobians` has the index of each pose that it depends on, and the derivative
    /// of the cost's twist by that pose's.
    pub fn add(
        &mut self,
        cost: &Quadratic,
        jacobians: impl Iterator<Item = (usize, Matrix6<f64>)> + Clone,
    ) {
        for (row, row_jacobian) in jacobians.clone() {
            add_product(&mut self.gradient[row], &row_jacobian.transpose(), &cost.gradient);
            let weighted = product(&row_jacobian.transpose(), &cost.hessian);
            for (column, column_jacobian) in jacobians.clone().filter(|&(column, _)| column <= row)
            {
                add_product(self.block(row, column), &weighted, &column_jacobian);
            }
        }
    }

    /// Adds a cost over several poses, in rising order. Those without an index are held still.
    pub fn add_dense(
        &mut self,
        poses: &[Option<usize>],
        gradient: &DVector<f64>,
        hessian: &DMatrix<f64>,
    ) {
        let free = poses.iter().enumerate().filter_map(|(at, pose)| Some((6 * at, (*pose)?)));
        for (top, row) in free.clone() {
            self.gradient[row] += gradient.fixed_rows::<6>(top);
            for (left, column) in free.clone().filter(|&(_, column)| column <= row) {
                *self.block(row, column) += hessian.fixed_view::<6, 6>(top, left);
            }
        }
    }

    /// Adds the factors of other equations over the same poses.
    pub fn add_all(&mut self, other: &Self) {
        for (column, blocks) in other.columns.iter().enumerate() {
            blocks.iter().for_each(|(row, block)| *self.block(*row, column) += block);
            *self.block(column, column) -= Matrix6::identity() * LEAST_INFORMATION;
            self.gradient[column] += other.gradient[column];
        }
    }

    /// Factorises H with its diagonal times `1 + damping`, unless it is not positive definite.
    pub fn factorise(&self, damping: f64) -> Option<Cholesky> {
        Cholesky::new(&self.columns, damping.max(LEAST_DAMPING))
    }
}
