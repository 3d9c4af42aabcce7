//! `sensor_msgs/Image` and `CompressedImage`, up to their pixels.

use super::container::unzstd;
use super::error::Parsed;
use super::wire::{Dialect, Wire};
use crate::geometry::Size;
use crate::image::Image;
use std::borrow::Cow;

const MAX_SIDE: u32 = 8192;

pub(super) fn plausible(width: u32, height: u32) -> Parsed<Size> {
    if [width, height].iter().all(|side| (1..=MAX_SIDE).contains(side)) {
        Ok(Size::new(width as usize, height as usize))
    } else {
        Err(format!("it claims {width}x{height} pixels"))
    }
}

/// How uncompressed pixels lie.
#[derive(Debug, Clone, Copy)]
pub(super) struct Rows {
    pub size: Size,
    pub step: usize,
    pub big_endian: bool,
}

/// All that comes before an image's data.
pub(super) struct Head<'a> {
    pub stamp_ns: i64,
    pub frame: &'a str,
    /// The encoding, or the format of a compressed image.
    pub encoding: &'a str,
    pub rows: Option<Rows>,
}

impl<'a> Head<'a> {
    pub fn read(wire: &mut Wire<'a>, compressed: bool) -> Parsed<Self> {
        let (stamp_ns, frame) = wire.header()?;
        if compressed {
            return Ok(Self { stamp_ns, frame, encoding: wire.text()?, rows: None });
        }
        let (height, width, encoding) = (wire.u32()?, wire.u32()?, wire.text()?);
        let (big_endian, step) = (wire.u8()? != 0, wire.u32()? as usize);
        let rows = Rows { size: plausible(width, height)?, step, big_endian };
        Ok(Self { stamp_ns, frame, encoding, rows: Some(rows) })
    }
}

/// The pixels' encoding in lower case, from an encoding or from a format such as `rgb8; jpeg ...`.
pub(super) fn pixel_encoding(format: &str) -> String {
    format.split(';').next().unwrap_or_default().trim().to_lowercase()
}

pub(super) struct Picture<'a> {
    /// See [`pixel_encoding`].
    pub encoding: String,
    /// The whole format of a compressed image.
    pub format: &'a str,
    /// `None` if `data` is an image file.
    pub rows: Option<Rows>,
    pub data: Cow<'a, [u8]>,
}

impl<'a> Picture<'a> {
    pub fn read(message: &'a [u8], dialect: Dialect, compressed: bool) -> Parsed<Self> {
        let mut wire = Wire::new(message, dialect)?;
        let Head { encoding: format, mut rows, .. } = Head::read(&mut wire, compressed)?;
        let mut data = Cow::Borrowed(wire.bytes()?);
        // The RealSense SDK's way with what PNG cannot hold: `YUYV; zstd; 320x240 step=640`.
        if let Some((_, layout)) = format.split_once("; zstd; ") {
            let numbers =
                layout.split(|c: char| !c.is_ascii_digit()).filter_map(|n| n.parse().ok());
            let [width, height, step] = numbers.collect::<Vec<u32>>()[..] else {
                return Err(format!("the format `{format}` is unknown"));
            };
            let size = plausible(width, height)?;
            // Twice, for encodings with a second plane.
            let limit = 2 * u64::from(step) * u64::from(height);
            data = unzstd(&data, limit)?.ok_or("its data is not zstd")?.into();
            rows = Some(Rows { size, step: step as usize, big_endian: false });
        }
        Ok(Self { encoding: pixel_encoding(format), format, rows, data })
    }

    /// Each row without its padding, once it is sure that all are there.
    fn lines(&self, rows: Rows, pixel_bytes: usize) -> Parsed<impl Iterator<Item = &[u8]>> {
        let (Rows { size, step, .. }, len) = (rows, self.data.len());
        let used = size.width * pixel_bytes;
        if step < used || len < step.saturating_mul(size.height - 1).saturating_add(used) {
            return Err(format!(
                "{len} bytes in rows of {step} are not {size} of {}",
                self.encoding
            ));
        }
        Ok(self.data.chunks(step).take(size.height).map(move |line| &line[..used]))
    }

    /// The image whose every pixel is made of `N` bytes.
    pub fn map<const N: usize, P>(
        &self,
        rows: Rows,
        pixel: impl Fn([u8; N]) -> P,
    ) -> Parsed<Image<P>> {
        let lines = self.lines(rows, N)?;
        let mut pixels = Vec::with_capacity(rows.size.area());
        for line in lines {
            pixels.extend(line.as_chunks().0.iter().map(|bytes| pixel(*bytes)));
        }
        Image::from_pixels(rows.size, pixels).ok_or("rows are missing".into())
    }
}
