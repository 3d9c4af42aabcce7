//! Clocks, pairing and the count of what is lost.

use crate::common::scripted::*;
use bundleflow::source::camera::{self, Domain, Stream};
use bundleflow::source::{Raw, Source};
use std::time::Duration;

pub const WRAP_US: i64 = 1 << 32;

/// A wrap at frame 10, a step back at 30 and a change of domain at 40.
pub fn troubled(frame: usize) -> Tick {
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
    let step = |frame: usize| {
        let depth = (frame < 60).then(|| troubled(frame).marked_depth(frame));
        let colour = frame.checked_sub(2).map(|frame| troubled(frame).marked_colour(frame));
        paced(depth.into_iter().chain(colour).collect())
    };
    let (pairs, report, heard) = play((0..=20).chain(20..62).flat_map(step).collect());
    assert_eq!((report.pairs, report.clock_wraps, report.clock_steps), (60, 1, 2));
    for (stamp, colour, depth) in pairs {
        assert_eq!(colour, depth);
        assert_eq!(stamp.nanos / 1000, troubled(0).1 + colour as i64 * PERIOD_US);
    }
    let colour = report.streams[&Stream::Colour];
    assert_eq!((colour.received, colour.repeated, colour.missed), (60, 1, 0));
    assert_eq!((colour.clock, heard.warnings().len()), (Some(Domain::Global), 0));
}

#[test]
fn a_step_that_only_the_faster_stream_notices_does_not_part_them() {
    let tick = |frame: usize| {
        let Tick(number, micros, domain) = Tick::steady(frame);
        Tick(number, micros - if frame >= 10 { 50_000 } else { 0 }, domain)
    };
    let step = |frame: usize| {
        let colour = Tick(frame as u64 / 2, tick(frame).1, Domain::Hardware).marked_colour(frame);
        let colour = frame.is_multiple_of(2).then_some(colour);
        paced(colour.into_iter().chain([tick(frame).marked_depth(frame)]).collect())
    };
    let (pairs, ..) = play((0..200).flat_map(step).collect());
    let late: Vec<_> = pairs.iter().filter(|pair| pair.1 >= 150).collect();
    assert!(late.len() > 10 && late.iter().all(|pair| pair.1 == pair.2), "{pairs:?}");
}

#[test]
fn colour_at_half_the_rate_gives_distinct_pairs_and_one_warning() {
    // As in the SDK, each set repeats the last colour image.
    let step = |frame: usize| {
        let taken = frame / 2 * 2;
        let colour = Tick(frame as u64 / 2, Tick::steady(taken).1, Domain::Hardware);
        paced(vec![colour.marked_colour(taken), Tick::steady(frame).marked_depth(frame)])
    };
    let (pairs, report, heard) = play((0..210).flat_map(step).collect());
    assert!(pairs.iter().all(|pair| pair.1 == pair.2), "{pairs:?}");
    let (colour, depth) = (report.streams[&Stream::Colour], report.streams[&Stream::Depth]);
    assert_eq!((report.pairs, colour.repeated, depth.unpaired), (7 * 15, 105, 105));
    assert_eq!((colour.rate_hz.round(), depth.rate_hz.round()), (15.0, 30.0));
    assert_eq!(heard.warnings().len(), 1);
    assert_says(&heard.warnings()[0], &["colour comes at 15 Hz", "depth at 30 Hz", "light"]);
}

#[test]
fn every_lost_frame_is_counted_where_it_was_lost() {
    let step = |frame: usize| {
        let Tick(number, micros, domain) = Tick::steady(frame);
        let colour = Tick(number, micros + 9000, domain).marked_colour(frame);
        let depth = (frame % 10 != 5).then(|| Tick::steady(frame).marked_depth(frame));
        paced(depth.into_iter().chain([colour]).collect())
    };
    let arriving = (0..100).filter(|frame| ![2, 3, 7].contains(&(frame % 10)));
    let (pairs, report, heard) = play(arriving.flat_map(step).collect());
    assert!(pairs.iter().all(|pair| pair.1 == pair.2), "{pairs:?}");
    let (colour, depth) = (report.streams[&Stream::Colour], report.streams[&Stream::Depth]);
    assert_eq!((report.pairs, colour.missed, depth.missed, colour.unpaired), (60, 30, 40, 10));
    assert_says(&report.to_string(), &["9.0 ms apart", "30 lost in the camera", "10 without"]);
    assert_says(&heard.warnings().concat(), &["lost on the way"]);
}

