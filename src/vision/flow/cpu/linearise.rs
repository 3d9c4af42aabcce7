//! Warps the second image by the flow, and linearises the data terms of the energy there.

use super::images::{cubic_weights, luma};
use super::planes::{Colour, Field, Planes, fill};
use crate::geometry::Size;
use crate::util::parallel;
use crate::vision::flow::plan::EnergyWeights;
use crate::vision::simd::*;

/// A match has half its weight when its colour and gradient residuals sum to this.
const HALF_WEIGHT_RESIDUAL: f32 = 50.0;

/// The mean of the first and the warped second image (3 channels), the second minus the first (3),
/// and 1 where the flow stays in the image.
pub type Warped = Planes<7>;
/// The x derivatives of that mean (3 channels), then the y derivatives.
pub type Gradients = Planes<6>;
/// The squared residuals of colour constancy (6 channels) and of gradient constancy (6), then the
/// flow at which they were linearised (2). Each is a quadratic in the step (u, v) from that flow,
/// with the coefficients of uu, uv, vv, u, v and 1.
pub type DataTerms = Planes<14>;
/// A match's u and v, its weight, and the weight of the smoothness term.
pub type Priors = Planes<4>;

/// An image with interleaved channels and a border, so that four bicubic taps are one vector.
pub struct InterleavedColour {
    pixels: Vec<[f32; 4]>,
    size: Size,
}

impl InterleavedColour {
    pub fn zeroed(size: Size) -> Self {
        Self { pixels: bytemuck::zeroed_vec((size.width + 3) * (size.height + 3)), size }
    }

    pub fn copy_from(&mut self, colour: &Colour) {
        let Size { width, height } = self.size;
        parallel::for_each(self.pixels.chunks_mut(width + 3).enumerate(), 32, |(y, row)| {
            for (x, pixel) in row.iter_mut().enumerate() {
                let [r, g, b] = colour.get(x.clamp(1, width) - 1, y.clamp(1, height) - 1);
                *pixel = [r, g, b, 0.0];
            }
        });
    }

    #[inline(always)]
    fn bicubic<S: Simd>(&self, x: Floats<S>, y: Floats<S>) -> [Floats<S>; 3] {
        let simd = x.simd;
        let stride = self.size.width + 3;
        let x = clamp(x, 0.0, (self.size.width - 1) as f32);
        let y = clamp(y, 0.0, (self.size.height - 1) as f32);
        let (left, top) = (truncate(x), truncate(y));
        let (across, down) = (cubic_weights(x - to_float(left)), cubic_weights(y - to_float(top)));
        let values = self.pixels.as_flattened();
        let firsts = top * stride as i32 + left;
        let mut colours = [simd.floats(0.0); 4];
        for lane in 0..LANES {
            let taps = &values[4 * firsts[lane] as usize..][..4 * (3 * stride + 4)];
            let mut blended = simd.floats(0.0);
            for (row, weights) in down.iter().enumerate() {
                blended += simd.load(taps, 4 * row * stride) * weights[lane];
            }
            let (low, high) = blended.split();
            let ((a, b), (c, d)) = (low.split(), high.split());
            let colour = a * across[0][lane]
                + b * across[1][lane]
                + c * across[2][lane]
                + d * across[3][lane];
            colour.store_slice(&mut colours[lane / 4].as_mut_slice()[lane % 4 * 4..][..4]);
        }
        let [r, g, b, _] = columns(colours);
        [r, g, b]
    }
}

pub fn warp(
    first: &Colour,
    second: &InterleavedColour,
    field: &Field,
    warped: &mut Warped,
    gradients: &mut Gradients,
) {
    let [last_x, last_y] = [first.size().width, first.size().height].map(|side| side as f32 - 0.5);
    fill!(warped, |simd, x, y| {
        let to_x = to_float(simd.iota(x as usize)) + field.load(simd, 0, x, y);
        let to_y = field.load(simd, 1, x, y) + y as f32;
        let sampled = second.bicubic(to_x, to_y);
        let mut channels = [simd.floats(0.0); 7];
        for i in 0..3 {
            let own = first.load(simd, i, x, y);
            channels[i] = (sampled[i] + own) * 0.5;
            channels[3 + i] = sampled[i] - own;
        }
        let in_view =
            to_x.simd_ge(-0.5) & to_y.simd_ge(-0.5) & to_x.simd_le(last_x) & to_y.simd_le(last_y);
        channels[6] = zero_unless(in_view, simd.floats(1.0));
        channels
    });
    fill!(gradients, |simd, x, y| {
        let mut channels = [simd.floats(0.0); 6];
        for i in 0..3 {
            [channels[i], channels[3 + i]] = gradient(simd, warped, i, [x, y]);
        }
        channels
    });
}

/// The five-point derivatives of one channel, in x and in y.
#[inline(always)]
fn gradient<S: Simd, const N: usize>(
    simd: S,
    image: &Planes<N>,
    i: usize,
    [x, y]: [isize; 2],
) -> [Floats<S>; 2] {
    let mut derivatives = [simd.floats(0.0); 2];
    for (axis, derivative) in derivatives.iter_mut().enumerate() {
        let [dx, dy] = [[1, 0], [0, 1]][axis];
        let near = image.load(simd, i, x + dx, y + dy) - image.load(simd, i, x - dx, y - dy);
        let far = image.load(simd, i, x + 2 * dx, y + 2 * dy)
            - image.load(simd, i, x - 2 * dx, y - 2 * dy);
        *derivative = (near * 8.0 - far) * (1.0 / 12.0);
    }
    derivatives
}

