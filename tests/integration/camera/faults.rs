//! The whole pipeline on a camera that misbehaves.

use super::timing::faulty_clock;
use crate::common::capture::{self, EventLog, request_without_watchdog};
use crate::common::scripted::{SIZE, Scripted, Step, Take, Tick, device};
use crate::common::tracked::{PoseError, small};
use crate::common::waiting::{FOREVER, eventually, without_hanging};
use crate::common::{assert_says, backend};
use bundleflow::image::Image;
use bundleflow::output::{Recorder, RunFolder};
use bundleflow::pipeline::{self, FrameReport, Options, Outcome, Settings, Stop};
use bundleflow::source::camera::{self, Domain, Event, Live, Opened, Request};
use bundleflow::source::{self, CalibrationOverride, Raw, Source};
use bundleflow::synth::Scene;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::Duration;

/// Delivers `frames` of a scene in one batch.
fn film(scene: &Scene, frames: Range<usize>, clock: impl Fn(usize) -> Tick) -> Take {
    let samples = frames.flat_map(|frame| {
        let image = scene.render(frame);
        [clock(frame).colour(image.colour().clone()), clock(frame).depth(image.depth().clone())]
    });
    Take { calibration: scene.calibration(), steps: vec![Step::Deliver(samples.collect())] }
}

fn track(live: &mut Live, stop: &Stop, on_frame: impl FnMut(FrameReport)) -> Outcome {
    let settings = Settings::default();
    let outcome = pipeline::run(live, &backend(), &settings, Options::default(), stop, on_frame);
    let outcome = outcome.unwrap();
    assert!(outcome.failure.is_none(), "{:?}", outcome.failure);
    outcome
}

/// Starts a camera that passes on each colour image but the first only for a message on the
/// returned channel. With one message for each report, no frame is dropped on a slow machine.
fn start_in_lockstep(
    opened: Opened,
    mut listener: impl FnMut(Event) + Send + 'static,
) -> (Live, mpsc::Sender<()>) {
    let (permit, permits) = mpsc::channel();
    permit.send(()).unwrap();
    let live = opened.start(move |event| {
        if matches!(event, Event::Raw(Raw::Colour { .. })) {
            // Once the sender is dropped, the camera runs freely.
            let _ = permits.recv();
        }
        listener(event);
    });
    (live.unwrap(), permit)
}

/// The frames that have a pose, and the worst error among them. The camera has corrected the
/// stamps, so the colour images in `events` tell which stamp is which frame.
fn score(scene: &Scene, outcome: &Outcome, events: &EventLog) -> (Vec<usize>, PoseError) {
    assert_eq!(outcome.segments.len(), 1);
    let mut colours = events.samples();
    colours.retain(|raw| matches!(raw, Raw::Colour { .. }));
    let poses = outcome.segments[0].trajectory.poses();
    let frame = |stamp| colours.iter().position(|raw| raw.stamp() == stamp).unwrap();
    let frames: Vec<usize> = poses.iter().map(|&(stamp, _)| frame(stamp)).collect();
    let errors = poses.iter().zip(&frames).map(|((_, pose), &frame)| {
        let truth = scene.world_from_camera(frames[0]).inv_mul(&scene.world_from_camera(frame));
        PoseError::between(&poses[0].1.inv_mul(pose), &truth)
    });
    let worst = PoseError::worst(errors);
    println!("{} frames have a pose, with a worst error of {worst}", frames.len());
    (frames, worst)
}

