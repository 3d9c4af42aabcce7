//! From the solved flow to 3D motion, validity and the evidence of moving.

use super::warp::{Sample, Scene};
use crate::vision::scene_flow::{FlowVector, Validity};
use crate::vision::simd::*;

/// The share of a depth's noise that is left in w, which is smoothed.
const NOISE_SHARE: f32 = 0.7;
/// The share of a wrong seed's slide along a slope that ends up in w rather than in u and v.
const SLOPE_SHARE: f32 = 0.3;

/// Returns how many pixels are stranded: seen, but well in front of what `to` shows there.
pub fn finish_row(scene: Scene, y: usize, row: &mut [FlowVector]) -> u32 {
    let mut stranded = 0;
    on_simd!(simd => for (block, out) in row.chunks_mut(LANES).enumerate() {
        stranded += finish(simd, &scene, [block, y], out);
    });
    stranded
}

#[inline(always)]
fn finish<S: Simd>(simd: S, scene: &Scene, [block, y]: [usize; 2], out: &mut [FlowVector]) -> u32 {
    let (Scene { stage, source, texels, flow, .. }, camera) = (scene, &scene.stage.camera);
    let (source, flow) = (simd.vectors(&source.row(y)[block]), simd.vectors(&flow.row(y)[block]));
    let seen = Sample::new(stage, texels, source, flow);
    let (x, y) = (float(simd.counting(block * LANES)), simd.floats(y as f32));
    let ([seed_x, seed_y, seed_m, _, depth_m, _], [u, v, w]) = (source, flow);
    let ([to_x, to_y, to_m], [_, zx, zy]) = (seen.at, seen.depth);

    let swept_px = ((seed_x - x) * (seed_x - x) + (seed_y - y) * (seed_y - y)).sqrt();
    let slack_px = (stage.seed_error_m / seed_m + stage.seed_error_rad) * camera.fx
        + swept_px * stage.seed_error_share;
    let slack_m = depth_sigma_m(&stage.noise, seed_m) * NOISE_SHARE
        + stage.seed_error_m
        + (zx.abs() + zy.abs()) * SLOPE_SHARE * slack_px;
    let squared = (u * u + v * v) / (slack_px * slack_px) + w * w / (slack_m * slack_m);
    let (is_seen, has_depth) = (seen.in_view & !seen.is_hidden(), seed_m.simd_gt(0.0));
    let moving = is_seen.select(held(squared.sqrt() - 1.0, 0.0, 1.0), simd.floats(-1.0));

    let point = Points::unprojected(camera, [to_x, to_y], to_m);
    let motion = point - Points::unprojected(camera, [x, y], depth_m);
    let residual = point - Points::unprojected(camera, [seed_x, seed_y], seed_m);
    let mut values =
        [motion.x, motion.y, motion.z, residual.x, residual.y, residual.z, to_x - x, to_y - y];
    for value in &mut values {
        *value = only(has_depth, *value);
    }
    // By how many of these hold, each of which implies the one before.
    const VALIDITIES: [Validity; 4] =
        [Validity::NO_DEPTH, Validity::OUT_OF_VIEW, Validity::OCCLUDED, Validity::SEEN];
    let holding = -(has_depth.to_vector() + seen.in_view.to_vector() + is_seen.to_vector());
    for (lane, (out, &[a, b, c, d, e, f, g, h])) in out.iter_mut().zip(&records(values)).enumerate()
    {
        *out = FlowVector {
            motion_m: [a, b, c],
            residual_m: [d, e, f],
            flow_px: [g, h],
            moving: moving[lane],
            validity: VALIDITIES[holding[lane] as usize],
        };
    }
    (is_seen & seen.behind_m().simd_gt(seen.gap_m)).to_bitmask().count_ones()
}
