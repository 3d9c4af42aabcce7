//! All settings of a run: the defaults, changed by files and by single assignments.

mod change;

pub use change::Change;

use crate::geometry::{Calibration, NoiseSettings};
use crate::map::MapSettings;
use crate::util::settings::{DEFAULT_TOML, OutOfRange, settings};
use crate::vision::{
    AlignSettings, DepthSettings, FlowSettings, FusionSettings, MatchSettings, MotionSettings,
    SceneFlowSettings, ShutterSettings, SiftSettings, StereoSettings, VerifySettings,
};
use serde::{Deserialize, Serialize};
use std::path::Path;
use toml::{Table, Value};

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
    /// What a frame is compared with, and what happens when that fails.
    TrackingSettings in "tracking" {
        lag_frames: usize = 1..=8,
        nearby_keyframes: usize = 1..=32,
        alike_keyframes: usize = 0..=32,
        searched_keyframes: usize = 0..=1024,
        min_votes: u32 = 1..=128,
        scene_flow: bool,
        dense: bool,
        crowd_share: f64 = 0.001..=100.0,
        min_dense_overlap: f64 = 0.0..=1.0,
        min_dense_fit: f64 = 0.0..=1.0,
        flow_matches: bool,
        flow_below_inliers: usize = 0..=512,
        min_flow_inliers: u32 = 3..=512,
        flow_seed: bool,
        flow_seed_share: f32 = 0.0..=1.0,
        max_predicted_s: f64 = 0.0..=60.0,
        new_segment_after_frames: usize = 1..=1_000_000_000,
    }
}

/// The files in `config/presets`, each with the parts of a device's name that choose it.
const PRESETS: [(&str, &[&str], &str); 4] = [
    ("d405", &["D405"], include_str!("../../../config/presets/d405.toml")),
    ("d435", &["D415", "D435", "D436"], include_str!("../../../config/presets/d435.toml")),
    ("d455", &["D455", "D456", "D457"], include_str!("../../../config/presets/d455.toml")),
    ("l515", &["L515"], include_str!("../../../config/presets/l515.toml")),
];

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
    pub align: AlignSettings,
    pub flow: FlowSettings,
    pub scene_flow: SceneFlowSettings,
    pub motion: MotionSettings,
    pub tracking: TrackingSettings,
    pub map: MapSettings,
    pub fusion: FusionSettings,
    /// A camera, to open the source with. A run uses its source's calibration, not this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub calibration: Option<Calibration>,
    /// Other settings from some frames on, in order.
    #[serde(default, rename = "change", skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
}

/// Why settings cannot be used.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum SettingsError {
    /// No setting has this name.
    #[error("`{key}` is not a setting; {advice}")]
    #[non_exhaustive]
    Unknown {
        /// The name that was given.
        key: String,
        /// What may have been meant.
        advice: String,
    },
    /// A value is of the wrong kind, or contradicts another.
    #[error("`{key}` is unusable: {cause}")]
    #[non_exhaustive]
    Unusable {
        /// The setting.
        key: String,
        /// What is wrong.
        cause: String,
    },
    /// A value is too small or too large.
    #[error(transparent)]
    OutOfRange(#[from] OutOfRange),
    /// The text is not TOML, or cannot be read.
    #[error("{0}")]
    Unreadable(String),
}

impl Settings {
    /// The text of `config/default.toml`, with its explanations.
    pub const DEFAULT_TOML: &str = DEFAULT_TOML;

    /// The name of the preset for a device such as "Intel RealSense D435I", and the defaults with it.
    pub fn preset(camera: &str) -> Option<(&'static str, Self)> {
        let camera = camera.to_uppercase();
        let (name, _, text) = PRESETS
            .iter()
            .find(|(_, models, _)| models.iter().any(|model| camera.contains(model)))?;
        let mut settings = Self::default();
        settings
            .merge(text.parse::<Table>().expect("presets are valid TOML"))
            .expect("presets are in range");
        Some((name, settings))
    }

    /// Changes the settings that a TOML file names.
    pub fn merge_file(&mut self, path: impl AsRef<Path>) -> Result<(), SettingsError> {
        let file = crate::util::text::TextFile::read(path.as_ref())
            .map_err(|error| SettingsError::Unreadable(error.to_string()))?;
        self.merge(
            file.text()
                .parse::<Table>()
                .map_err(|error| SettingsError::Unreadable(error.to_string()))?,
        )
    }

    /// Changes settings given as `table.key=value`: all of them, or on an error none.
    pub fn set(&mut self, assignments: &[impl AsRef<str>]) -> Result<(), SettingsError> {
        let parse = |assignment: &str| {
            assignment.parse().ok().filter(|change: &Table| !change.is_empty()).ok_or_else(|| {
                SettingsError::Unreadable(format!(
                    "`{assignment}` is not table.key=value with a number, true or false, \
                     as in sift.max_keypoints=500"
                ))
            })
        };
        let changes: Result<Vec<Table>, _> =
            assignments.iter().map(|one| parse(one.as_ref())).collect();
        self.merge(changes?.into_iter().flatten())
    }

    /// All the settings, as a file for [`Self::merge_file`].
    pub fn to_toml(&self) -> String {
        toml::to_string(self).expect("settings are plain tables")
    }

