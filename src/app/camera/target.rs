//! The file to record to, checked before the camera is opened.

use crate::app::paths::has_extension;
use crate::app::usage::BadUsage;
use anyhow::bail;
use bundleflow::output::RecordingError;
use std::fs::{self, File};
use std::path::Path;

pub struct RecordTarget<'a> {
    pub(super) path: &'a Path,
    pub(super) force: bool,
}

impl<'a> RecordTarget<'a> {
    /// `played_bag` is the file that the SDK plays in place of a camera, if any.
    pub fn new(path: &'a Path, force: bool, played_bag: Option<&Path>) -> anyhow::Result<Self> {
        if !has_extension(path, &["mcap"]) {
            bail!(BadUsage(format!("{}: a recording's name must end in .mcap", path.display())));
        }
        if let Ok(existing) = path.canonicalize() {
            if played_bag.and_then(|bag| bag.canonicalize().ok()) == Some(existing) {
                bail!(BadUsage(format!("{} is the file being played", path.display())));
            }
            if !force {
                bail!(RecordingError::Exists(path.into()));
            }
        }
        Ok(Self { path, force })
    }

    /// Checks that the file can be written once `new_folder` has been made. It changes nothing.
    pub fn check_writable(&self, new_folder: Option<&Path>) -> anyhow::Result<()> {
        let absolute = |path: &Path| std::path::absolute(path).unwrap_or_default();
        let folder = absolute(self.path).with_file_name("");
        if !folder.exists() && new_folder.is_some_and(|new| absolute(new).starts_with(&folder)) {
            return Ok(());
        }
        let tried = match self.path.exists() {
            true => File::options().append(true).open(self.path).map(drop),
            false => File::create_new(self.path).and_then(|_| fs::remove_file(self.path)),
        };
        Ok(tried.map_err(|cause| RecordingError::Write { path: self.path.into(), cause })?)
    }
}
