//! Declares a table of settings. Defaults, units and reasons stand once, in `config/default.toml`.

use serde::de::DeserializeOwned;
use std::sync::LazyLock;

/// The text of `config/default.toml`.
pub(crate) const DEFAULT_TOML: &str = include_str!("../../config/default.toml");

/// Every table of `config/default.toml`.
pub(crate) static DEFAULTS: LazyLock<toml::Table> =
    LazyLock::new(|| DEFAULT_TOML.parse().expect("config/default.toml is valid TOML"));

/// A setting whose value lies outside what the method can work with.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("`{key}` is {value}, but must be {allowed}")]
#[non_exhaustive]
pub struct OutOfRange {
    /// The setting, as `table.name`.
    pub key: String,
    /// The value that was given.
    pub value: String,
    /// The values that would do.
    pub allowed: String,
}

pub(crate) fn default_table<T: DeserializeOwned>(name: &str) -> T {
    DEFAULTS[name].clone().try_into().expect("config/default.toml matches the settings types")
}

/// Declares the type of one table: each field as `name: type`, with `= min..=max` if bounded.
macro_rules! settings {
    ($(#[$meta:meta])* $name:ident in $table:literal {
        $($field:ident: $type:ty $(= $range:expr)?,)*
    }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(deny_unknown_fields)]
        #[non_exhaustive]
        pub struct $name {
            $(#[doc = concat!("`", $table, ".", stringify!($field), "` in `config/default.toml`.")]
            pub $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                $crate::util::settings::default_table($table)
            }
        }

        impl $name {
            /// Names the first value that is out of range. NaN is out of every range.
            pub(crate) fn validate(&self) -> std::result::Result<(), $crate::util::settings::OutOfRange> {
                $($(
                    let range: std::ops::RangeInclusive<$type> = $range;
                    if !range.contains(&self.$field) {
                        return Err($crate::util::settings::OutOfRange {
                            key: concat!($table, ".", stringify!($field)).into(),
                            value: self.$field.to_string(),
                            allowed: format!("from {} to {}", range.start(), range.end()),
                        });
                    }
                )?)*
                Ok(())
            }
        }
    };
}
pub(crate) use settings;
