//! Selects and validates the calibration of a data set.

use super::file::CalibrationFile;
use super::overrides::CalibrationOverride;
use super::parts::{Lenses, Units, Unknown, join};
use super::sizes::Sizes;
use crate::geometry::{Calibration, Intrinsics, Size};
use crate::source::SourceError;
use std::path::Path;

/// How far the principal point may be from the image's centre, as a fraction of the side. Real
/// lenses stay within 0.1, and halving an image without scaling its intrinsics gives 0.5.
const MAX_OFF_CENTRE: f64 = 0.15;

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
    let units = overrides.units(own_units, warnings)?;
    let own_lenses = |warnings: &mut Vec<String>| match from_toml.transpose()? {
        Some(lenses) => Ok(lenses),
        None => own.lenses(sizes, units.0, warnings),
    };
    let (mut calibration, origin) = match overrides.lenses(sizes, own_lenses, warnings) {
        Err(why @ SourceError::NoCalibration { .. }) => unknown.placeholder_lenses(why, sizes),
        lenses => lenses?,
    };

    if overrides.intrinsics.is_some() {
        calibration.depth = sizes.scaled_depth_camera(&calibration.colour, warnings);
    }
    if let Some(depth) = &mut calibration.depth
        && !sizes.are_equal()
    {
        depth.size.get_or_insert(sizes.depth);
    }
    let expected = calibration.depth_size(sizes.colour);
    if expected != sizes.depth {
        return Err(match calibration.depth {
            Some(_) => SourceError::Resized { origin, expected, found: sizes.depth },
            None => SourceError::NoDepthCamera {
                path: depth_file.into(),
                origin,
                colour: sizes.colour,
                depth: sizes.depth,
            },
        });
    }

    let (calibration, origin) = join((calibration, origin), units);
    if let Err(cause) = calibration.validate(sizes.colour) {
        return Err(SourceError::Calibration { origin, cause });
    }
    warnings.extend(off_centre_warning(calibration.colour, sizes.colour));
    if let Some(depth) = calibration.depth {
        warnings.extend(off_centre_warning(depth.intrinsics, sizes.depth));
    }
    Ok((calibration, origin))
}

fn off_centre_warning(Intrinsics { cx, cy, .. }: Intrinsics, size: Size) -> Option<String> {
    let is_off_centre = |at: f64, side: usize| (at / side as f64 - 0.5).abs() > MAX_OFF_CENTRE;
    (is_off_centre(cx, size.width) || is_off_centre(cy, size.height)).then(|| {
        format!(
            "the principal point ({cx}, {cy}) is far from the centre of the {size} images; \
             if they were resized, scale the intrinsics too"
        )
    })
}
