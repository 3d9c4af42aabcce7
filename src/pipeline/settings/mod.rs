//! All settings of a run: the defaults, changed by a preset, by files and by single assignments.

mod change;
mod error;
mod merge;
mod presets;
mod retired;
mod revision;
mod validate;

pub use error::SettingsError;

use crate::estimator::{ImuSettings, SelfCalibrationSettings};
use crate::geometry::{Calibration, NoiseSettings};
use crate::map::MapSettings;
use crate::tracking::TrackingSettings;
use crate::util::settings::{DEFAULT_TOML, settings};
use crate::vision::{
    AlignSettings, DenseSettings, DepthSettings, FlowSettings, FusionSettings, MatchSettings,
    MotionSettings, SceneFlowSettings, ShutterSettings, SiftSettings, StereoSettings,
    VerifySettings,
};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

settings! {
    /// Which frames of a recording are used.
    CaptureSettings in "capture" {
        first_frame: usize,
        end_frame: usize,
        stride: usize = 1..=1_000_000,
        stereo: bool,
    }
}

settings! {
    /// Whether the robot's own odometry is fused.
    OdometrySettings in "odometry" {
        fuse: bool,
    }
}

/// Every table of `config/default.toml`, which explains each value.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each field's type says what it is for")]
pub struct Settings {
    pub capture: CaptureSettings,
    pub noise: NoiseSettings,
    pub stereo: StereoSettings,
    pub depth: DepthSettings,
    pub sift: SiftSettings,
    pub matching: MatchSettings,
    pub verify: VerifySettings,
    pub shutter: ShutterSettings,
    #[serde(default)]
    pub self_calibration: SelfCalibrationSettings,
    pub align: AlignSettings,
    pub flow: FlowSettings,
    pub scene_flow: SceneFlowSettings,
    pub motion: MotionSettings,
    pub tracking: TrackingSettings,
    #[serde(default)]
    pub imu: ImuSettings,
    #[serde(default)]
    pub odometry: OdometrySettings,
    pub map: MapSettings,
    pub fusion: FusionSettings,
    #[serde(default)]
    pub dense: DenseSettings,
    /// A calibration to open the source with. The pipeline reads the source's, and never this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub calibration: Option<Calibration>,
    /// Assignments that take effect during the run, in the order of their frames.
    #[serde(default, rename = "change", skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
    /// Lets serde read a run's `config.toml` despite its `[defaults]` table.
    #[serde(default, skip_serializing)]
    pub(crate) defaults: IgnoredAny,
}

/// Settings that change during a run, to try a fix from the frame where a failure begins.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Change {
    /// The position in the recording of the first frame that has the new values.
    pub from_frame: usize,
    /// The assignments, each as `table.key=value`.
    pub set: Vec<String>,
}

impl Settings {
    /// The text of `config/default.toml`, with its explanations.
    pub const DEFAULT_TOML: &str = DEFAULT_TOML;

    /// All the settings, as a file for [`Self::merge_file`].
    pub fn to_toml(&self) -> String {
        toml::to_string(self).expect("settings are plain tables")
    }

    /// Goes by way of text, so that an `f32` has the digits that a file would hold.
    fn to_table(&self) -> toml::Table {
        self.to_toml().parse().expect("settings are written as TOML")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_file_is_complete_and_in_range() {
        let parsed: Settings = toml::from_str(DEFAULT_TOML).unwrap();
        assert_eq!(parsed.validate(), Ok(()));
        assert_eq!(parsed, Settings::default());
    }

    #[test]
    fn written_settings_read_back_the_same() {
        let mut settings = Settings::default();
        settings.set(&["matching.max_ratio = 0.7123", "depth.max_m=5"]).unwrap();
        assert_ne!(settings, Settings::default());
        assert!(settings.to_toml().contains("max_ratio = 0.7123\n"));
        assert_eq!(toml::from_str::<Settings>(&settings.to_toml()).unwrap(), settings);
    }
}
