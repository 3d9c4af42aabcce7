//! An append-only file that never ends in a partial row.

use super::error::{OutputError, writing};
use std::fs::{File, TryLockError};
use std::io::Write;
use std::path::{Path, PathBuf};

pub(super) struct RowFile {
    path: PathBuf,
    /// `None` once a write has failed. No row may follow that, or the file would have a gap.
    file: Option<File>,
    length: u64,
}

impl RowFile {
    pub fn create(path: PathBuf) -> Result<Self, OutputError> {
        let file = File::create(&path).map_err(writing(&path))?;
        // Not every file system has locks, and a run needs none.
        _ = file.try_lock();
        Ok(Self { file: Some(file), path, length: 0 })
    }

    /// Whether any process holds the lock that [`Self::create`] takes.
    pub fn is_in_use(path: &Path) -> bool {
        let is_locked =
            |file: File| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        path.is_file() && File::open(path).is_ok_and(is_locked)
    }

    /// Makes its errors name the file in `folder`.
    pub fn note_moved_to(&mut self, folder: &Path) {
        self.path = folder.join(self.path.file_name().unwrap_or_default());
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// Writes without buffering, so that even a killed run leaves the rows.
    pub fn append(&mut self, rows: &[u8]) -> Result<(), OutputError> {
        let closed = || std::io::Error::other("an earlier row failed");
        let mut file = self.file.take().ok_or_else(closed).map_err(writing(&self.path))?;
        // A partial row could parse as a different one, so the file is truncated again.
        let written = file.write_all(rows).inspect_err(|_| _ = file.set_len(self.length));
        written.map_err(writing(&self.path))?;
        self.file = Some(file);
        self.length += rows.len() as u64;
        Ok(())
    }
}
