//! Pose-graph optimisation.
//!
//! It minimises the sum over edges of their Gaussian cost at `world_from_target`^-1
//! `world_from_source`. A step updates a pose on the right: `world_from_camera * exp(step)`.

use crate::geometry::{Pose, adjoint, exp};
use crate::map::Edge;
use crate::optim::{
    Cholesky, LeastSquares, NormalEquations, cauchy_loss, cauchy_weight, displacement_m,
};
use nalgebra::{Matrix6, Vector6};
use std::cell::Cell;
use std::sync::Arc;

const ITERATIONS: usize = 10;
/// Under the robust loss, an edge that is this many standard deviations off has half its weight.
const ROBUST_SIGMAS: f64 = 20.0;
/// From so many poses on, factorising is most of an iteration. The Hessian depends only on the edges'
/// relative poses, so its factor then serves again until one of them has moved by this much.
const MANY_POSES: usize = 500;
const MAX_STALENESS_M: f64 = 0.02;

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

/// The place of each free node among the unknowns.
pub(crate) struct PoseSlots {
    slots: Vec<Option<usize>>,
    len: usize,
}

impl PoseSlots {
    pub fn new(nodes: &[Node]) -> Self {
        let mut next = 0..;
        let slots =
            nodes.iter().map(|node| if node.is_fixed { None } else { next.next() }).collect();
        Self { slots, len: next.start }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn of(&self, node: usize) -> Option<usize> {
        self.slots[node]
    }

    /// The slots of the free ones among a source and a target, with their [`jacobians`].
    pub fn jacobians(
        &self,
        ends: [usize; 2],
        target_from_source: &Pose,
    ) -> impl Iterator<Item = (usize, Matrix6<f64>)> + Clone + use<> {
        let both = ends.map(|node| self.of(node)).into_iter().zip(jacobians(target_from_source));
        both.filter_map(|(slot, jacobian)| Some((slot?, jacobian)))
    }

    /// The covariance of `target_from_source`, given the factorised information of the free nodes.
    pub fn relative_covariance(
        &self,
        information: &Cholesky,
        ends: [usize; 2],
        target_from_source: &Pose,
    ) -> Option<Matrix6<f64>> {
        let mut right = vec![Matrix6::zeros(); self.len];
        for (slot, jacobian) in self.jacobians(ends, target_from_source) {
            right[slot] = jacobian.transpose();
        }
        information.covariance(right)
    }

    /// The nodes after one step for each free one.
    pub fn stepped(&self, nodes: &[Node], steps: impl Iterator<Item = Vector6<f64>>) -> Vec<Node> {
        let mut nodes = nodes.to_vec();
        for (node, step) in nodes.iter_mut().filter(|node| !node.is_fixed).zip(steps) {
            node.world_from_camera *= exp(&step);
            node.world_from_camera.rotation.renormalize();
        }
        nodes
    }
}

impl Factor {
    pub fn target_from_source(&self, nodes: &[Node]) -> Pose {
        nodes[self.target].world_from_camera.inv_mul(&nodes[self.source].world_from_camera)
    }
}

impl PoseGraph {
    pub fn residual_m(&self, factor: &Factor) -> f64 {
        factor.edge.residual_m(&factor.target_from_source(&self.nodes))
    }

    /// Minimises the edges' quadratic costs. These pull from any distance, as closing a loop needs.
    pub fn optimise(&mut self) {
        self.minimise(None);
    }

    /// As [`Self::optimise`], with each edge under a Cauchy loss.
    pub fn optimise_robustly(&mut self) {
        self.minimise(Some(ROBUST_SIGMAS * ROBUST_SIGMAS));
    }

