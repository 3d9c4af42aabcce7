//! Trajectory files, their errors, and the `eval` command.

use crate::common;
use bundleflow::eval::{EvalError, MAX_DIFF_S, TextError, Trajectory, evaluate};
use bundleflow::geometry::{Pose, Stamp};
use bundleflow::{image, source};
use nalgebra::Vector3;
use std::fs;
use std::path::Path;
use std::process::Output;

const CLEAN: &str =
    "# poses\n1305031229.528748 1 2 3 0 0 0 1\n1305031229.5644 -4.5 0 0 0.6 0 0 0.8\n";

fn read(bytes: impl AsRef<[u8]>) -> Result<Trajectory, TextError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    Trajectory::read(&file)
}

fn stamp(frame: usize) -> Stamp {
    Stamp::from_nanos(1_305_031_229_000_000_000 + frame as i64 * 40_000_000)
}

fn trajectory(frames: impl Iterator<Item = usize>, pose: impl Fn(f64) -> Pose) -> Trajectory {
    frames.map(|frame| (stamp(frame), pose(frame as f64))).collect()
}

/// The pose on a circle of radius 1 m, with one lap in 100 frames.
fn circle(frame: f64) -> Pose {
    Pose::rotation(Vector3::z() * frame * std::f64::consts::TAU / 100.0)
        * Pose::translation(1.0, 0.0, 0.0)
}

fn other_from_world() -> Pose {
    Pose::new(Vector3::new(3.0, -1.0, 2.0), Vector3::new(0.4, 2.0, -0.7))
}

fn eval(folder: &Path, args: &[&str]) -> Output {
    common::program::bundleflow().current_dir(folder).arg("eval").args(args).output().unwrap()
}

