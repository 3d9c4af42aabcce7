//! `--calibration`, `--camera`, `--intrinsics` and `--depth-scale`.

use super::values::{parse_depth_scale, parse_intrinsics};
use bundleflow::geometry::{Calibration, Intrinsics};
use bundleflow::pipeline::Settings;
use bundleflow::source::{CalibrationOverride, CameraModel, read_calibration};

#[derive(clap::Args)]
pub struct CalibrationFlags {
    /// The camera as a pinhole, in pixels; this clears any distortion
    #[arg(long, value_name = "FX,FY,CX,CY", value_parser = parse_intrinsics, allow_hyphen_values = true)]
    intrinsics: Option<Intrinsics>,
    /// Depth units in a metre: 1000 for millimetres, 5000 for TUM
    #[arg(long, value_name = "UNITS_PER_METRE", value_parser = parse_depth_scale)]
    depth_scale: Option<f64>,
    /// A model whose nominal lenses serve for a recording without a calibration, such as d435
    #[arg(long = "camera", value_name = "NAME", value_parser = parse_model)]
    camera_model: Option<CameraModel>,
    /// A calibration.toml to use, such as the calibration_found.toml of an earlier run
    #[arg(long, value_name = "FILE", value_parser = parse_file)]
    calibration: Option<Box<Calibration>>,
}

fn parse_file(path: &str) -> Result<Box<Calibration>, String> {
    read_calibration(path).map(Box::new).map_err(|error| error.to_string())
}

fn parse_model(name: &str) -> Result<CameraModel, String> {
    let known = || CameraModel::names().collect::<Vec<_>>().join(", ");
    CameraModel::named(name).ok_or_else(|| format!("give one of {}, or use --intrinsics", known()))
}

impl CalibrationFlags {
    /// Combines the flags with the calibration in `settings`. The flags take precedence.
    pub fn over(&self, settings: &Settings) -> CalibrationOverride {
        CalibrationOverride::NONE
            .with_intrinsics(self.intrinsics)
            .with_depth_units_per_metre(self.depth_scale)
            .with_camera(self.camera_model)
            .with_calibration(self.calibration.as_deref().copied().or(settings.calibration))
            .with_max_depth_m(Some(settings.depth.max_m.into()))
    }
}
