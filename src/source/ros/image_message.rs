//! Finds the pixels in each kind of message that carries an image.

use crate::formats::Parsed;
use crate::formats::bag::decompress_any;
use crate::formats::bytes::ByteReader;
use crate::formats::ros::Payload;
use crate::formats::ros::messages::{CompressedImage, CompressedImagePrefix, Header};
use crate::formats::ros::messages::{Image, ImagePrefix, Rgbd};
use crate::source::pixels::{PixelLayout, Pixels, checked_size};

/// The format of `zstd_image_transport`, whose data begin with the fields of an image.
const ZSTD_TRANSPORT: &str = "zstd";

/// How a topic's messages carry their image.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Carrier {
    Image,
    CompressedImage,
    /// The colour half of a message that has both images and both lenses.
    RgbdColour,
    RgbdDepth,
}

impl Carrier {
    pub fn is_rgbd(self) -> bool {
        matches!(self, Self::RgbdColour | Self::RgbdDepth)
    }
}

/// What a message states of its image.
pub(super) struct ImageHeader<'a> {
    pub stamp_ns: i64,
    pub frame_id: &'a str,
    /// The encoding, or the format of a compressed image.
    pub format: &'a str,
    /// `None` for an image file, such as a PNG.
    pub layout: Option<PixelLayout>,
}

impl<'a> ImageHeader<'a> {
    /// Of an image, or of a compressed one in an image file, the payload may end before the data.
    pub fn decode(payload: Payload<'a>, carrier: Carrier) -> Parsed<Self> {
        match carrier {
            Carrier::Image => Self::of_raw(&payload.decode()?),
            Carrier::CompressedImage => match payload.decode()? {
                CompressedImagePrefix { format: ZSTD_TRANSPORT, .. } => {
                    Ok(split(payload, carrier)?.0)
                }
                CompressedImagePrefix { header, format } => Ok(Self::new(header, format, None)),
            },
            Carrier::RgbdColour | Carrier::RgbdDepth => Ok(split(payload, carrier)?.0),
        }
    }

    fn new(header: Header<'a>, format: &'a str, layout: Option<PixelLayout>) -> Self {
        Self { stamp_ns: header.stamp.nanos(), frame_id: header.frame_id, format, layout }
    }

    fn of_raw(prefix: &ImagePrefix<'a>) -> Parsed<Self> {
        let layout = PixelLayout {
            size: checked_size(prefix.width, prefix.height)?,
            stride_bytes: prefix.step as usize,
            is_big_endian: prefix.is_bigendian != 0,
        };
        Ok(Self::new(prefix.header, prefix.encoding, Some(layout)))
    }
}

pub(super) fn pixels(payload: Payload<'_>, carrier: Carrier) -> Parsed<Pixels<'_>> {
    let (ImageHeader { format, layout, .. }, data) = split(payload, carrier)?;
    let (Carrier::CompressedImage, Some(layout)) = (carrier, layout) else {
        return Ok(Pixels::new(format, layout, data.into()));
    };
    // The factor of two leaves room for a chroma plane.
    let max_bytes = 2 * layout.stride_bytes as u64 * layout.size.height as u64;
    Ok(Pixels::new(format, Some(layout), decompress_any(data, max_bytes)?.into()))
}

/// The header and the data, which in a compressed image with a layout are still compressed.
fn split(payload: Payload<'_>, carrier: Carrier) -> Parsed<(ImageHeader<'_>, &[u8])> {
    let Image { prefix, data } = match carrier {
        Carrier::Image => payload.decode()?,
        Carrier::RgbdColour => payload.decode::<Rgbd<'_>>()?.rgb,
        Carrier::RgbdDepth => payload.decode::<Rgbd<'_>>()?.depth,
        Carrier::CompressedImage => return split_compressed(payload.decode()?),
    };
    Ok((ImageHeader::of_raw(&prefix)?, data))
}

fn split_compressed(message: CompressedImage<'_>) -> Parsed<(ImageHeader<'_>, &[u8])> {
    let CompressedImage { prefix: CompressedImagePrefix { header, format }, data } = message;
    if format == ZSTD_TRANSPORT {
        let mut reader = ByteReader::new(data);
        let [height, width] = [reader.u32()?, reader.u32()?];
        let is_bigendian = reader.take(1)?[0];
        let step = reader.u32()?;
        let encoding = reader.prefixed_str()?;
        let prefix = ImagePrefix { header, height, width, encoding, is_bigendian, step };
        return Ok((ImageHeader::of_raw(&prefix)?, reader.remaining()));
    }
    // The RealSense SDK stores what PNG cannot hold as `YUYV; zstd; 320x240 step=640`.
    let Some((_, dimensions)) = format.split_once("; zstd; ") else {
        return Ok((ImageHeader::new(header, format, None), data));
    };
    let numbers = dimensions.split(|c: char| !c.is_ascii_digit());
    let numbers: Vec<u32> = numbers.filter_map(|number| number.parse().ok()).collect();
    let [width, height, step] = numbers[..] else {
        return Err(format!("the format `{format}` is unknown"));
    };
    let prefix = ImagePrefix { header, height, width, encoding: format, is_bigendian: 0, step };
    Ok((ImageHeader::of_raw(&prefix)?, data))
}
