//! The scale space and its extrema, on the CPU.

use super::{BLURS, BORDER, BUCKET_PX, MAX_RADIUS, Plan, RADII};
use crate::geometry::Size;
use crate::vision::device::vectorised;
use crate::vision::frame::Keypoint;
use std::sync::atomic::{AtomicU64, Ordering};

/// Pixels of a row worked on at once, so that scratch fits on the stack.
const RUN: usize = 320;

/// A sample of the differences of Gaussians.
#[derive(Debug, Clone, Copy)]
pub(super) struct Site {
    pub octave: usize,
    pub layer: usize,
    pub x: usize,
    pub y: usize,
}

impl Site {
    /// A key that sorts by `strength`, which is positive, and that no other site shares.
    pub fn key(self, strength: f32) -> u64 {
        let place = self.octave << 30 | self.layer << 28 | self.y << 14 | self.x;
        u64::from(strength.to_bits()) << 32 | place as u64
    }

    pub fn from_key(key: u64) -> (Self, f32) {
        let field = |shift: u32, bits: u32| (key >> shift & ((1 << bits) - 1)) as usize;
        let site =
            Self { octave: field(30, 2), layer: field(28, 2), y: field(14, 14), x: field(0, 14) };
        (site, f32::from_bits((key >> 32) as u32))
    }
}

#[inline(always)]
fn blur_run<const RADIUS: usize>(
    image: &[f32],
    size: Size,
    [start, y]: [usize; 2],
    taps: &[f32],
    out: &mut [f32],
) {
    let first = start.saturating_sub(RADIUS);
    let len = (start + out.len() + RADIUS).min(size.width) - first;
    let row = |y: usize| &image[y.min(size.height - 1) * size.width + first..][..len];
    let above: [&[f32]; RADIUS] = std::array::from_fn(|k| row(y.saturating_sub(k + 1)));
    let below: [&[f32]; RADIUS] = std::array::from_fn(|k| row(y + k + 1));
    let (centre, outer): (f32, [f32; RADIUS]) = (taps[0], std::array::from_fn(|k| taps[k + 1]));

    let mut columns = [0.0; RUN + 2 * MAX_RADIUS];
    let before = RADIUS - (start - first);
    let (inside, middle) = (&mut columns[before..][..len], row(y));
    for x in 0..len {
        let mut sum = centre * middle[x];
        for k in 0..RADIUS {
            // SAFETY: `row` cut each of these to `len`. Checks here would keep the loop scalar.
            sum += outer[k] * unsafe { above[k].get_unchecked(x) + below[k].get_unchecked(x) };
        }
        inside[x] = sum;
    }
    let (left, right) = (inside[0], inside[len - 1]);
    columns[..before].fill(left);
    columns[before + len..].fill(right);
    for x in 0..out.len().min(RUN) {
        let mut sum = centre * columns[x + RADIUS];
        for k in 0..RADIUS {
            sum += outer[k] * (columns[x + RADIUS - k - 1] + columns[x + RADIUS + k + 1]);
        }
        out[x] = sum;
    }
}

vectorised! {
    /// Writes row `y` of each blur of `image`, one after the other.
    pub(super) fn blur_row(plan: &Plan, image: &[f32], size: Size, y: usize, out: &mut [f32]) {
        for (blur, row) in out.chunks_mut(size.width).enumerate() {
            for (run, out) in row.chunks_mut(RUN).enumerate() {
                let (at, taps) = ([run * RUN, y], &plan.taps[blur]);
                match blur {
                    0 => blur_run::<{ RADII[0] }>(image, size, at, taps, out),
                    1 => blur_run::<{ RADII[1] }>(image, size, at, taps, out),
                    2 => blur_run::<{ RADII[2] }>(image, size, at, taps, out),
                    3 => blur_run::<{ RADII[3] }>(image, size, at, taps, out),
                    4 => blur_run::<{ RADII[4] }>(image, size, at, taps, out),
                    _ => blur_run::<{ RADII[5] }>(image, size, at, taps, out),
                }
            }
        }
    }

    /// Offers each extremum of a row to its bucket, which keeps the strongest.
    pub(super) fn scan_row(space: &ScaleSpace<'_>, octave: usize, y: usize, buckets: &[AtomicU64]) {
        const SPAN: usize = 128;
        let (plan, width) = (space.plan, space.plan.octaves[octave].size().width);
        let blurs = &space.blurs[plan.octaves[octave].blurs()];
        for start in (BORDER..width.saturating_sub(BORDER)).step_by(SPAN) {
            let len = (width - BORDER - start).min(SPAN);
            // For each difference: its three rows, then the extremes of each column of them.
            let mut rows = [[[0.0; SPAN + 2]; 3]; BLURS - 1];
            let [mut high, mut low] = [[[0.0; SPAN + 2]; BLURS - 1]; 2];
            for layer in 0..BLURS - 1 {
                for (j, row) in rows[layer].iter_mut().enumerate() {
                    let blur = |blur: usize| &blurs[((y + j - 1) * BLURS + blur) * width + start - 1..][..len + 2];
                    for ((out, wide), narrow) in row.iter_mut().zip(blur(layer + 1)).zip(blur(layer)) {
                        *out = wide - narrow;
                    }
                }
                let [above, level, below] = &rows[layer];
                for x in 0..SPAN + 2 {
                    high[layer][x] = larger(larger(above[x], level[x]), below[x]);
                    low[layer][x] = smaller(smaller(above[x], level[x]), below[x]);
                }
            }
            for (layer, [_, values, _]) in rows.iter().enumerate().take(BLURS - 2).skip(1) {
                let mut extreme = [0u8; SPAN];
                for x in 0..SPAN {
                    let value = values[x + 1];
                    let (mut highest, mut lowest) = (plan.min_contrast, -plan.min_contrast);
                    for near in layer - 1..layer + 2 {
                        for i in 0..3 {
                            highest = larger(highest, high[near][x + i]);
                            lowest = smaller(lowest, low[near][x + i]);
                        }
                    }
                    extreme[x] = u8::from((value >= highest) | (value <= lowest));
                }
                for (word, flags) in extreme.as_chunks::<8>().0.iter().enumerate() {
                    let mut flags = u64::from_le_bytes(*flags);
                    while flags != 0 {
                        let x = word * 8 + flags.trailing_zeros() as usize / 8;
                        flags &= flags - 1;
                        let site = Site { octave, layer, x: start + x, y };
                        if x < len && let Some(keypoint) = space.fit(site) {
                            let [column, row] = [keypoint.x, keypoint.y].map(|v| v as usize / BUCKET_PX);
                            let key = site.key(values[x + 1].abs());
                            buckets[row * plan.buckets().width + column].fetch_max(key, Ordering::Relaxed);
                        }
                    }
                }
            }
        }
    }
}

