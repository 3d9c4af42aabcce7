//! Recovers the rows of a database that SQLite refuses.
//!
//! A table's inner pages are written after the leaves that they lead to, so a cut can hide any
//! number of intact rows. This visits every leaf instead, and tells the tables by their columns.

use super::super::catalogue::Catalogue;
use super::super::error::Parsed;
use super::super::wire::{Dialect, Wire};
use super::{MAX_BYTES, Part, Place};
use std::collections::BTreeMap;

const TABLE_LEAF: u8 = 0x0D;

enum Value<'a> {
    Null,
    Integer(i64),
    Text(&'a str),
    Blob(&'a [u8]),
}

fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

fn varint(wire: &mut Wire<'_>) -> Parsed<u64> {
    let mut value = 0;
    for _ in 0..8 {
        let byte = wire.u8()?;
        value = value << 7 | u64::from(byte & 0x7F);
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Ok(value << 8 | u64::from(wire.u8()?))
}

/// The first four columns of a row.
fn columns(row: &[u8]) -> Parsed<[Value<'_>; 4]> {
    let (mut types, mut values) = (Wire::packed(row), Wire::packed(row));
    values.take(varint(&mut types)? as usize)?;
    let mut next = || -> Parsed<Value<'_>> {
        Ok(match varint(&mut types)? {
            0 => Value::Null,
            kind @ 1..=6 => {
                let len = [1, 2, 3, 4, 6, 8][kind as usize - 1];
                let unused = 64 - 8 * len;
                Value::Integer((big_endian(values.take(len)?) << unused) as i64 >> unused)
            }
            kind @ (8 | 9) => Value::Integer(kind as i64 - 8),
            kind @ 12.. => match values.take((kind as usize - 12) / 2)? {
                bytes if kind % 2 == 0 => Value::Blob(bytes),
                bytes => Value::Text(str::from_utf8(bytes).map_err(|_| "a name is not UTF-8")?),
            },
            _ => return Err("a row is not of a recording".into()),
        })
    };
    Ok([next()?, next()?, next()?, next()?])
}

pub(super) struct Pages<'a> {
    part: &'a Part,
    size: u64,
    /// A page without the bytes that extensions reserve.
    usable: u64,
    stated: u64,
}

impl<'a> Pages<'a> {
    pub fn new(part: &'a Part) -> Parsed<Self> {
        let header = part.read(0, 100)?;
        let size = match big_endian(&header[16..18]) {
            1 => 1 << 16,
            size if size >= 512 && size.is_power_of_two() => size,
            _ => return Err("the header of the database is damaged".into()),
        };
        let (usable, stated) = (size - u64::from(header[20]), big_endian(&header[28..32]));
        Ok(Self { part, size, usable, stated })
    }

    pub fn has_stated_length(&self) -> bool {
        self.stated * self.size == self.part.len
    }

    /// The id and the bytes of the row whose cell is at `at`, with its overflow pages.
    fn row(&self, at: u64) -> Parsed<(i64, Vec<u8>)> {
        let cell = self.part.read_at_most(at, self.size - at % self.size)?;
        let mut wire = Wire::packed(&cell);
        let (len, id) = (varint(&mut wire)?, varint(&mut wire)? as i64);
        if len > MAX_BYTES.min(self.part.len) {
            return Err(format!("a length claims {len} bytes, which no row has"));
        }
        let (most, least) = (self.usable - 35, (self.usable - 12) * 32 / 255 - 23);
        if len <= most {
            return Ok((id, wire.take(len as usize)?.to_vec()));
        }
        let local = least + (len - least) % (self.usable - 4);
        let mut row = wire.take(if local <= most { local } else { least } as usize)?.to_vec();
        let mut next = big_endian(wire.take(4)?);
        while (row.len() as u64) < len {
            let wanted = (len - row.len() as u64).min(self.usable - 4);
            let start = next.checked_sub(1).ok_or("a row breaks off")? * self.size;
            let page = self.part.read(start, 4 + wanted)?;
            next = big_endian(&page[..4]);
            row.extend_from_slice(&page[4..]);
        }
        if next == 0 { Ok((id, row)) } else { Err("a row runs on".into()) }
    }

    /// Hands over every topic, and the messages after `last_row` in their order.
    pub fn recover(&self, catalogue: &mut Catalogue, last_row: i64) -> Parsed<()> {
        let mut messages = BTreeMap::new();
        for start in (self.size..self.part.len).step_by(self.size as usize) {
            let page = self.part.read_at_most(start, self.size)?;
            let [TABLE_LEAF, _, _, high, low, _, _, _, offsets @ ..] = &page[..] else { continue };
            for offset in offsets.chunks_exact(2).take(u16::from_be_bytes([*high, *low]).into()) {
                let at = start + big_endian(offset);
                let Ok((id, row)) = self.row(at) else { continue };
                match columns(&row) {
                    // A row of `message_definitions` begins with three texts too.
                    Ok([Value::Null, Value::Text(name), Value::Text(kind), Value::Text("cdr")]) => {
                        catalogue.topic(id, name, kind, Some(Dialect::Cdr), &[]);
                    }
                    Ok([.., Value::Blob(_)]) if id > last_row => drop(messages.insert(id, at)),
                    _ => {}
                }
            }
        }
        for at in messages.into_values() {
            if let [Value::Null, Value::Integer(topic), Value::Integer(log_ns), Value::Blob(data)] =
                columns(&self.row(at)?.1)?
            {
                catalogue.message(topic, log_ns, Place::Cell(at), data);
            }
        }
        Ok(())
    }
}

pub(super) fn fetch(part: &Part, at: u64) -> Parsed<Vec<u8>> {
    match columns(&Pages::new(part)?.row(at)?.1)? {
        [.., Value::Blob(data)] => Ok(data.to_vec()),
        _ => Err("the file has changed since it was opened".into()),
    }
}
