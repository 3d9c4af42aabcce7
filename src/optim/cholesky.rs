//! The sparse Cholesky factorisation `H = L L^T` of a matrix of 6x6 blocks, in an approximate
//! minimum degree ordering. Working by blocks keeps the index work small beside the arithmetic.

use super::blocks::{add_pose_product, add_product, product};
use crate::util::on_simd;
use nalgebra::{Matrix6, SMatrix};

/// With so few columns, finding an order takes longer than it saves.
const MAX_UNORDERED: usize = 16;

/// The lower triangle of a symmetric matrix: for each column its blocks by row, the diagonal first.
pub(super) type Columns = Vec<Vec<(usize, Matrix6<f64>)>>;

pub(crate) struct Cholesky {
    /// The original index of each column.
    order: Vec<usize>,
    /// L, with each diagonal block replaced by its inverse.
    factor: Columns,
}

impl Cholesky {
    /// Factorises `matrix` with its diagonal times `1 + damping`, unless it is not positive definite.
    pub(super) fn new(matrix: &Columns, damping: f64) -> Option<Self> {
        let (order, rank) = ordering(matrix)?;
        let mut given = vec![Vec::new(); matrix.len()];
        for (column, blocks) in matrix.iter().enumerate() {
            for (row, block) in blocks {
                given[rank[*row].min(rank[column])].push((rank[*row], rank[column], block));
            }
        }
        let mut factor: Columns = Vec::with_capacity(matrix.len());
        // For each row, the columns that have a block in it, and that block's place in its column.
        let mut in_row = vec![Vec::<(usize, usize)>::new(); matrix.len()];
        let mut work = ScatteredColumn::new(matrix.len());
        for (column, given) in given.into_iter().enumerate() {
            for (row, other, block) in given {
                *work.at(row.max(other)) = if row >= other { *block } else { block.transpose() };
            }
            let diagonal = work.at(column).diagonal();
            work.at(column).set_diagonal(&(diagonal * (1.0 + damping)));
            for (earlier, place) in std::mem::take(&mut in_row[column]) {
                let blocks = &factor[earlier][place..];
                let right = -blocks[0].1.transpose();
                on_simd!(simd => for (row, left) in blocks {
                    add_pose_product(simd, work.at(*row), left, &right);
                });
            }
            let mut blocks = work.take();
            let inverse =
                blocks[0].1.cholesky()?.l().solve_lower_triangular(&Matrix6::identity())?;
            blocks[0].1 = inverse;
            for (place, (row, block)) in blocks.iter_mut().enumerate().skip(1) {
                *block = product(block, &inverse.transpose());
                in_row[*row].push((column, place));
            }
            factor.push(blocks);
        }
        Some(Self { order, factor })
    }

    /// `H^-1 right`, unless that is not finite.
    pub fn solve<const N: usize>(
        &self,
        mut right: Vec<SMatrix<f64, 6, N>>,
    ) -> Option<Vec<SMatrix<f64, 6, N>>> {
        self.substitute_forwards(&mut right);
        for (blocks, &own) in self.factor.iter().zip(&self.order).rev() {
            let mut rest = right[own];
            on_simd!(simd => for (row, block) in &blocks[1..] {
                add_pose_product(simd, &mut rest, &-block.transpose(), &right[self.order[*row]]);
            });
            right[own] = product(&blocks[0].1.transpose(), &rest);
        }
        right.iter().flatten().all(|value| value.is_finite()).then_some(right)
    }

    /// `right^T H^-1 right`, unless that is not finite.
    pub fn covariance(&self, mut right: Vec<Matrix6<f64>>) -> Option<Matrix6<f64>> {
        self.substitute_forwards(&mut right);
        let mut sum = Matrix6::zeros();
        right.iter().for_each(|block| add_product(&mut sum, &block.transpose(), block));
        sum.iter().all(|value| value.is_finite()).then_some(sum)
    }

