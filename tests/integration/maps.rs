//! Saved maps, and long runs: continuing, localising, the budget, and being killed.

use crate::common;
use crate::common::program::{Ended, Run, bundleflow, subcommand};
use crate::common::tracked::{PoseError, Tracked, small};
use crate::common::waiting::eventually;
use bundleflow::geometry::{Pose, Size};
use bundleflow::pipeline::{self, Options, PipelineError, SavedMap, Settings, Stop};
use bundleflow::source::Generated;
use bundleflow::synth::{Fault, Scene, ease, facing, sway};
use std::f64::consts::{FRAC_PI_2, PI};
use std::fs;
use std::ops::Range;
use std::path::Path;
use std::process::Stdio;
use std::sync::LazyLock;

/// A run through the library, and the map that it saved.
struct Mapped {
    run: Tracked,
    folder: Run,
}

impl Mapped {
    fn new(scene: Scene, settings: &[&str], begin: impl FnOnce(&mut Options)) -> Self {
        let folder = Run::new();
        let mut options = Options::default();
        fs::create_dir(&folder.path).unwrap();
        options.save_map = Some(folder.path.join(SavedMap::FILE_NAME));
        begin(&mut options);
        let run =
            Tracked::with_options(&mut Generated::new(scene.clone()), scene, settings, options);
        Self { run, folder }
    }

    fn continuing(map: SavedMap, scene: Scene) -> Self {
        Self::new(scene, &[], |options| options.map = Some(map))
    }

    fn localising(map: SavedMap, scene: Scene) -> Self {
        Self::new(scene, &[], |options| (options.map, options.localize_only) = (Some(map), true))
    }

    fn map(&self) -> SavedMap {
        SavedMap::open(&self.folder.path).unwrap()
    }

    /// The worst error of the live poses and of the final ones, with no alignment, in a map that
    /// began at `world_from_map`.
    fn error(&self, world_from_map: Pose) -> PoseError {
        let run = &self.run;
        let live = self.run.live();
        let error = PoseError::worst(live.poses().iter().chain(run.trajectory().poses()).map(
            |(stamp, pose)| {
                PoseError::between(
                    &run.scene.world_from_camera(run.frame_at(*stamp)),
                    &(world_from_map * pose),
                )
            },
        ));
        println!("in the map's frame of reference, the worst error is {error}");
        error
    }

    fn localised(&self) -> usize {
        let estimates = self.run.reports.iter().filter_map(|report| report.tracking.estimate());
        estimates.filter(|estimate| estimate.is_localised).count()
    }
}

fn origin() -> Pose {
    Scene::room().world_from_camera(0)
}

/// Another visit to a part of the room: 12 cm from the path, with other noise and its clock at 0.
fn visit(frames: Range<usize>) -> Scene {
    let room = small(Scene::room()).with_seed(7);
    let first = frames.start;
    let path = room.clone();
    let beside =
        move |frame| path.world_from_camera(first + frame) * Pose::translation(0.1, -0.07, 0.0);
    room.with_camera(beside).with_frames(frames.len())
}

static HALF: LazyLock<Mapped> =
    LazyLock::new(|| Mapped::new(small(Scene::room()).with_frames(150), &[], |_| {}));

#[test]
fn a_map_holds_each_keyframe_with_its_final_pose_and_its_images() {
    let map = HALF.map();
    let segment = &HALF.run.outcome.segments[0];
    assert_eq!(
        (map.keyframes().len(), map.edge_count()),
        (segment.keyframes.len(), segment.edges.len())
    );
    for (index, (saved, (stamp, pose))) in
        map.keyframes().iter().zip(&segment.keyframes).enumerate()
    {
        assert!(
            saved.stamp == *stamp && PoseError::between(&saved.world_from_camera, pose).cm < 1e-9
        );
        let photo = map.photo(index).unwrap().unwrap();
        assert_eq!(photo.image.depth(), HALF.run.scene.render(HALF.run.frame_at(*stamp)).depth());
        assert_eq!(photo.calibration, HALF.run.scene.calibration());
    }
}

#[test]
fn a_cold_start_anywhere_in_a_map_is_localised_at_its_first_frame() {
    let bytes = fs::read(HALF.map().path()).unwrap();
    for first in [5, 70, 125] {
        let visitor = Mapped::localising(HALF.map(), visit(first..first + 20));
        assert_eq!(visitor.localised(), 20);
        assert!(visitor.error(origin()).cm < 1.5);
        assert_eq!(fs::read_dir(&visitor.folder.path).unwrap().count(), 0);
    }
    assert!(fs::read(HALF.map().path()).unwrap() == bytes);
}

