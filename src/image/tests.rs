use super::*;
use crate::geometry::Size;
use png::{BitDepth, ColorType};
use std::fs;
use std::path::PathBuf;

const SIZE: Size = Size::new(33, 17);

fn scratch(name: &str) -> (tempfile::TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    (folder, path)
}

fn ramp() -> Image<[u8; 3]> {
    Image::from_fn(SIZE, |x, y| [x as u8 * 4, y as u8 * 4, 200])
}

fn depths() -> Image<u16> {
    Image::from_fn(SIZE, |x, y| (x * 2000 + y) as u16)
}

/// A PNG of one pixel, whose palette is black and (1, 2, 3).
fn one_pixel(kind: ColorType, bits: BitDepth, samples: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, 1, 1);
    encoder.set_color(kind);
    encoder.set_depth(bits);
    if kind == ColorType::Indexed {
        encoder.set_palette(vec![0, 0, 0, 1, 2, 3]);
    }
    encoder.write_header().unwrap().write_image_data(samples).unwrap();
    bytes
}

#[test]
fn png_round_trips_exactly() {
    let (_folder, path) = scratch("image.PNG");
    write_colour(&path, &ramp()).unwrap();
    assert_eq!(read_colour(&path).unwrap(), ramp());
    write_depth(&path, &depths()).unwrap();
    assert_eq!(read_depth(&path).unwrap(), depths());
    write_grey(&path, &ramp().map(|pixel| pixel[0])).unwrap();
    assert_eq!(read_colour(&path).unwrap(), ramp().map(|pixel| [pixel[0]; 3]));
    fs::write(&path, one_pixel(ColorType::Grayscale, BitDepth::Sixteen, &[1, 2])).unwrap();
    assert_eq!(read_depth(&path).unwrap().pixels(), [0x0102]);
}

#[test]
fn jpeg_is_detected_by_content_and_may_be_grey_or_padded() {
    let (_folder, path) = scratch("image.jpg");
    write_colour(&path, &ramp()).unwrap();
    let misnamed = path.with_extension("png");
    fs::write(&misnamed, [fs::read(&path).unwrap(), vec![0; 100]].concat()).unwrap();
    let (read, written) = (read_colour(&misnamed).unwrap(), ramp());
    let samples = read.pixels().as_flattened().iter().zip(written.pixels().as_flattened());
    assert!(samples.map(|(a, b)| a.abs_diff(*b)).max().unwrap() < 8);
    assert!(matches!(read_depth(&misnamed).unwrap_err().fault, ImageFault::NotDepth(_)));

    let encoder = jpeg_encoder::Encoder::new_file(&path, 100).unwrap();
    encoder.encode(&[90; 33 * 17], 33, 17, jpeg_encoder::ColorType::Luma).unwrap();
    assert_eq!(read_colour(&path).unwrap(), Image::filled(SIZE, [90; 3]));
}

#[test]
fn every_kind_of_png_is_colour_but_not_depth() {
    use {BitDepth::*, ColorType::*};
    let (_folder, path) = scratch("image.png");
    for (kind, bits, samples, rgb, name) in [
        (Grayscale, One, &[0x80][..], [255; 3], "1-bit grey"),
        (Grayscale, Eight, &[7], [7; 3], "8-bit grey"),
        (GrayscaleAlpha, Sixteen, &[7, 0, 9, 9], [7; 3], "16-bit grey and alpha"),
        (Indexed, Four, &[0x10], [1, 2, 3], "4-bit palette"),
        (Rgb, Sixteen, &[1, 0, 2, 0, 3, 0], [1, 2, 3], "16-bit RGB"),
        (Rgba, Eight, &[1, 2, 3, 4], [1, 2, 3], "8-bit RGBA"),
    ] {
        fs::write(&path, one_pixel(kind, bits, samples)).unwrap();
        assert_eq!(read_colour(&path).unwrap().pixels(), [rgb], "{name}");
        let message = read_depth(&path).unwrap_err().to_string();
        assert!(message.contains(&format!("image.png: is {name},")), "{message}");
    }
}

#[test]
fn a_file_cut_at_any_byte_is_an_error() {
    for name in ["image.png", "image.jpg"] {
        let (_folder, path) = scratch(name);
        write_colour(&path, &ramp()).unwrap();
        let intact = fs::read(&path).unwrap();
        for length in 0..intact.len() {
            fs::write(&path, &intact[..length]).unwrap();
            assert!(read_colour(&path).is_err(), "{name} cut at {length} of {}", intact.len());
        }
    }
}

#[test]
fn a_changed_byte_never_panics_or_changes_depth() {
    let (_folder, png) = scratch("depth.png");
    let jpeg = png.with_extension("jpg");
    write_depth(&png, &depths()).unwrap();
    write_colour(&jpeg, &ramp()).unwrap();
    for path in [&png, &jpeg] {
        let intact = fs::read(path).unwrap();
        for (at, flip) in (0..intact.len()).flat_map(|at| [(at, 0x01), (at, 0x13), (at, 0xFF)]) {
            let mut bytes = intact.clone();
            bytes[at] ^= flip;
            fs::write(path, bytes).unwrap();
            // JPEG has no checksum, so it may well decode.
            let _ = read_colour(path);
            assert!(read_depth(path).ok().is_none_or(|depth| depth == depths()), "byte {at}");
        }
    }
}

