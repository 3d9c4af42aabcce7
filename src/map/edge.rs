//! What one image pair says about the relative pose of its frames.

use super::{FrameId, MapSettings};
use crate::geometry::{Pose, log};
use crate::optim::Quadratic;
use crate::vision::align::{self, Alignment, Correspondence};
use nalgebra::{Matrix6, Vector6};

/// The distance at which a turn is weighed against a shift: about that of an indoor scene.
pub(super) const LEVER_M: f64 = 2.0;

/// Where nothing constrains a pair, it is taken to be this near its guess. Without that, the noise
/// between two views of one plane would be explained by sliding metres along it.
const GUESS_M: f64 = 0.05;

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

/// The inverse of [`isotropic`].
pub(super) fn stiffness(sigma_m: f64) -> Matrix6<f64> {
    Matrix6::from_diagonal(&isotropic(sigma_m).diagonal().map(f64::recip))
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

/// Whatever `cost` knows to within a few centimetres counts in full.
fn counted(cost: &Quadratic) -> Matrix6<f64> {
    loosened(cost, &isotropic(0.05)).hessian * 0.05f64.powi(2)
}

/// `cost`, with `excess` taken from each of its principal directions, down to none.
fn without(cost: &Quadratic, excess: f64) -> Quadratic {
    let scale = isotropic(1.0).map(f64::sqrt);
    let mut eigen = (scale * cost.hessian * scale).symmetric_eigen();
    eigen
        .eigenvalues
        .apply(|value| *value = if *value > excess.max(0.0) { 1.0 - excess / *value } else { 0.0 });
    let kept = stiffness(1.0).map(f64::sqrt) * eigen.recompose() * scale;
    Quadratic {
        at: cost.at,
        hessian: (kept * cost.hessian).symmetric_part(),
        gradient: kept * cost.gradient,
    }
}

impl MapSettings {
    /// The error that all residuals of a pair share. It leaves its mark in them, so it scales with
    /// their `variance_factor`.
    pub(super) fn shared_error_m(&self, variance_factor: f64, motion: &Pose) -> f64 {
        variance_factor * (self.pair_error_m + self.pair_error_share * displacement_m(motion))
    }
}

/// What is known of a pair beyond its residuals.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Circumstances {
    /// The time between its frames.
    pub gap_s: f64,
    /// The share of the view that has been moving lately.
    pub crowd: f64,
    /// Whether its thumbnails agree well enough for a loop.
    pub convincing: bool,
    /// The share of the still pixels that both frames saw.
    pub overlap: f64,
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
    /// How much each direction counts in [`Self::misfit_m`].
    counted: Matrix6<f64>,
    /// The variance of its residuals over the expected one.
    pub(super) variance_factor: f64,
    /// What no number of residuals averages out, such as a rolling shutter or a wrong calibration.
    shared_error: Matrix6<f64>,
    /// The correspondences that fit the pair's own best pose.
    pub inliers: usize,
    pub(super) overlap: f64,
    pub(super) may_be_loop: bool,
    pub(super) kind: Kind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// Two frames that were near in the graph.
    Pair,
    /// Two that were not.
    Loop,
    /// It stands for the frames that were tracked from one keyframe to the next.
    Chain,
}

impl Edge {
    pub fn is_loop(&self) -> bool {
        self.kind == Kind::Loop
    }

    pub fn new(
        [source, target]: [FrameId; 2],
        correspondences: Vec<Correspondence>,
        alignment: &Alignment,
        Circumstances { gap_s, crowd, convincing, overlap }: Circumstances,
        settings: &MapSettings,
    ) -> Self {
        let at = alignment.target_from_source();
        let crowd_m = settings.crowd_error_m * crowd * (-gap_s / settings.crowd_error_s).exp();
        let variance_factor = alignment.variance_factor();
        let shared_error = isotropic(settings.shared_error_m(variance_factor, &at) + crowd_m);
        let guess = Quadratic {
            at,
            hessian: stiffness(GUESS_M) * variance_factor,
            gradient: Vector6::zeros(),
        };
        let rest = guess + without(&alignment.dense(), 2.0 * alignment.spurious_information());
        let own =
            loosened(&(rest + alignment.sparse()).weighted(1.0 / variance_factor), &shared_error);
        Self {
            source,
            target,
            correspondences,
            rest,
            own,
            counted: counted(&own),
            variance_factor,
            shared_error,
            inliers: alignment.inliers(),
            overlap,
            may_be_loop: convincing && alignment.inliers() >= settings.min_loop_inliers,
            kind: Kind::Pair,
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
            counted: counted(&cost),
            variance_factor: 1.0,
            shared_error: Matrix6::zeros(),
            inliers: 0,
            overlap: 0.0,
            may_be_loop: false,
            kind: Kind::Chain,
        }
    }

    /// Without its residuals, for which `cost` stands.
    pub(super) fn reduced_to(&self, cost: &Quadratic) -> Self {
        let bare = Self::chain([self.source, self.target], cost.at, cost.hessian);
        Self { overlap: self.overlap, kind: self.kind, ..bare }
    }

    pub fn own(&self) -> &Quadratic {
        &self.own
    }

    /// How far `pose` is from the pair's own, along the directions that the pair constrains.
    pub(super) fn misfit_m(&self, pose: &Pose) -> f64 {
        let error = log(&(pose * self.own.at.inverse()));
        error.dot(&(self.counted * error)).max(0.0).sqrt()
    }

    /// Its cost about the minimum, with the residuals weighed as the solver would at `pose`.
    pub(super) fn measurement(
        &self,
        pose: Option<Pose>,
        settings: &MapSettings,
        model: &align::Model,
    ) -> Quadratic {
        let pose = pose.filter(|_| settings.solver && settings.polish_iterations > 0);
        pose.map_or(self.own, |pose| self.relinearised(model, pose)).centred()
    }

    /// The cost about `pose`, with each correspondence weighed anew under the robust loss.
    pub(super) fn relinearised(&self, model: &align::Model, pose: Pose) -> Quadratic {
        let (sparse, _) = align::linearise(model, &self.correspondences, pose);
        loosened(&(sparse + self.rest).weighted(1.0 / self.variance_factor), &self.shared_error)
    }
}
