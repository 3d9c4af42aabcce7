//! The change of brightness from row to row between two frames.
//!
//! Under lamps that flicker, a rolling shutter draws bright and dark bands that differ in each frame.
//! Scene flow takes brightness to be constant but for one gain, so these are evened out first.

use crate::geometry::{Pinhole, Rigid};
use crate::util::quantile;
use crate::vision::frame::{SURFACE_SHARE, Texel};
use crate::vision::simd::*;
use bytemuck::{Pod, Zeroable};

const KNOTS: usize = 64;
/// So many pixels of a row must show one surface in both frames.
const MIN_SAMPLES: usize = 5;
/// Black and clipped pixels carry no information about the gain.
const USABLE_LEVELS: std::ops::Range<f32> = 8.0..250.0;
/// There are bands if the median row's gain differs from the usual one by this share.
const MIN_BAND_SHARE: f32 = 0.025;
/// A pyramid level blurs the bands about as the mean over this many of its rows to each side does.
const BLUR_ROWS: f32 = 1.6;

/// The factors that give `from`'s rows the brightness of `to`, from top to bottom. Twin of
/// `RowGains` in `scene_flow.cuh`.
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct RowGains([f32; KNOTS]);

impl RowGains {
    pub const EVEN: Self = Self([1.0; KNOTS]);

    /// Compares two thumbnails. Returns the gains and whether they amount to bands, unless too few
    /// pixels show the same. Unless bands `are_expected`, the gains are even without them.
    pub fn measure(
        camera: &Pinhole,
        [from, to]: [&[Texel]; 2],
        to_from_from: &Rigid,
        are_expected: bool,
    ) -> Option<(Self, bool)> {
        let width = camera.size().width;
        let mut ratios = Vec::with_capacity(width + LANES);
        let of_row = |(y, row): (usize, &[Texel])| {
            ratios.clear();
            on_simd!(simd => for (x, own) in (0..).step_by(LANES).zip(row.chunks(LANES)) {
                let (found, is_usable) = compare(Texels::load(simd, own), [x, y], camera, to, to_from_from);
                // The bits of a positive float are in its order.
                let bits: Ints<_> = found.bitcast();
                let len = ratios.len() + is_usable.to_bitmask().count_ones() as usize;
                ratios.extend(bits.compress(is_usable).to_array());
                ratios.truncate(len);
            });
            let middle = (ratios.len() >= MIN_SAMPLES).then_some(ratios.len() / 2)?;
            Some(f32::from_bits(*ratios.select_nth_unstable(middle).1 as u32))
        };
        let rows = Vec::from_iter(from.chunks(width).enumerate().map(of_row));
        let usual = quantile(rows.iter().flatten().copied(), 0.5)?;
        let bands = rows.iter().flatten().map(|gain| (gain / usual - 1.0).abs());
        let has_bands = quantile(bands, 0.5)? >= MIN_BAND_SHARE;
        if !has_bands && !are_expected {
            return Some((Self::EVEN, false));
        }
        let knots = std::array::from_fn(|knot| {
            let at = (knot * rows.len()) as f32 / (KNOTS - 1) as f32;
            let known =
                rows.iter().enumerate().filter_map(|(y, gain)| Some((y as f32 - at, (*gain)?)));
            let weighted = known.map(|(apart, gain)| ((1.0 + apart * apart).powi(-3), gain));
            let (sum, weights) = weighted
                .fold((0.0, 0.0), |all, (weight, gain)| (all.0 + weight * gain, all.1 + weight));
            sum / weights / usual
        });
        Some((Self(knots), has_bands))
    }

    /// The gain of row `y` in a pyramid level of this `height`.
    pub(super) fn at(&self, y: usize, height: usize) -> f32 {
        let [above, own, below] = [-BLUR_ROWS, 0.0, BLUR_ROWS].map(|offset| {
            let at = ((y as f32 + offset) * ((KNOTS - 1) as f32 / height as f32))
                .clamp(0.0, (KNOTS - 1) as f32);
            let knot = (at as usize).min(KNOTS - 2);
            self.0[knot] + (at - knot as f32) * (self.0[knot + 1] - self.0[knot])
        });
        0.5 * own + 0.25 * (above + below)
    }
}

/// The intensity of `to` over that of sixteen texels from `at`, and whether both show one surface.
#[inline(always)]
fn compare<S: Simd>(
    own: Texels<S>,
    at: [usize; 2],
    camera: &Pinhole,
    to: &[Texel],
    to_from_from: &Rigid,
) -> (Floats<S>, Flags<S>) {
    let point = Points::of_row(camera, at, own.depth_m).transformed(to_from_from);
    let (_, is_inside) = point.nearest_pixels(camera, 1);
    let [u, v] = point.projected(camera);
    let (u, v) = (zero_unless(is_inside, u), zero_unless(is_inside, v));
    let (right, down) = (u - to_float(truncate(u)), v - to_float(truncate(v)));
    let first = truncate(v) * camera.width + truncate(u);
    let ([a, b], [c, d]) =
        (Texels::gather_pairs(to, first), Texels::gather_pairs(to, first + camera.width));
    let top = a.intensity + right * (b.intensity - a.intensity);
    let other = top + down * (c.intensity + right * (d.intensity - c.intensity) - top);
    let is_right = right.simd_ge(0.5);
    let depth_m = down
        .simd_ge(0.5)
        .select(is_right.select(d.depth_m, c.depth_m), is_right.select(b.depth_m, a.depth_m));
    let is_usable = is_inside
        & (depth_m - point.z).abs().simd_lt(own.depth_m * SURFACE_SHARE)
        & other.min(own.intensity).simd_ge(USABLE_LEVELS.start)
        & other.max(own.intensity).simd_lt(USABLE_LEVELS.end);
    (other / own.intensity, is_usable)
}
