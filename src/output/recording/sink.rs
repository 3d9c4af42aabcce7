//! Puts MCAP records on disk in whole batches, so that a failed write can be undone.

use super::RecordingError;
use parking_lot::Mutex;
use std::fs::File;
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;

/// Where a recording goes.
pub(super) trait Disk: Write + Send {
    /// Keeps the first `length` bytes, and continues after them.
    fn cut_to(&mut self, length: u64) -> io::Result<()>;
}

impl Disk for File {
    fn cut_to(&mut self, length: u64) -> io::Result<()> {
        self.set_len(length)?;
        self.seek(SeekFrom::Start(length)).map(drop)
    }
}

pub(super) fn create(path: &Path, force: bool) -> Result<Box<dyn Disk>, RecordingError> {
    match if force { File::create(path) } else { File::create_new(path) } {
        Ok(file) => Ok(Box::new(file)),
        Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {
            Err(RecordingError::Exists(path.into()))
        }
        Err(cause) => Err(RecordingError::write(path, cause)),
    }
}

/// The records that are encoded but not yet on disk. Clones share them.
#[derive(Clone, Default)]
pub(super) struct Batch(Arc<Mutex<Vec<u8>>>);

impl Batch {
    pub fn take(&self) -> Vec<u8> {
        std::mem::take(&mut self.0.lock())
    }
}

impl Write for Batch {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) struct Sink {
    disk: Box<dyn Disk>,
    /// The length after the last whole batch, and after the one before.
    ends: [u64; 2],
    failed: bool,
}

impl Sink {
    pub fn new(disk: Box<dyn Disk>) -> Self {
        Self { disk, ends: [0; 2], failed: false }
    }

    pub fn bytes(&self) -> u64 {
        self.ends[0]
    }

    /// Appends whole records. On failure the file is closed after the last that fitted.
    pub fn append(&mut self, records: &[u8]) -> io::Result<()> {
        if self.failed {
            return Err(io::Error::other("an earlier write failed"));
        }
        match self.disk.write_all(records) {
            Ok(()) if records.is_empty() => {}
            Ok(()) => self.ends = [self.ends[0] + records.len() as u64, self.ends[0]],
            Err(error) => {
                self.failed = true;
                self.close_without_index();
                return Err(error);
            }
        }
        Ok(())
    }

    /// Most readers refuse a file without a footer. If even that has no room, a batch gives way.
    fn close_without_index(&mut self) {
        let record = |opcode: u8, length: usize| {
            [&[opcode], &(length as u64).to_le_bytes()[..], &vec![0; length]].concat()
        };
        let (data_end, footer) = (mcap::records::op::DATA_END, mcap::records::op::FOOTER);
        let ending = [record(data_end, 4), record(footer, 20), mcap::MAGIC.to_vec()].concat();
        for end in self.ends.into_iter().filter(|&end| end > 0) {
            if self.disk.cut_to(end).is_ok() {
                self.ends[0] = end;
                if self.disk.write_all(&ending).is_ok() {
                    self.ends[0] += ending.len() as u64;
                    return;
                }
            }
        }
    }
}
