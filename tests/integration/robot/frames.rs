//! The level world, the robot's base, the odometry frame, and the stream.

use super::{level, robot, shaken};
use crate::common::program::{Ended, Run, bundleflow, subcommand};
use crate::common::tracked::{PoseError, Tracked, small};
use crate::common::{assert_says, backend};
use bundleflow::geometry::Pose;
use bundleflow::nalgebra::{Quaternion, UnitQuaternion, Vector3};
use bundleflow::pipeline::{self, GravitySource, Options, SavedMap, Settings};
use bundleflow::source::Generated;
use bundleflow::synth::{Fault, Imu, Scene};
use serde_json::Value;
use std::ops::Range;
use std::path::Path;

fn track(scene: Scene, options: Options) -> Tracked {
    Tracked::with_options(&mut Generated::new(scene.clone()), scene, &[], options)
}

/// The room from some frame on, with the clock at 0 there.
fn part_of_room(frames: Range<usize>) -> Scene {
    let (room, first) = (small(Scene::room()), frames.start);
    let path = room.clone();
    room.with_frames(frames.len()).with_camera(move |at| path.world_from_camera(first + at))
}

/// How far the z axis of the run's world is from up, by the pose of a frame.
fn tilt_deg(run: &Tracked, frame: usize, world_from_camera: &Pose) -> f64 {
    let truth = run.scene.world_from_camera(frame).rotation * world_from_camera.rotation.inverse();
    (truth * Vector3::z()).angle(&Vector3::z()).to_degrees()
}

#[test]
fn a_level_world_has_z_up_and_x_ahead_by_the_imu_or_by_the_planes() {
    let room = part_of_room(0..60);
    for (scene, source) in
        [(room.clone().with_imu(Imu::default()), GravitySource::Imu), (room, GravitySource::Planes)]
    {
        let run = track(scene, level());
        let (gravity, first) =
            (run.outcome.segments[0].gravity.unwrap(), run.trajectory().poses()[0].1);
        let last = robot(&run.reports[59]);
        let tilts =
            [(0, first), (59, last.world_from_base.unwrap()), (59, last.odometry_from_base)];
        let tilts = tilts.map(|(frame, pose)| tilt_deg(&run, frame, &pose));
        println!("{source:?}: {tilts:.2?}");
        assert!(gravity.source == source && gravity.down.z < -0.999_999);
        assert!(tilts[0] < 1.0 && tilts[1] < 1.0 && tilts[2] < 1.5);
        let ahead = first.rotation * Vector3::z();
        assert!(first.translation.vector.norm() < 1e-9 && ahead.x > 0.9 && ahead.y.abs() < 1e-9);
        assert!(run.ate_cm(run.trajectory()) < 0.5 && run.worst_odometry_step().deg < 0.5);
    }
}

#[test]
fn one_wall_cannot_tell_which_way_is_up() {
    let run = track(small(Scene::textured_wall()).with_frames(10), level());
    assert_says(&run.outcome.warnings.join("; "), &["cannot tell which way is up"]);
    assert!(run.outcome.segments[0].gravity.is_none());
}