    fn minimise(&mut self, squared_scale: Option<f64>) {
        let slots = PoseSlots::new(&self.nodes);
        Objective { factors: &self.factors, slots, squared_scale, factorised: Cell::default() }
            .minimise(&mut self.nodes, ITERATIONS);
    }
}

struct Objective<'a> {
    factors: &'a [Factor],
    slots: PoseSlots,
    /// The square of the Cauchy scale, if the loss is robust.
    squared_scale: Option<f64>,
    /// An earlier undamped factor, and the nodes about which it was formed.
    factorised: Cell<Option<(Cholesky, Vec<Node>)>>,
}

impl Objective<'_> {
    fn has_moved(&self, from: &[Node], to: &[Node]) -> bool {
        self.factors.iter().any(|factor| {
            let [from, to] = [from, to].map(|nodes| factor.target_from_source(nodes));
            displacement_m(&from.inv_mul(&to)) > MAX_STALENESS_M
        })
    }
}

impl LeastSquares for Objective<'_> {
    type State = Vec<Node>;
    type Equations = NormalEquations;

    fn cost(&self, nodes: &Vec<Node>) -> f64 {
        let cost = |factor: &Factor| {
            let cost = factor.edge.cost().value(&factor.target_from_source(nodes));
            self.squared_scale.map_or(cost, |scale| cauchy_loss(2.0 * cost, scale))
        };
        self.factors.iter().map(cost).sum()
    }

    fn linearise(&self, nodes: &Vec<Node>) -> NormalEquations {
        let mut equations = NormalEquations::new(self.slots.len());
        for factor in self.factors {
            let (cost, pose) = (factor.edge.cost(), factor.target_from_source(nodes));
            let weight = self
                .squared_scale
                .map_or(1.0, |scale| cauchy_weight(2.0 * cost.value(&pose), scale));
            let jacobians = self.slots.jacobians([factor.source, factor.target], &pose);
            equations.add(&cost.about(pose).weighted(weight), jacobians);
        }
        equations
    }

    fn step(
        &self,
        nodes: &Vec<Node>,
        equations: &NormalEquations,
        damping: f64,
    ) -> Option<Vec<Node>> {
        let may_last = damping == 0.0 && self.squared_scale.is_none() && nodes.len() >= MANY_POSES;
        let earlier =
            self.factorised.take().filter(|(_, at)| may_last && !self.has_moved(at, nodes));
        let factorised =
            earlier.or_else(|| Some((equations.factorise(damping)?, nodes.clone())))?;
        let negated_steps = factorised.0.solve(equations.gradient.clone())?;
        self.factorised.set(may_last.then_some(factorised));
        Some(self.slots.stepped(nodes, negated_steps.into_iter().map(|step| -step)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::geometry::log;
    use crate::map::EdgeKind;
    use crate::optim::isotropic_information;
    use proptest::array::{uniform2, uniform6};
    use proptest::prelude::*;

    #[test]
    fn a_large_ring_closes_from_near_and_from_far() {
        let count = 2 * MANY_POSES;
        let step =
            exp(&Vector6::new(0.1, 0.0, 0.0, 0.0, 0.0, std::f64::consts::TAU / count as f64));
        let factor = |source: usize| {
            let (ends, information) =
                ([source, (source + count - 1) % count], isotropic_information(1e-3));
            let edge = Arc::new(Edge::gaussian(ends, EdgeKind::Pair, step, information));
            Factor { source, target: ends[1], edge }
        };
        for drift in [1e-6, 1e-4] {
            let drifted = step * exp(&Vector6::repeat(drift));
            let poses = std::iter::successors(Some(Pose::identity()), |pose| Some(pose * drifted));
            let node = |(at, world_from_camera)| Node { world_from_camera, is_fixed: at == 0 };
            let nodes = (0..count).zip(poses).map(node).collect();
            let mut graph = PoseGraph { nodes, factors: (0..count).map(factor).collect() };
            graph.optimise();
            let worst_m = graph.factors.iter().map(|own| graph.residual_m(own)).fold(0.0, f64::max);
            assert!(worst_m < 1e-5, "{worst_m} m after a drift of {drift}");
        }
    }

    proptest! {
        #![proptest_config(crate::util::properties::seeded(256))]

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
