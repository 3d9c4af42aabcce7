//! The cost of an edge, as a function of its relative pose T = `target_from_source`.
//!
//! ```text
//! E(T) = (sparse(T) + dense(T) + prior(T)) / s     with information H, which becomes
//! H'   = (I + H S)^-1 H
//! ```
//!
//! - `sparse` is the Cauchy loss of the matches' reprojection and depth errors. The matches are
//!   kept, so it can be relinearised.
//! - `dense` is the point-to-plane ICP and photometric cost of the pixels. It is kept as a quadratic
//!   about the pair's own best pose, so the back end needs no image.
//! - `prior` holds T near that pose along directions that nothing constrains.
//! - `s` is the variance factor: the residuals' variance over the one that the noise model expects.
//! - S is the covariance of the error that all residuals share, which no number of them averages out.

use crate::geometry::Pose;
use crate::map::{CostTerms, Edge, FrameId, Map, MapSettings};
use crate::optim::{Quadratic, displacement_m, isotropic_covariance, isotropic_information};
use crate::vision::align::{self, Alignment, Correspondence};

/// The standard deviation of the prior. Without it, the noise between two views of one plane would
/// be explained by sliding metres along the plane.
const PRIOR_SIGMA_M: f64 = 0.05;

/// What is known of an image pair beyond its residuals.
#[derive(Debug, Clone, Copy)]
pub(crate) struct PairConditions {
    /// The time between its frames.
    pub gap_s: f64,
    /// The share of the view that has been moving lately.
    pub dynamic_ratio: f64,
    /// Whether dense verify passed with the stricter limits of a loop.
    pub passes_loop_verify: bool,
    /// The share of the still pixels that both frames saw.
    pub overlap: f64,
}

/// The information that noisy normals fake is only estimated, so this multiple of it is subtracted.
const SPURIOUS_MARGIN: f64 = 2.0;

/// The settings and the sensor model that turn residuals into costs.
#[derive(Clone, Copy)]
pub(crate) struct FactorModel {
    pub settings: MapSettings,
    pub align: align::Model,
}

impl FactorModel {
    /// The edge of a refined image pair.
    pub fn pair_edge(
        &self,
        source_and_target: [FrameId; 2],
        correspondences: Vec<Correspondence>,
        alignment: &Alignment,
        conditions: PairConditions,
    ) -> Edge {
        let settings = &self.settings;
        let pose = alignment.target_from_source();
        let variance_factor = alignment.variance_factor();
        // Something that escaped the mask misleads most the pairs that are close in time.
        let fading = (-conditions.gap_s / settings.crowd_error_s).exp();
        let dynamic_sigma_m = settings.crowd_error_m * conditions.dynamic_ratio * fading;
        let shared_covariance =
            isotropic_covariance(self.shared_sigma_m(variance_factor, &pose) + dynamic_sigma_m);

        let prior = Quadratic::prior(pose, isotropic_information(PRIOR_SIGMA_M) * variance_factor);
        let dense = alignment
            .dense()
            .without_information(SPURIOUS_MARGIN * alignment.spurious_information());
        let linearised = prior + dense;
        let cost = (linearised + alignment.sparse()).weighted(1.0 / variance_factor);

        let terms = CostTerms { correspondences, linearised, variance_factor, shared_covariance };
        let mut edge = Edge::new(source_and_target, cost.inflated(&shared_covariance), terms);
        edge.inliers = alignment.inliers();
        edge.overlap = conditions.overlap;
        edge.passed_loop_checks =
            conditions.passes_loop_verify && edge.inliers >= settings.min_loop_inliers;
        edge
    }

    /// The standard deviation of the error that all residuals of a pair share. That error also
    /// enlarges the residuals, so it is scaled by their variance factor.
    pub fn shared_sigma_m(&self, variance_factor: f64, target_from_source: &Pose) -> f64 {
        let MapSettings { pair_error_m, pair_error_share, .. } = self.settings;
        variance_factor * (pair_error_m + pair_error_share * displacement_m(target_from_source))
    }

    /// The residual at which an edge has half its weight under the Cauchy loss.
    pub fn kernel_scale_m(&self) -> f64 {
        0.5 * self.settings.max_misfit_m
    }

    /// The edge's cost about `target_from_source`, with new robust weights for its matches.
    pub fn relinearise(&self, edge: &Edge, target_from_source: Pose) -> Quadratic {
        let CostTerms { correspondences, linearised, variance_factor, shared_covariance } =
            &edge.terms;
        let (sparse, _) = align::linearise(&self.align, correspondences, target_from_source);
        (sparse + *linearised).weighted(1.0 / variance_factor).inflated(shared_covariance)
    }

    /// The edge as a mean and an information, with its matches weighted as the optimiser would at
    /// `target_from_source`.
    pub fn as_gaussian(&self, edge: &Edge, target_from_source: Option<Pose>) -> Quadratic {
        let is_relinearised = self.settings.solver && self.settings.polish_iterations > 0;
        match target_from_source {
            Some(pose) if is_relinearised => self.relinearise(edge, pose).centred(),
            _ => edge.cost().centred(),
        }
    }

    /// [`Self::as_gaussian`] at the poses that `map` has now.
    pub fn as_gaussian_in(&self, map: &Map, edge: &Edge) -> Quadratic {
        let pose = map.pose(edge.source).and_then(|source| map.pose(edge.target)?.between(&source));
        self.as_gaussian(edge, pose)
    }

    /// The edge with its matches marginalised out, which frees their memory.
    pub fn marginalise(&self, map: &Map, edge: &Edge) -> Edge {
        let cost = self.as_gaussian_in(map, edge);
        let mut reduced =
            Edge::gaussian([edge.source, edge.target], edge.kind, cost.at, cost.hessian);
        reduced.overlap = edge.overlap;
        reduced
    }
}
