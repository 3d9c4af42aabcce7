//! A run finds its camera's faults, and leaves a faultless camera alone. `--nocapture` shows the figures.

use crate::common::program::{Ended, Run, bundleflow};
use crate::common::tracked::{Tracked, small};
use bundleflow::geometry::{Calibration, Pose};
use bundleflow::source::Generated;
use bundleflow::synth::{Flaws, Material, Scene, Thing, ease, facing};
use std::f64::consts::FRAC_PI_2;
use std::fs;
use std::sync::LazyLock;

fn four_faults() -> Flaws {
    let mut flaws = Flaws::severe();
    flaws.smooth_noise_per_m = 0.0;
    flaws
}

static FAULTLESS: LazyLock<Tracked> = LazyLock::new(|| Tracked::new(Scene::room()));

/// The worst error of the found bias at 3 m, as a share of the depth, against a bowl of `share`.
fn bowl_error(found: &Calibration, share: f64) -> f64 {
    let rows = found.depth_bias_per_m.expect("no bias was found");
    let nodes = (0..5).flat_map(|row| (0..7).map(move |column| (row, column)));
    let error = |(row, column): (usize, usize)| {
        let [x, y] = [column as f64 / 3.0 - 1.0, row as f64 / 2.0 - 1.0];
        let truth = -share / (1.0 + share) * (0.64 * x * x + 0.36 * y * y);
        (3.0 * rows[row][column] - truth).abs()
    };
    nodes.map(error).fold(0.0, f64::max)
}

#[test]
fn a_bowl_a_focal_length_late_depth_and_a_baseline_are_each_found() {
    let flaws = four_faults();
    let run = Tracked::new(Scene::room().with_flaws(flaws));
    let found = run.outcome.calibration.unwrap();
    let bowl = bowl_error(&found, flaws.bowl_share);
    let focal = found.colour.fx / run.scene.calibration().colour.fx - 1.0;
    let delay_s = found.timing.unwrap().depth_delay_s;
    let [x, y, z] = found.depth.unwrap().translation_m;
    let [ate_cm, faultless_cm] = [&run, &*FAULTLESS].map(|run| run.ate_cm(run.trajectory()));
    println!(
        "bowl within {:.2}%, focal {:+.2}%, delay {:.1} ms, baseline {:.1?} mm; ATE {ate_cm:.3} cm, \
         and {faultless_cm:.3} without faults",
        100.0 * bowl,
        100.0 * focal,
        1e3 * delay_s,
        [x, y, z].map(|metres| 1e3 * metres)
    );
    assert!(bowl < 0.005 && (focal - flaws.focal_share).abs() < 0.005);
    assert!((delay_s - flaws.depth_delay_s).abs() < 0.003);
    assert!((x - flaws.baseline_m).hypot(y).hypot(z) < 0.003);
    assert!(ate_cm < 1.5 * faultless_cm);
    let [warning] = &run.outcome.warnings[..] else { panic!("{:?}", run.outcome.warnings) };
    assert!(
        ["focal length by +", "time of depth by +", "place by"]
            .iter()
            .all(|words| warning.contains(words))
    );
}

#[test]
fn the_pose_does_not_jump_when_a_large_fault_of_the_focal_length_is_learnt() {
    for focal_share in [-0.09, -0.055, 0.06] {
        let mut flaws = Flaws::default();
        flaws.focal_share = focal_share;
        let run = Tracked::new(Scene::room().with_frames(70).with_flaws(flaws));
        let found = run.outcome.calibration.unwrap().colour.fx / run.scene.calibration().colour.fx;
        let [live, optimised] = [&run.live(), run.trajectory()].map(|own| run.drift(own, 0, 0..70));
        println!("a focal length of {found:.3}; the worst error is {live} live, {optimised} final");
        assert_eq!(run.measured(0..70), 70);
        assert!((found - 1.0 - focal_share).abs() < 0.005 && live.cm < 10.0 && optimised.cm < 1.0);
    }
}

#[test]
fn a_faultless_camera_is_left_alone() {
    let noisy = Tracked::new(small(Scene::room()));
    let exact = Tracked::new(small(Scene::room()).without_noise());
    for run in [&*FAULTLESS, &noisy, &exact] {
        assert_eq!(run.outcome.calibration, Some(run.scene.calibration()));
        assert_eq!(run.outcome.warnings, [""; 0]);
    }
    let [noisy_cm, exact_cm] = [&noisy, &exact].map(|run| run.ate_cm(run.trajectory()));
    println!("ATE {noisy_cm:.3} cm, and {exact_cm:.3} with exact depth");
    assert!(exact_cm < 0.5 * noisy_cm);
}

