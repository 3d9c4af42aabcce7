//! Settings that change in the middle of a run, to try a cure where the trouble begins.

use super::{Settings, SettingsError};
use serde::{Deserialize, Serialize};
use toml::Table;

/// These give the shapes of what earlier frames left behind, or choose the frames.
const FIXED: [&str; 4] =
    ["capture.", "sift.max_keypoints", "scene_flow.min_width", "tracking.lag_frames"];

/// Other settings, from one frame on.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Change {
    /// The position in the recording of the first frame that has them.
    pub from_frame: usize,
    /// Each as `table.key=value`.
    pub set: Vec<String>,
}

impl Settings {
    /// The assignments, as [`Self::set`] takes them, that make these settings of `other`.
    #[doc(hidden)]
    pub fn differences_from(&self, other: &Self) -> Vec<String> {
        let pairs = self.values().into_iter().zip(other.values());
        let differing = pairs.filter(|(own, other)| own != other);
        differing.map(|((key, value), _)| format!("{key}={value}")).collect()
    }

    /// Each setting as `table.key`, with its value as TOML, in the order of `config/default.toml`.
    #[doc(hidden)]
    pub fn values(&self) -> Vec<(String, String)> {
        // By way of text, in which an `f32` has its own shortest digits.
        let own: Table = self.to_toml().parse().expect("settings are written as TOML");
        let tables = crate::util::settings::DEFAULTS.iter();
        let keys = tables.flat_map(|(name, table)| {
            table.as_table().into_iter().flat_map(move |table| table.keys().map(move |k| (name, k)))
        });
        keys.map(|(name, key)| (format!("{name}.{key}"), own[name][key].to_string())).collect()
    }

    /// These settings until the frame at `position`, and `later` from there on. Their own changes
    /// from that frame on are dropped.
    #[doc(hidden)]
    pub fn changing_to(&self, later: &Self, position: usize) -> Result<Self, SettingsError> {
        let mut changing = self.clone();
        changing.changes.retain(|change| change.from_frame < position);
        let set = later.differences_from(&changing.at_the_end()?);
        changing.changes.push(Change { from_frame: position, set });
        changing.validate().map(|()| changing)
    }

    /// The settings after the last [`Change`].
    #[doc(hidden)]
    pub fn at_the_end(&self) -> Result<Self, SettingsError> {
        Ok(self.after_changes()?.pop().map_or_else(|| self.clone(), |(_, last)| last))
    }

    /// The position of each [`Change`], and the settings after it.
    pub(crate) fn after_changes(&self) -> Result<Vec<(usize, Self)>, SettingsError> {
        let unusable = |key: &str, cause: &str| {
            Err(SettingsError::Unusable { key: key.into(), cause: cause.into() })
        };
        if !self.changes.is_sorted_by(|a, b| a.from_frame < b.from_frame) {
            return unusable("change.from_frame", "each must be above the one before");
        }
        let (mut later, mut all) = (Self { changes: Vec::new(), ..self.clone() }, Vec::new());
        for change in &self.changes {
            later.set(&change.set)?;
            if !later.changes.is_empty() || later.calibration != self.calibration {
                return unusable("change.set", "it can hold only settings");
            }
            for difference in later.differences_from(self) {
                if FIXED.iter().any(|fixed| difference.starts_with(fixed)) {
                    let key = difference.split('=').next().unwrap_or_default();
                    return unusable(key, "it cannot change during a run; apply it throughout");
                }
            }
            all.push((change.from_frame, later.clone()));
        }
        Ok(all)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(assignments: &[&str]) -> Settings {
        let mut settings = Settings::default();
        settings.set(assignments).unwrap();
        settings
    }

    #[test]
    fn a_change_is_written_and_read_back() {
        let later = with(&["matching.max_ratio=0.7", "tracking.dense=false"]);
        let changing = Settings::default().changing_to(&later, 412).unwrap();
        let set = &changing.changes[0].set;
        assert_eq!(set, &["matching.max_ratio=0.7", "tracking.dense=false"]);
        let read: Settings = toml::from_str(&changing.to_toml()).unwrap();
        assert_eq!(read.after_changes(), Ok(vec![(412, later.clone())]));

        let last = with(&["matching.max_ratio=0.6"]);
        let twice = read.changing_to(&last, 500).unwrap();
        assert_eq!(twice.after_changes(), Ok(vec![(412, later), (500, last.clone())]));
        assert_eq!(twice.changing_to(&last, 412).unwrap().after_changes(), Ok(vec![(412, last)]));
    }

    #[test]
    fn what_shapes_the_buffers_cannot_change() {
        let error = Settings::default().changing_to(&with(&["sift.max_keypoints=500"]), 9);
        assert!(error.unwrap_err().to_string().contains("`sift.max_keypoints` is unusable"));
    }
}
