//! Plumbing that knows nothing of SLAM.

pub(crate) mod atomic;
pub(crate) mod columns;
#[cfg(test)]
pub(crate) mod properties;
pub(crate) mod settings;
pub(crate) mod text;
