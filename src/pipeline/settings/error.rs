//! The errors of reading and checking settings.

use crate::util::settings::{DEFAULTS, OutOfRange, entries};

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
        /// The nearest key, or where to find them all.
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

impl SettingsError {
    /// Suggests the nearest key if `key` looks like a misspelling of it, or lacks only its table.
    pub(super) fn unknown(key: &str) -> Self {
        let distance_to = |table: &str, field: &str| {
            let known = format!("{table}.{field}");
            (strsim::levenshtein(key, &known).min(strsim::levenshtein(key, field)), known)
        };
        let nearest = entries(&DEFAULTS).map(|(table, field, _)| distance_to(table, field)).min();
        let advice = match nearest {
            Some((distance, known)) if 3 * distance <= key.len() => {
                format!("did you mean `{known}`?")
            }
            _ => "`Settings::DEFAULT_TOML` lists them all".into(),
        };
        Self::Unknown { key: key.into(), advice }
    }

    pub(super) fn unusable(key: &str, cause: impl Into<String>) -> Self {
        Self::Unusable { key: key.into(), cause: cause.into() }
    }
}
