//! The error that gives exit status 2.

/// The command line or the environment is at fault, and not the input.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadUsage(pub String);
