//! A bad IMU is corrected or left out, is named, and never makes a run worse than vision alone.

use super::{Rigged, robot, shaken};
use crate::common::assert_says;
use crate::common::tracked::Tracked;
use bundleflow::geometry::{ImuSample, Pose, Stamp};
use bundleflow::nalgebra::Vector3;
use bundleflow::source::Generated;
use bundleflow::synth::{Imu, Scene};
use std::sync::LazyLock;

const FRAMES: usize = 105;

/// The live and the final ATE without an IMU.
static ALONE_CM: LazyLock<[f64; 2]> = LazyLock::new(|| {
    let scene = shaken(FRAMES);
    errors_cm(&Tracked::with_settings(
        &mut Generated::new(scene.clone()),
        scene,
        &["imu.fuse=false"],
    ))
});

fn errors_cm(run: &Tracked) -> [f64; 2] {
    [run.ate_cm(&run.live()), run.ate_cm(run.trajectory())]
}

fn seconds(sample: &ImuSample) -> f64 {
    sample.stamp.seconds_since(Stamp::default())
}

/// Changes the gyro's readings and the accelerometer's.
fn with_readings(gyro: fn([f64; 3]) -> [f64; 3], accel: fn([f64; 3]) -> [f64; 3]) -> Rigged {
    Rigged::new(&shaken(FRAMES)).spoilt(move |own| {
        vec![ImuSample::new(own.stamp, own.gyro_rad_per_s.map(gyro), own.accel_m_per_s2.map(accel))]
    })
}

#[track_caller]
fn assert_harmless(mut source: Rigged, words: &[&str]) -> Tracked {
    let run = Tracked::from_source(&mut source, shaken(FRAMES));
    let errors = errors_cm(&run);
    println!("{errors:.3?} cm against {:.3?}", *ALONE_CM);
    assert_says(&run.outcome.warnings.join("; "), words);
    assert_eq!((run.outcome.segments.len(), run.measured(0..FRAMES)), (1, FRAMES));
    // Two runs of vision alone, with other noise, differ by about this.
    assert!(errors.iter().zip(*ALONE_CM).all(|(own, alone)| *own < 1.2 * alone));
    run
}

#[track_caller]
fn assert_corrected(source: Rigged, words: &[&str]) -> Tracked {
    let run = assert_harmless(source, words);
    assert!(run.outcome.imu.unwrap().is_fused);
    assert!(run.gravity_error_deg() < 1.5, "{}", run.gravity_error_deg());
    run
}

fn negated(reading: [f64; 3]) -> [f64; 3] {
    reading.map(|value| -value)
}

#[test]
fn units_of_g_are_corrected() {
    assert_corrected(
        with_readings(|own| own, |own| own.map(|value| value / 9.80665)),
        &["gives g"],
    );
}

#[test]
fn degrees_are_corrected() {
    assert_corrected(
        with_readings(|own| own.map(f64::to_degrees), |own| own),
        &["degrees a second"],
    );
}

#[test]
fn swapped_axes_are_corrected() {
    let swapped = |[x, y, z]: [f64; 3]| [y, x, z];
    assert_corrected(
        with_readings(swapped, swapped),
        &["gyro has swapped", "accelerometer has swapped", "y, x, z"],
    );
}

#[test]
fn a_wrong_sign_of_one_gyro_axis_is_corrected() {
    assert_corrected(
        with_readings(|[x, y, z]| [x, y, -z], |own| own),
        &["gyro has swapped", "x, y, -z"],
    );
}

#[test]
fn a_wrong_sign_of_the_accelerometer_is_corrected() {
    assert_corrected(
        with_readings(|own| own, negated),
        &["accelerometer has swapped", "-x, -y, -z"],
    );
}

#[test]
fn a_wrong_transform_is_corrected() {
    let stated = Imu::default().colour_from_imu * Pose::rotation(Vector3::x() * 0.5);
    assert_corrected(Rigged::new(&shaken(FRAMES)).mounted(Some(stated)), &["is turned by"]);
}

#[test]
fn a_clock_that_is_100_ms_off_is_corrected() {
    for (offset_s, word) in [(0.1, "ahead of"), (-0.1, "behind")] {
        let mut imu = Imu::default();
        imu.time_offset_s = offset_s;
        let run = assert_corrected(Rigged::new(&shaken(FRAMES).with_imu(imu)), &["clock", word]);
        assert!((run.outcome.imu.unwrap().time_offset_s - offset_s).abs() < 0.003);
    }
}

#[test]
fn an_imu_on_another_clock_is_named() {
    let run = Tracked::from_source(&mut Rigged::new(&shaken(5)).spoilt(|_| Vec::new()), shaken(5));
    assert_says(&run.outcome.warnings.join("; "), &["not on the images' clock"]);
}

#[test]
fn gaps_are_bridged() {
    let gaps = |own: ImuSample| Vec::from_iter(Some(own).filter(|own| seconds(own) % 1.2 < 0.8));
    assert_corrected(Rigged::new(&shaken(FRAMES)).spoilt(gaps), &["has a gap"]);
}

#[test]
fn frozen_values_are_left_out() {
    for from_s in [1.5, 0.0] {
        let mut held = None;
        let freeze = move |own: ImuSample| {
            let read = if seconds(&own) < from_s { own } else { *held.get_or_insert(own) };
            vec![ImuSample::new(own.stamp, read.gyro_rad_per_s, read.accel_m_per_s2)]
        };
        let run = assert_harmless(Rigged::new(&shaken(FRAMES)).spoilt(freeze), &["is frozen"]);
        let turn = run.true_motion(89, 90).rotation.scaled_axis() * 30.0;
        let miss = (robot(&run.reports[90]).velocity.fixed_rows::<3>(3) - turn).norm();
        assert!(miss < 0.05 && run.outcome.imu.is_none_or(|own| !own.is_fused), "{miss}");
    }
}

#[test]
fn an_imu_of_another_recording_is_left_out() {
    let other = Scene::room().with_imu(Imu::default());
    let replace = move |own: ImuSample| {
        Vec::from_iter(other.imu_sample(own.stamp.nanos as usize / 5_000_000))
    };
    let run = assert_harmless(Rigged::new(&shaken(FRAMES)).spoilt(replace), &["does not fit"]);
    assert!(!run.outcome.imu.unwrap().is_fused && run.outcome.segments[0].gravity.is_none());
}

#[test]
fn a_saturated_gyro_is_named_and_vision_carries_the_turn() {
    let mut imu = Imu::default();
    imu.ranges[0] = 125f64.to_radians();
    let still = shaken(75);
    let turning = move |frame: usize| {
        let heading = 1.6 * bundleflow::synth::ease(frame, 40..60);
        Pose::rotation(Vector3::z() * heading) * still.world_from_camera(frame)
    };
    let run = Tracked::new(shaken(75).with_camera(turning).with_imu(imu));
    let drift = run.drift(&run.live(), 0, 0..75);
    assert_says(&run.outcome.warnings.join("; "), &["gyro is saturated"]);
    assert!(run.measured(0..75) == 75 && drift.cm < 3.0 && drift.deg < 1.0, "{drift}");
}
