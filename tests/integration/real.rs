//! Accuracy on public recordings, through the binary and with the default settings.

use crate::common;
use crate::common::program::Run;
use bundleflow::eval::{MAX_DIFF_S, evaluate};
use bundleflow::source;

const FREIBURG: &str = "rgbd_dataset_freiburg1_rpy";
const BONN: &str = "rgbd_bonn_crowd";
const KITCHEN: &str = "redkitchen";

#[derive(Debug)]
struct Errors {
    ate_cm: f64,
    live_ate_cm: f64,
    /// Over 15 poses.
    turn_deg: f64,
}

/// Replays `frames` frames of a sequence, 99% of which must be in its trajectory.
fn replay(name: &str, flags: &str, frames: usize) -> Errors {
    let recording = common::real_data("sequences").join(name);
    let (run, reference) =
        (Run::of(&recording, flags), source::reference(&recording).unwrap().unwrap());
    let [last, live] = ["trajectory.txt", "trajectory_live.txt"]
        .map(|file| evaluate(&run.trajectory(file), &reference, MAX_DIFF_S).unwrap());
    let errors = Errors {
        ate_cm: 100.0 * last.ate_m.rmse,
        live_ate_cm: 100.0 * live.ate_m.rmse,
        turn_deg: last.turn_error_deg.unwrap().rmse,
    };
    println!("{name} {flags}: {} of {frames} frames, {errors:.2?}", last.poses);
    assert_eq!(run.count("frames"), frames);
    assert!(100 * last.poses >= 99 * frames);
    errors
}

#[track_caller]
fn assert_within(errors: Errors, ate_cm: f64, turn_deg: f64) {
    assert!(errors.ate_cm <= ate_cm);
    assert!(errors.turn_deg <= turn_deg);
    assert!(errors.live_ate_cm <= 1.5 * errors.ate_cm + 1.0);
}

#[test]
#[ignore = "needs real data in BUNDLEFLOW_DATA"]
fn real_fast_turns_are_tracked() {
    assert_within(replay(FREIBURG, "", 300), 2.2, 1.5);
}

#[test]
#[ignore = "needs real data in BUNDLEFLOW_DATA"]
fn real_fast_turns_are_tracked_from_every_second_frame() {
    assert!(replay(FREIBURG, "--stride 2", 150).ate_cm <= 3.0);
}

#[test]
#[ignore = "needs real data in BUNDLEFLOW_DATA"]
fn real_fast_turns_are_tracked_from_every_third_frame() {
    assert!(replay(FREIBURG, "--stride 3", 100).ate_cm <= 3.0);
}

#[test]
#[ignore = "needs real data in BUNDLEFLOW_DATA"]
fn real_crowd_does_not_carry_the_pose() {
    assert_within(replay(BONN, "", 330), 2.5, 0.7);
}

#[test]
#[ignore = "needs real data in BUNDLEFLOW_DATA"]
fn real_crowd_in_view_from_the_start_does_not_carry_the_pose() {
    assert!(replay(BONN, "--frames 150..", 180).ate_cm <= 2.7);
}

#[test]
#[ignore = "needs real data in BUNDLEFLOW_DATA"]
fn real_kitchen_is_tracked_round_its_loops() {
    assert_within(replay(KITCHEN, "", 250), 4.8, 3.2);
}
