//! Choosing among the motions that a repeating texture offers, by the pixels.
//!
//! Descriptors match best between copies that are seen alike. So once the camera has gone over half a
//! period, as in a stall, most matches slip, and no step is left to say so. What does not repeat, such as
//! the end of a corridor, is then in conflict, and its own matches are among those that are left over.

use crate::map::MaskedFrame;
use crate::optim::displacement_m;
use crate::tracking::pair::{Basis, Pair};
use crate::tracking::room::rival::room_from_m;
use crate::vision::VerifySettings;
use crate::vision::device::{Device, Result};
use crate::vision::frame::{Grids, IGNORED, Keypoint, Odds, Texel};
use crate::vision::matching::{Match, PairResult};
use crate::vision::verify::{Verifier, thumbnails::Thumbnail};
use crate::vision::verify::{cpu::compare_thumbnails, ransac::fit_rigid};

/// Up to this distance a slip is judged by the pixels alone. Beyond it, the tests of a loop deal with it.
pub(in crate::tracking) const MAX_SLIP_M: f64 = 0.3;
/// A pair's second fit needs this share of the first one's inliers. A frame gets at most so many.
const SECOND_FIT_SHARE: f32 = 0.2;
pub(in crate::tracking) const MAX_SECOND_FITS: usize = 3;

/// If the newest pair with depth has slipped, gives it and each other such pair the motion that its pixels
/// bear out. `after_stall` every pair is looked at, and one that has no such motion is rejected if the room's
/// far end is in conflict.
pub(in crate::tracking) fn mend_slips<D: Device>(
    verifier: &Verifier,
    reader: &mut D::Reader,
    source: &MaskedFrame<D>,
    pairs: &mut [Pair<D>],
    after_stall: bool,
) -> Result<()> {
    let settings = &verifier.settings;
    let strict = VerifySettings { max_conflict: settings.max_loop_conflict, ..*settings };
    for (index, pair) in pairs.iter_mut().filter(|pair| pair.basis == Basis::Matches).enumerate() {
        let mut is_mended = false;
        if !settings.is_free_of_conflict(&pair.result.dense) {
            let sides = [Side::of(reader, source)?, Side::of(reader, &pair.target)?];
            let keypoints = pair.points(&source.frame);
            if let Some(result) = without_slip(verifier, keypoints, &sides, &pair.result) {
                (*pair, is_mended) = (Pair::verified(&pair.target, &result, settings), true);
            } else if after_stall && is_far_end_in_conflict(verifier, sides, &pair.result) {
                *pair = Pair::verified(&pair.target, &pair.result, &strict);
            }
        }
        if index == 0 && !is_mended && !after_stall {
            break;
        }
    }
    Ok(())
}

/// Where a view holds a whole period, a pair fits in two ways and RANSAC takes either. This adds the
/// other way for the first few `is_wanted` pairs that have one, so that neither passes for the only one.
pub(in crate::tracking) fn add_second_fits<D: Device>(
    verifier: &Verifier,
    reader: &mut D::Reader,
    source: &MaskedFrame<D>,
    pairs: &mut Vec<Pair<D>>,
    is_wanted: impl Fn(&Pair<D>) -> bool,
) -> Result<()> {
    let mut added = Vec::new();
    for pair in pairs.iter().filter(|pair| pair.is_verified_by_keypoints() && is_wanted(pair)) {
        let (inliers, left) = (pair.report.rigid, pair.report.sorted - pair.report.rigid);
        let is_enough = |count: usize| count as f32 >= SECOND_FIT_SHARE * inliers as f32;
        if added.len() == MAX_SECOND_FITS || !is_enough(left) {
            continue;
        }
        let sides = [Side::of(reader, source)?, Side::of(reader, &pair.target)?];
        let other = without_slip(verifier, pair.points(&source.frame), &sides, &pair.result);
        let is_distinct = |other: &PairResult| {
            let [first, second] =
                [&*pair.result, other].map(|own| own.rigid.target_from_source.to_pose());
            displacement_m(&first.inv_mul(&second)) > MAX_SLIP_M
        };
        let other = other.filter(|own| is_enough(own.rigid.inliers as usize) && is_distinct(own));
        added.extend(other.map(|own| Pair::verified(&pair.target, &own, &verifier.settings)));
    }
    pairs.append(&mut added);
    Ok(())
}

/// A frame's thumbnail and its mask, on the host.
struct Side {
    texels: Vec<Texel>,
    odds: Vec<Odds>,
}

impl Side {
    fn of<D: Device>(reader: &mut D::Reader, images: &MaskedFrame<D>) -> Result<Self> {
        let texels = D::read(reader, &images.frame.thumbnail)?.to_vec();
        Ok(Self { texels, odds: D::read(reader, &images.mask.pixels)?.to_vec() })
    }

    fn thumbnail(&self) -> Thumbnail<'_> {
        Thumbnail { texels: &self.texels, odds: &self.odds }
    }

    fn without_what_is_near(mut self, grids: &Grids) -> Self {
        let from_m = room_from_m(self.texels.iter().map(|texel| texel.depth_m));
        let [width, dense_width] = [grids.thumbnail, grids.dense].map(|grid| grid.size().width);
        for (at, _) in self.texels.iter().enumerate().filter(|(_, texel)| texel.depth_m < from_m) {
            self.odds[2 * (at / width * dense_width + at % width)] = IGNORED;
        }
        self
    }
}

/// The pair under a motion of its other matches that passes the dense tests of a loop, if there is one.
fn without_slip(
    verifier: &Verifier,
    keypoints: [&[Keypoint]; 2],
    sides: &[Side; 2],
    result: &PairResult,
) -> Option<PairResult> {
    let (settings, thumbnails) = (&verifier.settings, sides.each_ref().map(Side::thumbnail));
    let fit = |matches: &mut [Match]| fit_rigid(verifier, keypoints, |_| 0.0, matches);
    result.other_motions(fit).find_map(|mut other| {
        other.dense = compare_thumbnails(verifier, thumbnails, &other.rigid.target_from_source);
        let passes = settings.judge(other.sorted, &other.rigid, &other.dense).is_ok();
        (passes && settings.passes_strict_limits(&other.dense)).then_some(other)
    })
}

/// People who have walked on during a stall are in conflict too, but they are in front of the room.
fn is_far_end_in_conflict(verifier: &Verifier, sides: [Side; 2], result: &PairResult) -> bool {
    let sides = sides.map(|side| side.without_what_is_near(&verifier.grids));
    let thumbnails = sides.each_ref().map(Side::thumbnail);
    let dense = compare_thumbnails(verifier, thumbnails, &result.rigid.target_from_source);
    !verifier.settings.is_free_of_conflict(&dense)
}
