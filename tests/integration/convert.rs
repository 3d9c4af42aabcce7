//! `info`, `convert` and the recorder: what is written must read back exactly.

use crate::common::program::{Ended, Run, bundleflow};
use crate::common::sample;
use crate::common::waiting::eventually;
use bundleflow::geometry::{DepthCamera, Intrinsics, Pose, Size, Stamp};
use bundleflow::image::{Image, RgbdImage};
use bundleflow::output::{Recorder, RecordingError, TumWriter};
use bundleflow::source::{self, Raw, RawCalibration, SourceInfo};
use bundleflow::synth::Scene;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

fn convert(from: &Path, to: &Path, flags: &str) -> Ended {
    Ended::of(bundleflow().arg("convert").args([from, to]).args(flags.split_whitespace()))
}

fn info(path: &Path) -> serde_json::Value {
    let ended = Ended::of(bundleflow().args(["info", "--json"]).arg(path)).assert(0, &[]);
    serde_json::from_str(&ended.stdout).unwrap()
}

fn read(path: &Path) -> (SourceInfo, Vec<(Stamp, RgbdImage)>) {
    let mut source = source::open(path, &Default::default()).unwrap();
    let frames = std::iter::from_fn(|| source.next_frame());
    let frames = frames.map(|frame| (frame.stamp, frame.decode().unwrap())).collect();
    (source.info().clone(), frames)
}

#[test]
fn frames_and_calibration_survive_both_formats_exactly() {
    let scratch = tempfile::tempdir().unwrap();
    let [file, folder, direct] =
        ["ä b.MCAP", "back", "direct"].map(|name| scratch.path().join(name));
    convert(&sample(), &file, "").assert(0, &["the reference poses are not in the MCAP file"]);
    convert(&file, &folder, "").assert(0, &[]);
    convert(&sample(), &direct, "").assert(0, &[]);
    let (original, frames) = read(&sample());
    for path in [&file, &folder, &direct] {
        let (info, copied) = read(path);
        assert!(copied == frames, "{}", path.display());
        assert_eq!((info.calibration, info.warnings), (original.calibration, vec![]));
    }
    let [kept, truth] = [direct, sample()].map(|path| source::reference(path).unwrap().unwrap());
    assert_eq!(kept.poses().len(), truth.poses().len());
    for ((at, kept), (true_at, truth)) in kept.poses().iter().zip(truth.poses()) {
        assert!(at == true_at && (kept.to_matrix() - truth.to_matrix()).norm() < 1e-8);
    }
}

#[test]
fn overwriting_needs_force_and_never_touches_the_input() {
    let scratch = tempfile::tempdir().unwrap();
    let [file, folder] = ["scan.mcap", "scan"].map(|name| scratch.path().join(name));
    fs::write(&file, "precious").unwrap();
    convert(&sample(), &file, "").assert(1, &["scan.mcap is already there", "--force"]);
    convert(&sample(), scratch.path(), "--force").assert(1, &["is not empty"]);
    convert(&folder, &file, "--force").assert(1, &["cannot be opened"]);
    let taken = Recorder::create(&file, false, &read(&sample()).0, None).err();
    assert!(matches!(taken, Some(RecordingError::Exists(_))));
    assert_eq!(fs::read(&file).unwrap(), b"precious");

    convert(&sample(), &file, "--force").assert(0, &[]);
    convert(&file, &scratch.path().join("./scan.mcap"), "--force").assert(2, &["in the input"]);
    convert(&file, &folder, "--colour jpg").assert(0, &[]);
    convert(&folder, &folder.join("new/copy"), "").assert(2, &["in the input"]);
    let roundabout = scratch.path().join("new/../scan");
    let list = fs::read(folder.join("rgb.txt")).unwrap();
    convert(&folder, &roundabout, "").assert(2, &["in the input"]);
    convert(&file, &roundabout, "").assert(1, &["is not empty"]);
    assert_eq!(fs::read(folder.join("rgb.txt")).unwrap(), list);
    convert(&file, &scratch.path().join("scan.bag"), "").assert(2, &[".bag cannot be written"]);
    assert_eq!(info(&file)["frames"], 30);
}

