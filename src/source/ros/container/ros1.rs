//! ROS 1 bags, version 2.0.

use super::super::catalogue::Catalogue;
use super::super::error::Parsed;
use super::super::wire::{Dialect, Wire};
use super::Part;
use super::block::{Block, Codec};
use super::scan::{Records, Step, walk};

pub(super) const MAGIC: &[u8] = b"#ROSBAG V2.0\n";
const MESSAGE: u8 = 2;
const FILE_HEADER: u8 = 3;
const INDEX: u8 = 4;
const CHUNK: u8 = 5;
const CHUNK_INFO: u8 = 6;
const CONNECTION: u8 = 7;
const MAX_HEADER_BYTES: u32 = 1 << 16;

/// A run of `name=value`.
#[derive(Clone, Copy)]
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn find(self, name: &str) -> Option<&'a [u8]> {
        let mut wire = Wire::packed(self.0);
        std::iter::from_fn(|| wire.bytes().ok())
            .find_map(|field| field.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
    }

    fn get(self, name: &str) -> Parsed<Wire<'a>> {
        self.find(name).map(Wire::packed).ok_or_else(|| format!("a record has no `{name}`"))
    }

    fn text(self, name: &str) -> Parsed<String> {
        Ok(String::from_utf8_lossy(self.get(name)?.rest()).into_owned())
    }
}

/// A record outside the chunks, whose data is yet to be read.
struct Record {
    header: Vec<u8>,
    data_at: u64,
    data_len: u64,
}

impl Record {
    fn at(part: &Part, at: u64) -> Parsed<Self> {
        let header_len = Wire::packed(&part.read(at, 4)?).u32()?;
        if header_len > MAX_HEADER_BYTES {
            return Err(format!("a length claims {header_len} bytes, which no header has"));
        }
        let mut header = part.read(at + 4, u64::from(header_len) + 4)?;
        let data_len = Wire::packed(&header.split_off(header_len as usize)).u32()?.into();
        Ok(Self { header, data_at: at + 8 + u64::from(header_len), data_len })
    }

    fn fields(&self) -> Fields<'_> {
        Fields(&self.header)
    }

    fn end(&self) -> u64 {
        self.data_at + self.data_len
    }

    fn codec(&self) -> Parsed<Codec> {
        Codec::named(self.fields().get("compression")?.rest())
    }
}

struct Bag<'a> {
    part: &'a Part,
    catalogue: &'a mut Catalogue,
    /// Where the messages end and the index begins; 0 if the file was never closed.
    index_at: u64,
}

pub(super) fn scan(part: &Part, catalogue: &mut Catalogue) -> Vec<String> {
    let start = MAGIC.len() as u64;
    let index_at = Record::at(part, start).and_then(|first| first.fields().get("index_pos")?.u64());
    let mut bag = Bag { part, catalogue, index_at: index_at.unwrap_or(0) };
    // Without it, a topic would be lost with the chunk that introduces it. Damage here costs nothing.
    let _ = bag.connections_of_index();
    let (mut losses, ended) = walk(part, start, &mut bag);
    if !ended && bag.index_at == 0 {
        losses.push("was never closed, so its last frames may be lost".into());
    } else if !ended && bag.index_at > part.len {
        losses.push(format!("is cut short: {} bytes or more are lost", bag.index_at - part.len));
    }
    losses
}

impl Bag<'_> {
    fn connections_of_index(&mut self) -> Parsed<()> {
        let mut record = Record::at(self.part, self.index_at)?;
        while record.fields().get("op")?.u8()? == CONNECTION {
            self.connection(record.fields(), &self.part.read(record.data_at, record.data_len)?)?;
            record = Record::at(self.part, record.end())?;
        }
        Ok(())
    }

    fn connection(&mut self, header: Fields<'_>, data: &[u8]) -> Parsed<()> {
        let (id, kind) = (header.get("conn")?.u32()?, Fields(data).text("type")?);
        self.catalogue.topic(id.into(), &header.text("topic")?, &kind, Some(Dialect::Packed), &[]);
        Ok(())
    }

    fn chunk(&mut self, block: Block) -> Parsed<()> {
        let bytes = block.unpack(self.part)?;
        let mut wire = Wire::packed(&bytes);
        while !wire.rest().is_empty() {
            let (header, data) = (Fields(wire.bytes()?), wire.bytes()?);
            match header.get("op")?.u8()? {
                CONNECTION => self.connection(header, data)?,
                MESSAGE => {
                    let (id, log_ns) = (header.get("conn")?.u32()?, header.get("time")?.time_ns()?);
                    let place = block.place(wire.position(), data.len());
                    self.catalogue.message(id.into(), log_ns, place, data);
                }
                op => return Err(format!("a chunk holds a record of kind {op}")),
            }
        }
        Ok(())
    }
}

impl Records for Bag<'_> {
    fn read(&mut self, at: u64) -> Parsed<Step> {
        if at == self.index_at {
            return Ok(Step::End);
        }
        let record = Record::at(self.part, at)?;
        match record.fields().get("op")?.u8()? {
            CHUNK if record.data_len == 0 && self.index_at == 0 => {
                Err("a chunk was never finished".into())
            }
            CHUNK => {
                let size = record.fields().get("size")?.u32()?.into();
                self.chunk(Block::new(record.data_at, record.data_len, size, record.codec()?)?)?;
                Ok(Step::Read(record.end()))
            }
            INDEX if record.data_len != 12 * u64::from(record.fields().get("count")?.u32()?) => {
                Err("an index has the wrong length".into())
            }
            FILE_HEADER | INDEX | CHUNK_INFO | CONNECTION => Ok(Step::Passed(record.end())),
            op => Err(format!("a record is of the unknown kind {op}")),
        }
    }

    fn resumes(&self, head: &[u8]) -> bool {
        // A chunk's header is three short fields.
        let [len @ 32..=64, 0, 0, 0, rest @ ..] = head else { return false };
        rest.get(..usize::from(*len)).map(Fields).is_some_and(|fields| {
            fields.find("op") == Some(&[CHUNK]) && fields.find("compression").is_some()
        })
    }

    fn salvage(&mut self, at: u64) -> Parsed<()> {
        let record = Record::at(self.part, at)?;
        if record.data_len == 0 || record.end() > self.part.len {
            self.chunk(Block::unfinished(self.part, record.data_at, record.codec()?))?;
        }
        Ok(())
    }
}
