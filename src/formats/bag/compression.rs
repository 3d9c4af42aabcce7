//! Decompresses chunks and messages, never beyond a given size.

use super::file::{MAX_RECORD_BYTES, ZSTD_MAGIC};
use crate::formats::Parsed;
use crate::formats::ros::Serialization;
use std::borrow::Cow;
use std::io::Read;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Compression {
    None,
    Lz4,
    Zstd,
    Bzip2,
}

impl Compression {
    pub fn from_name(name: &[u8]) -> Parsed<Self> {
        match name {
            b"" | b"none" => Ok(Self::None),
            b"lz4" => Ok(Self::Lz4),
            b"zstd" => Ok(Self::Zstd),
            b"bz2" => Ok(Self::Bzip2),
            _ => Err("a chunk's compression is not lz4, zstd or bz2".into()),
        }
    }

    /// Appends at most `limit` bytes to `out`. On an error, `out` keeps what was decoded before it.
    pub fn decompress(self, input: &[u8], limit: u64, out: &mut Vec<u8>) -> Parsed<()> {
        let damaged = |error: std::io::Error| format!("compressed data is damaged: {error}");
        let reader: Box<dyn Read> = match self {
            Self::None => Box::new(input),
            Self::Lz4 => Box::new(lz4_flex::frame::FrameDecoder::new(input)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(input).map_err(damaged)?),
            Self::Bzip2 => Box::new(bzip2::bufread::BzDecoder::new(input)),
        };
        reader.take(limit).read_to_end(out).map(drop).map_err(damaged)
    }
}

/// Returns the first `limit` decompressed bytes, or `None` if `bytes` are not a zstd frame.
fn decompress_if_zstd(bytes: &[u8], limit: u64) -> Parsed<Option<Vec<u8>>> {
    if !bytes.starts_with(ZSTD_MAGIC) {
        return Ok(None);
    }
    let mut out = Vec::new();
    Compression::Zstd.decompress(bytes, limit.min(MAX_RECORD_BYTES), &mut out)?;
    Ok(Some(out))
}

/// Decompresses the first `limit` bytes of zstd, gzip or zlib data.
pub fn decompress_any(bytes: &[u8], limit: u64) -> Parsed<Vec<u8>> {
    if let Some(out) = decompress_if_zstd(bytes, limit)? {
        return Ok(out);
    }
    let reader: Box<dyn Read> = match bytes {
        [0x1F, 0x8B, ..] => Box::new(flate2::read::GzDecoder::new(bytes)),
        _ => Box::new(flate2::read::ZlibDecoder::new(bytes)),
    };
    let mut out = Vec::new();
    let read = reader.take(limit.min(MAX_RECORD_BYTES)).read_to_end(&mut out);
    read.map(|_| out).map_err(|error| format!("compressed data is damaged: {error}"))
}

/// Undoes rosbag2's compression of single messages, as far as the first `limit` bytes.
/// A message that is not compressed is returned whole.
pub fn decompress_message(
    message: &[u8],
    serialization: Serialization,
    limit: u64,
) -> Parsed<Cow<'_, [u8]>> {
    // CDR never begins with zstd's magic number, but a ROS 1 message might by chance.
    let decompressed = match serialization {
        Serialization::Cdr => decompress_if_zstd(message, limit)?,
        Serialization::Ros1 => None,
    };
    Ok(decompressed.map_or(Cow::Borrowed(message), Cow::Owned))
}
