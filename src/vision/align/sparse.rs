//! The residuals of matched keypoints, which the CPU backend and the solver share.

use super::sums::{FITTING, LaneSums, NOISE, OVERLAPPING, Rows, Sums};
use super::{Correspondence, Model};
use crate::geometry::{Pose, Rigid};
use crate::optim::Quadratic;
use crate::vision::simd::*;

/// The robust cost of `correspondences` about a pose, and how many lie within the Cauchy scale.
pub(crate) fn linearise(
    model: &Model,
    correspondences: &[Correspondence],
    target_from_source: Pose,
) -> (Quadratic, usize) {
    let strictness = model.settings.cauchy_sigmas.powi(-2);
    let sums = sum(model, correspondences, &target_from_source.into(), strictness);
    (sums.quadratic(target_from_source), sums.0[FITTING] as usize)
}

pub(super) fn sum(
    model: &Model,
    correspondences: &[Correspondence],
    target_from_source: &Rigid,
    strictness: f32,
) -> Sums {
    on_simd!(simd => {
        let mut sums = LaneSums::new(simd);
        for chunk in correspondences.chunks(LANES) {
            add(simd, model, chunk, target_from_source, strictness, &mut sums);
        }
        sums.total()
    })
}

#[inline(always)]
fn add<S: Simd>(
    simd: S,
    model: &Model,
    chunk: &[Correspondence],
    target_from_source: &Rigid,
    strictness: f32,
    sums: &mut LaneSums<S>,
) {
    let (camera, noise) = (&model.grids.full, &model.noise);
    // Lanes past the end repeat the last one.
    let [from_x, from_y, from_m, from_px, to_x, to_y, to_m, to_px] =
        gather(bytemuck::cast_slice(chunk), simd.counting(0) << 3);
    let moved = Points::unprojected(camera, [from_x, from_y], from_m).moved(target_from_source);
    let used = simd.counting(0).simd_lt(chunk.len() as i32) & moved.z.simd_gt(0.01);
    let (zero, one) = (simd.floats(0.0), simd.floats(1.0));
    let point = Points { z: used.select(moved.z, one), ..moved };
    let ([x, y], inverse_z) = (point.projected(camera), 1.0 / point.z);
    let errors = Points { x: x - to_x, y: y - to_y, z: point.z - to_m };
    // A keypoint's position blurs with its scale.
    let blur = (from_px * from_px + to_px * to_px) * (1.0 / 9.0) + 2.0;
    let across = 1.0 / (blur * (noise.keypoint_px * noise.keypoint_px));
    let along = 1.0 / (model.depth_variance(from_m) + model.depth_variance(to_m));
    let reprojection = (errors.x * errors.x + errors.y * errors.y) * across;
    let misfit = (reprojection + errors.z * errors.z * along) * strictness;
    let trust = only(used, 1.0 / (misfit + 1.0));
    let (u, v) = (inverse_z * camera.fx, inverse_z * camera.fy);
    let slopes = [
        Points { x: u, y: zero, z: -u * point.x * inverse_z },
        Points { x: zero, y: v, z: -v * point.y * inverse_z },
        Points { x: zero, y: zero, z: one },
    ];
    sums.add([
        Rows::new(point, slopes[0], errors.x, trust * across),
        Rows::new(point, slopes[1], errors.y, trust * across),
        Rows::new(point, slopes[2], errors.z, trust * along),
    ]);
    sums.0[OVERLAPPING] += trust;
    sums.0[NOISE] += trust * reprojection;
    sums.count(FITTING, trust.simd_gt(0.5));
}
