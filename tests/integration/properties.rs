//! Properties of the public API, on inputs that proptest generates from a fixed seed.

use bundleflow::eval::{Trajectory, evaluate};
use bundleflow::geometry::{Calibration, DepthCamera, Intrinsics, LensModel, Pose, Size, Stamp};
use bundleflow::image::{self, Image};
use bundleflow::pipeline::Settings;
use proptest::array::{uniform2, uniform3};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use std::fmt::Debug;
use std::fs;

const POSES: usize = 20;

/// Any pose within 50 m along each axis, with a rotation of up to almost 180 degrees.
fn pose() -> impl Strategy<Value = Pose> {
    (uniform3(-50.0..50.0), uniform3(-1.8..1.8)).prop_map(
        |(translation, rotation): ([f64; 3], [f64; 3])| {
            Pose::new(translation.into(), rotation.into())
        },
    )
}

/// A time of either sign and of any magnitude up to 146 years.
fn time_ns() -> impl Strategy<Value = i64> {
    (any::<i64>(), 1..64u32).prop_map(|(bits, shift)| bits >> shift)
}

fn trajectory() -> impl Strategy<Value = Trajectory> {
    (time_ns(), vec((1..=2_000_000_000i64, pose()), POSES)).prop_map(|(mut nanos, steps)| {
        let advance = |(step_ns, pose)| {
            nanos += step_ns;
            (Stamp::from_nanos(nanos), pose)
        };
        steps.into_iter().map(advance).collect()
    })
}

/// A 640x480 lens of any model, with as much distortion as real ones have.
fn lens() -> impl Strategy<Value = Intrinsics> {
    let brown_conrady = [0.2, 0.1, 0.005, 0.005, 0.05].map(|most: f64| -most..most);
    let models = vec![
        LensModel::BrownConrady,
        LensModel::ModifiedBrownConrady,
        LensModel::InverseBrownConrady,
    ];
    let kannala_brandt = [-0.05..0.05, -0.05..0.05, -0.01..0.01, -0.01..0.01]
        .prop_map(|[k1, k2, k3, k4]: [f64; 4]| ([k1, k2, k3, k4, 0.0], LensModel::KannalaBrandt4));
    let f_theta =
        (0.5..1.2).prop_map(|fov_rad: f64| ([fov_rad, 0.0, 0.0, 0.0, 0.0], LensModel::FTheta));
    prop_oneof![3 => (brown_conrady, select(models)), 1 => kannala_brandt, 1 => f_theta].prop_map(
        |(distortion, model)| {
            let pinhole = Intrinsics::pinhole(500.0, 510.0, 320.0, 240.0);
            pinhole.with_distortion(distortion).with_model(model)
        },
    )
}

fn image_of<P: Debug>(pixel: impl Strategy<Value = P> + Clone) -> impl Strategy<Value = Image<P>> {
    (1..24usize, 1..24usize).prop_flat_map(move |(width, height)| {
        vec(pixel.clone(), width * height)
            .prop_map(move |pixels| Image::from_pixels(Size::new(width, height), pixels).unwrap())
    })
}

