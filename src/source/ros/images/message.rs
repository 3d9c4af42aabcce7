//! Treats `sensor_msgs/Image` and `CompressedImage` alike, and checks their sizes.

use crate::formats::Parsed;
use crate::formats::bag::decompress_if_zstd;
use crate::formats::ros::Payload;
use crate::formats::ros::messages::{self, CompressedImagePrefix, ImagePrefix};
use crate::geometry::Size;
use crate::image::Image;
use std::borrow::Cow;

const MAX_SIDE_PX: u32 = 8192;

pub(super) fn checked_size(width: u32, height: u32) -> Parsed<Size> {
    if [width, height].iter().all(|side| (1..=MAX_SIDE_PX).contains(side)) {
        Ok(Size::new(width as usize, height as usize))
    } else {
        Err(format!("it claims {width}x{height} pixels"))
    }
}

/// The pixel encoding in lower case, from an encoding or from a format such as `rgb8; jpeg ...`.
pub fn pixel_encoding(format: &str) -> String {
    format.split(';').next().unwrap_or_default().trim().to_lowercase()
}

/// How uncompressed pixels lie in memory.
#[derive(Debug, Clone, Copy)]
pub struct PixelLayout {
    pub size: Size,
    pub stride_bytes: usize,
    pub is_big_endian: bool,
}

/// What an image message states before its data.
pub struct ImageHeader<'a> {
    pub stamp_ns: i64,
    pub frame_id: &'a str,
    /// The encoding, or the format of a compressed image.
    pub format: &'a str,
    /// `None` for a compressed image.
    pub layout: Option<PixelLayout>,
}

impl<'a> ImageHeader<'a> {
    /// The payload may end before the image's data.
    pub fn decode(payload: Payload<'a>, is_compressed: bool) -> Parsed<Self> {
        if is_compressed {
            Ok(Self::of_compressed(payload.decode()?))
        } else {
            Self::of_raw(payload.decode()?)
        }
    }

    fn of_compressed(CompressedImagePrefix { header, format }: CompressedImagePrefix<'a>) -> Self {
        Self { stamp_ns: header.stamp.nanos(), frame_id: header.frame_id, format, layout: None }
    }

    fn of_raw(prefix: ImagePrefix<'a>) -> Parsed<Self> {
        Ok(Self {
            stamp_ns: prefix.header.stamp.nanos(),
            frame_id: prefix.header.frame_id,
            format: prefix.encoding,
            layout: Some(PixelLayout {
                size: checked_size(prefix.width, prefix.height)?,
                stride_bytes: prefix.step as usize,
                is_big_endian: prefix.is_bigendian != 0,
            }),
        })
    }
}

/// An image whose pixels are still in their recorded encoding.
pub struct ImageMessage<'a> {
    /// The [`pixel_encoding`] of `format`.
    pub encoding: String,
    /// The encoding as it is stated, or the format of a compressed image.
    pub format: &'a str,
    /// `None` if `data` is an image file, such as a PNG.
    pub layout: Option<PixelLayout>,
    pub data: Cow<'a, [u8]>,
}

impl<'a> ImageMessage<'a> {
    pub fn decode(payload: Payload<'a>, is_compressed: bool) -> Parsed<Self> {
        let (ImageHeader { format, layout, .. }, data) = if is_compressed {
            let messages::CompressedImage { prefix, data } = payload.decode()?;
            (ImageHeader::of_compressed(prefix), data)
        } else {
            let messages::Image { prefix, data } = payload.decode()?;
            (ImageHeader::of_raw(prefix)?, data)
        };
        let encoding = pixel_encoding(format);
        // The RealSense SDK stores what PNG cannot hold as `YUYV; zstd; 320x240 step=640`.
        let Some((_, dimensions)) = format.split_once("; zstd; ") else {
            return Ok(Self { encoding, format, layout, data: data.into() });
        };
        let numbers = dimensions.split(|c: char| !c.is_ascii_digit());
        let numbers: Vec<u32> = numbers.filter_map(|number| number.parse().ok()).collect();
        let [width, height, step] = numbers[..] else {
            return Err(format!("the format `{format}` is unknown"));
        };
        let size = checked_size(width, height)?;
        // The factor of two leaves room for a chroma plane.
        let max_bytes = 2 * u64::from(step) * u64::from(height);
        let data = decompress_if_zstd(data, max_bytes)?.ok_or("its data is not zstd")?;
        let layout = PixelLayout { size, stride_bytes: step as usize, is_big_endian: false };
        Ok(Self { encoding, format, layout: Some(layout), data: data.into() })
    }

    /// Converts each pixel from its `N` bytes.
    pub fn map_pixels<const N: usize, P>(
        &self,
        layout: PixelLayout,
        convert: impl Fn([u8; N]) -> P,
    ) -> Parsed<Image<P>> {
        let rows = self.rows(layout, N)?;
        let mut pixels = Vec::with_capacity(layout.size.area());
        for row in rows {
            pixels.extend(row.as_chunks().0.iter().map(|bytes| convert(*bytes)));
        }
        Image::from_pixels(layout.size, pixels).ok_or("rows are missing".into())
    }

    /// Checks that every row is there, and then yields each without its padding.
    fn rows(&self, layout: PixelLayout, pixel_bytes: usize) -> Parsed<impl Iterator<Item = &[u8]>> {
        let PixelLayout { size, stride_bytes, .. } = layout;
        let row_bytes = size.width * pixel_bytes;
        let needed_bytes = stride_bytes.saturating_mul(size.height - 1).saturating_add(row_bytes);
        if stride_bytes < row_bytes || self.data.len() < needed_bytes {
            return Err(format!(
                "{} bytes in rows of {stride_bytes} are not {size} of {}",
                self.data.len(),
                self.encoding
            ));
        }
        Ok(self.data.chunks(stride_bytes).take(size.height).map(move |row| &row[..row_bytes]))
    }
}
