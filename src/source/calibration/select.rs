//! Decides which calibration a folder or a `.sens` file is read with.

use super::overrides::{CalibrationOverride, Unknown, join};
use super::sizes::Sizes;
use crate::geometry::{Calibration, DepthCamera, Intrinsics, Pose, Size};
use crate::source::SourceError;
use crate::source::cameras::KnownCamera;
use crate::source::folder::Folder;
use crate::source::layout::Layout;
use crate::util::text::{TextError, TextFile};
use serde::Deserialize;
use std::path::Path;

/// As a share of the image's side. Real lenses stay within a tenth; halving an image gives a half.
const MAX_OFF_CENTRE: f64 = 0.15;

/// The lenses that a recording's own files give.
pub(in crate::source) struct Stated {
    pub colour: Intrinsics,
    /// The depth lens and `colour_from_depth`, if they are given.
    pub depth: Option<(Intrinsics, Pose)>,
    /// The sizes for which the colour and the depth lens hold, if they are given.
    pub sizes: [Option<Size>; 2],
    pub origin: String,
}

impl Stated {
    pub fn lens(colour: Intrinsics, path: &Path) -> Self {
        Self { colour, depth: None, sizes: [None; 2], origin: path.display().to_string() }
    }

    pub fn into_calibration(
        self,
        sizes: Sizes,
        units: f64,
        warnings: &mut Vec<String>,
    ) -> Result<(Calibration, String), SourceError> {
        let Self { colour, depth, origin, .. } = self;
        for (expected, found) in self.sizes.into_iter().zip([sizes.colour, sizes.depth]) {
            if let Some(expected) = expected.filter(|&expected| expected != found) {
                return Err(SourceError::Resized { origin, expected, found });
            }
        }
        let depth = match depth {
            None => sizes.same_view(&colour, warnings),
            Some(same) if same == (colour, Pose::identity()) && sizes.colour == sizes.depth => None,
            Some((lens, colour_from_depth)) => Some(DepthCamera::new(lens, &colour_from_depth)),
        };
        Ok((Calibration { depth_units_per_metre: units, colour, depth }, origin))
    }
}

/// What a recording says of its camera. Each part is asked for only if it is needed.
pub(in crate::source) trait Described {
    /// Its `calibration.toml`.
    fn whole(&self) -> Option<&Path> {
        None
    }

    /// Depth units in a metre, and their origin in words.
    fn units(&self, warnings: &mut Vec<String>) -> Result<(f64, String), SourceError>;

    /// The lenses with these `units`, and their origin in words.
    fn lenses(
        &self,
        sizes: Sizes,
        units: f64,
        warnings: &mut Vec<String>,
    ) -> Result<(Calibration, String), SourceError>;
}

