//! Decides which calibration a source is read with: the caller's overrides, or the source's own.
//!
//! A calibration has two parts, which are chosen separately: the lenses (the intrinsics of both
//! cameras, and the extrinsics between them) and the units (the depth scale). Each part carries its
//! origin in words, so that a message can say where a wrong value came from.

mod described;
mod file;
mod known_cameras;
mod lens;
mod models;
mod overrides;
mod parts;
mod select;
mod sizes;
mod stated;

pub use models::CameraModel;
pub use overrides::CalibrationOverride;
pub use parts::Unknown;

pub(super) use described::{DescribedCamera, described_cameras, described_depth_scale};
pub(crate) use file::CalibrationFile;
pub use file::read_calibration;
pub(super) use known_cameras::KnownCamera;
pub(super) use lens::StatedLens;
pub(super) use parts::{ASSUMED_UNITS, Lenses, Units, join};
pub(super) use select::{OwnCalibration, complete, select};
pub(super) use sizes::Sizes;
pub(super) use stated::StatedLenses;
