//! Reads PNG, JPEG, PGM and NumPy files, told apart by their content.

use super::error::{checked_size, damaged};
use super::{DroppedBits, Image, ImageError, ImageFault, StoredDepth, npy};
use crate::geometry::Size;
use png::{BitDepth, ColorType, Transformations};
use std::io::{Cursor, Read};
use std::path::Path;
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::{bytestream::ZCursor, colorspace::ColorSpace, options::DecoderOptions};

/// The largest image, with three 16-bit channels and room to spare.
const MAX_FILE_BYTES: u64 = 1 << 30;

enum Format {
    Png,
    Jpeg,
    Pgm,
    Npy,
}

impl Format {
    fn of(bytes: &[u8]) -> Result<Self, ImageFault> {
        match bytes {
            [0x89, b'P', b'N', b'G', ..] => Ok(Self::Png),
            [0xFF, 0xD8, 0xFF, _, ..] => Ok(Self::Jpeg),
            [b'P', b'5', space, ..] if space.is_ascii_whitespace() => Ok(Self::Pgm),
            [0x93, b'N', b'U', b'M', ..] => Ok(Self::Npy),
            [] => Err(damaged("it is empty")),
            _ => Err(ImageFault::UnknownFormat),
        }
    }
}

/// Reads any PNG or JPEG, or a NumPy array, as 8-bit RGB. Alpha is dropped.
pub fn read_colour(path: impl AsRef<Path>) -> Result<Image<[u8; 3]>, ImageError> {
    read_deep_colour(path.as_ref(), DroppedBits::LOW_BYTE)
}

/// As [`read_colour`], with a choice of the bits that a 16-bit channel loses.
pub(crate) fn read_deep_colour(
    path: &Path,
    dropped: DroppedBits,
) -> Result<Image<[u8; 3]>, ImageError> {
    let decoded = read_file(path).and_then(|bytes| decode_deep_colour(&bytes, dropped));
    decoded.map_err(|fault| fault.of(path))
}

/// Reads raw depth from a 16-bit grey PNG or PGM, or a NumPy array of integers. A picture of depth
/// has lost its precision and is refused.
pub fn read_depth(path: impl AsRef<Path>) -> Result<Image<u16>, ImageError> {
    let path = path.as_ref();
    read_file(path).and_then(|bytes| decode_depth(&bytes)).map_err(|fault| fault.of(path))
}

/// As [`read_depth`], but floats are read too.
pub(crate) fn read_stored_depth(path: &Path) -> Result<StoredDepth, ImageError> {
    read_file(path).and_then(|bytes| decode_stored_depth(&bytes)).map_err(|fault| fault.of(path))
}

/// Reads two PNG or JPEG files as 8-bit grey images.
///
/// Two 16-bit grey images are scaled alike, so that their brightest pixel fits a byte: a sensor's
/// 10 or 12 bits would otherwise be nearly black.
pub fn read_grey_pair(paths: [impl AsRef<Path>; 2]) -> Result<[Image<u8>; 2], ImageError> {
    let [left, right] = paths.each_ref().map(AsRef::as_ref);
    match read_depth(left).and_then(|left| Ok([left, read_depth(right)?])) {
        Ok(pair) => {
            let brightest = pair.iter().flat_map(Image::pixels).fold(0, |most, &v| v.max(most));
            let shift = (u16::BITS - brightest.leading_zeros()).saturating_sub(8);
            Ok(pair.map(|image| image.map(|&value| (value >> shift) as u8)))
        }
        Err(ImageError { fault: ImageFault::NotDepth(_), .. }) => {
            Ok([read_colour(left)?.to_grey(), read_colour(right)?.to_grey()])
        }
        Err(error) => Err(error),
    }
}

/// Decodes the bytes of a file as [`read_colour`] does.
pub(crate) fn decode_colour(bytes: &[u8]) -> Result<Image<[u8; 3]>, ImageFault> {
    decode_deep_colour(bytes, DroppedBits::LOW_BYTE)
}

pub(crate) fn decode_deep_colour(
    bytes: &[u8],
    dropped: DroppedBits,
) -> Result<Image<[u8; 3]>, ImageFault> {
    match Format::of(bytes)? {
        Format::Png => png_colour(bytes, dropped),
        Format::Jpeg => jpeg_colour(bytes),
        Format::Npy => npy::colour(bytes, dropped),
        Format::Pgm => Err(ImageFault::UnknownFormat),
    }
}

