//! The filters' measurements on the CPU.

use super::thumbnails::{Thumbnail, Warp};
use super::{DenseSums, HYPOTHESES, REFITS, RigidMeasure, Verifier, hash};
use crate::geometry::{Rigid, RigidFit, Vec3};
use crate::vision::device::{Cpu, vectorised};
use crate::vision::frame::FrameView;
use crate::vision::pair::{MAX_MATCHES, Match, PairResult};
use bytemuck::Zeroable;
use nalgebra::{Matrix3, Vector3};

/// Fills in the rigid and dense measurements of a pair, and marks its inliers.
pub(crate) fn measure(
    verifier: &Verifier,
    source: FrameView<'_, Cpu>,
    target: FrameView<'_, Cpu>,
    result: &mut PairResult,
) {
    let clouds = Clouds::new(verifier, source, target, result.matches());
    let matches = &mut result.slots[..clouds.len];
    result.rigid = fit(&clouds, verifier.settings.min_inliers as usize, matches)
        .unwrap_or(RigidMeasure::zeroed());
    result.dense = DenseSums::default();
    if result.rigid.inliers >= verifier.settings.min_inliers {
        let [source, target] = [source, target]
            .map(|view| Thumbnail { texels: &view.frame.thumbnail, odds: &view.mask.pixels });
        let to_from_from = &result.rigid.target_from_source;
        Warp { verifier, views: [source, target], to_from_from }.add_to(&mut result.dense, false);
        let to_from_from = &to_from_from.inverse();
        Warp { verifier, views: [target, source], to_from_from }.add_to(&mut result.dense, true);
    }
}

/// The matched points, an array to each coordinate so that scoring is vectorised.
struct Clouds {
    len: usize,
    source: [[f32; MAX_MATCHES]; 3],
    target: [[f32; MAX_MATCHES]; 3],
    /// One over the square of the gate along the target's ray, and of that across it.
    along: [f32; MAX_MATCHES],
    across: [f32; MAX_MATCHES],
    /// What a perfect match scores: more if its keypoints have long been seen to be still.
    worth: [f32; MAX_MATCHES],
}

impl Clouds {
    fn new(
        verifier: &Verifier,
        source: FrameView<'_, Cpu>,
        target: FrameView<'_, Cpu>,
        matches: &[Match],
    ) -> Self {
        let zeros = [0.0; MAX_MATCHES];
        let mut clouds = Self {
            len: matches.len(),
            source: [zeros; 3],
            target: [zeros; 3],
            along: zeros,
            across: zeros,
            worth: zeros,
        };
        for (i, pair) in matches.iter().enumerate() {
            let (from, to) = (usize::from(pair.source), usize::from(pair.target));
            let [a, b] = [source.frame.keypoints[from], target.frame.keypoints[to]]
                .map(|k| k.point(&verifier.grids.full));
            for axis in 0..3 {
                (clouds.source[axis][i], clouds.target[axis][i]) = (a[axis], b[axis]);
            }
            let gate_m = verifier.settings.gate_floor_m
                + verifier.settings.gate_sigmas * verifier.noise.depth_sigma_m(a.z.max(b.z));
            let across_m = (verifier.settings.gate_across_rad
                + verifier.noise.keypoint_px / verifier.grids.full.fx)
                * b.z;
            (clouds.along[i], clouds.across[i]) =
                (1.0 / (gate_m * gate_m), 1.0 / (across_m * across_m));
            clouds.worth[i] = 32.0
                - f32::from(source.mask.keypoints[from])
                - f32::from(target.mask.keypoints[to]);
        }
        clouds
    }

    #[inline(always)]
    fn points(&self, i: usize) -> [Vec3; 2] {
        [&self.source, &self.target].map(|cloud| Vec3::new(cloud[0][i], cloud[1][i], cloud[2][i]))
    }

    /// 1 for a perfect match, and positive for an inlier.
    #[inline(always)]
    fn closeness(&self, target_from_source: &Rigid, i: usize) -> f32 {
        let [source, target] = self.points(i);
        let moved = target_from_source.apply(source);
        let stretch = moved.z / target.z;
        let (x, y, z) =
            (moved.x - target.x * stretch, moved.y - target.y * stretch, moved.z - target.z);
        1.0 - (x * x + y * y) * self.across[i] - z * z * self.along[i]
    }

