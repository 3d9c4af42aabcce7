//! MCAP files.
//!
//! The `mcap` crate's readers stop at the first fault and do not tell where a message lies, so the
//! four kinds of record that matter are framed here.

use super::super::catalogue::Catalogue;
use super::super::error::Parsed;
use super::super::wire::{Dialect, Wire};
use super::block::{Block, Codec};
use super::scan::{HEAD, Records, Step, walk};
use super::{Part, Place};
use mcap::MAGIC;
use mcap::records::op;
use std::collections::HashMap;

/// A record's kind and length.
const PREFIX: u64 = 9;
/// A message's channel, number and two times.
const MESSAGE_HEADER: usize = 22;
const FOOTER: u64 = 20;

struct Chunk {
    size: u64,
    crc: u32,
    codec: Codec,
    /// Counted from the start of the record.
    body_at: u64,
    body_len: u64,
}

impl Chunk {
    fn parse(head: &[u8]) -> Parsed<Self> {
        let mut wire = Wire::packed(head);
        wire.take(PREFIX as usize + 16)?;
        let (size, crc, codec) = (wire.u64()?, wire.u32()?, Codec::named(wire.bytes()?)?);
        let body_len = wire.u64()?;
        Ok(Self { size, crc, codec, body_at: wire.position() as u64, body_len })
    }

    /// Whether a record of `len` bytes is exactly this chunk.
    fn fills(&self, len: u64) -> bool {
        self.body_len.checked_add(self.body_at - PREFIX) == Some(len)
    }
}

struct Mcap<'a> {
    part: &'a Part,
    catalogue: &'a mut Catalogue,
    schemas: HashMap<u16, String>,
    chunked: bool,
}

pub(super) fn scan(part: &Part, catalogue: &mut Catalogue) -> Vec<String> {
    let mut file = Mcap { part, catalogue, schemas: HashMap::new(), chunked: false };
    // Without it, a topic would be lost with the chunk that introduces it. Damage here costs nothing.
    let _ = file.channels_of_summary();
    let (mut losses, ended) = walk(part, MAGIC.len() as u64, &mut file);
    if !ended {
        losses.push("was never closed or is cut short, so its last frames may be lost".into());
    }
    losses
}

fn prefix(head: &[u8]) -> Parsed<(u8, u64)> {
    let mut wire = Wire::packed(head);
    wire.u8()
        .and_then(|kind| Ok((kind, wire.u64()?)))
        .or(Err("the file ends inside a record".into()))
}

impl Mcap<'_> {
    fn channels_of_summary(&mut self) -> Parsed<()> {
        let len = FOOTER + MAGIC.len() as u64;
        let footer = self.part.read(self.part.len.saturating_sub(len), len)?;
        let mut at = Wire::packed(&footer).u64()?;
        while at != 0 && footer.ends_with(MAGIC) {
            let (kind, len) = prefix(&self.part.read(at, PREFIX)?)?;
            if matches!(kind, op::SCHEMA | op::CHANNEL) {
                self.definition(kind, &self.part.read(at + PREFIX, len)?)?;
            }
            at = (at + PREFIX).saturating_add(len);
        }
        Ok(())
    }

    fn definition(&mut self, kind: u8, body: &[u8]) -> Parsed<()> {
        let mut wire = Wire::packed(body);
        let id = wire.u16()?;
        if kind == op::SCHEMA {
            self.schemas.insert(id, wire.text()?.to_owned());
            return Ok(());
        }
        let (schema, topic) = (self.schemas.get(&wire.u16()?), wire.text()?);
        let dialect = match wire.text()? {
            "cdr" => Some(Dialect::Cdr),
            "ros1" => Some(Dialect::Packed),
            _ => None,
        };
        let (mut pairs, mut metadata) = (Wire::packed(wire.bytes()?), Vec::new());
        while !pairs.rest().is_empty() {
            metadata.push((pairs.text()?, pairs.text()?));
        }
        let kind = schema.map_or("", String::as_str);
        self.catalogue.topic(id.into(), topic, kind, dialect, &metadata);
        Ok(())
    }

    /// `place` is given the length of the payload, which ends the record.
    fn message(&mut self, body: &[u8], place: impl FnOnce(usize) -> Place) -> Parsed<()> {
        let mut wire = Wire::packed(body);
        let (channel, _, log_ns, _) = (wire.u16()?, wire.u32()?, wire.u64()?, wire.u64()?);
        let data = wire.rest();
        self.catalogue.message(channel.into(), log_ns as i64, place(data.len()), data);
        Ok(())
    }

    fn chunk(&mut self, block: Block, crc: u32) -> Parsed<()> {
        let bytes = block.unpack(self.part)?;
        if crc != 0 && crc32fast::hash(&bytes) != crc {
            return Err("a chunk fails its checksum".into());
        }
        let mut wire = Wire::packed(&bytes);
        while !wire.rest().is_empty() {
            let (kind, len) = (wire.u8()?, wire.u64()?);
            let body = wire.take(usize::try_from(len).unwrap_or(usize::MAX))?;
            match kind {
                op::SCHEMA | op::CHANNEL => self.definition(kind, body)?,
                op::MESSAGE => self.message(body, |len| block.place(wire.position(), len))?,
                0 => return Err("a chunk holds a record of no kind".into()),
                _ => {}
            }
        }
        Ok(())
    }
}

