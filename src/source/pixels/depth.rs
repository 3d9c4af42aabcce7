//! Decodes the usual depth encodings.

use super::{PixelLayout, Pixels, checked_size};
use crate::formats::Parsed;
use crate::formats::bytes::ByteReader;
use crate::image::{Image, StoredDepth, decode_depth};

pub fn is_float(encoding: &str) -> bool {
    matches!(encoding, "32fc1" | "64fc1")
}

pub fn decode(message: &Pixels<'_>) -> Parsed<StoredDepth> {
    match message.layout {
        Some(layout) => decode_raw(message, layout),
        None => decode_compressed(message),
    }
}

fn decode_raw(message: &Pixels<'_>, layout: PixelLayout) -> Parsed<StoredDepth> {
    use StoredDepth::{Floats, Steps};
    Ok(match (message.encoding.as_str(), layout.is_big_endian) {
        ("16uc1" | "mono16" | "z16", true) => {
            Steps(message.map_pixels(layout, u16::from_be_bytes)?)
        }
        ("16uc1" | "mono16" | "z16", _) => Steps(message.map_pixels(layout, u16::from_le_bytes)?),
        ("32fc1", true) => Floats(message.map_pixels(layout, |b| f32::from_be_bytes(b).into())?),
        ("32fc1", _) => Floats(message.map_pixels(layout, |b| f32::from_le_bytes(b).into())?),
        ("64fc1", true) => Floats(message.map_pixels(layout, f64::from_be_bytes)?),
        ("64fc1", _) => Floats(message.map_pixels(layout, f64::from_le_bytes)?),
        _ => {
            let format = message.format;
            return Err(format!(
                "`{format}` is a picture, not depth; choose another `Topics::depth`"
            ));
        }
    })
}

/// Decodes the `compressedDepth` transport, or a plain 16-bit PNG.
fn decode_compressed(message: &Pixels<'_>) -> Parsed<StoredDepth> {
    let is_depth_transport = message.format.contains("compressedDepth");
    if !is_depth_transport && (message.data.is_empty() || message.data.starts_with(&[0xFF, 0xD8])) {
        let left = if message.data.is_empty() { "nothing" } else { "only a picture" };
        return Err(format!(
            "depth went through the `compressed` transport, whose JPEG cannot hold it and left \
             {left}; record the topic's `compressedDepth` transport, or the raw images"
        ));
    }
    let mut reader = ByteReader::new(&message.data);
    // The transport quantises floats as inverse depth: metres = a / (value - b).
    let [a, b] = if is_depth_transport && !message.data.starts_with(b"\x89PNG") {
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
        return Ok(StoredDepth::Steps(image));
    }
    let metres = |&value: &u16| if value == 0 { 0.0 } else { a / (f64::from(value) - b) };
    Ok(StoredDepth::Floats(image.map(metres)))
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
