//! What the scanning apps of phones with a lidar export.

use super::*;
use crate::common::assert_says;
use crate::common::program::{Ended, Run, bundleflow};
use bundleflow::geometry::{Pose, Stamp};
use std::process::Command;

const COLOUR_SIZE: Size = Size::new(640, 480);
const DEPTH_SIZE: Size = Size::new(160, 120);
const FRAMES: usize = 3;

/// The lens zooms as it focuses.
fn lens(frame: usize) -> Intrinsics {
    let focal_px = 480.0 + 4.0 * frame as f64;
    Intrinsics::pinhole(focal_px, focal_px, 319.5, 239.5)
}

fn write_depth_and_confidence(recording: &Recording, frame: usize, names: [String; 2]) {
    let Intrinsics { fx, .. } = lens(frame);
    let lens = Intrinsics::pinhole(fx / 4.0, fx / 4.0, 79.5, 59.5);
    let depth = room::depth(&lens, DEPTH_SIZE, &room::pose(frame), 1000.0);
    write_depth(recording.file(&names[0]), &depth).unwrap();
    let confidence = Image::from_fn(DEPTH_SIZE, |x, _| (x / 60) as u8);
    write_grey(recording.file(&names[1]), &confidence).unwrap();
}

/// Asserts that each frame's depth, seen through the one calibration, is that of the room.
#[track_caller]
fn assert_one_lens_fits(recording: &Recording, format: &str) {
    let mut source = source::open(&recording.path, &Default::default()).unwrap();
    let info = source.info().clone();
    assert_eq!((&*info.format, info.frames), (format, Some(FRAMES)));
    let lens = info.calibration.depth.map_or(info.calibration.colour, |own| own.intrinsics);
    let reference = source::reference(&recording.path).unwrap().unwrap();
    while let Some(frame) = source.next_frame() {
        let (_, pose) = reference.poses().iter().find(|(at, _)| *at == frame.stamp).unwrap();
        let image = frame.decode().unwrap();
        let expected = room::depth(&lens, DEPTH_SIZE, pose, 1000.0);
        let pixels = image.depth().pixels().iter().zip(expected.pixels());
        let near = pixels.filter(|(found, expected)| found.abs_diff(**expected) < 12).count();
        assert!(near > DEPTH_SIZE.area() * 85 / 100, "{near}");
        let confidence = image.confidence().unwrap();
        assert_eq!([30, 90, 140].map(|x| confidence[[x, 60]]), [0, 1, 2]);
    }
}

/// Without its video.
fn stray_scan() -> Recording {
    let recording = Recording::named("9a1f3c");
    let mut odometry = String::from("timestamp, frame, x, y, z, qx, qy, qz, qw, fx, fy, cx, cy\n");
    for frame in 0..FRAMES {
        let names = ["depth", "confidence"].map(|folder| format!("{folder}/{frame:06}.png"));
        write_depth_and_confidence(&recording, frame, names);
        let (pose, Intrinsics { fx, fy, cx, cy, .. }) = (room::pose(frame), lens(frame));
        let numbers = pose.translation.vector.iter().chain(&pose.rotation.coords);
        let numbers = numbers.map(f64::to_string).collect::<Vec<_>>().join(", ");
        odometry += &format!("812.{frame}5, {frame:06}, {numbers}, {fx}, {fy}, {cx}, {cy}\n");
    }
    recording.text("odometry.csv", odometry);
    recording.text("camera_matrix.csv", "488.0, 0.0, 319.5\n0.0, 488.0, 239.5\n0.0, 0.0, 1.0");
    let heading = "timestamp, a_x, a_y, a_z, alpha_x, alpha_y, alpha_z";
    recording.text("imu.csv", format!("{heading}\n812.05, -1.0, 0.0, 0.0, 0.1, 0.2, 0.3\n"));
    recording
}

