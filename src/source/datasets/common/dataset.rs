//! The trait of a data set in any format.

use crate::eval::Trajectory;
use crate::geometry::Stamp;
use crate::source::calibration::Sizes;
use crate::source::recorded::Recorded;
use crate::source::{CalibrationOverride, SourceError, StreamInfo, StreamKind, Unknown};

/// A data set that has been recognised, but not yet read.
pub trait Dataset {
    /// Lists its frames and selects its calibration. Parts of the calibration that neither it nor
    /// `overrides` gives are noted in `unknown`.
    fn open(
        &self,
        overrides: &CalibrationOverride,
        unknown: &mut Unknown,
    ) -> Result<Recorded, SourceError>;

    /// The stamps of its frames, strictly increasing. This must not need a calibration.
    fn frame_stamps(&self) -> Result<Vec<Stamp>, SourceError>;

    /// The colour camera's reference poses as `world_from_camera`, if it has any.
    fn reference(&self) -> Result<Option<Trajectory>, SourceError>;
}

/// Describes a colour and a depth stream that each have one image for each of `stamps`.
pub fn rgbd_streams(
    sizes: Sizes,
    [colour_encoding, depth_encoding]: [String; 2],
    stamps: &[Stamp],
) -> Vec<StreamInfo> {
    let stream = |name: &str, kind, size, encoding| StreamInfo {
        size: Some(size),
        encoding: Some(encoding),
        ..StreamInfo::new(name, kind).with_stamps(stamps.iter().copied())
    };
    vec![
        stream("colour", StreamKind::Colour, sizes.colour, colour_encoding),
        stream("depth", StreamKind::Depth, sizes.depth, depth_encoding),
    ]
}
