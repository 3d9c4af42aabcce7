//! Bounds-checked reads from one file of a bag.

use crate::formats::Parsed;
use parking_lot::Mutex;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

/// The largest chunk or message that is accepted. Recorders close chunks after a few megabytes.
pub const MAX_RECORD_BYTES: u64 = 512 << 20;

/// One file, open for reading only.
pub(super) struct BagFile {
    pub path: PathBuf,
    pub len: u64,
    file: Mutex<File>,
    /// The connection through which an SQLite file's rows are fetched, opened on first use.
    pub database: Mutex<Option<rusqlite::Connection>>,
}

impl BagFile {
    pub fn open(path: &Path) -> Parsed<Self> {
        let file = File::open(path).map_err(|error| error.to_string())?;
        let len = file.metadata().map_err(|error| error.to_string())?.len();
        Ok(Self { path: path.into(), len, file: file.into(), database: None.into() })
    }

    /// Reads exactly `len` bytes. The length is checked before anything is allocated.
    pub fn read(&self, offset: u64, len: u64) -> Parsed<Vec<u8>> {
        if len > MAX_RECORD_BYTES {
            return Err(format!("a record claims {len} bytes, which is too many"));
        }
        if len > self.len.saturating_sub(offset) {
            return Err("the file ends inside a record".into());
        }
        let mut bytes = vec![0; len as usize];
        let mut file = self.file.lock();
        let read = file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(&mut bytes));
        read.map(|()| bytes).map_err(|error| error.to_string())
    }

    pub fn read_at_most(&self, offset: u64, len: u64) -> Parsed<Vec<u8>> {
        self.read(offset, len.min(self.len.saturating_sub(offset)))
    }
}