impl Records for Mcap<'_> {
    fn read(&mut self, at: u64) -> Parsed<Step> {
        let head = self.part.read_at_most(at, HEAD as u64)?;
        let (kind, len) = prefix(&head)?;
        let end = (at + PREFIX).saturating_add(len);
        match kind {
            op::CHUNK => {
                self.chunked = true;
                let chunk = Chunk::parse(&head)?;
                // Left by a writer that goes back to fill in the lengths.
                if chunk.body_len == u64::MAX {
                    return Err("a chunk was never finished".into());
                }
                let block =
                    Block::new(at + chunk.body_at, chunk.body_len, chunk.size, chunk.codec)?;
                if !chunk.fills(len) {
                    return Err("the lengths of a chunk disagree".into());
                }
                self.chunk(block, chunk.crc)?;
                Ok(Step::Read(end))
            }
            op::SCHEMA | op::CHANNEL => {
                self.definition(kind, &self.part.read(at + PREFIX, len)?)?;
                Ok(Step::Passed(end))
            }
            op::MESSAGE => {
                let place = |len: usize| Place::Plain { at: end - len as u64, len: len as u32 };
                self.message(&self.part.read(at + PREFIX, len)?, place)?;
                Ok(Step::Read(end))
            }
            op::DATA_END if len == 4 => Ok(Step::End),
            op::FOOTER if len == FOOTER => Ok(Step::End),
            0 => Err("a record is of no kind".into()),
            _ if Chunk::parse(&head).is_ok_and(|chunk| chunk.body_len > 0 && chunk.fills(len)) => {
                Err("a chunk is marked as something else".into())
            }
            _ => Ok(Step::Passed(end)),
        }
    }

    fn resumes(&self, head: &[u8]) -> bool {
        let [kind @ (op::CHUNK | op::MESSAGE), a, b, c, d, 0, 0, 0, 0, body @ ..] = head else {
            return false;
        };
        if *kind == op::CHUNK {
            let len = u32::from_le_bytes([*a, *b, *c, *d]);
            return Chunk::parse(head).is_ok_and(|chunk| chunk.fills(len.into()));
        }
        // In a chunked file this would be a message inside the chunk that failed.
        !self.chunked
            && body.get(MESSAGE_HEADER..).is_some_and(|data| data.starts_with(&[0, 1, 0]))
            && self.catalogue.knows(u16::from_le_bytes([body[0], body[1]]).into())
    }

    fn salvage(&mut self, at: u64) -> Parsed<()> {
        let head = self.part.read_at_most(at, HEAD as u64)?;
        let chunk = Chunk::parse(&head)?;
        if head[0] == op::CHUNK && chunk.body_len > self.part.len - (at + chunk.body_at) {
            self.chunk(Block::unfinished(self.part, at + chunk.body_at, chunk.codec), 0)?;
        }
        Ok(())
    }
}
