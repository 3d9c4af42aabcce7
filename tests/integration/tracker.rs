//! `Tracker::track`, `reset` and `save_map`, and the map's events, through the crate's root alone.

use crate::common::backend;
use crate::common::tracked::{Tracked, small};
use bundleflow::synth::Scene;
use bundleflow::{
    FrameReport, MapEvent, Options, PipelineError, SavedMap, Settings, Tracker, Tracking,
};
use std::ops::Range;

fn start(scene: &Scene, options: Options) -> Tracker {
    Tracker::start(scene.calibration(), scene.size(), &backend(), &Settings::default(), options)
        .unwrap()
}

fn track(tracker: &mut Tracker, scene: &Scene, frames: Range<usize>) -> Vec<FrameReport> {
    frames.map(|frame| tracker.track(scene.stamp(frame), scene.render(frame)).unwrap()).collect()
}

fn states(reports: &[FrameReport]) -> Vec<(usize, &Tracking)> {
    reports.iter().map(|report| (report.position, &report.tracking)).collect()
}

#[test]
fn track_returns_its_own_frames_report_and_leaves_earlier_ones_to_poll() {
    let scene = small(Scene::room());
    let mut tracker = start(&scene, Options::default());
    (0..3).for_each(|frame| tracker.push(scene.stamp(frame), scene.render(frame)).unwrap());
    let report = tracker.track(scene.stamp(3), scene.render(3)).unwrap();
    assert_eq!((report.position, report.stamp), (3, scene.stamp(3)));
    let earlier = std::iter::from_fn(|| tracker.wait());
    assert!(earlier.map(|report| report.position).eq(0..3));
    assert_eq!(tracker.missed_reports(), 0);
}

#[test]
fn after_a_reset_the_same_frames_give_the_same_run() {
    let scene = small(Scene::room());
    let mut tracker = start(&scene, Options::default());
    let first = track(&mut tracker, &scene, 0..12);
    let first_outcome = tracker.reset();
    let second = track(&mut tracker, &scene, 0..12);
    assert_eq!(states(&first), states(&second));
    assert_eq!(first_outcome.segments[0].trajectory.poses().len(), 12);
    assert_eq!(first_outcome.segments[0].trajectory, tracker.finish().segments[0].trajectory);
}

#[test]
fn a_map_saved_during_a_run_has_the_events_keyframes_and_changes_no_pose() {
    let replay = Tracked::new(small(Scene::demo()).with_frames(60));
    let scene = &replay.scene;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("half.bfmap");
    let mut tracker = start(scene, Options::default());
    assert!(matches!(tracker.save_map(&path), Err(PipelineError::EmptyMap)));

    let mut reports = track(&mut tracker, scene, 0..50);
    let refused = tracker.save_map(folder.path().join("absent/half.bfmap")).unwrap_err();
    assert!(refused.to_string().contains("cannot be written"), "{refused}");
    tracker.save_map(&path).unwrap();
    let mut poses = Vec::new();
    let mut moves = 0;
    for event in reports.iter().flat_map(|report| &report.map_events) {
        match *event {
            MapEvent::KeyframeAdded { world_from_camera, .. } => poses.push(world_from_camera),
            MapEvent::KeyframeMoved { keyframe, world_from_camera, .. } => {
                poses[keyframe] = world_from_camera;
                moves += 1;
            }
            _ => panic!("{event:?}"),
        }
    }
    let saved = SavedMap::open(&path).unwrap();
    assert!(moves > 0 && poses.len() == saved.keyframes().len(), "{moves} moves");
    for (index, (keyframe, pose)) in saved.keyframes().iter().zip(poses).enumerate() {
        assert!((keyframe.world_from_camera.to_matrix() - pose.to_matrix()).amax() < 1e-12);
        assert!(saved.photo(index).unwrap().is_some());
    }

    // The file is the caller's, so a later save must not depend on it.
    std::fs::write(&path, "something else").unwrap();
    reports.extend(track(&mut tracker, scene, 50..60));
    tracker.save_map(&path).unwrap();
    assert_eq!(states(&reports), states(&replay.reports));
    assert_eq!(&tracker.finish().segments[0].trajectory, replay.trajectory());

    let mut options = Options::default();
    options.map = Some(SavedMap::open(&path).unwrap());
    options.localize_only = true;
    let mut tracker = start(scene, options);
    let report = track(&mut tracker, scene, 30..31).remove(0);
    assert!(report.tracking.estimate().unwrap().is_localised);
    assert!(tracker.save_map(&path).unwrap_err().to_string().contains("save to another file"));
}
