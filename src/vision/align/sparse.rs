//! The residuals of matched keypoints, which the CPU backend and the solver share.

use super::Model;
use super::sums::{FITTING, LANES, LaneSums, NOISE, OVERLAPPING, Quadratic, Rows, Sums};
use crate::geometry::{Pose, Rigid};
use crate::vision::device::vectorised;
use crate::vision::frame::Keypoint;
use bytemuck::{Pod, Zeroable};

/// One point in space as two frames saw it.
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Correspondence {
    pub source: Keypoint,
    pub target: Keypoint,
}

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

vectorised! {
    pub(super) fn sum(model: &Model, correspondences: &[Correspondence], target_from_source: &Rigid, strictness: f32) -> Sums {
        let (camera, noise) = (model.grids.full, model.noise);
        let mut sums = LaneSums::ZERO;
        for chunk in correspondences.chunks(LANES) {
            let mut padded = [chunk[0]; LANES];
            padded[..chunk.len()].copy_from_slice(chunk);
            let mut rows = [Rows::zeroed(); 3];
            for (lane, Correspondence { source, target }) in padded.iter().enumerate() {
                let moved = target_from_source.apply(source.point(&camera));
                let used = (lane < chunk.len()) & (moved.z > 0.01);
                let point = [moved.x, moved.y, if used { moved.z } else { 1.0 }];
                let (x, y, inverse_z) = (point[0], point[1], 1.0 / point[2]);
                let errors = [
                    camera.fx * x * inverse_z + camera.cx - target.x,
                    camera.fy * y * inverse_z + camera.cy - target.y,
                    point[2] - target.depth_m,
                ];
                // A keypoint's position blurs with its scale.
                let blur = 2.0 + (source.scale_px * source.scale_px + target.scale_px * target.scale_px) * (1.0 / 9.0);
                let across = 1.0 / (noise.keypoint_px * noise.keypoint_px * blur);
                let along = 1.0 / (model.depth_variance(source.depth_m) + model.depth_variance(target.depth_m));
                let reprojection = (errors[0] * errors[0] + errors[1] * errors[1]) * across;
                let misfit = (reprojection + errors[2] * errors[2] * along) * strictness;
                let trust = if used { 1.0 / (1.0 + misfit) } else { 0.0 };
                let (u, v) = (camera.fx * inverse_z, camera.fy * inverse_z);
                rows[0].set(lane, point, [u, 0.0, -u * x * inverse_z], errors[0], trust * across);
                rows[1].set(lane, point, [0.0, v, -v * y * inverse_z], errors[1], trust * across);
                rows[2].set(lane, point, [0.0, 0.0, 1.0], errors[2], trust * along);
                sums.0[OVERLAPPING][lane] += trust;
                sums.0[NOISE][lane] += trust * reprojection;
                sums.0[FITTING][lane] += if trust > 0.5 { 1.0 } else { 0.0 };
            }
            for rows in &rows {
                sums.add(rows);
            }
        }
        sums.total()
    }
}
