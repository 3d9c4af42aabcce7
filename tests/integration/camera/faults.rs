//! The whole pipeline on a camera that misbehaves.

use super::timing::troubled;
use crate::common::scripted::*;
use crate::common::tracked::{Gap, small};
use bundleflow::output::{Recorder, RunFolder};
use bundleflow::pipeline::{self, FrameReport, Options, Outcome, Settings, Stop};
use bundleflow::source::camera::{self, Domain, Event, Live};
use bundleflow::source::{self, CalibrationOverride, Raw, Source};
use bundleflow::synth::Scene;
use std::ops::Range;
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// The frames of a scene, slowly enough for a busy machine to track most.
fn film(scene: &Scene, frames: Range<usize>, tick: impl Fn(usize) -> Tick) -> Take {
    let step = |frame| {
        let (image, tick) = (scene.render(frame), tick(frame));
        let samples = vec![tick.colour(image.colour().clone()), tick.depth(image.depth().clone())];
        [Step::Deliver(samples), Step::Block(Duration::from_millis(100))]
    };
    Take { calibration: scene.calibration(), steps: frames.flat_map(step).collect() }
}

fn track(live: &mut Live, stop: &Stop, on_frame: impl FnMut(FrameReport)) -> Outcome {
    let (backend, settings) = (crate::common::backend(), Settings::default());
    let outcome = pipeline::run(live, &backend, &settings, Options::default(), stop, on_frame);
    let outcome = outcome.unwrap();
    assert!(outcome.failure.is_none(), "{:?}", outcome.failure);
    outcome
}

/// These tests run against the clock, so they take turns.
fn turn() -> std::sync::MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// The worst error of any pose, and the frames that have one. `heard` tells which stamp is which.
fn score(scene: &Scene, outcome: &Outcome, heard: &[Raw]) -> (Gap, Vec<usize>) {
    assert_eq!(outcome.segments.len(), 1);
    let colours: Vec<_> = heard.iter().filter(|raw| matches!(raw, Raw::Colour { .. })).collect();
    let poses = outcome.segments[0].trajectory.poses();
    let frame = |stamp| colours.iter().position(|raw| raw.stamp() == stamp).unwrap();
    let frames: Vec<usize> = poses.iter().map(|&(stamp, _)| frame(stamp)).collect();
    let gaps = poses.iter().zip(&frames).map(|((_, pose), &frame)| {
        let truth = scene.world_from_camera(frames[0]).inv_mul(&scene.world_from_camera(frame));
        Gap::between(&poses[0].1.inv_mul(pose), &truth)
    });
    (Gap::worst(gaps), frames)
}

#[test]
fn no_pose_jumps_when_the_clock_does_and_the_report_has_the_counts() {
    let (_turn, scene) = (turn(), small(Scene::room()));
    let (mut live, heard) = Heard::start(Scripted::once(film(&scene, 0..50, troubled)), &request());
    let (parent, backend) = (tempfile::tempdir().unwrap(), crate::common::backend());
    let settings = Settings::default();
    let mut folder =
        RunFolder::create(parent.path(), false, &settings, live.info(), &backend).unwrap();
    let outcome = track(&mut live, &Stop::default(), |report| folder.append(&report).unwrap());
    let (worst, frames) = score(&scene, &outcome, &heard.raw());
    println!("{} of 50 frames tracked, at worst {worst} off", frames.len());
    assert!(worst.cm < 2.0 && worst.deg < 0.5 && frames.last() > Some(&40), "{worst} {frames:?}");

    let summary = folder.finish(&outcome, None).unwrap();
    let text = std::fs::read_to_string(parent.path().join("report.json")).unwrap();
    let camera = &serde_json::from_str::<serde_json::Value>(&text).unwrap()["camera"];
    assert_eq!(camera["overtaken"].as_u64(), Some(50 - summary.frames as u64));
    assert!(camera["clock_wraps"] == 1 && camera["streams"]["depth"]["received"] == 50, "{camera}");
}

#[test]
fn a_live_source_is_not_paced_by_its_stamps() {
    let (_turn, scene) = (turn(), small(Scene::room()));
    let hasty = |frame: usize| Tick(frame as u64, frame as i64 * 900_000, Domain::Hardware);
    let (mut live, _) = Heard::start(Scripted::once(film(&scene, 0..20, hasty)), &request());
    let (began, mut stamps) = (Instant::now(), Vec::new());
    track(&mut live, &Stop::default(), |report| stamps.push(report.stamp));
    assert_eq!(stamps.last().unwrap().nanos, 19 * 900_000_000);
    assert!(began.elapsed() < Duration::from_secs(14), "{:?}", began.elapsed());
}