#[test]
fn no_pose_jumps_when_the_clock_does_and_the_report_has_the_counts() {
    without_hanging(|| {
        let scene = small(Scene::room());
        let driver = Scripted::playback(film(&scene, 0..50, faulty_clock));
        let opened = camera::open(driver, &request_without_watchdog()).unwrap();
        let out = tempfile::tempdir().unwrap();
        let mut folder =
            RunFolder::create(out.path(), false, &Settings::default(), opened.info(), &backend())
                .unwrap();
        let events = EventLog::default();
        let log = events.clone();
        let (mut live, permit) = start_in_lockstep(opened, move |event| log.push(event));
        let outcome = track(&mut live, &Stop::default(), |report| {
            folder.append(&report).unwrap();
            let _ = permit.send(());
        });
        let (frames, worst) = score(&scene, &outcome, &events);
        assert_eq!(frames, Vec::from_iter(0..50));
        assert!(worst.cm < 2.0 && worst.deg < 0.5);

        folder.finish(&outcome, None).unwrap();
        let text = std::fs::read_to_string(out.path().join("report.json")).unwrap();
        let camera = &serde_json::from_str::<serde_json::Value>(&text).unwrap()["camera"];
        assert_eq!([&camera["overtaken"], &camera["clock_wraps"]], [0, 1]);
        assert_eq!(camera["streams"]["depth"]["received"], 50);
    });
}

#[test]
fn a_live_source_is_not_paced_by_its_stamps() {
    // A gap of over a second would be taken for a clock step. Paced, these would take an hour.
    const FRAMES: i64 = 4000;
    const GAP_US: i64 = 900_000;
    let colour = Arc::new(Image::filled(SIZE, [0; 3]));
    let depth = Arc::new(Image::filled(SIZE, 0));
    let samples = (0..FRAMES).flat_map(|frame| {
        let tick = Tick(frame as u64, frame * GAP_US, Domain::Hardware);
        [
            tick.sample(|stamp| Raw::Colour { stamp, image: colour.clone() }),
            tick.sample(|stamp| Raw::Depth { stamp, image: depth.clone() }),
        ]
    });
    let driver = Scripted::playback(vec![Step::Deliver(samples.collect())]);
    let stamps_us = without_hanging(move || {
        let opened = camera::open(driver, &request_without_watchdog()).unwrap();
        let (mut live, permit) = start_in_lockstep(opened, drop);
        let mut permit = Some(permit);
        let mut stamps_us = Vec::new();
        track(&mut live, &Stop::default(), |report| {
            // The first frame would have set the pace. The rest now come at once.
            drop(permit.take());
            stamps_us.push(report.stamp.nanos / 1000);
        });
        stamps_us
    });
    assert_eq!([stamps_us[0], *stamps_us.last().unwrap()], [0, (FRAMES - 1) * GAP_US]);
}

#[test]
fn a_driver_that_hangs_is_abandoned_and_tracking_and_recording_go_on() {
    const OUTAGE_FRAME: usize = 40;
    const FRAMES: usize = OUTAGE_FRAME + 15;
    // The camera pans through the room. After the outage it is back near its start.
    let room = Scene::room();
    let scene = small(Scene::room()).with_camera(move |frame| {
        let along = if frame < OUTAGE_FRAME { 2 * frame } else { 2 * (frame - OUTAGE_FRAME) + 1 };
        room.world_from_camera(along)
    });
    let [last_seen, next_seen] =
        [OUTAGE_FRAME - 1, OUTAGE_FRAME].map(|i| scene.world_from_camera(i));
    let jump = PoseError::between(&last_seen, &next_seen);
    assert!(jump.deg > 90.0 && jump.cm > 80.0, "{jump}");
    let mut before = film(&scene, 0..OUTAGE_FRAME, Tick::steady);
    before.steps.push(Step::Block(FOREVER));
    let after = film(&scene, OUTAGE_FRAME..FRAMES, |frame| Tick::steady(frame - OUTAGE_FRAME));

    // The watchdog must fire here. It allows each opening three times this for its one batch.
    let mut request = Request::default();
    request.patience = Duration::from_secs(5);
    let opened = camera::open(Scripted::single(vec![before, after]), &request).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("outage.mcap");
    let recorder = Recorder::create(&path, false, opened.info(), None).unwrap();
    let events = EventLog::default();
    let recording = recorder.clone();
    let log = events.clone();
    let (outcome, report) = without_hanging(move || {
        let (mut live, permit) = start_in_lockstep(opened, move |event| {
            if let Event::Raw(raw) = &event {
                recording.offer(raw.clone());
            }
            log.push(event);
        });
        let stop = Stop::default();
        let outcome = track(&mut live, &stop, |report| {
            let _ = permit.send(());
            if report.position == FRAMES - 1 {
                stop.request();
            }
        });
        (outcome, live.close())
    });
    assert_eq!((report.pairs, report.reconnections), (FRAMES as u64, 1));
    assert_says(&events.warnings()[0], &["has stopped", "waiting"]);

    let (frames, worst) = score(&scene, &outcome, &events);
    assert_eq!(frames, Vec::from_iter(0..FRAMES));
    assert!(worst.cm < 2.0 && worst.deg < 0.5);
    let samples = events.samples();
    let gap_s =
        samples[2 * OUTAGE_FRAME].stamp().seconds_since(samples[2 * OUTAGE_FRAME - 1].stamp());
    assert!(gap_s > request.patience.as_secs_f64(), "{gap_s} s");

    // A recorder that is starved of the CPU drops images, each of which costs at most a frame.
    let status = recorder.finish();
    assert_eq!((status.stopped, status.written + status.dropped), (None, 2 * FRAMES));
    let mut replay = source::open(&path, &CalibrationOverride::default()).unwrap();
    assert!(replay.info().frames.unwrap() + status.dropped >= FRAMES);
    let mut filmed = (0..FRAMES).map(|frame| scene.render(frame));
    while let Some(frame) = replay.next_frame() {
        let recorded = frame.decode().unwrap();
        assert!(filmed.any(|image| image.depth() == recorded.depth()));
    }
}

