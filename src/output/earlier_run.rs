//! Keeps an earlier run's files until the run that replaces them has a pose to show.

use super::error::{OutputError, writing};
use super::file_names::{MASKS, earlier_files};
use crate::util::atomic::Unfinished;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// The folder inside the run's own that holds the new files meanwhile.
const STAGING: &str = "next-run.partial";

pub(super) struct EarlierRun {
    /// Each file, with when it was last written.
    files: Vec<(PathBuf, Option<SystemTime>)>,
    staging: Unfinished,
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.symlink_metadata().and_then(|found| found.modified()).ok()
}

impl EarlierRun {
    /// Returns `None` if `folder` holds no file of a run.
    pub fn in_folder(folder: &Path) -> Result<Option<Self>, OutputError> {
        // A run that was killed leaves its own.
        let staging = folder.join(STAGING);
        _ = fs::remove_dir_all(&staging);
        let files: Vec<_> =
            earlier_files(folder).map(|file| (file.clone(), modified(&file))).collect();
        if files.is_empty() {
            return Ok(None);
        }
        fs::create_dir(&staging).map_err(writing(&staging))?;
        Ok(Some(Self { files, staging: Unfinished::new(staging) }))
    }

    /// Where the new run writes until [`Self::replace`].
    pub fn staging(&self) -> &Path {
        self.staging.path()
    }

    /// Deletes the earlier files, and moves the new ones into `folder`.
    pub fn replace(self, folder: &Path) -> Result<(), OutputError> {
        // A map that has changed is the new run's own, which another thread writes in place.
        for (file, _) in self.files.iter().filter(|(file, was)| modified(file) == *was) {
            fs::remove_file(file).map_err(writing(file))?;
        }
        if self.staging().join(MASKS).exists() {
            fs::create_dir_all(folder.join(MASKS)).map_err(writing(folder))?;
        }
        for staged in earlier_files(self.staging()) {
            let path = folder.join(staged.strip_prefix(self.staging()).unwrap_or(&staged));
            fs::rename(&staged, &path).map_err(writing(&path))?;
        }
        Ok(())
    }
}
