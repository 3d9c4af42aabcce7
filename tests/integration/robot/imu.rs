//! A sound IMU, on generated scenes.

use super::{Rigged, half_blank_wall, robot, shake, shaken};
use crate::common::backend;
use crate::common::tracked::{PoseError, Tracked, small};
use bundleflow::geometry::{ImuCalibration, ImuSample, Pose};
use bundleflow::nalgebra::Vector3;
use bundleflow::source::{Generated, Source};
use bundleflow::synth::{Fault, Hardship, Imu, Scene, Thing, ease, facing};
use bundleflow::{Options, Settings, Tracker};
use std::f64::consts::{FRAC_PI_2, PI};

fn without_imu(scene: &Scene) -> Tracked {
    Tracked::with_settings(&mut Generated::new(scene.clone()), scene.clone(), &["imu.fuse=false"])
}

#[test]
fn gravity_bias_velocity_and_a_time_offset_are_found_from_a_start_in_motion() {
    let mut imu = Imu::default();
    imu.time_offset_s = 0.02;
    let run = Tracked::new(shaken(120).with_imu(imu));
    let found = run.outcome.imu.unwrap();
    let bias_error =
        (Vector3::from(found.gyro_bias_rad_per_s) - Vector3::from(imu.biases[0])).norm();
    let speed =
        run.true_motion(100, 101).translation.vector - run.true_motion(100, 99).translation.vector;
    let speed_error = (robot(&run.reports[100]).velocity.xyz() - speed * 15.0).norm();
    let gravity_deg = run.gravity_error_deg();
    println!(
        "{found:?}: bias off by {bias_error:.5}, speed by {speed_error:.4}, gravity by {gravity_deg:.2}"
    );
    assert!(found.is_fused && (found.time_offset_s - 0.02).abs() < 0.002);
    assert!(bias_error < 0.002 && speed_error < 0.02 && gravity_deg < 1.0);
    assert_eq!(run.outcome.warnings, [""; 0]);
}

#[test]
fn gravity_is_found_at_rest_and_the_pose_holds_still() {
    let run = Tracked::new(shaken(45).with_camera(|_| facing([0.0, -0.6, 1.4], FRAC_PI_2, -0.6)));
    let drift = run.drift(&run.live(), 0, 0..45);
    println!("{drift}, gravity {:.2}", run.gravity_error_deg());
    assert!(run.gravity_error_deg() < 1.0 && drift.cm < 0.3 && drift.deg < 0.1);
    assert_eq!(run.outcome.warnings, [""; 0]);
}

#[test]
fn a_rotation_that_is_not_stated_is_found_with_the_sensors_at_different_rates() {
    let mut imu = Imu::default();
    imu.colour_from_imu = Pose::new(Vector3::new(0.03, 0.0, -0.02), Vector3::new(0.5, -1.2, 2.0));
    let scene = shaken(120).with_imu(imu);
    let apart = |own: ImuSample| {
        let accel = own.accel_m_per_s2.filter(|_| own.stamp.nanos % 15_000_000 == 0);
        vec![
            ImuSample::new(own.stamp, own.gyro_rad_per_s, None),
            ImuSample::new(own.stamp, None, accel),
        ]
    };
    let run = Tracked::from_source(&mut Rigged::new(&scene).mounted(None).spoilt(apart), scene);
    let error = PoseError::between(&run.outcome.imu.unwrap().colour_from_imu, &imu.colour_from_imu);
    println!("{error}, gravity {:.2}", run.gravity_error_deg());
    assert!(error.deg < 1.0 && run.gravity_error_deg() < 1.5);
    assert_eq!(run.outcome.warnings, [""; 0]);
}

#[test]
fn five_seconds_along_a_blank_wall_err_by_under_a_third_of_vision_alone() {
    // The pattern leaves the view at about frame 120.
    let camera =
        |frame: usize| facing([0.02 * frame as f64, 0.0, 1.4], FRAC_PI_2, 0.0) * shake(frame);
    let scene = small(Scene::new(half_blank_wall(), 271, camera)).with_imu(Imu::default());
    let (run, alone) = (Tracked::new(scene.clone()), without_imu(&scene));
    let [live, live_alone] = [&run, &alone].map(|run| run.live_error(270));
    let [last, last_alone] = [&run, &alone].map(|run| run.drift(run.trajectory(), 0, 0..271));
    println!(
        "live {live} (sigma {:.1} cm) against {live_alone}; final {last} against {last_alone}",
        run.sigma_cm(270)
    );
    assert!(run.reports[120..].iter().all(|report| report.tracking.state() == "weak"));
    assert!(live.cm < live_alone.cm / 3.0 && last.cm < last_alone.cm / 3.0);
    assert!(live.cm < 3.0 * run.sigma_cm(270));
}

