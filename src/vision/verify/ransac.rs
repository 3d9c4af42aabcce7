//! The rigid motion of a pair's matches, on the host: RANSAC and the Kabsch refit. Twin of `verify.cu`.

use super::{HYPOTHESES, REFITS, RigidMeasure, Verifier, hash};
use crate::geometry::{Pinhole, Rigid, RigidFit};
use crate::vision::frame::Keypoint;
use crate::vision::pair::Match;
use crate::vision::simd::*;
use nalgebra::{Matrix3, Vector3};

/// Fits a rigid motion to `matches`, and marks its inliers. `odds` gives the summed odds that a
/// match's two keypoints move.
pub(crate) fn fit_rigid(
    verifier: &Verifier,
    keypoints: [&[Keypoint]; 2],
    odds: impl Fn(&Match) -> f32,
    matches: &mut [Match],
) -> Option<RigidMeasure> {
    if matches.len() < verifier.settings.min_inliers as usize {
        return None;
    }
    let max_scores = Vec::from_iter(matches.iter().map(|found| 32.0 - odds(found)));
    fit(verifier, keypoints, &max_scores, matches)
}

/// The part that is not generic, and so is compiled once.
fn fit(
    verifier: &Verifier,
    keypoints: [&[Keypoint]; 2],
    max_scores: &[f32],
    matches: &mut [Match],
) -> Option<RigidMeasure> {
    let mut blocks = Vec::with_capacity(matches.len().div_ceil(LANES));
    on_simd!(simd => for (chunk, scores) in matches.chunks(LANES).zip(max_scores.chunks(LANES)) {
        blocks.push(Block::new(simd, verifier, keypoints, chunk, scores));
    });
    let mut target_from_source = best_hypothesis(&verifier.grids.full, keypoints, matches, &blocks);
    let mut cross_singular_values = Vector3::zeros();
    for _ in 0..REFITS {
        let inliers = inliers(&blocks, &target_from_source)?;
        let refit = RigidFit::new(inliers.iter().map(|own| (own.source, own.slid, own.weight)))?;
        target_from_source = refit.target_from_source.into();
        cross_singular_values = refit.singular_values;
    }
    let inliers = inliers(&blocks, &target_from_source)?;
    inliers.iter().for_each(|own| matches[own.index].inlier = 1);
    let source_spread = spread(inliers.iter().map(|own| own.source));
    let target_spread = spread(inliers.iter().map(|own| own.target));
    Some(RigidMeasure {
        target_from_source,
        inliers: inliers.len() as u32,
        conditioning: ratio(cross_singular_values)
            .max(ratio(source_spread))
            .max(ratio(target_spread)) as f32,
        area_m2: area_m2(source_spread).max(area_m2(target_spread)) as f32,
    })
}

/// The 3D points of up to sixteen matches.
struct Block {
    len: usize,
    source: [AlignedFloats; 3],
    target: [AlignedFloats; 3],
    /// The inlier gate is an ellipsoid. These are `1 / radius^2` along the target's ray and across it.
    along_precision: AlignedFloats,
    across_precision: AlignedFloats,
    /// The score of a match that fits exactly. It is higher for keypoints known to be static, and zero
    /// in a lane without a match.
    max_score: AlignedFloats,
}

impl Block {
    #[inline(always)]
    fn new<S: Simd>(
        simd: S,
        verifier: &Verifier,
        keypoints: [&[Keypoint]; 2],
        matches: &[Match],
        max_scores: &[f32],
    ) -> Self {
        let [source, target] = points(simd, &verifier.grids.full, keypoints, matches);
        let sigma_m = depth_sigma_m(&verifier.noise.depth(), source.z.max(target.z));
        let along_m = sigma_m * verifier.settings.gate_sigmas + verifier.settings.gate_floor_m;
        let across_m = target.z * verifier.gate_across_rad();
        Self {
            len: matches.len(),
            source: source.stored(),
            target: target.stored(),
            along_precision: (1.0 / (along_m * along_m)).into(),
            across_precision: (1.0 / (across_m * across_m)).into(),
            max_score: simd.load_or(max_scores, 0.0).into(),
        }
    }

    /// The moved source's depth over the target's, and the closeness. That is 1 minus the squared
    /// residual in units of the gate: 1 for an exact fit, and positive for an inlier.
    #[inline(always)]
    fn compare<S: Simd>(&self, simd: S, target_from_source: &Rigid) -> [Floats<S>; 2] {
        let target = Points::load(simd, &self.target);
        let moved = Points::load(simd, &self.source).transformed(target_from_source);
        let depth_ratio = moved.z / target.z;
        let (x, y) = (moved.x - target.x * depth_ratio, moved.y - target.y * depth_ratio);
        let z = moved.z - target.z;
        let across = (x * x + y * y) * simd.vector(&self.across_precision);
        [depth_ratio, 1.0 - across - z * z * simd.vector(&self.along_precision)]
    }
}

/// The source's and the target's points of up to sixteen `matches`.
#[inline(always)]
fn points<S: Simd>(
    simd: S,
    camera: &Pinhole,
    keypoints: [&[Keypoint]; 2],
    matches: &[Match],
) -> [Points<S>; 2] {
    let [[x, y, depth_m], [to_x, to_y, to_m]] = Match::gather_ends(simd, keypoints, matches);
    [Points::unprojected(camera, [x, y], depth_m), Points::unprojected(camera, [to_x, to_y], to_m)]
}