/// Adds the square of `x * u + y * v + t`, normalised so that it is about a distance in pixels.
#[inline(always)]
fn add_square<S: Simd>(
    sums: &mut [Floats<S>],
    [x, y, t]: [Floats<S>; 3],
    in_view: Floats<S>,
    floor: f32,
) {
    let scale = in_view / (x * x + y * y + floor);
    let (sx, sy) = (x * scale, y * scale);
    let terms = [sx * x, sx * y, sy * y, sx * t, sy * t, t * scale * t];
    for i in 0..6 {
        sums[i] += terms[i];
    }
}

pub fn data_terms(
    warped: &Warped,
    gradients: &Gradients,
    field: &Field,
    floor: f32,
    out: &mut DataTerms,
) {
    fill!(out, |simd, x, y| {
        let in_view = warped.load(simd, 6, x, y);
        let mut channels = [simd.floats(0.0); 14];
        for i in 0..3 {
            let (ix, iy) = (gradients.load(simd, i, x, y), gradients.load(simd, 3 + i, x, y));
            let it = warped.load(simd, 3 + i, x, y);
            let [ixx, ixy] = gradient(simd, gradients, i, [x, y]);
            let [_, iyy] = gradient(simd, gradients, 3 + i, [x, y]);
            let [ixt, iyt] = gradient(simd, warped, 3 + i, [x, y]);
            add_square(&mut channels[..6], [ix, iy, it], in_view, floor);
            add_square(&mut channels[6..12], [ixx, ixy, ixt], in_view, floor);
            add_square(&mut channels[6..12], [ixy, iyy, iyt], in_view, floor);
        }
        channels[12] = field.load(simd, 0, x, y);
        channels[13] = field.load(simd, 1, x, y);
        channels
    });
}

/// Subsamples a field to the level that is `shift` levels coarser.
pub fn downsample(finer: &Field, shift: usize, out: &mut Field) {
    let scale = 1.0 / (1 << shift) as f32;
    out.fill_pixels(|x, y| {
        let [u, v, confidence] = finer.get(x << shift, y << shift);
        [u * scale, v * scale, confidence]
    });
}

/// Interpolates the next coarser level's field bilinearly.
pub fn upsample(coarser: &Field, out: &mut Field) {
    fill!(out, |simd, x, y| {
        let (x, above, below) = (x / 2, y / 2, (y + 1) / 2);
        let mut channels = [simd.floats(0.0); 3];
        for (i, channel) in channels.iter_mut().enumerate() {
            let left = coarser.load(simd, i, x, above) + coarser.load(simd, i, x, below);
            let right = coarser.load(simd, i, x + 1, above) + coarser.load(simd, i, x + 1, below);
            // The mean of four, with u and v doubled.
            let scale = if i < 2 { 0.5 } else { 0.25 };
            *channel = (left + left).zip_low(left + right) * scale;
        }
        channels
    });
}

/// The matches that guide a level, and the images warped by them.
#[derive(Clone, Copy)]
pub struct WarpedMatches<'a> {
    pub field: &'a Field,
    pub warped: &'a Warped,
    pub gradients: &'a Gradients,
}

impl WarpedMatches<'_> {
    /// A confident match is weighted by the smaller eigenvalue of its 5x5 structure tensor, and by
    /// how small its colour and gradient residuals are. Any other match has no weight.
    #[inline(always)]
    fn weight<S: Simd>(self, simd: S, match_weight: f32, [x, y]: [isize; 2]) -> Floats<S> {
        let Self { field, warped, gradients } = self;
        let [mut xx, mut xy, mut yy, mut residual] = [simd.floats(0.0); 4];
        for i in 0..3 {
            let [ixt, iyt] = gradient(simd, warped, 3 + i, [x, y]);
            residual += warped.load(simd, 3 + i, x, y).abs() + ixt.abs() + iyt.abs();
            for at in 0..25 {
                let (x, y) = (x + at % 5 - 2, y + at / 5 - 2);
                let (ix, iy) = (gradients.load(simd, i, x, y), gradients.load(simd, 3 + i, x, y));
                xx += ix * ix;
                xy += ix * iy;
                yy += iy * iy;
            }
        }
        let (mean, half_difference) = ((xx + yy) * 0.5, (xx - yy) * 0.5);
        let eigenvalue = mean - (half_difference * half_difference + xy * xy).sqrt();
        let texture = (greater(eigenvalue, simd.floats(0.0)) * (1.0 / 25.0)).sqrt();
        let residual = residual * (1.0 / HALF_WEIGHT_RESIDUAL);
        let fit = 1.0 / (residual * residual + 1.0);
        zero_unless(field.load(simd, 2, x, y).simd_ge(1.0), simd.floats(match_weight))
            * texture
            * fit
    }
}

/// Computes the weight of the smoothness term, which falls at edges, and the matching term.
pub fn priors(
    first: &Colour,
    matches: Option<WarpedMatches<'_>>,
    weights: &EnergyWeights,
    out: &mut Priors,
) {
    fill!(out, |simd, x, y| {
        let ix = luma(simd, first, x + 1, y) - luma(simd, first, x - 1, y);
        let iy = luma(simd, first, x, y + 1) - luma(simd, first, x, y - 1);
        let edge = (ix * ix + iy * iy).sqrt() * weights.edge_falloff + 1.0;
        let mut channels = [simd.floats(0.0); 4];
        if let Some(matches) = matches {
            channels[0] = matches.field.load(simd, 0, x, y);
            channels[1] = matches.field.load(simd, 1, x, y);
            channels[2] = matches.weight(simd, weights.matches, [x, y]);
        }
        channels[3] = weights.smoothness / (edge * edge);
        channels
    });
}
