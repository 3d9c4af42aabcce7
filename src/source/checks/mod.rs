//! Checks a recording's calibration against its images, and says in plain words what does not fit.

mod registration;

use super::calibration::{CalibrationOverride, Sizes, Unknown};
use super::recorded::Recorded;
use super::units::implausible_depth;
use crate::geometry::{Calibration, Intrinsics, Size};
use registration::EdgeSamples;

/// How many frames are compared with the calibration.
const SAMPLED_FRAMES: usize = 8;
/// How far the principal point may be from the image's centre, as a fraction of the side. Real
/// lenses stay within 0.1, and halving an image without scaling its intrinsics gives 0.5.
const MAX_OFF_CENTRE: f64 = 0.15;

/// Adds warnings to `recorded`. With a camera model, it also finds whether depth is aligned.
pub(super) fn examine(recorded: &mut Recorded, overrides: &CalibrationOverride, unknown: &Unknown) {
    if recorded.is_calibrated_by_device && *overrides == overrides.range_alone() {
        return;
    }
    let is_known = unknown.lenses.is_none() && unknown.units.is_none();
    let has_both = recorded.info.has_colour && recorded.info.baseline_m.is_none();
    let can_compare = is_known && has_both && !recorded.is_calibrated_by_device;
    let samples = recorded.samples(if can_compare { SAMPLED_FRAMES } else { 1 });
    let info = &mut recorded.info;
    if let (None, Some(first)) = (&unknown.units, samples.first()) {
        let units = info.calibration.depth_units_per_metre;
        info.warnings.extend(implausible_depth(first.depth(), units, overrides.max_depth_m));
    }
    if unknown.lenses.is_none() {
        info.warnings.extend(off_centre_warnings(&info.calibration, info.size));
    }
    if !can_compare {
        return;
    }
    let edges = EdgeSamples::of(&samples);
    if overrides.camera.is_some() && info.calibration.depth.is_some() {
        let sizes = Sizes { colour: info.size, depth: info.calibration.depth_size(info.size) };
        let depth = sizes.scaled_depth_camera(&info.calibration.colour, &mut Vec::new());
        let aligned = Calibration { depth, ..info.calibration };
        let can_be_aligned = sizes.are_equal() || depth.is_some();
        if can_be_aligned && edges.clearly_prefer(&aligned, &info.calibration) {
            info.calibration = aligned;
            info.amend_lens_origin(", with depth aligned to colour, as the images show");
        }
    }
    if let Some(scale) = edges.mismatched_scale(&info.calibration) {
        info.warnings.push(format!(
            "depth does not line up with colour: its outlines fit only when scaled by {scale:.2}, so \
             poses and clouds will be wrong. If depth was saved without aligning it, align it when \
             recording, or pass `CalibrationOverride::camera`, or give a [depth] table in \
             calibration.toml"
        ));
    }
}

pub(crate) fn off_centre_warnings(
    calibration: &Calibration,
    size: Size,
) -> impl Iterator<Item = String> + use<> {
    let depth = calibration.depth.map(|depth| (depth.intrinsics, calibration.depth_size(size)));
    [(calibration.colour, size)].into_iter().chain(depth).filter_map(|(lens, size)| {
        let Intrinsics { cx, cy, .. } = lens;
        let is_off = |at: f64, side: usize| (at / side as f64 - 0.5).abs() > MAX_OFF_CENTRE;
        (is_off(cx, size.width) || is_off(cy, size.height)).then(|| {
            format!(
                "the principal point ({cx}, {cy}) is far from the centre of the {size} images; \
                 unless they were cropped, the intrinsics are those of another image size"
            )
        })
    })
}
