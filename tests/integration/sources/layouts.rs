//! Each data set, written in its own convention, must come out in ours.

use super::Recording;
use super::room::{self, assert_fits, lens_matrix, matrix, pose};
use bundleflow::eval::Trajectory;
use bundleflow::geometry::{Intrinsics, Pose, Size, Stamp};
use bundleflow::image::{Image, write_colour, write_depth};
use bundleflow::source::{self, CalibrationOverride};

pub const SMALL: Size = Size::new(160, 120);
pub const LARGE: Size = Size::new(324, 242);
pub const LENS: Intrinsics = Intrinsics::pinhole(130.0, 134.0, 81.5, 57.25);
pub const LARGE_LENS: Intrinsics = Intrinsics::pinhole(290.0, 291.0, 161.0, 122.0);
const NONE: CalibrationOverride = CalibrationOverride::NONE;

pub fn colour_from_depth() -> Pose {
    Pose::new([0.04, -0.01, 0.005].into(), [0.02, -0.03, 0.01].into())
}

fn words(numbers: [f64; 16]) -> String {
    numbers.map(|number| number.to_string()).join(" ")
}

impl Recording {
    /// Frame `number` of the room, with colour of depth's size.
    fn view(&self, names: [&str; 2], number: usize, (lens, size): (Intrinsics, Size), units: f64) {
        write_colour(self.file(names[0]), &Image::filled(size, [90; 3])).unwrap();
        write_depth(self.file(names[1]), &room::depth(&lens, size, &pose(number), units)).unwrap();
    }
}

fn tum_row(seconds: usize) -> String {
    Trajectory::tum_line(Stamp::from_nanos(seconds as i64 * 1_000_000_000), &pose(seconds)) + "\n"
}

#[test]
fn tum_and_plain_folders_fit_their_poses() {
    let recording = Recording::named("scan");
    for n in 0..3 {
        recording.view(
            [&format!("rgb/{n}.0.png"), &format!("depth/{n}.0.png")],
            n,
            (LENS, SMALL),
            1000.0,
        );
    }
    recording.text("groundtruth.txt", [0, 1, 2].map(tum_row).concat());
    recording.text("intrinsics.txt", words(lens_matrix(&LENS)));
    let info = assert_fits(&recording.path, "colour and depth folders");
    assert!(info.warnings[0].contains("taken to be in millimetres"), "{info:?}");

    let rows = [0, 1, 2].map(|n| format!("{n} rgb/{n}.0.png {n} depth/{n}.0.png\n"));
    recording.text("associations.txt", rows.concat());
    recording.text("calibration.toml", toml::to_string(&info.calibration).unwrap());
    assert_fits(&recording.path, "TUM RGB-D folder");
}

#[test]
fn icl_nuim_is_mirrored_and_joined_by_frame_number() {
    let recording = Recording::named("living room");
    let theirs = (Intrinsics::pinhole(481.2, -480.0, 319.5, 239.5), Size::new(640, 480));
    for n in 0..4 {
        recording.view([&format!("rgb/{n}.png"), &format!("depth/{n}.png")], n, theirs, 5000.0);
    }
    let rows = [0, 1, 2, 3].map(|n| format!("{n} depth/{n}.png {n} rgb/{n}.png\n"));
    recording.text("associations.txt", rows.concat());
    recording.text("livingRoom0.gt.freiburg", [1, 2, 3].map(tum_row).concat());
    let info = assert_fits(&recording.path, "ICL-NUIM folder");
    assert_eq!((info.calibration.colour.fy, info.frames, info.warnings), (480.0, Some(4), vec![]));
    assert_eq!(source::frame_stamps(&recording.path).unwrap()[3].nanos, 100_000_000);

    recording.text("livingRoom0.gt.freiburg", "0.5 0 0 0 0 0 0 1");
    let message = source::reference(&recording.path).unwrap_err().to_string();
    assert!(message.contains("gt.freiburg: a row begins with 0.5"), "{message}");
}

