//! A recording's `calibration.toml`.

use crate::geometry::{BIAS_COLUMNS, BIAS_ROWS, Calibration, DepthCamera, Intrinsics, Timing};
use crate::source::SourceError;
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
    depth_bias_per_m: Option<[[f64; BIAS_COLUMNS]; BIAS_ROWS]>,
    colour: Intrinsics,
    depth: Option<DepthCamera>,
    timing: Option<Timing>,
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

    /// The text of such a file.
    pub fn text(calibration: &Calibration, camera: Option<&str>) -> String {
        let name = camera.map(|name| format!("camera = {}\n", toml::Value::from(name)));
        name.unwrap_or_default()
            + &toml::to_string(calibration).expect("a calibration is plain data")
    }

    pub fn calibration(&self) -> Calibration {
        let Self { depth_units_per_metre, depth_bias_per_m, colour, depth, timing, .. } = *self;
        Calibration { depth_units_per_metre, depth_bias_per_m, colour, depth, timing }
    }
}

/// Reads a `calibration.toml`, or a run's `calibration_found.toml`.
pub fn read_calibration(path: impl AsRef<Path>) -> Result<Calibration, SourceError> {
    Ok(CalibrationFile::read(path.as_ref())?.calibration())
}