#[test]
fn localising_goes_on_beyond_the_map_and_moves_none_of_it() {
    let map = HALF.map();
    let visitor = Mapped::localising(HALF.map(), visit(130..320));
    assert_eq!(visitor.run.measured(0..190), 190);
    assert!((30..150).contains(&visitor.localised()), "{}", visitor.localised());
    assert!(visitor.error(origin()).cm < 5.0);
    let nodes = &visitor.run.outcome.graph.keyframes;
    assert_eq!(nodes.iter().filter(|node| node.is_loaded).count(), map.keyframes().len());
    assert!(
        map.keyframes().iter().zip(nodes).all(|(a, b)| a.world_from_camera == b.world_from_camera)
    );
}

#[test]
fn localising_reports_no_pose_until_the_map_is_seen() {
    let elsewhere = Mapped::localising(HALF.map(), small(Scene::long_loop()).with_frames(15));
    assert!(elsewhere.run.reports.iter().all(|report| report.tracking.state() == "lost"));
    let approach = Mapped::localising(HALF.map(), visit(225..310));
    assert_eq!((approach.run.measured(0..10), approach.run.measured(70..85)), (0, 15));
    assert!(approach.error(origin()).cm < 5.0);
}

#[test]
fn a_map_is_continued_from_inside_it_and_from_outside() {
    let half = HALF.map();
    let inside = Mapped::continuing(HALF.map(), visit(120..320));
    assert_eq!(inside.run.measured(0..200), 200);
    assert!(inside.error(origin()).cm < 5.0);
    let whole = inside.map();
    assert!(whole.keyframes().len() > half.keyframes().len() + 5);
    assert!(whole.keyframes().iter().all(|keyframe| keyframe.segment == 0));
    assert_eq!(whole.photo(1).unwrap().unwrap().image, half.photo(1).unwrap().unwrap().image);
    for frames in [60..70, 220..230] {
        assert!(Mapped::localising(whole.clone(), visit(frames)).error(origin()).cm < 2.5);
    }

    let outside = Mapped::continuing(HALF.map(), visit(225..310));
    assert_eq!(outside.run.reports[0].tracking.estimate().unwrap().segment, 1);
    assert!(outside.map().keyframes().iter().all(|keyframe| keyframe.segment == 0));
    let (_, first) = outside.run.trajectory().poses()[0];
    assert!(
        PoseError::between(&(origin() * first), &outside.run.scene.world_from_camera(0)).cm < 5.0
    );
}

#[test]
fn the_segment_in_the_map_comes_first_though_another_is_larger() {
    let inside = visit(0..4);
    let outside = visit(225..255);
    let jumping = move |at| if at < 4 { &inside } else { &outside }.world_from_camera(at);
    let segments =
        Mapped::continuing(HALF.map(), visit(0..26).with_camera(jumping)).run.outcome.segments;
    let [main, other] = &segments[..] else { panic!("{} segments", segments.len()) };
    assert!(main.id == 0 && main.trajectory.poses().len() < other.trajectory.poses().len());
}

#[test]
fn two_segments_are_merged_by_continuing_but_not_by_localising() {
    let turning = |frames, away: fn(usize) -> f64| {
        let camera =
            move |frame| facing([0.0, 0.0, 1.4], FRAC_PI_2 + PI * away(frame), -0.2) * sway(frame);
        small(Scene::room()).with_frames(frames).with_camera(camera)
    };
    let carried = turning(45, |frame| 0.5 * ease(frame, 10..25));
    let covered = carried.with_faults(|frame| (10..25).contains(&frame).then_some(Fault::Covered));
    let apart = Mapped::new(covered, &[], |_| {});
    let panning = turning(60, |frame| 0.5 * ease(frame, 0..60));
    let segments = |run: &Mapped| {
        let nodes = run.run.outcome.graph.keyframes.iter();
        nodes.map(|node| node.segment).collect::<std::collections::BTreeSet<_>>().len()
    };
    assert_eq!(segments(&apart), 2);
    assert_eq!(segments(&Mapped::continuing(apart.map(), panning.clone())), 1);
    let visitor = Mapped::localising(apart.map(), panning);
    assert_eq!((segments(&visitor), visitor.run.measured(0..60)), (2, 60));
}

