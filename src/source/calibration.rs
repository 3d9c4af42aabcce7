//! Decides which calibration a folder is read with.

use super::SourceError;
use super::cameras::KnownCamera;
use super::folder::Folder;
use super::layout::Layout;
use crate::geometry::{Calibration, Intrinsics, Size};
use crate::text::{TextError, TextFile};
use std::path::Path;

/// As a share of the image's side. Real lenses stay within a tenth; halving an image gives a half.
const MAX_OFF_CENTRE: f64 = 0.15;

/// What the user says of the camera. It wins over what the recording says.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct CalibrationOverride {
    /// `--intrinsics`: a pinhole, so it clears distortion and any separate depth camera.
    pub intrinsics: Option<Intrinsics>,
    /// `--depth-scale`.
    pub depth_units_per_metre: Option<f64>,
    /// A whole calibration from a configuration file. The two above win over it.
    pub calibration: Option<Calibration>,
}

/// The calibration, and where it came from. A file is read only if something of it is needed.
pub(super) fn choose(
    layout: &dyn Layout,
    folder: &Folder,
    size: Size,
    given: &CalibrationOverride,
    warnings: &mut Vec<String>,
) -> Result<(Calibration, String), SourceError> {
    let pinhole = given.intrinsics.map(|lens| lens.with_distortion([0.0; 5]));
    let flags_suffice = pinhole.is_some() && given.depth_units_per_metre.is_some();
    let whole = match (given.calibration, folder.find("calibration.toml")) {
        (Some(calibration), _) => Some((calibration, "the configuration".to_owned())),
        (None, Some(path)) if !flags_suffice => Some((read(path)?, path.display().to_string())),
        _ => None,
    };
    let (units, units_origin) = match (given.depth_units_per_metre, &whole) {
        (Some(units), _) => (units, "--depth-scale".to_owned()),
        (None, Some((whole, origin))) => (whole.depth_units_per_metre, origin.clone()),
        (None, None) => (layout.depth_units_per_metre(), "the layout".to_owned()),
    };
    let (mut calibration, mut origin) = match (pinhole, whole) {
        (Some(lens), _) => (Calibration::registered(lens, units), "--intrinsics".to_owned()),
        (None, Some(whole)) => whole,
        (None, None) => infer(layout, folder, size, units)?,
    };
    calibration.depth_units_per_metre = units;
    if units_origin != origin {
        origin = format!("{origin}; depth scale from {units_origin}");
    }
    if let Err(cause) = calibration.validate(size) {
        return Err(SourceError::Calibration { origin, cause });
    }

    let Intrinsics { cx, cy, .. } = calibration.colour;
    let off_centre = |at: f64, side: usize| (at / side as f64 - 0.5).abs() > MAX_OFF_CENTRE;
    if off_centre(cx, size.width) || off_centre(cy, size.height) {
        warnings.push(format!(
            "the principal point ({cx}, {cy}) is far from the centre of the {size} images; \
             if they were resized, scale the intrinsics too"
        ));
    }
    Ok((calibration, origin))
}

fn read(path: &Path) -> Result<Calibration, TextError> {
    let file = TextFile::read(path)?;
    toml::from_str(&file.text).map_err(|error| {
        let before = error.span().and_then(|span| file.text.get(..span.start));
        let line = before.map(|text| text.matches('\n').count() + 1);
        TextError { line, ..file.error(error.message()) }
    })
}

/// From the layout's own file, or else from the folder's name.
fn infer(
    layout: &dyn Layout,
    folder: &Folder,
    size: Size,
    depth_units_per_metre: f64,
) -> Result<(Calibration, String), SourceError> {
    let known = |camera: &KnownCamera, clue: String| {
        let calibration =
            Calibration { depth_units_per_metre, colour: camera.colour, depth: camera.depth };
        Ok((calibration, format!("the {} camera, recognised by {clue}", camera.title)))
    };
    if let Some((lens, path)) = layout.lens(folder)? {
        let path = path.display().to_string();
        return match KnownCamera::by_depth_lens(&lens, size) {
            Some(camera) => known(camera, path),
            None => Ok((Calibration::registered(lens, depth_units_per_metre), path)),
        };
    }
    match KnownCamera::by_name(folder) {
        Some(camera) if camera.size() == size => known(camera, "the folder's name".into()),
        Some(camera) => Err(SourceError::ResizedCamera {
            camera: camera.title.clone(),
            expected: camera.size(),
            found: size,
        }),
        None => {
            Err(SourceError::NoCalibration { path: folder.path.clone(), depth_units_per_metre })
        }
    }
}
