//! The Cauchy loss, and its weight for iteratively reweighted least squares.

/// The loss of a residual whose square is `squared`. It is `squared / 2` for a small one.
pub(crate) fn cauchy_loss(squared: f64, squared_scale: f64) -> f64 {
    0.5 * squared_scale * (squared / squared_scale).ln_1p()
}

/// The weight under that loss. It is a half where the residual equals the scale.
pub(crate) fn cauchy_weight(squared: f64, squared_scale: f64) -> f64 {
    1.0 / (1.0 + squared / squared_scale)
}
