//! Folders as people's own scripts save them.

use super::*;
use crate::common::assert_says;
use crate::common::mutate::{fuzz_file, read_recording};
use crate::common::program::{Ended, bundleflow};
use bundleflow::eval::Trajectory;
use bundleflow::source::CameraModel;
use bundleflow::synth::Scene;

const NONE: CalibrationOverride = CalibrationOverride::NONE;
const MATRIX: &str = "10.0, 0.0, 3.5, 0.0, 11.0, 2.5, 0.0, 0.0, 1.0";

fn npy(kind: &str, shape: &str, is_by_columns: bool, data: &[u8]) -> Vec<u8> {
    let order = if is_by_columns { "True" } else { "False" };
    let header = format!("{{'descr': '{kind}', 'fortran_order': {order}, 'shape': ({shape}), }}");
    [b"\x93NUMPY\x01\x00\x76\x00", format!("{header:117}\n").as_bytes(), data].concat()
}

fn describe(recording: &Recording, flags: &str) -> Ended {
    Ended::of(bundleflow().arg("info").arg(&recording.path).args(flags.split_whitespace()))
}

#[test]
fn a_calibration_is_found_in_each_usual_file_beside_the_images() {
    let ros = format!(
        "image_width: 8\nimage_height: 6\ncamera_matrix:\n  rows: 3\n  cols: 3\n  data: [{MATRIX}]\n"
    );
    let opencv = format!(
        "%YAML:1.0\n---\nK: !!opencv-matrix\n   rows: 3\n   cols: 3\n   dt: d\n   data: [ {MATRIX} ]\n"
    );
    let kalibr = "cam0:\n  camera_model: pinhole\n  intrinsics: [10, 11, 3.5, 2.5]\n  resolution: [8, 6]\n\
                  cam1:\n  camera_model: pinhole\n  intrinsics: [20, 21, 3.5, 2.5]\n";
    let orb_slam = "%YAML:1.0\nCamera.fx: 10.0\nCamera.fy: 11.0\nCamera.cx: 3.5\nCamera.cy: 2.5\n";
    let numbers = [10.0, 0.0, 3.5, 0.0, 11.0, 2.5, 0.0, 0.0, 1.0f64];
    let files: [(&str, Vec<u8>); _] = [
        ("ost.yaml", ros.into()),
        ("calib/out_camera_data.yml", opencv.into()),
        ("camchain.yaml", kalibr.into()),
        ("settings.yaml", orb_slam.into()),
        ("cam_K.txt", "1.0e1 0 3.5\n0 11 2.5\n0 0 1\n".into()),
        ("K.txt", "10,0;0;3,5\n0;11,0;2,5\n0;0;1\n".into()),
        ("anything.csv", MATRIX.into()),
        ("K.npy", npy("<f8", "3, 3", false, bytemuck::cast_slice(&numbers))),
    ];
    for (name, bytes) in files {
        let recording = Recording::unlisted();
        recording.text(name, bytes);
        let info = recording.info(&NONE).unwrap_or_else(|error| panic!("{name}: {error}"));
        assert_eq!(info.calibration.colour, LENS, "{name}");
        assert_says(&info.calibration_origin, &[name]);
        fuzz_file(&recording.file(name), 150, || recording.info(&NONE).is_ok());
    }
}

#[test]
fn calibrations_that_disagree_are_refused_and_none_offers_the_known_cameras() {
    let recording = Recording::unlisted();
    recording.assert_refused(&NONE, "the camera is unknown");
    describe(&recording, "").assert(0, &["--camera", "d435"]);
    describe(&recording, "--camera d999").assert(2, &["d435"]);
    recording.text("a.txt", MATRIX);
    recording.text("b.txt", MATRIX.replace("10.0", "20.0"));
    recording.assert_refused(&NONE, "states another camera than");
}