    /// Names the first value that cannot be used.
    pub fn validate(&self) -> Result<(), SettingsError> {
        self.capture.validate()?;
        self.noise.validate()?;
        self.stereo.check()?;
        self.depth.validate()?;
        self.sift.validate()?;
        self.matching.validate()?;
        self.verify.validate()?;
        self.shutter.validate()?;
        self.align.validate()?;
        self.flow.validate()?;
        self.scene_flow.validate()?;
        self.motion.validate()?;
        self.tracking.validate()?;
        self.map.validate()?;
        self.fusion.validate()?;
        self.after_changes()?;
        let require = |holds: bool, key: &str, cause: &str| {
            if holds {
                Ok(())
            } else {
                Err(SettingsError::Unusable { key: key.into(), cause: cause.into() })
            }
        };
        let CaptureSettings { first_frame, end_frame, .. } = self.capture;
        require(
            end_frame == 0 || end_frame > first_frame,
            "capture.end_frame",
            "it must be 0 or above capture.first_frame",
        )?;
        require(
            self.map.min_loop_inliers <= self.matching.max_matches as usize,
            "map.min_loop_inliers",
            "it must not be above matching.max_matches",
        )?;
        require(
            self.depth.max_m > self.depth.min_m,
            "depth.max_m",
            "it must be above depth.min_m",
        )?;
        require(
            self.verify.min_inliers <= self.matching.max_matches,
            "verify.min_inliers",
            "it must not be above matching.max_matches",
        )
    }

    /// Applies all of `changes` or none, one at a time so that an error can name its key.
    fn merge(
        &mut self,
        changes: impl IntoIterator<Item = (String, Value)>,
    ) -> Result<(), SettingsError> {
        let mut merged = Table::try_from(&*self).expect("settings are plain tables");
        let parse = |merged: &Table, key: String| {
            merged.clone().try_into::<Self>().map_err(|error| SettingsError::Unusable {
                key,
                cause: error
                    .message()
                    .replace("usize", "u32")
                    .replace("u32", "a whole number that is not negative")
                    .replace("f32", "f64")
                    .replace("f64", "a number"),
            })
        };
        let mut settings = self.clone();
        for (name, change) in changes {
            match change {
                change if name == "calibration" || name == "change" => {
                    merged.insert(name.clone(), change);
                    settings = parse(&merged, name)?;
                }
                Value::Table(values) => {
                    for (field, value) in values {
                        let key = format!("{name}.{field}");
                        let slot = merged.get_mut(&name).and_then(|table| table.get_mut(&field));
                        *slot.ok_or_else(|| unknown(&key))? = value;
                        settings = parse(&merged, key)?;
                    }
                }
                _ => return Err(unknown(&name)),
            }
        }
        settings.validate()?;
        *self = settings;
        Ok(())
    }
}

fn unknown(key: &str) -> SettingsError {
    let tables = crate::util::settings::DEFAULTS
        .iter()
        .filter_map(|(name, table)| Some((name, table.as_table()?)));
    let known = tables.flat_map(|(name, table)| {
        table.keys().map(move |field| (format!("{name}.{field}"), field))
    });
    let nearest = known
        .map(|(full, field)| {
            (strsim::levenshtein(key, &full).min(strsim::levenshtein(key, field)), full)
        })
        .min();
    let advice = match nearest {
        Some((distance, meant)) if 3 * distance <= key.len() => format!("did you mean `{meant}`?"),
        _ => "`Settings::DEFAULT_TOML` lists them all".into(),
    };
    SettingsError::Unknown { key: key.into(), advice }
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
    fn presets_are_chosen_by_the_device_and_change_the_noise() {
        for (camera, expected) in [
            ("Intel RealSense D435I", "d435"),
            ("RealSense D455", "d455"),
            ("d405", "d405"),
            ("Intel RealSense L515", "l515"),
        ] {
            let (name, settings) = Settings::preset(camera).unwrap();
            assert_eq!(name, expected);
            assert_ne!(settings.noise, NoiseSettings::default());
        }
        assert_eq!(Settings::preset("Kinect"), None);
    }

    #[test]
    fn written_settings_read_back_the_same() {
        let mut settings = Settings::default();
        settings.set(&["matching.max_ratio = 0.7123", "depth.max_m=5"]).unwrap();
        assert_ne!(settings, Settings::default());
        assert!(settings.to_toml().contains("max_ratio = 0.7123\n"));
        assert_eq!(toml::from_str::<Settings>(&settings.to_toml()).unwrap(), settings);
    }

    #[test]
    fn a_bad_change_names_its_key_and_changes_nothing() {
        for (assignment, expected) in [
            (
                "sift.max_keypoint=5",
                "`sift.max_keypoint` is not a setting; did you mean `sift.max_keypoints`?",
            ),
            ("max_keypoints=500", "did you mean `sift.max_keypoints`?"),
            ("colour.hue=1", "`colour.hue` is not a setting"),
            (
                "sift.max_keypoints=9999",
                "`sift.max_keypoints` is 9999, but must be from 16 to 2048",
            ),
            ("sift.max_keypoints=1.5", "`sift.max_keypoints` is unusable"),
            ("matching.max_ratio=nan", "`matching.max_ratio` is NaN"),
            ("depth.min_m=9", "`depth.max_m` is unusable"),
            ("sift.max_keypoints", "is not table.key=value"),
        ] {
            let mut settings = Settings::default();
            let message = settings.set(&[assignment]).unwrap_err().to_string();
            assert!(message.contains(expected), "{assignment}: {message}");
            assert_eq!(settings, Settings::default());
        }
    }
}
