//! The header of a `.sens` file, and where its frames lie. Images are read only around damage.

use crate::geometry::Size;
use crate::image::MAX_PIXELS;
use crate::source::calibration::Sizes;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

const VERSION: u32 = 4;
const MAX_NAME_BYTES: u64 = 4096;

/// Four matrices, two codecs, four sides, the depth shift and the count of frames.
const HEADER_BYTES: usize = 4 * 64 + 2 * 4 + 4 * 4 + 4 + 8;

/// A pose, two times and two lengths.
const FRAME_BYTES: usize = 64 + 4 * 8;
const IMU_BYTES: u64 = 128;

/// No codec needs this much for a pixel, and a mebibyte covers its own headers.
const MAX_BYTES_PER_PIXEL: u64 = 8;

const SEARCH_BYTES: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Codec {
    Raw,
    Png,
    Jpeg,
    Zlib,
}

pub(super) struct Header {
    pub sensor: String,
    pub colour_lens: [f64; 16],
    pub depth_lens: [f64; 16],
    pub colour_from_depth: [f64; 16],
    /// Of colour, then of depth.
    pub codecs: [Codec; 2],
    pub sizes: Sizes,
    pub depth_units_per_metre: f64,
    frames: u64,
}

pub(super) struct Entry {
    /// Damaged frames keep their numbers.
    pub number: u32,
    pub world_from_depth: [f32; 16],
    /// Of colour, then of depth.
    pub micros: [u64; 2],
    pub lengths: [u64; 2],
    /// Where the colour bytes begin. The depth bytes follow them.
    pub offset: u64,
}

pub(super) struct Index {
    pub header: Header,
    pub entries: Vec<Entry>,
    pub imu_readings: usize,
    /// What could not be read.
    pub losses: Vec<String>,
}

/// Little-endian values from bytes that are known to be enough.
struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn take<const N: usize>(&mut self) -> [u8; N] {
        let (field, rest) = self.0.split_first_chunk().expect("records have a fixed length");
        self.0 = rest;
        *field
    }

    fn u32(&mut self) -> u32 {
        u32::from_le_bytes(self.take())
    }

    fn u64(&mut self) -> u64 {
        u64::from_le_bytes(self.take())
    }

    fn f32(&mut self) -> f32 {
        f32::from_le_bytes(self.take())
    }

    fn matrix(&mut self) -> [f32; 16] {
        std::array::from_fn(|_| self.f32())
    }
}

