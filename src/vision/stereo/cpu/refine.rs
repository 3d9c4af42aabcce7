//! Sub-pixel refinement by one Gauss-Newton step on the images, which the whole-pixel penalties of
//! the aggregation cannot bias.
//!
//! The neighbours on a pixel's surface share one disparity and one brightness offset. If none of
//! them has any gradient, nothing was measured, and the pixel becomes a hole.

use super::layout::BAND;
use crate::geometry::Size;
use crate::util::parallel;
use crate::vision::simd::*;
use crate::vision::stereo::{HOLE, PRIOR_WEIGHT, REFINE_RADIUS, SAME_SURFACE_PX, STEPS, SgmParams};

/// The disparity of a hole, which is on no pixel's surface.
const HOLE_PX: f32 = -1000.0;
const STEP_PX: f32 = 1.0 / STEPS as f32;

/// Each row's disparities, image gradients and photometric residuals, with a border of holes.
pub(super) struct Constraints {
    rows: Vec<[Vec<f32>; 3]>,
}

impl Constraints {
    pub fn new(size: Size) -> Self {
        let row = [HOLE_PX, 0.0, 0.0].map(|v| vec![v; size.width + 2 * REFINE_RADIUS + LANES]);
        Self { rows: vec![row; size.height + 2 * REFINE_RADIUS] }
    }

    pub fn refine(&mut self, params: &SgmParams, pair: [&[u8]; 2], disparities: &mut [u16]) {
        let width = params.size().width;
        let rows = self.rows[REFINE_RADIUS..].iter_mut().zip(disparities.chunks(width));
        parallel::for_each(rows.enumerate(), BAND, |(y, (out, disparities))| {
            linearise_row(pair.map(|image| &image[y * width..][..width]), disparities, out)
        });
        let rows = disparities.chunks_mut(width).zip(self.rows.windows(2 * REFINE_RADIUS + 1));
        parallel::for_each(
            rows,
            BAND,
            |(out, window)| on_simd!(simd => refine_row(simd, *params, window, out)),
        );
    }
}

fn linearise_row([left, right]: [&[u8]; 2], disparities: &[u16], out: &mut [Vec<f32>; 3]) {
    const ONE_PX: i32 = STEPS as i32;
    let last = left.len() as i32 - 1;
    let at = |row: &[u8], x: i32| i32::from(row[x.clamp(0, last) as usize]);
    let [disparities_px, gradients, residuals] =
        out.each_mut().map(|plane| &mut plane[REFINE_RADIUS..]);
    for (i, &steps) in disparities.iter().enumerate() {
        if steps == HOLE {
            (disparities_px[i], gradients[i], residuals[i]) = (HOLE_PX, 0.0, 0.0);
            continue;
        }
        let x = i as i32;
        let right_x = x - i32::from(steps / STEPS);
        let fraction = i32::from(steps % STEPS);
        let sample = |offset: i32| at(right, right_x + offset);
        let (a, b, c, d) = (sample(-2), sample(-1), sample(0), sample(1));
        let interpolate = |low: i32, high: i32| fraction * low + (ONE_PX - fraction) * high;
        let both_gradients =
            ONE_PX * (at(left, x + 1) - at(left, x - 1)) + interpolate(c - a, d - b);
        disparities_px[i] = f32::from(steps) * STEP_PX;
        gradients[i] = both_gradients as f32 * (0.25 * STEP_PX);
        residuals[i] = (ONE_PX * at(left, x) - interpolate(b, c)) as f32 * STEP_PX;
    }
}

/// Fits `target = gradient * step + offset` over each window by least squares, with a prior that
/// draws the step towards the window's mean disparity.
#[inline(always)]
fn refine_row<S: Simd>(simd: S, params: SgmParams, window: &[[Vec<f32>; 3]], out: &mut [u16]) {
    const SPAN: usize = LANES + 2 * REFINE_RADIUS;
    let max_steps = ((params.disparities - 1) * u32::from(STEPS)) as f32;
    for (x, out) in (0..).step_by(LANES).zip(out.chunks_mut(LANES)) {
        let centre_px = simd.load(&window[REFINE_RADIUS][0], x + REFINE_RADIUS);
        // These are sums over the window, with g for the gradient and t for the target.
        let [mut count, mut differences, mut g, mut gg, mut t, mut gt] = [simd.floats(0.0); 6];
        for [disparities_px, gradients, residuals] in window {
            let disparities_px = &disparities_px[x..x + SPAN];
            let (gradients, residuals) = (&gradients[x..x + SPAN], &residuals[x..x + SPAN]);
            for i in 0..2 * REFINE_RADIUS + 1 {
                let difference = simd.load(disparities_px, i) - centre_px;
                let weight =
                    zero_unless(difference.abs().simd_le(SAME_SURFACE_PX), simd.floats(1.0));
                let gradient = simd.load(gradients, i);
                let target = weight * (gradient * difference - simd.load(residuals, i));
                let gradient = weight * gradient;
                count += weight;
                differences += weight * difference;
                g += gradient;
                gg += gradient * gradient;
                t += target;
                gt += gradient * target;
            }
        }
        let mut refined_px = centre_px;
        if params.sub_pixel != 0 {
            let mean = g / count;
            let step_px = (gt - mean * t + differences * PRIOR_WEIGHT)
                / (gg - mean * g + count * PRIOR_WEIGHT);
            refined_px += clamp(step_px, -SAME_SURFACE_PX, SAME_SURFACE_PX);
        }
        let steps = truncate(clamp(refined_px * f32::from(STEPS) + 0.5, 0.0, max_steps));
        let (low, high) = gg.simd_gt(0.0).select(steps, simd.ints(HOLE.into())).split();
        store(low.narrow(high).cast_unsigned().to_array(), out);
    }
}
