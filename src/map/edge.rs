//! What one image pair says about the relative pose of its frames.

use super::{FrameId, MapSettings};
use crate::geometry::{Pose, log};
use crate::vision::align::{self, Alignment, Correspondence, Quadratic};
use nalgebra::{Matrix6, Vector6};

/// The distance at which a turn is weighed against a shift: about that of an indoor scene.
pub(super) const LEVER_M: f64 = 2.0;

/// How far a pose is from the identity, as the shift of a point in front of the camera.
pub(super) fn displacement_m(pose: &Pose) -> f64 {
    pose.translation.vector.norm().hypot(LEVER_M * pose.rotation.angle())
}

/// The covariance of a twist that displaces by `sigma_m` along each of its six axes.
pub(super) fn isotropic(sigma_m: f64) -> Matrix6<f64> {
    Matrix6::from_diagonal(&Vector6::from_fn(|axis, _| {
        (if axis < 3 { sigma_m } else { sigma_m / LEVER_M }).powi(2)
    }))
}

/// `cost`, once its pose is known only to within `covariance`. It may be singular.
pub(super) fn loosened(cost: &Quadratic, covariance: &Matrix6<f64>) -> Quadratic {
    let shrink =
        (Matrix6::identity() + cost.hessian * covariance).try_inverse().unwrap_or_default();
    Quadratic {
        at: cost.at,
        hessian: (shrink * cost.hessian).symmetric_part(),
        gradient: shrink * cost.gradient,
    }
}

/// The residuals between two frames. Its poses are `target_from_source`.
#[derive(Debug, Clone)]
pub(crate) struct Edge {
    pub source: FrameId,
    pub target: FrameId,
    pub correspondences: Vec<Correspondence>,
    /// The cost that is not the correspondences': of the pixels, or of a chain of frames.
    rest: Quadratic,
    /// The whole cost, about the pair's own best pose.
    own: Quadratic,
    /// What no number of residuals averages out, such as a rolling shutter or a wrong calibration.
    shared_error: Matrix6<f64>,
    /// The correspondences that fit the pair's own best pose.
    pub inliers: usize,
    /// The source's pixels that the target saw too, if they were aligned.
    pub overlapping_pixels: usize,
    /// Whether it stands for the frames that were tracked from one keyframe to the next.
    pub is_chain: bool,
}

impl Edge {
    pub fn new(
        [source, target]: [FrameId; 2],
        correspondences: Vec<Correspondence>,
        alignment: &Alignment,
        settings: &MapSettings,
    ) -> Self {
        let at = alignment.target_from_source();
        let shared_error =
            isotropic(settings.pair_error_m + settings.pair_error_share * displacement_m(&at));
        Self {
            source,
            target,
            correspondences,
            rest: alignment.dense(),
            own: loosened(&(alignment.sparse() + alignment.dense()).about(at), &shared_error),
            shared_error,
            inliers: alignment.inliers(),
            overlapping_pixels: alignment.overlapping_pixels(),
            is_chain: false,
        }
    }

    pub(super) fn chain(
        [source, target]: [FrameId; 2],
        at: Pose,
        information: Matrix6<f64>,
    ) -> Self {
        let cost = Quadratic { at, hessian: information, gradient: Vector6::zeros() };
        Self {
            source,
            target,
            correspondences: Vec::new(),
            rest: cost,
            own: cost,
            shared_error: Matrix6::zeros(),
            inliers: 0,
            overlapping_pixels: 0,
            is_chain: true,
        }
    }

    pub fn own(&self) -> &Quadratic {
        &self.own
    }

    /// How far `pose` is from the pair's own, along the directions that the pair constrains.
    pub(super) fn misfit_m(&self, pose: &Pose) -> f64 {
        let error = log(&(pose * self.own.at.inverse()));
        // Whatever is known to within a few centimetres counts in full.
        let counted = loosened(&self.own, &isotropic(0.05)).hessian * 0.05f64.powi(2);
        error.dot(&(counted * error)).max(0.0).sqrt()
    }

    /// The cost about `pose`, with each correspondence weighed anew under the robust loss.
    pub(super) fn relinearised(&self, model: &align::Model, pose: Pose) -> Quadratic {
        let (sparse, _) = align::linearise(model, &self.correspondences, pose);
        loosened(&(sparse + self.rest), &self.shared_error)
    }
}
