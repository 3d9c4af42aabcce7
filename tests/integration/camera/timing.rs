//! Camera clocks, the pairing of colour with depth, and the counts of lost frames.

use crate::common::assert_says;
use crate::common::capture::{self, Captured, EventLog, capture_all, request_without_watchdog};
use crate::common::scripted::{PERIOD_US, Scripted, Step, Tick, request};
use crate::common::waiting::{eventually, without_hanging};
use bundleflow::geometry::{Size, Stamp};
use bundleflow::source::camera::{self, CameraReport, Domain, Mode, Sample, Stream};
use bundleflow::source::{PendingFrame, Raw, Source};
use std::time::Duration;

/// The camera's timestamp is 32 bits of microseconds.
const WRAP_US: i64 = 1 << 32;

/// A pair of numbered images.
#[derive(Debug)]
struct NumberedPair {
    stamp: Stamp,
    colour: usize,
    depth: usize,
}

impl From<PendingFrame> for NumberedPair {
    fn from(frame: PendingFrame) -> Self {
        let stamp = frame.stamp;
        let image = frame.decode().unwrap();
        let [low, high, _] = image.colour().pixels()[0];
        let colour = u16::from_le_bytes([low, high]).into();
        Self { stamp, colour, depth: image.depth().pixels()[0].into() }
    }
}

fn play(steps: Vec<Step>) -> (Vec<NumberedPair>, CameraReport, EventLog) {
    let Captured { frames, report, events } =
        capture_all(Scripted::playback(steps), &request_without_watchdog());
    let pairs: Vec<_> = frames.into_iter().map(NumberedPair::from).collect();
    assert!(pairs.is_sorted_by(|a, b| a.stamp < b.stamp), "{pairs:?}");
    (pairs, report, events)
}

fn play_batch(
    samples: impl Iterator<Item = Sample>,
) -> (Vec<NumberedPair>, CameraReport, EventLog) {
    play(vec![Step::Deliver(samples.collect())])
}

#[track_caller]
fn assert_rightly_paired(pairs: &[NumberedPair], count: usize) {
    assert_eq!(pairs.len(), count);
    assert!(pairs.iter().all(|pair| pair.colour == pair.depth), "{pairs:?}");
}

/// A clock that wraps at frame 10, steps back at 30 and changes its domain at 40.
pub fn faulty_clock(frame: usize) -> Tick {
    let since_wrap = (frame as i64 - 10) * PERIOD_US + 1000;
    let (micros, domain) = match frame {
        ..30 => (since_wrap.rem_euclid(WRAP_US), Domain::Hardware),
        30..40 => (since_wrap - 150_000, Domain::Hardware),
        _ => (since_wrap + 1_700_000_000_000_000, Domain::Global),
    };
    Tick(frame as u64, micros, domain)
}

#[test]
fn pairs_and_their_spacing_survive_a_wrap_a_duplicate_a_step_and_a_new_domain() {
    // Colour arrives two frames after the depth of its moment, so each fault reaches depth first.
    let samples = |frame: usize| {
        let depth = (frame < 60).then(|| faulty_clock(frame).numbered_depth(frame));
        let colour = frame.checked_sub(2).map(|frame| faulty_clock(frame).numbered_colour(frame));
        depth.into_iter().chain(colour)
    };
    let (pairs, report, events) = play_batch((0..=20).chain(20..62).flat_map(samples));
    assert_eq!((report.clock_wraps, report.clock_steps), (1, 2));
    assert_rightly_paired(&pairs, 60);
    for NumberedPair { stamp, colour, .. } in pairs {
        assert_eq!(stamp.nanos / 1000, faulty_clock(0).1 + colour as i64 * PERIOD_US);
    }
    let colour = report.streams[&Stream::Colour];
    assert_eq!((colour.received, colour.repeated, colour.missed), (60, 1, 0));
    assert_eq!((colour.clock, events.warnings().len()), (Some(Domain::Global), 0));
}

#[test]
fn a_step_that_only_the_faster_stream_notices_does_not_break_the_pairing() {
    let tick = |frame: usize| {
        let Tick(number, micros, domain) = Tick::steady(frame);
        Tick(number, micros - if frame >= 10 { 50_000 } else { 0 }, domain)
    };
    let samples = |frame: usize| {
        let colour = Tick(frame as u64 / 2, tick(frame).1, Domain::Hardware).numbered_colour(frame);
        let colour = frame.is_multiple_of(2).then_some(colour);
        colour.into_iter().chain([tick(frame).numbered_depth(frame)])
    };
    // The pause is long enough for the clock to retire the offset from before the step.
    let (pairs, ..) = play(vec![
        Step::Deliver((0..100).flat_map(samples).collect()),
        Step::Block(Duration::from_millis(500)),
        Step::Deliver((100..200).flat_map(samples).collect()),
    ]);
    assert_rightly_paired(&pairs[pairs.partition_point(|pair| pair.colour < 150)..], 25);
}

