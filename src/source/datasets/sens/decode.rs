//! Decodes the two images of a `.sens` frame.

use super::header::{Codec, FileHeader, FrameHeader};
use crate::image::{Image, RgbdImage, decode_colour};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};

/// The index has checked the frame's lengths against the file's length and the images' sizes.
pub(super) fn images(
    file: &mut File,
    header: &FileHeader,
    frame: &FrameHeader,
) -> Result<RgbdImage, Box<dyn std::error::Error>> {
    let sizes = header.sizes;
    let mut bytes = vec![0; (frame.colour_bytes + frame.depth_bytes) as usize];
    file.seek(SeekFrom::Start(frame.images_offset))?;
    file.read_exact(&mut bytes)?;
    let (colour, mut depth) = bytes.split_at(frame.colour_bytes as usize);

    let colour = match header.colour_codec {
        Codec::Raw => Image::from_pixels(sizes.colour, colour.as_chunks().0.to_vec()),
        _ => Some(decode_colour(colour).map_err(|fault| format!("its colour {fault}"))?),
    };
    let colour = (colour.filter(|image| image.size() == sizes.colour))
        .ok_or_else(|| format!("its colour is not of the stated {}", sizes.colour))?;

    let mut inflated = Vec::new();
    if header.depth_codec == Codec::Zlib {
        // Asking for one pixel too many reaches the checksum, and reveals any excess.
        let limit = (sizes.depth.area() as u64 + 1) * 2;
        (flate2::read::ZlibDecoder::new(depth).take(limit).read_to_end(&mut inflated))
            .map_err(|cause| format!("its depth is damaged ({cause})"))?;
        depth = &inflated;
    }
    let depth = depth.as_chunks().0.iter().map(|&sample| u16::from_le_bytes(sample));
    let depth = Image::from_pixels(sizes.depth, depth.collect())
        .ok_or_else(|| format!("its depth is not of the stated {}", sizes.depth))?;
    Ok(RgbdImage::unregistered(colour, depth))
}
