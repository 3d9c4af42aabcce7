//! Converts the solved flow to 3D motion, validity and a motion score.

use super::warp::{Sample, WarpInput};
use crate::vision::cells::Cells;
use crate::vision::scene_flow::{FlowVector, Tally, Validity};
use crate::vision::simd::*;

/// The share of a depth's noise that remains in w after smoothing.
const NOISE_SHARE: f32 = 0.7;
/// On a slanted surface, this share of a seed's error appears in w rather than in u and v.
const SLOPE_SHARE: f32 = 0.3;

pub(super) fn finish_row(
    input: WarpInput,
    still: &Cells,
    y: usize,
    row: &mut [FlowVector],
) -> Tally {
    let mut tally = Tally::default();
    on_simd!(simd => for (block, out) in row.chunks_mut(LANES).enumerate() {
        tally.untracked += finish(simd, &input, [block, y], out);
        let is_still = still.hold::<LANES>([block * LANES, y], input.params.size());
        for (vector, is_still) in out.iter().zip(is_still.unwrap_or_default()) {
            tally.moving += u32::from(vector.moving > 0.5);
            tally.known_still += u32::from(is_still & (vector.moving >= 0.0));
            tally.contradicted += u32::from(is_still & (vector.moving > 0.5));
        }
    });
    tally
}

/// Returns how many visible points lie well in front of `to`'s depth.
#[inline(always)]
fn finish<S: Simd>(
    simd: S,
    input: &WarpInput,
    [block, y]: [usize; 2],
    out: &mut [FlowVector],
) -> u32 {
    let WarpInput { params, source, target_pixels, flow, .. } = input;
    let camera = &params.camera;
    let (source, flow) = (simd.vectors(&source.row(y)[block]), simd.vectors(&flow.row(y)[block]));
    let seen = Sample::new(params, target_pixels, source, flow);
    let (x, y) = (to_float(simd.iota(block * LANES)), simd.floats(y as f32));
    let [seed_x, seed_y, seed_m, _, depth_m, _] = source;
    let [u, v, w] = flow;
    let [to_x, to_y, to_m] = seen.at;
    let [_, zx, zy] = seen.depth;

    let seed_flow_px = ((seed_x - x) * (seed_x - x) + (seed_y - y) * (seed_y - y)).sqrt();
    let tolerance_px = (params.seed_error_m / seed_m + params.seed_error_rad) * camera.fx
        + seed_flow_px * params.seed_error_share;
    let tolerance_m = depth_sigma_m(&params.noise, seed_m) * NOISE_SHARE
        + params.seed_error_m
        + (zx.abs() + zy.abs()) * SLOPE_SHARE * tolerance_px;
    let squared =
        (u * u + v * v) / (tolerance_px * tolerance_px) + w * w / (tolerance_m * tolerance_m);
    let is_seen = seen.in_view & !seen.is_occluded();
    let has_depth = seed_m.simd_gt(0.0);
    let moving = is_seen.select(clamp(squared.sqrt() - 1.0, 0.0, 1.0), simd.floats(-1.0));

    let point = Points::unprojected(camera, [to_x, to_y], to_m);
    let motion = point - Points::unprojected(camera, [x, y], depth_m);
    let residual = point - Points::unprojected(camera, [seed_x, seed_y], seed_m);
    let mut values =
        [motion.x, motion.y, motion.z, residual.x, residual.y, residual.z, to_x - x, to_y - y];
    for value in &mut values {
        *value = zero_unless(has_depth, *value);
    }
    // The index is the number of the three conditions that hold. Each implies the one before.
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
