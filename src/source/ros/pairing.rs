//! Pairs colour with depth by capture time, into frames whose stamps strictly increase.

use super::clock;
use super::topic::ImageEntry;
use crate::eval::{MAX_DIFF_S, associate};
use crate::geometry::Stamp;
use crate::source::unpaired;

/// Slow streams may be paired this far apart, which is half a period at 5 Hz.
const MAX_SLOW_DIFF_S: f64 = 0.1;
/// If no images are any closer, they are paired this far apart, with a warning.
const MAX_LOOSE_DIFF_S: f64 = 0.25;

/// The images of one frame.
#[derive(Clone, Copy)]
pub(super) struct ImagePair {
    pub colour: ImageEntry,
    /// With stereo, this is the left infrared image.
    pub depth: ImageEntry,
}

impl ImagePair {
    /// A frame's stamp is that of its colour image.
    pub fn stamp(&self) -> Stamp {
        self.colour.stamp()
    }
}

pub(super) struct Pairing {
    /// There is at least one.
    pub pairs: Vec<ImagePair>,
    /// How many colour images, and how many depth images, found no partner.
    pub unpaired: [usize; 2],
}

/// Pairs by capture time, or else by time of arrival. Returns `None` if neither gives a pair.
pub(super) fn pair(
    colour: &[ImageEntry],
    depth: &[ImageEntry],
    warnings: &mut Vec<String>,
) -> Option<Pairing> {
    let mut streams = [colour.to_vec(), depth.to_vec()];
    if !clock_is_stopped(colour) && !clock_is_stopped(depth) {
        clock::remove_steps(&mut streams, warnings);
        if let Some(pairing) = pair_by_stamp(streams.clone(), warnings) {
            return Some(pairing);
        }
    }
    for image in streams.iter_mut().flatten() {
        image.stamp_ns = image.log_ns;
    }
    warnings.push(
        "colour and depth have no running clock in common, so their times of arrival are used"
            .into(),
    );
    let mut pairing = pair_by_stamp(streams, warnings)?;
    // How far apart two images arrived says nothing of how far apart they were captured.
    for pair in &mut pairing.pairs {
        pair.depth.stamp_ns = pair.colour.stamp_ns;
    }
    Some(pairing)
}

fn clock_is_stopped(images: &[ImageEntry]) -> bool {
    images.len() > 1 && images.iter().all(|image| image.stamp_ns == images[0].stamp_ns)
}

fn pair_by_stamp(mut streams: [Vec<ImageEntry>; 2], warnings: &mut Vec<String>) -> Option<Pairing> {
    let neighbours = streams.iter().flat_map(|images| images.windows(2));
    let out_of_order = neighbours.filter(|two| two[1].stamp_ns < two[0].stamp_ns).count();
    let mut repeats = 0;
    for images in &mut streams {
        let count = images.len();
        images.sort_by_cached_key(|image| image.stamp_ns);
        images.dedup_by_key(|image| image.stamp_ns);
        repeats += count - images.len();
    }

    let [colour, depth] = &streams;
    let associate_within = |max_diff_s| {
        let [colour, depth] = [colour, depth].map(|images| images.iter().map(ImageEntry::stamp));
        associate(colour, depth, max_diff_s)
    };
    let periods_ns = streams.iter().filter_map(|images| clock::median_period_ns(images));
    let period_s = periods_ns.min().unwrap_or(0) as f64 / 1e9;
    let mut max_diff_s = (period_s / 2.0).clamp(MAX_DIFF_S, MAX_SLOW_DIFF_S);
    let mut matches = associate_within(max_diff_s);
    let is_loose = matches.is_empty();
    if is_loose {
        max_diff_s = MAX_LOOSE_DIFF_S;
        matches = associate_within(max_diff_s);
    }
    let pairs = matches.into_iter().map(|(c, d)| ImagePair { colour: colour[c], depth: depth[d] });
    let pairs: Vec<_> = pairs.collect();
    let skews_ns = pairs.iter().map(|pair| pair.colour.stamp_ns.abs_diff(pair.depth.stamp_ns));
    let max_skew_ms = skews_ns.max()? / 1_000_000;

    if is_loose {
        warnings.push(format!(
            "colour and depth were taken up to {max_skew_ms} ms apart, so they will be misaligned \
             when the camera moves"
        ));
    }
    if repeats > 0 {
        warnings.push(format!("{repeats} image(s) repeat a stamp and are left out"));
    }
    if out_of_order > 0 {
        warnings.push(format!("{out_of_order} image(s) come out of turn, and are placed by stamp"));
    }
    let unpaired = unpaired::count([colour.len(), depth.len()], pairs.len(), max_diff_s, warnings);
    Some(Pairing { pairs, unpaired })
}
