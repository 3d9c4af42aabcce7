//! A robot's own odometry.

use super::{Rigged, half_blank_wall, robot};
use crate::common::assert_says;
use crate::common::tracked::{Tracked, small};
use bundleflow::geometry::{OdometrySample, Pose};
use bundleflow::pipeline::Options;
use bundleflow::synth::{Fault, Imu, Scene, facing};
use std::f64::consts::FRAC_PI_2;

/// The camera looks to the left of a robot that drives along x.
fn base_from_camera() -> Pose {
    facing([0.1, 0.0, 1.4], FRAC_PI_2, 0.0)
}

fn driven_m(frame: usize) -> f64 {
    0.8 + 0.02 * frame as f64 + 0.1 * (frame as f64 / 15.0).sin()
}

/// The pattern leaves the view at about frame 70.
fn along_the_wall(frames: usize) -> Scene {
    let camera = |frame| Pose::translation(driven_m(frame), 0.0, 0.0) * base_from_camera();
    small(Scene::new(half_blank_wall(), frames, camera))
}

/// The wheels count 2% too much, and `slip_m` more. They are read with every second frame.
fn drive(scene: Scene, slip_m: impl Fn(usize) -> f64, base: Option<Pose>) -> Tracked {
    drive_frozen(scene, slip_m, base, 0..0)
}

fn drive_frozen(
    scene: Scene,
    slip_m: impl Fn(usize) -> f64,
    base: Option<Pose>,
    frozen: std::ops::Range<usize>,
) -> Tracked {
    let sample = |frame| {
        OdometrySample::new(
            scene.stamp(frame),
            Pose::translation(1.02 * driven_m(frame) + slip_m(frame), 0.0, 0.0),
        )
    };
    let odometry = (0..scene.frames() + 2).step_by(2).map(sample).collect();
    let mut options = Options::default();
    options.base_from_camera = base;
    Tracked::with_options(
        &mut Rigged { odometry, frozen, ..Rigged::new(&scene) },
        scene,
        &[],
        options,
    )
}

fn error_cm(run: &Tracked, frame: usize) -> f64 {
    let pose = |at: usize| robot(&run.reports[at]).world_from_base.unwrap();
    let moved = pose(0).inv_mul(&pose(frame)).translation.vector;
    100.0
        * (moved - Pose::translation(driven_m(frame) - driven_m(0), 0.0, 0.0).translation.vector)
            .norm()
}

#[test]
fn wheels_carry_the_pose_along_a_blank_wall_and_through_the_dark() {
    let scene = along_the_wall(170)
        .with_faults(|frame| (120..150).contains(&frame).then_some(Fault::Covered));
    for scene in [scene.clone(), scene.with_imu(Imu::default())] {
        let run = drive(scene, |_| 0.0, Some(base_from_camera()));
        let errors = [119, 149, 169].map(|frame| [error_cm(&run, frame), run.sigma_cm(frame)]);
        let drift = run.drift(run.trajectory(), 0, 0..170);
        println!("{errors:.1?}, final {drift}");
        assert!(
            errors.iter().all(|&[error, sigma]| error < 8.0 && error < 3.0 * sigma)
                && drift.cm < 10.0
        );
        assert_eq!(run.outcome.segments.len(), 1);
        assert!(run.reports.iter().all(|report| !robot(report).is_slipping));
    }
}

#[test]
fn wheels_that_spin_give_way_to_vision() {
    let run = drive(
        along_the_wall(66),
        |frame| 0.02 * (frame.clamp(10, 20) - 10) as f64,
        Some(base_from_camera()),
    );
    let slipping = |frame: usize| robot(&run.reports[frame]).is_slipping;
    assert_eq!([9, 15, 65].map(slipping), [false, true, false]);
    assert!(error_cm(&run, 40) < 1.0, "{}", error_cm(&run, 40));
}

#[test]
fn wheels_that_spin_at_a_blank_wall_give_way_to_the_imu() {
    let scene = along_the_wall(125).with_imu(Imu::default());
    let run =
        drive(scene, |frame| 0.03 * (frame.clamp(100, 120) - 100) as f64, Some(base_from_camera()));
    println!("{}", error_cm(&run, 124));
    assert!(robot(&run.reports[110]).is_slipping && error_cm(&run, 124) < 15.0);
}

#[test]
fn wheels_without_a_place_for_the_camera_are_named_and_left_out() {
    let run = drive(along_the_wall(5), |_| 0.0, None);
    assert_says(&run.outcome.warnings.join("; "), &["odometry is left out", "base_from_camera"]);
}

#[test]
fn odometry_goes_on_through_frozen_images_and_a_reset_of_the_wheels() {
    let fault = |frame: usize| (40..50).contains(&frame).then_some(Fault::Covered);
    let reset = |frame: usize| if frame < 45 { 0.0 } else { -30.0 };
    let run = drive_frozen(
        along_the_wall(60).with_faults(fault),
        reset,
        Some(base_from_camera()),
        15..25,
    );
    for pair in run.reports.windows(2) {
        let step = robot(&pair[0]).odometry_from_base.inv_mul(&robot(&pair[1]).odometry_from_base);
        let miss_m = step.translation.x - driven_m(pair[1].position) + driven_m(pair[0].position);
        assert!(miss_m.abs() < 0.01, "{}: {miss_m}", pair[1].position);
    }
}

#[test]
fn wheels_keep_the_camera_out_of_a_like_bay_after_a_long_loss() {
    let camera = |frame| Pose::translation(1.5 * driven_m(frame), 0.0, 0.0) * base_from_camera();
    let scene = small(Scene::new(crate::look_alikes::bays(), 115, camera))
        .with_faults(|frame| (60..100).contains(&frame).then_some(Fault::Covered));
    let run = drive(scene, |frame| 0.5 * driven_m(frame), Some(base_from_camera()));
    assert_eq!((run.outcome.segments.len(), run.measured(110..115)), (1, 5));
    assert!(run.drift(&run.live(), 0, 0..115).cm < 5.0);
}
