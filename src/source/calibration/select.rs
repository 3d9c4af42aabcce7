//! Selects the calibration of a data set, and validates that of any recording.

use super::file::CalibrationFile;
use super::overrides::CalibrationOverride;
use super::parts::{Lenses, Units, Unknown, join};
use super::sizes::Sizes;
use crate::geometry::Calibration;
use crate::source::SourceError;
use std::path::Path;

/// What a data set states about its camera. An error matters only if that part is not overridden.
pub trait OwnCalibration {
    /// The path of its `calibration.toml`, which takes precedence over the two methods below.
    fn toml_path(&self) -> Option<&Path> {
        None
    }

    fn units(&self, warnings: &mut Vec<String>) -> Result<Units, SourceError>;

    fn lenses(
        &self,
        sizes: Sizes,
        depth_units_per_metre: f64,
        warnings: &mut Vec<String>,
    ) -> Result<Lenses, SourceError>;
}

/// The calibration for images of these `sizes`, and its origin. Errors name `depth_file`, in which
/// the size of depth was found.
pub fn select(
    own: &dyn OwnCalibration,
    depth_file: &Path,
    sizes: Sizes,
    overrides: &CalibrationOverride,
    unknown: &mut Unknown,
    warnings: &mut Vec<String>,
) -> Result<(Calibration, String), SourceError> {
    let from_toml = own.toml_path().map(|path| {
        CalibrationFile::read(path).map(|file| (file.calibration(), path.display().to_string()))
    });
    let own_units = |warnings: &mut Vec<String>| match from_toml.clone().transpose()? {
        Some((calibration, origin)) => Ok((calibration.depth_units_per_metre, origin)),
        None => own.units(warnings),
    };
    let units = overrides.units(own_units, warnings);
    let units = units.unwrap_or_else(|why| unknown.placeholder_units(why));
    let own_lenses = |warnings: &mut Vec<String>| match from_toml.transpose()? {
        Some(lenses) => Ok(lenses),
        None => own.lenses(sizes, units.0, warnings),
    };
    let lenses = overrides.lenses(sizes, own_lenses, warnings);
    let no_depth_camera = |origin| SourceError::NoDepthCamera {
        path: depth_file.into(),
        origin,
        colour: sizes.colour,
        depth: sizes.depth,
    };
    complete(lenses, units, sizes, overrides, no_depth_camera, unknown, warnings)
}

/// Joins the two parts of a calibration. Lenses that are absent, invalid or for other images are
/// noted in `unknown`. `no_depth_camera` makes the error for depth of a size that nothing explains.
pub fn complete(
    lenses: Result<Lenses, SourceError>,
    units: Units,
    sizes: Sizes,
    overrides: &CalibrationOverride,
    no_depth_camera: impl FnOnce(String) -> SourceError,
    unknown: &mut Unknown,
    warnings: &mut Vec<String>,
) -> Result<(Calibration, String), SourceError> {
    let fitted = lenses.and_then(|(mut lenses, origin)| {
        if overrides.intrinsics.is_some() && lenses.depth.is_none() {
            lenses.depth = sizes.scaled_depth_camera(&lenses.colour, warnings);
        }
        match &mut lenses.depth {
            None if !sizes.are_equal() => return Err(no_depth_camera(origin)),
            Some(depth) if !sizes.are_equal() => _ = depth.size.get_or_insert(sizes.depth),
            _ => {}
        }
        let expected = lenses.depth_size(sizes.colour);
        if expected != sizes.depth {
            return Err(SourceError::Resized { origin, expected, found: sizes.depth });
        }
        // The scale is checked below, where its own origin is known.
        match (Calibration { depth_units_per_metre: 1.0, ..lenses }).validate(sizes.colour) {
            Ok(()) => Ok((lenses, origin)),
            Err(cause) => Err(SourceError::Calibration { origin, cause }),
        }
    });
    let lenses = fitted.unwrap_or_else(|why| unknown.placeholder_lenses(why, sizes));
    let (calibration, origin) = join(lenses, units);
    match calibration.validate(sizes.colour) {
        Ok(()) => Ok((calibration, origin)),
        Err(cause) => Err(SourceError::Calibration { origin, cause }),
    }
}
