//! From the solved flow to 3D motion, validity and the evidence of moving.

use super::grid::{LANES, Lanes, max, min, pick};
use super::warp::{Scene, in_view, sample, surface_gap_m, target};
use crate::vision::device::vectorised;
use crate::vision::scene_flow::{FlowVector, Validity};

/// The share of a depth's noise that is left in w, which is smoothed.
const NOISE_SHARE: f32 = 0.7;
/// The share of a wrong seed's slide along a slope that ends up in w rather than in u and v.
const SLOPE_SHARE: f32 = 0.3;

const UNKNOWN: FlowVector = FlowVector {
    motion_m: [0.0; 3],
    residual_m: [0.0; 3],
    flow_px: [0.0; 2],
    moving: -1.0,
    validity: Validity::NO_DEPTH,
};

vectorised! {
    /// Returns how many pixels are stranded: seen, but well in front of what `to` shows there.
    pub fn finish_row(scene: Scene, y: usize, row: &mut [FlowVector]) -> u32 {
        let Scene { stage, source, texels, flow, .. } = scene;
        let (camera, mut stranded) = (stage.camera, 0);
        for (block, out) in row.chunks_mut(LANES).enumerate() {
            let (source, flow) = (&source.row(y)[block], &flow.row(y)[block]);
            let at = target(source, flow);
            let seen = sample(stage, texels, at);
            let mut found = [Lanes::ZERO; 9];
            for lane in 0..LANES {
                let (x, y) = ((block * LANES + lane) as i32 as f32, y as f32);
                let three = |v: &[Lanes]| [v[0].0[lane], v[1].0[lane], v[2].0[lane]];
                let ([seed_x, seed_y, seed_m], [u, v, w]) = (three(source), three(flow));
                let ([to_x, to_y, to_m], [_, zx, zy]) = (three(&at), three(&seen.depth));

                let swept_px = ((seed_x - x) * (seed_x - x) + (seed_y - y) * (seed_y - y)).sqrt();
                let slack_px = camera.fx * (stage.seed_error_rad + stage.seed_error_m / seed_m)
                    + stage.seed_error_share * swept_px;
                let slack_m = stage.seed_error_m
                    + NOISE_SHARE * stage.noise.depth_sigma_m(seed_m)
                    + SLOPE_SHARE * (zx.abs() + zy.abs()) * slack_px;
                let squared = (u * u + v * v) / (slack_px * slack_px) + w * w / (slack_m * slack_m);
                let moving = min(max(squared.sqrt() - 1.0, 0.0), 1.0);

                let point = camera.unproject(to_x, to_y, to_m);
                let start = camera.unproject(x, y, source[4].0[lane]);
                let seeded = camera.unproject(seed_x, seed_y, seed_m);
                let values = [
                    point.x - start.x,
                    point.y - start.y,
                    point.z - start.z,
                    point.x - seeded.x,
                    point.y - seeded.y,
                    point.z - seeded.z,
                    to_x - x,
                    to_y - y,
                    moving,
                ];
                for i in 0..9 {
                    found[i].0[lane] = values[i];
                }
            }
            for (lane, out) in out.iter_mut().enumerate().take(LANES) {
                let (found_m, to_m) = (seen.depth[0].0[lane], at[2].0[lane]);
                let validity = if source[2].0[lane] <= 0.0 {
                    *out = UNKNOWN;
                    continue;
                } else if !in_view(&camera, at[0].0[lane], at[1].0[lane]) {
                    Validity::OUT_OF_VIEW
                } else if found_m > 0.0 && found_m - to_m < -surface_gap_m(stage, to_m) {
                    Validity::OCCLUDED
                } else {
                    stranded += u32::from(found_m - to_m > surface_gap_m(stage, to_m));
                    Validity::SEEN
                };
                let value = |i: usize| found[i].0[lane];
                *out = FlowVector {
                    motion_m: [value(0), value(1), value(2)],
                    residual_m: [value(3), value(4), value(5)],
                    flow_px: [value(6), value(7)],
                    moving: pick(validity == Validity::SEEN, value(8), -1.0),
                    validity,
                };
            }
        }
        stranded
    }
}
