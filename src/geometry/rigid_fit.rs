//! The Kabsch algorithm (1976): the rigid transform that minimises
//! `sum w |R source + t - target|^2`.

use super::Pose;
use nalgebra::{Matrix3, Rotation3, UnitQuaternion, Vector3};

#[derive(Debug, Clone)]
pub(crate) struct RigidFit {
    pub target_from_source: Pose,
    /// The singular values of the cross-covariance, largest first. If the second is small, the
    /// points are nearly collinear and one rotation is unobservable.
    pub singular_values: Vector3<f64>,
}

impl RigidFit {
    /// Fits `(source, target, weight)` triples. Returns `None` if the weights sum to zero, or if a
    /// value is not finite.
    pub fn new(
        pairs: impl Iterator<Item = (Vector3<f64>, Vector3<f64>, f64)> + Clone,
    ) -> Option<Self> {
        let mut source_mean = Vector3::zeros();
        let mut target_mean = Vector3::zeros();
        let mut total_weight = 0.0;
        for (source, target, weight) in pairs.clone() {
            source_mean += source * weight;
            target_mean += target * weight;
            total_weight += weight;
        }
        source_mean /= total_weight;
        target_mean /= total_weight;
        let cross_covariance: Matrix3<f64> = pairs
            .map(|(source, target, weight)| {
                (target - target_mean)
                    * (source - source_mean).transpose()
                    * (weight / total_weight)
            })
            .sum();
        if total_weight <= 0.0 || !cross_covariance.iter().all(|v| v.is_finite()) {
            return None;
        }
        // The decomposition is sorted, so a reflection is undone along the weakest direction.
        let svd = cross_covariance.svd(true, true);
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
        for angle_rad in [0.1, 1.0, 2.0, 3.0] {
            let truth =
                Pose::new(Vector3::new(0.5, -0.2, 1.0), Vector3::new(0.6, 0.0, 0.8) * angle_rad);
            let points = [[0.0, 0.0, 2.0], [1.0, 0.0, 2.0], [0.0, 0.5, 2.0], [1.0, 0.7, 2.0]];
            let pairs =
                points.iter().map(|&p| (p.into(), truth.transform_point(&p.into()).coords, 1.0));
            let fit = RigidFit::new(pairs).unwrap();
            assert!(log(&(fit.target_from_source.inverse() * truth)).norm() < 1e-9);
            assert!(fit.singular_values[2] < 1e-12);
        }
    }

    #[test]
    fn refuses_no_points_and_nan() {
        assert!(RigidFit::new(std::iter::empty()).is_none());
        let nan = (Vector3::repeat(f64::NAN), Vector3::zeros(), 1.0);
        assert!(RigidFit::new(std::iter::once(nan)).is_none());
    }
}
