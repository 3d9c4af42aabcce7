//! Verification on the CPU: the rigid fit, and then the dense comparison.

use super::ransac::fit_rigid;
use super::thumbnails::{Thumbnail, Warp};
use super::{DenseSums, RigidMeasure, Verifier};
use crate::geometry::Rigid;
use crate::vision::device::Cpu;
use crate::vision::frame::FrameView;
use crate::vision::pair::{Match, PairResult};
use bytemuck::Zeroable;

/// Fills in the rigid and dense measurements of a pair, and marks its inliers.
pub(crate) fn measure(
    verifier: &Verifier,
    source: FrameView<'_, Cpu>,
    target: FrameView<'_, Cpu>,
    result: &mut PairResult,
) {
    let views = [source, target];
    let matches = &mut result.slots[..result.sorted as usize];
    let odds = |found: &Match| {
        f32::from(source.mask.keypoints[usize::from(found.source)])
            + f32::from(target.mask.keypoints[usize::from(found.target)])
    };
    let keypoints = views.map(|view| &view.frame.keypoints[..]);
    result.rigid = fit_rigid(verifier, keypoints, odds, matches).unwrap_or(RigidMeasure::zeroed());
    result.dense = DenseSums::default();
    if result.rigid.inliers >= verifier.settings.min_inliers {
        let thumbnails =
            views.map(|view| Thumbnail { texels: &view.frame.thumbnail, odds: &view.mask.pixels });
        result.dense = compare_thumbnails(verifier, thumbnails, &result.rigid.target_from_source);
    }
}

/// Warps the thumbnails of a source and a target into each other.
pub(crate) fn compare_thumbnails(
    verifier: &Verifier,
    [source, target]: [Thumbnail<'_>; 2],
    target_from_source: &Rigid,
) -> DenseSums {
    let mut sums = DenseSums::default();
    let to_from_from = target_from_source;
    Warp { verifier, views: [source, target], to_from_from }.add_to(&mut sums, false);
    let to_from_from = &to_from_from.inverse();
    Warp { verifier, views: [target, source], to_from_from }.add_to(&mut sums, true);
    sums
}
