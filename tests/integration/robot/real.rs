//! The IMU, the level world and the odometry on real recordings.

use super::{level, robot};
use crate::common::{backend, real_data};
use bundleflow::eval::{MAX_DIFF_S, Trajectory, evaluate};
use bundleflow::geometry::{ImuSample, Pose, Stamp};
use bundleflow::image::{Image, RgbdImage};
use bundleflow::nalgebra::Vector3;
use bundleflow::pipeline::{self, FrameReport, Options, Outcome, Settings, Stop};
use bundleflow::source::{self, CalibrationOverride, PendingFrame, Source, SourceInfo};
use std::ops::Range;

/// A recording whose images are black at some positions.
struct BlackedOut(Box<dyn Source>, Range<usize>);

impl Source for BlackedOut {
    fn info(&self) -> &SourceInfo {
        self.0.info()
    }

    fn next_frame(&mut self) -> Option<PendingFrame> {
        let frame = self.0.next_frame()?;
        if !self.1.contains(&frame.position) {
            return Some(frame);
        }
        let (size, calibration) = (self.info().size, self.info().calibration);
        let black = RgbdImage::unregistered(
            Image::filled(size, [0; 3]),
            Image::filled(calibration.depth_size(size), 0),
        );
        Some(PendingFrame::new(frame.position, frame.stamp, || Ok(black)))
    }

    fn take_imu(&mut self, until: Stamp) -> Vec<ImuSample> {
        self.0.take_imu(until)
    }
}

struct Replayed {
    reports: Vec<FrameReport>,
    outcome: Outcome,
    reference: Trajectory,
}

impl Replayed {
    fn new(path: &str, changes: &[&str], black: Range<usize>, options: Options) -> Self {
        let path = real_data(path);
        let mut source =
            BlackedOut(source::open(&path, &CalibrationOverride::NONE).unwrap(), black);
        let (mut settings, mut reports) = (Settings::default(), Vec::new());
        settings.set(changes).unwrap();
        let keep = |report| reports.push(report);
        let outcome =
            pipeline::run(&mut source, &backend(), &settings, options, &Stop::default(), keep)
                .unwrap();
        Self { reports, outcome, reference: source::reference(&path).unwrap().unwrap() }
    }

    fn errors_cm(&self) -> [f64; 2] {
        let errors =
            evaluate(&self.outcome.segments[0].trajectory, &self.reference, MAX_DIFF_S).unwrap();
        [errors.ate_m.rmse, errors.ate_m.max].map(|metres| 100.0 * metres)
    }

    fn reference_at(&self, stamp: Stamp) -> Pose {
        let poses = self.reference.poses().iter();
        poses.min_by_key(|own| own.0.nanos.abs_diff(stamp.nanos)).unwrap().1
    }

    /// The mean over the frames of the angle between the run's down and the reference's.
    fn gravity_error_deg(&self, reference_down: Vector3<f64>) -> f64 {
        let main = &self.outcome.segments[0];
        let down = main.gravity.expect("gravity is known").down;
        let in_reference = |&(stamp, pose): &(Stamp, Pose)| {
            self.reference_at(stamp).rotation * pose.rotation.inverse() * down
        };
        main.trajectory
            .poses()
            .iter()
            .map(in_reference)
            .sum::<Vector3<f64>>()
            .angle(&reference_down)
            .to_degrees()
    }
}

#[test]
#[ignore = "needs BUNDLEFLOW_DATA"]
fn real_euroc_finds_gravity_and_the_bias_and_is_no_worse_for_its_imu() {
    let [run, alone] = [&[][..], &["imu.fuse=false"]]
        .map(|changes| Replayed::new("captures/euroc_mh01", changes, 0..0, Options::default()));
    let bias = Vector3::from(run.outcome.imu.unwrap().gyro_bias_rad_per_s);
    let (bias_error, gravity_deg) =
        ((bias - Vector3::new(-0.003, 0.021, 0.079)).norm(), run.gravity_error_deg(-Vector3::z()));
    println!(
        "{:.3?} against {:.3?} cm, bias {bias_error:.4}, gravity {gravity_deg:.2}",
        run.errors_cm(),
        alone.errors_cm()
    );
    assert!(run.errors_cm()[0] <= alone.errors_cm()[0] && gravity_deg < 1.0 && bias_error < 0.003);
    assert_eq!(run.outcome.warnings, [""; 0]);
}

