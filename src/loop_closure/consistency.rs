//! The test that an accepted loop must still pass: the map must be able to have drifted that far.
//!
//! Each open loop is tested alone. Its error is held against the covariance that the graph gives its
//! two ends without it, with every edge allowed its drift. The loop that fits best is closed first,
//! and the others are tested again against the graph that has it.

use crate::estimator::{Factor, PoseGraph, PoseSlots, drift_sigma_m};
use crate::geometry::log;
use crate::map::{Edge, EdgeKind, MapSettings};
use crate::optim::{NormalEquations, Quadratic, isotropic_covariance};
use crate::util::sort_by_value;
use std::sync::Arc;

/// One true loop in a thousand has a larger chi-squared, with six degrees of freedom.
const MAX_CHI_SQUARED: f64 = 22.5;
/// A keyframe's edges all drift together, so the graph overstates what they say by about this factor.
const SHARED_DRIFT: f64 = 4.0;
/// Each test is a solve of the whole graph, and closing one loop closes most others. So only this many
/// of the strongest are tested at a time.
const TESTED_AT_ONCE: usize = 8;

/// Optimises `graph`, and takes edges out of it until the rest agree. Returns those edges.
pub(crate) fn optimise_and_find_false_edges(
    graph: &mut PoseGraph,
    settings: &MapSettings,
) -> Vec<Arc<Edge>> {
    let mut false_factors = close_or_reject_loops(graph, settings.max_misfit_m);
    false_factors.extend(reject_outliers(graph, settings.max_misfit_m));
    false_factors.into_iter().map(|factor| factor.edge).collect()
}

fn close_or_reject_loops(graph: &mut PoseGraph, limit_m: f64) -> Vec<Factor> {
    let is_open = |factor: &Factor| factor.edge.is_loop() && graph.residual_m(factor) > limit_m;
    let (mut open, others): (Vec<_>, _) = graph.factors.iter().cloned().partition(is_open);
    graph.factors = others;
    sort_by_value(&mut open, |factor| -(factor.edge.inliers as f64));
    let mut rejected = Vec::new();
    let mut is_optimal = false;
    while !open.is_empty() {
        let tested = open.len().min(TESTED_AT_ONCE);
        let Some(best) = most_plausible(graph, &open[..tested]) else {
            rejected.extend(open.drain(..tested));
            continue;
        };
        graph.factors.push(open.remove(best));
        graph.optimise();
        let agreeing: Vec<_> =
            open.extract_if(.., |own| graph.residual_m(own) <= limit_m).collect();
        is_optimal = agreeing.is_empty();
        graph.factors.extend(agreeing);
    }
    if !is_optimal {
        graph.optimise();
    }
    rejected
}

/// The index of the `open` loop that `graph` explains best, if it explains any.
fn most_plausible(graph: &PoseGraph, open: &[Factor]) -> Option<usize> {
    let slots = PoseSlots::new(&graph.nodes);
    let mut equations = NormalEquations::new(slots.len());
    for factor in &graph.factors {
        let pose = factor.target_from_source(&graph.nodes);
        equations
            .add(&with_drift(&factor.edge), slots.jacobians([factor.source, factor.target], &pose));
    }
    let information = equations.factorise(0.0)?;
    let chi_squared = |factor: &Factor| {
        let pose = factor.target_from_source(&graph.nodes);
        let drift =
            slots.relative_covariance(&information, [factor.source, factor.target], &pose)?;
        let error = log(&(pose * factor.edge.target_from_source().inverse()));
        let information = with_drift(&factor.edge).inflated(&(drift * SHARED_DRIFT)).hessian;
        Some(error.dot(&(information * error))).filter(|&value| value <= MAX_CHI_SQUARED)
    };
    let plausible =
        open.iter().enumerate().filter_map(|(index, own)| Some((index, chi_squared(own)?)));
    plausible.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(index, _)| index)
}

fn with_drift(edge: &Edge) -> Quadratic {
    edge.cost().inflated(&isotropic_covariance(drift_sigma_m(edge.target_from_source())))
}

/// Takes out the image pairs whose residual stays over the limit under a robust loss.
fn reject_outliers(graph: &mut PoseGraph, limit_m: f64) -> Vec<Factor> {
    if !graph.factors.iter().any(|factor| graph.residual_m(factor) > limit_m) {
        return Vec::new();
    }
    graph.optimise_robustly();
    let is_outlier =
        |factor: &Factor| factor.edge.kind != EdgeKind::Chain && graph.residual_m(factor) > limit_m;
    let (outliers, inliers) = graph.factors.iter().cloned().partition(is_outlier);
    graph.factors = inliers;
    graph.optimise();
    outliers
}