#[test]
fn a_map_accepts_another_resolution_but_not_another_field_of_view() {
    for size in [Size::new(640, 480), Size::new(424, 300)] {
        let visitor = Mapped::continuing(HALF.map(), visit(60..72).with_size(size));
        assert_eq!((visitor.localised(), visitor.map().size()), (12, size));
        assert!(visitor.error(origin()).cm < 1.5);
        assert!(Mapped::localising(visitor.map(), visit(100..105)).error(origin()).cm < 1.5);
    }
    let refusal = |size, map: Option<SavedMap>| {
        let mut options = Options::default();
        let settings = Settings::default();
        options.map = map;
        options.localize_only = true;
        let source = &mut Generated::new(visit(0..1).with_size(size));
        pipeline::run(source, &common::backend(), &settings, options, &Stop::default(), drop)
            .unwrap_err()
    };
    let wide = refusal(Size::new(424, 240), Some(HALF.map())).to_string();
    assert!(wide.contains("sees 63 by 49 degrees (320x240") && wide.contains("424x240"), "{wide}");
    assert!(matches!(refusal(Size::new(320, 240), None), PipelineError::NoMap));
}

/// Never write this file again: it stands for the maps that users have. `docs/maps.md` says how it was made.
#[test]
fn a_map_of_version_1_opens_and_can_be_continued() {
    let map = SavedMap::open("tests/released/version-1.bfmap").unwrap();
    assert_eq!((map.keyframes().len(), map.size()), (3, Size::new(128, 96)));
    assert_eq!(map.photo(2).unwrap().unwrap().image.size(), map.size());
    let visitor = Mapped::continuing(map, visit(4..14));
    assert_eq!(visitor.localised(), 10);
    assert!(visitor.error(origin()).cm < 5.0);
}

#[test]
fn no_keyframe_is_added_at_rest_or_on_covered_ground() {
    let added = |run: &Tracked, frames: Range<usize>| {
        run.reports[frames].iter().filter(|report| report.is_keyframe).count()
    };
    assert_eq!(added(&Tracked::new(small(Scene::turn_then_hold()).with_frames(200)), 61..200), 0);
    let laps = Tracked::new(small(Scene::room()).with_frames(630));
    assert!(added(&laps, 0..300) > 10);
    assert_eq!(added(&laps, 330..630), 0);
    let again = Mapped::continuing(HALF.map(), small(Scene::room()).with_frames(150).with_seed(3));
    assert_eq!(added(&again.run, 0..150), 0);
}

#[test]
fn tracking_goes_on_within_a_keyframe_budget() {
    let tight = Mapped::new(small(Scene::room()), &["map.max_keyframes=10"], |_| {});
    let map = tight.map();
    let ate_cm = tight.run.ate_cm(tight.run.trajectory());
    println!("{} keyframes were made; ATE {ate_cm:.3} cm", map.keyframes().len());
    assert!(map.kept_keyframes() == 10 && map.keyframes().len() > 12);
    assert!(tight.run.trajectory().poses().len() == 300 && ate_cm < 1.0);
    let with_images = (0..map.keyframes().len()).filter(|&key| map.photo(key).unwrap().is_some());
    assert_eq!(with_images.count(), 10);
    let mut settings = Settings::default().map;
    settings.max_keyframes = 9;
    let refusal = map.check(&settings, &tight.run.scene.calibration(), map.size()).unwrap_err();
    assert!(refusal.to_string().contains("raise `map.max_keyframes`"), "{refusal}");
    assert!(Mapped::continuing(map, visit(270..290)).error(origin()).cm < 2.5);
}

fn with_map(run: &Run, map: &Path, flags: &str) -> Ended {
    Ended::of(run.command(&common::sample(), flags).arg("--map").arg(map))
}

#[test]
fn the_flags_continue_and_localise_and_repeat() {
    let first = Run::of(&common::sample(), "--frames ..20");
    let file = first.path.join("map.bfmap");
    let [a, b, visitor] = [(); 3].map(|()| Run::new());
    let bytes = fs::read(&file).unwrap();
    with_map(&a, &file, "--frames 10..").assert(0, &[]);
    with_map(&b, &first.path, "--frames 10.. --threads 1 --set map.checkpoint_s=0").assert(0, &[]);
    for name in ["map.bfmap", "trajectory.txt", "frames.csv"] {
        assert!(
            fs::read(a.path.join(name)).unwrap() == fs::read(b.path.join(name)).unwrap(),
            "{name}"
        );
    }
    let said = with_map(&visitor, &file, "--frames 5..15 --localize-only").assert(0, &[]).stdout;
    assert!(said.contains("10 frames matched"), "{said}");
    visitor.assert_consistent();
    assert_eq!(visitor.count("loaded_keyframes"), first.count("keyframes"));
    assert!(!visitor.path.join("map.bfmap").exists());

    with_map(&first, &file, "--force").assert(2, &["never written to"]);
    with_map(&a, &file, "--force --intrinsics 150,150,160,120").assert(1, &["--intrinsics"]);
    with_map(&a, &first.path.join("frames.csv"), "--force").assert(1, &["is not a map"]);
    with_map(&a, &visitor.path, "--force").assert(1, &["map.bfmap cannot be read"]);
    Run::new().replay(&common::sample(), "--localize-only").assert(2, &["--map"]);
    assert!(fs::read(&file).unwrap() == bytes && SavedMap::open(&a.path).is_ok());
    let info = Ended::of(bundleflow().args(["info", "--json"]).arg(&file)).assert(0, &[]).stdout;
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&info).unwrap()["keyframes"],
        first.count("keyframes")
    );
}

