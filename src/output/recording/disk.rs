//! Writes MCAP records to disk in batches, so that a failed write can be rolled back.

use super::RecordingError;
use mcap::records::op;
use parking_lot::Mutex;
use std::fs::File;
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;

/// The file that a recording is written to. Tests put one in its place that fills up or stalls.
pub(super) trait Disk: Write + Send {
    /// Keeps the first `length` bytes, and continues after them.
    fn truncate(&mut self, length: u64) -> io::Result<()>;
}

impl Disk for File {
    fn truncate(&mut self, length: u64) -> io::Result<()> {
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

/// Holds the records that are encoded but not yet on disk. Clones share one buffer.
#[derive(Clone, Default)]
pub(super) struct RecordBuffer(Arc<Mutex<Vec<u8>>>);

impl RecordBuffer {
    pub fn take(&self) -> Vec<u8> {
        std::mem::take(&mut self.0.lock())
    }
}

impl Write for RecordBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Appends batches of complete records, and leaves a valid MCAP file if a write fails.
pub(super) struct BatchWriter {
    disk: Box<dyn Disk>,
    /// The length of the file after the last complete batch.
    length: u64,
    /// The length of the file before that batch.
    previous_length: u64,
    has_failed: bool,
}

impl BatchWriter {
    pub fn new(disk: Box<dyn Disk>) -> Self {
        Self { disk, length: 0, previous_length: 0, has_failed: false }
    }

    pub fn bytes(&self) -> u64 {
        self.length
    }

    /// Appends a batch. On failure, the file is closed after the last batch that fitted.
    pub fn append(&mut self, records: &[u8]) -> io::Result<()> {
        if self.has_failed {
            return Err(io::Error::other("an earlier write failed"));
        }
        if let Err(error) = self.disk.write_all(records) {
            self.has_failed = true;
            self.close_without_index();
            return Err(error);
        }
        if !records.is_empty() {
            self.previous_length = self.length;
            self.length += records.len() as u64;
        }
        Ok(())
    }

    /// Writes a footer, without which most readers refuse the file. If the disk has no room even
    /// for that, the last batch is removed to make some.
    fn close_without_index(&mut self) {
        let zeroed_record = |opcode: u8, length: usize| {
            [&[opcode], &(length as u64).to_le_bytes()[..], &vec![0; length]].concat()
        };
        let data_end = zeroed_record(op::DATA_END, 4);
        let footer = zeroed_record(op::FOOTER, 20);
        let ending = [&data_end[..], &footer, mcap::MAGIC].concat();
        for length in [self.length, self.previous_length] {
            if length > 0 && self.disk.truncate(length).is_ok() {
                self.length = length;
                if self.disk.write_all(&ending).is_ok() {
                    self.length += ending.len() as u64;
                    return;
                }
            }
        }
    }
}
