//! Files that earlier releases wrote must open whole. `docs/compatibility.md` says how each was made.

use crate::common::tracked::Tracked;
use bundleflow::geometry::{Calibration, Intrinsics, Size, Stamp};
use bundleflow::image::RgbdImage;
use bundleflow::pipeline::{Options, SavedMap, Settings};
use bundleflow::source::{self, CalibrationOverride, Generated, SourceInfo};
use bundleflow::synth::Scene;
use std::path::{Path, PathBuf};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released").join(name)
}

fn read_recording(name: &str) -> (SourceInfo, Vec<(Stamp, RgbdImage)>) {
    let mut source = source::open(fixture(name), &CalibrationOverride::NONE).unwrap();
    let frames = std::iter::from_fn(|| source.next_frame())
        .map(|frame| (frame.stamp, frame.decode().unwrap()))
        .collect();
    (source.info().clone(), frames)
}

/// The folder and the MCAP file were both written with this camera.
fn assert_is_the_fixtures_camera(info: &SourceInfo) {
    let colour = Intrinsics::pinhole(52.5, 52.25, 31.5, 23.5)
        .with_distortion([0.01, -0.02, 0.001, -0.002, 0.003]);
    assert_eq!(info.camera.as_deref(), Some("Intel RealSense D455"));
    assert_eq!(info.size, Size::new(64, 48));
    assert_eq!(info.warnings, Vec::<String>::new());
    assert_eq!(info.calibration.depth_units_per_metre, 5000.0);
    assert_eq!(info.calibration.colour, colour);
    let depth = info.calibration.depth.unwrap();
    assert_eq!(depth.intrinsics, Intrinsics::pinhole(52.0, 51.75, 31.0, 23.0));
    let extrinsics = [depth.translation_m, depth.rotation_rad].concat();
    for (found, written) in extrinsics.iter().zip([0.015, 0.001, -0.002, 0.0, 0.02, 0.0]) {
        assert!((found - written).abs() < 1e-12, "{extrinsics:?}");
    }
}

#[test]
fn a_folder_of_release_0_1_opens_with_its_calibration_and_reference() {
    let (info, frames) = read_recording("folder-0.1");
    assert_is_the_fixtures_camera(&info);
    let stamps_ns: Vec<_> = frames.iter().map(|(stamp, _)| stamp.nanos).collect();
    assert_eq!(stamps_ns, [0, 33_333_000, 66_667_000]);
    assert_eq!(source::reference(fixture("folder-0.1")).unwrap().unwrap().poses().len(), 3);
}

#[test]
fn an_mcap_file_of_release_0_1_has_the_camera_and_the_pixels_of_the_folder() {
    let (info, frames) = read_recording("recording-0.1.mcap");
    assert_is_the_fixtures_camera(&info);
    assert!(frames == read_recording("folder-0.1").1);
}

#[test]
fn a_map_of_version_1_opens_with_every_keyframe_s_images() {
    let map = SavedMap::open(fixture("version-1.bfmap")).unwrap();
    assert_eq!(map.keyframes().len(), 3);
    assert_eq!(map.edge_count(), 4);
    for keyframe in 0..3 {
        assert_eq!(map.photo(keyframe).unwrap().unwrap().image.size(), Size::new(128, 96));
    }
}

#[test]
fn a_camera_is_found_in_a_map_of_version_1_and_continues_it() {
    let folder = tempfile::tempdir().unwrap();
    let scene = Scene::room().with_size(Size::new(128, 96)).with_frames(60).with_seed(5);
    for is_frozen in [true, false] {
        let mut options = Options::default();
        options.map = Some(SavedMap::open(fixture("version-1.bfmap")).unwrap());
        options.localize_only = is_frozen;
        options.save_map = Some(folder.path().join("map.bfmap"));
        let run =
            Tracked::with_options(&mut Generated::new(scene.clone()), scene.clone(), &[], options);
        assert!(
            run.reports[..25].iter().all(|report| report.tracking.estimate().unwrap().is_localised)
        );
        assert!(run.drift(run.trajectory(), 0, 0..60).cm < 5.0);
    }
    let continued = SavedMap::open(folder.path()).unwrap();
    assert!(continued.keyframes().len() > 3 && continued.photo(0).unwrap().is_some());
}

/// That run chose nothing but its frames, so all else must be today's default, whatever that is.
#[test]
fn a_config_of_release_0_1_pins_only_its_frames_and_calibration() {
    let mut expected = Settings::default();
    expected.capture.end_frame = 2;
    let lens = Intrinsics::pinhole(236.25, 236.25, 143.5, 107.5);
    expected.calibration = Some(Calibration::registered(lens, 5000.0));

    let (_, mut settings) = Settings::preset("D405").unwrap();
    settings.merge_file(fixture("config-0.1.toml")).unwrap();
    assert_eq!(settings, expected);
}
