//! Reads a recording's `calibration.toml`.

use crate::geometry::{Calibration, DepthCamera, Intrinsics};
use crate::util::text::{TextError, TextFile};
use serde::Deserialize;
use std::path::Path;

// This repeats the fields of `Calibration`, since `serde(flatten)` would lose an error's line.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CalibrationFile {
    /// The device's name, which selects a preset of the settings.
    pub camera: Option<String>,
    depth_units_per_metre: f64,
    colour: Intrinsics,
    depth: Option<DepthCamera>,
}

impl CalibrationFile {
    pub fn read(path: &Path) -> Result<Self, TextError> {
        let file = TextFile::read(path)?;
        toml::from_str(&file.text).map_err(|error| {
            let before = error.span().and_then(|span| file.text.get(..span.start));
            let line = before.map(|text| text.matches('\n').count() + 1);
            TextError { line, ..file.error(error.message()) }
        })
    }

    pub fn calibration(&self) -> Calibration {
        let Self { depth_units_per_metre, colour, depth, .. } = *self;
        Calibration { depth_units_per_metre, colour, depth }
    }
}
