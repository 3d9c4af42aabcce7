//! Chunks, which are runs of records that ROS 1 bags and MCAP compress together.

use super::compression::Compression;
use super::file::{BagFile, MAX_RECORD_BYTES};
use crate::formats::Parsed;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

/// The most that is reserved for a chunk's stated size. Beyond it, memory grows with the real output.
const MAX_RESERVED_BYTES: u64 = 8 << 20;
/// This is enough for a few threads whose colour and depth lie in different chunks.
const CACHED_CHUNKS: usize = 4;

/// Where a chunk's records lie in the file, and how they are compressed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Chunk {
    offset: u64,
    stored_len: u32,
    /// `None` if the chunk was never finished, and so holds as much as can be decompressed.
    decompressed_len: Option<u32>,
    compression: Compression,
}

impl Chunk {
    pub(super) fn new(
        offset: u64,
        stored_len: u64,
        decompressed_len: u64,
        compression: Compression,
    ) -> Parsed<Self> {
        let claimed = stored_len.max(decompressed_len);
        if claimed > MAX_RECORD_BYTES {
            return Err(format!("a chunk claims {claimed} bytes, which is too many"));
        }
        let decompressed_len = Some(decompressed_len as u32);
        Ok(Self { offset, stored_len: stored_len as u32, decompressed_len, compression })
    }

    /// The chunk that was being written when the file ended.
    pub(super) fn unfinished(file: &BagFile, offset: u64, compression: Compression) -> Self {
        let stored_len = file.len.saturating_sub(offset).min(MAX_RECORD_BYTES) as u32;
        Self { offset, stored_len, decompressed_len: None, compression }
    }

    pub(super) fn offset_if_uncompressed(&self) -> Option<u64> {
        (self.compression == Compression::None).then_some(self.offset)
    }

    pub(super) fn decompress(&self, file: &BagFile) -> Parsed<Vec<u8>> {
        let stored = file.read(self.offset, self.stored_len.into())?;
        if self.compression == Compression::None {
            return Ok(stored);
        }
        let Some(len) = self.decompressed_len.map(u64::from) else {
            let mut out = Vec::new();
            // An unfinished stream always ends in an error, and what precedes the error is wanted.
            let _ = self.compression.decompress(&stored, MAX_RECORD_BYTES, &mut out);
            return Ok(out);
        };
        let mut out = Vec::with_capacity(len.min(MAX_RESERVED_BYTES) as usize + 64);
        // Asking for one byte more makes the decoder reach and verify its checksum.
        self.compression.decompress(&stored, len + 1, &mut out)?;
        if out.len() as u64 == len { Ok(out) } else { Err("a chunk has the wrong size".into()) }
    }
}

/// A file's index, and a chunk's offset in that file.
type ChunkKey = (u32, u64);
/// The first thread that needs a chunk decompresses it, and any others wait for that thread.
type LazyChunk = Arc<OnceLock<Parsed<Vec<u8>>>>;

/// The most recently used chunks, newest first. One chunk may hold many frames.
#[derive(Default)]
pub(super) struct ChunkCache(Mutex<VecDeque<(ChunkKey, LazyChunk)>>);

impl ChunkCache {
    /// Copies `range` out of the decompressed chunk.
    pub fn read(
        &self,
        file_index: u32,
        file: &BagFile,
        chunk: Chunk,
        range: Range<usize>,
    ) -> Parsed<Vec<u8>> {
        let entry = self.entry((file_index, chunk.offset));
        let bytes = entry.get_or_init(|| chunk.decompress(file)).as_ref().map_err(String::clone)?;
        Ok(bytes.get(range).ok_or("the file has changed since it was opened")?.to_vec())
    }

    fn entry(&self, key: ChunkKey) -> LazyChunk {
        let mut entries = self.0.lock();
        let position = entries.iter().position(|(other, _)| *other == key);
        let (_, entry) = position.and_then(|i| entries.remove(i)).unwrap_or_default();
        entries.truncate(CACHED_CHUNKS - 1);
        entries.push_front((key, entry.clone()));
        entry
    }
}