#[test]
fn a_stray_scan_gives_depth_confidence_poses_and_an_imu_that_points_up() {
    let recording = stray_scan();
    assert_one_lens_fits(&recording, "Stray Scanner folder");
    let mut source = source::open(&recording.path, &Default::default()).unwrap();
    assert!(!source.info().has_colour);
    let colour_from_imu = source.info().imu.unwrap().colour_from_imu.unwrap();
    let [sample] = source.take_imu(Stamp::from_nanos(i64::MAX))[..] else { panic!() };
    // The phone is held level, so up is the camera's -y.
    let up = colour_from_imu * nalgebra::Vector3::from(sample.accel_m_per_s2.unwrap());
    assert!((up.y + 9.80665).abs() < 1e-9, "{up}");
    assert_eq!(sample.gyro_rad_per_s, Some([0.1, 0.2, 0.3]));
    let run = Run::of(&recording.path, "");
    assert_eq!(run.measured(), [0, 1, 2]);
    common::mutate::fuzz_recording(&recording.path, 100);
}

#[test]
fn without_ffmpeg_a_video_is_refused_by_name_and_the_rest_is_described() {
    let recording = stray_scan();
    recording.text("rgb.mp4", "a video");
    let run = Run::new();
    Ended::of(run.command(&recording.path, "").env("PATH", "")).assert(1, &["`ffmpeg`", "install"]);
    let described = Ended::of(bundleflow().arg("info").arg(&recording.path).env("PATH", ""));
    assert_says(&described.assert(0, &["`ffmpeg`"]).stdout, &["Stray Scanner", "160x120"]);
}

#[test]
#[ignore = "needs ffmpeg"]
fn ffmpeg_decodes_each_frame_of_a_stray_scan_in_any_order() {
    let recording = stray_scan();
    let stills = Recording::named("stills");
    let level = |frame: usize| 50 + 70 * frame as u8;
    for frame in 0..FRAMES {
        let image = Image::filled(COLOUR_SIZE, [level(frame); 3]);
        write_colour(stills.file(&format!("{frame}.png")), &image).unwrap();
    }
    let mut encode = Command::new("ffmpeg");
    encode.args(["-v", "error", "-framerate", "60", "-i"]).arg(stills.file("%d.png"));
    assert!(
        encode
            .args(["-c:v", "mpeg4", "-q:v", "2"])
            .arg(recording.file("rgb.mp4"))
            .status()
            .unwrap()
            .success()
    );

    assert_one_lens_fits(&recording, "Stray Scanner folder");
    let mut source = source::open(&recording.path, &Default::default()).unwrap();
    assert_eq!((source.info().size, source.info().calibration.colour), (COLOUR_SIZE, lens(0)));
    let frames: Vec<_> = std::iter::from_fn(|| source.next_frame()).collect();
    for at in [2, 0, 1, 1] {
        let image = frames[at].try_clone().unwrap().decode().unwrap();
        assert!(image.colour()[[320, 240]][1].abs_diff(level(at)) < 10, "{at}");
    }
}

#[test]
fn a_scanner_app_export_has_a_frame_for_each_jpeg_and_poses_in_our_axes() {
    let recording = Recording::named("2026_01_02_10_11_12");
    let arkit_from_camera = Pose::rotation([std::f64::consts::PI, 0.0, 0.0].into());
    for number in 0..2 * FRAMES {
        let frame = number / 2;
        let names = ["depth", "conf"].map(|kind| format!("{kind}_{number:05}.png"));
        write_depth_and_confidence(&recording, frame, names);
        let Intrinsics { fx, fy, cx, cy, .. } = lens(frame);
        let pose = (room::pose(frame) * arkit_from_camera).to_matrix().transpose();
        let facts = serde_json::json!({
            "time": 4000.0 + 0.1 * number as f64,
            "intrinsics": [fx, 0.0, cx, 0.0, fy, cy, 0.0, 0.0, 1.0],
            "cameraPoseARFrame": pose.as_slice(),
        });
        recording.text(&format!("frame_{number:05}.json"), facts.to_string());
        if number % 2 == 0 {
            let path = recording.file(&format!("frame_{number:05}.jpg"));
            write_colour(path, &Image::filled(COLOUR_SIZE, [90; 3])).unwrap();
        }
    }
    assert_one_lens_fits(&recording, "3D Scanner App export");
    let info = recording.info(&Default::default()).unwrap();
    assert_eq!((info.unpaired, info.warnings), ([0, FRAMES], vec![]));
    let path = recording.file("frame_00000.json");
    common::mutate::fuzz_file(&path, 100, || common::mutate::read_recording(&recording.path));
}
