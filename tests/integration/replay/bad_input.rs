//! Each bad input gets a clear message or a counted skip, and the results so far are kept.

use super::{copy_of_sample, list, listed};
use crate::common::program::{Ended, Run};
use crate::common::sample;
use bundleflow::geometry::Size;
use bundleflow::image::{Image, write_colour, write_depth, write_grey};
use std::fs;
use std::path::Path;

const SIZE: Size = Size::new(288, 216);
const OTHER_SIZE: Size = Size::new(144, 108);

#[track_caller]
fn assert_refused(recording: &Path, flags: &str, status: i32, words: &[&str]) {
    let run = Run::new();
    let ended = run.replay(recording, flags).assert(status, words);
    assert!(ended.stdout.is_empty(), "{}", ended.stdout);
    assert!(!run.path.exists(), "a run that never began left a folder");
}

/// A copy of the sample after `damage(colour, depth)` on the files of `frames`.
fn damaged_sample(frames: &[usize], damage: impl Fn(&Path, &Path)) -> tempfile::TempDir {
    let copy = copy_of_sample();
    let [colour, depth] = ["rgb", "depth"].map(|kind| listed(copy.path(), kind));
    for &frame in frames {
        damage(&copy.path().join(&colour[frame]), &copy.path().join(&depth[frame]));
    }
    copy
}

/// Damages frames 0 and 5 of eight. They must be skipped with `words`, and the rest tracked.
#[track_caller]
fn assert_skipped(words: &[&str], damage: impl Fn(&Path, &Path)) {
    let recording = damaged_sample(&[0, 5], damage);
    let run = Run::new();
    let ended = run.replay(recording.path(), "--frames ..8").assert(0, words);
    assert!(ended.stdout.contains("2 skipped"), "{}", ended.stdout);
    assert_eq!((run.frames_in(&["skipped"]), run.measured()), (vec![0, 5], vec![1, 2, 3, 4, 6, 7]));
    run.assert_consistent();
    let reason = &run.rows()[5]["reason"];
    assert!(reason.contains("2.900000"), "the file is not named: {reason}");
    assert!(words.iter().all(|word| reason.contains(word)), "{reason}");
}

fn cut_short(path: &Path) {
    let bytes = fs::read(path).unwrap();
    fs::write(path, &bytes[..bytes.len() / 2]).unwrap();
}

fn eight_bit(_: &Path, depth: &Path) {
    write_grey(depth, &Image::filled(SIZE, 100)).unwrap();
}

fn smaller_depth(_: &Path, depth: &Path) {
    write_depth(depth, &Image::filled(OTHER_SIZE, 5000)).unwrap();
}

#[test]
fn a_missing_or_empty_folder_is_named() {
    let empty = tempfile::tempdir().unwrap();
    assert_refused(&empty.path().join("absent"), "", 1, &["absent", "cannot be opened"]);
    assert_refused(empty.path(), "", 1, &["is not a recording", "is empty"]);
}

#[test]
fn a_missing_image_is_named_and_counted() {
    let recording = damaged_sample(&[5], |colour, _| fs::remove_file(colour).unwrap());
    let run = Run::new();
    run.replay(recording.path(), "").assert(0, &["rgb/2.900000.jpg", "absent", "1 such"]);
    assert_eq!(run.count("tracked"), 29);
    assert!(!run.text("trajectory.txt").contains("\n2.900000 "));
}

#[test]
fn a_corrupt_image_costs_one_frame() {
    assert_skipped(&[".jpg", "damaged"], |colour, _| cut_short(colour));
    assert_skipped(&[".png", "damaged"], |_, depth| cut_short(depth));
    assert_skipped(&["neither PNG nor JPEG"], |colour, _| fs::write(colour, "some text").unwrap());
}

#[test]
fn eight_bit_depth_is_refused_by_name() {
    assert_skipped(&["16-bit"], eight_bit);
    let recording = damaged_sample(&Vec::from_iter(0..30), eight_bit);
    assert_refused(recording.path(), "", 1, &["2.733333.png", "16-bit"]);
}

#[test]
fn mismatched_sizes_are_refused_with_both() {
    assert_skipped(&["288x216", "144x108"], smaller_depth);
    let recording = damaged_sample(&Vec::from_iter(0..30), smaller_depth);
    assert_refused(recording.path(), "", 1, &["2.733333.png", "288x216", "144x108"]);
}

