//! The second image seen through the flow, and the errors that follow as quadratics.

use super::Field;
use super::picture::{Colour, cubic, luma};
use super::planes::{Planes, columns};
use crate::geometry::Size;
use crate::vision::flow::plan::Weights;
use crate::vision::lanes::{LANES, Lanes, max, min, pick};
use rayon::prelude::*;

/// Squared slopes, in grey levels a pixel, under this may be noise.
const SLOPE_FLOOR: f32 = 1.0;
/// A match whose colours and gradients differ by this much in all has half its weight.
const HALF_MISFIT: f32 = 50.0;

/// The mean of both images' colours, the second less the first, and 1 where the flow stays inside.
pub type Warped = Planes<7>;
/// The slopes of that mean across, then down.
pub type Slopes = Planes<6>;
/// The squared error of colour, then of its gradient, each as uu, uv, vv, u, v and 1 of a step from
/// the flow that follows them.
pub type Errors = Planes<14>;
/// A match's u and v, its weight, and the weight of smoothness.
pub type Priors = Planes<4>;

/// An image by pixels, with a border, so that a row of a bicubic's taps is one vector.
pub struct Texels {
    texels: Vec<[f32; 4]>,
    size: Size,
}

impl Texels {
    pub fn zeroed(size: Size) -> Self {
        Self { texels: bytemuck::zeroed_vec((size.width + 3) * (size.height + 3)), size }
    }

    pub fn copy(&mut self, colour: &Colour) {
        let Size { width, height } = self.size;
        self.texels.par_chunks_mut(width + 3).enumerate().with_min_len(32).for_each(|(y, row)| {
            for (x, texel) in row.iter_mut().enumerate() {
                let [r, g, b] = colour.get(x.clamp(1, width) - 1, y.clamp(1, height) - 1);
                *texel = [r, g, b, 0.0];
            }
        });
    }

    #[inline(always)]
    fn bicubic(&self, x: Lanes, y: Lanes) -> [Lanes; 3] {
        let Size { width, height } = self.size;
        let x = x.map(|x| min(max(x, 0.0), (width - 1) as f32));
        let y = y.map(|y| min(max(y, 0.0), (height - 1) as f32));
        let (left, top) = (x.map(f32::floor), y.map(f32::floor));
        let (mut across, mut down) = ([Lanes::ZERO; 4], [Lanes::ZERO; 4]);
        for tap in 0..4 {
            across[tap] = (x - left).map(|t| cubic(t)[tap]);
            down[tap] = (y - top).map(|t| cubic(t)[tap]);
        }
        let (left, top, mut out) = (left.whole(), top.whole(), [Lanes::ZERO; 3]);
        let mut blends = [[0.0; 4]; LANES];
        for lane in 0..LANES {
            let lane = std::hint::black_box(lane) % LANES;
            let first = top[lane] as usize * (width + 3) + left[lane] as usize;
            let (texels, mut column) =
                (&self.texels[first..first + 3 * (width + 3) + 4], Lanes::ZERO);
            for tap in 0..4 {
                let row = texels[tap * (width + 3)..]
                    .as_flattened()
                    .first_chunk()
                    .expect("the slice ends with a row");
                column = column + Lanes(*row) * down[tap].0[lane];
            }
            let column = std::hint::black_box(&column);
            for (i, blend) in blends[lane].iter_mut().enumerate() {
                let tap = |tap: usize| column.0[4 * tap + i] * across[tap].0[lane];
                *blend = tap(0) + tap(1) + tap(2) + tap(3);
            }
        }
        for (i, out) in out.iter_mut().enumerate() {
            *out = Lanes::from_fn(|lane| blends[lane][i]);
        }
        out
    }
}

pub fn warp(
    first: &Colour,
    second: &Texels,
    field: &Field,
    warped: &mut Warped,
    slopes: &mut Slopes,
) {
    let last = [first.size().width, first.size().height].map(|side| side as f32 - 0.5);
    warped.fill(
        #[inline(always)]
        |x, y| {
            let (to_x, to_y) = (columns(x) + field.load(0, x, y), field.load(1, x, y) + y as f32);
            let (seen, mut out) = (second.bicubic(to_x, to_y), [Lanes::ZERO; 7]);
            for i in 0..3 {
                let own = first.load(i, x, y);
                (out[i], out[3 + i]) = ((seen[i] + own) * 0.5, seen[i] - own);
            }
            out[6] = to_x.zip(to_y, |x, y| {
                pick((x >= -0.5) & (y >= -0.5) & (x <= last[0]) & (y <= last[1]), 1.0, 0.0)
            });
            out
        },
    );
    slopes.fill(
        #[inline(always)]
        |x, y| {
            let mut out = [Lanes::ZERO; 6];
            for i in 0..3 {
                [out[i], out[3 + i]] = slope(warped, i, x, y);
            }
            out
        },
    );
}

/// The five-point derivatives of value `i`, across and down.
#[inline(always)]
fn slope<const N: usize>(image: &Planes<N>, i: usize, x: isize, y: isize) -> [Lanes; 2] {
    let mut out = [Lanes::ZERO; 2];
    for (out, [dx, dy]) in out.iter_mut().zip([[1, 0], [0, 1]]) {
        let near = image.load(i, x + dx, y + dy) - image.load(i, x - dx, y - dy);
        let far = image.load(i, x + 2 * dx, y + 2 * dy) - image.load(i, x - 2 * dx, y - 2 * dy);
        *out = (near * 8.0 - far) * (1.0 / 12.0);
    }
    out
}

