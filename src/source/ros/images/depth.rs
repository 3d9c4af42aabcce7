//! Converts the usual depth encodings to 16-bit depth.

use super::message::{ImageMessage, PixelLayout, checked_size};
use crate::formats::Parsed;
use crate::formats::bytes::ByteReader;
use crate::image::{Image, decode_depth};
use crate::source::units::{quantise_depth, rescale_depth};

/// Floating-point depth is quantised to this scale, which resolves 0.2 mm and reaches 13 m.
pub const FLOAT_UNITS_PER_METRE: f64 = 5000.0;

pub fn is_float(encoding: &str) -> bool {
    matches!(encoding, "32fc1" | "64fc1")
}

/// Decodes the image, and multiplies each stored value by `gain`.
pub fn decode(message: &ImageMessage<'_>, gain: f64) -> Parsed<Image<u16>> {
    match message.layout {
        Some(layout) => decode_raw(message, layout, gain),
        None => decode_compressed(message, gain),
    }
}

fn decode_raw(message: &ImageMessage<'_>, layout: PixelLayout, gain: f64) -> Parsed<Image<u16>> {
    match message.encoding.as_str() {
        "16uc1" | "mono16" | "z16" if layout.is_big_endian => {
            Ok(scaled(message.map_pixels(layout, u16::from_be_bytes)?, gain))
        }
        "16uc1" | "mono16" | "z16" => {
            Ok(scaled(message.map_pixels(layout, u16::from_le_bytes)?, gain))
        }
        "32fc1" => {
            let read = if layout.is_big_endian { f32::from_be_bytes } else { f32::from_le_bytes };
            message.map_pixels(layout, |bytes| quantise_depth(f64::from(read(bytes)) * gain))
        }
        "64fc1" => {
            let read = if layout.is_big_endian { f64::from_be_bytes } else { f64::from_le_bytes };
            message.map_pixels(layout, |bytes| quantise_depth(read(bytes) * gain))
        }
        _ => Err(format!(
            "`{}` is a picture, not depth; choose another `Topics::depth`",
            message.format
        )),
    }
}

/// Decodes the `compressedDepth` transport, or a plain 16-bit PNG.
fn decode_compressed(message: &ImageMessage<'_>, gain: f64) -> Parsed<Image<u16>> {
    let mut reader = ByteReader::new(&message.data);
    let has_header =
        message.format.contains("compressedDepth") && !message.data.starts_with(b"\x89PNG");
    // The transport quantises floats as inverse depth: metres = a / (value - b).
    let [a, b] = if has_header {
        let _compression_format = reader.u32()?;
        [reader.f32()?, reader.f32()?].map(f64::from)
    } else {
        [0.0; 2]
    };
    let image = if message.format.ends_with("rvl") {
        decode_rvl(reader)?
    } else {
        decode_depth(reader.remaining()).map_err(|fault| format!("it {fault}"))?
    };
    if !is_float(&message.encoding) {
        return Ok(scaled(image, gain));
    }
    let metres = |value: u16| a / (f64::from(value) - b);
    Ok(image.map(|&value| if value == 0 { 0 } else { quantise_depth(metres(value) * gain) }))
}

fn scaled(depth: Image<u16>, gain: f64) -> Image<u16> {
    if gain == 1.0 { depth } else { rescale_depth(&depth, gain) }
}

/// Decodes RVL (Wilson 2017): alternating runs of zeros, and of zigzag-coded differences.
fn decode_rvl(mut reader: ByteReader<'_>) -> Parsed<Image<u16>> {
    let size = checked_size(reader.u32()?, reader.u32()?)?;
    let words = reader.remaining().as_chunks().0.iter().map(|word| u32::from_le_bytes(*word));
    let mut nibbles = words.flat_map(|word| (0..8).rev().map(move |i| word >> (4 * i) & 15));
    // A nibble holds three bits of a number, and its high bit says that more follow.
    let mut next_number = || {
        let mut value = 0;
        for shift in (0..30).step_by(3) {
            let nibble = nibbles.next()?;
            value |= (nibble & 7) << shift;
            if nibble < 8 {
                return Some(value);
            }
        }
        None
    };
    let mut previous = 0u16;
    let mut append_run = |pixels: &mut Vec<u16>| {
        let zeros = next_number()? as usize;
        let values = next_number()? as usize;
        if pixels.len() + zeros + values > size.area() {
            return None;
        }
        pixels.resize(pixels.len() + zeros, 0);
        for _ in 0..values {
            let zigzag = next_number()?;
            previous = previous.wrapping_add((zigzag >> 1 ^ (zigzag & 1).wrapping_neg()) as u16);
            pixels.push(previous);
        }
        Some(())
    };
    let mut pixels = Vec::new();
    while pixels.len() < size.area() && append_run(&mut pixels).is_some() {}
    Image::from_pixels(size, pixels).ok_or("its RVL data is damaged".into())
}