// Unlike `f32::max` and `min`, these are one vector instruction each.
#[inline(always)]
fn larger(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

#[inline(always)]
fn smaller(a: f32, b: f32) -> f32 {
    if a < b { a } else { b }
}

pub(super) struct ScaleSpace<'a> {
    pub plan: &'a Plan,
    pub blurs: &'a [f32],
    /// On the full grid.
    pub depth_m: &'a [f32],
}

impl ScaleSpace<'_> {
    /// The peak of the quadric through an extremum's neighbours, unless it lies on an edge.
    #[inline(always)]
    pub fn fit(&self, site: Site) -> Option<Keypoint> {
        let octave = self.plan.octaves[site.octave];
        let width = octave.width as isize;
        let centre = octave.blurs().start + (site.y * BLURS + site.layer) * width as usize + site.x;
        let at = |x: isize, y: isize, s: isize| {
            let narrow = centre.wrapping_add_signed((y * BLURS as isize + s) * width + x);
            self.blurs[narrow + width as usize] - self.blurs[narrow]
        };
        let twice = 2.0 * at(0, 0, 0);
        let xx = at(1, 0, 0) + at(-1, 0, 0) - twice;
        let yy = at(0, 1, 0) + at(0, -1, 0) - twice;
        let xy = 0.25 * (at(1, 1, 0) - at(-1, 1, 0) - at(1, -1, 0) + at(-1, -1, 0));
        let flat = xx * yy - xy * xy;
        if (xx + yy) * (xx + yy) >= self.plan.max_edge_score * flat {
            return None;
        }
        let ss = at(0, 0, 1) + at(0, 0, -1) - twice;
        let xs = 0.25 * (at(1, 0, 1) - at(-1, 0, 1) - at(1, 0, -1) + at(-1, 0, -1));
        let ys = 0.25 * (at(0, 1, 1) - at(0, -1, 1) - at(0, 1, -1) + at(0, -1, -1));
        let slope =
            [at(1, 0, 0) - at(-1, 0, 0), at(0, 1, 0) - at(0, -1, 0), at(0, 0, 1) - at(0, 0, -1)];
        let adjugate = [
            [yy * ss - ys * ys, xs * ys - xy * ss, xy * ys - xs * yy],
            [xs * ys - xy * ss, xx * ss - xs * xs, xy * xs - xx * ys],
            [xy * ys - xs * yy, xy * xs - xx * ys, flat],
        ];
        let dot = |a: [f32; 3], b: [f32; 3]| a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
        let factor = -0.5 / dot(adjugate[0], [xx, xy, xs]);
        let [dx, dy, ds] = adjugate.map(|row| dot(row, slope) * factor);
        if !(dx.abs() < 1.0 && dy.abs() < 1.0 && ds.abs() < 1.0) {
            return None;
        }
        let zoom = (1 << site.octave) as f32;
        let (x, y) = ((site.x as f32 + dx) * zoom, (site.y as f32 + dy) * zoom);
        // 2^(ds / 3), to second order.
        let scale_px = self.plan.sigmas_px[site.layer] * (1.0 + ds * (0.231 + ds * 0.0267)) * zoom;
        Some(Keypoint { x, y, depth_m: self.depth_off_edges(x, y)?, scale_px })
    }

    /// A keypoint on an outline belongs to neither surface, and slides as the camera moves.
    #[inline(always)]
    fn depth_off_edges(&self, x: f32, y: f32) -> Option<f32> {
        // Within the border that extrema keep, less the fit's reach.
        const REACH: usize = 3;
        let width = self.plan.octaves[0].size().width;
        let at = (y + 0.5) as usize * width + (x + 0.5) as usize;
        let depth_m = self.depth_m[at];
        let around = [at - REACH, at + REACH, at - REACH * width, at + REACH * width]
            .map(|i| self.depth_m[i]);
        let smooth = around.iter().all(|&z| z == 0.0 || (z - depth_m).abs() < 0.05 * depth_m);
        (depth_m > 0.0 && smooth).then_some(depth_m)
    }
}
