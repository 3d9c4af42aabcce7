//! Writes PNG, JPEG, PFM and Middlebury `.flo` files. An existing file is replaced.

use super::bare::{is_bare_jpeg, is_bare_png};
use super::{Image, ImageError, ImageFault};
use crate::geometry::Size;
use jpeg_encoder::{ChromaSubsamplingMethod, SamplingFactor};
use png::{BitDepth, ColorType, Compression};
use std::path::Path;

const JPEG_QUALITY: u8 = 90;

/// The value that marks an unknown vector in a `.flo` file.
const UNKNOWN_FLOW: f32 = 1e10;

/// Writes RGB as PNG or JPEG, by the extension.
pub fn write_colour(path: impl AsRef<Path>, image: &Image<[u8; 3]>) -> Result<(), ImageError> {
    let path = path.as_ref();
    let samples = image.pixels().as_flattened();
    let encoded = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("png") => png(image.size(), ColorType::Rgb, BitDepth::Eight, samples),
        Some("jpg" | "jpeg") => jpeg(image.size(), samples),
        _ => Err(ImageFault::UnknownExtension),
    };
    save(path, encoded)
}

/// Writes an 8-bit grey PNG.
pub fn write_grey(path: impl AsRef<Path>, image: &Image<u8>) -> Result<(), ImageError> {
    save(path.as_ref(), png(image.size(), ColorType::Grayscale, BitDepth::Eight, image.pixels()))
}

/// Writes a 16-bit grey PNG.
pub fn write_depth(path: impl AsRef<Path>, image: &Image<u16>) -> Result<(), ImageError> {
    save(path.as_ref(), depth_png(image, Compression::default()))
}

/// Encodes a 16-bit grey PNG in a fraction of the usual time, at a larger size. An image that was
/// read from a compact, bare PNG gives that.
pub(crate) fn fast_depth_png(image: &Image<u16>) -> Result<Vec<u8>, ImageFault> {
    let file = image.file().filter(|file| is_bare_png(file));
    file.map_or_else(|| depth_png(image, Compression::Fast), |file| Ok(file.to_vec()))
}

fn depth_png(image: &Image<u16>, effort: Compression) -> Result<Vec<u8>, ImageFault> {
    let big_endian = image.map(|depth| depth.to_be_bytes());
    let samples = big_endian.pixels().as_flattened();
    compressed_png(image.size(), ColorType::Grayscale, BitDepth::Sixteen, samples, effort)
}

/// The pixels that PFM can hold: `f32` and `[f32; 3]`.
pub trait PfmPixel: sealed::Pixel {}

impl<P: sealed::Pixel> PfmPixel for P {}

mod sealed {
    pub trait Pixel: bytemuck::Pod {
        /// The file's first line.
        const MAGIC: &str;
    }

    impl Pixel for f32 {
        const MAGIC: &str = "Pf";
    }

    impl Pixel for [f32; 3] {
        const MAGIC: &str = "PF";
    }
}

/// Writes one or three channels as little-endian PFM, whose rows run from the bottom.
pub fn write_pfm<P: PfmPixel>(path: impl AsRef<Path>, image: &Image<P>) -> Result<(), ImageError> {
    let Size { width, height } = image.size();
    let mut bytes = format!("{}\n{width} {height}\n-1.0\n", P::MAGIC).into_bytes();
    for row in image.pixels().rchunks(width.max(1)) {
        bytes.extend(bytemuck::cast_slice::<P, f32>(row).iter().flat_map(|v| v.to_le_bytes()));
    }
    save(path.as_ref(), Ok(bytes))
}

/// Writes optical flow in pixels. A vector that is not finite is written as unknown.
pub fn write_flo(path: impl AsRef<Path>, flow: &Image<[f32; 2]>) -> Result<(), ImageError> {
    let encoded = sides::<i32>(flow.size()).map(|sides| {
        let mut bytes = b"PIEH".to_vec();
        bytes.extend(sides.into_iter().flat_map(i32::to_le_bytes));
        for &[u, v] in flow.pixels() {
            let vector = if u.is_finite() && v.is_finite() { [u, v] } else { [UNKNOWN_FLOW; 2] };
            bytes.extend(vector.into_iter().flat_map(f32::to_le_bytes));
        }
        bytes
    });
    save(path.as_ref(), encoded)
}

pub(super) fn save(path: &Path, encoded: Result<Vec<u8>, ImageFault>) -> Result<(), ImageError> {
    encoded
        .and_then(|bytes| std::fs::write(path, bytes).map_err(ImageFault::Write))
        .map_err(|fault| fault.of(path))
}

pub(super) fn unencodable(cause: impl ToString) -> ImageFault {
    ImageFault::Unencodable(cause.to_string())
}

/// Width and height in the integer type of a format's header.
fn sides<T: TryFrom<usize>>(size: Size) -> Result<[T; 2], ImageFault> {
    match (size.width.try_into(), size.height.try_into()) {
        (Ok(width), Ok(height)) if size.area() > 0 => Ok([width, height]),
        _ => Err(unencodable(format_args!("{size} pixels"))),
    }
}

pub(super) fn png(
    size: Size,
    kind: ColorType,
    bits: BitDepth,
    samples: &[u8],
) -> Result<Vec<u8>, ImageFault> {
    compressed_png(size, kind, bits, samples, Compression::default())
}

fn compressed_png(
    size: Size,
    kind: ColorType,
    bits: BitDepth,
    samples: &[u8],
    effort: Compression,
) -> Result<Vec<u8>, ImageFault> {
    let [width, height] = sides(size)?;
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, width, height);
    encoder.set_color(kind);
    encoder.set_depth(bits);
    encoder.set_compression(effort);
    let mut writer = encoder.write_header().map_err(unencodable)?;
    writer.write_image_data(samples).and_then(|()| writer.finish()).map_err(unencodable)?;
    Ok(bytes)
}

pub(crate) fn jpeg(size: Size, samples: &[u8]) -> Result<Vec<u8>, ImageFault> {
    sampled_jpeg(size, samples, SamplingFactor::R_4_4_4)
}

/// Subsamples chroma (4:2:0), of which a camera's colour filters give no more. That halves the work.
/// An image that was read from a compact, bare JPEG gives that, and so loses nothing.
pub(crate) fn camera_jpeg(image: &Image<[u8; 3]>) -> Result<Vec<u8>, ImageFault> {
    let (size, samples) = (image.size(), image.pixels().as_flattened());
    let encoded = || sampled_jpeg(size, samples, SamplingFactor::R_4_2_0);
    image.file().filter(|file| is_bare_jpeg(file)).map_or_else(encoded, |file| Ok(file.to_vec()))
}

fn sampled_jpeg(size: Size, samples: &[u8], chroma: SamplingFactor) -> Result<Vec<u8>, ImageFault> {
    let [width, height] = sides(size)?;
    let mut bytes = Vec::new();
    let mut encoder = jpeg_encoder::Encoder::new(&mut bytes, JPEG_QUALITY);
    encoder.set_sampling_factor(chroma);
    encoder.set_chroma_subsampling_method(ChromaSubsamplingMethod::Average);
    encoder.encode(samples, width, height, jpeg_encoder::ColorType::Rgb).map_err(unencodable)?;
    Ok(bytes)
}
