//! The change of brightness from row to row between two frames.
//!
//! Under lamps that flicker, a rolling shutter draws bright and dark bands that differ in each frame.
//! Scene flow takes brightness to be constant but for one gain, so these are evened out first.

use crate::geometry::{Pinhole, Rigid};
use crate::util::quantile;
use crate::vision::frame::{SURFACE_SHARE, Texel};
use bytemuck::{Pod, Zeroable};

const KNOTS: usize = 64;
/// About this many pixels of a row are compared, and this many must show one surface in both frames.
const SAMPLES: usize = 20;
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
    /// pixels show the same. Where bands `are_expected`, more pixels are compared.
    pub fn measure(
        camera: &Pinhole,
        [from, to]: [&[Texel]; 2],
        to_from_from: &Rigid,
        are_expected: bool,
    ) -> Option<(Self, bool)> {
        let width = camera.size().width;
        let ratio = |x: usize, y: usize| {
            let own = &from[y * width + x];
            let point = to_from_from.apply(camera.unproject(x as f32, y as f32, own.depth_m));
            let [column, row] = camera.nearest_pixel(point, 1)?;
            let other = Texel::intensity_at(to, width, camera.project(point));
            let is_same =
                (to[row * width + column].depth_m - point.z).abs() < SURFACE_SHARE * own.depth_m;
            let is_usable =
                USABLE_LEVELS.contains(&other) && USABLE_LEVELS.contains(&own.intensity);
            (is_same && is_usable).then(|| other / own.intensity)
        };
        let step = if are_expected { 1 } else { width.div_ceil(SAMPLES) };
        let of_row = |y: usize| {
            let mut count = 0;
            let ratios = (y % step..width).step_by(step).filter_map(|x| ratio(x, y));
            quantile(ratios.inspect(|_| count += 1), 0.5).filter(|_| count >= MIN_SAMPLES)
        };
        let rows = Vec::from_iter((0..camera.size().height).map(of_row));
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