#[test]
fn stopping_and_closing_do_not_wait_for_a_driver_that_hangs() {
    let scene = small(Scene::room());
    let mut take = film(&scene, 0..1, Tick::steady);
    take.steps.push(Step::Block(FOREVER));
    let (outcome, report) = without_hanging(move || {
        let (mut live, _) =
            capture::start(Scripted::single(vec![take]), &request_without_watchdog());
        let stop = Stop::default();
        let outcome = track(&mut live, &stop, |_| stop.request());
        (outcome, live.close())
    });
    assert!(outcome.stopped && report.pairs == 1);
}

#[test]
fn an_unplugged_camera_is_waited_for_by_serial_and_keeps_its_depth_unit() {
    let pair = |frame, depth| Step::Deliver(Tick::steady(frame).numbered_pair(depth).into());
    let before = Take::from(vec![pair(9, 700), Step::Fail("No device connected")]);
    // It comes back with a quarter of the units a metre: 700 become 2800, and 30000 overflow.
    let mut after = Take::from(vec![pair(0, 700), pair(1, 30_000)]);
    after.calibration.depth_units_per_metre /= 4.0;
    let driver = Scripted::single(vec![before]);
    let (mut live, events) = capture::start(driver.clone(), &request_without_watchdog());
    let original = driver.devices.lock().unwrap()[0].clone();
    let plug_in = |device| *driver.devices.lock().unwrap() = vec![device];
    let mut next_depth = || {
        assert!(eventually(|| live.wait(Duration::ZERO)));
        live.next_frame().unwrap().decode().unwrap().depth()[[0, 0]]
    };
    assert_eq!(next_depth(), 700);

    plug_in(device("1", "2.1", &[(320, 240, 6)]));
    assert!(eventually(|| events.warnings().len() == 2));
    assert_says(&events.warnings()[0], &["No device connected", "waiting"]);
    assert_says(&events.warnings()[1], &["on USB 2.1", "320x240 at 30 Hz as before"]);

    plug_in(device("another", "3.2", &[(320, 240, 30)]));
    driver.takes.lock().unwrap().push_back(after);
    // By the second listing from now, the attempt that saw the other camera has ended.
    let listings = || driver.listings.load(Ordering::SeqCst);
    let listed = listings();
    assert!(eventually(|| listings() >= listed + 2));
    assert_eq!(driver.takes.lock().unwrap().len(), 1, "another camera was opened");

    plug_in(original);
    assert_eq!([next_depth(), next_depth()], [2800, 0]);
    // There were at least four attempts, a quarter of a second apart.
    assert!(live.close().away_s >= 1.0);
}
