//! Optical flow as files and as a picture. An unknown vector is NaN in memory.

use super::error::{checked_size, damaged};
use super::read::decode_rgb16;
use super::write::{png, save, unencodable};
use super::{Image, ImageError, ImageFault};
use png::{BitDepth, ColorType};
use std::f32::consts::TAU;
use std::path::Path;

/// KITTI stores `KITTI_STEPS * pixels + KITTI_ZERO` in 16 bits.
const KITTI_STEPS: f32 = 64.0;
const KITTI_ZERO: f32 = 32768.0;
/// A `.flo` vector with a larger component is unknown.
const LARGEST_KNOWN_PX: f32 = 1e9;

/// Reads a Middlebury `.flo` or a KITTI flow PNG, told apart by their content.
pub fn read_flow(path: impl AsRef<Path>) -> Result<Image<[f32; 2]>, ImageError> {
    let path = path.as_ref();
    let decode = |bytes: Vec<u8>| match bytes.split_first_chunk() {
        Some((b"PIEH", rest)) => decode_flo(rest),
        Some((b"\x89PNG", _)) => decode_kitti(&bytes),
        _ => Err(ImageFault::NotFlow),
    };
    std::fs::read(path).map_err(ImageFault::Read).and_then(decode).map_err(|fault| fault.of(path))
}

fn decode_flo(bytes: &[u8]) -> Result<Image<[f32; 2]>, ImageFault> {
    let ([width, height, values @ ..], []) = bytes.as_chunks() else {
        return Err(damaged("it is cut short"));
    };
    let [width, height] = [width, height].map(|&side| u32::from_le_bytes(side) as usize);
    let size = checked_size(width, height)?;
    if values.len() != 2 * size.area() {
        return Err(damaged(format!("it has {} numbers for {size} vectors", values.len())));
    }
    Ok(Image::from_fn(size, |x, y| {
        let vector = [0, 1].map(|i| f32::from_le_bytes(values[2 * (y * width + x) + i]));
        if vector.iter().all(|px| px.abs() <= LARGEST_KNOWN_PX) { vector } else { [f32::NAN; 2] }
    }))
}

fn decode_kitti(bytes: &[u8]) -> Result<Image<[f32; 2]>, ImageFault> {
    Ok(decode_rgb16(bytes)?.ok_or(ImageFault::NotFlow)?.map(|&[u, v, is_known]| match is_known {
        0 => [f32::NAN; 2],
        _ => [u, v].map(|stored| (f32::from(stored) - KITTI_ZERO) / KITTI_STEPS),
    }))
}

/// Writes KITTI's flow PNG, in 64ths of a pixel. It cannot hold motion of 512 pixels or more.
pub fn write_kitti_flow(path: impl AsRef<Path>, flow: &Image<[f32; 2]>) -> Result<(), ImageError> {
    let stored = |vector: &[f32; 2]| {
        let [u, v] = vector.map(|px| (px * KITTI_STEPS + KITTI_ZERO).round());
        if !(u + v).is_finite() {
            Ok([[0; 2]; 3])
        } else if u.min(v) < 0.0 || u.max(v) > f32::from(u16::MAX) {
            Err(unencodable("a motion of 512 pixels or more"))
        } else {
            Ok([u as u16, v as u16, 1].map(u16::to_be_bytes))
        }
    };
    let encoded = flow.pixels().iter().map(stored).collect::<Result<Vec<_>, _>>().and_then(|all| {
        png(flow.size(), ColorType::Rgb, BitDepth::Sixteen, all.as_flattened().as_flattened())
    });
    save(path.as_ref(), encoded)
}

/// The colour of a vector, with its direction as hue and its length as saturation.
///
/// No motion is white, and unknown black. `full_scale_px` is red to the right, and cyan to the
/// left.
pub fn flow_colour([u, v]: [f32; 2], full_scale_px: f32) -> [u8; 3] {
    if !(u + v).is_finite() {
        return [0; 3];
    }
    let hue_sixths = 6.0 * v.atan2(u) / TAU;
    let saturation = (u.hypot(v) / full_scale_px).min(1.0);
    [5.0, 3.0, 1.0].map(|offset: f32| {
        let sector = (hue_sixths + offset).rem_euclid(6.0);
        (255.5 - 255.0 * saturation * sector.min(4.0 - sector).clamp(0.0, 1.0)) as u8
    })
}