#[test]
fn a_map_that_cannot_be_written_stops_the_run_and_keeps_its_poses() {
    let mut options = Options::default();
    let folder = Run::new();
    options.save_map = Some(folder.path.join("map.bfmap"));
    let source = &mut Generated::new(small(Scene::room()).with_frames(100_000));
    let outcome = pipeline::run(
        source,
        &common::backend(),
        &Settings::default(),
        options,
        &Stop::default(),
        drop,
    )
    .unwrap();
    assert!(outcome.failure.unwrap().to_string().contains("map.bfmap cannot be written"));
    assert!((1..1000).contains(&outcome.segments[0].trajectory.poses().len()));
}

#[test]
fn a_killed_run_leaves_its_poses_and_a_map_that_opens() {
    // The map is saved as often as it can be, so that some kills fall in the middle of a save.
    for poses in [1, 2, 5, 9, 14, 22, 35, 55] {
        let run = Run::new();
        let mut demo = subcommand("demo", "--headless --speed 2 --set map.checkpoint_s=0");
        let mut child = demo.arg("--out").arg(&run.path).stderr(Stdio::null()).spawn().unwrap();
        let got_going = eventually(|| {
            let has_ended = child.try_wait().unwrap().is_some();
            has_ended || run.path.join("map.bfmap").exists() && run.live_poses_written() >= poses
        });
        child.kill().unwrap();
        assert!(!child.wait().unwrap().success() && got_going);
        let map = SavedMap::open(&run.path).unwrap();
        assert!(map.photo(map.keyframes().len() - 1).unwrap().is_some());
        assert!(run.trajectory("trajectory_live.txt").poses().len() >= poses);
    }
}

#[test]
fn the_bench_grows_a_map_and_runs_long() {
    let costs = |flags| {
        let printed = Ended::of(subcommand("bench", flags).arg("--json")).assert(0, &[]).stdout;
        serde_json::from_str::<serde_json::Value>(&printed).unwrap()["costs"].take()
    };
    let large = &costs("--keyframes 30 --size 320x240")[0];
    assert!(large["keyframes"].as_u64() >= Some(30) && large["ate_cm"].as_f64().unwrap() < 1.0);
    assert!(large["frame_ms"]["median"].as_f64() > Some(0.0));
    let long = costs("--long-run 2000 --size 160x120");
    // The wandering camera goes round the room six times.
    assert!(long[9]["frames"] == 2000 && long[9]["keyframes"].as_u64().unwrap() <= 30, "{long}");
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_either_backend_localises_in_a_map_of_the_other() {
    for [maker, user] in [["cpu", "cuda"], ["cuda", "cpu"]] {
        let made = Run::of(&common::sample(), &format!("--backend {maker}"));
        let used = Run::new();
        with_map(&used, &made.path, &format!("--backend {user} --frames 5.. --localize-only"))
            .assert(0, &[]);
        let [own, found] = [&made, &used].map(|run| run.trajectory("trajectory.txt"));
        let pairs = own.poses()[5..].iter().zip(found.poses());
        let error = PoseError::worst(pairs.map(|(a, b)| PoseError::between(&a.1, &b.1)));
        println!("{maker} to {user}: {error}");
        assert!(used.count("localised") == 25 && error.cm < 0.5);
    }
}

#[test]
#[ignore = "needs real data in BUNDLEFLOW_DATA"]
fn real_the_second_half_of_redkitchen_is_localised_in_the_first() {
    let kitchen = common::real_data("sequences/redkitchen");
    let first = Run::of(&kitchen, "--frames ..125");
    let second = Run::new();
    Ended::of(
        second.command(&kitchen, "--frames 125.. --localize-only").arg("--map").arg(&first.path),
    )
    .assert(0, &[]);
    println!("{}", second.report());
    assert!(second.count("tracked") >= 124 && second.count("localised") >= 120);
    common::assert_near_figure(second.report()["ate_cm"].as_f64().unwrap(), 4.34);
}
