//! Folders of images with no list: the names alone must pair them.

use super::{FLAG, Recording, SIZE};
use bundleflow::geometry::Size;
use bundleflow::image::{Image, write_colour, write_depth, write_grey};

fn recording(pairs: &[(&str, &str)]) -> Recording {
    let recording = Recording::named("my café scan");
    for ((colour, depth), value) in pairs.iter().zip(1..) {
        recording.images(
            &format!("Colour/{colour}.PNG"),
            &format!("depth/{depth}.png"),
            SIZE,
            value,
        );
    }
    recording.text("Colour/._1.png", "a fork that macOS leaves");
    recording.text("Colour/Thumbs.db", "");
    recording
}

#[test]
fn names_pair_by_number_by_time_or_in_order() {
    let numbered = recording(&[("cam0_9", "d9"), ("cam0_10", "d010"), ("cam0_30", "d30")]);
    assert_eq!(numbered.replay(), ["0.300000 1 1", "0.333333 2 2", "1.000000 3 3"]);
    let timed = recording(&[("9.95", "9.96"), ("10.1", "10.2"), ("10.25", "10.26")]);
    assert_eq!(timed.replay(), ["9.950000 1 1", "10.250000 3 3"]);
    let first = bundleflow::source::open(timed.file(""), &FLAG).unwrap().next_frame().unwrap();
    assert!((first.decode().unwrap().depth_delay_s() - 0.01).abs() < 1e-9);
    let in_nanoseconds =
        recording(&[("c_99000000010", "d_99000000012"), ("c_100000000043", "d_100000000045")]);
    assert_eq!(in_nanoseconds.replay(), ["99.000000010 1 1", "100.000000043 2 2"]);
    let ordered = recording(&[("c_1", "d_51"), ("c_2", "d_60")]);
    assert_eq!(ordered.replay(), ["0.000000 1 1", "0.033333 2 2"]);
    assert!(ordered.info(&FLAG).unwrap().warnings[0].contains("paired in order"));
}

#[test]
fn a_missing_image_never_shifts_the_pairs() {
    let numbered = recording(&[("01", "01"), ("02", "02"), ("03", "03")]);
    std::fs::remove_file(numbered.file("depth/02.png")).unwrap();
    let replay = numbered.replay();
    assert!(replay[1].contains("02.png: is absent") && replay[2] == "0.100000 3 3", "{replay:?}");

    let unlike = recording(&[("c_1", "d_51"), ("c_2", "d_60")]);
    std::fs::remove_file(unlike.file("depth/d_51.png")).unwrap();
    unlike.assert_refused(&FLAG, "colour has 2 images and depth has 1");
}

#[test]
fn pictures_of_depth_are_refused_by_name() {
    let recording = recording(&[("1", "1")]);
    write_colour(recording.file("depth/1.png"), &Image::filled(SIZE, [255, 0, 9])).unwrap();
    recording.assert_refused(&FLAG, "1.png: is 8-bit RGB, but depth must be a 16-bit grey PNG");
    write_grey(recording.file("depth/1.png"), &Image::filled(SIZE, 7)).unwrap();
    recording.assert_refused(&FLAG, "1.png: is 8-bit grey, but depth must be");
}

#[test]
fn depth_of_another_shape_needs_a_camera_of_its_own() {
    let recording = recording(&[("1", "1")]);
    recording.assert_refused(
        &Default::default(),
        "the camera is unknown; pass `CalibrationOverride::intrinsics`",
    );
    write_depth(recording.file("depth/1.png"), &Image::filled(Size::new(6, 6), 1000)).unwrap();
    recording.assert_refused(&FLAG, "1.png: depth is 6x6 but colour is 8x6");
    recording.text(
        "calibration.toml",
        "depth_units_per_metre = 1000\ncolour = { fx = 9, fy = 9, cx = 4, cy = 3 }\n[depth]\n\
         translation_m = [0, 0, 0]\nrotation_rad = [0, 0, 0]\n\
         intrinsics = { fx = 7, fy = 7, cx = 3, cy = 3 }",
    );
    let info = recording.info(&Default::default()).unwrap();
    assert_eq!(info.calibration.depth_size(info.size), Size::new(6, 6));
}
