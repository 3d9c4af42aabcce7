//! Converts the usual colour encodings to RGB.

use super::{PixelLayout, Pixels};
use crate::formats::Parsed;
use crate::image::{DroppedBits, Image, decode_deep_colour};
use crate::source::sdk::rgb_from_yuv;

pub fn decode(message: &Pixels<'_>, dropped: DroppedBits) -> Parsed<Image<[u8; 3]>> {
    let encoding = message.encoding.as_str();
    let bayer_pattern = encoding.strip_prefix("bayer_");
    let layout = match message.layout {
        Some(layout) if !matches!(encoding, "mjpeg" | "jpeg") => layout,
        _ => {
            let image = decode_deep_colour(&message.data, dropped)
                .map_err(|fault| format!("it {fault}"))?;
            // A Bayer mosaic is compressed as a grey image.
            return match bayer_pattern {
                Some(pattern) => demosaic(&image.map(|pixel| pixel[0]), pattern),
                None => Ok(image),
            };
        }
    };
    let from_bytes = if layout.is_big_endian { u16::from_be_bytes } else { u16::from_le_bytes };
    let level = |bytes: &[u8]| dropped.apply(from_bytes([bytes[0], bytes[1]]));
    match encoding {
        "rgb8" => message.map_pixels(layout, |rgb| rgb),
        "rgba8" => message.map_pixels(layout, |[r, g, b, _]| [r, g, b]),
        // Unnamed channels are in OpenCV's order.
        "bgr8" | "8uc3" => message.map_pixels(layout, |[b, g, r]| [r, g, b]),
        "bgra8" | "8uc4" => message.map_pixels(layout, |[b, g, r, _]| [r, g, b]),
        "mono8" | "8uc1" | "y8" => message.map_pixels(layout, |[grey]| [grey; 3]),
        "mono16" | "16uc1" | "y16" => message.map_pixels(layout, |p: [u8; 2]| [level(&p); 3]),
        "rgb16" => message.map_pixels(layout, |p: [u8; 6]| [0, 2, 4].map(|i| level(&p[i..]))),
        "bgr16" => message.map_pixels(layout, |p: [u8; 6]| [4, 2, 0].map(|i| level(&p[i..]))),
        "rgba16" => message.map_pixels(layout, |p: [u8; 8]| [0, 2, 4].map(|i| level(&p[i..]))),
        "bgra16" => message.map_pixels(layout, |p: [u8; 8]| [4, 2, 0].map(|i| level(&p[i..]))),
        "yuyv" | "yuv422_yuy2" | "yuy2" => {
            Ok(from_yuv422(&message.map_pixels(layout, |[luma, chroma]| [luma, chroma])?))
        }
        "uyvy" | "yuv422" => {
            Ok(from_yuv422(&message.map_pixels(layout, |[chroma, luma]| [luma, chroma])?))
        }
        "nv12" => from_yuv420(message, layout, 0),
        "nv21" => from_yuv420(message, layout, 1),
        _ => match bayer_pattern {
            Some(pattern) if pattern.ends_with("16") => {
                demosaic(&message.map_pixels(layout, |p: [u8; 2]| level(&p))?, pattern)
            }
            Some(pattern) => demosaic(&message.map_pixels(layout, |[value]| value)?, pattern),
            None => Err(format!(
                "`{}` is not a known colour encoding; choose another `Topics::colour`",
                message.format
            )),
        },
    }
}

/// Each pixel holds its luma, and then U in an even column or V in an odd one.
fn from_yuv422(image: &Image<[u8; 2]>) -> Image<[u8; 3]> {
    let last = image.size().width - 1;
    Image::from_fn(image.size(), |x, y| {
        let v = if x | 1 <= last { image[[x | 1, y]][1] } else { 128 };
        rgb_from_yuv(image[[x, y]][0], image[[x & !1, y]][1], v)
    })
}

/// A luma plane is followed by a half-resolution plane of chroma pairs, which have U at `u_index`.
fn from_yuv420(
    message: &Pixels<'_>,
    layout: PixelLayout,
    u_index: usize,
) -> Parsed<Image<[u8; 3]>> {
    let PixelLayout { size, stride_bytes, .. } = layout;
    let luma = message.map_pixels(layout, |[luma]| luma)?;
    let chroma = message.data.get(stride_bytes * size.height..).unwrap_or_default();
    if stride_bytes < size.width.next_multiple_of(2)
        || chroma.len() < stride_bytes * size.height.div_ceil(2)
    {
        return Err("its chroma plane is cut short".into());
    }
    Ok(Image::from_fn(size, |x, y| {
        let pair = &chroma[y / 2 * stride_bytes + (x & !1)..];
        rgb_from_yuv(luma[[x, y]], pair[u_index], pair[1 - u_index])
    }))
}

/// Demosaics bilinearly. `pattern` begins with the colours of the top-left 2x2 block, such as `grbg`.
fn demosaic(mosaic: &Image<u8>, pattern: &str) -> Parsed<Image<[u8; 3]>> {
    let channels: Vec<_> = pattern.chars().map_while(|colour| "rgb".find(colour)).collect();
    if channels.len() != 4 {
        return Err(format!("`bayer_{pattern}` is not a known colour encoding"));
    }
    let size = mosaic.size();
    let channel = |x: usize, y: usize| channels[y % 2 * 2 + x % 2];
    Ok(Image::from_fn(size, |x, y| {
        let mut sums = [0u32; 3];
        let mut counts = [0u32; 3];
        for v in y.saturating_sub(1)..(y + 2).min(size.height) {
            for u in x.saturating_sub(1)..(x + 2).min(size.width) {
                sums[channel(u, v)] += u32::from(mosaic[[u, v]]);
                counts[channel(u, v)] += 1;
            }
        }
        let mut pixel = [0, 1, 2].map(|c| ((sums[c] + counts[c] / 2) / counts[c].max(1)) as u8);
        pixel[channel(x, y)] = mosaic[[x, y]];
        pixel
    }))
}
