//! Reads the fields of a message. No length is believed beyond the bytes that are there.

use super::error::Parsed;

/// How a message is serialised.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Dialect {
    /// Little-endian without padding: ROS 1, and the records of both containers.
    Packed,
    /// ROS 2.
    Cdr,
}

pub(super) struct Wire<'a> {
    bytes: &'a [u8],
    at: usize,
    pub dialect: Dialect,
    big_endian: bool,
}

macro_rules! numbers {
    ($($name:ident)*) => {$(
        pub fn $name(&mut self) -> Parsed<$name> {
            self.number().map($name::from_le_bytes)
        }
    )*};
}

impl<'a> Wire<'a> {
    pub fn packed(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0, dialect: Dialect::Packed, big_endian: false }
    }

    pub fn new(bytes: &'a [u8], dialect: Dialect) -> Parsed<Self> {
        match (dialect, bytes) {
            (Dialect::Packed, _) => Ok(Self::packed(bytes)),
            (Dialect::Cdr, [0, order @ (0 | 1), _, _, bytes @ ..]) => {
                Ok(Self { bytes, at: 0, dialect, big_endian: *order == 0 })
            }
            _ => Err("the message is not in CDR".into()),
        }
    }

    pub fn position(&self) -> usize {
        self.at
    }

    pub fn rest(&self) -> &'a [u8] {
        &self.bytes[self.at..]
    }

    pub fn take(&mut self, count: usize) -> Parsed<&'a [u8]> {
        let rest = self.rest();
        let taken = rest.get(..count);
        let taken = taken.ok_or_else(|| format!("{count} bytes are claimed of {}", rest.len()))?;
        self.at += count;
        Ok(taken)
    }

    /// The next number's bytes, lowest first.
    fn number<const N: usize>(&mut self) -> Parsed<[u8; N]> {
        if self.dialect == Dialect::Cdr {
            self.take(self.at.next_multiple_of(N) - self.at)?;
        }
        let mut bytes = [0; N];
        bytes.copy_from_slice(self.take(N)?);
        if self.big_endian {
            bytes.reverse();
        }
        Ok(bytes)
    }

    numbers!(u8 u16 u32 u64 f32 f64);

    pub fn f64s<const N: usize>(&mut self) -> Parsed<[f64; N]> {
        let mut values = [0.0; N];
        for value in &mut values {
            *value = self.f64()?;
        }
        Ok(values)
    }

    /// Bytes after their count.
    pub fn bytes(&mut self) -> Parsed<&'a [u8]> {
        let count = self.u32()?;
        self.take(count as usize)
    }

    pub fn text(&mut self) -> Parsed<&'a str> {
        let text = str::from_utf8(self.bytes()?).map_err(|_| "a name is not UTF-8")?;
        Ok(text.trim_end_matches('\0'))
    }

    /// Seconds and nanoseconds, as nanoseconds.
    pub fn time_ns(&mut self) -> Parsed<i64> {
        Ok(i64::from(self.u32()?) * 1_000_000_000 + i64::from(self.u32()?))
    }

    /// A `std_msgs/Header`: its stamp and its frame.
    pub fn header(&mut self) -> Parsed<(i64, &'a str)> {
        if self.dialect == Dialect::Packed {
            self.u32()?;
        }
        Ok((self.time_ns()?, self.text()?.trim_start_matches('/')))
    }
}
