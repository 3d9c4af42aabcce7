//! Pose-graph optimisation by Gauss-Newton.
//!
//! It minimises the sum over edges of E(`world_from_target`^-1 `world_from_source`), where E is the
//! cost of `pair_factor`. A step updates a pose on the right: `world_from_camera * exp(step)`.

use super::pair_factor::FactorModel;
use crate::geometry::{Pose, adjoint, exp};
use crate::map::Edge;
use crate::optim::{NormalEquations, Quadratic, cauchy_weight};
use nalgebra::{Matrix6, Vector6};
use std::sync::Arc;

/// This holds still the directions that nothing constrains. It equals a prior of 10 m.
const DAMPING: f64 = 0.01;
/// A solve has converged when no component of a step exceeds this, in metres or radians.
const CONVERGED_STEP: f64 = 1e-4;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Node {
    pub world_from_camera: Pose,
    pub is_fixed: bool,
}

/// An edge, and the indices of the nodes at its ends.
#[derive(Debug, Clone)]
pub(crate) struct Factor {
    pub source: usize,
    pub target: usize,
    pub edge: Arc<Edge>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct PoseGraph {
    pub nodes: Vec<Node>,
    pub factors: Vec<Factor>,
}

/// The Jacobians of an edge's twist by the steps of its source and of its target.
fn jacobians(target_from_source: &Pose) -> [Matrix6<f64>; 2] {
    [adjoint(target_from_source), -Matrix6::identity()]
}

impl PoseGraph {
    pub fn residual_m(&self, factor: &Factor) -> f64 {
        factor.edge.residual_m(&self.target_from_source(factor))
    }

    /// Minimises the edges' quadratic costs. These pull from any distance, as closing a loop needs.
    pub fn optimise(&mut self, iterations: usize) {
        self.minimise(iterations, |edge, pose| edge.cost().about(pose));
    }

    /// As [`Self::optimise`], with each edge under a Cauchy loss.
    pub fn optimise_robustly(&mut self, iterations: usize, kernel_scale_m: f64) {
        self.minimise(iterations, |edge, pose| {
            let weight = cauchy_weight(edge.residual_m(&pose), kernel_scale_m);
            edge.cost().about(pose).weighted(weight)
        });
    }

    /// Minimises the robust cost of the matches themselves. The poses must already be close.
    pub fn optimise_relinearised(&mut self, model: &FactorModel) {
        self.minimise(model.settings.polish_iterations, |edge, pose| model.relinearise(edge, pose));
    }

    fn target_from_source(&self, factor: &Factor) -> Pose {
        let world_from_target = &self.nodes[factor.target].world_from_camera;
        world_from_target.inv_mul(&self.nodes[factor.source].world_from_camera)
    }

    fn minimise(&mut self, iterations: usize, cost: impl Fn(&Edge, Pose) -> Quadratic) {
        let free: Vec<usize> =
            (0..self.nodes.len()).filter(|&node| !self.nodes[node].is_fixed).collect();
        if free.is_empty() {
            return;
        }
        for _ in 0..iterations {
            // A failed factorisation leaves the poses as they are.
            let Some(steps) = self.steps(&free, &cost) else { return };
            for (&node, step) in free.iter().zip(&steps) {
                let pose = &mut self.nodes[node].world_from_camera;
                *pose *= exp(step);
                pose.rotation.renormalize();
            }
            if steps.iter().all(|step| step.amax() < CONVERGED_STEP) {
                return;
            }
        }
    }

    fn steps(
        &self,
        free: &[usize],
        cost: &impl Fn(&Edge, Pose) -> Quadratic,
    ) -> Option<Vec<Vector6<f64>>> {
        let mut equations = NormalEquations::new(free.len(), DAMPING);
        for factor in &self.factors {
            let pose = self.target_from_source(factor);
            let ends = [factor.source, factor.target].map(|node| free.binary_search(&node).ok());
            let ends = ends.into_iter().zip(jacobians(&pose));
            let free_ends = ends.filter_map(|(end, jacobian)| Some((end?, jacobian)));
            equations.add(&cost(&factor.edge, pose), free_ends);
        }
        equations.solve()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::geometry::log;
    use proptest::array::{uniform2, uniform6};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(0),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn the_jacobians_match_finite_differences(twists in uniform2(uniform6(-1.5..1.5))) {
            let ends = twists.map(|twist| exp(&Vector6::from(twist)));
            let pose = ends[1].inv_mul(&ends[0]);
            for (end, jacobian) in jacobians(&pose).iter().enumerate() {
                for axis in 0..6 {
                    let mut moved = ends;
                    moved[end] *= exp(&Vector6::ith(axis, 1e-7));
                    let numeric = log(&(moved[1].inv_mul(&moved[0]) * pose.inverse())) / 1e-7;
                    let error = (numeric - jacobian.column(axis)).amax();
                    prop_assert!(error < 1e-5, "end {end}, axis {axis}");
                }
            }
        }
    }
}
