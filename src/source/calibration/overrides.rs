//! The calibration that the caller gives, and its precedence over a source's own.

use super::models::CameraModel;
use super::parts::{ASSUMED_UNITS, Lenses, Units, join};
use super::sizes::Sizes;
use crate::geometry::{Calibration, DepthCamera, Intrinsics, Pose, Size};

const INTRINSICS_ORIGIN: &str = "`CalibrationOverride::intrinsics`";
const DEPTH_SCALE_ORIGIN: &str = "`CalibrationOverride::depth_units_per_metre`";
const CONFIGURATION: &str = "the configuration";
const REMEDY: &str = "to use that, remove the [calibration] tables from the configuration";

// Two calibrations count as equal within these. They allow for files that round their numbers, and
// for ROS, which has one name for the three Brown-Conrady models.
const PROJECTION_TOLERANCE_PX: f64 = 0.25;
const EXTRINSICS_TOLERANCE_M_OR_RAD: f64 = 1e-5;

/// Calibration values that take precedence over those of the recording or the camera.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[non_exhaustive]
pub struct CalibrationOverride {
    /// The colour camera as a pinhole. It clears distortion and any separate depth camera.
    pub intrinsics: Option<Intrinsics>,
    /// The depth scale: 1000 for millimetres.
    pub depth_units_per_metre: Option<f64>,
    /// A whole calibration, as from a configuration file. The two fields above take precedence.
    pub calibration: Option<Calibration>,
    /// A model whose nominal lenses take precedence over all but `intrinsics`. Its depth scale
    /// serves where none is stated. Whether depth is aligned is found from a recording's images.
    pub camera: Option<CameraModel>,
    /// The furthest depth that the caller uses. Float depth gets a scale that reaches it.
    pub max_depth_m: Option<f64>,
}

impl CalibrationOverride {
    /// Overrides nothing.
    pub const NONE: Self = Self {
        intrinsics: None,
        depth_units_per_metre: None,
        calibration: None,
        camera: None,
        max_depth_m: None,
    };

    /// Sets [`Self::intrinsics`].
    pub const fn with_intrinsics(self, intrinsics: Option<Intrinsics>) -> Self {
        Self { intrinsics, ..self }
    }

    /// Sets [`Self::depth_units_per_metre`].
    pub const fn with_depth_units_per_metre(self, depth_units_per_metre: Option<f64>) -> Self {
        Self { depth_units_per_metre, ..self }
    }

    /// Sets [`Self::calibration`].
    pub const fn with_calibration(self, calibration: Option<Calibration>) -> Self {
        Self { calibration, ..self }
    }

    /// Sets [`Self::camera`].
    pub const fn with_camera(self, camera: Option<CameraModel>) -> Self {
        Self { camera, ..self }
    }

    /// Sets [`Self::max_depth_m`].
    pub const fn with_max_depth_m(self, max_depth_m: Option<f64>) -> Self {
        Self { max_depth_m, ..self }
    }

    /// The same range of depth, and no calibration.
    pub(in crate::source) fn range_alone(&self) -> Self {
        Self::NONE.with_max_depth_m(self.max_depth_m)
    }

    /// The calibration for images that have none, if both lenses and a depth scale are given.
    pub fn alone(&self, size: Size) -> Option<Calibration> {
        let sizes = Sizes { colour: size, depth: size };
        let lenses = self.lenses(sizes, |_| Err(()), &mut Vec::new()).ok()?;
        let units = self.units(|_| Err(()), &mut Vec::new()).ok()?;
        Some(join(lenses, units).0)
    }

    /// Chooses the depth scale. `own` reads the source's, and may fail if it is overridden.
    pub(in crate::source) fn units<E>(
        &self,
        own: impl FnOnce(&mut Vec<String>) -> Result<Units, E>,
        warnings: &mut Vec<String>,
    ) -> Result<Units, E> {
        let configured = match (self.depth_units_per_metre, self.calibration) {
            (Some(units), _) => return Ok((units, DEPTH_SCALE_ORIGIN.into())),
            (None, Some(calibration)) => calibration.depth_units_per_metre,
            (None, None) => {
                let Some(model) = self.camera else { return own(warnings) };
                let stated = own(&mut Vec::new()).ok().filter(|(_, from)| from != ASSUMED_UNITS);
                return Ok(stated.unwrap_or((model.depth_units_per_metre(), model_origin(model))));
            }
        };
        // A run's config.toml holds its calibration, and is easily reused for another camera.
        if let Ok((units, origin)) = own(&mut Vec::new())
            && (configured / units - 1.0).abs() > 1e-6
        {
            warnings.push(format!(
                "the depth scale {configured} from {CONFIGURATION} differs from the source's own \
                 ({units}, from {origin}); {REMEDY}"
            ));
        }
        Ok((configured, CONFIGURATION.into()))
    }

