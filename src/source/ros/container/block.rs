//! Compressed runs of records.

use super::super::error::Parsed;
use super::{Part, Place};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::io::Read;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

/// The largest chunk or message that is believed. Recorders close chunks after a few megabytes.
pub(in super::super) const MAX_BYTES: u64 = 512 << 20;
pub(super) const ZSTD_MAGIC: &[u8] = &[0x28, 0xB5, 0x2F, 0xFD];
/// Beyond this, memory is only taken for bytes that really come out.
const MAX_RESERVED: u64 = 8 << 20;
/// Enough for colour and depth that lie in different chunks, on a few threads.
const RECENT_BLOCKS: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Codec {
    None,
    Lz4,
    Zstd,
    Bzip2,
}

impl Codec {
    pub fn named(name: &[u8]) -> Parsed<Self> {
        match name {
            b"" | b"none" => Ok(Self::None),
            b"lz4" => Ok(Self::Lz4),
            b"zstd" => Ok(Self::Zstd),
            b"bz2" => Ok(Self::Bzip2),
            _ => Err("a chunk's compression is not lz4, zstd or bz2".into()),
        }
    }

    /// Appends at most `limit` bytes to `out`, which keeps what came before an error.
    fn unpack(self, packed: &[u8], limit: u64, out: &mut Vec<u8>) -> Parsed<()> {
        let failed = |error: std::io::Error| format!("compressed data is damaged: {error}");
        let reader: Box<dyn Read> = match self {
            Self::None => Box::new(packed),
            Self::Lz4 => Box::new(lz4_flex::frame::FrameDecoder::new(packed)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(packed).map_err(failed)?),
            Self::Bzip2 => Box::new(bzip2::bufread::BzDecoder::new(packed)),
        };
        reader.take(limit).read_to_end(out).map(drop).map_err(failed)
    }
}

/// The first `limit` bytes of what a zstd frame holds, or `None` if `bytes` are not one.
pub(in super::super) fn unzstd(bytes: &[u8], limit: u64) -> Parsed<Option<Vec<u8>>> {
    if !bytes.starts_with(ZSTD_MAGIC) {
        return Ok(None);
    }
    let mut out = Vec::new();
    Codec::Zstd.unpack(bytes, limit.min(MAX_BYTES), &mut out)?;
    Ok(Some(out))
}

/// The body of a chunk.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(in super::super) struct Block {
    at: u64,
    len: u32,
    /// `None` if the chunk was never finished, and so holds as much as can be unpacked.
    size: Option<u32>,
    codec: Codec,
}

impl Block {
    pub(super) fn new(at: u64, len: u64, size: u64, codec: Codec) -> Parsed<Self> {
        match len.max(size) {
            claimed if claimed > MAX_BYTES => {
                Err(format!("a length claims {claimed} bytes, which no chunk has"))
            }
            _ => Ok(Self { at, len: len as u32, size: Some(size as u32), codec }),
        }
    }

    /// The chunk that was being written when the file ended.
    pub(super) fn unfinished(part: &Part, at: u64, codec: Codec) -> Self {
        Self { at, len: part.len.saturating_sub(at).min(MAX_BYTES) as u32, size: None, codec }
    }

    pub(super) fn unpack(&self, part: &Part) -> Parsed<Vec<u8>> {
        let packed = part.read(self.at, self.len.into())?;
        if self.codec == Codec::None {
            return Ok(packed);
        }
        let Some(size) = self.size.map(u64::from) else {
            let mut out = Vec::new();
            // It is bound to break off.
            let _ = self.codec.unpack(&packed, MAX_BYTES, &mut out);
            return Ok(out);
        };
        let mut out = Vec::with_capacity(size.min(MAX_RESERVED) as usize + 64);
        // One byte more, so that the decoder reaches its checksum.
        self.codec.unpack(&packed, size + 1, &mut out)?;
        if out.len() as u64 == size { Ok(out) } else { Err("a chunk has the wrong size".into()) }
    }

    /// The place of `len` bytes that end `end` bytes into the unpacked block.
    pub(super) fn place(self, end: usize, len: usize) -> Place {
        let (at, len) = ((end - len) as u32, len as u32);
        match self.codec {
            Codec::None => Place::Plain { at: self.at + u64::from(at), len },
            _ => Place::Packed { block: self, at, len },
        }
    }
}

type Unpacked = Arc<OnceLock<Parsed<Vec<u8>>>>;

/// The last few blocks, since one may hold many frames.
#[derive(Default)]
pub(super) struct RecentBlocks(Mutex<VecDeque<((u32, u64), Unpacked)>>);

impl RecentBlocks {
    pub fn copy(
        &self,
        file: u32,
        part: &Part,
        block: Block,
        range: Range<usize>,
    ) -> Parsed<Vec<u8>> {
        let key = (file, block.at);
        let unpacked = {
            let mut recent = self.0.lock();
            let found = recent.iter().position(|(other, _)| *other == key);
            let entry = found.and_then(|i| recent.remove(i)).unwrap_or((key, Arc::default()));
            recent.truncate(RECENT_BLOCKS - 1);
            recent.push_front(entry.clone());
            entry.1
        };
        let bytes = unpacked.get_or_init(|| block.unpack(part)).as_ref().map_err(String::clone)?;
        Ok(bytes.get(range).ok_or("the file has changed since it was opened")?.to_vec())
    }
}
