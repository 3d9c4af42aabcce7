//! The depth scale: chooses one for floats, and checks that a unit is plausible.

use super::calibration::{CalibrationOverride, Units};
use crate::image::{Image, StoredDepth, quantise_depth};
use std::convert::Infallible;

/// Stereo depth has no scale of its own, so it is stored in millimetres, which reach 65 m.
pub(super) const STEREO_UNITS_PER_METRE: f64 = 1000.0;

/// Floats are quantised to the first of these scales that reaches far enough in 16 bits. The first
/// resolves 0.2 mm, and reaches 13 m.
const FLOAT_UNITS_PER_METRE: [f64; 6] = [5000.0, 1000.0, 200.0, 50.0, 10.0, 1.0];

/// From a D405's minimum range to beyond the useful range of any RGB-D camera.
const PLAUSIBLE_MEDIAN_M: std::ops::RangeInclusive<f64> = 0.07..=8.0;

/// Multiplies `depth` by `gain`, to change its scale. A value that does not fit becomes missing.
pub fn rescale_depth(depth: &Image<u16>, gain: f64) -> Image<u16> {
    StoredDepth::Steps(depth.map(|&raw| if raw == u16::MAX { 0 } else { raw })).quantised(gain)
}

/// A depth in metres as a raw value. One that is not finite, or does not fit, becomes missing.
#[inline]
pub fn raw_depth(depth_m: f64, units_per_metre: f64) -> u16 {
    quantise_depth(depth_m * units_per_metre)
}

/// The values of `depth` that are not missing.
pub fn measured_depths(depth: &Image<u16>) -> impl Iterator<Item = u16> {
    depth.pixels().iter().copied().filter(|raw| (1..u16::MAX).contains(raw))
}

/// The scale in which float depth is delivered, and the gain from the stored values to it.
///
/// An overriding scale is that of the stored values, which are otherwise metres. An overriding
/// calibration has the scale to deliver.
pub(super) fn float_units(stored_median: f64, overrides: &CalibrationOverride) -> (Units, f64) {
    let of_stored = CalibrationOverride { calibration: None, camera: None, ..*overrides };
    let metres = |_: &mut _| Ok((1.0, "the rule that floats are metres".into()));
    let Ok((stored, origin)) = of_stored.units::<Infallible>(metres, &mut Vec::new());
    let reach_m = overrides.max_depth_m.unwrap_or(0.0).max(2.0 * stored_median / stored);
    let reaches = |units: &f64| units * reach_m < f64::from(u16::MAX);
    let delivered = match overrides.calibration {
        Some(calibration) => calibration.depth_units_per_metre,
        None => FLOAT_UNITS_PER_METRE.into_iter().find(reaches).unwrap_or(1.0),
    };
    // An impossible scale is passed on, so that the calibration's validation refuses it.
    ((if stored > 0.0 { delivered } else { stored }, origin), delivered / stored)
}

/// A warning, if the median of `depth` suggests that the unit is wrong. A caller that uses depths
/// up to `max_depth_m` expects those.
pub(super) fn implausible_depth(
    depth: &Image<u16>,
    units_per_metre: f64,
    max_depth_m: Option<f64>,
) -> Option<String> {
    let mut valid: Vec<u16> = measured_depths(depth).collect();
    let middle = valid.len().checked_sub(1)? / 2;
    let median_m = f64::from(*valid.select_nth_unstable(middle).1) / units_per_metre;
    let (nearest_m, furthest_m) = PLAUSIBLE_MEDIAN_M.into_inner();
    let otherwise = match median_m {
        _ if median_m < nearest_m => "",
        _ if median_m <= furthest_m.max(max_depth_m.unwrap_or(0.0)) => return None,
        _ => "; if it is right, the scene is beyond the range in use, so raise `depth.max_m`",
    };
    Some(format!(
        "the first frame's median depth is {median_m:.3} m; if that is wrong, the unit is, so pass \
         `CalibrationOverride::depth_units_per_metre` (1000 for millimetres, 4000 for an L515, \
         5000 for TUM, 10000 for a D405){otherwise}"
    ))
}
