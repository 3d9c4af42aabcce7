//! The intrinsics and extrinsics that a data set's own files state.

use super::parts::Lenses;
use super::sizes::Sizes;
use crate::geometry::{Calibration, DepthCamera, Intrinsics, Pose, Size};
use crate::source::SourceError;
use std::path::Path;

/// The values as they were read, before they are checked against the images.
pub struct StatedLenses {
    pub colour: Intrinsics,
    /// The depth camera's intrinsics, and `colour_from_depth`.
    pub depth: Option<(Intrinsics, Pose)>,
    /// The image size that the colour intrinsics are for.
    pub colour_size: Option<Size>,
    /// The image size that the depth intrinsics are for.
    pub depth_size: Option<Size>,
    pub origin: String,
}

impl StatedLenses {
    /// The colour camera's intrinsics alone, as read from `path`.
    pub fn colour_only(colour: Intrinsics, path: &Path) -> Self {
        let origin = path.display().to_string();
        Self { colour, depth: None, colour_size: None, depth_size: None, origin }
    }

    /// Checks the stated sizes against `sizes`. A depth camera that equals the colour camera means
    /// that depth is registered.
    pub fn into_lenses(
        self,
        sizes: Sizes,
        depth_units_per_metre: f64,
        warnings: &mut Vec<String>,
    ) -> Result<Lenses, SourceError> {
        let Self { colour, depth, colour_size, depth_size, origin } = self;
        for (expected, found) in [(colour_size, sizes.colour), (depth_size, sizes.depth)] {
            if let Some(expected) = expected.filter(|&expected| expected != found) {
                return Err(SourceError::Resized { origin, expected, found });
            }
        }
        let depth = match depth {
            None => sizes.scaled_depth_camera(&colour, warnings),
            Some(same) if same == (colour, Pose::identity()) && sizes.are_equal() => None,
            Some((lens, colour_from_depth)) => Some(DepthCamera::new(lens, &colour_from_depth)),
        };
        Ok((
            Calibration { depth, ..Calibration::registered(colour, depth_units_per_metre) },
            origin,
        ))
    }
}
