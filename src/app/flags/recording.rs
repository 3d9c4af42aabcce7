//! The recording of a command that reads frames but does not track them.

use super::calibration::CalibrationFlags;
use super::settings::apply_config;
use super::topics::TopicFlags;
use crate::app::usage::BadUsage;
use bundleflow::pipeline::Settings;
use bundleflow::source::{self, CalibrationOverride, Source, SourceError, Unknown};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct RecordingFlags {
    /// A .bag, .db3, .mcap, .mkv or .sens file, or a folder of images
    pub recording: PathBuf,
    /// A TOML file of settings, of which only the calibration is used
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    calibration: CalibrationFlags,
    #[command(flatten)]
    bag: TopicFlags,
}

impl RecordingFlags {
    pub fn calibration(&self) -> Result<CalibrationOverride, BadUsage> {
        Ok(self.calibration.over(&apply_config(Settings::default(), self.config.as_deref())?))
    }

    pub fn open(&self, calibration: &CalibrationOverride) -> Result<Box<dyn Source>, SourceError> {
        source::open_topics(&self.recording, calibration, &self.bag.topics())
    }

    /// Opens the recording even if part of its calibration is unknown, and says which part.
    pub fn survey(&self) -> anyhow::Result<(Box<dyn Source>, Unknown)> {
        Ok(source::survey(&self.recording, &self.calibration()?, &self.bag.topics())?)
    }
}
