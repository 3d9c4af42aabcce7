//! Parses the header of a `.sens` file, and the header that precedes each frame's images.

use crate::geometry::Size;
use crate::image::MAX_PIXELS;
use crate::source::calibration::Sizes;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

const VERSION: u32 = 4;
const MAX_NAME_BYTES: u64 = 4096;

/// The version, and the length of the sensor's name.
const BYTES_BEFORE_NAME: usize = 4 + 8;
/// Four matrices, two codecs, four sides, the depth scale and the count of frames.
const BYTES_AFTER_NAME: usize = 4 * 64 + 2 * 4 + 4 * 4 + 4 + 8;

/// An image is implausible if it takes more than this for a pixel, plus a mebibyte for its headers.
const MAX_BYTES_PER_PIXEL: u64 = 8;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Codec {
    Raw,
    Png,
    Jpeg,
    Zlib,
}

impl Codec {
    pub fn name(self) -> &'static str {
        match self {
            Self::Raw => "raw",
            Self::Png => "png",
            Self::Jpeg => "jpeg",
            Self::Zlib => "zlib",
        }
    }
}

/// The start of the file. Its matrices are 4x4, by rows.
pub(super) struct FileHeader {
    pub sensor: String,
    pub colour_intrinsics: [f64; 16],
    pub depth_intrinsics: [f64; 16],
    pub colour_from_depth: [f64; 16],
    pub colour_codec: Codec,
    pub depth_codec: Codec,
    pub sizes: Sizes,
    pub depth_units_per_metre: f64,
    /// A writer that was killed leaves this at 0.
    pub frame_count: u64,
    pub first_frame_offset: u64,
}

impl FileHeader {
    pub fn read(file: &mut File) -> io::Result<Self> {
        let mut read_exactly = |offset, length| {
            let whole = Some(read_at(file, offset, length)?).filter(|bytes| bytes.len() == length);
            whole.ok_or_else(|| invalid("it ends inside its header; copy or download it again"))
        };
        let start = read_exactly(0, BYTES_BEFORE_NAME)?;
        let mut fields = Fields(&start);
        let version = fields.u32();
        if version != VERSION {
            return Err(invalid(format!("its version is {version}, but only {VERSION} is read")));
        }
        let name_bytes = fields.u64();
        if name_bytes > MAX_NAME_BYTES {
            return Err(invalid(format!(
                "it is damaged: the sensor's name claims {name_bytes} bytes"
            )));
        }
        let rest = read_exactly(BYTES_BEFORE_NAME as u64, name_bytes as usize + BYTES_AFTER_NAME)?;
        let first_frame_offset = (BYTES_BEFORE_NAME + rest.len()) as u64;
        let (name, rest) = rest.split_at(name_bytes as usize);
        let mut fields = Fields(rest);
        let [colour_intrinsics, _colour_extrinsics, depth_intrinsics, colour_from_depth] =
            [(); 4].map(|()| fields.matrix().map(f64::from));
        let colour_codec = match fields.u32() as i32 {
            0 => Codec::Raw,
            1 => Codec::Png,
            2 => Codec::Jpeg,
            other => {
                return Err(invalid(format!("its colour codec {other} is not raw, PNG or JPEG")));
            }
        };
        let depth_codec = match fields.u32() as i32 {
            0 => Codec::Raw,
            1 => Codec::Zlib,
            2 => return Err(invalid("its depth is in Occipital's OCCI codec; save it with zlib")),
            other => return Err(invalid(format!("its depth codec {other} is not raw or zlib"))),
        };
        let sizes = Sizes { colour: fields.size(), depth: fields.size() };
        for size in [sizes.colour, sizes.depth] {
            if !(1..=MAX_PIXELS).contains(&size.width.saturating_mul(size.height)) {
                return Err(invalid(format!("it is damaged: its images claim {size} pixels")));
            }
        }
        Ok(Self {
            sensor: String::from_utf8_lossy(name).chars().filter(|c| !c.is_control()).collect(),
            colour_intrinsics,
            depth_intrinsics,
            colour_from_depth,
            colour_codec,
            depth_codec,
            sizes,
            depth_units_per_metre: fields.f32().into(),
            frame_count: fields.u64(),
            first_frame_offset,
        })
    }
}

pub(super) struct FrameHeader {
    /// The frame's number in the recording, counting frames that were lost to damage.
    pub number: u32,
    pub world_from_depth: [f32; 16],
    pub colour_time_us: u64,
    pub depth_time_us: u64,
    pub colour_bytes: u64,
    pub depth_bytes: u64,
    /// Where in the file the colour image begins. The depth image follows it.
    pub images_offset: u64,
}

impl FrameHeader {
    /// A pose, two times and two lengths.
    pub const BYTES: usize = 64 + 4 * 8;

    /// Parses `bytes`, which were read at `offset`. Returns `None` if they are too few, or if the
    /// lengths are implausible for images of these `sizes`.
    pub fn parse(bytes: &[u8], offset: u64, number: u32, sizes: Sizes) -> Option<Self> {
        let mut fields = Fields(bytes.get(..Self::BYTES)?);
        let frame = Self {
            number,
            world_from_depth: fields.matrix(),
            colour_time_us: fields.u64(),
            depth_time_us: fields.u64(),
            colour_bytes: fields.u64(),
            depth_bytes: fields.u64(),
            images_offset: offset + Self::BYTES as u64,
        };
        let max_bytes = |size: Size| size.area() as u64 * MAX_BYTES_PER_PIXEL + (1 << 20);
        let is_plausible = (frame.colour_bytes > 0 || frame.depth_bytes > 0)
            && frame.colour_bytes <= max_bytes(sizes.colour)
            && frame.depth_bytes <= max_bytes(sizes.depth);
        is_plausible.then_some(frame)
    }

    pub fn end_offset(&self) -> u64 {
        self.images_offset + self.colour_bytes + self.depth_bytes
    }
}

/// Reads `limit` bytes at `offset`, or fewer at the end of the file.
pub(super) fn read_at(file: &mut File, offset: u64, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(limit);
    file.seek(SeekFrom::Start(offset))?;
    file.take(limit as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn invalid(cause: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.into())
}

/// Reads little-endian values from a record whose length has been checked.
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

    fn size(&mut self) -> Size {
        Size::new(self.u32() as usize, self.u32() as usize)
    }

    fn matrix(&mut self) -> [f32; 16] {
        std::array::from_fn(|_| self.f32())
    }
}