#[test]
fn the_camera_s_name_and_so_its_preset_survive_both_formats() {
    let scratch = tempfile::tempdir().unwrap();
    let [named, file, folder] = ["named", "a.mcap", "back"].map(|name| scratch.path().join(name));
    convert(&sample(), &named, "--colour jpg").assert(0, &[]);
    let calibration = fs::read_to_string(named.join("calibration.toml")).unwrap();
    let text = format!("camera = 'Intel RealSense D455 \"left\"'\n{calibration}");
    fs::write(named.join("calibration.toml"), text).unwrap();
    convert(&named, &file, "").assert(0, &[]);
    convert(&file, &folder, "--colour jpg").assert(0, &[]);
    assert_eq!(info(&folder)["camera"], "Intel RealSense D455 \"left\"");
    Run::new().replay(&folder, "--frames ..2").assert(0, &["preset applies"]);
}

#[test]
fn an_impossible_depth_scale_is_bad_usage() {
    for (command, scale) in [("info", "0"), ("replay", "0.001"), ("replay", "nan")] {
        Ended::of(bundleflow().arg(command).arg(sample()).args(["--depth-scale", scale]))
            .assert(2, &["--depth-scale", "1000 for millimetres"]);
    }
}

#[test]
fn depth_that_does_not_fit_the_new_unit_becomes_missing() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path().join("fine");
    let (original, frames) = read(&sample());
    let units = original.calibration.depth_units_per_metre * 6.0;
    convert(&sample(), &folder, &format!("--out-depth-scale {units}")).assert(0, &["do not fit"]);
    let (info, copied) = read(&folder);
    assert_eq!(info.calibration.depth_units_per_metre, units);
    for ((_, before), (_, after)) in frames.iter().zip(&copied) {
        assert!(before.depth().map(|raw| raw.checked_mul(6).unwrap_or(0)) == *after.depth());
    }
    assert!(copied[0].1.depth().pixels().iter().any(|&raw| raw > 0));
}

#[test]
fn the_path_is_the_same_in_any_depth_unit() {
    let scratch = tempfile::tempdir().unwrap();
    let travel_m = [1000, 4000, 10000].map(|units| {
        let file = scratch.path().join(format!("{units}.mcap"));
        convert(&sample(), &file, &format!("--out-depth-scale {units}")).assert(0, &[]);
        assert_eq!(info(&file)["depth_units_per_metre"], f64::from(units));
        let trajectory = Run::of(&file, "").trajectory("trajectory.txt");
        let [(_, first), .., (_, last)] = trajectory.poses() else { panic!("{units}") };
        (last.translation.vector - first.translation.vector).norm()
    });
    println!("{travel_m:?}");
    assert!(travel_m.iter().all(|m| (m / travel_m[0] - 1.0).abs() < 0.005), "{travel_m:?}");
}

#[test]
fn info_reports_gaps_calibration_origins_and_what_is_unknown() {
    let scratch = tempfile::tempdir().unwrap();
    let [whole, holed] = ["whole", "holed"].map(|name| scratch.path().join(name));
    convert(&sample(), &whole, "--colour jpg").assert(0, &[]);
    fs::write(whole.join("depth/3.000000.png"), "damaged").unwrap();
    convert(&whole, &holed, "--colour jpg").assert(0, &["frame 8 is left out", "3.000000.png"]);

    let json = info(&holed);
    assert_eq!(json["format"], "TUM RGB-D folder");
    assert_eq!([&json["frames"], &json["width"], &json["height"]], [29, 288, 216]);
    assert_eq!((&json["gaps"][0]["after_frame"], json["gaps"].get(1)), (&7.into(), None));
    assert_eq!(json["streams"][1]["kind"], "depth");
    let list = fs::read_to_string(holed.join("depth.txt")).unwrap();
    fs::write(holed.join("depth.txt"), list.trim_end().rsplit_once('\n').unwrap().0).unwrap();
    let json = info(&holed);
    assert_eq!([&json["frames"], &json["unpaired_colour"], &json["unpaired_depth"]], [28, 1, 0]);
    let describe =
        || Ended::of(bundleflow().arg("info").arg(&holed).args(["--depth-scale", "4000"]));
    let text = describe().assert(0, &[]).stdout;
    for words in
        ["0.067 s, after frame 7", "4000 units a metre, from --depth-scale", "calibration.toml"]
    {
        assert!(text.contains(words), "{text}");
    }
    fs::remove_file(holed.join("calibration.toml")).unwrap();
    assert!(describe().assert(0, &["pass --intrinsics"]).stdout.contains("calibration   unknown"));
    assert!(info(&holed)["calibration"].is_null());
}

