//! The camera's velocity at a frame, from the steps before and after it.

use crate::geometry::{Pose, log};
use crate::optim::displacement_m;
use nalgebra::Vector6;

/// A step is measured to about this. Its error comes from the same keypoints as the residuals, so at
/// rest it would pass for evidence of the camera's timing.
const STEP_NOISE_M: f64 = 0.003;

/// Whether a step is more than its noise.
pub(crate) fn is_motion(step: &Pose) -> bool {
    displacement_m(step) > STEP_NOISE_M
}

/// The twist in a second over a step that took `gap_s`. It fades to zero for a step within its noise.
pub(crate) fn mean_velocity(step: &Pose, gap_s: f64) -> Vector6<f64> {
    let share = 1.0 - (STEP_NOISE_M / displacement_m(step)).powi(4);
    log(step) * (share.max(0.0) / gap_s)
}

/// The velocity at the moment between two steps, each given as its mean velocity and its duration.
pub(crate) fn velocity_between(
    (before, before_s): (Vector6<f64>, f64),
    (after, after_s): (Vector6<f64>, f64),
) -> Vector6<f64> {
    before.lerp(&after, before_s / (before_s + after_s))
}
