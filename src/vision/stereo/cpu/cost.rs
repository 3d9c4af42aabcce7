//! The cost of each disparity of each pixel.

use super::{BAND, Lanes, lanes, lanes_at};
use crate::vision::device::vectorised;
use crate::vision::stereo::{
    BRIGHTNESS_CAP, LANES, MAX_COST, OUTSIDE_COST, PADDING_COST, Plan, SOBEL_CAP,
};
use rayon::prelude::*;

/// The census window reaches this far.
const RADIUS: usize = 2;
const SIDE: usize = 2 * RADIUS + 1;

/// What one row is compared by: a plane for each byte.
///
/// For census, 24 bits and the brightness. For the block cost, the value and the two ends of its
/// span, of the Sobel filter and then of the brightness.
struct Features {
    planes: [Vec<u8>; 6],
    /// The rows around this one, with their ends repeated.
    window: [Vec<u8>; SIDE],
}

impl Features {
    fn new(plan: &Plan) -> Self {
        let row = vec![0; plan.size().width + plan.stride as usize];
        Self {
            planes: std::array::from_fn(|_| row.clone()),
            window: std::array::from_fn(|_| row.clone()),
        }
    }

    fn describe(&mut self, plan: &Plan, image: &[u8], y: usize) {
        let (width, last_row) = (plan.size().width, plan.size().height - 1);
        for (j, padded) in self.window.iter_mut().enumerate() {
            let row = &image[(y + j).saturating_sub(RADIUS).min(last_row) * width..][..width];
            padded[..RADIUS].fill(row[0]);
            padded[RADIUS..][..width].copy_from_slice(row);
            padded[RADIUS + width..][..RADIUS].fill(row[width - 1]);
        }
        let describe = if plan.block_cost != 0 { spans } else { census };
        describe(&self.window, width, &mut self.planes);
    }
}

/// `spare` is as large as `costs`, and is overwritten.
pub(super) fn fill(plan: &Plan, pair: [&[u8]; 2], spare: &mut [Lanes], costs: &mut [Lanes]) {
    let (width, row_len) = (plan.size().width, costs.len() / plan.size().height);
    let of_pixels = if plan.block_cost != 0 { &mut *spare } else { &mut *costs };
    of_pixels.par_chunks_mut(row_len).enumerate().with_min_len(BAND).for_each_init(
        || (Features::new(plan), Features::new(plan)),
        |(left, right), (y, out)| {
            left.describe(plan, pair[0], y);
            right.describe(plan, pair[1], y);
            // Mirrored, so that rising disparities lie at rising addresses.
            right.planes.iter_mut().for_each(|plane| plane[..width].reverse());
            compare_row(plan, &left.planes, &right.planes, out);
        },
    );
    if plan.block_cost != 0 {
        costs.par_chunks_mut(row_len).enumerate().with_min_len(BAND).for_each_init(
            || vec![[0; LANES]; row_len],
            |columns, (y, out)| average_row(plan, spare, y, columns, out),
        );
    }
}

/// All ones in the lanes of a pixel's last vector that are padding.
#[inline(always)]
fn padding(plan: &Plan) -> Lanes {
    let used = LANES - (plan.stride - plan.disparities) as usize;
    lanes(|lane| if lane < used { 0 } else { PADDING_COST })
}

/// The distance of a value from the other pixel's span, whichever way round is less.
#[inline(always)]
fn birchfield_tomasi(left: [u8; 3], right: [u8; 3]) -> u8 {
    let outside = |value: u8, [_, low, high]: [u8; 3]| {
        value.saturating_sub(high).max(low.saturating_sub(value))
    };
    outside(left[0], right).min(outside(right[0], left))
}