/// Offers `raw` until it is written, since a recorder that is starved of the CPU drops it.
fn write_through(recorder: &Recorder, raw: Raw) {
    let written = recorder.status().written;
    let mut offered_at_drops = None;
    assert!(eventually(|| {
        let status = recorder.status();
        if status.written == written && offered_at_drops != Some(status.dropped) {
            offered_at_drops = Some(status.dropped);
            recorder.offer(raw.clone());
        }
        status.written > written
    }));
}

/// `.ci/mcap_check.py` reads this file too, from `BUNDLEFLOW_KEEP_MCAP`, and expects these values.
#[test]
fn a_recording_holds_every_stream_and_opens_before_it_is_closed() {
    let scratch = tempfile::tempdir().unwrap();
    let kept = std::env::var_os("BUNDLEFLOW_KEEP_MCAP").map(PathBuf::from);
    let path = kept.unwrap_or(scratch.path().join("streams.mcap"));
    let (mut camera, frames) = read(&sample());
    let lens = Intrinsics::pinhole(30.0, 31.0, 16.0, 9.0);
    let size = Size::new(33, 19);
    let colour_from_depth = Pose::new([0.015, 0.001, -0.002].into(), [0.0, 0.02, 0.0].into());
    camera.camera = Some("Intel RealSense D405".into());
    camera.calibration.depth_units_per_metre = 10000.0;
    camera.calibration.colour.distortion = [-0.05, 0.06, 0.001, -0.002, -0.02];
    camera.calibration.depth = Some(DepthCamera::new(lens, &colour_from_depth).with_size(size));
    let pair = RawCalibration::new(lens, 0.05);
    let recorder = Recorder::create(&path, true, &camera, Some(pair)).unwrap();

    let depth = Image::from_fn(size, |x, y| (x * 2000 + y) as u16);
    let mut offered = Vec::new();
    for (stamp, image) in frames.into_iter().take(3) {
        let infrared =
            |index| Raw::Infrared { index, stamp, image: Arc::new(Image::filled(size, index)) };
        let streams = [
            Raw::Depth { stamp, image: Arc::new(depth.clone()) },
            Raw::Colour { stamp, image: Arc::new(image.colour().clone()) },
            infrared(1),
            infrared(2),
            Raw::Gyro { stamp, rad_per_s: [0.1, 0.2, 0.3] },
            Raw::Accel { stamp, m_per_s2: [0.0, -9.8, 0.5] },
        ];
        streams.into_iter().for_each(|raw| write_through(&recorder, raw));
        offered.push((stamp, RgbdImage::unregistered(image.colour().clone(), depth.clone())));
    }

    // The recorder flushes by itself, so a copy of the open file is what a kill would leave.
    let killed = scratch.path().join("killed.mcap");
    assert!(eventually(|| {
        fs::copy(&path, &killed).unwrap();
        let Ok(mut copy) = source::open(&killed, &Default::default()) else { return false };
        let frames = std::iter::from_fn(|| copy.next_frame());
        frames.map_while(|frame| Some((frame.stamp, frame.decode().ok()?))).eq(offered.clone())
    }));

    let status = recorder.finish();
    assert_eq!((status.written, status.frames, status.stopped), (18, 3, None));
    assert!(status.bytes == fs::metadata(&path).unwrap().len() && status.free_bytes > Some(0));
    let (info, frames) = read(&path);
    assert!(frames == offered);
    assert_eq!((info.camera, info.calibration.colour), (camera.camera, camera.calibration.colour));
    let found = info.calibration.depth.unwrap();
    assert_eq!((found.intrinsics, found.size), (lens, Some(size)));
    assert_eq!(info.calibration.depth_units_per_metre, 10000.0);
    assert!((found.colour_from_depth().to_matrix() - colour_from_depth.to_matrix()).norm() < 1e-12);
}

#[test]
fn a_tum_folder_lists_only_the_frames_that_were_saved() {
    let folder = tempfile::tempdir().unwrap();
    let scene = Scene::room().with_size(Size::new(80, 60));
    let writer = TumWriter::create(folder.path(), "png").unwrap();
    for frame in [2, 0] {
        writer.write(scene.stamp(frame), &scene.render(frame)).unwrap();
    }
    let refused = writer.write(scene.stamp(1), &scene.render_stereo(1));
    assert!(matches!(refused, Err(RecordingError::NoDepth)));
    writer.finish(&scene.calibration(), None).unwrap();
    assert_eq!(
        source::frame_stamps(folder.path()).unwrap(),
        [0, 2].map(|frame| scene.stamp(frame))
    );
}
