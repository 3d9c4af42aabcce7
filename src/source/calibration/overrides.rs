//! What the user says of the camera, and how that ranks against what any source says.
//!
//! Flags win over the configuration, and that over the source. Each `own` is the source's answer
//! with its origin in words; its failure matters only if nothing overrides it.

use super::sizes::Sizes;
use crate::geometry::{Calibration, DepthCamera, Intrinsics, Pose, Size};
use crate::source::SourceError;

const CONFIGURATION: &str = "the configuration";
const REMEDY: &str = "to use that, remove the [calibration] tables from the configuration";

/// Files round lenses and poses, and ROS has one name for the three Brown-Conrady models.
const SAME_PX: f64 = 0.25;
const SAME_M_OR_RAD: f64 = 1e-5;

/// Depth units in a metre, and their origin.
pub(in crate::source) type Units = (f64, String);
/// A calibration whose depth unit means nothing yet, and its origin.
pub(in crate::source) type Lenses = (Calibration, String);

/// What the user says of the camera. It wins over what the recording says.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[non_exhaustive]
pub struct CalibrationOverride {
    /// The colour camera as a pinhole. It clears distortion and any separate depth camera.
    pub intrinsics: Option<Intrinsics>,
    /// The depth scale: 1000 for millimetres.
    pub depth_units_per_metre: Option<f64>,
    /// A whole calibration from a configuration file. The two above win over it.
    pub calibration: Option<Calibration>,
}

impl CalibrationOverride {
    /// Nothing is overridden.
    pub const NONE: Self =
        Self { intrinsics: None, depth_units_per_metre: None, calibration: None };

    /// The same, with this lens.
    pub const fn with_intrinsics(self, intrinsics: Option<Intrinsics>) -> Self {
        Self { intrinsics, ..self }
    }

    /// The same, with this unit of depth.
    pub const fn with_depth_units_per_metre(self, depth_units_per_metre: Option<f64>) -> Self {
        Self { depth_units_per_metre, ..self }
    }

    /// The same, with this whole calibration.
    pub const fn with_calibration(self, calibration: Option<Calibration>) -> Self {
        Self { calibration, ..self }
    }

    /// The calibration of images that carry none, if both the lens and the unit of depth are given.
    pub fn alone(&self, size: Size) -> Option<Calibration> {
        let sizes = Sizes { colour: size, depth: size };
        let lenses = self.lenses(sizes, |_| Err(()), &mut Vec::new()).ok()?;
        Some(join(lenses, self.units(|_| Err(()), &mut Vec::new()).ok()?).0)
    }

    pub(in crate::source) fn units<E>(
        &self,
        own: impl FnOnce(&mut Vec<String>) -> Result<Units, E>,
        warnings: &mut Vec<String>,
    ) -> Result<Units, E> {
        let configured = match (self.depth_units_per_metre, self.calibration) {
            (Some(units), _) => {
                return Ok((units, "`CalibrationOverride::depth_units_per_metre`".into()));
            }
            (None, Some(whole)) => whole.depth_units_per_metre,
            (None, None) => return own(warnings),
        };
        // A run's config.toml holds its camera, which is easily carried to another recording.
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

    pub(in crate::source) fn lenses<E>(
        &self,
        sizes: Sizes,
        own: impl FnOnce(&mut Vec<String>) -> Result<Lenses, E>,
        warnings: &mut Vec<String>,
    ) -> Result<Lenses, E> {
        let (chosen, origin) = match (self.intrinsics, self.calibration) {
            (Some(Intrinsics { fx, fy, cx, cy, .. }), _) => (
                Calibration::registered(Intrinsics::pinhole(fx, fy, cx, cy), 0.0),
                "`CalibrationOverride::intrinsics`",
            ),
            (None, Some(whole)) => (whole, CONFIGURATION),
            (None, None) => return own(warnings),
        };
        let Ok((own, from)) = own(&mut Vec::new()) else { return Ok((chosen, origin.into())) };
        // Depth that differs only in size may still show the colour camera's view.
        let is_apart = own.depth.is_some_and(|depth| {
            sizes.colour == sizes.depth || !same_place(&depth, &Pose::identity())
        });
        if self.intrinsics.is_none() && !same_lenses(&chosen, &own) {
            warnings.push(format!(
                "the calibration from {origin} differs from the source's own ({from}); {REMEDY}"
            ));
        } else if is_apart && chosen.depth.is_none() {
            warnings.push(format!(
                "{origin} takes depth for aligned to colour, but the source says that it is not; \
                 leave that out to have depth aligned"
            ));
        }
        Ok((chosen, origin.into()))
    }
}

const SECOND_ORIGIN: &str = "; depth scale from ";

impl crate::source::SourceInfo {
    /// Where the lenses came from, and where the depth scale did.
    pub fn origins(&self) -> (&str, &str) {
        let origin = &self.calibration_origin;
        origin.split_once(SECOND_ORIGIN).unwrap_or((origin, origin))
    }
}

/// The whole calibration, and where its parts came from.
pub(in crate::source) fn join(
    (lenses, origin): Lenses,
    (units, units_origin): Units,
) -> (Calibration, String) {
    let same = origin == units_origin;
    let origin = if same { origin } else { format!("{origin}{SECOND_ORIGIN}{units_origin}") };
    (Calibration { depth_units_per_metre: units, ..lenses }, origin)
}

fn same_place(depth: &DepthCamera, colour_from_depth: &Pose) -> bool {
    let gap = depth.colour_from_depth().inv_mul(colour_from_depth);
    gap.translation.vector.norm().max(gap.rotation.angle()) < SAME_M_OR_RAD
}

fn same_lenses(a: &Calibration, b: &Calibration) -> bool {
    let same = |a: &Intrinsics, b: &Intrinsics| {
        [[0.0, 0.0], [0.5, 0.4], [-0.5, 0.4]].into_iter().all(|ray| {
            let ([u, v], [x, y]) = (a.project(ray), b.project(ray));
            (u - x).hypot(v - y) < SAME_PX
        })
    };
    let [a_depth, b_depth] = [a, b]
        .map(|whole| whole.depth.unwrap_or(DepthCamera::new(whole.colour, &Pose::identity())));
    same(&a.colour, &b.colour)
        && same(&a_depth.intrinsics, &b_depth.intrinsics)
        && same_place(&a_depth, &b_depth.colour_from_depth())
}

/// The parts of a calibration that neither the user nor the recording gives, each with the error
/// that asks for it. The recording's calibration holds a stand-in for each.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Unknown {
    /// The lenses, or the place of the depth camera.
    pub lenses: Option<SourceError>,
    /// The unit of depth.
    pub units: Option<SourceError>,
}

impl Unknown {
    pub(in crate::source) fn stand_in_lenses(&mut self, why: SourceError, sizes: Sizes) -> Lenses {
        self.lenses = Some(why);
        let [colour, depth] = [sizes.colour, sizes.depth].map(|size| {
            let [width, height] = [size.width, size.height].map(|side| side as f64);
            Intrinsics::pinhole(width, width, width / 2.0, height / 2.0)
        });
        let depth = Some(DepthCamera::new(depth, &Pose::identity()).with_size(sizes.depth));
        (Calibration { depth_units_per_metre: 0.0, colour, depth }, "nowhere".into())
    }

    pub(in crate::source) fn stand_in_units(&mut self, why: SourceError) -> Units {
        self.units = Some(why);
        (1000.0, "nowhere".into())
    }
}
