//! Robust losses, as weights for iteratively reweighted least squares.

/// The weight under the Cauchy loss. It is a half where `residual` equals `scale`.
pub(crate) fn cauchy_weight(residual: f64, scale: f64) -> f64 {
    1.0 / (1.0 + (residual / scale).powi(2))
}