#[test]
fn yaml_that_would_take_long_to_expand_or_is_too_large_is_refused_at_once() {
    let doubling = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
    let doubling = format!("a0: &a0 [1]\n{}", doubling.collect::<String>());
    for text in [doubling, "[".repeat(100_000), "a: 1\n".repeat(4_000_000)] {
        let recording = Recording::unlisted();
        recording.text("camera.yaml", text);
        common::waiting::without_hanging(move || recording.assert_refused(&NONE, "camera.yaml"));
    }
}

#[test]
fn a_bad_calibration_names_its_field_briefly_and_info_describes_the_rest() {
    let recording = Recording::unlisted();
    let lens = |fx: &str, cx: &str, k1: &str| {
        let text = format!(
            "depth_units_per_metre = 1000\n[colour]\nfx = {fx}\nfy = 11\ncx = {cx}\ncy = 2.5\n\
             distortion = [{k1}, 0, 0, 0, 0]\n"
        );
        recording.text("calibration.toml", text);
    };
    lens("10", "3.5", "nan");
    recording.assert_refused(&NONE, "the distortion NaN,0,0,0,0 is unusable");
    lens("1e-320", "3.5", "0");
    recording.assert_refused(&NONE, "the intrinsics 1.00e-320,11,3.5,2.5 are unusable");
    lens("500", "320", "0");
    let described = describe(&recording, "").assert(0, &["principal point"]);
    assert_says(&described.stdout, &["8x6"]);
}

#[test]
fn numpy_arrays_are_images_in_any_type_and_order() {
    let millimetres = Image::from_fn(SIZE, |x, y| (1000 + 100 * x + 10 * y) as u16);
    let pixels = || millimetres.pixels().iter();
    let by_columns = (0..SIZE.area()).map(|at| millimetres[[at / SIZE.height, at % SIZE.height]]);
    let metres = pixels().flat_map(|&raw| (f32::from(raw) / 1000.0).to_le_bytes());
    for array in [
        npy("<u2", "6, 8", false, bytemuck::cast_slice(millimetres.pixels())),
        npy(">u2", "6, 8, 1", false, &Vec::from_iter(pixels().flat_map(|raw| raw.to_be_bytes()))),
        npy("<u2", "6, 8", true, bytemuck::cast_slice(&Vec::from_iter(by_columns))),
        npy("<f4", "6, 8", false, &Vec::from_iter(metres)),
    ] {
        let recording = Recording::named("arrays");
        recording.text("rgb/0.npy", npy("|u1", "6, 8, 3", false, &[1, 2, 3].repeat(SIZE.area())));
        recording.text("depth/0.npy", array);
        recording.text("K.txt", MATRIX);
        let mut source = source::open(&recording.path, &NONE).unwrap();
        let units = source.info().calibration.depth_units_per_metre;
        let image = source.next_frame().unwrap().decode().unwrap();
        assert_eq!(image.colour()[[7, 5]], [1, 2, 3]);
        assert!(
            image.depth().map(|&raw| (f64::from(raw) / units * 1e3).round() as u16) == millimetres
        );
        fuzz_file(&recording.file("depth/0.npy"), 300, || read_recording(&recording.path));
    }
}

#[test]
fn a_home_made_tum_folder_is_told_that_its_depth_scale_is_assumed() {
    let recording = Recording::unlisted();
    recording.text("rgb.txt", RGB);
    recording.text("depth.txt", DEPTH);
    let is_told = |given| {
        recording.info(&given).unwrap().warnings.iter().any(|text| text.contains("5000 units"))
    };
    assert!(is_told(FLAG) && !is_told(FLAG.with_depth_units_per_metre(Some(1000.0))));
}

#[test]
fn stamps_in_nanoseconds_are_kept_in_names_lists_and_trajectories() {
    let stamps = [0, 1, 2].map(|frame| 1_700_000_000_000_000_123i64 + frame * 100_000_000);
    let found = |recording: &Recording| {
        Vec::from_iter(source::frame_stamps(&recording.path).unwrap().iter().map(|at| at.nanos))
    };
    let recording = Recording::named("named");
    for nanos in stamps {
        recording.images(&format!("rgb/{nanos}.png"), &format!("depth/{nanos}.png"), SIZE, 9);
    }
    assert_eq!(found(&recording), stamps);
    for kind in ["rgb", "depth"] {
        let rows = stamps.map(|nanos| format!("{nanos} {kind}/{nanos}.png\n"));
        recording.text(&format!("{kind}.txt"), rows.concat());
    }
    assert_eq!(found(&recording), stamps);
    recording
        .text("estimate.txt", stamps.map(|at| format!("{at}.000000 1 2 3 0 0 0 1\n")).concat());
    let poses = Trajectory::read(recording.file("estimate.txt")).unwrap();
    assert!(poses.poses().iter().map(|(at, _)| at.nanos).eq(stamps));
}