#[test]
fn a_driver_that_blocks_for_20_s_is_left_behind_and_tracking_and_recording_go_on() {
    // The camera turns through the room, and is back near where it began, facing far from where it left.
    const LEFT: usize = 40;
    let (_turn, room) = (turn(), Scene::room());
    let path = move |i| room.world_from_camera(if i < LEFT { 2 * i } else { 2 * (i - LEFT) + 1 });
    let scene = small(Scene::room()).with_camera(path);
    let leap = Gap::between(&scene.world_from_camera(LEFT - 1), &scene.world_from_camera(LEFT));
    assert!(leap.deg > 90.0 && leap.cm > 80.0, "{leap}");
    let mut before = film(&scene, 0..LEFT, Tick::steady);
    before.steps.push(Step::Block(Duration::from_secs(20)));
    before.steps.extend(Tick::steady(0).marked(0));
    let after = film(&scene, LEFT..LEFT + 15, |frame| Tick::steady(frame - LEFT));
    let opened = camera::open(Scripted::single(vec![before, after]), &request()).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("outage.mcap");
    let recorder = Recorder::create(&path, false, opened.info(), None).unwrap();
    let (recording, (to_test, heard)) = (recorder.clone(), std::sync::mpsc::channel());
    let (stop, mut stops) = (Stop::default(), 0);
    let handle = stop.clone();
    let listener = move |event| match event {
        Event::Raw(raw) => {
            to_test.send(raw.clone()).unwrap();
            recording.offer(raw);
        }
        // The second time, the script is at its end.
        Event::Warning(warning) if warning.contains("has stopped") => {
            stops += 1;
            if stops == 2 {
                handle.request();
            }
        }
        _ => {}
    };
    let (began, mut live) = (Instant::now(), opened.start(listener).unwrap());
    let outcome = track(&mut live, &stop, |_| {});
    let report = live.close();
    assert!(began.elapsed() < Duration::from_secs(22), "{:?}", began.elapsed());
    assert_eq!((report.pairs, report.reconnections), (LEFT as u64 + 15, 1));

    let heard: Vec<Raw> = heard.iter().collect();
    let (worst, frames) = score(&scene, &outcome, &heard);
    let away_s = heard[2 * LEFT].stamp().seconds_since(heard[2 * LEFT - 1].stamp());
    println!(
        "back after {away_s:.1} s and {leap} away; {} of 55 frames tracked, at worst {worst} off",
        frames.len()
    );
    assert!(frames[0] < 10 && frames.last() > Some(&(LEFT + 5)), "{frames:?}");
    assert!(worst.cm < 2.0 && worst.deg < 0.5 && away_s > 0.7, "{worst}, {away_s} s");

    assert_eq!(recorder.finish().stopped, None);
    let mut replay = source::open(&path, &CalibrationOverride::default()).unwrap();
    for frame in 0..LEFT + 15 {
        let image = replay.next_frame().unwrap().decode().unwrap();
        assert!(image.depth() == scene.render(frame).depth(), "frame {frame} differs");
    }
}

#[test]
fn a_stop_is_prompt_while_the_driver_blocks() {
    let _turn = turn();
    let stuck = vec![Step::Block(Duration::from_secs(20))];
    let (mut live, _) = Heard::start(Scripted::single(vec![stuck.into()]), &request());
    let stop = Stop::default();
    let handle = stop.clone();
    let interrupt = std::thread::spawn(move || {
        std::thread::sleep(Duration::from_secs(1));
        handle.request();
        Instant::now()
    });
    track(&mut live, &stop, |_| {});
    let asked = interrupt.join().unwrap();
    let stopped = asked.elapsed();
    live.close();
    println!("stopped after {stopped:?}, closed after {:?}", asked.elapsed());
    assert!(stopped < Duration::from_secs(2) && asked.elapsed() < Duration::from_secs(4));
}

#[test]
fn an_unplugged_camera_is_waited_for_by_serial_and_keeps_its_depth_unit() {
    let first: Vec<Step> = Tick::steady(9).marked(700).into_iter().chain([Step::Unplug]).collect();
    // Back at a quarter of the units a metre: 700 are 2800 of the first, and 30000 do not fit.
    let steps = [(0, 700), (1, 30_000)].map(|(frame, depth)| Tick::steady(frame).marked(depth));
    let mut second = Take::from(steps.into_iter().flatten().collect::<Vec<_>>());
    second.calibration.depth_units_per_metre /= 4.0;
    let driver = Scripted::single(vec![first.into()]);
    let (mut live, heard) = Heard::start(driver.clone(), &request());
    let own = driver.devices.lock().unwrap()[0].clone();
    let plug = |device| *driver.devices.lock().unwrap() = vec![device];
    let mut next_depth = || {
        wait_until("a frame came", || live.wait(Duration::from_millis(10)));
        live.next_frame().unwrap().decode().unwrap().depth()[[0, 0]]
    };
    assert_eq!(next_depth(), 700);

    plug(device("1", "2.1", &[(320, 240, 6)]));
    wait_until("the link was named", || heard.warnings().len() == 2);
    assert_says(&heard.warnings()[0], &["No device connected", "waiting"]);
    assert_says(&heard.warnings()[1], &["on USB 2.1", "320x240 at 30 Hz as before"]);

    plug(device("another", "3.2", &[(320, 240, 30)]));
    driver.takes.lock().unwrap().push_back(second);
    std::thread::sleep(Duration::from_millis(700));
    assert_eq!(driver.takes.lock().unwrap().len(), 1, "another camera was opened");

    plug(own);
    assert_eq!([next_depth(), next_depth()], [2800, 0]);
    assert!(live.close().away_s > 0.7);
}
