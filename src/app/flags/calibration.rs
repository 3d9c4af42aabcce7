//! `--intrinsics` and `--depth-scale`.

use super::values::{parse_depth_scale, parse_intrinsics};
use bundleflow::geometry::Intrinsics;
use bundleflow::pipeline::Settings;
use bundleflow::source::CalibrationOverride;

#[derive(clap::Args)]
pub struct CalibrationFlags {
    /// The camera as a pinhole, in pixels; this clears any distortion
    #[arg(long, value_name = "FX,FY,CX,CY", value_parser = parse_intrinsics, allow_hyphen_values = true)]
    intrinsics: Option<Intrinsics>,
    /// Depth units in a metre: 1000 for millimetres, 5000 for TUM
    #[arg(long, value_name = "UNITS_PER_METRE", value_parser = parse_depth_scale)]
    depth_scale: Option<f64>,
}

impl CalibrationFlags {
    /// Combines the flags with the calibration in `settings`. The flags take precedence.
    pub fn over(&self, settings: &Settings) -> CalibrationOverride {
        CalibrationOverride::NONE
            .with_intrinsics(self.intrinsics)
            .with_depth_units_per_metre(self.depth_scale)
            .with_calibration(settings.calibration)
    }
}