#[test]
fn durations_in_place_of_stamps_are_refused_with_their_rate() {
    let recording = Recording::unlisted();
    let list = |kind: &str| {
        let row = |n| format!("0.0{} {kind}/{}.png\n", 30_000 + n * 7919 % 3000, 1 + n % 3);
        (0..100).map(row).collect::<String>()
    };
    recording.text("rgb.txt", list("rgb"));
    recording.text("depth.txt", list("depth"));
    recording.assert_refused(&FLAG, "Hz; a stamp must be the time");
}

#[test]
fn decimal_commas_and_named_columns_in_any_order_are_read() {
    let recording = Recording::unlisted();
    recording.text("depth.txt", DEPTH);
    for list in [
        "1,0;rgb/1.png\n1,1;rgb/2.png\n1,2;rgb/3.png\n",
        "1,0\trgb/1.png\n1,1\trgb/2.png\n1,2\trgb/3.png\n",
        "id,filename,timestamp\n7,rgb/1.png,1.0\n8,rgb/2.png,1.1\n9,rgb/3.png,1.2\n",
    ] {
        recording.text("rgb.txt", list);
        assert_eq!(recording.replay(), REPLAY, "{list}");
    }
    let read = |text| {
        recording.text("poses.csv", text);
        Trajectory::read(recording.file("poses.csv")).unwrap()
    };
    let expected = read("1.5 1.25 2 3 0 0.6 0 0.8\n");
    assert_eq!(read("1,5;1,25;2;3;0;0,6;0;0,8\n"), expected);
    assert_eq!(read("frame,qw,qx,qy,qz,x,y,z,timestamp\n4,0.8,0,0.6,0,1.25,2,3,1.5\n"), expected);
    assert_eq!(
        read("time,x [mm],y [mm],z [mm],qx,qy,qz,qw\n1.5,1250,2000,3000,0,0.6,0,0.8"),
        expected
    );
    let path = recording.file("poses.csv");
    fuzz_file(&path, 300, || Trajectory::read(&path).is_ok());
}

#[test]
fn images_without_a_partner_are_counted_as_unpaired() {
    let recording = Recording::named("scan");
    for n in 0..9 {
        recording.images(&format!("color/{n}.png"), &format!("depth/{n}.png"), SIZE, n);
    }
    let remove = |name: &str| fs::remove_file(recording.file(name)).unwrap();
    remove("depth/3.png");
    assert_eq!(recording.info(&FLAG).unwrap().unpaired, [1, 0]);
    [1, 2, 4, 5, 7, 8].iter().for_each(|n| remove(&format!("color/{n}.png")));
    assert_eq!(recording.info(&FLAG).unwrap().unpaired, [1, 6]);
    assert!(!recording.replay().concat().contains("permissions"));
}

#[test]
fn what_is_no_recording_is_refused_with_what_it_holds() {
    let recording = Recording::named("holiday");
    recording.text("notes.txt", "");
    recording.assert_refused(&FLAG, "is not a recording: it holds 1 .txt file");
}

