//! Least squares over poses. It knows no images and owns no threads.
//!
//! A twist is a translation in metres followed by a rotation in radians.

mod blocks;
mod cholesky;
mod levenberg_marquardt;
mod normal_equations;
mod quadratic;
mod robust;
mod uncertainty;

pub(crate) use blocks::{
    add_pose_product, add_product, add_scaled, definite_inverse, definite_solve, inverse, product,
};
pub(crate) use cholesky::Cholesky;
pub(crate) use levenberg_marquardt::LeastSquares;
pub(crate) use normal_equations::NormalEquations;
pub(crate) use quadratic::Quadratic;
pub(crate) use robust::{cauchy_loss, cauchy_weight};
pub(crate) use uncertainty::{
    LEVER_ARM_M, displacement_m, in_quadrature, isotropic_covariance, isotropic_information,
};
