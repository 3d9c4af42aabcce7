//! Keeps an earlier run's files until the run that replaces them has a pose to show.

use super::error::{OutputError, writing};
use super::file_names::{MASKS, earlier_files};
use crate::map::file::SavedMap;
use crate::util::atomic::Unfinished;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// The folder inside the run's own that holds the new files meanwhile.
const STAGING: &str = "next-run.partial";

pub(super) struct EarlierRun {
    files: Vec<EarlierFile>,
    staging: Unfinished,
}

#[derive(Clone)]
pub(super) struct EarlierFile {
    path: PathBuf,
    modified: Option<SystemTime>,
}

impl EarlierFile {
    pub fn remove_if_unchanged(&self) -> Result<(), OutputError> {
        if modified(&self.path) != self.modified {
            return Ok(());
        }
        fs::remove_file(&self.path).map_err(writing(&self.path))
    }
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
        let files: Vec<_> = earlier_files(folder)
            .map(|path| EarlierFile { modified: modified(&path), path })
            .collect();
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

    /// Deletes the earlier files, and moves the new ones into `folder`. The earlier map stays until
    /// another thread has written the new one over it, which a full disk may prevent.
    pub fn replace(self, folder: &Path) -> Result<Vec<EarlierFile>, OutputError> {
        let is_map = |file: &EarlierFile| {
            let name = file.path.file_name().unwrap_or_default();
            name.to_string_lossy().starts_with(SavedMap::FILE_NAME)
        };
        let (maps, others): (Vec<_>, Vec<_>) = self.files.iter().cloned().partition(is_map);
        others.iter().try_for_each(EarlierFile::remove_if_unchanged)?;
        if self.staging().join(MASKS).exists() {
            fs::create_dir_all(folder.join(MASKS)).map_err(writing(folder))?;
        }
        for staged in earlier_files(self.staging()) {
            let path = folder.join(staged.strip_prefix(self.staging()).unwrap_or(&staged));
            fs::rename(&staged, &path).map_err(writing(&path))?;
        }
        Ok(maps)
    }
}
