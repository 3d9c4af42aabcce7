//! Applies files and `table.key=value` assignments to settings.

use super::{Settings, SettingsError, retired, revision};
use crate::util::settings::Fields;
use crate::util::text::TextFile;
use std::path::Path;
use toml::{Table, Value};

/// These keys are replaced whole, rather than field by field.
const WHOLE: [&str; 2] = ["calibration", "change"];

/// A key as `table.field`, or one of [`WHOLE`], with its value.
type Assignment = (String, Value);

impl Settings {
    /// Changes the settings that a TOML file names: all of them, or on an error none.
    ///
    /// A run's `config.toml` names every setting. A value in it that was the default when it was
    /// written stands for today's default, so that an old run does not hold back newer tuning.
    pub fn merge_file(&mut self, path: impl AsRef<Path>) -> Result<(), SettingsError> {
        let file = TextFile::read(path.as_ref())
            .map_err(|error| SettingsError::Unreadable(error.to_string()))?;
        self.merge_text(file.text())
    }

    /// Changes settings given as `table.key=value`: all of them, or on an error none.
    pub fn set(&mut self, assignments: &[impl AsRef<str>]) -> Result<(), SettingsError> {
        let mut parsed = Vec::new();
        for text in assignments.iter().map(AsRef::as_ref) {
            match text.parse::<Table>() {
                Ok(tables) if !tables.is_empty() => parsed.extend(flatten(tables)?),
                _ => {
                    return Err(SettingsError::Unreadable(format!(
                        "`{text}` is not table.key=value with a number, true or false, \
                         as in sift.max_keypoints=500"
                    )));
                }
            }
        }
        self.assign(parsed)
    }

    pub(super) fn merge_text(&mut self, text: &str) -> Result<(), SettingsError> {
        self.merge_with_revisions(text, revision::REVISIONS)
    }

    fn merge_with_revisions(
        &mut self,
        text: &str,
        revisions: &[&str],
    ) -> Result<(), SettingsError> {
        let mut tables: Table =
            text.parse().map_err(|error| SettingsError::Unreadable(format!("{error}")))?;
        let old_defaults = revision::take_defaults(text, &mut tables, revisions)?;
        let (unchanged, chosen): (Vec<_>, Vec<_>) = flatten(tables)?
            .into_iter()
            .partition(|(key, value)| old_defaults.get(key) == Some(value));
        // The defaults are assigned, not skipped, since they must override a preset. They go first,
        // since a retired key and a chosen one may lead to the same setting.
        let defaults = revision::by_key(&Self::default().to_table());
        let resets = unchanged.iter().filter_map(|(key, _)| {
            let key = retired::current_key(key)?;
            Some((key.to_owned(), defaults.get(key)?.clone()))
        });
        self.assign(resets.chain(chosen).collect())
    }

    /// Applies all the assignments or none.
    fn assign(&mut self, assignments: Vec<Assignment>) -> Result<(), SettingsError> {
        let mut settings = self.clone();
        for (key, value) in assignments {
            let Some((key, value)) = retired::translate(key, value)? else { continue };
            match settings.assign_one(&key, value) {
                Ok(true) => {}
                Ok(false) => return Err(SettingsError::unknown(&key)),
                Err(error) => {
                    return Err(SettingsError::unusable(&key, without_rust_types(&error)));
                }
            }
        }
        settings.validate()?;
        *self = settings;
        Ok(())
    }

    /// Returns whether there is such a `key`.
    fn assign_one(&mut self, key: &str, value: Value) -> Result<bool, toml::de::Error> {
        match key.split_once('.') {
            Some((table, field)) => {
                return self.table(table).map_or(Ok(false), |table| table.set(field, value));
            }
            None if key == "calibration" => self.calibration = Some(value.try_into()?),
            None if key == "change" => self.changes = value.try_into()?,
            None => return Ok(false),
        }
        Ok(true)
    }

    fn table(&mut self, name: &str) -> Option<&mut dyn Fields> {
        macro_rules! among {
            ($($table:ident)*) => {
                match name {
                    $(stringify!($table) => Some(&mut self.$table),)*
                    _ => None,
                }
            };
        }
        among!(
            capture noise stereo depth sift matching verify shutter self_calibration align flow
            scene_flow motion tracking imu odometry map fusion dense
        )
    }
}

