//! The normal equations of a bundle, and the Schur complements that take out landmarks and poses.

use super::track::{Cameras, Measurement, Row};
use crate::estimator::pose_graph::PoseSlots;
use crate::estimator::projection::{ByModel, SEEN_BY_COLOUR, by_twist};
use crate::estimator::self_calibration::{ModelCost, ModelCovariance};
use crate::geometry::{PARAMETERS, Pose, SHARED_PARAMETERS};
use crate::optim::{Cholesky, NormalEquations, add_pose_product, add_product, add_scaled, product};
use crate::util::on_simd;
use fearless_simd::Simd;
use nalgebra::{DMatrix, DVector, Matrix3, Matrix6, Matrix6x3, SMatrix, SVector, Vector3, Vector6};
use std::cell::OnceCell;

type ByParameters = SMatrix<f64, 6, PARAMETERS>;

/// The normal equations in the poses and the model, with the landmarks eliminated.
pub(in crate::estimator) struct Equations {
    pub poses: NormalEquations,
    coupling: Vec<ByParameters>,
    /// Only its upper triangle counts.
    hessian: Box<SMatrix<f64, PARAMETERS, PARAMETERS>>,
    gradient: SVector<f64, PARAMETERS>,
    /// The model's difference from the stated one, where they were formed.
    difference: DVector<f64>,
    undamped: OnceCell<Option<Reduced>>,
}

/// How one landmark is coupled with the model.
struct ModelCoupling {
    /// For each axis of the landmark.
    rows: [[f64; PARAMETERS]; 3],
    is_touched: [bool; PARAMETERS],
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
            undamped: OnceCell::new(),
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
        let mut with_poses = Vec::<(usize, Matrix6x3<f64>)>::with_capacity(rows.len());
        let mut with_model =
            ModelCoupling { rows: [[0.0; PARAMETERS]; 3], is_touched: [false; PARAMETERS] };
        for (own, row) in rows {
            let slot = slots.of(own.at.node);
            let jacobian = by_twist(&row.by_point, &row.point);
            let by_pose = jacobian.transpose();
            if let Some(slot) = slot {
                let own = self.poses.block(slot, slot);
                on_simd!(simd => add_pose_product(simd, own, &by_pose, &jacobian));
                add_product(&mut self.poses.gradient[slot], &by_pose, &row.residual);
                with_poses.push((slot, product(&by_pose, &row.by_world_point)));
            }
            let projector = &cameras.projectors[own.at.node];
            if let Some(by_model) = projector.by_model(&own.prepared, &row.point) {
                self.add_model(row, &by_model, slot.map(|slot| (slot, &by_pose)), &mut with_model);
            }
        }

