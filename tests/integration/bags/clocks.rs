//! Clocks that wrap, step or differ.

use super::*;

#[test]
fn stamps_rise_through_a_wrap_a_repeat_and_overtaking() {
    const WRAP_NS: i64 = (1 << 32) * 1000;
    let mut clip = Clip::patterned(8);
    clip.frames.iter_mut().for_each(|(nanos, _)| *nanos += WRAP_NS - stamp_ns(4) + 10_000_000);
    let mut wrapped = clip.clone();
    wrapped.frames.iter_mut().for_each(|(nanos, _)| *nanos %= WRAP_NS);
    let mut chunks = wrapped.sdk(false);
    for (i, chunk) in chunks.iter_mut().enumerate() {
        chunk.iter_mut().for_each(|message| message.log_ns = stamp_ns(i));
    }
    chunks.swap(6, 7);
    chunks.insert(2, chunks[2].clone());
    let (info, frames) = read_bytes(&write::ros1(&chunks, "lz4", true).bytes).unwrap();
    assert!(frames == clip.frames);
    assert_says(
        &info.warnings.concat(),
        &["clock wraps", "2 image(s) repeat", "2 image(s) come out of turn"],
    );
}

#[test]
fn streams_of_other_rates_or_clocks_are_paired_with_a_warning() {
    let clip = Clip::patterned(8);
    let mut chunks = clip.ros(true);
    chunks.iter_mut().skip(2).step_by(2).for_each(|chunk| chunk.retain(|m| m.topic != COLOUR));
    let (info, frames) = read_bytes(&as_mcap(&chunks)).unwrap();
    assert!(frames.iter().eq(clip.frames.iter().step_by(2)));
    assert_says(&info.warnings.concat(), &["4 of 8 depth images"]);
    assert_eq!(info.unpaired, [0, 4]);

    // The seconds of depth's stamp follow the four bytes that begin all CDR.
    let mut chunks = clip.ros(true);
    chunks.iter_mut().skip(1).for_each(|chunk| chunk[0].data[6] = 1);
    let (info, frames) = read_bytes(&as_mcap(&chunks)).unwrap();
    let at_once = clip.frames.into_iter().map(|(at, image)| (at, image.with_depth_delay_s(0.0)));
    assert!(frames.into_iter().eq(at_once));
    assert_says(&info.warnings.concat(), &["times of arrival"]);
}

const GLOBAL_NS: i64 = 1_700_000_000_000_000_000;

/// Replays 80 frames whose stamps are off by `error_ns(frame, is_depth)`. They must all come back
/// in order and at their true spacing. Returns the warnings.
#[track_caller]
fn assert_corrected(error_ns: impl Fn(usize, bool) -> i64, logged_by_it: bool) -> String {
    let clip = Clip::patterned(80);
    let mut chunks = clip.ros(true);
    for (frame, chunk) in chunks.iter_mut().skip(1).enumerate() {
        for message in chunk {
            let nanos = message.log_ns + error_ns(frame, message.topic == DEPTH);
            message.data[..12].copy_from_slice(&Body::new(true).header(nanos, "").bytes[..12]);
            message.log_ns = if logged_by_it { nanos } else { message.log_ns };
        }
    }
    let (info, frames) = read_bytes(&as_mcap(&chunks)).unwrap();
    let from_zero = |frames: &Frames| -> Frames {
        frames.iter().map(|(nanos, image)| (nanos - frames[0].0, image.clone())).collect()
    };
    assert!(from_zero(&frames) == from_zero(&clip.frames), "{info:?}");
    info.warnings.concat()
}

#[test]
fn a_step_back_of_any_size_leaves_the_frames_in_order() {
    // The third lands on earlier stamps. The recorder's clock may be the one that steps.
    for back_ns in [50_000_000, 150_000_000, 5 * 33_333_000, 900_000_000, 60_000_000_000] {
        for logged_by_it in [false, true] {
            let said =
                assert_corrected(|frame, _| if frame < 40 { 0 } else { -back_ns }, logged_by_it);
            assert_says(&said, &["steps back or changes 1 time(s)"]);
        }
    }
}

#[test]
fn steps_are_matched_between_the_streams_by_when_they_arrived() {
    // Depth sees the shared step two frames before colour does, and has one of its own before that.
    let error_ns = |frame: usize, is_depth: bool| {
        let shared = frame + 2 * usize::from(is_depth) >= 60;
        let own = is_depth && frame >= 10;
        -3_000_000_000 * i64::from(shared) - 3_100_000_000 * i64::from(own)
    };
    assert_says(&assert_corrected(error_ns, false), &["2 time(s)"]);
}

#[test]
fn a_change_of_clock_domain_leaves_no_gap() {
    let cases: [fn(usize, bool) -> bool; 4] = [
        |frame, _| frame >= 40,
        |frame, _| frame < 40,
        |frame, is_depth| frame >= 40 + usize::from(is_depth),
        |frame, is_depth| is_depth || frame >= 3,
    ];
    for is_global in cases {
        let said = assert_corrected(
            |frame, is_depth| GLOBAL_NS * i64::from(is_global(frame, is_depth)),
            false,
        );
        assert_says(&said, &["changes 1 time(s)"]);
    }
}

#[test]
fn a_stray_stamp_or_a_pause_moves_no_other_frame() {
    for stray_ns in [0, GLOBAL_NS] {
        let mut clip = Clip::patterned(30);
        clip.frames[20..].iter_mut().for_each(|(nanos, _)| *nanos += 600_000_000_000);
        let mut chunks = clip.ros(true);
        let stray = Body::new(true).header(stray_ns, "").bytes;
        chunks[11][0].data[..12].copy_from_slice(&stray[..12]);
        let (info, frames) = read_bytes(&as_mcap(&chunks)).unwrap();
        clip.frames.remove(10);
        assert!(frames == clip.frames && info.unpaired == [1, 1], "{info:?}");
    }
}