fn flatten(tables: Table) -> Result<Vec<Assignment>, SettingsError> {
    let mut assignments = Vec::new();
    for (name, value) in tables {
        match value {
            _ if WHOLE.contains(&name.as_str()) => assignments.push((name, value)),
            Value::Table(fields) => assignments.extend(
                fields.into_iter().map(|(field, value)| (format!("{name}.{field}"), value)),
            ),
            _ => return Err(SettingsError::unknown(&name)),
        }
    }
    Ok(assignments)
}

fn without_rust_types(error: &toml::de::Error) -> String {
    error
        .message()
        .replace("usize", "u32")
        .replace("u32", "a whole number that is not negative")
        .replace("f32", "f64")
        .replace("f64", "a number")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An imagined past, in which two defaults differed from today's and a retired key was in use.
    const PAST: &[&str] = &[
        "depth.max_m = 6.5\nsift.max_keypoints = 700\nold.max_ratio_percent = 60",
        "sift.max_keypoints = 800",
    ];
    const FIRST_RELEASE: &str = "# bundleflow 0.1.0 ran with these settings and `--backend cpu`.";

    fn merged(mut settings: Settings, lines: &[&str]) -> Settings {
        settings.merge_with_revisions(&lines.join("\n"), PAST).unwrap();
        settings
    }

    fn with(assignments: &[&str]) -> Settings {
        let mut settings = Settings::default();
        settings.set(assignments).unwrap();
        settings
    }

    #[test]
    fn a_run_s_file_pins_only_what_differs_from_the_defaults_of_its_revision() {
        let both = ["depth.max_m=6.5", "sift.max_keypoints=700"];
        for (marker, pinned) in [
            (FIRST_RELEASE, &[][..]),
            ("defaults.revision = 1", &[]),
            ("defaults.revision = 2", &both[1..]),
            ("defaults.revision = 3 # from a later release", &both),
            ("# written by hand", &both),
        ] {
            let settings = merged(Settings::default(), &[marker, both[0], both[1]]);
            assert_eq!(settings, with(pinned), "{marker}");
        }
    }

    #[test]
    fn an_old_default_overrides_a_preset_but_a_missing_key_does_not() {
        let preset = with(&["depth.max_m=2", "depth.min_m=0.5"]);
        let settings = merged(preset, &[FIRST_RELEASE, "depth.max_m = 6.5"]);
        assert_eq!(settings, with(&["depth.min_m=0.5"]));
    }

    #[test]
    fn a_retired_key_s_old_default_stands_for_its_successor_s_default() {
        let old_default = "old.max_ratio_percent = 60";
        let preset = with(&["matching.max_ratio=0.5"]);
        assert_eq!(merged(preset.clone(), &[FIRST_RELEASE, old_default]), Settings::default());
        let lines = [FIRST_RELEASE, "matching.max_ratio = 0.5", old_default];
        assert_eq!(merged(Settings::default(), &lines), preset);
    }

    #[test]
    fn a_run_s_file_repeats_its_settings_over_any_preset() {
        let preset = |camera| Settings::preset(camera).unwrap().1;
        let changing =
            Settings::default().changing_to(&with(&["tracking.dense=false"]), 7).unwrap();
        for ran in [Settings::default(), preset("L515"), changing] {
            let mut settings = preset("D405");
            settings.merge_text(&ran.to_run_toml()).unwrap();
            assert_eq!(settings, ran);
            assert_eq!(toml::from_str::<Settings>(&ran.to_run_toml()).unwrap(), ran);
        }
    }

    #[test]
    fn a_malformed_revision_is_refused() {
        for text in ["defaults = 1", "defaults.revision = 0", "defaults.revision = -1"] {
            let message = Settings::default().merge_text(text).unwrap_err().to_string();
            assert!(message.contains("`defaults.revision` is unusable"), "{text}: {message}");
        }
    }

    #[test]
    fn a_bad_assignment_names_its_key_and_changes_nothing() {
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
