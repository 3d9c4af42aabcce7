//! Files that the RealSense SDK wrote. The expected values are what pyrealsense2 2.59.2 reads.

use super::*;
use crate::common::real_data;

fn checksums(frames: &Frames) -> Vec<(i64, u32, u32)> {
    let sums = frames.iter().map(|(nanos, image)| {
        let colour = crc32fast::hash(image.colour().pixels().as_flattened());
        (nanos / 1000, colour, crc32fast::hash(bytemuck::cast_slice(image.depth().pixels())))
    });
    sums.collect()
}

/// Colour's lens, depth's lens, the rotation by columns, and the translation.
#[track_caller]
fn assert_camera(calibration: &Calibration, expected: [&[f64]; 4]) {
    let depth = calibration.depth.unwrap();
    let lenses = [calibration.colour, depth.intrinsics];
    assert!(lenses.iter().all(Intrinsics::is_pinhole));
    let [colour, lens] = lenses.map(|lens| [lens.fx, lens.fy, lens.cx, lens.cy]);
    let rotation = depth.colour_from_depth().rotation.to_rotation_matrix();
    let found = [&colour, &lens, rotation.matrix().as_slice(), &depth.translation_m].concat();
    assert_eq!(found.len(), expected.concat().len());
    for (found, expected) in found.iter().zip(expected.concat()) {
        assert!((found - expected).abs() < 2e-6, "{found} is not {expected}");
    }
}

#[test]
#[ignore = "needs real data in BUNDLEFLOW_DATA"]
fn real_d435_bag_reads_as_the_sdk_reads_it() {
    let (info, frames) = read(&real_data("recordings/d435_2018.bag")).unwrap();
    assert_eq!(info.camera.as_deref(), Some("Intel RealSense D435"));
    assert_eq!((info.size, info.calibration.depth_units_per_metre), (Size::new(640, 480), 1000.0));
    let rotation = [
        [0.9998633, 0.0103087, -0.0129270],
        [-0.0103100, 0.9999468, -0.0000398],
        [0.0129259, 0.0001730, 0.9999164],
    ];
    assert_camera(
        &info.calibration,
        [
            &[613.203674, 613.419312, 319.938843, 239.182999],
            &[390.431458, 390.431458, 331.387878, 242.187347],
            rotation.as_flattened(),
            &[0.0143113, 0.0006023, 0.0006108],
        ],
    );
    assert_eq!(checksums(&frames), [(360_713_523, 0x1a7dab36, 0xe7221b40)]);
    assert_says(&info.warnings.concat(), &["101 ms apart"]);
}

#[test]
#[ignore = "needs real data in BUNDLEFLOW_DATA"]
fn real_files_of_every_sdk_version_read_as_the_sdk_reads_them() {
    let lens = [258.649994, 258.25, 159.300003, 127.650002];
    let rotation = [
        [0.9997875, 0.0048996, 0.0200233],
        [-0.0050996, 0.9999375, 0.0099491],
        [-0.0199733, -0.0100491, 0.9997500],
    ];
    let versions = [
        "2.56.5_rgb8_lz4.bag",
        "2.58.4_rgb8_compressed.db3",
        "2.59.2_rgb8_compressed.db3",
        "2.56.5_yuyv_lz4.bag",
        "2.59.2_yuyv_compressed.db3",
    ];
    let [bag, old, new, yuyv_bag, yuyv_db3] = versions.map(|version| {
        let (info, frames) = read(&real_data(&format!("recordings/sdk{version}"))).unwrap();
        assert!(info.warnings.is_empty(), "{info:?}");
        assert_eq!(info.calibration.depth_units_per_metre, 5000.0);
        assert_eq!(info.streams.iter().filter(|s| s.kind == StreamKind::Infrared).count(), 2);
        let translation_m = [0.015, 0.0003, -0.0002];
        assert_camera(&info.calibration, [&lens, &lens, rotation.as_flattened(), &translation_m]);
        frames
    });
    let expected = [
        (1_305_031_229_528_748, 0x677f80ab, 0x178161b5),
        (1_305_031_229_564_425, 0xb25dcf2a, 0x3e92b2ed),
        (1_305_031_229_596_600, 0xd7e6c2d9, 0x87cede3d),
    ];
    assert_eq!(checksums(&bag), expected);
    assert!(old == bag && new == bag && yuyv_bag == yuyv_db3 && yuyv_bag.len() == 3);
    // The same pictures, but for the chroma that YUYV shares between neighbours.
    for ((_, yuyv), (_, rgb)) in yuyv_bag.iter().zip(&bag) {
        let [a, b] = [yuyv, rgb].map(|image| image.colour().pixels().as_flattened());
        let error: f64 = a.iter().zip(b).map(|(a, b)| f64::from(a.abs_diff(*b))).sum();
        assert!(error / (a.len() as f64) < 2.0 && yuyv.depth() == rgb.depth(), "{error}");
    }
}

#[test]
#[ignore = "needs real data in BUNDLEFLOW_DATA"]
fn real_files_cut_at_200_places_yield_only_intact_frames() {
    let folder = scratch();
    for name in ["sdk2.56.5_rgb8_lz4.bag", "sdk2.59.2_rgb8_compressed.db3"] {
        let path = real_data(&format!("recordings/{name}"));
        let bytes = fs::read(&path).unwrap();
        let (_, all) = read(&path).unwrap();
        let counts = (1..200).map(|i| {
            let cut = save(folder.path(), name, &bytes[..bytes.len() * i / 200]);
            let Ok((info, frames)) = read(&cut) else { return 0 };
            assert!(frames.len() == 3 || info.warnings.concat().contains("lost"));
            assert!(all.starts_with(&frames), "{name} at {i}: {info:?}");
            frames.len()
        });
        let counts: Vec<_> = counts.collect();
        assert!(counts.is_sorted() && counts[190] >= 2, "{name}: {counts:?}");
    }
}