#[test]
fn colour_at_half_the_rate_gives_distinct_pairs_and_one_warning() {
    // As in the SDK, each set repeats the last colour image.
    let samples = |frame: usize| {
        let taken = frame / 2 * 2;
        let colour = Tick(frame as u64 / 2, Tick::steady(taken).1, Domain::Hardware);
        [colour.numbered_colour(taken), Tick::steady(frame).numbered_depth(frame)]
    };
    let (pairs, report, events) = play_batch((0..210).flat_map(samples));
    assert_rightly_paired(&pairs, 105);
    let colour = report.streams[&Stream::Colour];
    let depth = report.streams[&Stream::Depth];
    assert_eq!((colour.repeated, depth.unpaired), (105, 105));
    assert_eq!((colour.rate_hz.round(), depth.rate_hz.round()), (15.0, 30.0));
    assert_eq!(events.warnings().len(), 1);
    assert_says(&events.warnings()[0], &["colour comes at 15 Hz", "depth at 30 Hz", "light"]);
}

#[test]
fn every_lost_frame_is_counted_where_it_was_lost() {
    let samples = |frame: usize| {
        let Tick(number, micros, domain) = Tick::steady(frame);
        let colour = Tick(number, micros + 9000, domain).numbered_colour(frame);
        let depth = (frame % 10 != 5).then(|| Tick::steady(frame).numbered_depth(frame));
        depth.into_iter().chain([colour])
    };
    let arriving = (0..100).filter(|frame| ![2, 3, 7].contains(&(frame % 10)));
    let (pairs, report, events) = play_batch(arriving.flat_map(samples));
    assert_rightly_paired(&pairs, 60);
    let colour = report.streams[&Stream::Colour];
    let depth = report.streams[&Stream::Depth];
    assert_eq!((colour.missed, depth.missed, colour.unpaired), (30, 40, 10));
    assert_says(&report.to_string(), &["9.0 ms apart", "30 lost in the camera", "10 without"]);
    assert_says(&events.warnings().concat(), &["lost on the way"]);
}

#[test]
fn streams_on_clocks_of_their_own_are_paired_by_arrival() {
    let samples = |frame: usize| {
        let Tick(number, micros, _) = Tick::steady(frame);
        let colour = Tick(number, micros + 1_700_000_000_000_000, Domain::System);
        [Tick::steady(frame).numbered_depth(frame), colour.numbered_colour(frame)]
    };
    let (pairs, ..) = play_batch((0..30).flat_map(samples));
    assert_rightly_paired(&pairs, 30);
}

#[test]
fn a_slow_reader_gets_the_newest_pairs_while_the_listener_gets_everything() {
    let samples = |frame: usize| {
        let Tick(_, micros, domain) = faulty_clock(frame);
        // Two readings with one stamp, as in a burst.
        let gyro = |n: u64| {
            let tick = Tick(2 * frame as u64 + n, micros, domain);
            tick.sample(|stamp| Raw::Gyro { stamp, rad_per_s: [0.0, 0.1, 0.0] })
        };
        let images = faulty_clock(frame).numbered_pair(frame);
        images.into_iter().chain([gyro(0), gyro(1)])
    };
    let driver = Scripted::playback(vec![Step::Deliver((0..50).flat_map(samples).collect())]);
    driver.devices.lock().unwrap()[0].modes.push(Mode::new(Stream::Gyro, Size::new(0, 0), 60));
    let mut request = request_without_watchdog();
    request.imu = true;
    let (mut live, events) = capture::start(driver, &request);
    assert!(eventually(|| live.camera_report().unwrap().pairs == 50));
    let depths = std::iter::from_fn(|| Some(live.next_frame()?.decode().unwrap().depth()[[0, 0]]));
    assert_eq!(depths.collect::<Vec<_>>(), [48, 49]);
    assert_eq!((live.close().overtaken, events.samples().len()), (48, 200));

    let readings = events.samples().into_iter().filter(|raw| matches!(raw, Raw::Gyro { .. }));
    for (index, reading) in readings.enumerate() {
        let expected = faulty_clock(0).1 + index as i64 / 2 * PERIOD_US + index as i64 % 2;
        assert_eq!(reading.stamp().nanos / 1000, expected);
    }
}

#[test]
fn a_slow_start_of_the_tracker_is_no_outage() {
    // The first pair is older than the patience when capture starts, and the next soon follows.
    let mut request = request();
    request.patience = Duration::from_secs(10);
    let [first, second] =
        [0, 1].map(|frame| Step::Deliver(Tick::steady(frame).numbered_pair(frame).into()));
    let pause = Step::Block(request.patience + Duration::from_secs(1));
    let opened = camera::open(Scripted::playback(vec![first, pause, second]), &request).unwrap();
    std::thread::sleep(request.patience + Duration::from_millis(300));
    let mut live = opened.start(|_| {}).unwrap();
    assert_eq!(std::iter::from_fn(|| live.next_frame()).count(), 2);
}

#[test]
fn a_playback_that_falls_silent_ends_without_a_warning() {
    let driver = Scripted::single(vec![Vec::new().into()]);
    driver.devices.lock().unwrap()[0].is_playback = true;
    let captured = without_hanging(move || capture_all(driver, &request()));
    assert!(captured.frames.is_empty() && captured.events.warnings().is_empty());
    assert_eq!(captured.report.outages, 0);
}

#[test]
fn an_imu_fault_is_a_warning_and_the_images_go_on() {
    let images = Step::Deliver(Tick::steady(0).numbered_pair(0).into());
    let (pairs, _, events) = play(vec![Step::Warn("the IMU has stopped"), images]);
    assert_rightly_paired(&pairs, 1);
    assert_eq!(events.warnings(), ["the IMU has stopped"]);
}
