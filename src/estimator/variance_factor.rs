//! How far a frame's own covariance understates its error, learnt in hindsight.
//!
//! That covariance takes the landmarks, the sensor model and the frame's velocity as known. A window
//! later solves some of the same frames without assuming so. A live pose's squared error is then about
//! its squared distance from the window's pose, plus the variance of that.

use crate::optim::isotropic_information;
use nalgebra::{Matrix6, Vector6};

/// The ratio that is assumed at the start, when the calibration is least known.
const FIRST_RATIO: f64 = 16.0;
/// Each frame moves the estimate by this share of the way to its own ratio.
const RATE: f64 = 0.1;
/// One frame counts as at most this many times the estimate, so that an outlier does not linger.
const MAX_SURPRISE: f64 = 10.0;

/// The mean ratio of a live pose's squared error to its own variance.
#[derive(Debug, Clone, Copy)]
pub(crate) struct VarianceFactor(f64);

impl Default for VarianceFactor {
    fn default() -> Self {
        Self(FIRST_RATIO)
    }
}

impl VarianceFactor {
    /// The factor by which a frame's own covariance is honest.
    pub fn get(self) -> f64 {
        self.0.max(1.0)
    }

    /// Takes in a frame that stated the covariance `live`. A window has moved it by the twist `moved`,
    /// and gives it the covariance `hindsight`.
    pub(super) fn observe(
        &mut self,
        live: &Matrix6<f64>,
        moved: &Vector6<f64>,
        hindsight: &Matrix6<f64>,
    ) {
        let size = |covariance: &Matrix6<f64>| covariance.dot(&isotropic_information(1.0));
        let ratio = size(&(hindsight + moved * moved.transpose())) / size(live);
        if ratio.is_finite() {
            self.0 += RATE * (ratio.min(MAX_SURPRISE * self.get()) - self.0);
        }
    }
}
