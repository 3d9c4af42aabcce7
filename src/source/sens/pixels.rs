//! The two images of a frame.

use super::index::{Codec, Entry, Header};
use crate::image::{Image, RgbdImage, decode_colour};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};

/// The index has bounded the lengths by the file's and by the images' sizes.
pub(super) fn read(
    file: &mut File,
    header: &Header,
    entry: &Entry,
) -> Result<RgbdImage, Box<dyn std::error::Error>> {
    let (sizes, codecs) = (header.sizes, header.codecs);
    let mut bytes = vec![0; (entry.lengths[0] + entry.lengths[1]) as usize];
    file.seek(SeekFrom::Start(entry.offset))?;
    file.read_exact(&mut bytes)?;
    let (colour, depth) = bytes.split_at(entry.lengths[0] as usize);

    let colour = match codecs[0] {
        Codec::Raw => Image::from_pixels(sizes.colour, colour.as_chunks().0.to_vec()),
        _ => Some(decode_colour(colour).map_err(|fault| format!("its colour {fault}"))?),
    };
    let colour = (colour.filter(|image| image.size() == sizes.colour))
        .ok_or_else(|| format!("its colour is not of the stated {}", sizes.colour))?;
    let mut unpacked = Vec::new();
    if codecs[1] == Codec::Zlib {
        // One pixel more than fits, so that the checksum is reached and an excess is noticed.
        let limit = (sizes.depth.area() as u64 + 1) * 2;
        (flate2::read::ZlibDecoder::new(depth).take(limit).read_to_end(&mut unpacked))
            .map_err(|cause| format!("its depth is damaged ({cause})"))?;
    }
    let depth = if codecs[1] == Codec::Zlib { &unpacked } else { depth };
    let depth = depth.as_chunks().0.iter().map(|&sample| u16::from_le_bytes(sample));
    let depth = Image::from_pixels(sizes.depth, depth.collect())
        .ok_or_else(|| format!("its depth is not of the stated {}", sizes.depth))?;
    Ok(RgbdImage::unregistered(colour, depth))
}