#[test]
fn a_frame_of_another_size_is_skipped() {
    let recording = damaged_sample(&[3], |colour, depth| {
        write_colour(colour, &Image::filled(OTHER_SIZE, [90; 3])).unwrap();
        smaller_depth(colour, depth);
    });
    let run = Run::new();
    run.replay(recording.path(), "--frames ..6").assert(0, &["288x216", "144x108"]);
    assert_eq!((run.frames_in(&["skipped"]), run.measured()), (vec![3], vec![0, 1, 2, 4, 5]));
}

#[test]
fn without_a_calibration_the_remedy_is_named_and_works() {
    let recording = copy_of_sample();
    fs::remove_file(recording.path().join("calibration.toml")).unwrap();
    assert_refused(recording.path(), "", 1, &["camera is unknown", "--intrinsics"]);
    let given = Run::of(recording.path(), "--frames ..5 --intrinsics 236.25,236.25,143.5,107.5");
    let stored = Run::of(&sample(), "--frames ..5");
    assert_eq!(given.text("trajectory.txt"), stored.text("trajectory.txt"));
}

#[test]
fn thirty_blank_frames_at_the_start_are_lost_and_tracking_begins_after_them() {
    let recording = copy_of_sample();
    let path = recording.path();
    write_colour(path.join("black.png"), &Image::filled(SIZE, [0; 3])).unwrap();
    write_depth(path.join("empty.png"), &Image::filled(SIZE, 0)).unwrap();
    for (kind, filler) in [("rgb", "black.png"), ("depth", "empty.png")] {
        let names = std::iter::repeat_n(filler.to_owned(), 30).chain(listed(path, kind));
        list(path, kind, names, 1.0 / 30.0);
    }
    fs::remove_file(path.join("groundtruth.txt")).unwrap();

    let run = Run::new();
    run.replay(path, "--frames ..40").assert(0, &["frame 0 lost", "no depth"]);
    assert_eq!(run.frames_in(&["lost"]), Vec::from_iter(0..30));
    assert_eq!(run.measured(), Vec::from_iter(30..40));
    run.assert_consistent();

    let only_black = Run::new();
    only_black.replay(path, "--frames ..30").assert(1, &["no frame was tracked", "no depth"]);
    assert_eq!(only_black.count("lost"), 30);
    only_black.assert_consistent();
}

#[test]
fn cuda_never_falls_back_but_auto_does() {
    let hidden =
        |run: &Run, flags| Ended::of(run.command(&sample(), flags).env("CUDA_VISIBLE_DEVICES", ""));
    let run = Run::new();
    let built = cfg!(feature = "cuda");
    let cause = if built { "no CUDA device can be used" } else { "--features cuda" };
    let ended = hidden(&run, "--backend cuda").assert(1, &[cause, "--backend cpu"]);
    assert_eq!((ended.stderr.lines().count(), run.path.exists()), (1, false), "{}", ended.stderr);

    let note: &[&str] = if built { &["running on the CPU"] } else { &[] };
    hidden(&run, "--backend auto --frames ..2").assert(0, note);
    assert_eq!(run.report()["backend"], "cpu");
}

#[test]
fn bad_flags_and_settings_are_bad_usage() {
    for (flags, words) in [
        ("--set sift.max_keypoint=500", &["`sift.max_keypoint`", "sift.max_keypoints"][..]),
        ("--set matching.max_ratio=1.5", &["matching.max_ratio", "1.5", "must be from"]),
        ("--set tracking.dense=3", &["tracking.dense"]),
        ("--config absent.toml", &["absent.toml"]),
        ("--frames 9..3", &["--frames"]),
        ("--frames 30..", &["--frames", "30 frames"]),
        ("--stride 0", &["--stride"]),
        ("--threads 0", &["--threads"]),
        ("--intrinsics 1,2,3", &["--intrinsics", "four numbers"]),
        ("--backend metal", &["--backend", "cuda"]),
    ] {
        assert_refused(&sample(), flags, 2, words);
    }
}

#[test]
fn a_bad_settings_file_names_itself_and_the_key() {
    for (text, key) in [
        ("[sift]\nmax_keypoint = 500", "sift.max_keypoint"),
        ("[tracking]\nlag_frames = 99", "tracking.lag_frames"),
    ] {
        let run = Run::new();
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, text).unwrap();
        let name = file.path().to_str().unwrap();
        Ended::of(run.command(&sample(), "").args(["--config", name])).assert(2, &[name, key]);
    }
}

#[test]
fn an_unwritable_folder_is_named() {
    let run = Run::new();
    fs::write(&run.path, "a file").unwrap();
    run.replay(&sample(), "").assert(1, &["cannot write", run.path.to_str().unwrap()]);
    assert_eq!(fs::read_to_string(&run.path).unwrap(), "a file");
}