#[test]
fn a_camera_that_drives_up_to_a_wall_is_found_to_have_no_baseline() {
    for pitch_rad in [-0.1, 0.1] {
        let wall = Thing::panel([5.0, 4.4], Material::Poster(5)).at([-0.2, 1.1, 1.2]);
        let camera = move |frame| {
            let ahead_m = 0.4 * (ease(frame, 0..30) + ease(frame, 140..170) - 1.0);
            Pose::translation(0.17 * ease(frame, 45..130), ahead_m, 0.0)
                * facing([0.0, 0.0, 1.2], FRAC_PI_2, pitch_rad)
        };
        let run = Tracked::new(small(Scene::new(wall, 170, camera)).with_seed(1));
        assert_eq!(run.outcome.calibration, Some(run.scene.calibration()));
    }
}

#[test]
fn a_camera_at_rest_reveals_nothing_and_nothing_moves() {
    let at_rest = Scene::room().world_from_camera(0);
    let run = Tracked::new(
        small(Scene::room())
            .with_frames(70)
            .with_flaws(Flaws::severe())
            .with_camera(move |_| at_rest),
    );
    assert_eq!(run.outcome.calibration, Some(run.scene.calibration()));
}

#[test]
fn a_part_that_is_switched_off_stays_as_it_is_stated() {
    let scene = small(Scene::room()).with_frames(60).with_flaws(four_faults());
    let off = ["focal_length", "registration", "depth_bias"]
        .map(|key| format!("self_calibration.{key}=false"));
    let changes = [&*off[0], &off[1], &off[2], "shutter.sigma_s=0"];
    let run = Tracked::with_settings(&mut Generated::new(scene.clone()), scene, &changes);
    assert_eq!(run.outcome.calibration, Some(run.scene.calibration()));
}

#[test]
fn the_found_calibration_serves_as_the_recording_s_own() {
    let folder = tempfile::tempdir().unwrap();
    let recording = folder.path().join("flawed");
    let flags = "--scene room --size 320x240 --frames 150 --flawed";
    Ended::of(bundleflow().arg("synth").arg(&recording).args(flags.split(' '))).assert(0, &[]);
    let first = Run::new();
    first
        .replay(&recording, "")
        .assert(0, &["warning: the calibration does not fit", "calibration_found.toml"]);
    assert!(first.report()["warnings"][0].as_str().unwrap().contains("focal length"));

    // A run in the map begins from what that found, so it has nothing left to warn of.
    let in_map = Run::of(
        &recording,
        &format!("--frames 100..110 --localize-only --map {}", first.path.display()),
    );
    assert_eq!(
        (in_map.count("localised"), &in_map.report()["warnings"]),
        (10, &serde_json::json!([]))
    );
    assert!((in_map.report()["shutter"]["depth_delay_s"].as_f64().unwrap() - 0.04).abs() < 0.01);

    fs::write(recording.join("calibration.toml"), first.text("calibration_found.toml")).unwrap();
    let second = Run::of(&recording, "");
    assert_eq!(second.report()["warnings"], serde_json::json!([]));
    let truth = bundleflow::source::reference(&recording).unwrap().unwrap();
    let [before_m, after_m] = [&first, &second].map(|run| {
        let live = run.trajectory("trajectory_live.txt");
        bundleflow::eval::evaluate(&live, &truth, bundleflow::eval::MAX_DIFF_S).unwrap().ate_m.rmse
    });
    println!(
        "live ATE {:.2} cm, and {:.2} with the found calibration",
        100.0 * before_m,
        100.0 * after_m
    );
    assert!(after_m < 0.5 * before_m);

    fs::remove_file(recording.join("calibration.toml")).unwrap();
    let flag = format!("--calibration {}", first.path.join("calibration_found.toml").display());
    assert_eq!(Run::of(&recording, &flag).text("trajectory.txt"), second.text("trajectory.txt"));
    fs::write(
        first.path.join("calibration_found.toml"),
        second.text("calibration_found.toml").replace("readout_s = ", "readout_s = 3"),
    )
    .unwrap();
    Run::new().replay(&recording, &flag).assert(1, &["`timing` is unusable"]);
}
