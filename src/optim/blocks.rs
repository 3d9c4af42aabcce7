//! Products and inverses of small matrices, for the inner loops of the solvers.
//!
//! nalgebra's go through views with strides, which take several times as long at these sizes.

use crate::util::on_simd;
use fearless_simd::{f64x2, f64x4, prelude::*};
use nalgebra::{DMatrix, DVector, Matrix6, SMatrix};

type Block<const ROWS: usize, const COLUMNS: usize> = SMatrix<f64, ROWS, COLUMNS>;

/// Adds `factor * from` to `to`.
#[inline(always)]
pub(crate) fn add_scaled<const N: usize>(to: &mut [f64; N], factor: f64, from: &[f64; N]) {
    for row in 0..N {
        to[row] += factor * from[row];
    }
}

/// `left * right`.
#[inline(always)]
pub(crate) fn product<const R: usize, const K: usize, const C: usize>(
    left: &Block<R, K>,
    right: &Block<K, C>,
) -> Block<R, C> {
    let mut sum = Block::from_array_storage(nalgebra::ArrayStorage([[0.0; R]; C]));
    add_product(&mut sum, left, right);
    sum
}

/// Adds `left * right` to `sum`.
#[inline(always)]
pub(crate) fn add_product<const R: usize, const K: usize, const C: usize>(
    sum: &mut Block<R, C>,
    left: &Block<R, K>,
    right: &Block<K, C>,
) {
    for column in 0..C {
        let mut own = sum.data.0[column];
        for inner in 0..K {
            add_scaled(&mut own, right.data.0[column][inner], &left.data.0[inner]);
        }
        sum.data.0[column] = own;
    }
}

/// [`add_product`] for a pose's six rows, with the same bits. The compiler leaves that one scalar.
#[inline(always)]
pub(crate) fn add_pose_product<S: Simd, const K: usize, const C: usize>(
    simd: S,
    sum: &mut Block<6, C>,
    left: &Block<6, K>,
    right: &Block<K, C>,
) {
    for (sum, right) in sum.data.0.iter_mut().zip(&right.data.0) {
        let (mut upper, mut lower) = halves(simd, sum);
        for (left, &factor) in left.data.0.iter().zip(right) {
            let (left_upper, left_lower) = halves(simd, left);
            upper += left_upper * factor;
            lower += left_lower * factor;
        }
        upper.store_slice(&mut sum[..4]);
        lower.store_slice(&mut sum[4..]);
    }
}

#[inline(always)]
fn halves<S: Simd>(simd: S, column: &[f64; 6]) -> (f64x4<S>, f64x2<S>) {
    (f64x4::from_slice(simd, &column[..4]), f64x2::from_slice(simd, &column[4..]))
}

/// The inverse by Gauss-Jordan elimination with partial pivoting, unless the matrix is singular.
pub(crate) fn inverse(matrix: &Matrix6<f64>) -> Option<Matrix6<f64>> {
    // Columns take the place of rows, since they are contiguous.
    let (mut left, mut right) = (matrix.data.0, Matrix6::identity().data.0);
    for step in 0..6 {
        let larger =
            |a: usize, b: usize| if left[b][step].abs() > left[a][step].abs() { b } else { a };
        let pivot = (step + 1..6).fold(step, larger);
        left.swap(step, pivot);
        right.swap(step, pivot);
        let scale = Some(left[step][step].recip()).filter(|scale| scale.is_finite())?;
        let (mut own_left, mut own_right) = ([0.0; 6], [0.0; 6]);
        add_scaled(&mut own_left, scale, &left[step]);
        add_scaled(&mut own_right, scale, &right[step]);
        for other in 0..6 {
            let factor = -left[other][step];
            add_scaled(&mut left[other], factor, &own_left);
            add_scaled(&mut right[other], factor, &own_right);
        }
        (left[step], right[step]) = (own_left, own_right);
    }
    Some(right.into())
}