#[test]
fn a_level_map_stays_level_when_it_is_continued_merged_or_localised_in() {
    let folder = tempfile::tempdir().unwrap();
    let saved = |name: &str, scene: Scene, mut options: Options| {
        options.save_map = Some(folder.path().join(name));
        (track(scene, options), SavedMap::open(folder.path().join(name)).unwrap())
    };
    let (_, first) = saved("first", part_of_room(0..70).with_imu(Imu::default()), level());
    let (_, tilted) =
        saved("tilted", part_of_room(40..100).with_imu(Imu::default()), Options::default());
    let merged = folder.path().join("merged");
    pipeline::merge(&first, &tilted, &merged, &backend(), &Settings::default()).unwrap();
    let merged = SavedMap::open(merged).unwrap();

    // The camera has no IMU from here on, so what it knows of gravity is the map's.
    let cases =
        [(&first, level(), false), (&merged, Options::default(), true), (&tilted, level(), true)];
    for (map, mut options, localize_only) in cases {
        (options.map, options.localize_only) = (Some(map.clone()), localize_only);
        let run = track(part_of_room(55..75), options);
        let main = &run.outcome.segments[0];
        let (gravity, (stamp, last)) =
            (main.gravity.unwrap(), *main.trajectory.poses().last().unwrap());
        assert!(
            gravity.source == GravitySource::Imu && -gravity.down.z > 0.5f64.to_radians().cos(),
            "{map:?}"
        );
        assert!(tilt_deg(&run, run.frame_at(stamp), &last) < 1.0, "{map:?}");
        if std::ptr::eq(map, &first) {
            assert_eq!(
                main.keyframes[0].1.translation,
                first.keyframes()[0].world_from_camera.translation
            );
            assert!(
                PoseError::between(&main.keyframes[0].1, &first.keyframes()[0].world_from_camera)
                    .deg
                    < 1e-6
            );
        }
    }
}

#[test]
fn odometry_has_no_step_at_a_recovery_or_a_merge() {
    // The camera is covered, comes back to new ground, and then finds the first segment again.
    let room = small(Scene::room());
    let path = room.clone();
    let scene = room
        .with_frames(130)
        .with_camera(move |at| path.world_from_camera(if at < 40 { at } else { 165 - at }))
        .with_faults(|at| (25..45).contains(&at).then_some(Fault::Covered));
    let run = Tracked::new(scene);
    let events = run.reports.iter().flat_map(|report| &report.map_events);
    assert!(
        events.into_iter().any(|event| matches!(event, pipeline::MapEvent::SegmentsMerged { .. }))
    );
    for pair in run.reports.windows(2) {
        let step = robot(&pair[0]).odometry_from_base.inv_mul(&robot(&pair[1]).odometry_from_base);
        let is_unseen = (25..=48).contains(&pair[1].position);
        let expected = if is_unseen {
            Pose::identity()
        } else {
            run.true_motion(pair[0].position, pair[1].position)
        };
        let error = PoseError::between(&step, &expected);
        let limits = if is_unseen { [3.0, 2.5] } else { [0.7, 0.2] };
        assert!(error.cm < limits[0] && error.deg < limits[1], "{}: {error}", pair[1].position);
    }
    let drift = |frame: usize| robot(&run.reports[frame]).odometry_covariance.trace().sqrt();
    assert!(drift(24) < 0.05 && drift(46) > 0.5, "{} and {}", drift(24), drift(46));
}

#[test]
fn odometry_lags_by_under_a_frame() {
    let scene = shaken(60);
    let run =
        Tracked::with_settings(&mut Generated::new(scene.clone()), scene, &["imu.fuse=false"]);
    let misses = [0, 1].map(|lag| -> f64 {
        let miss = |frame: usize| {
            PoseError::between(
                &robot(&run.reports[frame]).odometry_from_base,
                &run.true_motion(0, frame - lag),
            )
            .cm
        };
        (1..60).map(miss).sum()
    });
    assert!(misses[0] < 0.5 * misses[1], "{misses:?}");
}

fn pose_in(numbers: &Value) -> Pose {
    let [x, y, z, qx, qy, qz, qw]: [f64; 7] = serde_json::from_value(numbers.clone()).unwrap();
    Pose::from_parts(
        [x, y, z].into(),
        UnitQuaternion::new_normalize(Quaternion::new(qw, qx, qy, qz)),
    )
}

fn synth(folder: &Path) {
    Ended::of(
        bundleflow()
            .arg("synth")
            .arg(folder)
            .args("--scene room --size 320x240 --frames 40".split(' ')),
    )
    .assert(0, &[]);
}

