//! The two parts of a calibration, with their origins, and the placeholders for unknown ones.

use super::sizes::Sizes;
use crate::geometry::{Calibration, DepthCamera, Intrinsics, Pose};
use crate::source::{SourceError, SourceInfo};

/// The depth scale in units per metre, and its origin.
pub type Units = (f64, String);
/// The intrinsics and extrinsics, and their origin. The depth scale in it is ignored.
pub type Lenses = (Calibration, String);

/// The origin of a depth scale that is only the custom of a layout.
pub const ASSUMED_UNITS: &str = "the layout";

const ORIGIN_SEPARATOR: &str = "; depth scale from ";

/// The whole calibration, and the origins of its parts in one text.
pub fn join((lenses, origin): Lenses, (units, units_origin): Units) -> (Calibration, String) {
    let same = origin == units_origin;
    let origin = if same { origin } else { format!("{origin}{ORIGIN_SEPARATOR}{units_origin}") };
    (Calibration { depth_units_per_metre: units, ..lenses }, origin)
}

impl SourceInfo {
    /// The origin of the intrinsics, and that of the depth scale.
    pub fn origins(&self) -> (&str, &str) {
        let origin = &self.calibration_origin;
        origin.split_once(ORIGIN_SEPARATOR).unwrap_or((origin, origin))
    }

    pub(in crate::source) fn with_units_origin(self, units: &str) -> Self {
        let calibration_origin = format!("{}{ORIGIN_SEPARATOR}{units}", self.origins().0);
        Self { calibration_origin, ..self }
    }

    pub(in crate::source) fn amend_lens_origin(&mut self, addition: &str) {
        let (lenses, units) = self.origins();
        self.calibration_origin = format!("{lenses}{addition}{ORIGIN_SEPARATOR}{units}");
    }
}

/// The parts of a calibration that neither the caller nor the recording gives, each with the error
/// that asks for it. The source's calibration holds a placeholder for each.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Unknown {
    /// The intrinsics, or the depth camera's extrinsics.
    pub lenses: Option<SourceError>,
    /// The depth scale.
    pub units: Option<SourceError>,
    /// The colour images, if they cannot be decoded on this machine or are unfit to track.
    pub colour: Option<SourceError>,
}

impl Unknown {
    /// Notes `why` the lenses are unknown, and returns placeholders that pass validation.
    pub(in crate::source) fn placeholder_lenses(
        &mut self,
        why: SourceError,
        sizes: Sizes,
    ) -> Lenses {
        self.lenses = Some(why);
        let [colour, depth] = [sizes.colour, sizes.depth].map(|size| {
            let [width, height] = [size.width, size.height].map(|side| side as f64);
            Intrinsics::pinhole(width, width, width / 2.0, height / 2.0)
        });
        let depth = Some(DepthCamera::new(depth, &Pose::identity()).with_size(sizes.depth));
        (Calibration { depth, ..Calibration::registered(colour, 0.0) }, "nowhere".into())
    }

    /// Notes `why` the depth scale is unknown, and returns millimetres as a placeholder.
    pub(in crate::source) fn placeholder_units(&mut self, why: SourceError) -> Units {
        self.units = Some(why);
        (1000.0, "nowhere".into())
    }
}