#[test]
fn absurd_sizes_are_refused() {
    let (_folder, path) = scratch("image.jpg");
    write_colour(&path, &ramp()).unwrap();
    let mut jpeg = fs::read(&path).unwrap();
    let frame_header = jpeg.windows(2).position(|marker| marker == [0xFF, 0xC0]).unwrap();
    jpeg[frame_header + 5..][..4].fill(0xF0);
    let mut png = Vec::new();
    drop(png::Encoder::new(&mut png, 1 << 20, 1 << 20).write_header().unwrap());
    for bytes in [jpeg, png] {
        fs::write(&path, bytes).unwrap();
        let error = read_colour(&path).unwrap_err();
        assert!(matches!(error.fault, ImageFault::TooLarge(_)), "{error}");
    }
}

#[test]
fn float_files_have_the_published_layout() {
    let (_folder, path) = scratch("image");
    let bytes = |header: &[u8], values: &[f32]| -> Vec<u8> {
        header.iter().copied().chain(values.iter().flat_map(|v| v.to_le_bytes())).collect()
    };
    let column = Size::new(1, 2);
    write_pfm(&path, &Image::from_pixels(column, vec![1.0, 2.0]).unwrap()).unwrap();
    assert_eq!(fs::read(&path).unwrap(), bytes(b"Pf\n1 2\n-1.0\n", &[2.0, 1.0]));
    write_pfm(&path, &Image::from_fn(column, |_, y| [y as f32, 5.0, 6.0])).unwrap();
    assert_eq!(fs::read(&path).unwrap(), bytes(b"PF\n1 2\n-1.0\n", &[1., 5., 6., 0., 5., 6.]));
    let flow = Image::from_pixels(column, vec![[1.0, 2.0], [f32::NAN, 0.0]]).unwrap();
    write_flo(&path, &flow).unwrap();
    assert_eq!(fs::read(&path).unwrap(), bytes(b"PIEH\x01\0\0\0\x02\0\0\0", &[1., 2., 1e10, 1e10]));
}

#[test]
fn bad_paths_are_errors() {
    let (_folder, path) = scratch("absent/image.png");
    assert!(matches!(read_colour(&path).unwrap_err().fault, ImageFault::Read(_)));
    assert!(matches!(write_colour(&path, &ramp()).unwrap_err().fault, ImageFault::Write(_)));
    let error = write_colour(path.with_extension("bmp"), &ramp()).unwrap_err();
    assert!(matches!(error.fault, ImageFault::UnknownExtension));
}

#[test]
fn an_image_is_stored_as_its_own_file_until_it_is_changed() {
    let size = Size::new(160, 120);
    let colour = Image::from_fn(size, |x, y| [x as u8, y as u8, 200]);
    let file = jpeg(size, colour.pixels().as_flattened()).unwrap();
    let mut read = decode_colour(&file).unwrap();
    assert_eq!(camera_jpeg(&read).unwrap(), file);
    assert_eq!(read, read.map(|&pixel| pixel));
    read.pixels_mut().fill([0; 3]);
    assert_eq!(decode_colour(&camera_jpeg(&read).unwrap()).unwrap(), read);

    let (_folder, path) = scratch("depth.png");
    write_depth(&path, &Image::from_fn(size, |x, y| (x * 20 + y) as u16)).unwrap();
    let mut read = read_depth(&path).unwrap();
    assert_eq!(fast_depth_png(&read).unwrap(), fs::read(&path).unwrap());
    read[[3, 4]] = 7;
    assert_eq!(decode_depth(&fast_depth_png(&read).unwrap()).unwrap(), read);
}

#[test]
fn the_notes_in_a_file_are_not_passed_on() {
    const NOTE: &[u8] = b"at home";
    let has_note = |file: &[u8]| file.windows(NOTE.len()).any(|bytes| bytes == NOTE);
    let size = Size::new(160, 120);
    let file = jpeg(size, &vec![90; 3 * size.area()]).unwrap();
    let (exif, comment) = (&b"\xFF\xE1\0\x0FExif\0\0"[..], &b"\xFF\xFE\0\x09"[..]);
    for noted in [
        [&file[..2], exif, NOTE, &file[2..]].concat(),
        [&file[..2], comment, NOTE, &file[2..]].concat(),
        [&file, NOTE].concat(),
        [&file, NOTE, b"\xFF\xD9"].concat(),
    ] {
        assert!(!has_note(&camera_jpeg(&decode_colour(&noted).unwrap()).unwrap()));
    }

    let mut with_text = Vec::new();
    let mut encoder = png::Encoder::new(&mut with_text, 160, 120);
    encoder.set_depth(BitDepth::Sixteen);
    encoder.add_text_chunk("Comment".into(), "at home".into()).unwrap();
    encoder.write_header().unwrap().write_image_data(&vec![9; 2 * size.area()]).unwrap();
    let with_tail = [&fast_depth_png(&Image::filled(size, 9)).unwrap(), NOTE].concat();
    for noted in [with_text, with_tail] {
        assert!(has_note(&noted));
        assert!(!has_note(&fast_depth_png(&decode_depth(&noted).unwrap()).unwrap()));
    }
}