#[test]
fn the_stream_and_the_files_are_of_the_base_and_repeat_byte_for_byte() {
    let folder = tempfile::tempdir().unwrap();
    let recording = folder.path().join("room");
    synth(&recording);
    let flags = "--world level --base-from-camera 0.2,0,0.5,-0.5,0.5,-0.5,0.5 --stream";
    let (run, again, plain) = (Run::new(), Run::new(), Run::of(&recording, "--imu off"));
    let ended =
        run.replay(&recording, flags).assert(0, &["IMU        fused", "gravity    by the IMU"]);
    assert_eq!(again.replay(&recording, &format!("{flags} --threads 1")).stdout, ended.stdout);
    for name in ["trajectory.txt", "trajectory_live.txt", "odometry.txt", "frames.csv", "graph.g2o"]
    {
        assert_eq!(run.text(name), again.text(name), "{name}");
    }
    assert!(plain.report()["gravity"].is_null() && plain.report().get("imu").is_none());
    assert!(run.report()["gravity"][2].as_f64().unwrap() < -0.999_999);

    let lines: Vec<Value> =
        ended.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let [live, odometry, last] =
        ["trajectory_live.txt", "odometry.txt", "trajectory.txt"].map(|name| run.trajectory(name));
    assert_eq!([lines.len(), live.poses().len(), odometry.poses().len()], [40; 3]);
    for (line, (live, odometry)) in lines.iter().zip(live.poses().iter().zip(odometry.poses())) {
        assert_eq!(
            (line["stamp_ns"].as_i64(), line["state"].as_str()),
            (Some(live.0.nanos), Some("tracked"))
        );
        assert!(PoseError::between(&pose_in(&line["pose"]), &live.1).cm < 0.01);
        assert!(PoseError::between(&pose_in(&line["odometry"]), &odometry.1).cm < 0.01);
        let lengths = ["velocity", "covariance", "odometry_covariance"]
            .map(|key| line[key].as_array().unwrap().len());
        assert_eq!(lengths, [6, 36, 36]);
    }
    assert!(lines[20]["between"].as_array().unwrap().len() >= 6);

    let camera_from_base = pose_in(&run.report()["base_from_camera"]).inverse();
    let of_base = plain.trajectory("trajectory.txt").of_attached(&camera_from_base);
    let [moved, expected] =
        [&last, &of_base].map(|own| own.poses()[0].1.inv_mul(&own.poses()[39].1));
    assert!(
        last.poses()[0].1.translation.vector.norm() < 1e-6
            && PoseError::between(&moved, &expected).cm < 0.5
    );

    // A cloud from the recording must lie where the map's own does, whatever the base.
    let floor_m = |name: &str, from: &[&Path]| {
        let mut export = bundleflow();
        export
            .arg("export")
            .arg(&run.path)
            .args(["--voxel", "0.05", "--cloud"])
            .arg(folder.path().join(name));
        Ended::of(from.iter().fold(&mut export, |export, path| export.arg("--from").arg(path)))
            .assert(0, &[]);
        let bytes = std::fs::read(folder.path().join(name)).unwrap();
        let start = bytes.windows(11).position(|own| own == b"end_header\n").unwrap() + 11;
        let header = String::from_utf8_lossy(&bytes[..start]);
        let size =
            4 * header.matches("property float").count() + header.matches("property uchar").count();
        let heights = bytes[start..]
            .chunks_exact(size)
            .map(|own| f32::from_le_bytes(own[8..12].try_into().unwrap()));
        heights.fold(f32::MAX, f32::min)
    };
    assert!((floor_m("map.ply", &[]) - floor_m("all.ply", &[&recording])).abs() < 0.1);
}

#[test]
fn a_base_that_cannot_be_is_refused() {
    for (flags, words) in [
        ("--base-from-camera 1,2,3", "seven numbers"),
        ("--base-from-camera 0,0,0,0,0,0,0", "length 1"),
        ("--base-frame base_link", "needs a bag"),
    ] {
        Ended::of(subcommand("demo", flags).arg("--headless")).assert(2, &[words]);
    }
    Ended::of(
        subcommand("demo", "--headless --base-from-camera nan,0,0,0,0,0,1")
            .arg("-o")
            .arg(&Run::new().path),
    )
    .assert(1, &["mount"]);
}
