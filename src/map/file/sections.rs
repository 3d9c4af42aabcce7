//! The file is a sequence of sections. Each is a tag, a length, a payload, and a CRC-32 of those
//! three.

use super::{MapFault, Result, require};
use parking_lot::Mutex;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::Arc;

pub(super) type Tag = [u8; 4];

pub(super) const HEAD: Tag = *b"HEAD";
/// The sensor model of the last run. A reader may skip it.
pub(super) const SENSOR: Tag = *b"sens";
pub(super) const KEYFRAME: Tag = *b"KEYF";
/// Gravity in the frame of the keyframe before. A reader may skip it.
pub(super) const GRAVITY: Tag = *b"grav";
/// A keyframe's keypoints and dense grid, which tracking needs.
pub(super) const VIEW: Tag = *b"VIEW";
/// A keyframe's raw images, which only meshing needs.
pub(super) const PHOTO: Tag = *b"PHOT";
/// How those images are best corrected. A reader may skip it.
pub(super) const CORRECTION: Tag = *b"corr";
pub(super) const EDGE: Tag = *b"EDGE";
pub(super) const LAST: Tag = *b"LAST";

/// The bytes of a section besides its payload: the tag, the length and the checksum.
pub(super) const FRAMING_BYTES: u64 = 12;
/// The `LAST` section holds the file's length, and a checksum of all other sections' checksums.
pub(super) const LAST_BYTES: u64 = FRAMING_BYTES + 12;
/// Room for the largest images that can be tracked.
const MAX_PAYLOAD_BYTES: u32 = 512 << 20;

fn checksum(tag: Tag, payload: &[u8]) -> u32 {
    let mut sum = crc32fast::Hasher::new();
    [&tag, &(payload.len() as u32).to_le_bytes(), payload].iter().for_each(|part| sum.update(part));
    sum.finalize()
}

/// Writes a section, and returns its checksum.
pub(super) fn write(out: &mut impl Write, tag: Tag, payload: &[u8]) -> io::Result<u32> {
    if payload.len() > MAX_PAYLOAD_BYTES as usize {
        return Err(io::Error::other("a keyframe's images are too large for the format"));
    }
    let sum = checksum(tag, payload);
    let parts = [&tag, &(payload.len() as u32).to_le_bytes(), payload, &sum.to_le_bytes()];
    parts.iter().try_for_each(|part| out.write_all(part)).map(|()| sum)
}

/// Reads a section of at most `room` bytes, and returns its tag and its checksum.
pub(super) fn read(from: &mut impl Read, room: u64, payload: &mut Vec<u8>) -> Result<(Tag, u32)> {
    let mut fill = |bytes: &mut [u8]| from.read_exact(bytes).map_err(MapFault::Read);
    let [mut tag, mut length, mut sum] = [[0; 4]; 3];
    require(room >= FRAMING_BYTES, "it ends within a section")?;
    fill(&mut tag).and_then(|()| fill(&mut length))?;
    let length = u32::from_le_bytes(length);
    require(length <= MAX_PAYLOAD_BYTES, "a section is over the limit of 512 MiB")?;
    require(u64::from(length) <= room - FRAMING_BYTES, "a section reaches past the end")?;
    payload.resize(length as usize, 0);
    fill(payload).and_then(|()| fill(&mut sum))?;
    let sum = u32::from_le_bytes(sum);
    require(sum == checksum(tag, payload), "a section does not match its checksum")?;
    Ok((tag, sum))
}

/// A section in an open file. It stays readable after another file has replaced that one.
#[derive(Debug, Clone)]
pub(crate) struct Stored {
    pub(super) file: Arc<Mutex<File>>,
    pub(super) offset: u64,
    pub(super) bytes: u64,
    pub(super) sum: u32,
}

impl Stored {
    pub(crate) fn payload(&self) -> Result<Vec<u8>> {
        let mut file = self.file.lock();
        file.seek(SeekFrom::Start(self.offset)).map_err(MapFault::Read)?;
        let mut payload = Vec::new();
        let (_, sum) = read(&mut *file, self.bytes, &mut payload)?;
        require(sum == self.sum, "it was changed while it was in use").map(|()| payload)
    }
}

/// The numbers that a payload is made of, all little-endian.
pub(super) trait Number: Copy {
    const BYTES: usize;
    fn put(self, out: &mut Vec<u8>);
    fn from_bytes(bytes: &[u8]) -> Self;
}

macro_rules! numbers {
    ($($type:ty)*) => {$(
        impl Number for $type {
            const BYTES: usize = size_of::<Self>();

            fn put(self, out: &mut Vec<u8>) {
                out.extend_from_slice(&self.to_le_bytes());
            }

            fn from_bytes(bytes: &[u8]) -> Self {
                Self::from_le_bytes(bytes.try_into().expect("cut to size"))
            }
        }
    )*};
}
numbers!(u8 i8 u16 u32 u64 i64 f32 f64);

#[derive(Default)]
pub(super) struct Payload(pub Vec<u8>);

impl Payload {
    pub fn with<T: Number>(mut self, values: impl IntoIterator<Item = T>) -> Self {
        values.into_iter().for_each(|value| value.put(&mut self.0));
        self
    }

    /// Appends the number of bytes, and then the bytes.
    pub fn with_bytes(self, bytes: &[u8]) -> Self {
        let mut payload = self.with([bytes.len() as u32]);
        payload.0.extend_from_slice(bytes);
        payload
    }
}

/// The unread rest of a payload. It checks lengths before it allocates, so a damaged count is safe.
pub(super) struct PayloadReader<'a>(pub &'a [u8]);

impl<'a> PayloadReader<'a> {
    fn take(&mut self, bytes: usize) -> Result<&'a [u8]> {
        require(bytes <= self.0.len(), "a section is too short for its contents")?;
        let taken;
        (taken, self.0) = self.0.split_at(bytes);
        Ok(taken)
    }

    pub fn many<T: Number>(&mut self, count: usize) -> Result<Vec<T>> {
        let bytes = self.take(count.saturating_mul(T::BYTES))?;
        Ok(bytes.chunks_exact(T::BYTES).map(T::from_bytes).collect())
    }

    pub fn array<T: Number, const N: usize>(&mut self) -> Result<[T; N]> {
        let bytes = self.take(N * T::BYTES)?;
        Ok(std::array::from_fn(|index| T::from_bytes(&bytes[index * T::BYTES..][..T::BYTES])))
    }

    pub fn one<T: Number>(&mut self) -> Result<T> {
        self.array().map(|[value]| value)
    }

    pub fn count(&mut self) -> Result<usize> {
        self.one::<u32>().map(|count| count as usize)
    }

    /// Reads what [`Payload::with_bytes`] wrote.
    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let count = self.count()?;
        self.take(count)
    }

    /// Checks that the whole payload was read.
    pub fn end(self) -> Result<()> {
        require(self.0.is_empty(), "a section is too long for its contents")
    }
}