    /// Chooses the lenses. `own` reads the source's, and may fail if they are overridden.
    pub(in crate::source) fn lenses<E>(
        &self,
        sizes: Sizes,
        own: impl FnOnce(&mut Vec<String>) -> Result<Lenses, E>,
        warnings: &mut Vec<String>,
    ) -> Result<Lenses, E> {
        if let Some(model) = self.camera {
            let nominal = model.calibration(sizes);
            if let (None, Ok((_, stated))) = (self.intrinsics, own(&mut Vec::new())) {
                warnings.push(format!(
                    "a model's nominal lenses replace those from {stated}, which are likely to be \
                     more exact; leave `CalibrationOverride::camera` out to use them"
                ));
            }
            let Some(colour) = self.intrinsics else { return Ok((nominal, model_origin(model))) };
            let origin = format!("{INTRINSICS_ORIGIN}, with depth from {}", model_origin(model));
            return Ok((Calibration { colour, ..nominal }, origin));
        }
        let (chosen, origin) = match (self.intrinsics, self.calibration) {
            (Some(Intrinsics { fx, fy, cx, cy, .. }), _) => {
                let pinhole = Intrinsics::pinhole(fx, fy, cx, cy);
                (Calibration::registered(pinhole, 0.0), INTRINSICS_ORIGIN)
            }
            (None, Some(calibration)) => (calibration, CONFIGURATION),
            (None, None) => return own(warnings),
        };
        let Ok((own, own_origin)) = own(&mut Vec::new()) else {
            return Ok((chosen, origin.into()));
        };
        // Depth that differs only in resolution may still be registered to colour.
        let is_unregistered = own
            .depth
            .is_some_and(|depth| sizes.are_equal() || !same_extrinsics(&depth, &Pose::identity()));
        if self.intrinsics.is_none() && !same_lenses(&chosen, &own) {
            warnings.push(format!(
                "the calibration from {origin} differs from the source's own ({own_origin}); \
                 {REMEDY}"
            ));
        } else if is_unregistered && chosen.depth.is_none() {
            warnings.push(format!(
                "{origin} takes depth for aligned to colour, but the source says that it is not; \
                 leave that out to have depth aligned"
            ));
        }
        Ok((chosen, origin.into()))
    }
}

fn model_origin(model: CameraModel) -> String {
    format!("the nominal values of the {}", model.title())
}

fn same_extrinsics(depth: &DepthCamera, colour_from_depth: &Pose) -> bool {
    let error = depth.colour_from_depth().inv_mul(colour_from_depth);
    error.translation.vector.norm().max(error.rotation.angle()) < EXTRINSICS_TOLERANCE_M_OR_RAD
}

/// Compares the projections of three rays, so that distortion models need not have the same name.
fn same_intrinsics(a: &Intrinsics, b: &Intrinsics) -> bool {
    [[0.0, 0.0], [0.5, 0.4], [-0.5, 0.4]].into_iter().all(|ray| {
        let [a_u, a_v] = a.project(ray);
        let [b_u, b_v] = b.project(ray);
        (a_u - b_u).hypot(a_v - b_v) < PROJECTION_TOLERANCE_PX
    })
}

fn same_lenses(a: &Calibration, b: &Calibration) -> bool {
    let [a_depth, b_depth] =
        [a, b].map(|each| each.depth.unwrap_or(DepthCamera::new(each.colour, &Pose::identity())));
    same_intrinsics(&a.colour, &b.colour)
        && same_intrinsics(&a_depth.intrinsics, &b_depth.intrinsics)
        && same_extrinsics(&a_depth, &b_depth.colour_from_depth())
}