#[test]
fn depth_that_was_not_aligned_is_warned_about_until_the_camera_is_named() {
    let size = Size::new(320, 240);
    let scene = Scene::room().with_size(size).with_frames(200);
    let own = scene.calibration().colour;
    // Colour is magnified to a D435's narrow view, in the middle of the wide one that depth keeps.
    let zoom = 1.6;
    let recording = |is_aligned: bool| {
        let recording = Recording::named("script");
        for frame in 0..8 {
            let image = scene.render(25 * frame);
            let wide = |x: usize, y: usize| {
                [(x, own.cx), (y, own.cy)]
                    .map(|(at, mid)| ((at as f64 - mid) / zoom + mid).round() as usize)
            };
            let colour = Image::from_fn(size, |x, y| image.colour()[wide(x, y)]);
            let at = |x, y| if is_aligned { wide(x, y) } else { [x, y] };
            let depth = Image::from_fn(size, |x, y| image.depth()[at(x, y)]);
            write_colour(recording.file(&format!("rgb/{frame}.png")), &colour).unwrap();
            write_depth(recording.file(&format!("depth/{frame}.png")), &depth).unwrap();
        }
        recording
    };
    let units = NONE.with_depth_units_per_metre(Some(scene.calibration().depth_units_per_metre));
    let lens = units.with_intrinsics(Some(Intrinsics::pinhole(307.0, 307.0, own.cx, own.cy)));
    let model = units.with_camera(CameraModel::named("D435"));
    let [unaligned, aligned] = [false, true].map(recording);
    let warnings = |recording: &Recording, given| recording.info(given).unwrap().warnings.concat();
    assert_says(
        &warnings(&unaligned, &lens),
        &["does not line up", "`CalibrationOverride::camera`"],
    );
    assert_eq!([warnings(&unaligned, &model), warnings(&aligned, &lens)], ["", ""]);
    assert!(unaligned.info(&model).unwrap().calibration.depth.is_some());
    assert!(aligned.info(&model).unwrap().calibration.depth.is_none());
}

#[test]
fn names_that_are_dates_or_seconds_and_nanoseconds_give_their_times() {
    for names in [
        ["20240229_120010_900", "20240229_120011_000", "20240229_120011_100"],
        ["2024-02-29-12-00-10.900000", "2024-02-29-12-00-11.000000", "2024-02-29-12-00-11.100000"],
        ["1709208010_900000000", "1709208011_000000000", "1709208011_100000000"],
        ["1709208010.900000000", "1709208011.0", "1709208011.100000000"],
    ] {
        let recording = Recording::named("scan");
        for (name, n) in names.into_iter().zip(1..) {
            recording.images(&format!("rgb/{name}.png"), &format!("depth/{name}.png"), SIZE, n);
        }
        let expected = ["1709208010.900000 1 1", "1709208011.000000 2 2", "1709208011.100000 3 3"];
        assert_eq!(recording.replay(), expected, "{names:?}");
    }
}

#[test]
fn a_stated_distortion_or_unit_is_never_dropped() {
    let with = |more: &str| {
        let recording = Recording::unlisted();
        recording.text("camera.yaml", format!("K: [{MATRIX}]\n{more}\n"));
        recording.info(&NONE).map(|info| info.calibration)
    };
    let bent = LENS.with_distortion([0.1, 0.2, 0.0, 0.0, 0.0]);
    for more in ["dist_coefs: [0.1, 0.2, 0, 0]", "distortion: {k1: 0.1, k2: 0.2}"] {
        assert_eq!(with(more).unwrap().colour, bent, "{more}");
    }
    let fisheye = with("fisheye_model: 1\nD: [0.1, 0.2, 0, 0]").unwrap().colour;
    assert_eq!(fisheye.model, bundleflow::geometry::LensModel::KannalaBrandt4);
    assert_says(&with("dist: [0.1, x]").unwrap_err().to_string(), &["no list of numbers"]);
    for more in ["png_depth_scale: 5000", "depth_scale: 0.0002", "depth_scale: 0.2"] {
        assert_eq!(with(more).unwrap().depth_units_per_metre, 5000.0, "{more}");
    }
    let recording = Recording::unlisted();
    recording.text("K.txt", MATRIX);
    recording.text("dist.txt", "0.1 0.2 0 0 0");
    assert_eq!(recording.info(&NONE).unwrap().calibration.colour, bent);
    describe(&recording, "--camera d435").assert(0, &["nominal lenses replace", "K.txt"]);
}
