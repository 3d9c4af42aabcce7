//! Which calibration wins.

use super::{FLAG, LENS, Recording, SIZE};
use bundleflow::geometry::{Calibration, Intrinsics, Size};
use bundleflow::source::{self, CalibrationOverride};

const VGA: Size = Size::new(640, 480);
const NONE: CalibrationOverride = CalibrationOverride::NONE;

fn tum(name: &str, size: Size) -> Recording {
    let recording = Recording::named(name);
    recording.images("c.png", "d.png", size, 1);
    recording.text("associations.txt", "1 c.png 1 d.png");
    recording
}

#[test]
fn cameras_are_known_by_the_folder_s_name() {
    for (name, fx, k1) in [
        ("rgbd_dataset_freiburg1_desk", 517.3, 0.2624),
        ("FR2-xyz", 520.9, 0.2312),
        ("rgbd_dataset_freiburg3_walking_xyz", 535.4, 0.0),
        ("rgbd_bonn_crowd", 542.822841, 0.039903),
    ] {
        let Calibration { colour, depth_units_per_metre, .. } =
            tum(name, VGA).info(&NONE).unwrap().calibration;
        assert_eq!((colour.fx, colour.distortion[0], depth_units_per_metre), (fx, k1, 5000.0));
    }
    tum("fr10", VGA)
        .assert_refused(&NONE, "the camera is unknown; pass `CalibrationOverride::intrinsics`");
    tum("rgbd_bonn_small", Size::new(320, 240)).assert_refused(&NONE, "calibrated for 640x480");
}

#[test]
#[cfg(unix)]
fn the_name_is_found_through_dots_and_links() {
    let named = tum("freiburg1", VGA);
    let plain = tum("plain", VGA);
    std::os::unix::fs::symlink(&named.path, plain.file("../latest")).unwrap();
    std::os::unix::fs::symlink(&plain.path, plain.file("../fr1")).unwrap();
    named.text("sub/file", "");
    for path in [".", "sub/.."]
        .map(|dots| named.path.join(dots))
        .into_iter()
        .chain([plain.file("../latest"), plain.file("../fr1")])
    {
        assert_eq!(source::open(&path, &NONE).unwrap().info().calibration.colour.fx, 517.3);
    }
}

#[test]
fn each_origin_wins_over_the_one_before() {
    let recording = Recording::named("scene/freiburg1");
    recording.frame(0, VGA);
    let chosen = |given: CalibrationOverride| {
        let calibration = recording.info(&given).unwrap().calibration;
        (calibration.colour.fx, calibration.depth_units_per_metre)
    };
    assert_eq!(chosen(NONE), (517.3, 1000.0));
    recording.text("../camera-intrinsics.txt", "501 0 320 0\n0 501 240 0\n0 0 1 0\n0 0 0 1");
    assert_eq!(chosen(NONE), (501.0, 1000.0));
    recording.text("camera-intrinsics.txt", "5.02e2,0,320\r\n0,502,240\r\n0,0,1\r\n");
    assert_eq!(chosen(NONE), (502.0, 1000.0));

    let whole = |fx, units| Calibration::registered(Intrinsics::pinhole(fx, fx, 320., 240.), units);
    recording.text("calibration.toml", toml::to_string(&whole(503.0, 2000.0)).unwrap());
    assert_eq!(chosen(NONE), (503.0, 2000.0));
    assert_eq!(chosen(FLAG), (LENS.fx, 2000.0));

    let config = NONE.with_calibration(Some(whole(504.0, 3000.0)));
    assert_eq!(chosen(config), (504.0, 3000.0));
    assert_eq!(chosen(config.with_intrinsics(Some(LENS))), (LENS.fx, 3000.0));
    let scaled = config.with_depth_units_per_metre(Some(4000.0));
    assert_eq!(chosen(scaled), (504.0, 4000.0));
    let origin = recording.info(&scaled).unwrap().calibration_origin;
    assert_eq!(
        origin,
        "the configuration; depth scale from `CalibrationOverride::depth_units_per_metre`"
    );
}

#[test]
fn the_seven_scenes_matrix_means_a_separate_depth_camera() {
    let recording = Recording::named("scene");
    recording.frame(0, VGA);
    recording.text("camera-intrinsics.txt", "585 0 320\n0 585 240\n0 0 1");
    let calibration = recording.info(&NONE).unwrap().calibration;
    assert_eq!((calibration.colour.fx, calibration.depth.unwrap().intrinsics.fx), (525.0, 585.0));

    let bent = NONE.with_intrinsics(Some(LENS.with_distortion([0.1; 5])));
    let info = recording.info(&bent).unwrap();
    assert_eq!(info.calibration, Calibration::registered(LENS, 1000.0));
    assert!(info.warnings[0].contains("`CalibrationOverride::intrinsics` takes depth for aligned"));
    assert!(info.warnings[1].contains("far from the centre"));
}

#[test]
fn bad_calibrations_name_their_origin_and_flags_get_past_them() {
    let recording = Recording::named("scene");
    recording.frame(0, SIZE);
    recording.text("camera-intrinsics.txt", "10 0 4\n0 10 3\n4 3 1");
    recording.assert_refused(&NONE, "camera-intrinsics.txt: is not a camera matrix");
    recording.text("camera-intrinsics.txt", "585 0 320\n0 585 240\n0 0 1");
    recording.assert_refused(&NONE, "outside the 8x6 image");
    recording.text("calibration.toml", "depth_units_per_metre = 1000\n[colour]\nfocal = 1");
    recording.assert_refused(&NONE, "calibration.toml, line 3: unknown field `focal`");

    let flags = |units| FLAG.with_depth_units_per_metre(Some(units));
    assert_eq!(recording.info(&flags(500.0)).unwrap().calibration.colour, LENS);
    recording.assert_refused(
        &flags(0.001),
        "depth scale from `CalibrationOverride::depth_units_per_metre`",
    );
}