#[test]
fn scannet_has_two_cameras_and_skips_numbers() {
    let recording = Recording::named("scene0000_00");
    for (n, name) in [(0, 5), (1, 20), (2, 100)] {
        let colour = format!("color/{name}.jpg");
        recording.view([&colour, &format!("depth/{name}.png")], n, (LENS, SMALL), 1000.0);
        write_colour(recording.file(&colour), &Image::filled(LARGE, [90; 3])).unwrap();
        recording.text(&format!("pose/{name}.txt"), matrix(&pose(n), "\n"));
    }
    recording.text("pose/20.txt", "-inf -inf -inf -inf\n".repeat(4));
    recording.text("intrinsic/intrinsic_color.txt", words(lens_matrix(&LARGE_LENS)));
    recording.text("intrinsic/intrinsic_depth.txt", words(lens_matrix(&LENS)));
    recording.text("intrinsic/extrinsic_depth.txt", matrix(&colour_from_depth(), "\n"));
    let info = assert_fits(&recording.path, "ScanNet export");
    assert_eq!((info.size, info.calibration.depth_size(info.size)), (LARGE, SMALL));
    assert_eq!((info.calibration.colour, info.warnings), (LARGE_LENS, vec![]));
    let found = info.calibration.depth.unwrap().colour_from_depth();
    assert!((found.to_matrix() - colour_from_depth().to_matrix()).norm() < 1e-6);

    // One lens serves both sizes, with a warning.
    let one = recording.info(&NONE.with_intrinsics(Some(LARGE_LENS))).unwrap();
    assert!((one.calibration.depth.unwrap().intrinsics.fx - 290.0 * 160.0 / 324.0).abs() < 1e-9);
    assert!(one.warnings.concat().contains("taken to show the same view"));

    // The exporter can resize depth and leave its lens as it was.
    recording.text("intrinsic/intrinsic_depth.txt", "260 0 120 0 260 90 0 0 1");
    assert!(recording.info(&NONE).unwrap().warnings[0].contains("centre of the 160x120 images"));
}

