//! Sparse Gauss-Newton over poses joined by edges. It runs on one thread, so that it repeats.

use super::edge::Edge;
use crate::geometry::{Pose, adjoint, exp};
use crate::optim::Quadratic;
use crate::vision::align;
use faer::linalg::solvers::Solve;
use faer::sparse::{SparseColMat, Triplet};
use nalgebra::{Matrix6, Vector6};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Holds still whatever direction nothing constrains. As a prior, it is worth 10 m.
const DAMPING: f64 = 0.01;
/// A step whose every component is under this, in metres and radians, ends a solve.
const SETTLED: f64 = 1e-4;

#[derive(Debug, Clone, Copy)]
pub(super) struct Node {
    pub world_from_camera: Pose,
    pub fixed: bool,
}

/// An edge between two nodes, by index.
#[derive(Debug, Clone)]
pub(super) struct Link {
    pub source: usize,
    pub target: usize,
    pub edge: Arc<Edge>,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Graph {
    pub nodes: Vec<Node>,
    pub links: Vec<Link>,
}

/// The derivatives of an edge's twist by those of its source's and its target's world poses.
pub(super) fn jacobians(target_from_source: &Pose) -> [Matrix6<f64>; 2] {
    [adjoint(target_from_source), -Matrix6::identity()]
}

impl Graph {
    fn target_from_source(&self, link: &Link) -> Pose {
        self.nodes[link.target]
            .world_from_camera
            .inv_mul(&self.nodes[link.source].world_from_camera)
    }

    pub fn misfit_m(&self, link: &Link) -> f64 {
        link.edge.misfit_m(&self.target_from_source(link))
    }

    /// Minimises each pair's own cost, which pulls from any distance, as closing a loop needs.
    pub fn settle(&mut self, iterations: usize) {
        self.minimise(iterations, |edge, pose| edge.own().about(pose));
    }

    /// As `settle`, but an edge that misfits by more than `scale_m` loses its say.
    pub fn settle_robustly(&mut self, iterations: usize, scale_m: f64) {
        self.minimise(iterations, |edge, pose| {
            edge.own().about(pose).weighted(1.0 / (1.0 + (edge.misfit_m(&pose) / scale_m).powi(2)))
        });
    }

    /// Minimises the robust cost of the residuals themselves, which must already be small.
    pub fn polish(&mut self, iterations: usize, model: &align::Model) {
        self.minimise(iterations, |edge, pose| edge.relinearised(model, pose));
    }

    fn minimise(&mut self, iterations: usize, cost: impl Fn(&Edge, Pose) -> Quadratic) {
        let free: Vec<usize> =
            (0..self.nodes.len()).filter(|&node| !self.nodes[node].fixed).collect();
        for _ in 0..iterations {
            // A failed factorisation leaves the poses as they are.
            let Some(steps) = self.steps(&free, &cost) else { return };
            for (&node, step) in free.iter().zip(&steps) {
                let pose = &mut self.nodes[node].world_from_camera;
                *pose *= exp(step);
                pose.rotation.renormalize();
            }
            if steps.iter().all(|step| step.amax() < SETTLED) {
                return;
            }
        }
    }

    fn steps(
        &self,
        free: &[usize],
        cost: &impl Fn(&Edge, Pose) -> Quadratic,
    ) -> Option<Vec<Vector6<f64>>> {
        free.first()?;
        // The lower triangle, by (column, row).
        let mut blocks: BTreeMap<_, _> =
            (0..free.len()).map(|i| ((i, i), Matrix6::identity() * DAMPING)).collect();
        let mut descent = faer::Mat::<f64>::zeros(6 * free.len(), 1);
        for link in &self.links {
            let pose = self.target_from_source(link);
            let Quadratic { hessian, gradient, .. } = cost(&link.edge, pose);
            let ends = [link.source, link.target].map(|node| free.binary_search(&node).ok());
            let ends = ends
                .into_iter()
                .zip(jacobians(&pose))
                .filter_map(|(end, jacobian)| Some((end?, jacobian)));
            for (row, by_row) in ends.clone() {
                for (axis, slope) in by_row.tr_mul(&gradient).iter().enumerate() {
                    descent[(6 * row + axis, 0)] -= slope;
                }
                for (column, by_column) in ends.clone().filter(|&(column, _)| column <= row) {
                    *blocks.entry((column, row)).or_default() +=
                        by_row.tr_mul(&hessian) * by_column;
                }
            }
        }
        let mut entries = Vec::with_capacity(36 * blocks.len());
        for (&(column, row), block) in &blocks {
            let cells =
                (0..36).map(|k| Triplet::new(6 * row + k % 6, 6 * column + k / 6, block[k]));
            entries.extend(cells.filter(|cell| cell.row >= cell.col));
        }
        let matrix = SparseColMat::<usize, f64>::try_new_from_triplets(
            descent.nrows(),
            descent.nrows(),
            &entries,
        )
        .ok()?;
        matrix.sp_cholesky(faer::Side::Lower).ok()?.solve_in_place(&mut descent);
        let steps = descent.col_as_slice(0);
        steps
            .iter()
            .all(|v| v.is_finite())
            .then(|| steps.chunks(6).map(Vector6::from_column_slice).collect())
    }
}
