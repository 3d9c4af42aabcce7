//! From the solved flow to 3D motion, validity and the evidence of moving.

use super::grid::{LANES, max, min};
use super::warp::{Scene, in_view, sample, surface_gap_m, target};
use crate::vision::device::vectorised;
use crate::vision::scene_flow::{FlowVector, Validity};

const UNKNOWN: FlowVector = FlowVector {
    motion_m: [0.0; 3],
    residual_m: [0.0; 3],
    flow_px: [0.0; 2],
    moving: -1.0,
    validity: Validity::NO_DEPTH,
};

vectorised! {
    pub fn finish_row(scene: Scene, y: usize, row: &mut [FlowVector]) {
        let Scene { stage, source, texels, flow, .. } = scene;
        let camera = stage.camera;
        for (block, out) in row.chunks_mut(LANES).enumerate() {
            let (source, flow) = (&source.row(y)[block], &flow.row(y)[block]);
            let at = target(source, flow);
            let seen = sample(stage, texels, at);
            for (lane, out) in out.iter_mut().enumerate() {
                let (x, y) = ((block * LANES + lane) as f32, y as f32);
                let [seed_x, seed_y, seed_m, _, depth_m] = source.map(|v| v.0[lane]);
                let ([u, v, w], [to_x, to_y, to_m]) = (flow.map(|v| v.0[lane]), at.map(|v| v.0[lane]));
                if seed_m <= 0.0 {
                    *out = UNKNOWN;
                    continue;
                }
                let found_m = seen[3].0[lane];
                let validity = if !in_view(&camera, to_x, to_y) {
                    Validity::OUT_OF_VIEW
                } else if found_m > 0.0 && found_m - to_m < -surface_gap_m(stage, to_m) {
                    Validity::OCCLUDED
                } else {
                    Validity::SEEN
                };
                let swept_px = ((seed_x - x) * (seed_x - x) + (seed_y - y) * (seed_y - y)).sqrt();
                let slack_px = camera.fx * (stage.seed_error_rad + stage.seed_error_m / seed_m)
                    + stage.seed_error_share * swept_px;
                let slope = seen[4].0[lane].abs() + seen[5].0[lane].abs();
                let slack_m = stage.seed_error_m + stage.noise.depth_sigma_m(seed_m) + slope * slack_px;
                let excess = ((u * u + v * v) / (slack_px * slack_px) + w * w / (slack_m * slack_m)).sqrt();
                let moving = min(max(excess - 1.0, 0.0), 1.0);
                let point = camera.unproject(to_x, to_y, to_m);
                *out = FlowVector {
                    motion_m: (point - camera.unproject(x, y, depth_m)).into(),
                    residual_m: (point - camera.unproject(seed_x, seed_y, seed_m)).into(),
                    flow_px: [to_x - x, to_y - y],
                    moving: if validity == Validity::SEEN { moving } else { -1.0 },
                    validity,
                };
            }
        }
    }
}
