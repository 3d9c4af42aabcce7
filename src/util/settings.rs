//! Declares tables of settings. Their defaults and explanations are in `config/default.toml` alone.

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
    /// The range that is allowed.
    pub allowed: String,
}

pub(crate) fn default_value<T: DeserializeOwned>(table: &str, field: &str) -> T {
    let value = DEFAULTS[table][field].clone();
    value.try_into().expect("config/default.toml matches the settings types")
}

/// One table of settings, whose fields are set by their names.
pub(crate) trait Fields {
    /// Returns whether the table has such a `field`.
    fn set(&mut self, field: &str, value: toml::Value) -> Result<bool, toml::de::Error>;
}

/// Each setting in `tables`, as its table's name, its own name and its value.
pub(crate) fn entries(tables: &toml::Table) -> impl Iterator<Item = (&str, &str, &toml::Value)> {
    tables.iter().flat_map(|(table, fields)| {
        let fields = fields.as_table().into_iter().flatten();
        fields.map(move |(field, value)| (table.as_str(), field.as_str(), value))
    })
}

/// Declares the type of one table: each field as `name: type`, with `= min..=max` if bounded.
///
/// The public field of a retired key moves to a trailing `retired { name: type, }`. It then keeps
/// its users compiling, but is deprecated, starts as zero, and is never written to a file.
macro_rules! settings {
    ($(#[$meta:meta])* $name:ident in $table:literal {
        $($field:ident: $type:ty $(= $range:expr)?,)*
    } $(retired { $($retired:ident: $retired_type:ty,)* })?) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(deny_unknown_fields)]
        #[non_exhaustive]
        pub struct $name {
            $(#[doc = concat!("`", $table, ".", stringify!($field), "` in `config/default.toml`.")]
            pub $field: $type,)*
            $($(/// This setting is retired.
            #[deprecated = "this setting is retired, and the field has no effect"]
            #[serde(default, skip_serializing)]
            pub $retired: $retired_type,)*)?
        }

        impl Default for $name {
            #[allow(deprecated, reason = "a table may have retired fields")]
            fn default() -> Self {
                Self {
                    $($field: $crate::util::settings::default_value($table, stringify!($field)),)*
                    $($($retired: Default::default(),)*)?
                }
            }
        }

        impl $crate::util::settings::Fields for $name {
            fn set(&mut self, field: &str, value: toml::Value) -> std::result::Result<bool, toml::de::Error> {
                match field {
                    $(stringify!($field) => self.$field = value.try_into()?,)*
                    _ => return Ok(false),
                }
                Ok(true)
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

#[cfg(test)]
mod tests {
    settings! {
        WithRetiredField in "noise" {
            depth_floor_m: f32,
            depth_at_1m_m: f32,
            keypoint_px: f32 = 0.1..=10.0,
        } retired {
            blur_px: f32,
        }
    }

    #[test]
    #[expect(deprecated, reason = "this tests a retired field")]
    fn a_retired_field_needs_no_default_and_is_not_written() {
        let settings = WithRetiredField { blur_px: 2.0, ..Default::default() };
        assert_eq!(settings.validate(), Ok(()));
        let text = toml::to_string(&settings).unwrap();
        assert!(text.contains("keypoint_px") && !text.contains("blur_px"), "{text}");
    }
}
