//! Properties of poses and of the rigid fit, on inputs that proptest generates from a fixed seed.

use super::{Pose, Rigid, RigidFit, adjoint, exp, log};
use nalgebra::{Point3, Vector3, Vector6};
use proptest::array::{uniform3, uniform6};
use proptest::collection::vec;
use proptest::prelude::*;

/// A twist whose rotation is under 180 degrees, where the logarithm is unique.
fn twist() -> impl Strategy<Value = Vector6<f64>> {
    uniform6(-1.8..1.8f64).prop_map(Vector6::from)
}

fn pose() -> impl Strategy<Value = Pose> {
    twist().prop_map(|twist| exp(&twist))
}

fn point() -> impl Strategy<Value = Point3<f64>> {
    uniform3(-3.0..3.0f64).prop_map(Point3::from)
}

proptest! {
    #![proptest_config(crate::util::properties::seeded(256))]

    #[test]
    fn log_inverts_exp(twist in twist()) {
        prop_assert!((log(&exp(&twist)) - twist).norm() < 1e-12);
    }

    #[test]
    fn the_adjoint_carries_a_small_twist_across_any_pose(pose in pose(), twist in twist()) {
        let small = twist * 1e-6;
        let carried = log(&(pose * exp(&small) * pose.inverse()));
        prop_assert!((carried - adjoint(&pose) * small).norm() < 1e-10);
    }

    #[test]
    fn the_single_precision_pose_inverts_and_applies_alike(pose in pose(), point in point()) {
        let inverse = Rigid::from(pose).inverse();
        prop_assert!(log(&(inverse.to_pose() * pose)).norm() < 1e-5);
        let expected = pose.inverse_transform_point(&point).coords;
        prop_assert!((inverse.apply(point.coords.cast()).cast::<f64>() - expected).norm() < 1e-5);
    }

    #[test]
    fn the_rigid_fit_recovers_any_pose_and_ignores_a_point_without_weight(
        target_from_source in pose(),
        points in vec((point(), 0.1..10.0f64), 4..20),
        is_planar in any::<bool>(),
        outlier in point(),
    ) {
        let inliers = points.iter().map(|&(mut source, weight)| {
            if is_planar {
                source.z = 2.0;
            }
            (source.coords, (target_from_source * source).coords, weight)
        });
        let fit = RigidFit::new(inliers.chain([(outlier.coords, Vector3::zeros(), 0.0)])).unwrap();
        prop_assert!(log(&fit.target_from_source.inv_mul(&target_from_source)).norm() < 1e-8);
    }
}
