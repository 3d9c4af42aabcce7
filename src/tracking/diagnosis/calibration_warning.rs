//! The warning that a run has had to correct its calibration by much.
//!
//! Each limit is beyond what a well-calibrated camera is off by, so a warning points at a wrong input.

use crate::geometry::{Part, SensorModel};

const FOCAL_SHARE: f64 = 0.025;
const DELAY_S: f64 = 0.03;
const BASELINE_M: f64 = 0.012;
const ROTATION_RAD: f64 = 0.025;
/// The bias is judged as a share of this depth, by its root mean square over the image.
const BIAS_DEPTH_M: f64 = 3.0;
const BIAS_SHARE: f64 = 0.06;

/// One text that names each large difference of `found` from `stated`, if there is any.
pub(in crate::tracking) fn warning(stated: &SensorModel, found: &SensorModel) -> Option<String> {
    let change = SensorModel(found.0 - stated.0);
    let size = |part| change.part(part).iter().map(|value| value * value).sum::<f64>().sqrt();
    let [colour, depth] = change.zooms().map(|zoom| zoom - 1.0);
    let delay_s = change.timing().depth_delay_s;
    let bias = BIAS_DEPTH_M * size(Part::DepthBias) / (Part::DepthBias.range().len() as f64).sqrt();
    let (baseline_m, rotation_rad) = (size(Part::Baseline), size(Part::Rotation));
    let findings = [
        (colour.abs() > FOCAL_SHARE)
            .then(|| format!("the focal length by {:+.1}%", 100.0 * colour)),
        (size(Part::DepthFocal) > FOCAL_SHARE)
            .then(|| format!("the depth camera's focal length by {:+.1}%", 100.0 * depth)),
        (delay_s.abs() > DELAY_S).then(|| format!("the time of depth by {:+.0} ms", 1e3 * delay_s)),
        (baseline_m > BASELINE_M)
            .then(|| format!("the depth camera's place by {:.0} mm", 1e3 * baseline_m)),
        (rotation_rad > ROTATION_RAD).then(|| {
            format!("the depth camera's rotation by {:.1} degrees", rotation_rad.to_degrees())
        }),
        (bias > BIAS_SHARE).then(|| format!("depth by {:.1}% at {BIAS_DEPTH_M} m", 100.0 * bias)),
    ];
    let large = Vec::from_iter(findings.into_iter().flatten());
    (!large.is_empty()).then(|| {
        format!(
            "the calibration does not fit the images, so the run corrected {}; check it, or use \
             the one that was found, which a run saves as calibration_found.toml",
            large.join(", ")
        )
    })
}