/// Adds the square of `x * u + y * v + t`, scaled so that it is about a distance in pixels.
#[inline(always)]
fn add_square(sums: &mut [Lanes], [x, y, t]: [Lanes; 3], inside: Lanes) {
    let scale = inside / (x * x + y * y + SLOPE_FLOOR);
    let (sx, sy) = (x * scale, y * scale);
    for (sum, term) in sums.iter_mut().zip([sx * x, sx * y, sy * y, sx * t, sy * t, t * scale * t])
    {
        *sum = *sum + term;
    }
}

pub fn errors(warped: &Warped, slopes: &Slopes, field: &Field, errors: &mut Errors) {
    errors.fill(
        #[inline(always)]
        |x, y| {
            let (inside, mut out) = (warped.load(6, x, y), [Lanes::ZERO; 14]);
            for i in 0..3 {
                let colour =
                    [slopes.load(i, x, y), slopes.load(3 + i, x, y), warped.load(3 + i, x, y)];
                let ([xx, xy], [_, yy]) = (slope(slopes, i, x, y), slope(slopes, 3 + i, x, y));
                let [xt, yt] = slope(warped, 3 + i, x, y);
                add_square(&mut out[..6], colour, inside);
                add_square(&mut out[6..12], [xx, xy, xt], inside);
                add_square(&mut out[6..12], [xy, yy, yt], inside);
            }
            (out[12], out[13]) = (field.load(0, x, y), field.load(1, x, y));
            out
        },
    );
}

/// The matches at this level, `shift` levels above theirs.
pub fn shrink(matches: &Field, shift: usize, field: &mut Field) {
    let scale = 1.0 / (1 << shift) as f32;
    field.fill_pixels(|x, y| {
        let [u, v, trust] = matches.get(x << shift, y << shift);
        [u * scale, v * scale, trust]
    });
}

/// Bilinear, from the coarser level.
pub fn enlarge(coarser: &Field, field: &mut Field) {
    field.fill(
        #[inline(always)]
        |x, y| {
            let mut out = [Lanes::ZERO; 3];
            for (i, out) in out.iter_mut().enumerate() {
                let left = coarser.load(i, x / 2, y / 2) + coarser.load(i, x / 2, (y + 1) / 2);
                let right =
                    coarser.load(i, x / 2 + 1, y / 2) + coarser.load(i, x / 2 + 1, (y + 1) / 2);
                let phases = [left + left, left + right];
                *out = Lanes::from_fn(|lane| phases[lane % 2].0[lane / 2])
                    * if i < 2 { 0.5 } else { 0.25 };
            }
            out
        },
    );
}

/// `matches` must be what `warped` and `slopes` were made with. A match weighs by its trust, by the
/// smaller eigenvalue of the structure tensor, and by how well colour and gradient agree along it.
pub fn priors(
    first: &Colour,
    matches: Option<(&Field, &Warped, &Slopes)>,
    weights: &Weights,
    priors: &mut Priors,
) {
    priors.fill(
        #[inline(always)]
        |x, y| {
            let across = luma(first, x + 1, y) - luma(first, x - 1, y);
            let down = luma(first, x, y + 1) - luma(first, x, y - 1);
            let edge = (across * across + down * down).map(f32::sqrt) * weights.edge_falloff + 1.0;
            let smoothness = edge.map(|edge| weights.smoothness / (edge * edge));
            let Some((matches, warped, slopes)) = matches else {
                return [Lanes::ZERO, Lanes::ZERO, Lanes::ZERO, smoothness];
            };
            let (mut tensor, mut misfit) = ([Lanes::ZERO; 3], Lanes::ZERO);
            for i in 0..3 {
                let [xt, yt] = slope(warped, 3 + i, x, y);
                misfit = misfit
                    + (warped.load(3 + i, x, y).map(f32::abs)
                        + xt.map(f32::abs)
                        + yt.map(f32::abs));
                for at in 0..25 {
                    let at = std::hint::black_box(at);
                    let (x, y) = (x + at % 5 - 2, y + at / 5 - 2);
                    let (across, down) = (slopes.load(i, x, y), slopes.load(3 + i, x, y));
                    tensor = [
                        tensor[0] + across * across,
                        tensor[1] + across * down,
                        tensor[2] + down * down,
                    ];
                }
            }
            let (mean, half) = ((tensor[0] + tensor[2]) * 0.5, (tensor[0] - tensor[2]) * 0.5);
            let smaller = mean - (half * half + tensor[1] * tensor[1]).map(f32::sqrt);
            let texture = smaller.map(|value| (max(value, 0.0) * (1.0 / 25.0)).sqrt());
            let fit = (misfit * (1.0 / HALF_MISFIT)).map(|e| 1.0 / (1.0 + e * e));
            let weight =
                matches.load(2, x, y).map(|trust| pick(trust >= 1.0, weights.matches, 0.0))
                    * texture
                    * fit;
            [matches.load(0, x, y), matches.load(1, x, y), weight, smoothness]
        },
    );
}
