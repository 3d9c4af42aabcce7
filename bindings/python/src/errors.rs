//! The library's errors as Python's exceptions.

use bundleflow::PipelineError;
use bundleflow::source::SourceError;
use pyo3::PyErr;
use pyo3::exceptions::PyValueError;
use std::fmt::Display;

pyo3::import_exception!(bundleflow.errors, Error);

/// The library's advice names its own fields. These are the arguments that set them.
const ARGUMENTS: [(&str, &str); 9] = [
    ("CalibrationOverride::depth_units_per_metre", "depth_scale"),
    ("CalibrationOverride::", ""),
    ("Options::", ""),
    ("Request::", ""),
    ("Topics::colour", "colour_topic"),
    ("Topics::depth", "depth_topic"),
    ("Topics::stereo", "stereo"),
    ("source::open", "bundleflow.open"),
    ("`Backend::cpu`", "backend=\"cpu\""),
];

pub fn in_python(message: impl Display) -> String {
    ARGUMENTS
        .iter()
        .fold(message.to_string(), |text, (field, argument)| text.replace(field, argument))
}

/// Work has failed.
pub fn failure(error: impl Display) -> PyErr {
    Error::new_err(in_python(error))
}

/// An argument cannot be used.
pub fn invalid(error: impl Display) -> PyErr {
    PyValueError::new_err(in_python(error))
}

pub fn of_pipeline(error: PipelineError) -> PyErr {
    use PipelineError::*;
    match error {
        Settings(_) | Calibration(_) | ImageSize(_) | PairSize(_) | NoMap | IgnoreSize(..)
        | AllIgnored | Mount => invalid(error),
        _ => failure(error),
    }
}

pub fn of_source(error: SourceError) -> PyErr {
    match &error {
        SourceError::Open { cause, .. } => {
            std::io::Error::new(cause.kind(), in_python(&error)).into()
        }
        _ => failure(error),
    }
}