fn json(output: Output) -> serde_json::Value {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn writes_the_strict_form_with_stamps_as_they_were_read() {
    assert_eq!(
        read(CLEAN.replace("0.6 0 0 0.8", "-0.6003 0 0 -0.8004")).unwrap().to_tum(),
        "# timestamp tx ty tz qx qy qz qw\n\
         1305031229.528748 1.000000000 2.000000000 3.000000000 \
         0.000000000 0.000000000 0.000000000 1.000000000\n\
         1305031229.564400 -4.500000000 0.000000000 0.000000000 \
         0.600000000 0.000000000 0.000000000 0.800000000\n"
    );
}

#[test]
fn reads_any_common_encoding_separator_and_line_ending() {
    let utf16 = || "\u{feff}".encode_utf16().chain(CLEAN.encode_utf16());
    let variants: [Vec<u8>; _] = [
        CLEAN.replace('\n', " \r\n\r\n").into(),
        CLEAN.replace('\n', "\r").into(),
        CLEAN.replace(' ', "\t").into(),
        CLEAN.replace(' ', ", ").into(),
        CLEAN.replace(' ', ";").into(),
        CLEAN.replace('\n', " # note\n").into(),
        CLEAN.replace("# poses", "timestamp,x,y,z,qx,qy,qz,qw").into(),
        CLEAN.replace("1305031229.528748", "1.305031229528748e+09").into(),
        CLEAN.lines().rev().collect::<Vec<_>>().join("\n").into(),
        format!("\u{feff}{CLEAN}\u{feff}{CLEAN}").into(),
        format!("1305031229.5644 9 9 9 0 0 0 1\n{CLEAN}").into(),
        format!("{CLEAN}5 nan 0 0 0 0 0 1\n6 -1.#INF 0 0 0 0 0 1\n7 0 0 0 0 0 0 0").into(),
        [b"# caf\xe9\n", CLEAN.as_bytes()].concat(),
        utf16().flat_map(u16::to_le_bytes).collect(),
        utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    for bytes in variants {
        assert_eq!(read(&bytes), read(CLEAN), "{}", String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn bad_rows_are_named_by_line_and_cause() {
    for (rows, line, cause) in [
        ("1 0 0 0 0 0 1", 4, "has 7 fields"),
        ("1,5 0,1 0 0 0 0 0 1", 4, "decimal points"),
        ("1 0 0 x 0 0 0 1", 4, "`x` is not a number"),
        ("1403636579763555584 0 0 0 0 0 0 1", 4, "in seconds"),
        ("#N/A 0 0 0 0 0 0 1", 4, "`#N/A` is not a time"),
        ("1 0 0 0 1 5 6 7", 4, "quaternion has length"),
        ("time x y z qw qx qy qz", 4, "w first"),
        ("1 1 0 0 0 0 0 1\n1 2 0 0 0 0 0 1\n1 3 0 0 0 0 0 1", 6, "also on line 5"),
    ] {
        let error = read(format!("{CLEAN}{rows}")).unwrap_err();
        assert!(error.line == Some(line) && error.cause.contains(cause), "{error}");
    }
}

#[test]
fn alignment_removes_a_rigid_transform_but_not_scale() {
    let reference = trajectory(0..100, circle);
    let moved = trajectory(0..100, |frame| other_from_world() * circle(frame));
    let exact = evaluate(&moved, &reference, MAX_DIFF_S).unwrap();
    assert!(exact.ate_m.max < 1e-9 && exact.rpe_m.unwrap().max < 1e-9, "{:?}", exact.ate_m);
    assert!((exact.coverage - 1.0).abs() < 1e-9);

    let wider =
        trajectory(0..100, |f| other_from_world() * circle(f) * Pose::translation(0.1, 0.0, 0.0));
    let ate_m = evaluate(&wider, &reference, MAX_DIFF_S).unwrap().ate_m;
    assert!([ate_m.rmse, ate_m.median, ate_m.max].iter().all(|m| (m - 0.1).abs() < 1e-9));
}

#[test]
fn relative_errors_measure_drift_over_fifteen_poses() {
    let reference = trajectory(0..50, |frame| Pose::translation(0.0, 0.0, 0.1 * frame));
    let drift = |f: f64| Pose::new(Vector3::z() * 0.101 * f, Vector3::z() * (0.2 * f).to_radians());
    let result = evaluate(&trajectory(0..50, drift), &reference, MAX_DIFF_S).unwrap();
    assert!((result.rpe_m.unwrap().rmse - 0.015).abs() < 1e-9);
    assert!((result.turn_error_deg.unwrap().rmse - 3.0).abs() < 1e-9);
    assert_eq!(evaluate(&trajectory(0..15, drift), &reference, MAX_DIFF_S).unwrap().rpe_m, None);
}

#[test]
fn coverage_counts_gaps_and_missing_ends_but_not_a_lower_rate() {
    let coverage = |keep: fn(&usize) -> bool| {
        let estimate = trajectory((0..=100).filter(keep), circle);
        evaluate(&estimate, &trajectory(0..=100, circle), MAX_DIFF_S).unwrap().coverage
    };
    assert!((coverage(|frame| frame % 4 == 0) - 1.0).abs() < 1e-9);
    assert!((coverage(|frame| !(30..50).contains(frame)) - 0.8).abs() < 1e-9);
    assert!((coverage(|&frame| frame <= 60) - 0.6).abs() < 1e-9);
}

#[test]
fn what_cannot_be_compared_is_an_error() {
    let reference = trajectory(0..100, circle);
    for estimate in [Trajectory::default(), trajectory(98..200, circle)] {
        let error = evaluate(&estimate, &reference, MAX_DIFF_S).unwrap_err();
        assert!(matches!(error, EvalError::TooFewMatches { .. }), "{error}");
    }
    let huge = trajectory(0..100, |frame| Pose::translation(1e200 * frame, 0.0, 0.0));
    assert_eq!(evaluate(&huge, &reference, MAX_DIFF_S), Err(EvalError::Overflow));
}

#[test]
fn the_command_prints_plots_and_fails_clearly() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    trajectory(0..100, circle).write(folder.join("truth.txt")).unwrap();
    let late = (0..100).map(|frame| {
        let pose = circle(frame as f64) * Pose::translation(0.1, 0.0, 0.0);
        (Stamp::from_nanos(stamp(frame).nanos + 5_000_000), pose)
    });
    late.collect::<Trajectory>().write(folder.join("trajectory.txt")).unwrap();

    let report = json(eval(folder, &[".", "truth.txt", "--json", "--plot", "plot.svg"]));
    assert!((report["ate_m"]["rmse"].as_f64().unwrap() - 0.1).abs() < 1e-8, "{report}");
    assert!(fs::read_to_string(folder.join("plot.svg")).unwrap().contains("RMSE 10.00"));

    let output = eval(folder, &["trajectory.txt", "truth.txt", "--plot", "plot.png"]);
    assert!(String::from_utf8_lossy(&output.stdout).contains("10.0000"));
    let plot = image::read_colour(folder.join("plot.png")).unwrap();
    assert!(plot.pixels().iter().filter(|[red, _, blue]| blue / 2 > *red).count() > 1000);

    for (args, status, message) in [
        (&["absent.txt", "truth.txt"][..], 1, "absent.txt: cannot be read"),
        (&["plot.png", "truth.txt"], 1, "plot.png: is not plain text"),
        (&[".", "."], 1, "is not a recording"),
        (&[".", "truth.txt", "--max-diff", "0.004"], 1, "raise --max-diff"),
        (&[".", "truth.txt", "--max-diff", "nan"], 2, "zero or more seconds"),
        (&[".", "truth.txt", "--plot", "truth.txt"], 2, ".svg or .png"),
    ] {
        let output = eval(folder, args);
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(status) && stderr.contains(message), "{stderr}");
    }
}

#[test]
fn several_runs_give_one_table_and_one_plot() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    trajectory(0..100, circle).write(folder.join("truth.txt")).unwrap();
    let wider = |frame| circle(frame) * Pose::translation(0.1, 0.0, 0.0);
    trajectory(0..100, wider).write(folder.join("a<b&c.txt")).unwrap();
    fs::create_dir(folder.join("half")).unwrap();
    trajectory(50..100, circle).write(folder.join("half/trajectory.txt")).unwrap();

    let runs = ["a<b&c.txt", "half", "truth.txt"];
    let all = json(eval(folder, &[&runs[..], &["--json", "--plot", "plot.svg"]].concat()));
    assert_eq!(all.as_array().unwrap().len(), 2);
    for (scores, run) in all.as_array().unwrap().iter().zip(runs) {
        let alone = json(eval(folder, &[run, "--json", "truth.txt"]));
        assert!(scores["run"] == run && scores["ate_m"] == alone["ate_m"], "{scores}");
    }
    let svg = fs::read_to_string(folder.join("plot.svg")).unwrap();
    assert!(svg.contains("a&lt;b&amp;c.txt, RMSE 10.00") && svg.contains("half, RMSE 0.00"));

    let table = String::from_utf8(eval(folder, &runs).stdout).unwrap();
    let rows = Vec::from_iter(table.lines().map(|row| Vec::from_iter(row.split_whitespace())));
    assert_eq!(
        [rows[1][0], rows[1][7], rows[2][4], rows[2][7]],
        ["10.0000", runs[0], "50/50", "half"]
    );

    trajectory(500..600, circle).write(folder.join("later.txt")).unwrap();
    let output = eval(folder, &["half", "later.txt", "truth.txt"]);
    assert!(String::from_utf8_lossy(&output.stderr).contains("error: later.txt: "));

    fs::write(folder.join("half/trajectory_live.txt"), "").unwrap();
    let output = eval(folder, &["later.txt", "half"]);
    assert!(String::from_utf8_lossy(&output.stderr).contains("the last path is the reference"));
}

#[test]
#[ignore = "needs real data in BUNDLEFLOW_DATA"]
fn real_errors_equal_those_of_evo() {
    let recording = common::real_data("sequences/rgbd_dataset_freiburg1_rpy");
    let reference = source::reference(&recording).unwrap().unwrap();
    let stamps = source::frame_stamps(&recording).unwrap();
    let estimate = (0..stamps.len()).filter(|frame| frame % 50 < 37).map(|frame| {
        let earlier = reference.poses().iter().rfind(|(at, _)| *at <= stamps[frame]).unwrap().1;
        let drift = Vector3::new(1.0, -2.0, 0.5) * 1e-4 * frame as f64;
        (stamps[frame], other_from_world() * earlier * Pose::new(drift, drift.zxy()))
    });
    let folder = tempfile::tempdir().unwrap();
    estimate.collect::<Trajectory>().write(folder.path().join("estimate.txt")).unwrap();

    let report =
        json(eval(folder.path(), &["estimate.txt", recording.to_str().unwrap(), "--json"]));
    assert_eq!([&report["frames"], &report["frames_with_pose"]], [300, 222]);
    // From `evo_ape tum groundtruth.txt estimate.txt -a --t_max_diff 0.02`, and from `evo_rpe` with
    // `--delta 15 --all_pairs` in place of `-a`, without and with `-r angle_deg`.
    for (key, by_evo) in [("ate_m", 0.020940), ("rpe_m", 0.016286), ("turn_error_deg", 1.108142)] {
        assert!((report[key]["rmse"].as_f64().unwrap() - by_evo).abs() < 1e-6, "{key}: {report}");
    }
}
