//! A relative-pose constraint between two frames. `estimator::pair_factor` derives its cost.

use super::ids::FrameId;
use crate::geometry::{Pose, log};
use crate::optim::{Quadratic, isotropic_covariance};
use crate::vision::align::Correspondence;
use nalgebra::Matrix6;

/// A direction counts as constrained if an edge knows it to about this.
const CONSTRAINED_M: f64 = 0.05;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum EdgeKind {
    /// An image pair whose frames were near each other in the graph.
    Pair,
    /// An image pair whose frames were far apart in the graph, or disagreed with their poses.
    Loop,
    /// Odometry: it stands for the frames that were tracked from one keyframe to the next.
    Chain,
}

/// What was measured of `target_from_source`.
#[derive(Debug, Clone)]
pub(crate) struct Edge {
    /// The later frame.
    pub source: FrameId,
    pub target: FrameId,
    pub kind: EdgeKind,
    /// The whole cost, linearised at the pair's own best pose.
    cost: Quadratic,
    /// The metric of [`Self::residual_m`]. It counts metres along the directions that `cost`
    /// constrains, and is near zero along the rest.
    constrained: Matrix6<f64>,
    /// The terms of `cost`, from which it can be relinearised.
    pub terms: CostTerms,
    /// How many correspondences fit the pair's own best pose.
    pub inliers: usize,
    /// The share of the still pixels that both frames saw.
    pub overlap: f64,
    /// Whether it passed the stricter tests that a loop needs.
    pub passed_loop_checks: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct CostTerms {
    pub correspondences: Vec<Correspondence>,
    /// The terms whose residuals were not kept: those of the pixels, or of a chain of frames.
    pub linearised: Quadratic,
    /// The variance of the residuals over the variance that the noise model expects.
    pub variance_factor: f64,
    /// The error that all residuals share, such as that of a wrong calibration.
    pub shared_covariance: Matrix6<f64>,
}

impl Edge {
    /// An edge of [`EdgeKind::Pair`], with no inliers and no overlap yet.
    pub fn new([source, target]: [FrameId; 2], cost: Quadratic, terms: CostTerms) -> Self {
        let saturated = cost.inflated(&isotropic_covariance(CONSTRAINED_M));
        Self {
            source,
            target,
            kind: EdgeKind::Pair,
            cost,
            constrained: saturated.hessian * CONSTRAINED_M.powi(2),
            terms,
            inliers: 0,
            overlap: 0.0,
            passed_loop_checks: false,
        }
    }

    /// An edge that is only a relative pose and its information, with no residuals behind it.
    pub fn gaussian(
        source_and_target: [FrameId; 2],
        kind: EdgeKind,
        target_from_source: Pose,
        information: Matrix6<f64>,
    ) -> Self {
        let cost = Quadratic::prior(target_from_source, information);
        let terms = CostTerms {
            correspondences: Vec::new(),
            linearised: cost,
            variance_factor: 1.0,
            shared_covariance: Matrix6::zeros(),
        };
        Self { kind, ..Self::new(source_and_target, cost, terms) }
    }

    pub fn is_loop(&self) -> bool {
        self.kind == EdgeKind::Loop
    }

    pub fn cost(&self) -> &Quadratic {
        &self.cost
    }

    /// The measured pose.
    pub fn target_from_source(&self) -> &Pose {
        &self.cost.at
    }

    /// How far `target_from_source` is from the measured pose, along the constrained directions.
    pub fn residual_m(&self, target_from_source: &Pose) -> f64 {
        let error = log(&(target_from_source * self.cost.at.inverse()));
        error.dot(&(self.constrained * error)).max(0.0).sqrt()
    }
}