fn read_at(file: &mut File, offset: u64, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(limit);
    file.seek(SeekFrom::Start(offset))?;
    file.take(limit as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn invalid(cause: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.into())
}

impl Header {
    /// The header, and where it ends.
    fn read(file: &mut File) -> io::Result<(Self, u64)> {
        let mut exactly = |offset, length| {
            let whole = Some(read_at(file, offset, length)?).filter(|bytes| bytes.len() == length);
            whole.ok_or_else(|| invalid("it ends inside its header; copy or download it again"))
        };
        let start = exactly(0, 12)?;
        let mut fields = Fields(&start);
        let (version, name_bytes) = (fields.u32(), fields.u64());
        if version != VERSION {
            return Err(invalid(format!("its version is {version}, but only {VERSION} is read")));
        }
        if name_bytes > MAX_NAME_BYTES {
            return Err(invalid(format!(
                "it is damaged: the sensor's name claims {name_bytes} bytes"
            )));
        }
        let rest = exactly(12, name_bytes as usize + HEADER_BYTES)?;
        let (name, rest) = rest.split_at(name_bytes as usize);
        let mut fields = Fields(rest);
        let [colour_lens, _, depth_lens, colour_from_depth] =
            [(); 4].map(|()| fields.matrix().map(f64::from));
        let colour = match fields.u32() as i32 {
            0 => Codec::Raw,
            1 => Codec::Png,
            2 => Codec::Jpeg,
            other => {
                return Err(invalid(format!("its colour codec {other} is not raw, PNG or JPEG")));
            }
        };
        let depth = match fields.u32() as i32 {
            0 => Codec::Raw,
            1 => Codec::Zlib,
            2 => return Err(invalid("its depth is in Occipital's OCCI codec; save it with zlib")),
            other => return Err(invalid(format!("its depth codec {other} is not raw or zlib"))),
        };
        let sizes = [(); 2].map(|()| Size::new(fields.u32() as usize, fields.u32() as usize));
        let absurd =
            |size: &&Size| !(1..=MAX_PIXELS).contains(&size.width.saturating_mul(size.height));
        if let Some(size) = sizes.iter().find(absurd) {
            return Err(invalid(format!("it is damaged: its images claim {size} pixels")));
        }
        let header = Self {
            sensor: String::from_utf8_lossy(name).chars().filter(|c| !c.is_control()).collect(),
            colour_lens,
            depth_lens,
            colour_from_depth,
            codecs: [colour, depth],
            sizes: Sizes { colour: sizes[0], depth: sizes[1] },
            depth_units_per_metre: fields.f32().into(),
            frames: fields.u64(),
        };
        Ok((header, 12 + name_bytes + HEADER_BYTES as u64))
    }

    /// The frame whose fixed part is `bytes`, found at `offset`, unless its lengths are absurd.
    fn entry(&self, bytes: &[u8], offset: u64, number: u32) -> Option<Entry> {
        let mut fields = Fields(bytes);
        let entry = Entry {
            number,
            world_from_depth: fields.matrix(),
            micros: [fields.u64(), fields.u64()],
            lengths: [fields.u64(), fields.u64()],
            offset: offset + FRAME_BYTES as u64,
        };
        let fits = |(length, size): (u64, Size)| {
            length <= size.area() as u64 * MAX_BYTES_PER_PIXEL + (1 << 20)
        };
        let sizes = [self.sizes.colour, self.sizes.depth];
        (entry.lengths != [0; 2] && entry.lengths.into_iter().zip(sizes).all(fits)).then_some(entry)
    }

    /// Where the next frame begins, from `offset` on. The last row of its pose gives it away.
    fn search(&self, file: &mut File, mut offset: u64) -> io::Result<Option<u64>> {
        let rows =
            [[0.0, 0.0, 0.0, 1.0], [f32::NEG_INFINITY; 4]].map(|row| row.map(f32::to_le_bytes));
        let is_frame = |bytes: &[u8]| {
            rows.iter().any(|row| bytes[48..64] == *row.as_flattened())
                && self.entry(bytes, 0, 0).is_some_and(|entry| !entry.lengths.contains(&0))
        };
        loop {
            let bytes = read_at(file, offset, SEARCH_BYTES + FRAME_BYTES)?;
            match bytes.windows(FRAME_BYTES).position(is_frame) {
                None if bytes.len() > SEARCH_BYTES => offset += SEARCH_BYTES as u64,
                found => return Ok(found.map(|at| offset + at as u64)),
            }
        }
    }
}

impl Index {
    pub fn read(file: &mut File) -> io::Result<Self> {
        let (length, (header, mut offset)) = (file.metadata()?.len(), Header::read(file)?);
        let (mut entries, mut damaged, mut number) = (Vec::<Entry>::new(), Vec::new(), 0);
        // No byte is searched twice, or pixels that look like a frame could lead round in a circle.
        let mut searched = offset;
        // A writer that was killed leaves the count at 0.
        while offset < length && (header.frames == 0 || u64::from(number) < header.frames) {
            let bytes = read_at(file, offset, FRAME_BYTES)?;
            let entry = (bytes.len() == FRAME_BYTES).then(|| header.entry(&bytes, offset, number));
            if let Some(entry) = entry.flatten().filter(|entry| entry.end() <= length) {
                (offset, number) = (entry.end(), number + 1);
                entries.push(entry);
                continue;
            }
            // The fault may be in the lengths of the frame before, so the search starts inside it.
            let before = entries.last().filter(|entry| entry.end() == offset);
            let start = before.map_or(offset, |entry| entry.offset).max(searched);
            let mut found = header.search(file, start)?;
            if found == Some(offset) {
                found = header.search(file, offset + 1)?;
            }
            let Some(found) = found else { break };
            damaged.push(offset);
            // A frame is missing here only if the one before really ended here.
            let whole = |entry| super::pixels::read(file, &header, entry).is_ok();
            number += u32::from(found > offset && before.is_none_or(whole));
            (offset, searched) = (found, found + 1);
        }

        let mut losses = Vec::new();
        if let Some(first) = damaged.first() {
            let places = damaged.len();
            losses.push(format!("is damaged in {places} place(s), the first at byte {first}"));
        }
        let (found, stated) = (entries.len(), header.frames);
        if (found as u64) < stated {
            losses
                .push(format!("is cut short or damaged: {found} of its {stated} frames are left"));
        } else if stated == 0 {
            losses.push(format!("was never closed: {found} frames are left"));
        }
        let left = length.saturating_sub(offset);
        let readings = (left >= 8).then(|| read_at(file, offset, 8)).transpose()?;
        let readings = readings.and_then(|bytes| Some(u64::from_le_bytes(bytes.try_into().ok()?)));
        if found as u64 == stated && header.search(file, offset)?.is_some() {
            losses.push(format!(
                "holds more than the {stated} frames that it states, which are read"
            ));
        }
        let imu_readings =
            readings.filter(|&count| count <= left / IMU_BYTES).unwrap_or(0) as usize;
        Ok(Self { header, entries, imu_readings, losses })
    }
}

impl Entry {
    fn end(&self) -> u64 {
        self.offset + self.lengths[0] + self.lengths[1]
    }
}
