//! The least-squares rigid transform between paired points (Kabsch 1976).

use super::Pose;
use nalgebra::{Matrix3, Rotation3, UnitQuaternion, Vector3};

#[derive(Debug, Clone)]
pub(crate) struct RigidFit {
    pub target_from_source: Pose,
    /// Of the cross-covariance, falling. A small second one leaves a turn undetermined.
    pub singular_values: Vector3<f64>,
}

impl RigidFit {
    /// Fits `(source, target, weight)` triples. `None` without weight, or if a value is not finite.
    pub fn new(
        pairs: impl Iterator<Item = (Vector3<f64>, Vector3<f64>, f64)> + Clone,
    ) -> Option<Self> {
        let (mut source_mean, mut target_mean, mut total) =
            (Vector3::zeros(), Vector3::zeros(), 0.0);
        for (source, target, weight) in pairs.clone() {
            source_mean += source * weight;
            target_mean += target * weight;
            total += weight;
        }
        source_mean /= total;
        target_mean /= total;
        let cross: Matrix3<f64> = pairs
            .map(|(source, target, weight)| {
                (target - target_mean) * (source - source_mean).transpose() * (weight / total)
            })
            .sum();
        if total <= 0.0 || !cross.iter().all(|v| v.is_finite()) {
            return None;
        }
        // The decomposition is sorted, so a reflection is undone along the weakest direction.
        let svd = cross.svd(true, true);
        let (u, v_t) = (svd.u?, svd.v_t?);
        let handedness = Vector3::new(1.0, 1.0, (u * v_t).determinant().signum());
        let rotation =
            Rotation3::from_matrix_unchecked(u * Matrix3::from_diagonal(&handedness) * v_t);
        let target_from_source = Pose::from_parts(
            (target_mean - rotation * source_mean).into(),
            UnitQuaternion::from_rotation_matrix(&rotation),
        );
        Some(Self { target_from_source, singular_values: svd.singular_values })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::geometry::log;

    #[test]
    fn recovers_a_pose_from_coplanar_points_without_reflecting() {
        for turn in [0.1, 1.0, 2.0, 3.0] {
            let truth = Pose::new(Vector3::new(0.5, -0.2, 1.0), Vector3::new(0.6, 0.0, 0.8) * turn);
            let points = [[0.0, 0.0, 2.0], [1.0, 0.0, 2.0], [0.0, 0.5, 2.0], [1.0, 0.7, 2.0]];
            let pairs =
                points.iter().map(|&p| (p.into(), truth.transform_point(&p.into()).coords, 1.0));
            let fit = RigidFit::new(pairs).unwrap();
            assert!(log(&(fit.target_from_source.inverse() * truth)).norm() < 1e-9);
            assert!(fit.singular_values[2] < 1e-12);
        }
    }

    #[test]
    fn refuses_nothing_and_nan() {
        assert!(RigidFit::new(std::iter::empty()).is_none());
        let nan = (Vector3::repeat(f64::NAN), Vector3::zeros(), 1.0);
        assert!(RigidFit::new(std::iter::once(nan)).is_none());
    }
}
