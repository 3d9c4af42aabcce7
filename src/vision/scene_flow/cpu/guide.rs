//! Initialising a level from optical flow.

use super::grid::set;
use super::prepare::{SourceGrid, TargetPixel};
use super::warp::FlowGrid;
use crate::geometry::Size;
use crate::vision::simd::LANES;

/// A point's depth is assumed to change by less than this between two frames.
const MAX_STEP_M: f32 = 0.5;

/// Replaces a pixel's flow by the guide's if that is known, ends on a surface that the point could
/// have reached, and differs by more than one warp can correct. The guide is `shift` levels finer.
pub fn apply(
    guide_px: &[[f32; 2]],
    guide_width: usize,
    shift: usize,
    source: &SourceGrid,
    target_pixels: &[TargetPixel],
    flow: &mut FlowGrid,
) {
    let Size { width, height } = flow.size();
    let scale = 1.0 / (1 << shift) as f32;
    flow.for_rows(|y, out| {
        for x in 0..width {
            let [seed_x, seed_y, seed_m, ..] = source.get(x, y);
            let [u, v] = guide_px[(y << shift) * guide_width + (x << shift)];
            let (to_x, to_y) = (x as f32 + u * scale, y as f32 + v * scale);
            let (column, row) = (to_x + 0.5, to_y + 0.5);
            // An unknown vector is NaN, and fails this test.
            if !(column >= 0.0 && row >= 0.0 && column < width as f32 && row < height as f32) {
                continue;
            }
            let found_m = target_pixels[row as usize * width + column as usize][4];
            let guided = [to_x - seed_x, to_y - seed_y, found_m - seed_m];
            let change_px = |i: usize| (guided[i] - out[x / LANES][i].0[x % LANES]).abs();
            if seed_m.min(found_m) > 0.0
                && guided[2].abs() < MAX_STEP_M
                && change_px(0).max(change_px(1)) > 1.0
            {
                set(out, x, guided);
            }
        }
    });
}