/// Decodes the bytes of a file as [`read_depth`] does.
pub(crate) fn decode_depth(bytes: &[u8]) -> Result<Image<u16>, ImageFault> {
    match decode_stored_depth(bytes)? {
        StoredDepth::Steps(depth) => Ok(depth),
        StoredDepth::Floats(_) => Err(ImageFault::NotDepth("an array of floats".into())),
    }
}

fn decode_stored_depth(bytes: &[u8]) -> Result<StoredDepth, ImageFault> {
    match Format::of(bytes)? {
        Format::Png => png_depth(bytes).map(StoredDepth::Steps),
        Format::Jpeg => Err(ImageFault::NotDepth("a JPEG".into())),
        Format::Pgm => pgm_depth(bytes).map(StoredDepth::Steps),
        Format::Npy => npy::depth(bytes),
    }
}

/// Checks the signature first, so that a video given by mistake is not read to its end.
fn read_file(path: &Path) -> Result<Vec<u8>, ImageFault> {
    let mut file = std::fs::File::open(path).map_err(ImageFault::Read)?;
    let mut bytes = Vec::new();
    file.by_ref().take(4).read_to_end(&mut bytes).map_err(ImageFault::Read)?;
    Format::of(&bytes)?;
    if file.metadata().is_ok_and(|metadata| metadata.len() > MAX_FILE_BYTES) {
        return Err(ImageFault::Read(std::io::Error::other("it is over 1 GiB")));
    }
    file.read_to_end(&mut bytes).map_err(ImageFault::Read)?;
    Ok(bytes)
}

type PngReader<'a> = png::Reader<Cursor<&'a [u8]>>;

fn open_png(bytes: &[u8], change: Transformations) -> Result<(PngReader<'_>, Size), ImageFault> {
    let mut decoder = png::Decoder::new(Cursor::new(bytes));
    decoder.set_transformations(change);
    decoder.set_ignore_text_chunk(true);
    decoder.set_ignore_iccp_chunk(true);
    let header = decoder.read_header_info().map_err(damaged)?;
    let size = checked_size(header.width as usize, header.height as usize)?;
    Ok((decoder.read_info().map_err(damaged)?, size))
}

fn png_pixels(mut reader: PngReader<'_>, out: &mut [u8]) -> Result<(), ImageFault> {
    reader.next_frame(out).and_then(|_| reader.finish()).map_err(damaged)
}

fn png_colour(bytes: &[u8], dropped: DroppedBits) -> Result<Image<[u8; 3]>, ImageFault> {
    let (reader, size) = open_png(bytes, Transformations::EXPAND)?;
    let mut image = Image::filled(size, [0; 3]);
    let (colour, bits) = reader.output_color_type();
    let channels = colour.samples();
    let is_deep = bits == BitDepth::Sixteen;
    if channels == 3 && !is_deep {
        png_pixels(reader, image.pixels_mut().as_flattened_mut())?;
    } else {
        let mut samples = vec![0; size.area() * channels * if is_deep { 2 } else { 1 }];
        png_pixels(reader, &mut samples)?;
        if is_deep {
            let levels = samples.as_chunks().0.iter();
            samples = levels.map(|&level| dropped.apply(u16::from_be_bytes(level))).collect();
        }
        for (pixel, s) in image.pixels_mut().iter_mut().zip(samples.chunks_exact(channels)) {
            *pixel = if channels < 3 { [s[0]; 3] } else { [s[0], s[1], s[2]] };
        }
    }
    Ok(image)
}

fn png_depth(bytes: &[u8]) -> Result<Image<u16>, ImageFault> {
    let (reader, size) = open_png(bytes, Transformations::IDENTITY)?;
    let (colour, bits) = reader.output_color_type();
    if (colour, bits) != (ColorType::Grayscale, BitDepth::Sixteen) {
        let kind = match colour {
            ColorType::Grayscale => "grey",
            ColorType::GrayscaleAlpha => "grey and alpha",
            ColorType::Indexed => "palette",
            ColorType::Rgb => "RGB",
            ColorType::Rgba => "RGBA",
        };
        return Err(ImageFault::NotDepth(format!("{}-bit {kind}", bits as u8)));
    }
    let mut image = Image::filled(size, 0u16);
    png_pixels(reader, bytemuck::cast_slice_mut(image.pixels_mut()))?;
    image.pixels_mut().iter_mut().for_each(|depth| *depth = u16::from_be(*depth));
    Ok(if bytes.len() <= size.area() { image.decoded_from(bytes) } else { image })
}

