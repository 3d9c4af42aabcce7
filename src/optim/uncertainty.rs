//! One scale for translation and rotation: how far each moves a point in front of the camera.

use crate::geometry::Pose;
use nalgebra::{Matrix6, Vector6};

/// The distance at which a rotation is compared with a translation: the depth of an indoor scene.
pub(crate) const LEVER_ARM_M: f64 = 2.0;

/// How far `pose` moves a point at the lever arm.
pub(crate) fn displacement_m(pose: &Pose) -> f64 {
    in_quadrature(pose.translation.vector.norm(), LEVER_ARM_M * pose.rotation.angle())
}

/// The root of the sum of squares. The C library's `hypot` rounds differently on x86-64 and aarch64.
pub(crate) fn in_quadrature(first: f64, second: f64) -> f64 {
    (first * first + second * second).sqrt()
}

/// The covariance of a twist that displaces by `sigma_m` along each of its six axes.
pub(crate) fn isotropic_covariance(sigma_m: f64) -> Matrix6<f64> {
    let sigma = |axis: usize| if axis < 3 { sigma_m } else { sigma_m / LEVER_ARM_M };
    Matrix6::from_diagonal(&Vector6::from_fn(|axis, _| sigma(axis).powi(2)))
}

/// The inverse of [`isotropic_covariance`].
pub(crate) fn isotropic_information(sigma_m: f64) -> Matrix6<f64> {
    Matrix6::from_diagonal(&isotropic_covariance(sigma_m).diagonal().map(f64::recip))
}
