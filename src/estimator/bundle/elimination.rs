//! The normal equations of a bundle, and the Schur complements that take out landmarks and poses.

use super::track::{Cameras, Measurement, Row};
use crate::estimator::pose_graph::PoseSlots;
use crate::estimator::projection::by_twist;
use crate::estimator::self_calibration::ModelCost;
use crate::geometry::{PARAMETERS, Pose, SHARED_PARAMETERS};
use crate::optim::{Cholesky, NormalEquations};
use nalgebra::{DMatrix, DVector, Matrix3, Matrix6, Matrix6x3, SMatrix, SVector, Vector3, Vector6};

type ByParameters = SMatrix<f64, 6, PARAMETERS>;

/// The normal equations in the poses and the model, with the landmarks eliminated.
pub(in crate::estimator) struct Equations {
    pub poses: NormalEquations,
    coupling: Vec<ByParameters>,
    /// Only its lower triangle is filled.
    hessian: Box<SMatrix<f64, PARAMETERS, PARAMETERS>>,
    gradient: SVector<f64, PARAMETERS>,
    /// The model's difference from the stated one, where they were formed.
    difference: DVector<f64>,
}

/// Those equations with the poses eliminated too.
pub(in crate::estimator) struct Reduced {
    poses: Cholesky,
    /// How each pose's best value falls as the model's parameters rise.
    pub sensitivities: Vec<ByParameters>,
    /// Each pose's step, negated, if the model stays.
    pub negated_steps: Vec<Vector6<f64>>,
    pub evidence: ModelCost,
}

impl Equations {
    pub fn new(poses: usize, difference: DVector<f64>) -> Self {
        Self {
            poses: NormalEquations::new(poses),
            coupling: vec![ByParameters::zeros(); poses],
            hessian: Box::new(SMatrix::zeros()),
            gradient: SVector::zeros(),
            difference,
        }
    }

    /// The sum with those of other landmarks, which were formed about the same state.
    pub(super) fn plus(mut self, other: Self) -> Self {
        self.poses.add_all(&other.poses);
        self.coupling.iter_mut().zip(&other.coupling).for_each(|(own, other)| *own += other);
        *self.hessian += &*other.hessian;
        self.gradient += other.gradient;
        self
    }

    /// Adds one landmark's observations, and eliminates the landmark.
    pub(super) fn eliminate(
        &mut self,
        slots: &PoseSlots,
        cameras: &Cameras<'_>,
        rows: &[(&Measurement, Row)],
        (covariance, gradient): (Matrix3<f64>, Vector3<f64>),
    ) {
        // How the landmark is coupled with each free pose, and with each parameter that it touches.
        let mut with_poses = Vec::<(usize, Matrix6x3<f64>)>::with_capacity(rows.len());
        let mut with_model = [Vector3::zeros(); PARAMETERS];
        let mut touched: Vec<usize> = (0..SHARED_PARAMETERS).collect();
        for (own, row) in rows {
            let slot = slots.of(own.at.node);
            let by_pose = by_twist(&row.by_point, &row.point).transpose();
            if let Some(slot) = slot {
                *self.poses.block(slot, slot) += by_pose * by_pose.transpose();
                self.poses.gradient[slot] += by_pose * row.residual;
                with_poses.push((slot, by_pose * row.by_world_point));
            }
            let projector = &cameras.projectors[own.at.node];
            let Some(by_model) = projector.by_model(&own.prepared, &row.point) else { continue };
            let columns: [_; SHARED_PARAMETERS + 4] = std::array::from_fn(|index| {
                match index.checked_sub(SHARED_PARAMETERS).map(|node| by_model.bias[node]) {
                    None => (index, by_model.shared.column(index).component_mul(&row.scales)),
                    Some((node, weight)) => (node, Vector3::z() * (weight * row.scales.z)),
                }
            });
            for (index, (parameter, column)) in columns.iter().enumerate() {
                for (other, other_column) in &columns[index..] {
                    self.hessian[(*other, *parameter)] += column.dot(other_column);
                }
                self.gradient[*parameter] += column.dot(&row.residual);
                with_model[*parameter] += row.by_world_point.tr_mul(column);
                if let Some(slot) = slot {
                    let mut coupling = self.coupling[slot].column_mut(*parameter);
                    coupling += by_pose * column;
                }
            }
            touched.extend(by_model.bias.map(|(node, _)| node));
        }
        touched.sort_unstable();
        touched.dedup();

        for (index, (slot, coupled)) in with_poses.iter().enumerate() {
            let through = coupled * covariance;
            self.poses.gradient[*slot] -= through * gradient;
            for (other, other_coupled) in &with_poses[..=index] {
                *self.poses.block(*slot, *other) -= through * other_coupled.transpose();
            }
            for &parameter in &touched {
                let mut coupling = self.coupling[*slot].column_mut(parameter);
                coupling -= through * with_model[parameter];
            }
        }
        for (index, &parameter) in touched.iter().enumerate() {
            let through = covariance * with_model[parameter];
            self.gradient[parameter] -= through.dot(&gradient);
            for &other in &touched[index..] {
                self.hessian[(other, parameter)] -= through.dot(&with_model[other]);
            }
        }
    }

    pub fn reduce(&self, damping: f64) -> Option<Reduced> {
        let poses = self.poses.factorise(damping)?;
        let sensitivities = poses.solve(self.coupling.clone())?;
        let negated_steps = poses.solve(self.poses.gradient.clone())?;
        let stacked = |blocks: &[ByParameters]| {
            DMatrix::from_fn(6 * blocks.len(), PARAMETERS, |row, at| blocks[row / 6][(row % 6, at)])
        };
        let coupling = stacked(&self.coupling);
        let all_uphill = DVector::from_iterator(
            6 * negated_steps.len(),
            negated_steps.iter().flatten().copied(),
        );
        let mut hessian =
            DMatrix::from_column_slice(PARAMETERS, PARAMETERS, self.hessian.as_slice());
        hessian.fill_upper_triangle_with_lower_triangle();
        hessian.set_diagonal(&(hessian.diagonal() * (1.0 + damping)));
        hessian -= coupling.tr_mul(&stacked(&sensitivities));
        let gradient = DVector::from_column_slice(self.gradient.as_slice())
            - coupling.tr_mul(&all_uphill)
            - &hessian * &self.difference;
        Some(Reduced {
            poses,
            sensitivities,
            negated_steps,
            evidence: ModelCost { hessian, gradient },
        })
    }
}

impl Reduced {
    /// The covariance of `target_from_source` between two nodes, with what follows from the
    /// covariance `of_model`.
    pub fn covariance(
        &self,
        slots: &PoseSlots,
        of_model: &DMatrix<f64>,
        ends: [usize; 2],
        target_from_source: &Pose,
    ) -> Option<Matrix6<f64>> {
        let jacobians = slots.jacobians(ends, target_from_source);
        let by_model: ByParameters =
            jacobians.map(|(slot, jacobian)| jacobian * self.sensitivities[slot]).sum();
        let of_model = of_model.fixed_view::<PARAMETERS, PARAMETERS>(0, 0);
        let own = slots.relative_covariance(&self.poses, ends, target_from_source)?;
        Some(own + by_model * of_model * by_model.transpose())
    }
}
