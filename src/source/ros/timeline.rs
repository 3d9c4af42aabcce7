//! Pairs colour with depth by capture time, and keeps the stamps rising.

use super::catalogue::Shot;
use crate::eval::{MAX_DIFF_S, associate};
use crate::geometry::Stamp;

/// A RealSense's own clock counts microseconds in 32 bits.
const WRAP_NS: i64 = (1 << 32) * 1000;
/// Messages overtake each other by less. A longer step back is a clock that was reset.
const RESET_NS: i64 = 1_000_000_000;
/// Slow streams may be paired this far apart, which is half a period at 5 Hz.
const MAX_SLOW_DIFF_S: f64 = 0.1;
/// The last resort, when no images are nearer.
const MAX_LOOSE_DIFF_S: f64 = 0.25;

/// Colour and depth. The colour image's stamp is the frame's.
pub(super) type Pair = [Shot; 2];

/// Empty if the streams have no time in common.
pub(super) fn pair(streams: [&[Shot]; 2], warnings: &mut Vec<String>) -> Vec<Pair> {
    let mut streams = streams.map(<[Shot]>::to_vec);
    let stopped = |shots: &Vec<Shot>| {
        shots.len() > 1 && shots.iter().all(|shot| shot.stamp_ns == shots[0].stamp_ns)
    };
    let mut pairs = Vec::new();
    if !streams.iter().any(stopped) {
        join_resets(&mut streams, warnings);
        pairs = by_stamp(streams.clone(), warnings);
    }
    if pairs.is_empty() {
        streams.iter_mut().flatten().for_each(|shot| shot.stamp_ns = shot.log_ns);
        warnings.push(
            "colour and depth have no running clock in common, so their times of arrival are used"
                .into(),
        );
        pairs = by_stamp(streams, warnings);
    }
    pairs
}

/// Moves what follows each reset of the clock to where it arrived.
fn join_resets(streams: &mut [Vec<Shot>; 2], warnings: &mut Vec<String>) {
    let resets = streams.each_ref().map(|shots| {
        let is_reset =
            |&i: &usize| shots[i].stamp_ns.saturating_add(RESET_NS) < shots[i - 1].stamp_ns;
        (1..shots.len()).filter(is_reset).collect::<Vec<_>>()
    });
    // A step in one stream alone is a stray stamp, which finds no partner.
    if resets[0].is_empty() || resets[0].len() != resets[1].len() {
        return;
    }
    for (&colour, &depth) in resets[0].iter().zip(&resets[1]) {
        let (before, after) = (streams[0][colour - 1], streams[0][colour]);
        let waited_ns = after.log_ns.saturating_sub(before.log_ns).max(RESET_NS / 30);
        let back_ns = before.stamp_ns.saturating_sub(after.stamp_ns).saturating_add(waited_ns);
        // What was added for earlier resets is in both stamps, and so not in their difference.
        let shift_ns = if back_ns.abs_diff(WRAP_NS) < RESET_NS as u64 { WRAP_NS } else { back_ns };
        let [colours, depths] = streams;
        for shot in colours[colour..].iter_mut().chain(&mut depths[depth..]) {
            shot.stamp_ns = shot.stamp_ns.saturating_add(shift_ns);
        }
    }
    warnings.push(format!(
        "the camera's clock wraps or steps back {} time(s); later stamps are moved to follow on",
        resets[0].len()
    ));
}

fn stamps(shots: &[Shot]) -> impl Iterator<Item = Stamp> {
    shots.iter().map(|shot| Stamp::from_nanos(shot.stamp_ns))
}

fn median_period_s(shots: &[Shot]) -> Option<f64> {
    let periods = stamps(shots).zip(stamps(shots).skip(1)).map(|(a, b)| b.seconds_since(a));
    let mut periods: Vec<_> = periods.collect();
    periods.sort_by(f64::total_cmp);
    periods.get(periods.len().checked_sub(1)? / 2).copied()
}

fn by_stamp(mut streams: [Vec<Shot>; 2], warnings: &mut Vec<String>) -> Vec<Pair> {
    let mut repeats = 0;
    for shots in &mut streams {
        let count = shots.len();
        shots.sort_by_key(|shot| shot.stamp_ns);
        shots.dedup_by_key(|shot| shot.stamp_ns);
        repeats += count - shots.len();
    }
    let [colour, depth] = &streams;
    let period_s = streams.iter().filter_map(|shots| median_period_s(shots)).reduce(f64::min);
    let mut max_diff_s = (period_s.unwrap_or(0.0) / 2.0).clamp(MAX_DIFF_S, MAX_SLOW_DIFF_S);
    let mut pairs = associate(stamps(colour), stamps(depth), max_diff_s);
    let loose = pairs.is_empty();
    if loose {
        max_diff_s = MAX_LOOSE_DIFF_S;
        pairs = associate(stamps(colour), stamps(depth), max_diff_s);
    }
    let pairs: Vec<Pair> = pairs.into_iter().map(|(c, d)| [colour[c], depth[d]]).collect();
    let Some(skew_ns) = pairs.iter().map(|[c, d]| c.stamp_ns.abs_diff(d.stamp_ns)).max() else {
        return pairs;
    };
    if loose {
        let skew_ms = skew_ns / 1_000_000;
        warnings.push(format!(
            "colour and depth were taken up to {skew_ms} ms apart, and will not fit under motion"
        ));
    }
    if repeats > 0 {
        warnings.push(format!("{repeats} image(s) repeat a stamp and are left out"));
    }
    for (noun, other, shots) in [("colour", "depth", colour), ("depth", "colour", depth)] {
        // The streams of a healthy recording leave a few images over.
        if pairs.len() * 10 < shots.len() * 9 {
            warnings.push(format!(
                "{} of {} {noun} images have no {other} image within {max_diff_s:.3} s and are \
                 left out",
                shots.len() - pairs.len(),
                shots.len()
            ));
        }
    }
    pairs
}
