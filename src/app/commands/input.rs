//! The recording of a command that reads frames but does not track them.

use super::BadUsage;
use super::common::{CalibrationFlags, TopicFlags, configured};
use bundleflow::pipeline::Settings;
use bundleflow::source::{self, CalibrationOverride, Source, SourceError, Unknown};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Input {
    /// A .bag, .db3, .mcap or .sens file, or a folder of images
    pub recording: PathBuf,
    /// A TOML file of settings, of which only the calibration is used
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    calibration: CalibrationFlags,
    #[command(flatten)]
    bag: TopicFlags,
}

impl Input {
    pub fn calibration(&self) -> Result<CalibrationOverride, BadUsage> {
        Ok(self.calibration.over(&configured(Settings::default(), self.config.as_deref())?))
    }

    pub fn open(&self, calibration: &CalibrationOverride) -> Result<Box<dyn Source>, SourceError> {
        source::open_topics(&self.recording, calibration, &self.bag.topics())
    }

    /// Opens it even if its calibration is not all known.
    pub fn survey(&self) -> anyhow::Result<(Box<dyn Source>, Unknown)> {
        Ok(source::survey(&self.recording, &self.calibration()?, &self.bag.topics())?)
    }
}
