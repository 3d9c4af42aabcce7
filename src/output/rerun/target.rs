//! Where a log goes, parsed from text.

use super::RerunError;
use rerun::external::re_uri::ProxyUri;
use std::path::{Path, PathBuf};
use std::str::FromStr;

/// `FILE.rrd`, `spawn` for a new viewer, or the URL of a running one.
#[derive(Debug, Clone)]
pub struct RerunTarget(pub(super) TargetKind);

#[derive(Debug, Clone)]
pub(super) enum TargetKind {
    File(PathBuf),
    Spawn,
    Viewer(ProxyUri),
}

impl FromStr for RerunTarget {
    type Err = RerunError;

    fn from_str(text: &str) -> Result<Self, RerunError> {
        let is_rrd = Path::new(text).extension().is_some_and(|end| end.eq_ignore_ascii_case("rrd"));
        let kind = match text {
            "spawn" => Some(TargetKind::Spawn),
            _ if text.contains("://") => text.parse().ok().map(TargetKind::Viewer),
            _ => is_rrd.then(|| TargetKind::File(text.into())),
        };
        kind.map(Self).ok_or(RerunError::Target)
    }
}
