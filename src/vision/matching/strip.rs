//! Searching only a vertical strip of the target for each keypoint, around where it should be.
//!
//! With both sides sorted by column, the strip of a few targets is one run of sources. It is wide, so
//! that the ratio test still has rivals, and something that moves is still matched.

use crate::geometry::{Pinhole, Rigid};
use crate::vision::frame::Keypoint;
use crate::vision::pair::PairResult;
use std::ops::Range;

/// The strip reaches this share of the image's width to either side.
const REACH_SHARE: f32 = 0.1;
/// A result stands if it has this many inliers, and half of them lie within this share of the reach.
const MIN_INLIERS: usize = 30;
const CENTRAL_SHARE: f32 = 0.6;

pub(super) struct Strips {
    reach_px: f32,
    /// The column in the target at which each source keypoint is expected.
    expected_px: Vec<f32>,
    /// The indices of the keypoints that may be in both views, from left to right in the target.
    pub sources: Vec<u16>,
    pub targets: Vec<u16>,
}

impl Strips {
    pub fn new(
        camera: &Pinhole,
        [sources, targets]: [&[Keypoint]; 2],
        target_from_source: &Rigid,
    ) -> Self {
        let reach_px = REACH_SHARE * camera.width as f32;
        let is_near = |at: f32, len: i32| at > -reach_px && at < len as f32 + reach_px;
        let column = |keypoint: &Keypoint| {
            let point = target_from_source.apply(keypoint.point(camera));
            let [x, y] = camera.project(point);
            let is_in_view = point.z > 0.0 && is_near(x, camera.width) && is_near(y, camera.height);
            if is_in_view { x } else { f32::NAN }
        };
        let expected_px = Vec::from_iter(sources.iter().map(column));
        let sorted = |columns_px: &mut dyn Iterator<Item = f32>| {
            let known = columns_px.zip(0..).filter(|(x, _)| !x.is_nan());
            let mut keys = Vec::from_iter(known.map(|(x, index)| (x as i32) << 16 | index));
            keys.sort_unstable();
            keys.into_iter().map(|key| key as u16).collect()
        };
        Self {
            reach_px,
            sources: sorted(&mut expected_px.iter().copied()),
            targets: sorted(&mut targets.iter().map(|keypoint| keypoint.x)),
            expected_px,
        }
    }

    /// The places in `sources` of those that may match the `targets` at these `places`.
    pub fn sources_near(&self, targets: &[Keypoint], places: Range<usize>) -> Range<usize> {
        let column = |place: usize| targets[usize::from(self.targets[place])].x;
        let left_of = |x: f32| {
            self.sources
                .partition_point(|&own| (self.expected_px[usize::from(own)] as i32) < x as i32)
        };
        left_of(column(places.start) - self.reach_px)
            ..left_of(column(places.end - 1) + self.reach_px)
    }

    /// Whether the pair's motion is near enough to the expected one for the strips to have held it.
    pub fn have_held(&self, targets: &[Keypoint], result: &PairResult) -> bool {
        let inliers = result.matches().iter().filter(|found| found.inlier != 0);
        let central = inliers.filter(|found| {
            let miss_px =
                self.expected_px[usize::from(found.source)] - targets[usize::from(found.target)].x;
            miss_px.abs() < CENTRAL_SHARE * self.reach_px
        });
        let inliers = result.rigid.inliers as usize;
        inliers >= MIN_INLIERS && 2 * central.count() >= inliers
    }
}
