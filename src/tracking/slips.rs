//! Choosing among the motions that a repeating texture offers, by the pixels.
//!
//! Descriptors match best between copies that are seen alike. So once the camera has gone over half a
//! period, as in a stall, most matches slip, and no step is left to say so. What does not repeat, such as
//! the end of a corridor, is then in conflict, and its own matches are among those that are left over.

use crate::vision::frame::Keypoint;
use crate::vision::matching::{Match, PairResult};
use crate::vision::verify::cpu::{compare_thumbnails, fit_rigid};
use crate::vision::verify::{Verifier, thumbnails::Thumbnail};

/// Whether the pixels of a pair with a rigid fit speak against that.
pub(super) fn is_in_conflict(verifier: &Verifier, result: &PairResult) -> bool {
    result.rigid.inliers >= verifier.settings.min_inliers
        && !verifier.settings.is_free_of_conflict(&result.dense)
}

/// The pair under a motion of its other matches that passes the dense tests of a loop, if there is one.
pub(super) fn without_slip(
    verifier: &Verifier,
    keypoints: [&[Keypoint]; 2],
    thumbnails: [Thumbnail<'_>; 2],
    result: &PairResult,
) -> Option<PairResult> {
    let fit = |matches: &mut [Match]| fit_rigid(verifier, keypoints, |_| 0.0, matches);
    result.other_motions(fit).find_map(|mut other| {
        other.dense = compare_thumbnails(verifier, thumbnails, &other.rigid.target_from_source);
        let settings = &verifier.settings;
        let passes = settings.judge(other.sorted, &other.rigid, &other.dense).is_ok();
        (passes && settings.passes_strict_limits(&other.dense)).then_some(other)
    })
}