fn read_trajectory(text: &str) -> Trajectory {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    Trajectory::read(&file).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_written_trajectory_reads_back_with_exact_stamps(written in trajectory()) {
        let read = read_trajectory(&written.to_tum());
        prop_assert_eq!(read.poses().len(), POSES);
        for (written, read) in written.poses().iter().zip(read.poses()) {
            prop_assert_eq!(written.0, read.0);
            prop_assert!((written.1.to_matrix() - read.1.to_matrix()).amax() < 1e-8);
        }
    }

    #[test]
    fn a_stamp_is_parsed_exactly_in_decimal_and_scientific_notation(nanos in time_ns()) {
        let stamp = Stamp::from_nanos(nanos);
        for text in [stamp.to_string(), format!("{nanos}e-9")] {
            let read = read_trajectory(&format!("{text} 0 0 0 0 0 0 1\n"));
            prop_assert_eq!(read.poses()[0].0, stamp, "{}", text);
        }
    }

    #[test]
    fn ate_and_rpe_are_invariant_to_a_rigid_transform(
        truth in trajectory(),
        errors_m in vec(-0.1..0.1f64, POSES),
        other_from_world in pose(),
    ) {
        let [before, after] = [Pose::identity(), other_from_world].map(|transform| {
            let estimate = truth.poses().iter().zip(&errors_m).map(|(&(stamp, pose), &error_m)| {
                (stamp, transform * pose * Pose::translation(error_m, 0.0, 0.0))
            });
            evaluate(&estimate.collect(), &truth, 0.0).unwrap()
        });
        prop_assert!((0.01..0.1).contains(&before.ate_m.rmse));
        prop_assert!((before.ate_m.rmse - after.ate_m.rmse).abs() < 1e-9);
        prop_assert!((before.rpe_m.unwrap().rmse - after.rpe_m.unwrap().rmse).abs() < 1e-9);
    }

    #[test]
    fn undistortion_inverts_distortion(lens in lens(), x in -0.6..0.6f64, y in -0.45..0.45f64) {
        let [found_x, found_y] = lens.unproject(lens.project([x, y]));
        prop_assert!((found_x - x).hypot(found_y - y) < 1e-6, "{} {}", found_x, found_y);
    }

    #[test]
    fn png_keeps_colour_and_depth_exactly(
        colour in image_of(uniform3(0..=u8::MAX)),
        depth in image_of(0..=u16::MAX),
    ) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("image.png");
        image::write_colour(&path, &colour).unwrap();
        prop_assert!(image::read_colour(&path).unwrap() == colour);
        image::write_depth(&path, &depth).unwrap();
        prop_assert!(image::read_depth(&path).unwrap() == depth);
    }

    #[test]
    fn flo_keeps_flow_exactly_and_kitti_to_a_64th_of_a_pixel(
        flow in image_of(uniform2(-511.0..511.0f32)),
    ) {
        let folder = tempfile::tempdir().unwrap();
        let [flo, kitti] = ["flow.flo", "flow.png"].map(|name| folder.path().join(name));
        image::write_flo(&flo, &flow).unwrap();
        prop_assert!(image::read_flow(&flo).unwrap() == flow);

        image::write_kitti_flow(&kitti, &flow).unwrap();
        let read = image::read_flow(&kitti).unwrap();
        prop_assert_eq!(read.size(), flow.size());
        for (read, written) in read.pixels().as_flattened().iter().zip(flow.pixels().as_flattened()) {
            // Half a step, and the rounding of the offset sum in single precision.
            prop_assert!((read - written).abs() < 0.51 / 64.0);
        }
    }

    #[test]
    fn written_settings_read_back_exactly(
        max_ratio in 0.1..=1.0f32,
        max_predicted_s in 0.0..=60.0f64,
        max_keypoints in 256..=1024usize,
        dense in any::<bool>(),
        lenses in uniform2(lens()),
        depth_units_per_metre in 100.0..10_000.0f64,
        baseline_m in -0.1..0.1f64,
    ) {
        let mut written = Settings::default();
        written.matching.max_ratio = max_ratio;
        written.tracking.max_predicted_s = max_predicted_s;
        written.sift.max_keypoints = max_keypoints;
        written.tracking.dense = dense;
        let mut calibration = Calibration::registered(lenses[0], depth_units_per_metre);
        let colour_from_depth = Pose::translation(baseline_m, 0.0, 0.0);
        calibration.depth = Some(DepthCamera::new(lenses[1], &colour_from_depth));
        written.calibration = Some(calibration);

        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, written.to_toml()).unwrap();
        let mut read = Settings::default();
        read.merge_file(&file).unwrap();
        prop_assert_eq!(read, written);
    }
}
