//! Turns every usual depth encoding into 16-bit steps.

use super::error::Parsed;
use super::picture::{Picture, plausible};
use super::wire::Wire;
use crate::image::{Image, decode_depth};
use crate::source::units::{rescale_depth, steps};

/// The steps in a metre that floating-point depth is given: 0.2 mm, as far as 13 m.
pub(super) const FLOAT_UNITS_PER_METRE: f64 = 5000.0;

pub(super) fn is_float(encoding: &str) -> bool {
    matches!(encoding, "32fc1" | "64fc1")
}

/// Each stored value times `gain`.
pub(super) fn decode(picture: &Picture<'_>, gain: f64) -> Parsed<Image<u16>> {
    let whole = match (picture.rows, picture.encoding.as_str()) {
        (Some(rows), "16uc1" | "mono16" | "z16") if rows.big_endian => {
            picture.map(rows, u16::from_be_bytes)?
        }
        (Some(rows), "16uc1" | "mono16" | "z16") => picture.map(rows, u16::from_le_bytes)?,
        (Some(rows), "32fc1") => {
            let read = if rows.big_endian { f32::from_be_bytes } else { f32::from_le_bytes };
            return picture.map(rows, |bytes| steps(f64::from(read(bytes)) * gain));
        }
        (Some(rows), "64fc1") => {
            let read = if rows.big_endian { f64::from_be_bytes } else { f64::from_le_bytes };
            return picture.map(rows, |bytes| steps(read(bytes) * gain));
        }
        (Some(_), _) => {
            return Err(format!(
                "`{}` is a picture, not depth; choose another `Topics::depth`",
                picture.format
            ));
        }
        (None, encoding) => {
            let mut wire = Wire::packed(&picture.data);
            let bare = !picture.format.contains("compressedDepth") || is_png(wire.rest());
            let (_, a, b) =
                if bare { (0, 0., 0.) } else { (wire.u32()?, wire.f32()?, wire.f32()?) };
            let image = if picture.format.ends_with("rvl") {
                rvl(wire)?
            } else {
                decode_depth(wire.rest()).map_err(|fault| format!("it {fault}"))?
            };
            if is_float(encoding) {
                // It is stored as an inverse.
                let metres = |value: u16| f64::from(a) / (f64::from(value) - f64::from(b));
                return Ok(image.map(|&v| if v == 0 { 0 } else { steps(metres(v) * gain) }));
            }
            image
        }
    };
    Ok(if gain == 1.0 { whole } else { rescale_depth(&whole, gain) })
}

fn is_png(bytes: &[u8]) -> bool {
    bytes.starts_with(b"\x89PNG")
}

/// Wilson's run-length and variable-length code (2017).
fn rvl(mut wire: Wire<'_>) -> Parsed<Image<u16>> {
    let size = plausible(wire.u32()?, wire.u32()?)?;
    let words = wire.rest().as_chunks().0.iter().map(|word| u32::from_le_bytes(*word));
    let mut nibbles = words.flat_map(|word| (0..8).rev().map(move |i| word >> (4 * i) & 15));
    let mut number = || {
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
    let (mut pixels, mut previous) = (Vec::new(), 0u16);
    let mut run = |pixels: &mut Vec<u16>| {
        let (zeros, values) = (number()? as usize, number()? as usize);
        (pixels.len() + zeros + values <= size.area()).then_some(())?;
        pixels.resize(pixels.len() + zeros, 0);
        for _ in 0..values {
            let zigzag = number()?;
            previous = previous.wrapping_add((zigzag >> 1 ^ (zigzag & 1).wrapping_neg()) as u16);
            pixels.push(previous);
        }
        Some(())
    };
    while pixels.len() < size.area() && run(&mut pixels).is_some() {}
    Image::from_pixels(size, pixels).ok_or("its RVL data is damaged".into())
}
