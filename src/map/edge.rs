//! A relative-pose constraint between two frames. `estimator::pair_factor` derives its cost.

use super::ids::FrameId;
use crate::geometry::{Pose, log};
use crate::optim::{Quadratic, isotropic_covariance, product};
use nalgebra::Matrix6;
use std::sync::Arc;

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
    /// The measurement as a Gaussian: the pair's own at first, and then the latest window's.
    cost: Quadratic,
    /// The metric of [`Self::residual_m`]. It counts metres along the directions that `cost`
    /// constrains, and is near zero along the rest.
    constrained: Matrix6<f64>,
    /// The verified matches on static things, as a keypoint of the source and one of the target.
    pub matches: Arc<[[u16; 2]]>,
    /// The point-to-plane and photometric cost of the pixels, if they were aligned.
    pub pixels: Option<Arc<Quadratic>>,
    /// How many of its matches are RANSAC inliers, and static.
    pub inliers: usize,
    /// The share of the still pixels that both frames saw.
    pub overlap: f64,
    /// The share of those that lay in the free space of the other frame, if dense verify ran.
    pub conflict: Option<f32>,
    /// Whether it passed the stricter tests that a loop needs.
    pub passed_loop_checks: bool,
}

impl Edge {
    /// An edge that is only a relative pose and its information, with no residuals behind it.
    pub fn gaussian(
        [source, target]: [FrameId; 2],
        kind: EdgeKind,
        target_from_source: Pose,
        information: Matrix6<f64>,
    ) -> Self {
        let cost = Quadratic::prior(target_from_source, information);
        let saturated = cost.inflated(&isotropic_covariance(CONSTRAINED_M));
        Self {
            source,
            target,
            kind,
            cost,
            constrained: saturated.hessian * CONSTRAINED_M.powi(2),
            matches: Arc::default(),
            pixels: None,
            inliers: 0,
            overlap: 0.0,
            conflict: None,
            passed_loop_checks: false,
        }
    }

    /// The same edge with another measurement.
    pub fn remeasured(&self, target_from_source: Pose, information: Matrix6<f64>) -> Self {
        let ends = [self.source, self.target];
        let Self { cost, constrained, .. } =
            Self::gaussian(ends, self.kind, target_from_source, information);
        Self { cost, constrained, ..self.clone() }
    }

    /// Whether it keeps residuals, from which it can be measured again.
    pub fn has_residuals(&self) -> bool {
        !self.matches.is_empty() || self.pixels.is_some()
    }

    /// The same edge without its residuals, which frees their memory.
    pub fn marginalised(&self) -> Self {
        Self { matches: Arc::default(), pixels: None, ..self.clone() }
    }

    /// Drops the matches with the keypoints of `frame` that have proved to be `moving`, if it is an end.
    /// The pixels go with them, since they saw the same thing.
    pub fn unmatch(self: &mut Arc<Self>, frame: FrameId, moving: &[bool]) {
        let Some(side) = [self.source, self.target].iter().position(|&end| end == frame) else {
            return;
        };
        let is_still = |ends: &&[u16; 2]| moving.get(usize::from(ends[side])) != Some(&true);
        let matches: Arc<[_]> = self.matches.iter().filter(is_still).copied().collect();
        if matches.len() < self.matches.len() {
            *self = Arc::new(Self { matches, pixels: None, ..(**self).clone() });
        }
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
        error.dot(&product(&self.constrained, &error)).max(0.0).sqrt()
    }
}
