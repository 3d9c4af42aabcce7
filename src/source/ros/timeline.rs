//! Pairs colour with depth by capture time, and keeps the stamps rising.

use super::catalogue::Shot;
use super::steps;
use crate::eval::{MAX_DIFF_S, associate};
use crate::geometry::Stamp;
use crate::source::unpaired;

/// Slow streams may be paired this far apart, which is half a period at 5 Hz.
const MAX_SLOW_DIFF_S: f64 = 0.1;
/// The last resort, when no images are nearer.
const MAX_LOOSE_DIFF_S: f64 = 0.25;

/// Colour and depth. The colour image's stamp is the frame's.
pub(super) type Pair = [Shot; 2];

/// At least one frame.
pub(super) struct Paired {
    pub pairs: Vec<Pair>,
    /// The colour and the depth images that found no partner.
    pub unpaired: [usize; 2],
}

/// `None` if the streams have no time in common.
pub(super) fn pair(streams: [&[Shot]; 2], warnings: &mut Vec<String>) -> Option<Paired> {
    let mut streams = streams.map(<[Shot]>::to_vec);
    let stopped = |shots: &Vec<Shot>| {
        shots.len() > 1 && shots.iter().all(|shot| shot.stamp_ns == shots[0].stamp_ns)
    };
    if !streams.iter().any(stopped) {
        steps::undo(&mut streams, warnings);
        if let Some(paired) = by_stamp(streams.clone(), warnings) {
            return Some(paired);
        }
    }
    streams.iter_mut().flatten().for_each(|shot| shot.stamp_ns = shot.log_ns);
    warnings.push(
        "colour and depth have no running clock in common, so their times of arrival are used"
            .into(),
    );
    let mut paired = by_stamp(streams, warnings)?;
    // How far apart they arrived says nothing of how far apart they were taken.
    paired.pairs.iter_mut().for_each(|[colour, depth]| depth.stamp_ns = colour.stamp_ns);
    Some(paired)
}

fn stamps(shots: &[Shot]) -> impl Iterator<Item = Stamp> {
    shots.iter().map(|shot| Stamp::from_nanos(shot.stamp_ns))
}

fn by_stamp(mut streams: [Vec<Shot>; 2], warnings: &mut Vec<String>) -> Option<Paired> {
    let neighbours = streams.iter().flat_map(|shots| shots.windows(2));
    let overtaken = neighbours.filter(|two| two[1].stamp_ns < two[0].stamp_ns).count();
    let mut repeats = 0;
    for shots in &mut streams {
        let count = shots.len();
        shots.sort_by_key(|shot| shot.stamp_ns);
        shots.dedup_by_key(|shot| shot.stamp_ns);
        repeats += count - shots.len();
    }
    let [colour, depth] = &streams;
    let period_s =
        streams.iter().filter_map(|shots| steps::period_ns(shots)).min().unwrap_or(0) as f64 / 1e9;
    let mut max_diff_s = (period_s / 2.0).clamp(MAX_DIFF_S, MAX_SLOW_DIFF_S);
    let mut pairs = associate(stamps(colour), stamps(depth), max_diff_s);
    let loose = pairs.is_empty();
    if loose {
        max_diff_s = MAX_LOOSE_DIFF_S;
        pairs = associate(stamps(colour), stamps(depth), max_diff_s);
    }
    let pairs: Vec<Pair> = pairs.into_iter().map(|(c, d)| [colour[c], depth[d]]).collect();
    let skew_ns = pairs.iter().map(|[c, d]| c.stamp_ns.abs_diff(d.stamp_ns)).max()?;
    if loose {
        let skew_ms = skew_ns / 1_000_000;
        warnings.push(format!(
            "colour and depth were taken up to {skew_ms} ms apart, and will not fit under motion"
        ));
    }
    if repeats > 0 {
        warnings.push(format!("{repeats} image(s) repeat a stamp and are left out"));
    }
    if overtaken > 0 {
        warnings.push(format!("{overtaken} image(s) come out of turn, and are placed by stamp"));
    }
    let unpaired = unpaired::count([colour.len(), depth.len()], pairs.len(), max_diff_s, warnings);
    Some(Paired { pairs, unpaired })
}