#[test]
fn a_blurred_turn_of_300_degrees_a_second_is_tracked() {
    // An eased turn is half as fast again in its middle: 10 degrees a frame.
    let camera = |frame: usize| {
        facing([0.0, 0.0, 1.4], FRAC_PI_2 + PI * ease(frame, 40..67), -0.2) * shake(frame)
    };
    let scene = shaken(85)
        .with_camera(camera)
        .with_faults(|frame| (42..66).contains(&frame).then_some(Fault::Blur));
    let run = Tracked::new(scene.clone());
    let drift = run.drift(run.trajectory(), 0, 0..85);
    println!("{drift}, live {}", run.live_error(84));
    assert!(run.true_motion(53, 54).rotation.angle().to_degrees() * 30.0 > 290.0);
    assert_eq!((run.outcome.segments.len(), run.measured(0..85)), (1, 85));
    assert!(drift.cm < 3.0 && drift.deg < 1.0);
}

#[test]
fn a_blackout_is_bridged_even_into_a_view_that_is_all_new() {
    let camera = |frame: usize| {
        facing([0.0, 0.0, 1.4], FRAC_PI_2 + PI * ease(frame, 75..105), -0.2) * shake(frame)
    };
    let scene = shaken(130)
        .with_camera(camera)
        .with_faults(|frame| (75..105).contains(&frame).then_some(Fault::Covered));
    let run = Tracked::new(scene);
    let (at_end, drift) = (run.live_error(104), run.drift(run.trajectory(), 0, 0..130));
    println!(
        "{at_end} (sigma {:.1} cm), final {drift}, odometry {}",
        run.sigma_cm(104),
        run.worst_odometry_step()
    );
    assert!(run.reports[75..105].iter().all(|report| report.tracking.state() == "predicted"));
    assert_eq!((run.outcome.segments.len(), run.measured(120..130)), (1, 10));
    assert!(
        at_end.cm < 5.0
            && at_end.cm < 3.0 * run.sigma_cm(104)
            && drift.cm < 10.0
            && drift.deg < 1.0
    );
    assert!(run.worst_odometry_step().cm < 1.0);
}

#[test]
fn the_gyro_tells_the_room_from_a_deck_that_comes_into_view() {
    let camera = |frame: usize| facing([0.0, 0.0, 1.2], 0.02 * frame as f64, -0.1) * shake(frame);
    let scene = small(Scene::new(Thing::living_room(), 90, camera)).with_imu(Imu::default());
    let run = Tracked::new(scene.with_hardship(Hardship::Deck, 40..90));
    let drift = run.drift(&run.live(), 0, 0..90);
    println!("{drift}");
    assert!(run.measured(0..90) == 90 && drift.cm < 3.0 && drift.deg < 1.0);
}

#[test]
fn pushed_samples_give_the_poses_of_a_replay_and_a_pose_between_frames() {
    let scene = shaken(50);
    let replayed = Tracked::new(scene.clone());
    let mut options = Options::default();
    options.imu = Some(ImuCalibration::new(Some(Imu::default().colour_from_imu)));
    let start = || {
        Tracker::start(
            scene.calibration(),
            scene.size(),
            &backend(),
            &Settings::default(),
            options.clone(),
        )
    };

    let (mut tracker, mut source) = (start().unwrap(), Generated::new(scene.clone()));
    source.take_imu(scene.stamp(100)).into_iter().for_each(|sample| tracker.push_imu(sample));
    for (frame, expected) in replayed.reports.iter().enumerate() {
        assert_eq!(
            tracker.track(scene.stamp(frame), scene.render(frame)).unwrap().robot,
            expected.robot
        );
    }

    // Now each sample comes only when it is taken, as on a robot.
    let (mut tracker, mut source) = (start().unwrap(), Generated::new(scene.clone()));
    let mut errors = Vec::new();
    for frame in 0..50 {
        source.take_imu(scene.stamp(frame)).into_iter().for_each(|sample| tracker.push_imu(sample));
        let ahead = tracker.latest_odometry();
        let report = tracker.track(scene.stamp(frame), scene.render(frame)).unwrap();
        // Every third frame has the stamp of a sample.
        if frame >= 30 && frame % 3 == 0 {
            let (stamp, pose) = ahead.unwrap();
            assert!(stamp.seconds_since(report.stamp).abs() < 0.003);
            errors.push(PoseError::between(&pose, &robot(&report).odometry_from_base));
            assert!((6..=7).contains(&robot(&report).odometry_between.len()));
        }
    }
    let worst = PoseError::worst(errors);
    assert!(worst.cm < 0.3 && worst.deg < 0.15, "{worst}");
}
