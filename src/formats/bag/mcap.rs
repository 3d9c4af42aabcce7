//! Reads MCAP files.
//!
//! The `mcap` crate's readers stop at the first fault and do not tell where a message lies, so the
//! four kinds of record that matter (schema, channel, message and chunk) are parsed here.

use super::chunk::Chunk;
use super::compression::Compression;
use super::file::BagFile;
use super::records::{Advance, PEEK_BYTES, RecordParser, walk};
use super::visitor::{Channel, Location, Visitor};
use crate::formats::Parsed;
use crate::formats::bytes::ByteReader;
use crate::formats::ros::Serialization;
use mcap::MAGIC;
use mcap::records::op;
use std::collections::HashMap;

/// Every record begins with its opcode and the length of its body.
const PREFIX_BYTES: u64 = 9;
/// A message's body begins with its channel, sequence number, log time and publish time.
const MESSAGE_HEADER_BYTES: usize = 22;
const FOOTER_BODY_BYTES: u64 = 20;

pub(super) fn scan(file: &BagFile, visitor: &mut dyn Visitor) -> Vec<String> {
    let mut parser = McapParser { file, visitor, message_types: HashMap::new(), is_chunked: false };
    // The summary repeats the channels, so they outlive damage to the chunks that declare them.
    // Damage to the summary itself loses no message.
    let _ = parser.read_summary_channels();
    let mut report = walk(file, MAGIC.len() as u64, &mut parser);
    if report.lacks_end {
        let loss = "was never closed or is cut short, so its last frames may be lost";
        report.losses.push(loss.into());
    }
    report.losses
}

/// Reads a record's opcode and the length of its body.
fn parse_prefix(record: &[u8]) -> Parsed<(u8, u64)> {
    let (&opcode, rest) = record.split_first().ok_or("the file ends inside a record")?;
    let len = rest.first_chunk().ok_or("the file ends inside a record")?;
    Ok((opcode, u64::from_le_bytes(*len)))
}

struct ChunkHeader {
    decompressed_len: u64,
    crc: u32,
    compression: Compression,
    /// Where the chunk's records begin, counted from its opcode.
    records_offset: u64,
    records_len: u64,
}

impl ChunkHeader {
    fn parse(record: &[u8]) -> Parsed<Self> {
        let mut reader = ByteReader::new(record);
        // The prefix is followed by the times of the first and the last message.
        reader.take(PREFIX_BYTES as usize + 16)?;
        let decompressed_len = reader.u64()?;
        let crc = reader.u32()?;
        let compression = Compression::from_name(reader.prefixed_bytes()?)?;
        let records_len = reader.u64()?;
        let records_offset = reader.position() as u64;
        Ok(Self { decompressed_len, crc, compression, records_offset, records_len })
    }

    /// Whether this chunk exactly fills a record body of `body_len` bytes.
    fn fills(&self, body_len: u64) -> bool {
        self.records_len.checked_add(self.records_offset - PREFIX_BYTES) == Some(body_len)
    }
}

struct McapParser<'a> {
    file: &'a BagFile,
    visitor: &'a mut dyn Visitor,
    /// The name of each schema, by its id.
    message_types: HashMap<u16, String>,
    is_chunked: bool,
}

impl McapParser<'_> {
    fn read_summary_channels(&mut self) -> Parsed<()> {
        let tail_len = FOOTER_BODY_BYTES + MAGIC.len() as u64;
        let tail = self.file.read(self.file.len.saturating_sub(tail_len), tail_len)?;
        let mut offset = ByteReader::new(&tail).u64()?;
        while offset != 0 && tail.ends_with(MAGIC) {
            let (opcode, len) = parse_prefix(&self.file.read(offset, PREFIX_BYTES)?)?;
            if matches!(opcode, op::SCHEMA | op::CHANNEL) {
                self.read_definition(opcode, &self.file.read(offset + PREFIX_BYTES, len)?)?;
            }
            offset = (offset + PREFIX_BYTES).saturating_add(len);
        }
        Ok(())
    }

    /// Reads the body of a schema or a channel.
    fn read_definition(&mut self, opcode: u8, body: &[u8]) -> Parsed<()> {
        let mut reader = ByteReader::new(body);
        let id = reader.u16()?;
        if opcode == op::SCHEMA {
            self.message_types.insert(id, reader.prefixed_str()?.to_owned());
            return Ok(());
        }
        let message_type = self.message_types.get(&reader.u16()?).map_or("", String::as_str);
        let topic = reader.prefixed_str()?;
        let serialization = match reader.prefixed_str()? {
            "cdr" => Some(Serialization::Cdr),
            "ros1" => Some(Serialization::Ros1),
            _ => None,
        };
        let mut entries = ByteReader::new(reader.prefixed_bytes()?);
        let mut metadata = Vec::new();
        while !entries.remaining().is_empty() {
            metadata.push((entries.prefixed_str()?, entries.prefixed_str()?));
        }
        let id = id.into();
        let metadata = &metadata;
        self.visitor.channel(Channel { id, topic, message_type, serialization, metadata });
        Ok(())
    }

    /// Reads the body of a message. `locate` is given the length of the payload, which ends the body.
    fn read_message(&mut self, body: &[u8], locate: impl FnOnce(usize) -> Location) -> Parsed<()> {
        let mut reader = ByteReader::new(body);
        let channel_id = reader.u16()?;
        let _sequence = reader.u32()?;
        let log_ns = reader.u64()?;
        let _publish_ns = reader.u64()?;
        let data = reader.remaining();
        self.visitor.message(channel_id.into(), log_ns as i64, locate(data.len()), data);
        Ok(())
    }

    /// A `crc` of 0 means that the chunk has no checksum.
    fn read_chunk(&mut self, chunk: Chunk, crc: u32) -> Parsed<()> {
        let records = chunk.decompress(self.file)?;
        if crc != 0 && crc32fast::hash(&records) != crc {
            return Err("a chunk fails its checksum".into());
        }
        let mut reader = ByteReader::new(&records);
        while !reader.remaining().is_empty() {
            let opcode = reader.u8()?;
            let len = reader.u64()?;
            let body = reader.take(usize::try_from(len).unwrap_or(usize::MAX))?;
            let end = reader.position();
            match opcode {
                op::SCHEMA | op::CHANNEL => self.read_definition(opcode, body)?,
                op::MESSAGE => {
                    self.read_message(body, |len| Location::in_chunk(chunk, end, len))?
                }
                0 => return Err("a chunk holds a record with the invalid opcode 0".into()),
                _ => {}
            }
        }
        Ok(())
    }
}

