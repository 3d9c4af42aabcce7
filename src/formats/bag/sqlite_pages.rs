//! Recovers the rows of a database that SQLite refuses, by parsing its B-tree pages.
//!
//! A table's interior pages are written after the leaves that they lead to, so truncation can hide
//! any number of intact rows. This visits every leaf instead, and tells tables apart by their columns.

use super::file::{BagFile, MAX_RECORD_BYTES};
use super::visitor::{Channel, Location, Visitor};
use crate::formats::Parsed;
use crate::formats::bytes::ByteReader;
use crate::formats::ros::Serialization;
use std::collections::BTreeMap;

/// The first byte of a table's leaf page.
const TABLE_LEAF: u8 = 0x0D;

pub(super) struct PageReader<'a> {
    file: &'a BagFile,
    page_bytes: u64,
    /// The size of a page without the bytes that extensions reserve.
    usable_bytes: u64,
    /// The number of pages according to the file's header.
    stated_pages: u64,
}

impl<'a> PageReader<'a> {
    pub fn new(file: &'a BagFile) -> Parsed<Self> {
        let header = file.read(0, 100)?;
        let page_bytes = match big_endian(&header[16..18]) {
            1 => 1 << 16,
            size if size >= 512 && size.is_power_of_two() => size,
            _ => return Err("the header of the database is damaged".into()),
        };
        let usable_bytes = page_bytes - u64::from(header[20]);
        let stated_pages = big_endian(&header[28..32]);
        Ok(Self { file, page_bytes, usable_bytes, stated_pages })
    }

    pub fn has_stated_length(&self) -> bool {
        self.stated_pages * self.page_bytes == self.file.len
    }

    /// Delivers every topic, and then in order the messages whose rows come after `last_row_id`.
    pub fn recover(&self, visitor: &mut dyn Visitor, last_row_id: i64) -> Parsed<()> {
        use Value::{Blob, Integer, Null, Text};
        let mut message_cells = BTreeMap::new();
        for page_offset in (self.page_bytes..self.file.len).step_by(self.page_bytes as usize) {
            let page = self.file.read_at_most(page_offset, self.page_bytes)?;
            let [TABLE_LEAF, _, _, high, low, _, _, _, pointers @ ..] = &page[..] else { continue };
            let cell_count = u16::from_be_bytes([*high, *low]);
            for pointer in pointers.chunks_exact(2).take(cell_count.into()) {
                let cell_offset = page_offset + big_endian(pointer);
                let Ok((id, row)) = self.read_row(cell_offset) else { continue };
                match first_columns(&row) {
                    // A row of `message_definitions` begins with three texts too, but not with "cdr".
                    Ok([Null, Text(topic), Text(message_type), Text("cdr")]) => {
                        visitor.channel(Channel {
                            id,
                            topic,
                            message_type,
                            serialization: Some(Serialization::Cdr),
                            metadata: &[],
                        });
                    }
                    Ok([.., Blob(_)]) if id > last_row_id => {
                        message_cells.insert(id, cell_offset);
                    }
                    _ => {}
                }
            }
        }
        for cell_offset in message_cells.into_values() {
            let (_, row) = self.read_row(cell_offset)?;
            if let [Null, Integer(topic_id), Integer(log_ns), Blob(data)] = first_columns(&row)? {
                visitor.message(topic_id, log_ns, Location::Cell(cell_offset), data);
            }
        }
        Ok(())
    }

    /// Returns the id and the bytes of the row in a cell, including those on overflow pages.
    fn read_row(&self, cell_offset: u64) -> Parsed<(i64, Vec<u8>)> {
        let rest_of_page = self.page_bytes - cell_offset % self.page_bytes;
        let cell = self.file.read_at_most(cell_offset, rest_of_page)?;
        let mut reader = ByteReader::new(&cell);
        let len = varint(&mut reader)?;
        let id = varint(&mut reader)? as i64;
        if len > MAX_RECORD_BYTES.min(self.file.len) {
            return Err(format!("a row claims {len} bytes, which is too many"));
        }
        // SQLite's file format fixes how much of a long row stays in its cell.
        let max_local = self.usable_bytes - 35;
        let min_local = (self.usable_bytes - 12) * 32 / 255 - 23;
        if len <= max_local {
            return Ok((id, reader.take(len as usize)?.to_vec()));
        }
        // An overflow page begins with the 4-byte number of the next.
        let overflow_bytes = self.usable_bytes - 4;
        let local = min_local + (len - min_local) % overflow_bytes;
        let local = if local <= max_local { local } else { min_local };
        let mut row = reader.take(local as usize)?.to_vec();
        let mut next_page = big_endian(reader.take(4)?);
        while (row.len() as u64) < len {
            let wanted = (len - row.len() as u64).min(overflow_bytes);
            let page_index = next_page.checked_sub(1).ok_or("a row has too few overflow pages")?;
            let page = self.file.read(page_index * self.page_bytes, 4 + wanted)?;
            next_page = big_endian(&page[..4]);
            row.extend_from_slice(&page[4..]);
        }
        if next_page == 0 { Ok((id, row)) } else { Err("a row has too many overflow pages".into()) }
    }
}

pub(super) fn fetch(file: &BagFile, cell_offset: u64) -> Parsed<Vec<u8>> {
    let (_, row) = PageReader::new(file)?.read_row(cell_offset)?;
    match first_columns(&row)? {
        [.., Value::Blob(data)] => Ok(data.to_vec()),
        _ => Err("the file has changed since it was opened".into()),
    }
}

enum Value<'a> {
    Null,
    Integer(i64),
    Text(&'a str),
    Blob(&'a [u8]),
}

/// Parses the start of a row, which is a header of serial types and then their values.
fn first_columns(row: &[u8]) -> Parsed<[Value<'_>; 4]> {
    let mut types = ByteReader::new(row);
    let mut values = ByteReader::new(row);
    let header_len = varint(&mut types)?;
    values.take(header_len as usize)?;
    let mut next = || -> Parsed<Value<'_>> {
        Ok(match varint(&mut types)? {
            0 => Value::Null,
            serial_type @ 1..=6 => {
                let len = [1, 2, 3, 4, 6, 8][serial_type as usize - 1];
                // Shifting up and back extends the sign.
                let unused_bits = 64 - 8 * len;
                Value::Integer((big_endian(values.take(len)?) << unused_bits) as i64 >> unused_bits)
            }
            8 => Value::Integer(0),
            9 => Value::Integer(1),
            serial_type @ 12.. => match values.take((serial_type as usize - 12) / 2)? {
                bytes if serial_type % 2 == 0 => Value::Blob(bytes),
                bytes => Value::Text(str::from_utf8(bytes).map_err(|_| "a name is not UTF-8")?),
            },
            _ => return Err("a row has a column of a type that no recording uses".into()),
        })
    };
    Ok([next()?, next()?, next()?, next()?])
}

fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// Reads SQLite's variable-length integer: up to eight 7-bit groups, and then one whole byte.
fn varint(reader: &mut ByteReader<'_>) -> Parsed<u64> {
    let mut value = 0;
    for _ in 0..8 {
        let byte = reader.u8()?;
        value = value << 7 | u64::from(byte & 0x7F);
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Ok(value << 8 | u64::from(reader.u8()?))
}
