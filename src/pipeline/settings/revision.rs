//! Revisions of the defaults, by which a run's `config.toml` tells chosen values from default ones.

use super::{Settings, SettingsError};
use crate::util::settings::entries;
use std::collections::BTreeMap;
use toml::{Table, Value};

/// Revision 1 lists every default, and each later one those that it changed or added.
pub(super) const REVISIONS: &[&str] = &[
    include_str!("../../../config/revisions/1.toml"),
    include_str!("../../../config/revisions/2.toml"),
    include_str!("../../../config/revisions/3.toml"),
    include_str!("../../../config/revisions/4.toml"),
    include_str!("../../../config/revisions/5.toml"),
];

/// The first release wrote no `[defaults]` table, and began its files with this comment.
const REVISION_1_HEADER: &str = "# bundleflow 0.1.0 ran with these settings";

/// Values by their key, as `table.field`.
type Values = BTreeMap<String, Value>;

impl Settings {
    /// All the settings with the current revision of the defaults, for a run's `config.toml`.
    pub(crate) fn to_run_toml(&self) -> String {
        format!(
            "# A value below that was the default in this revision follows later defaults.\n\
             # Delete this table to pin every value.\n\
             [defaults]\nrevision = {}\n\n{}",
            REVISIONS.len(),
            self.to_toml()
        )
    }
}

/// Removes the `[defaults]` table from a file's `tables`, and returns the defaults that the file was
/// written with. There are none if a person or a later release wrote it, so every value counts.
pub(super) fn take_defaults(
    text: &str,
    tables: &mut Table,
    revisions: &[&str],
) -> Result<Values, SettingsError> {
    let revision = match tables.remove("defaults") {
        Some(table) => revision_in(&table).ok_or_else(|| {
            SettingsError::unusable("defaults.revision", "it must be a whole number from 1")
        })?,
        None if text.starts_with(REVISION_1_HEADER) => 1,
        None => return Ok(Values::new()),
    };
    Ok(revisions.get(..revision).map(accumulate).unwrap_or_default())
}

pub(super) fn by_key(tables: &Table) -> Values {
    entries(tables)
        .map(|(table, field, value)| (format!("{table}.{field}"), value.clone()))
        .collect()
}

fn revision_in(table: &Value) -> Option<usize> {
    let revision = table.get("revision")?.as_integer()?;
    usize::try_from(revision).ok().filter(|&revision| revision >= 1)
}

fn accumulate(revisions: &[&str]) -> Values {
    let mut values = Values::new();
    for text in revisions {
        values.extend(by_key(&text.parse().expect("config/revisions holds valid TOML")));
    }
    values
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::settings::retired;

    #[test]
    fn the_last_revision_has_today_s_defaults() {
        let kept = accumulate(REVISIONS);
        let missing: Vec<_> = by_key(&Settings::default().to_table())
            .into_iter()
            .filter(|(key, value)| kept.get(key) != Some(value))
            .map(|(key, value)| format!("{key} = {value}"))
            .collect();
        assert!(
            missing.is_empty(),
            "the defaults have changed; add config/revisions/{}.toml to REVISIONS, with:\n{}",
            REVISIONS.len() + 1,
            missing.join("\n")
        );
    }

    /// The fixture is that of a run of two frames with default settings.
    #[test]
    fn revision_1_has_the_defaults_of_the_first_release() {
        let text = include_str!("../../../tests/released/config-0.1.toml");
        let mut tables: Table = text.parse().unwrap();
        tables.remove("calibration");
        tables["capture"]["end_frame"] = 0.into();
        let defaults = take_defaults(text, &mut tables, REVISIONS).unwrap();
        assert_eq!(defaults, by_key(&tables));
    }

    #[test]
    fn every_key_of_any_revision_is_a_setting_or_retired() {
        let today = by_key(&Settings::default().to_table());
        for key in accumulate(REVISIONS).keys() {
            let is_read = retired::current_key(key).is_none_or(|key| today.contains_key(key));
            assert!(is_read, "`{key}` is no longer read; add it to RETIRED");
        }
    }
}