#[test]
#[ignore = "needs BUNDLEFLOW_DATA"]
fn real_euroc_bridges_a_second_of_black_images() {
    let run = Replayed::new(
        "captures/euroc_mh01",
        &["capture.end_frame=150"],
        110..130,
        Options::default(),
    );
    let [before, end] = [109, 129].map(|frame| &run.reports[frame]);
    let moved =
        robot(before).world_from_base.unwrap().inv_mul(&robot(end).world_from_base.unwrap());
    let truth = run.reference_at(before.stamp).inv_mul(&run.reference_at(end.stamp));
    let error_m = (moved.translation.vector - truth.translation.vector).norm();
    let sigma_m = robot(end).covariance.unwrap().fixed_view::<3, 3>(0, 0).trace().sqrt();
    println!("{error_m:.3} m, sigma {sigma_m:.3} m, of {:.3} m", truth.translation.vector.norm());
    assert!(error_m < 0.1 && error_m < 3.0 * sigma_m);
    assert_eq!(
        (run.outcome.segments.len(), run.outcome.segments[0].trajectory.poses().len()),
        (1, 130)
    );
}

#[test]
#[ignore = "needs BUNDLEFLOW_DATA"]
fn real_stray_scanner_is_tracked_by_depth_and_its_imu() {
    let run = Replayed::new("captures/stray_scanner", &[], 0..0, Options::default());
    let (posed, gravity_deg) =
        (run.outcome.segments[0].trajectory.poses().len(), run.gravity_error_deg(-Vector3::y()));
    println!(
        "{posed} frames, {:.2?} cm, gravity {gravity_deg:.2}, {:?}",
        run.errors_cm(),
        run.outcome.warnings
    );
    assert!(
        posed * 100 >= 95 * run.reports.len() && run.errors_cm()[0] < 10.0 && gravity_deg < 1.5
    );
}

#[test]
#[ignore = "needs BUNDLEFLOW_DATA"]
fn real_clips_are_levelled_by_their_planes_and_have_smooth_odometry() {
    for name in ["rgbd_dataset_freiburg1_rpy", "rgbd_bonn_crowd"] {
        let run = Replayed::new(&format!("sequences/{name}"), &[], 0..0, level());
        let length_m = |pose_of: &dyn Fn(&FrameReport) -> Pose| -> f64 {
            run.reports
                .windows(2)
                .map(|two| pose_of(&two[0]).inv_mul(&pose_of(&two[1])).translation.vector.norm())
                .sum()
        };
        let ratio = length_m(&|own| robot(own).odometry_from_base)
            / length_m(&|own| run.reference_at(own.stamp));
        // A marker's orientation is not the camera's, so only the positions are compared.
        let main = &run.outcome.segments[0];
        let errors = evaluate(&main.trajectory, &run.reference, MAX_DIFF_S).unwrap();
        let first = errors.pairs[0];
        let own = main.trajectory.poses().iter().find(|own| own.0 == first.stamp).unwrap().1;
        let down = first.estimate.rotation * own.rotation.inverse() * main.gravity.unwrap().down;
        let gravity_deg = down.angle(&-Vector3::z()).to_degrees();
        println!("{name}: level to {gravity_deg:.2} degrees, path {ratio:.3} of the reference's");
        assert!(gravity_deg < 2.0 && (name.contains("rpy") || ratio < 1.2));
    }
}
