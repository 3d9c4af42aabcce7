//! `replay` and `demo` through the binary: their files, their flags, and that they repeat.

mod bad_input;
mod timing;

use crate::common;
use crate::common::program::{Ended, Run, bundleflow, subcommand};
use crate::common::sample;
use bundleflow::eval::{MAX_DIFF_S, evaluate};
use bundleflow::pipeline::Settings;
use bundleflow::{image, source};
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

const REPEATABLE: [&str; 4] = ["trajectory.txt", "trajectory_live.txt", "frames.csv", "graph.g2o"];

/// Every file under `folder`, by its path from there.
fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let path = entry.path();
        let name = PathBuf::from(entry.file_name());
        if path.is_dir() {
            files.extend(contents(&path).into_iter().map(|(rest, bytes)| (name.join(rest), bytes)));
        } else {
            files.insert(name, fs::read(path).unwrap());
        }
    }
    files
}

/// A copy of the sample that a test may change.
fn copy_of_sample() -> tempfile::TempDir {
    let copy = tempfile::tempdir().unwrap();
    for (name, bytes) in contents(&sample()) {
        let path = copy.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    copy
}

/// The images that `rgb.txt` or `depth.txt` names, in order.
fn listed(recording: &Path, kind: &str) -> Vec<String> {
    let list = fs::read_to_string(recording.join(format!("{kind}.txt"))).unwrap();
    let rows = list.lines().filter(|row| !row.starts_with('#'));
    rows.map(|row| row.split_once(' ').unwrap().1.into()).collect()
}

/// Rewrites `rgb.txt` or `depth.txt`.
fn list(recording: &Path, kind: &str, names: impl Iterator<Item = String>, interval_s: f64) {
    let rows = names.enumerate().map(|(i, name)| format!("{:.6} {name}\n", i as f64 * interval_s));
    fs::write(recording.join(format!("{kind}.txt")), rows.collect::<String>()).unwrap();
}

fn synth(flags: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let mut command = bundleflow();
    Ended::of(command.arg("synth").arg(folder.path()).args(flags.split(' '))).assert(0, &[]);
    folder
}

/// Parses a line strictly: one space between fields, and none after the last.
fn numbers(line: &str) -> Vec<f64> {
    let finite = |field: &str| field.parse().ok().filter(|value: &f64| value.is_finite());
    line.split(' ').map(|field| finite(field).unwrap_or_else(|| panic!("`{line}`"))).collect()
}

fn assert_unit(quaternion: &[f64]) {
    let squared: f64 = quaternion.iter().map(|part| part * part).sum();
    assert!(quaternion.len() == 4 && (squared - 1.0).abs() < 1e-7, "{quaternion:?}");
}

#[test]
fn trajectories_are_strict_tum_with_the_source_s_stamps() {
    let run = Run::of(&sample(), "");
    let reference = source::reference(sample()).unwrap().unwrap();
    let stamps: Vec<_> = reference.poses().iter().map(|(stamp, _)| stamp.to_string()).collect();
    for name in ["trajectory.txt", "trajectory_live.txt"] {
        let text = run.text(name);
        let lines: Vec<_> = text.lines().filter(|line| !line.starts_with('#')).collect();
        assert!(text.ends_with('\n'));
        assert_eq!(lines.iter().map(|l| l.split(' ').next().unwrap()).collect::<Vec<_>>(), stamps);
        lines.iter().for_each(|line| assert_unit(&numbers(line)[4..]));
        assert_eq!(numbers(lines[0])[1..], [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0]);

        // There is no alignment, so that poses written as `camera_from_world` would fail.
        let moved = reference.poses()[0].1.inv_mul(&reference.poses()[29].1);
        let error =
            common::tracked::PoseError::between(&moved, &run.trajectory(name).poses()[29].1);
        println!("{name} ends {error} from the truth");
        assert!(error.cm < 1.0 && error.deg < 0.5);
    }
}

#[test]
fn the_report_and_the_summary_describe_the_run() {
    let run = Run::new();
    let ended = run.replay(&sample(), "").assert(0, &["288x216", "calibration.toml"]);
    for words in ["30 of 30 tracked", "ATE", run.path.to_str().unwrap()] {
        assert!(ended.stdout.contains(words), "{}", ended.stdout);
    }
    run.assert_consistent();
    let report = run.report();
    assert_eq!(["frames", "tracked", "loops"].map(|key| run.count(key)), [30, 30, 0]);
    assert_eq!(report["backend"], common::backend_name());
    let figure = |pointer: &str| report.pointer(pointer).and_then(|at| at.as_f64()).expect(pointer);
    assert!(figure("/fps") > 0.0 && figure("/latency_ms/median") > 0.0);
    assert!(figure("/latency_ms/p99") >= figure("/latency_ms/median"));
    for stage in ["decode", "prepare", "match", "scene_flow", "accumulate"] {
        assert!(figure(&format!("/stage_ms/{stage}/median")) > 0.0, "{stage}");
    }
    let reference = source::reference(sample()).unwrap().unwrap();
    let errors = evaluate(&run.trajectory("trajectory.txt"), &reference, MAX_DIFF_S).unwrap();
    assert!((figure("/ate_cm") - 100.0 * errors.ate_m.rmse).abs() < 1e-5);
}

#[test]
fn the_reference_scores_a_run_and_does_not_affect_it() {
    let bare = copy_of_sample();
    fs::remove_file(bare.path().join("groundtruth.txt")).unwrap();
    let with = Run::of(&sample(), "--frames ..10");
    let without = Run::of(bare.path(), "--frames ..10");
    assert!(with.report().get("ate_cm").is_some() && without.report().get("ate_cm").is_none());
    assert_eq!(with.text("trajectory.txt"), without.text("trajectory.txt"));
}

#[test]
fn frames_csv_counts_what_each_filter_leaves_and_masks_match_it() {
    let run = Run::of(&sample(), "--save-masks");
    let rows = run.rows();
    assert_eq!((rows.len(), contents(&run.path.join("masks")).len()), (30, 30));
    let mut marked = Vec::new();
    for (frame, row) in rows.iter().enumerate() {
        let number = |column: &str| row[column].parse::<f64>().unwrap();
        assert_eq!(
            (number("frame"), &*row["state"], &*row["reason"]),
            (frame as f64, "tracked", "")
        );
        let matches = ["raw", "unmasked", "sorted", "rigid", "still"]
            .map(|filter| number(&format!("matches_{filter}")));
        let pairs = ["pairs", "pairs_rigid", "pairs_area", "pairs_dense"].map(number);
        assert!(matches.iter().rev().is_sorted() && pairs.iter().rev().is_sorted(), "{row:?}");
        assert!(frame == 0 || matches[4] > 0.0 && pairs[3] > 0.0 && number("sigma_mm") > 0.0);

        let mask = image::read_colour(run.path.join(format!("masks/{frame:06}.png"))).unwrap();
        let count = mask.pixels().iter().filter(|pixel| pixel[0] > 128).count();
        marked.push(count as f64 / mask.size().area() as f64);
        assert!((marked[frame] - number("moving_share")).abs() < 0.05, "{row:?}: {marked:?}");
    }
    assert!(marked[0] == 0.0 && marked[29] > 0.1, "the figure walks in: {marked:?}");
}

#[test]
fn the_graph_has_every_keyframe_at_its_final_pose_and_positive_definite_edges() {
    let recording = synth("--scene room --frames 60 --size 288x216 --colour jpg");
    let run = Run::of(recording.path(), "");
    let graph = run.text("graph.g2o");
    let trajectory = run.text("trajectory.txt");
    let records = |tag: &str| -> Vec<Vec<f64>> {
        graph.lines().filter_map(|line| line.strip_prefix(tag)).map(numbers).collect()
    };
    let vertices = records("VERTEX_SE3:QUAT ");
    let edges = records("EDGE_SE3:QUAT ");
    assert_eq!(vertices.len() + edges.len() + records("FIX ").len(), graph.lines().count());
    assert!(vertices.len() >= 3 && edges.len() >= vertices.len() - 1, "{graph}");

    let poses = trajectory.lines().filter(|line| !line.starts_with('#')).map(numbers);
    let keyframes: Vec<_> =
        poses.zip(run.rows()).filter(|(_, row)| row["keyframe"] == "1").collect();
    assert_eq!((keyframes.len(), run.count("keyframes")), (vertices.len(), vertices.len()));
    for (id, (vertex, (pose, _))) in vertices.iter().zip(keyframes).enumerate() {
        assert_eq!(vertex[0], id as f64);
        assert_unit(&vertex[4..]);
        assert!((1..4).all(|axis| (vertex[axis] - pose[axis]).abs() < 1e-8), "{vertex:?}");
    }
    for edge in edges {
        assert_eq!(edge.len(), 2 + 7 + 21);
        assert!(edge[0] != edge[1] && edge[0].max(edge[1]) < vertices.len() as f64);
        assert_unit(&edge[5..9]);
        let information = nalgebra::Matrix6::from_fn(|row, column| {
            let (row, column) = (row.min(column), row.max(column));
            edge[9 + row * (11 - row) / 2 + column]
        });
        assert!(information.cholesky().is_some(), "{information}");
    }
}

#[test]
fn the_saved_configuration_has_what_ran() {
    let run = Run::of(&sample(), "--frames 2..5 --set sift.max_keypoints=300 --depth-scale 4000");
    let mut saved = Settings::default();
    let mut expected = Settings::default();
    saved.merge_file(run.path.join("config.toml")).unwrap();
    expected
        .set(&["capture.first_frame=2", "capture.end_frame=5", "sift.max_keypoints=300"])
        .unwrap();
    let mut camera = source::open(sample(), &Default::default()).unwrap().info().calibration;
    camera.depth_units_per_metre = 4000.0;
    expected.calibration = Some(camera);
    assert_eq!(saved, expected);
    assert!(run.rows().iter().all(|row| row["keypoints"].parse::<u32>().unwrap() <= 300));
}

#[test]
fn a_replay_repeats_byte_for_byte() {
    // The whole demo has a moving figure, many solves and a loop closure.
    let recording = synth("--size 256x192 --colour jpg");
    let flags = "--stride 2 --set sift.max_keypoints=600";
    let first = Run::of(recording.path(), &format!("{flags} --threads 1"));
    assert!(first.count("keyframes") >= 8 && first.count("loops") >= 1, "{}", first.report());
    assert_ne!(first.trajectory("trajectory.txt"), first.trajectory("trajectory_live.txt"));

    let assert_same = |run: &Run, how: &str| {
        let [map, expected] =
            [run, &first].map(|run| fs::read(run.path.join("map.bfmap")).unwrap());
        assert!(map == expected, "map.bfmap differs {how}");
        for name in REPEATABLE {
            let text = run.text(name);
            let expected = first.text(name);
            let differing = text.lines().zip(expected.lines()).find(|(a, b)| a != b);
            assert!(text == expected, "{name} differs {how}: {differing:?}");
        }
    };
    for more in ["--threads 8", "--threads 3 --save-masks"] {
        assert_same(&Run::of(recording.path(), &format!("{flags} {more}")), more);
    }
    fs::remove_file(recording.path().join("calibration.toml")).unwrap();
    let again = Run::new();
    let mut command = again.command(recording.path(), "");
    Ended::of(command.arg("--config").arg(first.path.join("config.toml"))).assert(0, &[]);
    assert_same(&again, "from config.toml");
    assert_eq!(again.text("config.toml"), first.text("config.toml"));
}

#[test]
fn a_replay_without_some_depth_and_with_changing_settings_repeats_on_many_threads() {
    let recording = synth("--size 256x192 --frames 24");
    let blank = image::Image::filled(bundleflow::geometry::Size::new(256, 192), 0);
    for name in &listed(recording.path(), "depth")[6..9] {
        image::write_depth(recording.path().join(name), &blank).unwrap();
    }
    let mut later = Settings::default();
    later.set(&["sift.min_contrast=12"]).unwrap();
    let config = recording.path().join("changing.toml");
    fs::write(&config, Settings::default().changing_to(&later, 14).unwrap().to_toml()).unwrap();
    let [one, many] = [1, 16].map(|threads| {
        let run = Run::new();
        let mut command = run.command(recording.path(), &format!("--threads {threads}"));
        Ended::of(command.arg("--config").arg(&config)).assert(0, &[]);
        run
    });
    let keypoints = |frame: usize| many.rows()[frame]["keypoints"].parse::<usize>().unwrap();
    assert!(
        keypoints(7) > 100 && 3 * keypoints(14) < 2 * keypoints(13),
        "{}",
        many.text("frames.csv")
    );
    assert!(REPEATABLE.iter().all(|name| one.text(name) == many.text(name)));
}

#[test]
fn frames_and_stride_choose_by_position() {
    let stamps = source::frame_stamps(sample()).unwrap();
    for (flags, expected) in [
        ("--frames 5..9", vec![5, 6, 7, 8]),
        ("--frames ..2", vec![0, 1]),
        ("--frames 29..", vec![29]),
        ("--frames 27..99", vec![27, 28, 29]),
        ("--stride 4", vec![0, 4, 8, 12, 16, 20, 24, 28]),
        ("--frames 4..13 --stride 3", vec![4, 7, 10]),
    ] {
        let run = Run::of(&sample(), flags);
        assert_eq!((run.measured(), run.count("frames")), (expected.clone(), expected.len()));
        let trajectory = run.trajectory("trajectory.txt");
        let written = trajectory.poses().iter().map(|&(stamp, _)| stamp);
        assert!(written.eq(expected.iter().map(|&frame| stamps[frame])), "{flags}");
    }
}

#[test]
fn an_earlier_run_is_replaced_only_by_force() {
    let run = Run::of(&sample(), "--frames ..4 --save-masks");
    fs::write(run.path.join("notes.txt"), "mine").unwrap();
    let before = contents(&run.path);
    run.replay(&sample(), "--frames ..2").assert(1, &["already there", "--force"]);
    // Nor does a forced run that cannot start destroy anything.
    run.replay(&sample().join("absent"), "--force").assert(1, &["absent"]);
    run.replay(&sample(), "--force --set sift.max_keypoints=0").assert(2, &["max_keypoints"]);
    let tiny = synth("--frames 2 --size 24x16");
    run.replay(tiny.path(), "--force").assert(1, &["24x16"]);
    assert!(contents(&run.path) == before, "a run that failed to start changed the folder");

    run.replay(&sample(), "--frames ..2 --force").assert(0, &[]);
    assert_eq!((run.measured(), run.text("notes.txt")), (vec![0, 1], "mine".into()));
    assert!(!run.path.join("masks/000003.png").exists(), "a mask of the earlier run is left");
}

#[test]
fn the_input_is_unchanged() {
    let recording = copy_of_sample();
    let before = contents(recording.path());
    Run::of(recording.path(), "--frames ..8 --save-masks");
    assert!(contents(recording.path()) == before);
}

#[test]
fn the_demo_needs_no_file_and_takes_a_new_folder_each_time() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["1", "2"] {
        let mut command = subcommand("demo", "--frames ..4");
        let ended = Ended::of(command.current_dir(&folder)).assert(0, &[]);
        let out = Path::new("runs").join(name);
        for words in ["4 of 4 tracked", "ATE", out.to_str().unwrap()] {
            assert!(ended.stdout.contains(words), "{}", ended.stdout);
        }
        assert!(REPEATABLE.iter().all(|file| folder.path().join(&out).join(file).is_file()));
    }
}

#[test]
fn a_slow_figure_in_view_from_the_start_does_not_drag_the_pose() {
    let run = Run::of(&sample(), "--frames 10..");
    assert_eq!(run.count("tracked"), 20);
    assert!(run.report()["ate_cm"].as_f64().unwrap() < 1.0);
}

#[test]
fn keyframes_stay_few_without_the_dense_term() {
    let run = Run::of(&sample(), "--set tracking.dense=false");
    assert_eq!(run.count("tracked"), 30);
    assert!(run.count("keyframes") < 8);
}

#[test]
fn a_frozen_stream_is_flagged() {
    let folder = tempfile::tempdir().unwrap();
    let run = Run::new();
    let files = contents(&sample());
    let colours: Vec<_> = files.keys().filter(|path| path.starts_with("rgb")).collect();
    for (path, bytes) in &files {
        let bytes = if colours[11..14].contains(&path) { &files[colours[10]] } else { bytes };
        fs::create_dir_all(folder.path().join(path).parent().unwrap()).unwrap();
        fs::write(folder.path().join(path), bytes).unwrap();
    }
    run.replay(folder.path(), "").assert(0, &["frame 11 repeats the colour"]);
    assert_eq!(run.count("repeated"), 3);
}
