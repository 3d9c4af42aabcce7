//! Why a run cannot be logged.

use std::io;
use std::path::PathBuf;

/// The command that installs the viewer of the SDK's version.
fn install() -> String {
    format!("`pip install rerun-sdk=={}`", rerun::build_info().version)
}

/// A failure of the log. None of them touches the run's results.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RerunError {
    /// The text names no target.
    #[error(
        "give a file whose name ends in .rrd, `spawn` to start a viewer, or the URL of a running \
         one, as in {}",
        rerun::DEFAULT_CONNECT_URL
    )]
    Target,
    /// The file is already there.
    #[error("{} exists: choose another name, or pass `replace` to replace it", .0.display())]
    Taken(PathBuf),
    /// The file could not be written.
    #[error("cannot write {}: {cause}", .path.display())]
    Write {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// There is no viewer to start.
    #[error("there is no `rerun` viewer on the PATH: install it with {}", install())]
    NoViewer,
    /// The viewer is of this other version.
    #[error("the `rerun` viewer on the PATH is {0}: install the right one with {how}", how = install())]
    OtherViewer(String),
    /// There is no screen for a viewer.
    #[error("a viewer needs a display, and there is none: use an .rrd target")]
    NoDisplay,
    /// The viewer did not come up, for this reason.
    #[error(
        "the `rerun` viewer did not start ({0}): run it by itself to see why, or install it anew \
         with {how}",
        how = install()
    )]
    ViewerFailed(String),
    /// Nothing listens at the URL.
    #[error(
        "no viewer answers at {url} ({cause}): start one with `rerun`, which {} installs",
        install()
    )]
    #[non_exhaustive]
    Unreachable {
        /// The URL.
        url: String,
        /// What the system said.
        cause: io::Error,
    },
    /// The viewer was closed, or stopped reading, before it had the whole run.
    #[error(
        "the viewer at {url} {what}, so it lacks part of the run; an .rrd target keeps all of it, \
         and {} installs a viewer that matches",
        install()
    )]
    #[non_exhaustive]
    ViewerLost {
        /// Where it was.
        url: String,
        /// What it did.
        what: &'static str,
    },
    /// The SDK failed, for this reason.
    #[error("cannot log to rerun: {0}")]
    Sdk(String),
}

impl RerunError {
    pub(super) fn sdk(cause: impl ToString) -> Self {
        Self::Sdk(cause.to_string())
    }
}
