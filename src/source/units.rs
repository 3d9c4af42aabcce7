//! Depth in 16-bit steps of some unit.

use crate::image::Image;

/// Depth from a pair has no unit of its own. Millimetres reach 65 m.
pub(super) const STEREO_UNITS_PER_METRE: f64 = 1000.0;

/// From the nearest that a D405 sees to beyond where any RGB-D camera is of use.
const PLAUSIBLE_MEDIAN_M: std::ops::RangeInclusive<f64> = 0.07..=8.0;

/// The nearest step. What does not fit is missing: clamping or wrapping would invent a surface.
pub(super) fn steps(value: f64) -> u16 {
    if (0.0..65534.5).contains(&value) { (value + 0.5) as u16 } else { 0 }
}

/// `depth` in a unit of which a metre has `gain` times as many. What does not fit becomes missing.
pub fn rescale_depth(depth: &Image<u16>, gain: f64) -> Image<u16> {
    depth.map(|&raw| if raw == u16::MAX { 0 } else { steps(f64::from(raw) * gain) })
}

/// The values of `depth` that are not missing.
pub fn measured_depths(depth: &Image<u16>) -> impl Iterator<Item = u16> {
    depth.pixels().iter().copied().filter(|raw| (1..u16::MAX).contains(raw))
}

/// A warning, if the median of `depth` suggests that the unit is wrong.
pub(super) fn implausible_depth(depth: &Image<u16>, units_per_metre: f64) -> Option<String> {
    let mut valid: Vec<u16> = measured_depths(depth).collect();
    let middle = valid.len().checked_sub(1)? / 2;
    let median_m = f64::from(*valid.select_nth_unstable(middle).1) / units_per_metre;
    (!PLAUSIBLE_MEDIAN_M.contains(&median_m)).then(|| {
        format!(
            "the first frame's median depth is {median_m:.3} m at {units_per_metre} units a metre; \
             if the scene was not so, pass `CalibrationOverride::depth_units_per_metre` (1000 for millimetres, 4000 for an L515, \
             5000 for TUM, 10000 for a D405)"
        )
    })
}
