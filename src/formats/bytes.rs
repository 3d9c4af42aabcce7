//! A bounds-checked reader of little-endian, unpadded fields.

use super::Parsed;

/// A cursor over untrusted bytes. It borrows what it reads, so no length makes it allocate.
pub struct ByteReader<'a> {
    bytes: &'a [u8],
    position: usize,
}

macro_rules! read_numbers {
    ($($number:ident)*) => {$(
        pub fn $number(&mut self) -> Parsed<$number> {
            self.array().map($number::from_le_bytes)
        }
    )*};
}

impl<'a> ByteReader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0 }
    }

    pub fn position(&self) -> usize {
        self.position
    }

    pub fn remaining(&self) -> &'a [u8] {
        &self.bytes[self.position..]
    }

    pub fn take(&mut self, count: usize) -> Parsed<&'a [u8]> {
        let remaining = self.remaining();
        let Some(taken) = remaining.get(..count) else {
            return Err(format!("{count} bytes are claimed, but only {} remain", remaining.len()));
        };
        self.position += count;
        Ok(taken)
    }

    pub fn array<const N: usize>(&mut self) -> Parsed<[u8; N]> {
        let mut bytes = [0; N];
        bytes.copy_from_slice(self.take(N)?);
        Ok(bytes)
    }

    read_numbers!(u8 u16 u32 u64 f32);

    /// Reads a `u32` length, then that many bytes.
    pub fn prefixed_bytes(&mut self) -> Parsed<&'a [u8]> {
        let len = self.u32()?;
        self.take(len as usize)
    }

    /// Reads a `u32` length, then that much UTF-8. Trailing NULs are dropped.
    pub fn prefixed_str(&mut self) -> Parsed<&'a str> {
        let text = str::from_utf8(self.prefixed_bytes()?).map_err(|_| "a name is not UTF-8")?;
        Ok(text.trim_end_matches('\0'))
    }
}