/// The first of the samples with the highest score.
fn best_hypothesis(
    camera: &Pinhole,
    keypoints: [&[Keypoint]; 2],
    matches: &[Match],
    blocks: &[Block],
) -> Rigid {
    let mut best = (i32::MIN, Rigid([[f32::NAN; 4]; 3]));
    on_simd!(simd => for first in (0..HYPOTHESES).step_by(LANES) {
        for hypothesis in &hypotheses(simd, camera, keypoints, matches, first) {
            let mut totals = simd.ints(0);
            for block in blocks {
                let [_, closeness] = block.compare(simd, hypothesis);
                // Cubing makes an exact fit of one rigid motion beat a compromise between two.
                let score = closeness * closeness * closeness * simd.vector(&block.max_score);
                totals += truncate(zero_unless(closeness.simd_gt(0.0), score));
            }
            let total = totals.reduce_sum();
            if total > best.0 {
                best = (total, *hypothesis);
            }
        }
    });
    best.1
}

/// Sixteen samples from the `first` on. Each aligns the triangles of three matches, and is NaN if those are degenerate.
#[inline(always)]
fn hypotheses<S: Simd>(
    simd: S,
    camera: &Pinhole,
    keypoints: [&[Keypoint]; 2],
    matches: &[Match],
    first: u32,
) -> [Rigid; LANES] {
    let mut corners = [[Points::splat(simd, Vector3::zeros()); 2]; 3];
    for (corner, ends) in corners.iter_mut().enumerate() {
        let mut drawn = [matches[0]; LANES];
        for (lane, found) in drawn.iter_mut().enumerate() {
            // Squaring favours the first matches, whose descriptors are nearest, as in PROSAC.
            let draw = hash(3 * (first + lane as u32) + corner as u32) >> 16;
            *found = matches[(((draw * draw) >> 16) as usize * matches.len()) >> 16];
        }
        *ends = points(simd, camera, keypoints, &drawn);
    }
    let [a, b, c] = corners;
    let (from, source_centre) = triangle([a[0], b[0], c[0]]);
    let ([edge, normal, side], target_centre) = triangle([a[1], b[1], c[1]]);
    let to = [
        (Points { x: edge.x, y: normal.x, z: side.x }, target_centre.x),
        (Points { x: edge.y, y: normal.y, z: side.y }, target_centre.y),
        (Points { x: edge.z, y: normal.z, z: side.z }, target_centre.z),
    ];
    let mut all = [Rigid([[0.0; 4]; 3]); LANES];
    for (index, (axes, centre)) in to.iter().enumerate() {
        let row = axes.times_columns(&from);
        let rows = records([row.x, row.y, row.z, *centre - row.dot(source_centre)]);
        for lane in 0..LANES {
            all[lane].0[index] = rows[lane];
        }
    }
    all
}

/// A triangle's three axes, and its centre.
#[inline(always)]
fn triangle<S: Simd>([a, b, c]: [Points<S>; 3]) -> ([Points<S>; 3], Points<S>) {
    let (edge, normal) = (b - a, (b - a).cross(c - a));
    let edge = edge * (1.0 / edge.dot(edge).sqrt());
    let normal = normal * (1.0 / normal.dot(normal).sqrt());
    ([edge, normal, edge.cross(normal)], (a + b + c) * a.x.simd.floats(1.0 / 3.0))
}

struct Inlier {
    index: usize,
    source: Vector3<f64>,
    target: Vector3<f64>,
    /// The target for Kabsch, which assumes isotropic noise. Depth is less certain than bearing, so it
    /// has slid along its ray towards the moved source, which leaves only a share of the depth residual.
    slid: Vector3<f64>,
    weight: f64,
}

/// There are none if they are too few for a fit.
fn inliers(blocks: &[Block], target_from_source: &Rigid) -> Option<Vec<Inlier>> {
    #[inline(always)]
    fn point([x, y, z]: &[AlignedFloats; 3], lane: usize) -> Vector3<f64> {
        Vector3::new(x.0[lane].into(), y.0[lane].into(), z.0[lane].into())
    }
    let mut inliers = Vec::with_capacity(LANES * blocks.len());
    on_simd!(simd => for (index, block) in blocks.iter().enumerate() {
        let [depth_ratio, closeness] = block.compare(simd, target_from_source);
        let across_precision = simd.vector(&block.across_precision);
        let kept = (simd.vector(&block.along_precision) / across_precision).min(1.0);
        let slid = Points::load(simd, &block.target) * (depth_ratio + kept * (1.0 - depth_ratio));
        let (slid, weights) = (slid.stored(), (across_precision * (closeness * closeness)).to_array());
        for lane in set_bits(closeness.simd_gt(0.0).to_bitmask() & ((1 << block.len) - 1)) {
            inliers.push(Inlier {
                index: index * LANES + lane,
                source: point(&block.source, lane),
                target: point(&block.target, lane),
                slid: point(&slid, lane),
                weight: weights[lane].into(),
            });
        }
    });
    (inliers.len() >= 3).then_some(inliers)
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
