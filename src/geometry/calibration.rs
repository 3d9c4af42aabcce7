//! The calibration of an RGB-D camera: intrinsics, depth scale and depth-to-colour extrinsics.

use super::{Intrinsics, Pose, Size};
use serde::{Deserialize, Serialize};

/// A depth camera whose images are not registered to the colour camera.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct DepthCamera {
    /// The translation of `colour_from_depth`.
    pub translation_m: [f64; 3],
    /// The rotation of `colour_from_depth`, as axis times angle.
    pub rotation_rad: [f64; 3],
    /// The size of the depth images. `None` means the size of the colour images.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<Size>,
    /// The depth camera's lens.
    pub intrinsics: Intrinsics,
}

impl DepthCamera {
    /// A depth camera with these intrinsics and extrinsics.
    pub fn new(intrinsics: Intrinsics, colour_from_depth: &Pose) -> Self {
        Self {
            translation_m: colour_from_depth.translation.vector.into(),
            rotation_rad: colour_from_depth.rotation.scaled_axis().into(),
            size: None,
            intrinsics,
        }
    }

    /// The same camera, with depth images of `size`.
    pub const fn with_size(self, size: Size) -> Self {
        Self { size: Some(size), ..self }
    }

    /// The extrinsics: the transform from the depth camera's frame to the colour camera's.
    pub fn colour_from_depth(&self) -> Pose {
        Pose::new(self.translation_m.into(), self.rotation_rad.into())
    }
}

/// A camera's timing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Timing {
    /// The rolling shutter's readout time, from the top row to the bottom one. It is 0 for a global
    /// shutter.
    pub readout_s: f64,
    /// How much later depth is taken than its stamp says, on colour's clock.
    pub depth_delay_s: f64,
}

/// The nodes of the grid of depth bias. Calibration files and maps hold such grids.
pub(crate) const BIAS_COLUMNS: usize = 7;
pub(crate) const BIAS_ROWS: usize = 5;
/// The largest readout time or depth delay, in either direction.
pub(crate) const MAX_TIMING_S: f64 = 0.1;
/// The largest bias of inverse depth, in either direction.
pub(super) const MAX_BIAS_PER_M: f64 = 1.0;

/// All that is needed to turn an RGB-D image into coloured points.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Calibration {
    /// Steps of the raw depth value in one metre.
    pub depth_units_per_metre: f64,
    /// What the sensor adds to inverse depth, in 1/m, if that is known. The values are the nodes of
    /// a grid from corner to corner of the colour image, by rows from the top.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub depth_bias_per_m: Option<[[f64; BIAS_COLUMNS]; BIAS_ROWS]>,
    /// The colour camera's lens. Poses are those of this camera.
    pub colour: Intrinsics,
    /// Absent when depth is already registered to colour.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub depth: Option<DepthCamera>,
    /// The readout time and the depth's delay, if they are known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timing: Option<Timing>,
}

/// Why a calibration is invalid.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum CalibrationError {
    /// A focal length is not positive, or a value is not finite.
    #[error(
        "the intrinsics {} are unusable: give fx,fy,cx,cy in pixels, all finite, \
         with focal lengths of a pixel or more", brief(&[.0.fx, .0.fy, .0.cx, .0.cy])
    )]
    Lens(Intrinsics),
    /// The depth scale is not positive.
    #[error(
        "the depth scale {} is unusable: give units per metre, such as 1000 for millimetres",
        brief(&[*.0])
    )]
    DepthScale(f64),
    /// The depth camera's extrinsics are not finite.
    #[error("the depth camera's translation and rotation must be finite")]
    Extrinsics,
    /// The principal point is outside the image, so the intrinsics are for another size.
    #[error(
        "the principal point ({}, {}) lies outside the {size} image: \
         give intrinsics for this image size", brief(&[*cx]), brief(&[*cy])
    )]
    #[non_exhaustive]
    PrincipalPoint {
        /// The column of the principal point.
        cx: f64,
        /// The row of the principal point.
        cy: f64,
        /// The size of the images.
        size: Size,
    },
    /// A distortion coefficient is not finite, or is absurdly large.
    #[error(
        "the distortion {} is unusable: give finite coefficients, or zeros for none",
        brief(.0)
    )]
    Distortion(Vec<f64>),
    /// The readout time or the depth's delay is not finite, or is absurdly large.
    #[error("`timing` is unusable: give seconds, each within {MAX_TIMING_S} of zero")]
    Timing,
    /// A value of the depth bias is not finite, or is absurdly large.
    #[error(
        "`depth_bias_per_m` is unusable: give offsets of inverse depth, each within \
         {MAX_BIAS_PER_M} of zero"
    )]
    DepthBias,
}

