//! Verification on the CPU: RANSAC, the Kabsch refit, and the dense comparison.

use super::thumbnails::{Thumbnail, Warp};
use super::{DenseSums, HYPOTHESES, REFITS, RigidMeasure, Verifier, hash};
use crate::geometry::{Rigid, RigidFit, Vec3};
use crate::vision::device::Cpu;
use crate::vision::frame::{FrameView, Keypoint};
use crate::vision::pair::{MAX_MATCHES, Match, PairResult};
use crate::vision::simd::on_simd;
use bytemuck::Zeroable;
use nalgebra::{Matrix3, Vector3};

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

/// Fits a rigid motion to `matches` by RANSAC, and marks its inliers. `odds` gives the summed odds
/// that a match's two keypoints move.
pub(crate) fn fit_rigid(
    verifier: &Verifier,
    keypoints: [&[Keypoint]; 2],
    odds: impl Fn(&Match) -> f32,
    matches: &mut [Match],
) -> Option<RigidMeasure> {
    let matched = MatchedPoints::new(verifier, keypoints, odds, matches);
    ransac(&matched, verifier.settings.min_inliers as usize, matches)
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

/// The 3D points of the matches, with one array for each coordinate so that scoring is vectorised.
struct MatchedPoints {
    len: usize,
    source: [[f32; MAX_MATCHES]; 3],
    target: [[f32; MAX_MATCHES]; 3],
    /// The inlier gate is an ellipsoid. These are `1 / radius^2` along the target's ray and across
    /// it.
    along_precision: [f32; MAX_MATCHES],
    across_precision: [f32; MAX_MATCHES],
    /// The score of the match if it fits exactly. It is higher for keypoints known to be static.
    max_score: [f32; MAX_MATCHES],
}

impl MatchedPoints {
    fn new(
        verifier: &Verifier,
        [source, target]: [&[Keypoint]; 2],
        odds: impl Fn(&Match) -> f32,
        matches: &[Match],
    ) -> Self {
        let zeros = [0.0; MAX_MATCHES];
        let mut matched = Self {
            len: matches.len(),
            source: [zeros; 3],
            target: [zeros; 3],
            along_precision: zeros,
            across_precision: zeros,
            max_score: zeros,
        };
        for (i, pair) in matches.iter().enumerate() {
            let (from, to) = (usize::from(pair.source), usize::from(pair.target));
            let [a, b] = [source[from], target[to]].map(|k| k.point(&verifier.grids.full));
            for axis in 0..3 {
                matched.source[axis][i] = a[axis];
                matched.target[axis][i] = b[axis];
            }
            let gate_m = verifier.settings.gate_floor_m
                + verifier.settings.gate_sigmas * verifier.noise.depth_sigma_m(a.z.max(b.z));
            let across_m = verifier.gate_across_rad() * b.z;
            matched.along_precision[i] = 1.0 / (gate_m * gate_m);
            matched.across_precision[i] = 1.0 / (across_m * across_m);
            matched.max_score[i] = 32.0 - odds(pair);
        }
        matched
    }

    #[inline(always)]
    fn points(&self, i: usize) -> [Vec3; 2] {
        [&self.source, &self.target].map(|cloud| Vec3::new(cloud[0][i], cloud[1][i], cloud[2][i]))
    }

    /// 1 minus the squared residual in units of the gate: 1 for an exact fit, and positive for an
    /// inlier.
    #[inline(always)]
    fn closeness(&self, target_from_source: &Rigid, i: usize) -> f32 {
        let [source, target] = self.points(i);
        let moved = target_from_source.apply(source);
        let depth_ratio = moved.z / target.z;
        let (x, y, z) = (
            moved.x - target.x * depth_ratio,
            moved.y - target.y * depth_ratio,
            moved.z - target.z,
        );
        1.0 - (x * x + y * y) * self.across_precision[i] - z * z * self.along_precision[i]
    }

    /// The `(source, target, weight)` of a match for Kabsch, which assumes isotropic noise. Depth
    /// is less certain than bearing, so the target slides along its ray towards the transformed
    /// source, which leaves only a share of the depth residual.
    fn for_refit(&self, target_from_source: &Rigid, i: usize) -> (Vector3<f64>, Vector3<f64>, f64) {
        let [source, target] = self.points(i);
        let depth_ratio = target_from_source.apply(source).z / target.z;
        let kept = (self.along_precision[i] / self.across_precision[i]).min(1.0);
        let closeness = self.closeness(target_from_source, i);
        let weight = self.across_precision[i] * (closeness * closeness);
        (source.cast(), (target * (depth_ratio + kept * (1.0 - depth_ratio))).cast(), weight.into())
    }

    /// RANSAC's sample `number`: the transform that aligns the triangles of three matches. It is
    /// NaN if they are degenerate.
    fn sample_hypothesis(&self, number: u32) -> Rigid {
        let corners = [0, 1, 2].map(|corner| {
            // Squaring favours the first matches, whose descriptors are nearest, as in PROSAC.
            let draw = hash(3 * number + corner) >> 16;
            self.points((((draw * draw) >> 16) as usize * self.len) >> 16)
        });
        let [(from, source_centre), (to, target_centre)] = [0, 1].map(|side| {
            let [a, b, c] = corners.map(|corner| corner[side]);
            let unit = |v: Vec3| v * (1.0 / v.dot(&v).sqrt());
            let edge = unit(b - a);
            let normal = unit((b - a).cross(&(c - a)));
            ([edge, normal, edge.cross(&normal)], (a + b + c) * (1.0 / 3.0))
        });
        Rigid([0, 1, 2].map(|r| {
            let row = from[0] * to[0][r] + from[1] * to[1][r] + from[2] * to[2][r];
            [row.x, row.y, row.z, target_centre[r] - row.dot(&source_centre)]
        }))
    }
}

fn score(matched: &MatchedPoints, target_from_source: &Rigid) -> i32 {
    on_simd!(_simd => {
        let mut total = 0;
        for i in 0..matched.len.min(MAX_MATCHES) {
            let closeness = matched.closeness(target_from_source, i);
            // Cubing makes an exact fit of one rigid motion beat a compromise between two.
            let match_score = if closeness > 0.0 { closeness * closeness * closeness * matched.max_score[i] } else { 0.0 };
            // SAFETY: the score is finite, and at most a few hundred in size. A saturating cast
            // would not be vectorised.
            total += unsafe { match_score.to_int_unchecked::<i32>() };
        }
        total
    })
}

/// Picks the best hypothesis, refits it to its inliers, and marks those in `matches`.
fn ransac(
    matched: &MatchedPoints,
    min_inliers: usize,
    matches: &mut [Match],
) -> Option<RigidMeasure> {
    if matched.len < min_inliers {
        return None;
    }
    let scored = (0..HYPOTHESES).rev().map(|number| matched.sample_hypothesis(number));
    let mut target_from_source =
        scored.max_by_key(|sample_hypothesis| score(matched, sample_hypothesis))?;
    let inliers_of = |rigid: Rigid| {
        Vec::from_iter((0..matched.len).filter(|&i| matched.closeness(&rigid, i) > 0.0))
    };
    let mut cross_singular_values = Vector3::zeros();
    for _ in 0..REFITS {
        let inliers = inliers_of(target_from_source);
        inliers.get(2)?;
        let pairs =
            Vec::from_iter(inliers.iter().map(|&i| matched.for_refit(&target_from_source, i)));
        let refit = RigidFit::new(pairs.iter().copied())?;
        target_from_source = refit.target_from_source.into();
        cross_singular_values = refit.singular_values;
    }
    let inliers = inliers_of(target_from_source);
    inliers.get(2)?;
    inliers.iter().for_each(|&i| matches[i].inlier = 1);
    let [source_spread, target_spread] =
        [0, 1].map(|side| spread(inliers.iter().map(|&i| matched.points(i)[side].cast())));
    Some(RigidMeasure {
        target_from_source,
        inliers: inliers.len() as u32,
        conditioning: ratio(cross_singular_values)
            .max(ratio(source_spread))
            .max(ratio(target_spread)) as f32,
        area_m2: area_m2(source_spread).max(area_m2(target_spread)) as f32,
    })
}

/// The principal variances of a cloud, largest first.
pub(super) fn spread(points: impl Iterator<Item = Vector3<f64>> + Clone) -> Vector3<f64> {
    let count = points.clone().count() as f64;
    let mean = points.clone().sum::<Vector3<f64>>() / count;
    let covariance: Matrix3<f64> =
        points.map(|point| (point - mean) * (point - mean).transpose()).sum();
    (covariance / count).singular_values()
}

pub(super) fn ratio(spread: Vector3<f64>) -> f64 {
    spread[0] / spread[1].max(1e-12)
}

/// A uniform rectangle with sides a and b has the variances a^2 / 12 and b^2 / 12.
pub(super) fn area_m2(spread: Vector3<f64>) -> f64 {
    12.0 * (spread[0] * spread[1]).sqrt()
}
