//! Every way in which pixels are stored.

use super::*;
use bundleflow::image::{Image, write_colour, write_depth};

const SMALL: Size = Size::new(4, 2);
const ORANGE: [u8; 3] = [200, 100, 30];

fn raw(encoding: &str, big_endian: bool, data: &[u8]) -> (Body, &'static str) {
    (Body::new(true).header(1, "c").image(SMALL, encoding, big_endian, data), clip::IMAGE)
}

fn compressed(format: &str, data: &[u8]) -> (Body, &'static str) {
    (Body::new(true).header(1, "c").text(format).data(data), "sensor_msgs/msg/CompressedImage")
}

/// The one frame of a recording, and its depth units.
fn decoded(
    colour: (Body, &'static str),
    depth: (Body, &'static str),
) -> Result<(RgbdImage, f64), String> {
    let lens = Intrinsics::pinhole(4.0, 4.0, 1.5, 0.5);
    let info = Body::new(true).header(1, "c").lens(SMALL, &lens, "", &[]);
    let chunk = vec![
        colour.0.on("/rgb/image", colour.1, 1),
        depth.0.on("/depth/image", depth.1, 1),
        info.on("/rgb/camera_info", CAMERA_INFO, 1),
    ];
    let (info, mut frames) = read_bytes(&as_mcap(&[chunk]))?;
    assert!(!info.warnings.concat().contains("median depth"), "{:?}", info.warnings);
    Ok((frames.remove(0).1, info.calibration.depth_units_per_metre))
}

fn file(name: &str, write: impl FnOnce(&Path)) -> Vec<u8> {
    let folder = scratch();
    write(&folder.path().join(name));
    fs::read(folder.path().join(name)).unwrap()
}

#[test]
fn every_colour_encoding_shows_the_same_orange() {
    let [r, g, b] = ORANGE;
    // By BT.601's definition.
    let [y, u, v] = [121, 82, 177];
    let picture = |name| file(name, |p| write_colour(p, &Image::filled(SMALL, ORANGE)).unwrap());
    let planes = |pair: [u8; 2]| {
        let body = Body::new(true).header(1, "c").count(2).count(4);
        move |name| {
            let data = [&[y; 8][..], &pair, &pair].concat();
            (body.text(name).put([0]).count(4).data(&data), clip::IMAGE)
        }
    };
    let yuyv = [y, u, y, v].repeat(4);
    let cases = [
        raw("rgb8", false, &[ORANGE.repeat(4), vec![0; 5]].concat().repeat(2)),
        raw("bgr8", false, &[b, g, r].repeat(8)),
        raw("8UC3", false, &[b, g, r].repeat(8)),
        raw("rgba8", false, &[r, g, b, 9].repeat(8)),
        raw("bgra8", false, &[b, g, r, 9].repeat(8)),
        raw("rgb16", false, &[0, r, 0, g, 0, b].repeat(8)),
        raw("bgr16", true, &[b, 0, g, 0, r, 0].repeat(8)),
        raw("yuv422_yuy2", false, &yuyv),
        raw("yuv422", false, &[u, y, v, y].repeat(4)),
        planes([u, v])("nv12"),
        planes([v, u])("nv21"),
        raw("bayer_grbg8", false, &[g, r, g, r, b, g, b, g]),
        raw("bayer_bggr8", false, &[b, g, b, g, g, r, g, r]),
        compressed("bgr8; jpeg compressed bgr8", &picture("a.jpg")),
        compressed("png", &picture("a.png")),
        compressed("YUYV; zstd; 4x2 step=8", &zstd::encode_all(&yuyv[..], 1).unwrap()),
    ];
    let depth = || raw("16UC1", false, &[1; 16]);
    for (case, colour) in cases.into_iter().enumerate() {
        let (image, _) = decoded(colour, depth()).unwrap();
        for pixel in image.colour().pixels() {
            assert!((0..3).all(|c| pixel[c].abs_diff(ORANGE[c]) <= 2), "{case}: {pixel:?}");
        }
    }
    assert_eq!(
        decoded(raw("mono8", false, &[77; 8]), depth()).unwrap().0.colour()[[3, 1]],
        [77; 3]
    );
    assert_says(&decoded(raw("hsv8", false, &[0; 24]), depth()).unwrap_err(), &["`hsv8`"]);
}

#[test]
fn every_depth_encoding_gives_the_same_metres() {
    let mm = [0u16, 0, 1000, 1001, 999, 0, 0, 0];
    let metres = [f32::NAN, f32::INFINITY, 1.0, 1.001, 0.999, -1.0, 0.0, 14.0];
    let png = |values: [u16; 8]| {
        file("a.png", |p| {
            write_depth(p, &Image::from_pixels(SMALL, values.into()).unwrap()).unwrap()
        })
    };
    let headed =
        |a: f32, b: f32, data: &[u8]| [&[0; 4], &a.to_le_bytes(), &b.to_le_bytes(), data].concat();
    // 2 zeros; 3 values, whose zigzag steps are 2000 (octal 3720), 2 and 3; 3 zeros; no values.
    let rvl = [4, 2, 0x238A_F323u32, 0x3000_0000].map(u32::to_le_bytes).concat();
    let inverse = mm.map(|mm| if mm == 0 { 0 } else { (1e7 / f32::from(mm)).round() as u16 - 500 });
    let cases = [
        raw("16UC1", false, &mm.map(u16::to_le_bytes).concat()),
        raw("16UC1", true, &mm.map(u16::to_be_bytes).concat()),
        raw("32FC1", false, &metres.map(f32::to_le_bytes).concat()),
        raw("64FC1", true, &metres.map(|m| f64::from(m).to_be_bytes()).concat()),
        compressed("16UC1; compressedDepth", &headed(0.0, 0.0, &png(mm))),
        compressed("16UC1; compressedDepth rvl", &headed(0.0, 0.0, &rvl)),
        compressed("16UC1; png compressed ", &png(mm)),
        compressed("32FC1; compressedDepth png", &headed(1e4, -500.0, &png(inverse))),
    ];
    let colour = || raw("rgb8", false, &[0; 24]);
    for (case, depth) in cases.into_iter().enumerate() {
        let (image, units) = decoded(colour(), depth).unwrap();
        let found = image.depth().map(|&steps| (f64::from(steps) * 1000.0 / units).round() as u16);
        assert_eq!(found.pixels(), mm, "{case}");
    }
    assert_says(
        &decoded(colour(), raw("mono16", false, &[1; 16])).unwrap_err(),
        &["`CalibrationOverride::depth_units_per_metre`"],
    );
    let short = compressed("16UC1; compressedDepth rvl", &headed(0.0, 0.0, &rvl[..12]));
    assert_says(&decoded(colour(), short).unwrap_err(), &["RVL"]);
}

#[test]
fn the_compressed_depth_topic_is_preferred_to_the_compressed_image_one() {
    let png = file("a.png", |p| write_depth(p, &Image::filled(SMALL, 1234)).unwrap());
    let jpeg = file("a.jpg", |p| write_colour(p, &Image::filled(SMALL, [9; 3])).unwrap());
    let lens = Body::new(true).header(1, "c").lens(
        SMALL,
        &Intrinsics::pinhole(4.0, 4.0, 1.5, 0.5),
        "",
        &[],
    );
    let images = [
        ("/rgb/image", raw("rgb8", false, &[0; 24])),
        ("/depth/image/compressed", compressed("16UC1; jpeg compressed ", &jpeg)),
        (
            "/depth/image/compressedDepth",
            compressed("16UC1; compressedDepth", &[&[0; 12], &png[..]].concat()),
        ),
    ];
    let mut chunk = Vec::from(images.map(|(topic, (body, kind))| body.on(topic, kind, 1)));
    chunk.push(lens.on("/rgb/camera_info", CAMERA_INFO, 1));
    let (_, frames) = read_bytes(&as_mcap(&[chunk])).unwrap();
    assert_eq!(frames[0].1.depth().pixels(), [1234; 8]);
}
