//! Reads PNG and JPEG files, told apart by their content.

use super::{Image, ImageError, ImageFault};
use crate::geometry::Size;
use png::{BitDepth, ColorType, Transformations};
use std::io::{Cursor, Read};
use std::path::Path;
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::{bytestream::ZCursor, colorspace::ColorSpace, options::DecoderOptions};

/// Bounds what a damaged header can make us allocate.
const MAX_PIXELS: usize = 8192 * 8192;

enum Encoded {
    Png(Vec<u8>),
    Jpeg(Vec<u8>),
}

/// Reads any PNG or JPEG as 8-bit RGB. Alpha is dropped.
pub fn read_colour(path: impl AsRef<Path>) -> Result<Image<[u8; 3]>, ImageError> {
    let decode = |encoded| match encoded {
        Encoded::Png(bytes) => png_colour(&bytes),
        Encoded::Jpeg(bytes) => jpeg_colour(&bytes),
    };
    load(path.as_ref()).and_then(decode).map_err(|fault| fault.of(path.as_ref()))
}

/// Reads raw depth from a 16-bit grey PNG. Anything else has lost its precision and is refused.
pub fn read_depth(path: impl AsRef<Path>) -> Result<Image<u16>, ImageError> {
    let decode = |encoded| match encoded {
        Encoded::Png(bytes) => png_depth(&bytes),
        Encoded::Jpeg(_) => Err(ImageFault::NotDepth("a JPEG".into())),
    };
    load(path.as_ref()).and_then(decode).map_err(|fault| fault.of(path.as_ref()))
}

/// Looks at the signature first, so that a video given by mistake is not read whole.
fn load(path: &Path) -> Result<Encoded, ImageFault> {
    let mut file = std::fs::File::open(path).map_err(ImageFault::Read)?;
    let mut bytes = Vec::new();
    file.by_ref().take(4).read_to_end(&mut bytes).map_err(ImageFault::Read)?;
    let format = match bytes[..] {
        [0x89, b'P', b'N', b'G'] => Encoded::Png,
        [0xFF, 0xD8, 0xFF, _] => Encoded::Jpeg,
        [] => return Err(damaged("it is empty")),
        _ => return Err(ImageFault::UnknownFormat),
    };
    file.read_to_end(&mut bytes).map_err(ImageFault::Read)?;
    Ok(format(bytes))
}

fn damaged(cause: impl ToString) -> ImageFault {
    ImageFault::Damaged(cause.to_string().trim().trim_end_matches('.').to_owned())
}

fn plausible(width: usize, height: usize) -> Result<Size, ImageFault> {
    match width.saturating_mul(height) {
        0 => Err(damaged("it has no pixels")),
        1..=MAX_PIXELS => Ok(Size::new(width, height)),
        _ => Err(ImageFault::TooLarge(Size::new(width, height))),
    }
}

type PngReader<'a> = png::Reader<Cursor<&'a [u8]>>;

fn open_png(bytes: &[u8], change: Transformations) -> Result<(PngReader<'_>, Size), ImageFault> {
    let mut decoder = png::Decoder::new(Cursor::new(bytes));
    decoder.set_transformations(change);
    decoder.set_ignore_text_chunk(true);
    decoder.set_ignore_iccp_chunk(true);
    let header = decoder.read_header_info().map_err(damaged)?;
    let size = plausible(header.width as usize, header.height as usize)?;
    Ok((decoder.read_info().map_err(damaged)?, size))
}

fn png_pixels(mut reader: PngReader<'_>, out: &mut [u8]) -> Result<(), ImageFault> {
    reader.next_frame(out).and_then(|_| reader.finish()).map_err(damaged)
}

fn png_colour(bytes: &[u8]) -> Result<Image<[u8; 3]>, ImageFault> {
    let (reader, size) = open_png(bytes, Transformations::normalize_to_color8())?;
    let mut image = Image::filled(size, [0; 3]);
    let channels = reader.output_color_type().0.samples();
    if channels == 3 {
        png_pixels(reader, image.pixels_mut().as_flattened_mut())?;
    } else {
        let mut samples = vec![0; size.area() * channels];
        png_pixels(reader, &mut samples)?;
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
    Ok(image)
}

fn jpeg_colour(bytes: &[u8]) -> Result<Image<[u8; 3]>, ImageFault> {
    let options = DecoderOptions::default()
        .set_strict_mode(true)
        .set_max_width(u16::MAX.into())
        .set_max_height(u16::MAX.into())
        .jpeg_set_out_colorspace(ColorSpace::RGB);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(bytes), options);
    decoder.decode_headers().map_err(damaged)?;
    let (width, height) = decoder.dimensions().unwrap_or_default();
    let size = plausible(width, height)?;
    if !jpeg_is_whole(bytes) {
        return Err(damaged("it is cut short"));
    }
    let mut image = Image::filled(size, [0; 3]);
    decoder.decode_into(image.pixels_mut().as_flattened_mut()).map_err(damaged)?;
    Ok(image)
}

/// Whether an end marker follows the last scan. The decoder would invent what is missing.
///
/// Neither marker can occur inside a scan, and a thumbnail's come before the picture's.
fn jpeg_is_whole(bytes: &[u8]) -> bool {
    const START_OF_SCAN: u8 = 0xDA;
    const END_OF_IMAGE: u8 = 0xD9;
    let mut markers = bytes.windows(2).rev().filter(|pair| pair[0] == 0xFF).map(|pair| pair[1]);
    markers.find(|&marker| marker == START_OF_SCAN || marker == END_OF_IMAGE) == Some(END_OF_IMAGE)
}
