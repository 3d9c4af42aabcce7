//! Starting a level from optical flow.

use super::Layer;
use super::grid::set;
use crate::geometry::Size;
use crate::vision::simd::LANES;

/// A point is taken to come no nearer than this between two frames, and to go no further.
const MAX_STEP_M: f32 = 0.5;

impl Layer {
    /// Takes the guide's vector wherever that is known, ends on a surface that the point could have
    /// reached, and is further off than a warp goes. The guide is `shift` levels finer.
    pub fn adopt(&mut self, guide_px: &[[f32; 2]], guide_width: usize, shift: usize) {
        let Self { stage, source, texels, flow, .. } = self;
        let (Size { width, height }, scale) = (stage.size(), 1.0 / (1 << shift) as f32);
        flow.for_rows(|y, row| {
            for x in 0..width {
                let ([seed_x, seed_y, seed_m, ..], [u, v]) =
                    (source.get(x, y), guide_px[(y << shift) * guide_width + (x << shift)]);
                let (to_x, to_y) = (x as f32 + u * scale, y as f32 + v * scale);
                let (column, line) = (to_x + 0.5, to_y + 0.5);
                // An unknown vector is NaN, and fails this.
                if !(column >= 0.0 && line >= 0.0 && column < width as f32 && line < height as f32)
                {
                    continue;
                }
                let found_m = texels[line as usize * width + column as usize][4];
                let guided = [to_x - seed_x, to_y - seed_y, found_m - seed_m];
                let apart_px = |i: usize| (guided[i] - row[x / LANES][i].0[x % LANES]).abs();
                if seed_m.min(found_m) > 0.0
                    && guided[2].abs() < MAX_STEP_M
                    && apart_px(0).max(apart_px(1)) > 1.0
                {
                    set(row, x, guided);
                }
            }
        });
    }
}
