//! Recordings in every folder layout, intact and damaged.

mod as_saved;
mod calibration;
mod captures;
mod euroc;
mod kinect;
mod layouts;
mod phones;
mod real;
mod room;
mod sens;
mod unlisted;

use crate::common;
use bundleflow::geometry::{Intrinsics, Size};
use bundleflow::image::{Image, write_colour, write_depth, write_grey};
use bundleflow::source::{self, CalibrationOverride, SourceError, SourceInfo};
use std::fs;
use std::path::PathBuf;

const SIZE: Size = Size::new(8, 6);
const LENS: Intrinsics = Intrinsics::pinhole(10.0, 11.0, 3.5, 2.5);
const FLAG: CalibrationOverride = CalibrationOverride::NONE.with_intrinsics(Some(LENS));

/// A temporary recording. Each image is filled with one value, which tells it from the others.
struct Recording {
    path: PathBuf,
    _parent: tempfile::TempDir,
}

impl Recording {
    fn named(name: &str) -> Self {
        let parent = tempfile::tempdir().unwrap();
        let path = parent.path().join(name);
        fs::create_dir_all(&path).unwrap();
        Self { path, _parent: parent }
    }

    fn file(&self, name: &str) -> PathBuf {
        let path = self.path.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn text(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::write(self.file(name), text).unwrap();
    }

    fn images(&self, colour: &str, depth: &str, size: Size, value: u8) {
        write_colour(self.file(colour), &Image::filled(size, [value; 3])).unwrap();
        write_depth(self.file(depth), &Image::filled(size, value.into())).unwrap();
    }

    fn frame(&self, number: u8, size: Size) {
        let name = |kind| format!("frame-{number:06}.{kind}.png");
        self.images(&name("color"), &name("depth"), size, number);
    }

    /// With `rgb/N.png` and `depth/N.png` for N from 1 to 3, but no list.
    fn unlisted() -> Self {
        let recording = Self::named("my café scan");
        for n in 1..=3 {
            recording.images(&format!("rgb/{n}.png"), &format!("depth/{n}.png"), SIZE, n);
        }
        recording
    }

    fn info(&self, given: &CalibrationOverride) -> Result<SourceInfo, SourceError> {
        source::open(&self.path, given).map(|source| source.info().clone())
    }

    /// Each frame as `stamp colour depth`, or as its error.
    fn replay(&self) -> Vec<String> {
        let mut source = source::open(&self.path, &FLAG).unwrap();
        let frames: Vec<_> = std::iter::from_fn(|| source.next_frame()).collect();
        assert_eq!(source.info().frames, Some(frames.len()));
        assert!(frames.iter().map(|frame| frame.position).eq(0..frames.len()));
        let described = frames.into_iter().map(|frame| match (frame.stamp, frame.decode()) {
            (at, Ok(image)) => {
                format!("{at} {} {}", image.colour()[[0, 0]][0], image.depth()[[0, 0]])
            }
            (_, Err(error)) => error.to_string(),
        });
        described.collect()
    }

    #[track_caller]
    fn assert_refused(&self, given: &CalibrationOverride, words: &str) {
        let message = self.info(given).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}

const RGB: &str = "# colour\n1.0 rgb/1.png\n1.1 rgb/2.png\n1.2 rgb/3.png\n";
const DEPTH: &str = "1.01 depth/1.png\n1.09 depth/2.png\n1.2 depth/3.png\n";
const REPLAY: [&str; 3] = ["1.000000 1 1", "1.100000 2 2", "1.200000 3 3"];

#[test]
fn lists_pair_closest_first_once_absent_files_are_left_out() {
    let recording = Recording::unlisted();
    recording.text("rgb.txt", "1.000 rgb/1.png\n1.015 rgb/2.png\n1.1 rgb/3.png");
    recording.text("depth.txt", "1.010 depth/1.png\n1.1 depth/gone.png\n1.12 depth/3.png");
    assert_eq!(recording.replay(), ["1.015000 2 1", "1.100000 3 3"]);
    let warnings = recording.info(&FLAG).unwrap().warnings;
    assert!(warnings[0].contains("depth.txt, line 2: `depth/gone.png` is absent"), "{warnings:?}");
    assert!(warnings[1].starts_with("1 of 3 colour images"), "{warnings:?}");
    assert_eq!(recording.info(&FLAG).unwrap().unpaired, [1, 0]);
}

#[test]
fn a_list_that_is_cut_short_or_out_of_order_is_read_with_a_warning() {
    let recording = Recording::unlisted();
    recording.text("rgb.txt", "1.0 rgb/1.png\n2.0 rgb/2.png\n3.");
    recording.text("depth.txt", "2.0 depth/2.png\n1.0 depth/1.png\n");
    assert_eq!(recording.replay(), ["1.000000 1 1", "2.000000 2 2"]);
    let warnings = recording.info(&FLAG).unwrap().warnings;
    assert!(warnings[0].contains("rgb.txt, line 3: is cut short"), "{warnings:?}");
    assert!(warnings[1].contains("depth.txt, line 2: time goes backwards"), "{warnings:?}");
}

#[test]
fn a_configured_calibration_that_contradicts_the_recording_is_pointed_out() {
    let open = |given| bundleflow::source::open(common::sample(), &given).unwrap().info().clone();
    let mut calibration = open(CalibrationOverride::default()).calibration;
    let warnings =
        |calibration| open(CalibrationOverride::NONE.with_calibration(calibration)).warnings;
    assert_eq!(warnings(Some(calibration)), [""; 0]);
    // What a flag changes is not the configuration's doing.
    let same = Some(calibration);
    let depth_units_per_metre = Some(4000.0);
    let scaled = CalibrationOverride::NONE
        .with_calibration(same)
        .with_depth_units_per_metre(depth_units_per_metre);
    assert_eq!(open(scaled).warnings, [""; 0]);
    calibration.colour.fx *= 1.1;
    assert!(warnings(Some(calibration))[0].contains("differs from the source's own"));
}

#[test]
fn lists_are_read_in_any_common_text_format() {
    let recording = Recording::unlisted();
    recording.text("DEPTH.TXT", DEPTH);
    for n in 1..=3 {
        let copy = recording.file(&format!("Küche 1, left/{n}.PNG"));
        fs::copy(recording.file(&format!("rgb/{n}.png")), copy).unwrap();
    }
    let variants: [Vec<u8>; _] = [
        RGB.into(),
        format!("\u{feff}{}", RGB.replace('\n', " \r\n\r\n")).into(),
        format!("\u{feff}{RGB}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        RGB.replace(' ', "\t").into(),
        RGB.replace("# colour", "timestamp filename").replace(' ', ",").into(),
        RGB.replace("rgb/", ".\\rgb\\").into(),
        RGB.to_uppercase().into(),
        RGB.replace("rgb/", "Küche 1, left/").into(),
        RGB.replace("rgb/", "\"Küche 1, left/").replace("png", "PNG\" # note").into(),
        RGB.lines().rev().collect::<Vec<_>>().join("\n").into(),
        format!("1.1 rgb/3.png\n{RGB}").into(),
    ];
    for bytes in variants {
        recording.text("rgb.txt", &bytes);
        assert_eq!(recording.replay(), REPLAY, "{}", String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn associations_come_in_either_order_whatever_the_names() {
    let recording = Recording::named("scan");
    for n in 1..=3 {
        recording.images(&format!("with depth/{n}.png"), &format!("z/{n}.png"), SIZE, n);
    }
    for row in ["1.T with depth/N.png 1.T5 z/N.png\n", "1.T5 z/N.png 1.T with depth/N.png\n"] {
        let line = |n: u8| row.replace('T', &(n - 1).to_string()).replace('N', &n.to_string());
        recording.text("associate.txt", [1, 2, 3].map(line).concat());
        assert_eq!(recording.replay(), REPLAY, "{row}");
    }
}

#[test]
fn unusable_lists_name_the_cause() {
    let recording = Recording::unlisted();
    recording.text("rgb.txt", RGB);
    recording.assert_refused(&FLAG, "depth.txt is missing");
    for (list, words) in [
        ("# nothing", "depth.txt: lists no images"),
        ("1.0 depth/1.png\n1.1\n", "depth.txt, line 2: must be `seconds path`"),
        ("depth/1.png 1.0", "line 1: `depth/1.png` is not a time in seconds"),
        ("1.0 elsewhere/1.png", "line 1: `elsewhere/1.png` does not exist"),
        ("1,0,depth/1.png", "decimal points"),
        ("1000 depth/1.png", "put both on one clock"),
        ("1.0 rgb/1.png", "is 8-bit RGB, but depth must be a 16-bit grey PNG"),
    ] {
        recording.text("depth.txt", list);
        recording.assert_refused(&FLAG, words);
    }
}

#[test]
fn frame_folders_run_in_numeric_order_at_thirty_a_second() {
    let recording = Recording::named("seq-01");
    recording.frame(100, SIZE);
    recording.images("frame-20.color.jpg", "frame-20.depth.png", SIZE, 20);
    recording.images("Frame-4.COLOR.PNG", "frame-000004.depth.PNG", SIZE, 4);
    write_colour(recording.file("frame-4.color.jpg"), &Image::filled(SIZE, [99; 3])).unwrap();
    assert_eq!(recording.replay(), ["0.133333 4 4", "0.666667 20 20", "3.333333 100 100"]);
    assert!(recording.info(&FLAG).unwrap().warnings[0].contains("repeat a frame's number"));
}

#[test]
fn a_bad_image_costs_only_its_frame() {
    let recording = Recording::named("scan");
    (0..8).for_each(|number| recording.frame(number, SIZE));
    let other = Size::new(4, 3);
    recording.text("frame-000000.color.png", b"\x89PNG");
    fs::remove_file(recording.file("frame-000002.depth.png")).unwrap();
    fs::remove_file(recording.file("frame-000003.color.png")).unwrap();
    write_grey(recording.file("frame-000004.depth.png"), &Image::filled(SIZE, 1)).unwrap();
    write_depth(recording.file("frame-000005.depth.png"), &Image::filled(other, 1)).unwrap();
    recording.frame(6, other);
    let expected = [
        "frame-000000.color.png: is damaged",
        "0.033333 1 1",
        "frame-000002.depth.png: is absent",
        "frame-000003.color.png: is absent",
        "frame-000004.depth.png: is 8-bit grey",
        "frame-000005.depth.png: colour is 8x6 but depth is 4x3",
        "frame-000006.color.png: is 4x3, but the recording began at 8x6",
        "0.233333 7 7",
    ];
    let replay = recording.replay();
    assert_eq!(replay.len(), expected.len());
    assert!(replay.iter().zip(expected).all(|(got, words)| got.contains(words)), "{replay:#?}");
    let warnings = recording.info(&FLAG).unwrap().warnings.concat();
    assert!(warnings.contains("2 frame(s) lack an image, such as"), "{warnings}");
}

#[test]
fn a_wrong_path_is_named_and_a_recording_nearby_suggested() {
    let recording = Recording::named("seq-01");
    let message = |name| source::open(recording.path.join(name), &FLAG).err().unwrap().to_string();
    assert!(message("absent").contains("absent: cannot be opened"));
    assert!(message("").contains("is not a recording: it is empty"));
    recording.text("walks/first.bag", "#ROSBAG V2.0\n");
    assert!(message("walks").ends_with("first.bag"), "{}", message("walks"));
    recording.frame(0, SIZE);
    for wrong in ["..", "frame-000000.color.png"] {
        assert!(message(wrong).ends_with("seq-01"), "{}", message(wrong));
    }
}

#[test]
fn topics_for_a_folder_and_comments_in_json_are_pointed_out() {
    let recording = Recording::unlisted();
    let topics = source::Topics::default().with_depth(Some("/depth".into()));
    let opened = source::open_topics(&recording.path, &FLAG, &topics).unwrap();
    assert!(opened.info().warnings.concat().contains("the choice of topics is ignored"));
    recording.text("intrinsic.json", "// left camera\n{}");
    recording.assert_refused(&CalibrationOverride::default(), "line 1: expected value; save it");
}

#[test]
fn pose_files_are_the_reference_unless_untracked() {
    let recording = Recording::named("scan");
    recording.frame(0, SIZE);
    assert_eq!(source::reference(&recording.path).unwrap(), None);
    recording.text("frame-000000.pose.txt", "-inf ".repeat(16));
    recording.text("frame-000001.pose.txt", "-1.#INF ".repeat(16));
    recording.text("frame-000003.pose.txt", "0\t-1\t0\t1\r\n1 0 0 2\r\n0 0 1.0e0 3\r\n0 0 0 1");
    let reference = source::reference(&recording.path).unwrap().unwrap();
    let [(stamp, world_from_camera)] = reference.poses() else { panic!("{reference:?}") };
    assert_eq!(stamp.nanos, 100_000_000);
    let point = world_from_camera.transform_point(&[1.0, 0.0, 0.0].into());
    assert!((point.coords - nalgebra::Vector3::new(1.0, 3.0, 3.0)).norm() < 1e-12);

    for (text, words) in [
        ("1 0 0 0\n0 1 0 0", "has 8 numbers"),
        ("1 0 0 0\n0 1 0 0\n0 0 1 0\n1 2 3 1", "is not a rigid pose"),
        ("1 0 0 0\n0 -1 0 0\n0 0 1 0\n0 0 0 1", "is not a rigid pose"),
    ] {
        recording.text("frame-000003.pose.txt", text);
        let message = source::reference(&recording.path).unwrap_err().to_string();
        assert!(message.contains(&format!("frame-000003.pose.txt: {words}")), "{message}");
        assert_eq!(recording.replay(), ["0.000000 0 0"]);
    }
}

#[test]
fn only_bonn_poses_are_moved_from_the_marker_to_the_lens() {
    for (name, forward) in [("rgbd_bonn_x", [0.2256, -0.7633, -0.6054]), ("bonnie", [0., 0., 1.])] {
        let recording = Recording::named(name);
        recording.text("rgb.txt", "");
        recording.text("groundtruth.txt", "1.0 0 0 0 0 0 0 1");
        let pose = source::reference(&recording.path).unwrap().unwrap().poses()[0].1;
        let error = pose * nalgebra::Vector3::z() - nalgebra::Vector3::from(forward);
        assert!(error.norm() < 1e-3, "{name}: {pose}");
    }
}
