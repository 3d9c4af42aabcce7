//! The principal directions of a pose's covariance, and the weak ones among them.

use crate::optim::LEVER_ARM_M;
use nalgebra::{Matrix6, SymmetricEigen, U6, Vector6};

/// Translation, and rotation at the lever arm.
const SCALE: Vector6<f64> = Vector6::new(1.0, 1.0, 1.0, LEVER_ARM_M, LEVER_ARM_M, LEVER_ARM_M);

/// The unit twists along which a pose is uncertain by more than `sigma_m`.
pub(super) fn weak_directions(covariance: &Matrix6<f64>, sigma_m: f64) -> Vec<[f64; 6]> {
    if covariance.diagonal().dot(&SCALE.component_mul(&SCALE)) <= sigma_m * sigma_m {
        return Vec::new();
    }
    let eigen = principal_axes(covariance);
    let weak = (0..6).filter(|&axis| eigen.eigenvalues[axis] > sigma_m * sigma_m);
    weak.map(|axis| eigen.eigenvectors.column(axis).component_div(&SCALE).normalize().into())
        .collect()
}

/// A covariance that says nothing along its weak directions. There it is only a bound on a pose that
/// was carried on, and another sense must not take that for a measurement.
pub(super) fn opened(covariance: &Matrix6<f64>, weak_sigma_m: f64) -> Matrix6<f64> {
    const OPEN_M: f64 = 10.0;
    let weak = weak_sigma_m.powi(2);
    let open = |variance: f64| (variance * (variance / weak).max(1.0)).min(OPEN_M * OPEN_M);
    with_variances(covariance, weak, open).unwrap_or(*covariance)
}

fn principal_axes(covariance: &Matrix6<f64>) -> SymmetricEigen<f64, U6> {
    covariance.component_mul(&(SCALE * SCALE.transpose())).symmetric_eigen()
}

/// The covariance with each principal variance changed, or `None` if they sum to less than `weak`.
pub(super) fn with_variances(
    covariance: &Matrix6<f64>,
    weak: f64,
    change: impl Fn(f64) -> f64,
) -> Option<Matrix6<f64>> {
    (covariance.diagonal().dot(&SCALE.component_mul(&SCALE)) > weak).then(|| {
        let mut axes = principal_axes(covariance);
        axes.eigenvalues = axes.eigenvalues.map(change);
        axes.recompose().component_div(&(SCALE * SCALE.transpose())).symmetric_part()
    })
}
