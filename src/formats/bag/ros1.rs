//! Reads ROS 1 bags, version 2.0.

use super::chunk::Chunk;
use super::compression::Compression;
use super::file::BagFile;
use super::records::{Advance, RecordParser, walk};
use super::visitor::{Channel, Location, Visitor};
use crate::formats::Parsed;
use crate::formats::bytes::ByteReader;
use crate::formats::ros::Serialization;
use crate::formats::ros::messages::Time;

pub(super) const MAGIC: &[u8] = b"#ROSBAG V2.0\n";
const MAX_HEADER_BYTES: u32 = 1 << 16;
const INDEX_ENTRY_BYTES: u64 = 12;

/// The values of a record's `op` field.
mod op {
    pub const MESSAGE: u8 = 2;
    pub const FILE_HEADER: u8 = 3;
    pub const INDEX: u8 = 4;
    pub const CHUNK: u8 = 5;
    pub const CHUNK_INFO: u8 = 6;
    pub const CONNECTION: u8 = 7;
}

pub(super) fn scan(file: &BagFile, visitor: &mut dyn Visitor) -> Vec<String> {
    let start = MAGIC.len() as u64;
    let file_header = Record::read(file, start);
    let index_offset = file_header.and_then(|record| record.header().get("index_pos")?.u64());
    let index_offset = index_offset.unwrap_or(0);
    let mut parser = Ros1Parser { file, visitor, index_offset };
    // The index repeats the connections, so they outlive damage to the chunks that declare them.
    // Damage to the index itself loses no message.
    let _ = parser.read_index_connections();
    let mut report = walk(file, start, &mut parser);
    if report.lacks_end && index_offset == 0 {
        report.losses.push("was never closed, so its last frames may be lost".into());
    } else if report.lacks_end && index_offset > file.len {
        let lost_bytes = index_offset - file.len;
        report.losses.push(format!("is cut short: {lost_bytes} bytes or more are lost"));
    }
    report.losses
}

/// A run of length-prefixed `name=value` fields.
#[derive(Clone, Copy)]
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn find(self, name: &str) -> Option<&'a [u8]> {
        let mut reader = ByteReader::new(self.0);
        std::iter::from_fn(|| reader.prefixed_bytes().ok())
            .find_map(|field| field.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
    }

    fn get(self, name: &str) -> Parsed<ByteReader<'a>> {
        self.find(name).map(ByteReader::new).ok_or_else(|| format!("a record has no `{name}`"))
    }

    fn text(self, name: &str) -> Parsed<String> {
        Ok(String::from_utf8_lossy(self.get(name)?.remaining()).into_owned())
    }

    fn opcode(self) -> Parsed<u8> {
        self.get("op")?.u8()
    }
}

/// A record outside the chunks, whose data has not been read yet.
struct Record {
    header: Vec<u8>,
    data_offset: u64,
    data_len: u64,
}

impl Record {
    fn read(file: &BagFile, offset: u64) -> Parsed<Self> {
        let header_len = ByteReader::new(&file.read(offset, 4)?).u32()?;
        if header_len > MAX_HEADER_BYTES {
            return Err(format!("a header claims {header_len} bytes, which is too many"));
        }
        // The length of the data follows the header, and is read with it.
        let mut header = file.read(offset + 4, u64::from(header_len) + 4)?;
        let data_len = ByteReader::new(&header.split_off(header_len as usize)).u32()?.into();
        Ok(Self { header, data_offset: offset + 8 + u64::from(header_len), data_len })
    }

    fn header(&self) -> Fields<'_> {
        Fields(&self.header)
    }

    fn end(&self) -> u64 {
        self.data_offset + self.data_len
    }

    fn compression(&self) -> Parsed<Compression> {
        Compression::from_name(self.header().get("compression")?.remaining())
    }
}

struct Ros1Parser<'a> {
    file: &'a BagFile,
    visitor: &'a mut dyn Visitor,
    /// Where the messages end and the index begins, or 0 if the file was never closed.
    index_offset: u64,
}

impl Ros1Parser<'_> {
    fn read_index_connections(&mut self) -> Parsed<()> {
        let mut record = Record::read(self.file, self.index_offset)?;
        while record.header().opcode()? == op::CONNECTION {
            let data = self.file.read(record.data_offset, record.data_len)?;
            self.read_connection(record.header(), &data)?;
            record = Record::read(self.file, record.end())?;
        }
        Ok(())
    }

    fn read_connection(&mut self, header: Fields<'_>, data: &[u8]) -> Parsed<()> {
        self.visitor.channel(Channel {
            id: header.get("conn")?.u32()?.into(),
            message_type: &Fields(data).text("type")?,
            topic: &header.text("topic")?,
            serialization: Some(Serialization::Ros1),
            metadata: &[],
        });
        Ok(())
    }

    fn read_chunk(&mut self, chunk: Chunk) -> Parsed<()> {
        let records = chunk.decompress(self.file)?;
        let mut reader = ByteReader::new(&records);
        while !reader.remaining().is_empty() {
            let header = Fields(reader.prefixed_bytes()?);
            let data = reader.prefixed_bytes()?;
            match header.opcode()? {
                op::CONNECTION => self.read_connection(header, data)?,
                op::MESSAGE => {
                    let id = header.get("conn")?.u32()?;
                    let mut time = header.get("time")?;
                    let log_ns = Time { sec: time.u32()?, nanosec: time.u32()? }.nanos();
                    let location = Location::in_chunk(chunk, reader.position(), data.len());
                    self.visitor.message(id.into(), log_ns, location, data);
                }
                opcode => return Err(format!("a chunk holds a record with the opcode {opcode}")),
            }
        }
        Ok(())
    }
}

impl RecordParser for Ros1Parser<'_> {
    fn read_record(&mut self, offset: u64) -> Parsed<Advance> {
        if offset == self.index_offset {
            return Ok(Advance::End);
        }
        let record = Record::read(self.file, offset)?;
        match record.header().opcode()? {
            op::CHUNK if record.data_len == 0 && self.index_offset == 0 => {
                Err("a chunk was never finished".into())
            }
            op::CHUNK => {
                let size = record.header().get("size")?.u32()?.into();
                let compression = record.compression()?;
                let chunk = Chunk::new(record.data_offset, record.data_len, size, compression)?;
                self.read_chunk(chunk)?;
                Ok(Advance::Verified(record.end()))
            }
            op::INDEX => {
                let entries = u64::from(record.header().get("count")?.u32()?);
                if record.data_len != INDEX_ENTRY_BYTES * entries {
                    return Err("an index has the wrong length".into());
                }
                Ok(Advance::Unverified(record.end()))
            }
            op::FILE_HEADER | op::CHUNK_INFO | op::CONNECTION => {
                Ok(Advance::Unverified(record.end()))
            }
            opcode => Err(format!("a record has the unknown opcode {opcode}")),
        }
    }

    fn is_sync_point(&self, peeked: &[u8]) -> bool {
        // A chunk's header is three short fields.
        let [header_len @ 32..=64, 0, 0, 0, rest @ ..] = peeked else { return false };
        rest.get(..usize::from(*header_len)).map(Fields).is_some_and(|header| {
            header.find("op") == Some(&[op::CHUNK]) && header.find("compression").is_some()
        })
    }

    fn salvage_last_chunk(&mut self, offset: u64) -> Parsed<()> {
        let record = Record::read(self.file, offset)?;
        if record.data_len == 0 || record.end() > self.file.len {
            let compression = record.compression()?;
            self.read_chunk(Chunk::unfinished(self.file, record.data_offset, compression))?;
        }
        Ok(())
    }
}