vectorised! {
    fn census(window: &[Vec<u8>; SIDE], width: usize, planes: &mut [Vec<u8>; 6]) {
        let centres = &window[RADIUS][RADIUS..][..width];
        let neighbours = (0..SIDE * SIDE).filter(|&k| k != SIDE * SIDE / 2);
        for (bit, k) in neighbours.enumerate() {
            let others = &window[k / SIDE][k % SIDE..];
            // Eight doublings push out whatever the plane held.
            for ((bits, &centre), &other) in planes[bit / 8].iter_mut().zip(centres).zip(others) {
                *bits = *bits << 1 | u8::from(other < centre);
            }
        }
        planes[3][..width].copy_from_slice(centres);
    }

    fn spans(window: &[Vec<u8>; SIDE], width: usize, planes: &mut [Vec<u8>; 6]) {
        for x in 0..width {
            let slope = |j: usize| i16::from(window[j][x + RADIUS + 1]) - i16::from(window[j][x + RADIUS - 1]);
            let sobel = slope(RADIUS - 1) + 2 * slope(RADIUS) + slope(RADIUS + 1);
            planes[0][x] = (sobel.clamp(-SOBEL_CAP, SOBEL_CAP) + SOBEL_CAP) as u8;
        }
        planes[3][..width].copy_from_slice(&window[RADIUS][RADIUS..][..width]);
        for [values, lows, highs] in planes.as_chunks_mut().0 {
            for x in 0..width {
                let value = values[x];
                let [before, after] = [x.saturating_sub(1), (x + 1).min(width - 1)].map(|x| value.midpoint(values[x]));
                (lows[x], highs[x]) = (value.min(before).min(after), value.max(before).max(after));
            }
        }
    }

    fn compare_row(plan: &Plan, left: &[Vec<u8>; 6], mirrored: &[Vec<u8>; 6], out: &mut [Lanes]) {
        let (width, disparities, padding) = (plan.size().width, plan.disparities as usize, padding(plan));
        for (x, costs) in out.chunks_exact_mut(plan.stride as usize / LANES).enumerate() {
            for (vector, costs) in costs.iter_mut().enumerate() {
                let right = |plane: usize| lanes_at(&mirrored[plane], width - 1 - x + vector * LANES);
                let (a, b) = ([left[0][x], left[1][x], left[2][x], left[3][x]], [right(0), right(1), right(2), right(3)]);
                *costs = if plan.block_cost != 0 {
                    let (span, low, high) = ([a[3], left[4][x], left[5][x]], right(4), right(5));
                    lanes(|i| {
                        birchfield_tomasi([a[0], a[1], a[2]], [b[0][i], b[1][i], b[2][i]])
                            + birchfield_tomasi(span, [b[3][i], low[i], high[i]]) / 4
                    })
                } else {
                    lanes(|i| {
                        let differing = |plane: usize| (a[plane] ^ b[plane][i]).count_ones() as u8;
                        differing(0) + differing(1) + differing(2) + a[3].abs_diff(b[3][i]).min(BRIGHTNESS_CAP) / 4
                    })
                };
            }
            if x + 1 < disparities {
                costs.as_flattened_mut()[x + 1..].fill(OUTSIDE_COST);
            }
            if let Some(last) = costs.last_mut() {
                *last = lanes(|i| last[i] | padding[i]);
            }
        }
    }

    /// Twice the mean over each pixel's block, with the image's border repeated.
    fn average_row(plan: &Plan, of_pixels: &[Lanes], y: usize, columns: &mut [[u16; LANES]], out: &mut [Lanes]) {
        let (size, radius, padding) = (plan.size(), plan.block_radius_px as usize, padding(plan));
        let vectors = plan.stride as usize / LANES;
        columns.fill([0; LANES]);
        for j in y..=y + 2 * radius {
            let row = &of_pixels[j.saturating_sub(radius).min(size.height - 1) * out.len()..];
            for (sum, &cost) in columns.as_flattened_mut().iter_mut().zip(row.as_flattened()) {
                *sum += u16::from(cost);
            }
        }
        for (x, costs) in out.chunks_exact_mut(vectors).enumerate() {
            for (vector, costs) in costs.iter_mut().enumerate() {
                let mut sum = [0u16; LANES];
                for i in x..x + 2 * radius + 1 {
                    let column = &columns[i.saturating_sub(radius).min(size.width - 1) * vectors + vector];
                    sum = lanes(|lane| sum[lane] + column[lane]);
                }
                *costs = lanes(|i| ((u32::from(sum[i]) * plan.block_gain + (1 << 15)) >> 16).min(MAX_COST.into()) as u8);
            }
            costs[vectors - 1] = lanes(|i| costs[vectors - 1][i] | padding[i]);
        }
    }
}
