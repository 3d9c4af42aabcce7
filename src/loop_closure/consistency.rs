//! The test that an accepted loop must still pass: the pose graph must be able to close it.

use crate::estimator::{Factor, FactorModel, PoseGraph};
use crate::map::{Edge, EdgeKind};
use crate::optim::displacement_m;
use std::sync::Arc;

const ITERATIONS: usize = 10;

/// Optimises `graph`, and takes edges out of it until the rest agree. Returns those edges.
pub(crate) fn optimise_and_find_false_edges(
    graph: &mut PoseGraph,
    model: &FactorModel,
) -> Vec<Arc<Edge>> {
    let mut false_factors = close_or_reject_loops(graph, model);
    false_factors.extend(reject_outliers(graph, model));
    graph.optimise_relinearised(model);
    false_factors.into_iter().map(|factor| factor.edge).collect()
}

/// Least squares spreads a false loop's error over sound edges, so new loops are judged by how far
/// they bend those. Drift explains only a share of each edge's motion.
fn close_or_reject_loops(graph: &mut PoseGraph, model: &FactorModel) -> Vec<Factor> {
    let limit_m = model.settings.max_misfit_m;
    let before = graph.clone();
    graph.optimise(ITERATIONS);
    let is_new_loop =
        |factor: &Factor| factor.edge.is_loop() && before.residual_m(factor) > limit_m;
    let (new_loops, others): (Vec<_>, Vec<_>) =
        before.factors.iter().cloned().partition(is_new_loop);
    let is_bent = |factor: &Factor| {
        let motion_m = displacement_m(factor.edge.target_from_source());
        let allowed_m = 0.25 * limit_m + model.settings.max_drift_share * motion_m;
        graph.residual_m(factor) - before.residual_m(factor) > allowed_m
    };
    if new_loops.is_empty() || !others.iter().any(is_bent) {
        return Vec::new();
    }
    *graph = PoseGraph { factors: others, ..before };
    graph.optimise(ITERATIONS);
    new_loops
}

/// Takes out the image pairs whose residual stays over the limit under a robust loss.
fn reject_outliers(graph: &mut PoseGraph, model: &FactorModel) -> Vec<Factor> {
    let limit_m = model.settings.max_misfit_m;
    if !graph.factors.iter().any(|factor| graph.residual_m(factor) > limit_m) {
        return Vec::new();
    }
    graph.optimise_robustly(ITERATIONS, model.kernel_scale_m());
    let is_outlier =
        |factor: &Factor| factor.edge.kind != EdgeKind::Chain && graph.residual_m(factor) > limit_m;
    let (outliers, inliers) = graph.factors.iter().cloned().partition(is_outlier);
    graph.factors = inliers;
    graph.optimise(ITERATIONS);
    outliers
}