#[test]
fn frame_folders_fit_their_poses_with_or_without_bundlefusion_s_info() {
    let recording = Recording::named("office0");
    let name = |n: usize, ending| format!("frame-{n:06}.{ending}");
    for n in 0..3 {
        recording.view([&name(n, "color.jpg"), &name(n, "depth.png")], n, (LENS, SMALL), 1000.0);
        recording.text(&name(n, "pose.txt"), matrix(&pose(n), "\n"));
    }
    recording.text("camera-intrinsics.txt", words(lens_matrix(&LENS)));
    recording.text("info.txt", "Taken on Monday.");
    assert_fits(&recording.path, "7-Scenes/3DMatch frame folder");

    std::fs::remove_file(recording.file("info.txt")).unwrap();
    for n in 0..3 {
        std::fs::remove_file(recording.file(&name(n, "depth.png"))).unwrap();
        let depth = room::depth(&LENS, SMALL, &pose(n), 4000.0).map(|raw| raw.to_be_bytes());
        let header = b"P5\n# data values are 16-bit each; depth shift is 4000\n160 120\n65535\n";
        recording.text(&name(n, "depth.pgm"), [header, depth.pixels().as_flattened()].concat());
    }
    let text = format!(
        "m_versionNumber = 4\nm_sensorName = StructureSensor\nm_colorWidth = 160\n\
         m_colorHeight = 120\nm_depthWidth = 160\nm_depthHeight = 120\nm_depthShift = 4000\n\
         m_calibrationColorIntrinsic = {} \nm_calibrationDepthIntrinsic = {} \n\
         m_calibrationDepthExtrinsic = {} \nm_frames.size = 3\n",
        words(lens_matrix(&Intrinsics::pinhole(150.0, 150.0, 80.0, 60.0))),
        words(lens_matrix(&LENS)),
        matrix(&colour_from_depth(), " ")
    );
    recording.text("_info.txt", &text);
    let info = assert_fits(&recording.path, "BundleFusion frame folder");
    assert_eq!(info.calibration.colour.fx, 150.0);
    recording.text(
        "_info.txt",
        format!("\u{feff}{}", text.replace('\n', "\r\n\r\n").replace(' ', "\t")),
    );
    assert_eq!(recording.info(&NONE).unwrap(), info);
    for (from, to, words) in [
        ("= 4000", "= 4,000", "_info.txt, line 7: `m_depthShift` must be one number"),
        ("m_depthWidth", "# m_depthWidth", "has no row `m_depthWidth = ...`"),
        ("m_depthWidth = 160", "m_depthWidth = 320", "is for 320x120 images, but they are 160x120"),
    ] {
        recording.text("_info.txt", text.replace(from, to));
        recording.assert_refused(&NONE, words);
    }

    for (pgm, words) in [
        (&b"P5 2 1 255 ab"[..], "is 8-bit grey"),
        (b"P5 2 1 65535 abc", "it has 3 bytes for 2x1 pixels"),
        (b"P5 900000 900000 65535 ab", "claims 900000x900000 pixels"),
        (b"P5 # 2 1", "its header is unreadable"),
    ] {
        recording.text("one.pgm", pgm);
        let message =
            bundleflow::image::read_depth(recording.file("one.pgm")).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn open3d_s_matrix_runs_by_columns_and_its_log_by_frames() {
    let recording = Recording::named("scan");
    for n in 0..3 {
        let names = [format!("image/{:06}.jpg", n + 1), format!("depth/{:06}.png", n + 1)];
        recording.view([&names[0], &names[1]], n, (LENS, SMALL), 4000.0);
    }
    let json = |matrix| {
        format!("{{\"width\": 160.0, \"height\": 120,\n\"intrinsic_matrix\": [{matrix}]}}")
    };
    let log = [0, 1, 2].map(|n| format!("{n} {n} {}\n{}\n", n + 1, matrix(&pose(n), "\n")));
    recording.text("camera_intrinsic.json", json("130, 0, 0, 0, 134, 0, 81.5, 57.25, 1"));
    recording.text("config.json", "\u{feff}{\"name\": \"x\",\r\n\"depth_scale\": 4000}");
    recording.text("trajectory.log", log.join("\n"));
    let info = assert_fits(&recording.path, "Redwood/Open3D folder");
    assert!(info.calibration_origin.ends_with("config.json"), "{info:?}");

    recording.text("config.json", "{\"depth_scale\": null}");
    assert!(recording.info(&NONE).unwrap().warnings[0].contains("taken to be in millimetres"));
    recording.text("trajectory.log", log[1..].concat());
    let message = source::reference(&recording.path).unwrap_err().to_string();
    assert!(message.contains("has 2 poses for 3 frames"), "{message}");
    recording.text("camera_intrinsic.json", json("130, 0, 81.5, 0, 134, 57.25, 0, 0, 1"));
    recording.assert_refused(&NONE, "must run by columns");
    recording.text("camera_intrinsic.json", json("130, 0, 0,"));
    recording.assert_refused(&NONE, "camera_intrinsic.json, line 2: ");
}

#[test]
fn replica_s_poses_are_taken_as_they_are() {
    let recording = Recording::named("room0");
    let theirs = (Intrinsics::pinhole(600.0, 600.0, 599.5, 339.5), Size::new(1200, 680));
    let write = |camera, units| {
        for n in 0..2 {
            let names = [format!("results/frame{n:06}.jpg"), format!("results/depth{n:06}.png")];
            recording.view([&names[0], &names[1]], n, camera, units);
        }
    };
    write(theirs, 6553.5);
    recording.text("traj.txt", [0, 1].map(|n| matrix(&pose(n), " ")).join("\n"));
    assert_fits(&recording.path, "Replica folder");

    write((LENS, SMALL), 2000.0);
    recording.assert_refused(&NONE, "calibrated for 1200x680, but its images are 160x120");
    let camera = r#"{"w":160, "h":120, "fx":130, "fy":134, "cx":81.5, "cy":57.25, "scale":2000}"#;
    recording.text("../cam_params.json", format!("{{\"camera\": {camera}}}"));
    assert_fits(&recording.path, "Replica folder");
}

#[test]
fn an_implausible_median_depth_is_a_warning() {
    let recording = Recording::named("scan");
    recording.view(["frame-0.color.png", "frame-0.depth.png"], 0, (LENS, SMALL), 5000.0);
    for (units, warned) in [(5000.0, false), (1000.0, true), (1e6, true)] {
        let given = NONE.with_intrinsics(Some(LENS)).with_depth_units_per_metre(Some(units));
        let warnings = recording.info(&given).unwrap().warnings;
        assert_eq!(warnings.concat().contains("median depth"), warned, "{warnings:?}");
    }
}
