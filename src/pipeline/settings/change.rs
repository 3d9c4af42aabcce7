//! Works out the settings that hold after each [`Change`], and the change between two settings.

use super::{Change, Settings, SettingsError};
use crate::util::settings::{DEFAULTS, entries};

/// Keys with these prefixes choose the frames or the senses, or size buffers that outlive a frame.
const FIXED_DURING_A_RUN: [&str; 7] = [
    "capture.",
    "sift.max_keypoints",
    "scene_flow.min_width",
    "tracking.lag_frames",
    "imu.",
    "odometry.",
    "dense.",
];

impl Settings {
    /// The assignments, as [`Self::set`] takes them, that turn `other` into these settings.
    #[doc(hidden)]
    pub fn differences_from(&self, other: &Self) -> Vec<String> {
        let pairs = self.values().into_iter().zip(other.values());
        let differing = pairs.filter(|(own, other)| own != other);
        differing.map(|((key, value), _)| format!("{key}={value}")).collect()
    }

    /// Each setting as `table.key`, with its value as TOML, in the order of `config/default.toml`.
    #[doc(hidden)]
    pub fn values(&self) -> Vec<(String, String)> {
        let own = self.to_table();
        entries(&DEFAULTS)
            .map(|(table, field, _)| (format!("{table}.{field}"), own[table][field].to_string()))
            .collect()
    }

    /// Returns these settings with a change to `later` at the frame at `position`. Any changes from
    /// that frame on are dropped.
    #[doc(hidden)]
    pub fn changing_to(&self, later: &Self, position: usize) -> Result<Self, SettingsError> {
        let mut changing = self.clone();
        changing.changes.retain(|change| change.from_frame < position);
        let set = later.differences_from(&changing.at_the_end()?);
        changing.changes.push(Change { from_frame: position, set });
        changing.validate()?;
        Ok(changing)
    }

    /// The settings after the last [`Change`].
    #[doc(hidden)]
    pub fn at_the_end(&self) -> Result<Self, SettingsError> {
        Ok(self.after_changes()?.pop().map_or_else(|| self.clone(), |(_, last)| last))
    }

    /// The position of each [`Change`], and the settings after it.
    pub(crate) fn after_changes(&self) -> Result<Vec<(usize, Self)>, SettingsError> {
        let unusable = |key: &str, cause: &str| Err(SettingsError::unusable(key, cause));
        if !self.changes.is_sorted_by(|a, b| a.from_frame < b.from_frame) {
            return unusable("change.from_frame", "each must be above the one before");
        }
        let mut current = Self { changes: Vec::new(), ..self.clone() };
        let mut schedule = Vec::new();
        for change in &self.changes {
            current.set(&change.set)?;
            if !current.changes.is_empty() || current.calibration != self.calibration {
                return unusable("change.set", "it can hold only settings");
            }
            for difference in current.differences_from(self) {
                if FIXED_DURING_A_RUN.iter().any(|prefix| difference.starts_with(prefix)) {
                    let key = difference.split('=').next().unwrap_or_default();
                    return unusable(key, "it cannot change during a run; apply it throughout");
                }
            }
            schedule.push((change.from_frame, current.clone()));
        }
        Ok(schedule)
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
    fn a_setting_that_sizes_the_buffers_cannot_change() {
        let error = Settings::default().changing_to(&with(&["sift.max_keypoints=500"]), 9);
        assert!(error.unwrap_err().to_string().contains("`sift.max_keypoints` is unusable"));
    }
}