    /// A match for Kabsch, which weighs all directions alike: the target slides along its ray
    /// towards the moved source, as far as its depth is less sure than its place in the image.
    fn for_refit(&self, target_from_source: &Rigid, i: usize) -> (Vector3<f64>, Vector3<f64>, f64) {
        let [source, target] = self.points(i);
        let (stretch, kept) = (
            target_from_source.apply(source).z / target.z,
            (self.along[i] / self.across[i]).min(1.0),
        );
        let closeness = self.closeness(target_from_source, i);
        let weight = self.across[i] * (closeness * closeness);
        (source.cast(), (target * (stretch + kept * (1.0 - stretch))).cast(), weight.into())
    }

    /// The transform that lays one triangle of matches on the other. NaN if they are degenerate.
    fn hypothesis(&self, number: u32) -> Rigid {
        let corners = [0, 1, 2].map(|corner| {
            // Squared, so that the nearer descriptors are drawn more often.
            let draw = hash(3 * number + corner) >> 16;
            self.points((((draw * draw) >> 16) as usize * self.len) >> 16)
        });
        let [(from, source_centre), (to, target_centre)] = [0, 1].map(|side| {
            let [a, b, c] = corners.map(|corner| corner[side]);
            let unit = |v: Vec3| v * (1.0 / v.dot(&v).sqrt());
            let (along, normal) = (unit(b - a), unit((b - a).cross(&(c - a))));
            ([along, normal, along.cross(&normal)], (a + b + c) * (1.0 / 3.0))
        });
        Rigid([0, 1, 2].map(|r| {
            let row = from[0] * to[0][r] + from[1] * to[1][r] + from[2] * to[2][r];
            [row.x, row.y, row.z, target_centre[r] - row.dot(&source_centre)]
        }))
    }
}

vectorised! {
    fn score(clouds: &Clouds, target_from_source: &Rigid) -> i32 {
        let mut total = 0;
        for i in 0..clouds.len.min(MAX_MATCHES) {
            let closeness = clouds.closeness(target_from_source, i);
            // Cubed, so that one exact group beats a compromise between two.
            let earned = if closeness > 0.0 { closeness * closeness * closeness * clouds.worth[i] } else { 0.0 };
            // SAFETY: it is at most `worth` in size, a few hundred. A saturating cast is not vectorised.
            total += unsafe { earned.to_int_unchecked::<i32>() };
        }
        total
    }
}

fn fit(clouds: &Clouds, min_inliers: usize, matches: &mut [Match]) -> Option<RigidMeasure> {
    if clouds.len < min_inliers {
        return None;
    }
    let scored = (0..HYPOTHESES).rev().map(|number| clouds.hypothesis(number));
    let mut target_from_source = scored.max_by_key(|hypothesis| score(clouds, hypothesis))?;
    let inliers_of =
        |rigid: Rigid| (0..clouds.len).filter(move |&i| clouds.closeness(&rigid, i) > 0.0);
    let mut cross_spread = Vector3::zeros();
    for _ in 0..REFITS {
        let inliers = inliers_of(target_from_source);
        inliers.clone().nth(2)?;
        let refit = RigidFit::new(inliers.map(|i| clouds.for_refit(&target_from_source, i)))?;
        (target_from_source, cross_spread) =
            (refit.target_from_source.into(), refit.singular_values);
    }
    let inliers = inliers_of(target_from_source);
    inliers.clone().nth(2)?;
    inliers.clone().for_each(|i| matches[i].inlier = 1);
    let count = inliers.clone().count();
    let [source_spread, target_spread] = [0, 1].map(|side| {
        let points = inliers.clone().map(|i| clouds.points(i)[side].cast::<f64>());
        let mean = points.clone().sum::<Vector3<f64>>() / count as f64;
        let covariance: Matrix3<f64> =
            points.map(|point| (point - mean) * (point - mean).transpose()).sum();
        (covariance / count as f64).singular_values()
    });
    let ratio = |spread: Vector3<f64>| spread[0] / spread[1].max(1e-12);
    // A uniform rectangle with sides a and b has the variances a^2 / 12 and b^2 / 12.
    let area_m2 = |spread: Vector3<f64>| 12.0 * (spread[0] * spread[1]).sqrt();
    Some(RigidMeasure {
        target_from_source,
        inliers: count as u32,
        conditioning: ratio(cross_spread).max(ratio(source_spread)).max(ratio(target_spread))
            as f32,
        area_m2: area_m2(source_spread).max(area_m2(target_spread)) as f32,
    })
}
