//! Turns every usual colour encoding into RGB.

use super::error::Parsed;
use super::picture::{Picture, Rows};
use crate::image::{Image, decode_colour};
use crate::source::sdk::rgb_from_yuv;

pub(super) fn decode(picture: &Picture<'_>) -> Parsed<Image<[u8; 3]>> {
    let encoding = picture.encoding.as_str();
    let Some(rows) = picture.rows.filter(|_| !matches!(encoding, "mjpeg" | "jpeg")) else {
        let image = decode_colour(&picture.data).map_err(|fault| format!("it {fault}"))?;
        // A mosaic is compressed as a grey picture.
        return match encoding.strip_prefix("bayer_") {
            Some(pattern) => demosaic(&image.map(|pixel| pixel[0]), pattern),
            None => Ok(image),
        };
    };
    let high = usize::from(!rows.big_endian);
    match encoding {
        "rgb8" => picture.map(rows, |rgb| rgb),
        "rgba8" => picture.map(rows, |[r, g, b, _]| [r, g, b]),
        // Unnamed channels are in OpenCV's order.
        "bgr8" | "8uc3" => picture.map(rows, |[b, g, r]| [r, g, b]),
        "bgra8" | "8uc4" => picture.map(rows, |[b, g, r, _]| [r, g, b]),
        "mono8" | "8uc1" | "y8" => picture.map(rows, |[grey]| [grey; 3]),
        "mono16" | "16uc1" | "y16" => picture.map(rows, |p: [u8; 2]| [p[high]; 3]),
        "rgb16" => picture.map(rows, |p: [u8; 6]| [0, 2, 4].map(|i| p[i + high])),
        "bgr16" => picture.map(rows, |p: [u8; 6]| [4, 2, 0].map(|i| p[i + high])),
        "rgba16" => picture.map(rows, |p: [u8; 8]| [0, 2, 4].map(|i| p[i + high])),
        "bgra16" => picture.map(rows, |p: [u8; 8]| [4, 2, 0].map(|i| p[i + high])),
        "yuyv" | "yuv422_yuy2" | "yuy2" => Ok(paired(&picture.map(rows, |[y, c]| [y, c])?)),
        "uyvy" | "yuv422" => Ok(paired(&picture.map(rows, |[c, y]| [y, c])?)),
        "nv12" => planar(picture, rows, 0),
        "nv21" => planar(picture, rows, 1),
        _ => match encoding.strip_prefix("bayer_") {
            Some(pattern) if pattern.ends_with("16") => {
                demosaic(&picture.map(rows, |p: [u8; 2]| p[high])?, pattern)
            }
            Some(pattern) => demosaic(&picture.map(rows, |[value]| value)?, pattern),
            None => Err(format!(
                "`{}` is not a known colour encoding; choose another `Topics::colour`",
                picture.format
            )),
        },
    }
}

/// From pixels of brightness and, in turn, U and V.
fn paired(image: &Image<[u8; 2]>) -> Image<[u8; 3]> {
    let last = image.size().width - 1;
    Image::from_fn(image.size(), |x, y| {
        let v = if x | 1 <= last { image[[x | 1, y]][1] } else { 128 };
        rgb_from_yuv(image[[x, y]][0], image[[x & !1, y]][1], v)
    })
}

/// From a plane of brightness and one of pairs, in which U is at `u`.
fn planar(picture: &Picture<'_>, rows: Rows, u: usize) -> Parsed<Image<[u8; 3]>> {
    let Rows { size, step, .. } = rows;
    let luma = picture.map(rows, |[y]| y)?;
    let chroma = picture.data.get(step * size.height..).unwrap_or_default();
    if step < size.width.next_multiple_of(2) || chroma.len() < step * size.height.div_ceil(2) {
        return Err("its colour plane is cut short".into());
    }
    Ok(Image::from_fn(size, |x, y| {
        let pair = &chroma[y / 2 * step + (x & !1)..];
        rgb_from_yuv(luma[[x, y]], pair[u], pair[1 - u])
    }))
}

/// Bilinear. `pattern` begins with the colours of the top-left square, such as `grbg`.
fn demosaic(mosaic: &Image<u8>, pattern: &str) -> Parsed<Image<[u8; 3]>> {
    let channels: Vec<_> = pattern.chars().map_while(|colour| "rgb".find(colour)).collect();
    if channels.len() != 4 {
        return Err(format!("`bayer_{pattern}` is not a known colour encoding"));
    }
    let (size, channel) = (mosaic.size(), |x: usize, y: usize| channels[y % 2 * 2 + x % 2]);
    Ok(Image::from_fn(size, |x, y| {
        let (mut sums, mut counts) = ([0u32; 3], [0u32; 3]);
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