/// The values between commas, with an exponent where their digits would run on.
fn brief(values: &[f64]) -> String {
    let text = |value: &f64| {
        let is_plain = *value == 0.0 || (1e-5..1e9).contains(&value.abs());
        if is_plain { value.to_string() } else { format!("{value:.2e}") }
    };
    values.iter().map(text).collect::<Vec<_>>().join(",")
}

impl Calibration {
    /// A camera whose depth is registered to its colour.
    pub const fn registered(colour: Intrinsics, depth_units_per_metre: f64) -> Self {
        Self { depth_units_per_metre, depth_bias_per_m: None, colour, depth: None, timing: None }
    }

    /// The size of the depth images that go with colour images of `colour_size`.
    pub fn depth_size(&self, colour_size: Size) -> Size {
        self.depth.and_then(|depth| depth.size).unwrap_or(colour_size)
    }

    /// Checks that the calibration is plausible for colour images of `size`.
    pub fn validate(&self, size: Size) -> Result<(), CalibrationError> {
        validate_lens(&self.colour)?;
        if !(1.0..=1e7).contains(&self.depth_units_per_metre) {
            return Err(CalibrationError::DepthScale(self.depth_units_per_metre));
        }
        if let Some(depth) = &self.depth {
            validate_lens(&depth.intrinsics)?;
            if !depth.translation_m.iter().chain(&depth.rotation_rad).all(|v| v.is_finite()) {
                return Err(CalibrationError::Extrinsics);
            }
        }
        let mut times_s = self.timing.iter().flat_map(|own| [own.readout_s, own.depth_delay_s]);
        if !times_s.all(|time_s| time_s.abs() <= MAX_TIMING_S) {
            return Err(CalibrationError::Timing);
        }
        let mut biases = self.depth_bias_per_m.iter().flatten().flatten();
        if !biases.all(|bias| bias.abs() <= MAX_BIAS_PER_M) {
            return Err(CalibrationError::DepthBias);
        }
        let Intrinsics { cx, cy, .. } = self.colour;
        if cx < 0.0 || cy < 0.0 || cx > size.width as f64 || cy > size.height as f64 {
            return Err(CalibrationError::PrincipalPoint { cx, cy, size });
        }
        Ok(())
    }
}

fn validate_lens(lens: &Intrinsics) -> Result<(), CalibrationError> {
    let has_focal_lengths = [lens.fx, lens.fy].iter().all(|f| (1.0..=1e6).contains(f));
    let is_bounded = |values: &[f64]| values.iter().all(|value| value.abs() < 1e6);
    if !has_focal_lengths || !is_bounded(&[lens.cx, lens.cy]) {
        return Err(CalibrationError::Lens(*lens));
    }
    let mut coefficients = lens.distortion.to_vec();
    if lens.denominator != [0.0; 3] {
        coefficients.extend(lens.denominator);
    }
    if is_bounded(&coefficients) { Ok(()) } else { Err(CalibrationError::Distortion(coefficients)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LENS: Intrinsics = Intrinsics::pinhole(517.3, 516.5, 318.6, 255.3);

    #[test]
    fn impossible_calibrations_are_refused() {
        let size = Size::new(640, 480);
        let check = |lens, scale| Calibration::registered(lens, scale).validate(size);
        assert_eq!(check(LENS, 5000.0), Ok(()));
        assert_eq!(check(LENS, 0.001), Err(CalibrationError::DepthScale(0.001)));
        for fx in [0.0, -500.0, f64::NAN] {
            let error = check(Intrinsics { fx, ..LENS }, 1000.0);
            assert!(matches!(error, Err(CalibrationError::Lens(_))));
        }
        let error = check(Intrinsics { cx: 960.0, ..LENS }, 1000.0);
        assert!(matches!(error, Err(CalibrationError::PrincipalPoint { .. })));
    }

    #[test]
    fn a_refusal_names_the_field_at_fault_in_a_few_digits() {
        let refusal = |lens| {
            let error = Calibration::registered(lens, 1000.0).validate(Size::new(640, 480));
            error.unwrap_err().to_string()
        };
        let distorted = refusal(LENS.with_distortion([0.1, f64::NAN, 0.0, 0.0, 0.0]));
        assert!(distorted.starts_with("the distortion 0.1,NaN,0,0,0 is"), "{distorted}");
        let denormal = refusal(Intrinsics { fx: 1e-320, cy: 1e300, ..LENS });
        assert!(
            denormal.starts_with("the intrinsics 1.00e-320,516.5,318.6,1.00e300"),
            "{denormal}"
        );
    }
}