#[test]
fn streams_on_clocks_of_their_own_are_paired_by_arrival() {
    let step = |frame: usize| {
        let Tick(number, micros, _) = Tick::steady(frame);
        let colour = Tick(number, micros + 1_700_000_000_000_000, Domain::System);
        paced(vec![Tick::steady(frame).marked_depth(frame), colour.marked_colour(frame)])
    };
    let (pairs, report, _) = play((0..30).flat_map(step).collect());
    assert!(report.pairs == 30 && pairs.iter().all(|pair| pair.1 == pair.2), "{pairs:?}");
}

#[test]
fn a_slow_reader_gets_the_newest_pairs_while_the_listener_gets_everything() {
    let step = |frame: usize| {
        let Tick(_, micros, domain) = troubled(frame);
        // Two readings with one stamp, as in a burst.
        let gyro = |n: u64| {
            let tick = Tick(2 * frame as u64 + n, micros, domain);
            tick.sample(|stamp| Raw::Gyro { stamp, rad_per_s: [0.0, 0.1, 0.0] })
        };
        let images = [troubled(frame).marked_colour(frame), troubled(frame).marked_depth(frame)];
        Step::Deliver(images.into_iter().chain([gyro(0), gyro(1)]).collect())
    };
    let driver = Scripted::once((0..50).map(step).collect::<Vec<_>>());
    let gyro = bundleflow::source::camera::Mode::new(
        Stream::Gyro,
        bundleflow::geometry::Size::new(0, 0),
        60,
    );
    driver.devices.lock().unwrap()[0].modes.push(gyro);
    let mut request = request();
    request.imu = true;
    let (mut live, heard) = Heard::start(driver, &request);
    wait_until("all was paired", || live.camera_report().unwrap().pairs == 50);
    let depths = std::iter::from_fn(|| Some(live.next_frame()?.decode().unwrap().depth()[[0, 0]]));
    assert_eq!(depths.collect::<Vec<_>>(), [48, 49]);
    assert_eq!((live.close().overtaken, heard.raw().len()), (48, 200));

    let readings = heard.raw().into_iter().filter(|raw| matches!(raw, Raw::Gyro { .. }));
    for (index, reading) in readings.enumerate() {
        let expected = troubled(0).1 + index as i64 / 2 * PERIOD_US + index as i64 % 2;
        assert_eq!(reading.stamp().nanos / 1000, expected);
    }
}

#[test]
fn a_slow_start_of_the_tracker_is_no_outage() {
    // The first pair is older than the patience when the listener starts, and the next soon follows.
    let pause = Step::Block(Duration::from_millis(1100));
    let [first, second] = [0, 1].map(|frame| Tick::steady(frame).marked(frame));
    let steps: Vec<_> = first.into_iter().chain([pause]).chain(second).collect();
    let opened = camera::open(Scripted::once(steps), &request()).unwrap();
    std::thread::sleep(Duration::from_millis(900));
    let mut live = opened.start(|_| {}).unwrap();
    assert_eq!(std::iter::from_fn(|| live.next_frame()).count(), 2);
}

#[test]
fn a_fault_of_the_imu_is_told_and_the_images_go_on() {
    let fault = Step::Warn("the IMU has stopped");
    let (_, report, heard) = play([fault].into_iter().chain(Tick::steady(0).marked(0)).collect());
    assert_eq!((report.pairs, heard.warnings()), (1, vec!["the IMU has stopped".into()]));
}
