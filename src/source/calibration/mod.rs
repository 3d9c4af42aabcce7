//! Decides which calibration a source is read with: the caller's overrides, or the source's own.

mod overrides;
mod select;
mod sizes;

pub use overrides::{CalibrationOverride, Unknown};
pub(super) use overrides::{Units, join};
pub(super) use select::{Described, Stated, choose, read};
pub(super) use sizes::{Sizes, resized};
