//! Plumbing that knows nothing of SLAM.

pub(crate) mod atomic;
pub(crate) mod columns;
pub(crate) mod settings;
pub(crate) mod text;