/// The calibration, and where it came from. `sizes` were found in `example`.
pub(in crate::source) fn choose(
    own: &dyn Described,
    example: &Path,
    sizes: Sizes,
    given: &CalibrationOverride,
    unknown: &mut Unknown,
    warnings: &mut Vec<String>,
) -> Result<(Calibration, String), SourceError> {
    let whole =
        own.whole().map(|path| Ok::<_, TextError>((read(path)?.0, path.display().to_string())));
    let own_units = |warnings: &mut Vec<String>| match whole.clone().transpose()? {
        Some((whole, origin)) => Ok((whole.depth_units_per_metre, origin)),
        None => own.units(warnings),
    };
    let units = given.units(own_units, warnings)?;
    let own_lenses = |warnings: &mut Vec<String>| match whole.transpose()? {
        Some(whole) => Ok(whole),
        None => own.lenses(sizes, units.0, warnings),
    };
    let (mut calibration, origin) = match given.lenses(sizes, own_lenses, warnings) {
        Err(why @ SourceError::NoCalibration { .. }) => unknown.stand_in_lenses(why, sizes),
        lenses => lenses?,
    };
    if given.intrinsics.is_some() {
        calibration.depth = sizes.same_view(&calibration.colour, warnings);
    }
    if let Some(depth) = calibration.depth.as_mut().filter(|_| sizes.depth != sizes.colour) {
        depth.size.get_or_insert(sizes.depth);
    }
    let expected = calibration.depth_size(sizes.colour);
    if expected != sizes.depth {
        return Err(match calibration.depth {
            Some(_) => SourceError::Resized { origin, expected, found: sizes.depth },
            None => SourceError::NoDepthCamera {
                path: example.into(),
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

    let depth = calibration.depth.map(|depth| (depth.intrinsics, sizes.depth));
    let off_centre = |at: f64, side: usize| (at / side as f64 - 0.5).abs() > MAX_OFF_CENTRE;
    for (Intrinsics { cx, cy, .. }, size) in
        [(calibration.colour, sizes.colour)].into_iter().chain(depth)
    {
        if off_centre(cx, size.width) || off_centre(cy, size.height) {
            warnings.push(format!(
                "the principal point ({cx}, {cy}) is far from the centre of the {size} images; \
                 if they were resized, scale the intrinsics too"
            ));
        }
    }
    Ok((calibration, origin))
}

/// A `calibration.toml`: the calibration, and the camera's name if it is given.
pub(in crate::source) fn read(path: &Path) -> Result<(Calibration, Option<String>), TextError> {
    // Not flattened, since an error would then lose its line.
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Stored {
        camera: Option<String>,
        depth_units_per_metre: f64,
        colour: Intrinsics,
        depth: Option<DepthCamera>,
    }
    let file = TextFile::read(path)?;
    let Stored { camera, depth_units_per_metre, colour, depth } = toml::from_str(&file.text)
        .map_err(|error| {
            let before = error.span().and_then(|span| file.text.get(..span.start));
            let line = before.map(|text| text.matches('\n').count() + 1);
            TextError { line, ..file.error(error.message()) }
        })?;
    Ok((Calibration { depth_units_per_metre, colour, depth }, camera))
}

impl Described for (&dyn Layout, &Folder) {
    fn whole(&self) -> Option<&Path> {
        self.1.find("calibration.toml")
    }

    fn units(&self, warnings: &mut Vec<String>) -> Result<(f64, String), SourceError> {
        Ok(match self.0.stated_units(self.1, warnings)? {
            Some((units, path)) => (units, path.display().to_string()),
            None => (self.0.depth_units_per_metre(), "the layout".into()),
        })
    }

    /// From the layout's own file, or else from the data set's camera or the folder's name.
    fn lenses(
        &self,
        sizes: Sizes,
        depth_units_per_metre: f64,
        warnings: &mut Vec<String>,
    ) -> Result<(Calibration, String), SourceError> {
        let &(layout, folder) = self;
        let known = |camera: &KnownCamera, clue: &str| {
            let expected = camera.size();
            if let Some(found) = [sizes.colour, sizes.depth].into_iter().find(|&s| s != expected) {
                let camera = camera.title.clone();
                return Err(SourceError::ResizedCamera { camera, expected, found });
            }
            let calibration =
                Calibration { depth_units_per_metre, colour: camera.colour, depth: camera.depth };
            Ok((calibration, format!("the {} camera, recognised by {clue}", camera.title)))
        };
        if let Some(stated) = layout.lenses(folder)? {
            let lone = stated.depth.is_none();
            return match KnownCamera::by_depth_lens(&stated.colour, sizes.depth).filter(|_| lone) {
                Some(camera) => known(camera, &stated.origin),
                None => stated.into_calibration(sizes, depth_units_per_metre, warnings),
            };
        }
        match (layout.camera().and_then(KnownCamera::by_title), KnownCamera::by_name(folder)) {
            (Some(camera), _) => known(camera, "the layout"),
            (None, Some(camera)) => known(camera, "the folder's name"),
            (None, None) => Err(SourceError::NoCalibration {
                path: folder.path.clone(),
                size: sizes.colour,
                depth_units_per_metre,
            }),
        }
    }
}
