//! Reads NumPy's `.npy` arrays as images and matrices.

use super::error::{checked_size, damaged};
use super::{DroppedBits, Image, ImageError, ImageFault, StoredDepth, quantise_depth};
use crate::geometry::Size;
use npyz::{DType, NpyHeader, TypeChar};
use std::path::Path;

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";
/// The header of a plain array has 128 bytes. A longer one could keep the parser busy.
const MAX_HEADER_BYTES: usize = 1024;
const MAX_BRACKETS: usize = 4;
const MAX_MATRIX_BYTES: u64 = 4096;

/// An array of rows, columns and channels, whose bytes are all there.
struct Array<'a> {
    size: Size,
    channels: usize,
    /// How many bytes apart its rows, columns and channels are.
    strides: [usize; 3],
    is_float: bool,
    item_bytes: usize,
    /// The number in an item's bytes, once those are in little-endian order.
    number: fn([u8; 8]) -> f64,
    is_big_endian: bool,
    data: &'a [u8],
}

impl<'a> Array<'a> {
    fn parse(bytes: &'a [u8]) -> Result<Self, ImageFault> {
        let (header, data) = split_header(bytes)?;
        let unfit = |what: String| ImageFault::UnfitArray(what);
        let DType::Plain(kind) = header.dtype() else { return Err(unfit("records".into())) };
        let item_bytes = kind.size_field() as usize;
        let number: fn([u8; 8]) -> f64 = match (kind.type_char(), item_bytes) {
            (TypeChar::Uint, 1 | 2 | 4 | 8) => |bytes| u64::from_le_bytes(bytes) as f64,
            (TypeChar::Int, 2) => |[a, b, ..]| i16::from_le_bytes([a, b]).into(),
            (TypeChar::Int, 4) => |[a, b, c, d, ..]| i32::from_le_bytes([a, b, c, d]).into(),
            (TypeChar::Int, 8) => |bytes| i64::from_le_bytes(bytes) as f64,
            (TypeChar::Float, 4) => |[a, b, c, d, ..]| f32::from_le_bytes([a, b, c, d]).into(),
            (TypeChar::Float, 8) => f64::from_le_bytes,
            _ => return Err(unfit(format!("the type {kind}"))),
        };
        let axes = header.shape().iter().zip(header.strides());
        let axes: Vec<_> = axes.map(|(&length, &step)| (length as usize, step as usize)).collect();
        let [rows, columns, channels] = match axes[..] {
            [rows, columns] | [(1, _), rows, columns @ (5.., _)] => [rows, columns, (1, 0)],
            [rows, columns, channels @ (1 | 3 | 4, _)] | [channels @ (3, _), rows, columns] => {
                [rows, columns, channels]
            }
            _ => return Err(unfit(format!("the shape {:?}", header.shape()))),
        };
        let size = checked_size(columns.0, rows.0)?;
        if data.len() < size.area() * channels.0 * item_bytes {
            return Err(damaged("it is cut short"));
        }
        Ok(Self {
            size,
            channels: channels.0,
            strides: [rows.1, columns.1, channels.1].map(|step| step * item_bytes),
            is_float: kind.type_char() == TypeChar::Float,
            item_bytes,
            number,
            is_big_endian: kind.endianness() == npyz::Endianness::Big,
            data,
        })
    }

    fn at(&self, x: usize, y: usize, channel: usize) -> f64 {
        let start = y * self.strides[0] + x * self.strides[1] + channel * self.strides[2];
        let mut bytes = [0; 8];
        let item = &mut bytes[..self.item_bytes];
        item.copy_from_slice(&self.data[start..start + self.item_bytes]);
        if self.is_big_endian {
            item.reverse();
        }
        (self.number)(bytes)
    }
}

/// Returns the header and the bytes after it.
fn split_header(bytes: &[u8]) -> Result<(NpyHeader, &[u8]), ImageFault> {
    let (start, length) = match *bytes.strip_prefix(MAGIC).unwrap_or_default() {
        [1, _, a, b, ..] => (10, usize::from(u16::from_le_bytes([a, b]))),
        [_, _, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d]) as usize),
        _ => return Err(damaged("it has no header")),
    };
    let text = bytes[start..].get(..length).filter(|text| text.len() <= MAX_HEADER_BYTES);
    // The parser's time doubles with each bracket, and it overflows on the product of huge sides.
    let is_plain = |text: &[u8]| {
        text.iter().filter(|byte| b"([{".contains(byte)).count() <= MAX_BRACKETS
            && text.iter().filter(|byte| byte.is_ascii_digit()).count() <= 18
    };
    if !text.is_some_and(is_plain) {
        return Err(ImageFault::UnfitArray("a header that is not that of an image".into()));
    }
    let (header, data) = bytes.split_at(start + length);
    let header = NpyHeader::from_reader(header).map_err(|_| damaged("its header is unreadable"))?;
    Ok((header, data))
}

pub(super) fn colour(bytes: &[u8], dropped: DroppedBits) -> Result<Image<[u8; 3]>, ImageFault> {
    let array = Array::parse(bytes)?;
    if array.is_float || array.item_bytes > 2 {
        return Err(ImageFault::UnfitArray("colour that is not uint8 or uint16".into()));
    }
    let level = |value: f64| match array.item_bytes {
        1 => value as u8,
        _ => dropped.apply(value as u16),
    };
    let channels = if array.channels == 1 { [0; 3] } else { [0, 1, 2] };
    Ok(Image::from_fn(array.size, |x, y| channels.map(|channel| level(array.at(x, y, channel)))))
}

pub(super) fn depth(bytes: &[u8]) -> Result<StoredDepth, ImageFault> {
    let array = Array::parse(bytes)?;
    if array.channels > 1 || array.item_bytes == 1 {
        let bits = 8 * array.item_bytes;
        return Err(ImageFault::NotDepth(format!("{} channel(s) of {bits} bits", array.channels)));
    }
    let values = Image::from_fn(array.size, |x, y| array.at(x, y, 0));
    Ok(match array.is_float {
        true => StoredDepth::Floats(values),
        false => StoredDepth::Steps(values.map(|&value| quantise_depth(value))),
    })
}

/// Reads a small matrix, by rows.
pub(crate) fn read_npy_numbers(path: &Path) -> Result<Vec<f64>, ImageError> {
    let read = || {
        if path.metadata().map_err(ImageFault::Read)?.len() > MAX_MATRIX_BYTES {
            return Err(ImageFault::UnfitArray("more numbers than a camera matrix".into()));
        }
        let bytes = std::fs::read(path).map_err(ImageFault::Read)?;
        let array = Array::parse(&bytes)?;
        Ok(Image::from_fn(array.size, |x, y| array.at(x, y, 0)).pixels().to_vec())
    };
    read().map_err(|fault| fault.of(path))
}
