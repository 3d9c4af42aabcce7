//! Bounds-checked reads from one file of a bag.

use crate::formats::Parsed;
use parking_lot::Mutex;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

/// The largest chunk or message that is accepted. Recorders close chunks after a few megabytes.
pub const MAX_RECORD_BYTES: u64 = 512 << 20;
pub(super) const ZSTD_MAGIC: &[u8] = &[0x28, 0xB5, 0x2F, 0xFD];

/// One file, open for reading only.
pub(super) struct BagFile {
    pub path: PathBuf,
    pub len: u64,
    /// Whether this is the unpacked copy of the file at `path`. The copy has no name.
    pub is_unpacked: bool,
    file: Mutex<File>,
    /// The connection through which an SQLite file's rows are fetched, opened on first use.
    pub database: Mutex<Option<rusqlite::Connection>>,
}

impl BagFile {
    pub fn open(path: &Path) -> Parsed<Self> {
        let file = File::open(path).map_err(|error| error.to_string())?;
        let len = file.metadata().map_err(|error| error.to_string())?.len();
        Ok(Self {
            path: path.into(),
            len,
            is_unpacked: false,
            file: file.into(),
            database: None.into(),
        })
    }

    /// If the whole file is compressed, unpacks it into a temporary one that goes with this value,
    /// even if the program is killed. A cut or damaged file yields what precedes the fault.
    pub fn unpacked(self) -> Parsed<Self> {
        if self.read_at_most(0, ZSTD_MAGIC.len() as u64)? != ZSTD_MAGIC {
            return Ok(self);
        }
        let no_room = |error| {
            let folder = std::env::temp_dir();
            format!(
                "cannot be unpacked in {}: {error}; make room there, name another folder in \
                 TMPDIR, or unpack it with `zstd -d`",
                folder.display()
            )
        };
        let mut packed = self.file.into_inner();
        let decoder = packed.rewind().and_then(|()| zstd::Decoder::new(packed));
        let mut decoder = decoder.map_err(|error| error.to_string())?;
        let mut copy = tempfile::tempfile().map_err(no_room)?;
        let mut buffer = vec![0; 1 << 17];
        let mut len = 0;
        while let Ok(count @ 1..) = decoder.read(&mut buffer) {
            copy.write_all(&buffer[..count]).map_err(no_room)?;
            len += count as u64;
        }
        Ok(Self {
            path: self.path,
            len,
            is_unpacked: true,
            file: copy.into(),
            database: self.database,
        })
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
