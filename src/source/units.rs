//! The depth scale: quantises and rescales 16-bit depth, and checks that its unit is plausible.

use crate::image::Image;

/// Stereo depth has no scale of its own, so it is stored in millimetres, which reach 65 m.
pub(super) const STEREO_UNITS_PER_METRE: f64 = 1000.0;

/// From a D405's minimum range to beyond the useful range of any RGB-D camera.
const PLAUSIBLE_MEDIAN_M: std::ops::RangeInclusive<f64> = 0.07..=8.0;

/// Rounds to 16 bits. A value that does not fit becomes 0 (missing), since clamping or wrapping
/// would invent a surface.
pub(super) fn quantise_depth(value: f64) -> u16 {
    if (0.0..65534.5).contains(&value) { (value + 0.5) as u16 } else { 0 }
}

/// Multiplies `depth` by `gain`, to change its scale. A value that does not fit becomes missing.
pub fn rescale_depth(depth: &Image<u16>, gain: f64) -> Image<u16> {
    depth.map(|&raw| if raw == u16::MAX { 0 } else { quantise_depth(f64::from(raw) * gain) })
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
             if that is wrong, pass `CalibrationOverride::depth_units_per_metre` (1000 for \
             millimetres, 4000 for an L515, 5000 for TUM, 10000 for a D405)"
        )
    })
}
