//! Checks a recording's calibration by registering its depth.

use super::decoder::FrameDecoder;
use super::index::BagIndex;
use super::pairing::ImagePair;
use super::{Bag, Topics, selection};
use crate::formats::bag::BagFiles;
use crate::geometry::{Calibration, Size};
use crate::image::Image;
use crate::pipeline::{Settings, Setup};
use crate::source::calibration::Unknown;
use crate::source::{CalibrationOverride, SourceInfo};
use crate::vision::device::Cpu;
use std::path::Path;

/// Does as the SDK's `align`: each depth pixel fills its projected rectangle, and the nearest wins.
fn aligned_as_by_the_sdk(depth: &Image<u16>, calibration: &Calibration, size: Size) -> Image<u16> {
    let camera = calibration.depth.unwrap();
    let colour_from_depth = camera.colour_from_depth();
    let width = depth.size().width;
    let mut aligned = Image::filled(size, 0);
    for (i, &raw) in depth.pixels().iter().enumerate().filter(|(_, raw)| **raw > 0) {
        let depth_m = f64::from(raw) / calibration.depth_units_per_metre;
        let [[left, top], [right, bottom]] = [-0.5, 0.5].map(|offset| {
            let corner = [i % width, i / width].map(|at| at as f64 + offset);
            let [x, y] = camera.intrinsics.unproject(corner);
            let point = colour_from_depth * (nalgebra::Point3::new(x, y, 1.0) * depth_m);
            calibration
                .colour
                .project([point.x / point.z, point.y / point.z])
                .map(|at| (at + 0.5) as i32)
        });
        for y in top.max(0)..=bottom.min(size.height as i32 - 1) {
            for x in left.max(0)..=right.min(size.width as i32 - 1) {
                let pixel = &mut aligned[[x as usize, y as usize]];
                *pixel = if *pixel == 0 { raw } else { raw.min(*pixel) };
            }
        }
    }
    aligned
}

#[test]
#[ignore = "needs real data in BUNDLEFLOW_DATA"]
fn real_d435_depth_is_registered_as_the_sdk_aligns_it() {
    let data = std::env::var_os("BUNDLEFLOW_DATA").expect("set BUNDLEFLOW_DATA");
    let path = Path::new(&data).join("recordings/d435_2018.bag");
    let topics = Topics::default();
    let bag = Bag::find(&path).unwrap();
    let source = bag.open(&CalibrationOverride::NONE, &topics, &mut Unknown::default()).unwrap();
    let SourceInfo { calibration, size, .. } = source.info;
    // The SDK pairs the colour image with the second depth image.
    let (index, reader) = BagIndex::scan(BagFiles::find(&path).unwrap()).unwrap();
    let [colour, depth] = selection::colour_and_depth(&index, &topics, &mut Vec::new()).unwrap();
    let pair = ImagePair { colour: colour.images[0], depth: depth.images[1] };
    let image = FrameDecoder::new(reader, colour, depth).decode(&pair).unwrap();

    // The expected count and sum are those of the image that pyrealsense2 2.59.2 returns.
    let theirs = aligned_as_by_the_sdk(image.depth(), &calibration, size);
    let filled = theirs.pixels().iter().filter(|&&mm| mm > 0).count();
    let sum_mm: u64 = theirs.pixels().iter().map(|&mm| u64::from(mm)).sum();
    assert!(
        filled.abs_diff(300_874) <= 2 && sum_mm.abs_diff(405_735_239) < 4000,
        "{filled} {sum_mm}"
    );

    let mut settings = Settings::default();
    settings.depth.min_support = 0.0;
    let setup = Setup::new(&Cpu, &settings, &calibration, size).unwrap();
    let ours =
        setup.prepare_standalone(&mut setup.prepare().unwrap(), &image).unwrap().pyramid.depth_m;
    // The SDK leaves each value along the depth camera's axis, and ours is along the colour camera's.
    let depth_from_colour = calibration.depth.unwrap().colour_from_depth().inverse();
    let both =
        ours.iter().zip(theirs.pixels()).enumerate().filter(|(_, (m, mm))| **m > 0.0 && **mm > 0);
    let errors_m = both.map(|(i, (&m, &mm))| {
        let [x, y] =
            calibration.colour.unproject([i % size.width, i / size.width].map(|at| at as f64));
        let point = nalgebra::Point3::new(x, y, 1.0) * f64::from(m);
        [point.z, (depth_from_colour * point).z].map(|z| (z - f64::from(mm) * 1e-3).abs())
    });
    let errors_m: Vec<_> = errors_m.collect();
    let [as_stored, on_one_axis] = [0, 1].map(|i| {
        errors_m.iter().filter(|error_m| error_m[i] <= 0.01).count() as f64 / errors_m.len() as f64
    });
    let covered = errors_m.len() as f64 / filled as f64;
    println!("covered {covered:.4}; within 1 cm {as_stored:.4}, on one axis {on_one_axis:.4}");
    assert!(covered > 0.99 && as_stored > 0.75 && on_one_axis > 0.97);
}
