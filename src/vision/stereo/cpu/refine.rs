//! One Gauss-Newton step on the images, which the sums' whole-pixel penalties cannot bias.
//!
//! The pixels around one, and on its surface, share a disparity and an offset of brightness.
//! Where none of them has any gradient nothing was measured, and the pixel becomes a hole.

use super::{BAND, lanes};
use crate::geometry::Size;
use crate::vision::device::vectorised;
use crate::vision::stereo::{
    HOLE, LANES, Plan, REFINE_RADIUS, SAME_SURFACE_PX, STEPS, WINNER_WEIGHT,
};
use rayon::prelude::*;

/// The disparity of a hole, which is on no pixel's surface.
const NOWHERE_PX: f32 = -1000.0;
const STEP_PX: f32 = 1.0 / STEPS as f32;

/// What each pixel says, in rows of disparities, gradients and errors with a border of holes.
pub(super) struct Constraints {
    rows: Vec<[Vec<f32>; 3]>,
}

impl Constraints {
    pub fn new(size: Size) -> Self {
        let row = [NOWHERE_PX, 0.0, 0.0].map(|v| vec![v; size.width + 2 * REFINE_RADIUS + LANES]);
        Self { rows: vec![row; size.height + 2 * REFINE_RADIUS] }
    }

    pub fn refine(&mut self, plan: &Plan, pair: [&[u8]; 2], disparities: &mut [u16]) {
        let width = plan.size().width;
        let rows = self.rows[REFINE_RADIUS..].par_iter_mut().zip(disparities.par_chunks(width));
        rows.enumerate().with_min_len(BAND).for_each(|(y, (out, disparities))| {
            linearise_row(pair.map(|image| &image[y * width..][..width]), disparities, out)
        });
        let rows =
            disparities.par_chunks_mut(width).zip(self.rows.par_windows(2 * REFINE_RADIUS + 1));
        rows.with_min_len(BAND).for_each(|(out, window)| refine_row(plan, window, out));
    }
}

fn linearise_row([left, right]: [&[u8]; 2], disparities: &[u16], out: &mut [Vec<f32>; 3]) {
    let (last, whole) = (left.len() as i32 - 1, i32::from(STEPS));
    let at = |row: &[u8], x: i32| i32::from(row[x.clamp(0, last) as usize]);
    let [shifts, gradients, errors] = out.each_mut().map(|plane| &mut plane[REFINE_RADIUS..]);
    for (i, &steps) in disparities.iter().enumerate() {
        (shifts[i], gradients[i], errors[i]) = if steps == HOLE {
            (NOWHERE_PX, 0.0, 0.0)
        } else {
            let (x, share) = (i as i32, i32::from(steps % STEPS));
            let column = x - i32::from(steps / STEPS);
            let seen = |offset: i32| at(right, column + offset);
            let (a, b, c, d) = (seen(-2), seen(-1), seen(0), seen(1));
            let between = |low: i32, high: i32| share * low + (whole - share) * high;
            let slopes = whole * (at(left, x + 1) - at(left, x - 1)) + between(c - a, d - b);
            let error = whole * at(left, x) - between(b, c);
            (f32::from(steps) * STEP_PX, slopes as f32 * (0.25 * STEP_PX), error as f32 * STEP_PX)
        };
    }
}

vectorised! {
    fn refine_row(plan: &Plan, window: &[[Vec<f32>; 3]], out: &mut [u16]) {
        let largest = ((plan.disparities - 1) * u32::from(STEPS)) as f32;
        for (run, out) in out.chunks_mut(LANES).enumerate() {
            let load = |plane: &[f32], i: usize| -> [f32; LANES] { *plane[run * LANES + i..].first_chunk().expect("rows are padded") };
            let centre = load(&window[REFINE_RADIUS][0], REFINE_RADIUS);
            let [mut count, mut apart, mut g, mut gg, mut t, mut gt] = [[0.0f32; LANES]; 6];
            for [shifts, gradients, errors] in window {
                for i in 0..2 * REFINE_RADIUS + 1 {
                    let (shifts, gradients, errors) = (load(shifts, i), load(gradients, i), load(errors, i));
                    for x in 0..LANES {
                        let difference = shifts[x] - centre[x];
                        let weight = if difference.abs() <= SAME_SURFACE_PX { 1.0 } else { 0.0 };
                        let (gradient, target) = (weight * gradients[x], weight * (gradients[x] * difference - errors[x]));
                        count[x] += weight;
                        apart[x] += weight * difference;
                        g[x] += gradient;
                        gg[x] += gradient * gradient;
                        t[x] += target;
                        gt[x] += gradient * target;
                    }
                }
            }
            let refined = lanes(|x| {
                let mean = g[x] / count[x];
                let step = (gt[x] - mean * t[x] + WINNER_WEIGHT * apart[x]) / (gg[x] - mean * g[x] + WINNER_WEIGHT * count[x]);
                let step = if plan.sub_pixel != 0 { step.clamp(-SAME_SURFACE_PX, SAME_SURFACE_PX) } else { 0.0 };
                ((centre[x] + step) * f32::from(STEPS) + 0.5).clamp(0.0, largest)
            });
            for (x, out) in out.iter_mut().enumerate() {
                *out = if gg[x] > 0.0 { refined[x] as u16 } else { HOLE };
            }
        }
    }
}
