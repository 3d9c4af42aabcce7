//! The recording of a command that reads frames but does not track them.

use super::BadUsage;
use super::common::{TopicFlags, parse_intrinsics};
use bundleflow::geometry::Intrinsics;
use bundleflow::pipeline::Settings;
use bundleflow::source::{self, CalibrationOverride, Source, SourceError};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Input {
    /// A .bag, .db3, .mcap or .sens file, or a folder of images
    pub recording: PathBuf,
    /// A TOML file of settings, of which only the calibration is used
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The camera as a pinhole, in pixels; this clears any distortion
    #[arg(long, value_name = "FX,FY,CX,CY", value_parser = parse_intrinsics, allow_hyphen_values = true)]
    intrinsics: Option<Intrinsics>,
    /// Depth units in a metre: 1000 for millimetres, 5000 for TUM
    #[arg(long, value_name = "UNITS_PER_METRE")]
    depth_scale: Option<f64>,
    #[command(flatten)]
    bag: TopicFlags,
}

impl Input {
    pub fn calibration(&self) -> Result<CalibrationOverride, BadUsage> {
        let mut settings = Settings::default();
        if let Some(path) = &self.config {
            let unusable = |error| BadUsage(format!("--config {}: {error}", path.display()));
            settings.merge_file(path).map_err(unusable)?;
        }
        Ok(CalibrationOverride {
            intrinsics: self.intrinsics,
            depth_units_per_metre: self.depth_scale,
            calibration: settings.calibration,
        })
    }

    pub fn open(&self, calibration: &CalibrationOverride) -> Result<Box<dyn Source>, SourceError> {
        source::open_topics(&self.recording, calibration, &self.bag.topics())
    }
}