/// The inverse of a symmetric matrix and the logarithm of its own determinant, unless it is not
/// positive definite. Each pivot is swept in turn (Goodnight 1979), over the lower triangle alone.
pub(crate) fn definite_inverse(mut matrix: DMatrix<f64>) -> Option<(DMatrix<f64>, f64)> {
    let side = matrix.nrows();
    let (mut ln_determinant, mut swept) = (0.0, vec![0.0; side]);
    let values = matrix.as_mut_slice();
    for step in 0..side {
        let crossing = |other: usize| other.min(step) * side + other.max(step);
        (0..side).for_each(|other| swept[other] = values[crossing(other)]);
        let pivot = Some(swept[step]).filter(|&pivot| pivot > 0.0)?;
        ln_determinant += pivot.ln();
        subtract_outer_product(values, &swept, 0, pivot.recip());
        (0..side).for_each(|other| values[crossing(other)] = swept[other] / pivot);
        values[crossing(step)] = -pivot.recip();
    }
    matrix.fill_upper_triangle_with_lower_triangle();
    Some((-matrix, ln_determinant))
}

/// `matrix^-1 right`, and otherwise as [`definite_inverse`], in a third of the time.
pub(crate) fn definite_solve(
    mut matrix: DMatrix<f64>,
    mut right: DVector<f64>,
) -> Option<(DVector<f64>, f64)> {
    let side = matrix.nrows();
    let (mut ln_determinant, mut column) = (0.0, vec![0.0; side]);
    let (values, found) = (matrix.as_mut_slice(), right.as_mut_slice());
    for step in 0..side {
        column.copy_from_slice(&values[step * side..][..side]);
        let pivot = Some(column[step]).filter(|&pivot| pivot > 0.0)?;
        ln_determinant += pivot.ln();
        subtract_outer_product(values, &column, step + 1, pivot.recip());
        let factor = found[step] / pivot;
        (step + 1..side).for_each(|row| found[row] -= factor * column[row]);
    }
    for step in (0..side).rev() {
        let column = &values[step * side..][..side];
        let known: f64 = (step + 1..side).map(|row| column[row] * found[row]).sum();
        found[step] = (found[step] - known) / column[step];
    }
    Some((right, ln_determinant))
}

/// Takes `factor * vector * vector^T` from the lower triangle of a matrix, from its column `first` on.
fn subtract_outer_product(values: &mut [f64], vector: &[f64], first: usize, factor: f64) {
    let side = vector.len();
    on_simd!(_simd => for index in first..side {
        let (column, vector) = (&mut values[index * side..][index..side], &vector[index..]);
        let scale = factor * vector[0];
        for row in 0..vector.len() {
            column[row] -= scale * vector[row];
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::collection::vec;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::util::properties::seeded(64))]

        #[test]
        fn they_equal_those_of_nalgebra(values in vec(-1.0..1.0, 54)) {
            let (square, tall) = values.split_at(36);
            let (mut square, tall) = (Matrix6::from_column_slice(square), Block::<6, 3>::from_column_slice(tall));
            square[(0, 0)] = 0.0;
            prop_assert!((product(&square, &tall) - square * tall).amax() < 1e-14);
            let [mut scalar, mut wide] = [tall; 2];
            add_product(&mut scalar, &square, &tall);
            on_simd!(simd => add_pose_product(simd, &mut wide, &square, &tall));
            prop_assert_eq!(scalar, wide);
            prop_assert!((inverse(&square).unwrap() * square).is_identity(1e-8));

            let definite = DMatrix::from_column_slice(6, 6, (square * square.transpose() + Matrix6::identity() * 0.01).as_slice());
            let (found, ln_determinant) = definite_inverse(definite.clone()).unwrap();
            prop_assert!((found * &definite).is_identity(1e-10));
            prop_assert!((ln_determinant - definite.determinant().ln()).abs() < 1e-10);
            let right = DVector::from_column_slice(&values[..6]);
            let (solved, same) = definite_solve(definite.clone(), right.clone()).unwrap();
            prop_assert!((&definite * solved - &right).amax() < 1e-10 && (same - ln_determinant).abs() < 1e-10);
            prop_assert!(definite_solve(-&definite, right).is_none());
            prop_assert!(definite_inverse(-definite).is_none() && inverse(&Matrix6::zeros()).is_none());
        }
    }
}