    fn substitute_forwards<const N: usize>(&self, right: &mut [SMatrix<f64, 6, N>]) {
        for (blocks, &own) in self.factor.iter().zip(&self.order) {
            if right[own].as_slice().iter().all(|&value| value == 0.0) {
                continue;
            }
            right[own] = product(&blocks[0].1, &right[own]);
            let negated = -right[own];
            on_simd!(simd => for (row, block) in &blocks[1..] {
                add_pose_product(simd, &mut right[self.order[*row]], block, &negated);
            });
        }
    }
}

/// The order of elimination, and each column's place in it.
fn ordering(matrix: &Columns) -> Option<(Vec<usize>, Vec<usize>)> {
    let mut starts = vec![0];
    let mut rows = Vec::new();
    for blocks in matrix {
        rows.extend(blocks.iter().map(|block| block.0));
        starts.push(rows.len());
    }
    // The ordering needs a block off the diagonal.
    if rows.len() == matrix.len() || matrix.len() <= MAX_UNORDERED {
        return Some((Vec::from_iter(0..matrix.len()), Vec::from_iter(0..matrix.len())));
    }
    let (order, rank, _) =
        amd::order(matrix.len(), &starts, &rows, &amd::Control::default()).ok()?;
    Some((order, rank))
}

/// One column as it is summed, with constant-time access by row.
struct ScatteredColumn {
    blocks: Vec<(usize, Matrix6<f64>)>,
    places: Vec<Option<usize>>,
}

impl ScatteredColumn {
    fn new(rows: usize) -> Self {
        Self { blocks: Vec::new(), places: vec![None; rows] }
    }

    #[inline]
    fn at(&mut self, row: usize) -> &mut Matrix6<f64> {
        let place = *self.places[row].get_or_insert_with(|| {
            self.blocks.push((row, Matrix6::zeros()));
            self.blocks.len() - 1
        });
        &mut self.blocks[place].1
    }

    /// The blocks by row. The column is then empty.
    fn take(&mut self) -> Vec<(usize, Matrix6<f64>)> {
        let mut places: Vec<_> = self.blocks.iter().map(|block| block.0).zip(0..).collect();
        places.sort_unstable();
        let sorted = places.iter().map(|&(_, place): &(_, usize)| self.blocks[place]).collect();
        self.blocks.drain(..).for_each(|(row, _)| self.places[row] = None);
        sorted
    }
}

#[cfg(test)]
mod tests {
    use crate::optim::NormalEquations;
    use nalgebra::{DMatrix, Matrix6, Vector6};
    use proptest::collection::vec;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::util::properties::seeded(64))]

        #[test]
        fn it_solves_as_a_dense_factorisation_does(
            links in vec((0..20usize, 0..20usize, vec(-1.0..1.0, 36)), 0..50),
        ) {
            let mut equations = NormalEquations::new(20);
            let mut dense = DMatrix::<f64>::zeros(120, 120);
            let mut add = |row: usize, column: usize, block: Matrix6<f64>| {
                let own: &mut Matrix6<f64> = equations.block(row, column);
                *own += block;
                dense.fixed_view_mut::<6, 6>(6 * row, 6 * column).copy_from(own);
            };
            (0..20).for_each(|pose| add(pose, pose, Matrix6::identity() * 100.0));
            for (a, b, values) in links.iter().filter(|(a, b, _)| a != b) {
                add(*a.max(b), *a.min(b), Matrix6::from_column_slice(values));
            }
            dense.fill_upper_triangle_with_lower_triangle();
            let right: Vec<_> = (0..20).map(|pose| Vector6::from_fn(|at, _| (pose + at) as f64)).collect();
            let stacked = |blocks: &[Vector6<f64>]| DMatrix::from_iterator(120, 1, blocks.iter().flatten().copied());
            let solved = equations.factorise(0.0).unwrap().solve(right.clone()).unwrap();
            prop_assert!((dense * stacked(&solved) - stacked(&right)).amax() < 1e-9);
        }
    }
}
