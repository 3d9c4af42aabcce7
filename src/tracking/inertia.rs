//! The camera's inertia, which steadies a step that its matches leave uncertain.
//!
//! A few far matches, as between people, confuse a sideways step with a turn. The false step would
//! then mark the near part of the room as moving, and so mask the matches that could tell.

use crate::geometry::{Pose, exp};
use crate::optim::inverse;
use nalgebra::{Matrix3, Matrix6};

/// The standard deviation of a camera's acceleration, along each axis.
const ACCELERATION_M_PER_S2: f64 = 10.0;
/// The prediction rests on a measured step, so it is never surer than this.
const LEAST_SIGMA_M: f64 = 0.01;
/// A step is left as it is if its position has less than this share of the prediction's variance.
const FIRM_SHARE: f64 = 0.5;

/// Where the last step, continued, puts the camera. Its rotation is left free.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Inertia {
    previous_from_frame: Pose,
    sigma_m: f64,
}

impl Inertia {
    pub fn new(previous_from_frame: Pose, gap_s: f64) -> Self {
        let sigma_m = (ACCELERATION_M_PER_S2 * gap_s * gap_s).max(LEAST_SIGMA_M);
        Self { previous_from_frame, sigma_m }
    }

    /// Kalman's update of a `measured` step by the prediction, or `None` if the step needs none.
    pub fn steadied(&self, measured: &Pose, information: &Matrix6<f64>) -> Option<Pose> {
        let covariance = inverse(information)?;
        let (of_position, variance) = (covariance.fixed_view::<3, 3>(0, 0), self.sigma_m.powi(2));
        if of_position.trace() < FIRM_SHARE * variance {
            return None;
        }
        let miss_m = self.previous_from_frame.translation.vector - measured.translation.vector;
        let weighted = (of_position + Matrix3::identity() * variance).try_inverse()? * miss_m;
        Some(exp(&(covariance.fixed_columns::<3>(0) * weighted)) * measured)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::optim::{displacement_m, isotropic_covariance};
    use nalgebra::Vector6;

    #[test]
    fn a_step_that_a_turn_hides_is_taken_back_with_that_turn_and_a_firm_one_is_kept() {
        let hidden = Vector6::new(0.1, 0.0, 0.0, 0.0, -0.1 / 3.0, 0.0);
        let firm = isotropic_covariance(0.001);
        let [firm, weak] =
            [firm, firm + hidden * hidden.transpose()].map(|own| inverse(&own).unwrap());
        let at_rest = |gap_s| Inertia::new(Pose::identity(), gap_s);
        assert!(displacement_m(&at_rest(0.033).steadied(&exp(&hidden), &weak).unwrap()) < 0.005);
        assert_eq!(at_rest(0.033).steadied(&exp(&hidden), &firm), None);
        assert_eq!(at_rest(0.2).steadied(&exp(&hidden), &weak), None, "it had time to get there");
    }
}