/// The samples of a PNG, if it is 16-bit RGB.
pub(super) fn decode_rgb16(bytes: &[u8]) -> Result<Option<Image<[u16; 3]>>, ImageFault> {
    let (reader, size) = open_png(bytes, Transformations::IDENTITY)?;
    if reader.output_color_type() != (ColorType::Rgb, BitDepth::Sixteen) {
        return Ok(None);
    }
    let mut image = Image::filled(size, [0u16; 3]);
    png_pixels(reader, bytemuck::cast_slice_mut(image.pixels_mut()))?;
    Ok(Some(image.map(|pixel| pixel.map(u16::from_be))))
}

fn pgm_depth(bytes: &[u8]) -> Result<Image<u16>, ImageFault> {
    let mut rest = &bytes[2..];
    // One white-space byte ends each number; comments may come between them.
    let mut number = || loop {
        rest = rest.trim_ascii_start();
        let comment = rest.starts_with(b"#");
        let end = rest.iter().position(|&b| b == b'\n' || (!comment && b.is_ascii_whitespace()))?;
        let field = &rest[..end];
        rest = &rest[end + 1..];
        if !comment {
            return str::from_utf8(field).ok()?.parse::<usize>().ok();
        }
    };
    let (Some(width), Some(height), Some(largest)) = (number(), number(), number()) else {
        return Err(damaged("its header is unreadable"));
    };
    if largest < 256 {
        return Err(ImageFault::NotDepth("8-bit grey".into()));
    }
    let size = checked_size(width, height)?;
    // Any excess would mean that the samples do not begin where they seem to.
    if rest.len() != size.area() * 2 {
        return Err(damaged(format!("it has {} bytes for {size} pixels", rest.len())));
    }
    let samples = rest.as_chunks().0;
    Ok(Image::from_fn(size, |x, y| u16::from_be_bytes(samples[y * width + x])))
}

/// A JPEG's bytes, as a type of our own that forces a fresh instantiation of the decoder.
///
/// With a plain slice, the compiler would reuse the unoptimised copy of the decoder that is among
/// the viewers' dependencies, at a third of the speed.
struct Encoded<'a>(&'a [u8]);

impl AsRef<[u8]> for Encoded<'_> {
    fn as_ref(&self) -> &[u8] {
        self.0
    }
}

fn jpeg_colour(bytes: &[u8]) -> Result<Image<[u8; 3]>, ImageFault> {
    let options = DecoderOptions::default()
        .set_strict_mode(true)
        .set_max_width(u16::MAX.into())
        .set_max_height(u16::MAX.into())
        .jpeg_set_out_colorspace(ColorSpace::RGB);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(Encoded(bytes)), options);
    decoder.decode_headers().map_err(damaged)?;
    let (width, height) = decoder.dimensions().unwrap_or_default();
    let size = checked_size(width, height)?;
    if !jpeg_is_complete(bytes) {
        return Err(damaged("it is cut short"));
    }
    let mut image = Image::filled(size, [0; 3]);
    decoder.decode_into(image.pixels_mut().as_flattened_mut()).map_err(damaged)?;
    Ok(if bytes.len() <= size.area() / 2 { image.decoded_from(bytes) } else { image })
}

/// Whether an end marker follows the last scan. The decoder would invent what is missing.
///
/// Neither marker can occur inside a scan, and those of an embedded thumbnail come before the
/// image's.
fn jpeg_is_complete(bytes: &[u8]) -> bool {
    const START_OF_SCAN: u8 = 0xDA;
    const END_OF_IMAGE: u8 = 0xD9;
    let mut markers = bytes.windows(2).rev().filter(|pair| pair[0] == 0xFF).map(|pair| pair[1]);
    markers.find(|&marker| marker == START_OF_SCAN || marker == END_OF_IMAGE) == Some(END_OF_IMAGE)
}
