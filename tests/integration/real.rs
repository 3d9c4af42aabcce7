//! Accuracy on public recordings, through the binary and with the default settings.

use crate::common::program::Run;
use crate::common::{assert_near_figure, real_data};
use bundleflow::eval::{MAX_DIFF_S, evaluate};
use bundleflow::source;

const FREIBURG: &str = "rgbd_dataset_freiburg1_rpy";
const BONN: &str = "rgbd_bonn_crowd";
const KITCHEN: &str = "redkitchen";

#[derive(Debug)]
struct Errors {
    ate_cm: f64,
    live_ate_cm: f64,
    /// The rotational RPE over 15 poses.
    rpe_deg: f64,
}

impl Errors {
    #[track_caller]
    fn assert_near(&self, figures: Self) {
        assert_near_figure(self.ate_cm, figures.ate_cm);
        assert_near_figure(self.live_ate_cm, figures.live_ate_cm);
        assert_near_figure(self.rpe_deg, figures.rpe_deg);
    }
}

/// Replays `frames` frames of a sequence, 99% of which must be in its trajectory.
fn replay(name: &str, flags: &str, frames: usize) -> Errors {
    let recording = real_data("sequences").join(name);
    let run = Run::of(&recording, flags);
    let reference = source::reference(&recording).unwrap().unwrap();
    let [optimised, live] = ["trajectory.txt", "trajectory_live.txt"]
        .map(|file| evaluate(&run.trajectory(file), &reference, MAX_DIFF_S).unwrap());
    let errors = Errors {
        ate_cm: 100.0 * optimised.ate_m.rmse,
        live_ate_cm: 100.0 * live.ate_m.rmse,
        rpe_deg: optimised.turn_error_deg.unwrap().rmse,
    };
    println!("{name} {flags}: {} of {frames} frames, {errors:.2?}", optimised.poses);
    assert_eq!(run.count("frames"), frames);
    assert!(100 * optimised.poses >= 99 * frames);
    errors
}

#[test]
#[ignore = "needs real data in BUNDLEFLOW_DATA"]
fn real_fast_rotation_is_tracked() {
    replay(FREIBURG, "", 300).assert_near(Errors {
        ate_cm: 0.48,
        live_ate_cm: 0.81,
        rpe_deg: 0.77,
    });
}

#[test]
#[ignore = "needs real data in BUNDLEFLOW_DATA"]
fn real_fast_rotation_is_tracked_from_every_second_frame() {
    assert_near_figure(replay(FREIBURG, "--stride 2", 150).ate_cm, 0.57);
}

#[test]
#[ignore = "needs real data in BUNDLEFLOW_DATA"]
fn real_fast_rotation_is_tracked_from_every_third_frame() {
    // The three choices of frames differ by more than the margin.
    let from = |first| replay(FREIBURG, &format!("--stride 3 --frames {first}.."), 100).ate_cm;
    assert_near_figure((0..3).map(from).sum::<f64>() / 3.0, 0.63);
}

#[test]
#[ignore = "needs real data in BUNDLEFLOW_DATA"]
fn real_turn_that_reverses_before_the_shutter_is_learnt_marks_nothing_as_moving() {
    let recording = real_data("sequences").join(FREIBURG);
    for first in [80, 175, 180] {
        let run = Run::of(&recording, &format!("--frames {first}..{}", first + 40));
        let shares = run.rows().into_iter().map(|row| row["moving_share"].parse().unwrap());
        let most = shares.fold(0.0, f64::max);
        assert_eq!(run.measured().len(), 40);
        assert!(most < 0.1, "{most} from frame {first}");
    }
}

#[test]
#[ignore = "needs real data in BUNDLEFLOW_DATA"]
fn real_crowd_does_not_drag_the_pose() {
    replay(BONN, "", 330).assert_near(Errors { ate_cm: 0.89, live_ate_cm: 1.22, rpe_deg: 0.42 });
}

#[test]
#[ignore = "needs real data in BUNDLEFLOW_DATA"]
fn real_pan_holds_its_pose_before_the_bias_of_depth_is_learnt() {
    assert_near_figure(replay(BONN, "--frames 20..65", 45).live_ate_cm, 1.25);
}

#[test]
#[ignore = "needs real data in BUNDLEFLOW_DATA"]
fn real_crowd_in_view_from_the_start_does_not_drag_the_pose() {
    assert_near_figure(replay(BONN, "--frames 150..", 180).ate_cm, 0.82);
}

#[test]
#[ignore = "needs real data in BUNDLEFLOW_DATA"]
fn real_crowd_that_fills_the_first_view_is_told_from_the_room() {
    // One start alone says little, since its first matches decide much.
    let from = |first| replay(BONN, &format!("--frames {first}..{}", first + 60), 60).ate_cm;
    let errors_cm = Vec::from_iter((150..200).step_by(5).map(from));
    assert_near_figure(errors_cm.iter().sum::<f64>() / errors_cm.len() as f64, 0.96);
}

#[test]
#[ignore = "needs real data in BUNDLEFLOW_DATA"]
fn real_crowd_that_hides_most_of_the_first_view_leaves_no_pose_far_off() {
    let recording = real_data("sequences").join(BONN);
    let reference = source::reference(&recording).unwrap().unwrap();
    // People's motion must not pass for skew, whether or not the readout time is known.
    for readout_s in [0.0, 0.03] {
        for first in [181, 186, 192, 197] {
            let flags =
                format!("--frames {first}..{} --set shutter.readout_s={readout_s}", first + 40);
            let live = Run::of(&recording, &flags).trajectory("trajectory_live.txt");
            let pairs = evaluate(&live, &reference, MAX_DIFF_S).unwrap().pairs;
            let aligned = pairs[0].reference * pairs[0].estimate.inverse();
            let errors = pairs.iter().map(|own| own.reference.inv_mul(&(aligned * own.estimate)));
            let worst_m = errors.map(|own| own.translation.vector.norm()).fold(0.0, f64::max);
            println!("{flags}: {worst_m:.3} m");
            assert!(worst_m < 0.1);
        }
    }
}

#[test]
#[ignore = "needs real data in BUNDLEFLOW_DATA"]
fn real_kitchen_is_tracked_through_large_steps() {
    replay(KITCHEN, "", 250).assert_near(Errors { ate_cm: 4.91, live_ate_cm: 5.15, rpe_deg: 2.25 });
}