        on_simd!(simd => self.subtract(simd, &with_poses, &with_model, covariance, gradient));
    }

    /// Takes the Schur complement of a landmark with this covariance and gradient.
    #[inline(always)]
    fn subtract<S: Simd>(
        &mut self,
        simd: S,
        with_poses: &[(usize, Matrix6x3<f64>)],
        with_model: &ModelCoupling,
        covariance: Matrix3<f64>,
        gradient: Vector3<f64>,
    ) {
        let negated = -covariance;
        for (index, (slot, coupled)) in with_poses.iter().enumerate() {
            add_product(&mut self.poses.gradient[*slot], coupled, &product(&negated, &gradient));
            let through = product(&negated, &coupled.transpose());
            for (later, later_coupled) in &with_poses[index..] {
                add_pose_product(simd, self.poses.block(*later, *slot), later_coupled, &through);
            }
        }
        let [x, y, z] = &with_model.rows;
        for at in (0..PARAMETERS).filter(|&at| with_model.is_touched[at]) {
            let through = product(&negated, &Vector3::new(x[at], y[at], z[at]));
            let [along_x, along_y, along_z] = through.data.0[0];
            self.gradient[at] += through.dot(&gradient);
            for (other, sum) in self.hessian.data.0[at][..at + 1].iter_mut().enumerate() {
                *sum += along_x * x[other] + along_y * y[other] + along_z * z[other];
            }
            for (slot, coupled) in with_poses {
                let mut change = Vector6::zeros();
                add_pose_product(simd, &mut change, coupled, &through);
                add_scaled(&mut self.coupling[*slot].data.0[at], 1.0, &change.data.0[0]);
            }
        }
    }

    /// Adds what one observation says of the model. Most parameters enter only its depth row.
    #[inline]
    fn add_model(
        &mut self,
        row: &Row,
        by_model: &ByModel,
        pose: Option<(usize, &Matrix6x3<f64>)>,
        with_model: &mut ModelCoupling,
    ) {
        let mut add = |axis: usize,
                       at: usize,
                       derivative: f64,
                       shared: &[f64; SHARED_PARAMETERS]| {
            let column = self.hessian.data.0[at].first_chunk_mut();
            add_scaled(column.expect("the shared parameters come first"), derivative, shared);
            self.gradient[at] += derivative * row.residual[axis];
            for (along, coupled) in with_model.rows.iter_mut().enumerate() {
                coupled[at] += derivative * row.by_world_point.data.0[along][axis];
            }
            with_model.is_touched[at] = true;
            if let Some((slot, by_pose)) = pose {
                add_scaled(&mut self.coupling[slot].data.0[at], derivative, &by_pose.data.0[axis]);
            }
        };
        let shared = |axis: usize| {
            std::array::from_fn(|at| by_model.shared.data.0[at][axis] * row.scales[axis])
        };
        for axis in 0..2 {
            let shared = shared(axis);
            SEEN_BY_COLOUR.iter().for_each(|&at| add(axis, at, shared[at], &shared));
        }
        let (shared, bias) = (shared(2), by_model.bias.map(|(at, own)| (at, own * row.scales.z)));
        (0..SHARED_PARAMETERS).for_each(|at| add(2, at, shared[at], &shared));
        bias.iter().for_each(|&(at, derivative)| add(2, at, derivative, &shared));
        for (at, derivative) in bias {
            bias.iter().for_each(|own| self.hessian.data.0[at][own.0] += derivative * own.1);
        }
    }

    /// [`Self::reduce`] without damping, which is done only once.
    pub fn undamped(&self) -> Option<&Reduced> {
        self.undamped.get_or_init(|| self.reduce(0.0)).as_ref()
    }

    pub fn into_undamped(mut self) -> Option<Reduced> {
        self.undamped.take().unwrap_or_else(|| self.reduce(0.0))
    }

    pub fn reduce(&self, damping: f64) -> Option<Reduced> {
        let poses = self.poses.factorise(damping)?;
        let sensitivities = poses.solve(self.coupling.clone())?;
        let negated_steps = poses.solve(self.poses.gradient.clone())?;
        let (mut hessian, mut gradient) = (self.hessian.clone(), self.gradient);
        hessian.fill_lower_triangle_with_upper_triangle();
        (0..PARAMETERS).for_each(|at| hessian[(at, at)] *= 1.0 + damping);
        for (slot, coupling) in self.coupling.iter().enumerate() {
            let negated = -coupling.transpose();
            on_simd!(_simd => add_product(&mut hessian, &negated, &sensitivities[slot]));
            add_product(&mut gradient, &negated, &negated_steps[slot]);
        }
        let hessian = DMatrix::from_column_slice(PARAMETERS, PARAMETERS, hessian.as_slice());
        let gradient =
            DVector::from_column_slice(gradient.as_slice()) - &hessian * &self.difference;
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
        of_model: &ModelCovariance,
        ends: [usize; 2],
        target_from_source: &Pose,
    ) -> Option<Matrix6<f64>> {
        let jacobians = slots.jacobians(ends, target_from_source);
        let by_model: ByParameters =
            jacobians.map(|(slot, jacobian)| product(&jacobian, &self.sensitivities[slot])).sum();
        let own = slots.relative_covariance(&self.poses, ends, target_from_source)?;
        Some(own + product(&product(&by_model, of_model), &by_model.transpose()))
    }
}
