//! The sparse term: reprojection and depth residuals of matched keypoints.

use super::sums::{INLIERS, LaneSums, NOISE, OVERLAPPING, Residuals, Sums};
use super::{Correspondence, Model};
use crate::geometry::{DepthNoise, Rigid};
use crate::vision::simd::*;

pub(super) fn sum(
    model: &Model,
    correspondences: &[Correspondence],
    depth_noise: &DepthNoise,
    target_from_source: &Rigid,
    inverse_squared_scale: f32,
) -> Sums {
    on_simd!(simd => {
        let mut sums = LaneSums::new(simd);
        for chunk in correspondences.chunks(LANES) {
            add(simd, model, chunk, depth_noise, target_from_source, inverse_squared_scale, &mut sums);
        }
        sums.total()
    })
}

#[inline(always)]
fn add<S: Simd>(
    simd: S,
    model: &Model,
    chunk: &[Correspondence],
    depth_noise: &DepthNoise,
    target_from_source: &Rigid,
    inverse_squared_scale: f32,
    sums: &mut LaneSums<S>,
) {
    let camera = &model.grids.full;
    let noise = &model.noise;
    // Lanes past the end of the chunk repeat its last match, and get no weight.
    let [
        source_x,
        source_y,
        source_m,
        source_scale_px,
        target_x,
        target_y,
        target_m,
        target_scale_px,
    ] = gather(bytemuck::cast_slice(chunk), simd.iota(0) << 3);
    let moved =
        Points::unprojected(camera, [source_x, source_y], source_m).transformed(target_from_source);
    let used = simd.iota(0).simd_lt(chunk.len() as i32) & moved.z.simd_gt(0.01);
    let (zero, one) = (simd.floats(0.0), simd.floats(1.0));
    let point = Points { z: used.select(moved.z, one), ..moved };
    let [x, y] = point.projected(camera);
    let inverse_z = 1.0 / point.z;
    let errors = Points { x: x - target_x, y: y - target_y, z: point.z - target_m };
    // The variance of a keypoint's position grows with its scale.
    let scale_variance =
        (source_scale_px * source_scale_px + target_scale_px * target_scale_px) * (1.0 / 9.0) + 2.0;
    let pixel_precision = 1.0 / (scale_variance * (noise.keypoint_px * noise.keypoint_px));
    // A keypoint's depth also errs by its place on a slope, so the wider variance holds.
    let [_, source_variance] = model.depth_variances(depth_noise, source_m);
    let [_, target_variance] = model.depth_variances(depth_noise, target_m);
    let depth_precision = 1.0 / (source_variance + target_variance);
    let reprojection = (errors.x * errors.x + errors.y * errors.y) * pixel_precision;
    let scaled_error =
        (reprojection + errors.z * errors.z * depth_precision) * inverse_squared_scale;
    let robust_weight = zero_unless(used, 1.0 / (scaled_error + 1.0));
    let (u, v) = (inverse_z * camera.fx, inverse_z * camera.fy);
    let point_jacobians = [
        Points { x: u, y: zero, z: -u * point.x * inverse_z },
        Points { x: zero, y: v, z: -v * point.y * inverse_z },
        Points { x: zero, y: zero, z: one },
    ];
    sums.add([
        Residuals::new(point, point_jacobians[0], errors.x, robust_weight * pixel_precision),
        Residuals::new(point, point_jacobians[1], errors.y, robust_weight * pixel_precision),
        Residuals::new(point, point_jacobians[2], errors.z, robust_weight * depth_precision),
    ]);
    sums.0[OVERLAPPING] += robust_weight;
    sums.0[NOISE] += robust_weight * reprojection;
    sums.count(INLIERS, robust_weight.simd_gt(0.5));
}
