//! `merge`: two saved maps become one.

use crate::common::program::{Ended, subcommand};
use crate::common::tracked::{PoseError, Tracked, small};
use bundleflow::geometry::{Pose, Size};
use bundleflow::pipeline::{Options, SavedMap};
use bundleflow::source::Generated;
use bundleflow::synth::Scene;
use std::ops::Range;
use std::path::{Path, PathBuf};

/// The room from some frame on, with the clock at 0 there.
fn part_of_room(frames: Range<usize>) -> Scene {
    let (room, first) = (small(Scene::room()), frames.start);
    let path = room.clone();
    room.with_seed(first as u32)
        .with_frames(frames.len())
        .with_camera(move |at| path.world_from_camera(first + at))
}

fn mapped(scene: &Scene, path: PathBuf) -> PathBuf {
    let mut options = Options::default();
    options.save_map = Some(path.clone());
    Tracked::with_options(&mut Generated::new(scene.clone()), scene.clone(), &[], options);
    path
}

fn merge(maps: [&Path; 2], out: &Path, flags: &str) -> Ended {
    Ended::of(subcommand("merge", flags).args(maps).arg("-o").arg(out))
}

#[test]
fn two_maps_that_overlap_become_one_in_which_a_camera_is_found() {
    let folder = tempfile::tempdir().unwrap();
    let scenes = [part_of_room(0..110), part_of_room(70..220).with_size(Size::new(400, 300))];
    let [first, second] =
        [0, 1].map(|at| mapped(&scenes[at], folder.path().join(format!("{at}.bfmap"))));
    let out = folder.path().join("both.bfmap");
    merge([&first, &second], &out, "").assert(0, &[]);

    let [first_map, second_map, both] =
        [&first, &second, &out].map(|path| SavedMap::open(path).unwrap());
    let count = first_map.keyframes().len();
    assert_eq!(both.keyframes().len(), count + second_map.keyframes().len());
    assert!(both.edge_count() > first_map.edge_count() + second_map.edge_count());
    let world_from_map = scenes[0].world_from_camera(0);
    for (key, keyframe) in both.keyframes().iter().enumerate() {
        let scene = &scenes[usize::from(key >= count)];
        let frame = (keyframe.stamp.seconds_since(scene.stamp(0)) * 30.0).round() as usize;
        let error = PoseError::between(
            &scene.world_from_camera(frame),
            &(world_from_map * keyframe.world_from_camera),
        );
        assert!(keyframe.segment == 0 && error.cm < 1.5, "keyframe {key} errs by {error}");
        assert_eq!(both.photo(key).unwrap().unwrap().image.size(), scene.size());
    }

    let late = part_of_room(200..205);
    let mut options = Options::default();
    (options.map, options.localize_only) = (Some(both), true);
    let run = Tracked::with_options(&mut Generated::new(late.clone()), late.clone(), &[], options);
    let found: Pose = world_from_map * run.trajectory().poses().last().unwrap().1;
    assert!(PoseError::between(&late.world_from_camera(4), &found).cm < 2.0);

    merge([&first, &second], &out, "").assert(1, &["already there", "--force"]);
    merge([&first, &second], &first, "--force").assert(2, &["given twice"]);
    merge([&first, &second], &out, "--force --set map.max_keyframes=8")
        .assert(1, &["over the budget"]);
}

#[test]
fn maps_that_share_no_place_are_refused_and_nothing_is_written() {
    let folder = tempfile::tempdir().unwrap();
    let [first, second] = [0, 120]
        .map(|at| mapped(&part_of_room(at..at + 15), folder.path().join(format!("{at}.bfmap"))));
    let out = folder.path().join("both.bfmap");
    merge([&first, &second], &out, "").assert(1, &["120.bfmap shares no place with"]);
    assert!(!out.exists());
}