impl RecordParser for McapParser<'_> {
    fn read_record(&mut self, offset: u64) -> Parsed<Advance> {
        let peeked = self.file.read_at_most(offset, PEEK_BYTES as u64)?;
        let (opcode, len) = parse_prefix(&peeked)?;
        let body_offset = offset + PREFIX_BYTES;
        let end = body_offset.saturating_add(len);
        let is_chunk = |header: ChunkHeader| header.records_len > 0 && header.fills(len);
        match opcode {
            op::CHUNK => {
                self.is_chunked = true;
                let header = ChunkHeader::parse(&peeked)?;
                // A writer that seeks back to fill in the lengths leaves this placeholder.
                if header.records_len == u64::MAX {
                    return Err("a chunk was never finished".into());
                }
                let chunk = Chunk::new(
                    offset + header.records_offset,
                    header.records_len,
                    header.decompressed_len,
                    header.compression,
                )?;
                if !header.fills(len) {
                    return Err("the lengths of a chunk disagree".into());
                }
                self.read_chunk(chunk, header.crc)?;
                Ok(Advance::Verified(end))
            }
            op::SCHEMA | op::CHANNEL => {
                self.read_definition(opcode, &self.file.read(body_offset, len)?)?;
                Ok(Advance::Unverified(end))
            }
            op::MESSAGE => {
                let locate = |len: usize| Location::Uncompressed {
                    offset: end - len as u64,
                    len: len as u32,
                };
                self.read_message(&self.file.read(body_offset, len)?, locate)?;
                Ok(Advance::Verified(end))
            }
            op::DATA_END if len == 4 => Ok(Advance::End),
            op::FOOTER if len == FOOTER_BODY_BYTES => Ok(Advance::End),
            0 => Err("a record has the invalid opcode 0".into()),
            _ if ChunkHeader::parse(&peeked).is_ok_and(is_chunk) => {
                Err("a chunk has the wrong opcode".into())
            }
            _ => Ok(Advance::Unverified(end)),
        }
    }

    fn is_sync_point(&self, peeked: &[u8]) -> bool {
        // The high half of a real record's length is zero.
        let [opcode @ (op::CHUNK | op::MESSAGE), a, b, c, d, 0, 0, 0, 0, body @ ..] = peeked else {
            return false;
        };
        if *opcode == op::CHUNK {
            let len = u32::from_le_bytes([*a, *b, *c, *d]);
            return ChunkHeader::parse(peeked).is_ok_and(|header| header.fills(len.into()));
        }
        // In a chunked file this would be a message inside the chunk that failed. Otherwise it must
        // hold little-endian CDR, on a known channel.
        !self.is_chunked
            && body.get(MESSAGE_HEADER_BYTES..).is_some_and(|data| data.starts_with(&[0, 1, 0]))
            && self.visitor.has_channel(u16::from_le_bytes([body[0], body[1]]).into())
    }

    fn salvage_last_chunk(&mut self, offset: u64) -> Parsed<()> {
        let peeked = self.file.read_at_most(offset, PEEK_BYTES as u64)?;
        let header = ChunkHeader::parse(&peeked)?;
        let records_offset = offset + header.records_offset;
        if peeked[0] == op::CHUNK && header.records_len > self.file.len - records_offset {
            self.read_chunk(Chunk::unfinished(self.file, records_offset, header.compression), 0)?;
        }
        Ok(())
    }
}
