//! Decodes the pixel encodings of bags and videos into colour and depth images.

pub mod colour;
pub mod depth;

use crate::formats::Parsed;
use crate::geometry::Size;
use crate::image::Image;
use std::borrow::Cow;

const MAX_SIDE_PX: u32 = 8192;

pub fn checked_size(width: u32, height: u32) -> Parsed<Size> {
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

/// An image whose pixels are still in their recorded encoding.
pub struct Pixels<'a> {
    /// The [`pixel_encoding`] of `format`.
    pub encoding: String,
    /// The encoding as it is stated, or the format of a compressed image.
    pub format: &'a str,
    /// `None` if `data` is an image file, such as a PNG.
    pub layout: Option<PixelLayout>,
    pub data: Cow<'a, [u8]>,
}

impl<'a> Pixels<'a> {
    pub fn new(format: &'a str, layout: Option<PixelLayout>, data: Cow<'a, [u8]>) -> Self {
        Self { encoding: pixel_encoding(format), format, layout, data }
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
