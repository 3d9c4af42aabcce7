//! The Matroska files of an Azure Kinect, written here independently of the reader.

use super::*;
use crate::common::assert_says;
use crate::common::mutate::{fuzz_file, read_recording};
use bundleflow::geometry::Stamp;
use serde_json::json;

const COLOUR_SIZE: Size = Size::new(32, 18);
const DEPTH_SIZE: Size = Size::new(320, 288);
const START_NS: i64 = 200_000_000;

fn element(id: u32, body: &[u8]) -> Vec<u8> {
    let id = id.to_be_bytes().into_iter().skip_while(|&byte| byte == 0);
    id.chain((body.len() as u64 | 1 << 56).to_be_bytes()).chain(body.iter().copied()).collect()
}

fn number(id: u32, value: usize) -> Vec<u8> {
    element(id, &(value as u32).to_be_bytes())
}

fn track(index: usize, name: &str, fourcc: &[u8], size: Size) -> Vec<u8> {
    let video = element(0xE0, &[number(0xB0, size.width), number(0xBA, size.height)].concat());
    let codec = element(0x63A2, &[&[0; 16], fourcc, &[0; 20]].concat());
    element(0xAE, &[number(0xD7, index), element(0x536E, name.as_bytes()), codec, video].concat())
}

fn block(track: u8, data: &[u8]) -> Vec<u8> {
    element(0xA3, &[&[0x80 | track, 0, 0, 0x80], data].concat())
}

fn factory_calibration() -> String {
    let at =
        |x_m: f64| json!({"Rotation": [1, 0, 0, 0, 1, 0, 0, 0, 1], "Translation": [x_m, 0, 0]});
    let camera = |purpose: &str, parameters: [f64; 14], x_m| {
        json!({
            "Purpose": format!("CALIBRATION_CameraPurpose{purpose}"),
            "Intrinsics": {"ModelParameters": parameters},
            "SensorWidth": 4096, "SensorHeight": 3072, "Rt": at(x_m),
        })
    };
    let inertial = |kind| json!({"SensorType": format!("CALIBRATION_InertialSensorType_{kind}"), "Rt": at(0.05)});
    let depth = [0.5, 0.5, 0.5, 0.5, 5.0, 3.2, 0.16, 5.33, 4.85, 0.87, 0.0, 0.0, 2e-5, 1e-5];
    let colour = [0.5, 0.5, 0.75, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0];
    let sensors = json!({
        "Cameras": [camera("Depth", depth, 0.0), camera("PhotoVideo", colour, -0.032)],
        "InertialSensors": [inertial("Gyro"), inertial("Accelerometer")],
    });
    json!({ "CalibrationInformation": sensors }).to_string()
}

/// Three frames, of which the last is cut short if `is_cut`.
fn recording(has_depth: bool, is_cut: bool) -> (Recording, PathBuf) {
    let depth_name = if has_depth { "DEPTH" } else { "OTHER" };
    let tracks = [
        track(1, "COLOR", b"BGRA", COLOUR_SIZE),
        track(2, depth_name, b"b16g", DEPTH_SIZE),
        element(0xAE, &[number(0xD7, 3), element(0x536E, b"IMU")].concat()),
    ];
    let file =
        [element(0x466E, b"calibration.json"), element(0x465C, factory_calibration().as_bytes())];
    let tag =
        [element(0x45A3, b"K4A_START_OFFSET_NS"), element(0x4487, START_NS.to_string().as_bytes())];
    let mut segment = vec![
        element(0x1549_A966, &number(0x2A_D7B1, 1000)),
        element(0x1654_AE6B, &tracks.concat()),
        element(0x1941_A469, &element(0x61A7, &file.concat())),
        element(0x1254_C367, &element(0x7373, &element(0x67C8, &tag.concat()))),
    ];
    for frame in 0..3 {
        let micros = frame * 33_333;
        let stamp = (START_NS + 1000 * micros as i64).to_le_bytes();
        let reading = |values: [f32; 3]| [&stamp, bytemuck::cast_slice(&values)].concat();
        let cluster = [
            number(0xE7, micros),
            block(3, &[reading([0.0, 0.0, -9.75]), reading([0.5, 0.25, 0.0])].concat()),
            block(1, &[30, 20, frame as u8, 255].repeat(COLOUR_SIZE.area())),
            block(2, &(1500 + frame as u16).to_be_bytes().repeat(DEPTH_SIZE.area())),
        ];
        segment.push(element(0x1F43_B675, &cluster.concat()));
    }
    let header = element(0x1A45_DFA3, &element(0x4282, b"matroska"));
    let bytes = [header, element(0x1853_8067, &segment.concat())].concat();
    let folder = Recording::named("kinect");
    folder.text("take 1.mkv", &bytes[..bytes.len() - if is_cut { 1000 } else { 0 }]);
    let path = folder.file("take 1.mkv");
    (folder, path)
}

#[test]
fn an_mkv_gives_frames_the_factory_s_lenses_for_its_mode_and_the_imu() {
    let (_folder, path) = recording(true, false);
    let mut source = source::open(&path, &Default::default()).unwrap();
    let info = source.info().clone();
    assert_eq!((info.frames, info.warnings), (Some(3), vec![]));
    assert_eq!(info.calibration.colour, Intrinsics::pinhole(24.0, 24.0, 15.5, 8.5));
    let depth = info.calibration.depth.unwrap();
    let expected = Intrinsics::pinhole(256.0, 256.0, 159.5, 165.5)
        .with_distortion([5.0, 3.2, 1e-5, 2e-5, 0.16])
        .with_denominator([5.33, 4.85, 0.87]);
    assert_eq!((depth.intrinsics, depth.colour_from_depth().translation.x), (expected, -0.032));
    assert!((info.imu.unwrap().colour_from_imu.unwrap().translation.x + 0.082).abs() < 1e-9);

    let last = std::iter::from_fn(|| source.next_frame()).last().unwrap();
    let stamp = Stamp::from_nanos(START_NS + 66_666_000);
    assert_eq!(last.stamp, stamp);
    let image = last.decode().unwrap();
    assert_eq!((image.colour()[[1, 1]], image.depth()[[1, 1]]), ([2, 20, 30], 1502));
    let [_, _, sample] = source.take_imu(stamp)[..] else { panic!() };
    assert_eq!((sample.stamp, sample.gyro_rad_per_s), (stamp, Some([0.5, 0.25, 0.0])));
    assert_eq!(sample.accel_m_per_s2, Some([0.0, 0.0, -9.75]));
}

#[test]
fn a_cut_mkv_keeps_its_whole_frames_and_a_plain_video_is_refused() {
    let (_folder, path) = recording(true, true);
    let info = source::open(&path, &Default::default()).unwrap().info().clone();
    assert_eq!(info.frames, Some(2));
    assert_says(&info.warnings.concat(), &["is cut short"]);
    let (_folder, path) = recording(false, false);
    let refused = source::open(&path, &Default::default()).err().unwrap();
    assert_says(&refused.to_string(), &["no DEPTH track"]);
}

#[test]
fn a_mutated_mkv_is_read_or_refused() {
    let (_folder, path) = recording(true, false);
    fuzz_file(&path, 200, || read_recording(&path));
    // Pixels are most of the file, so these rounds keep to what precedes them.
    let whole = fs::read(&path).unwrap();
    let (metadata, pixels) = whole.split_at(2000);
    common::mutate::rounds("the metadata of an .mkv", 600, |random| {
        let mut bytes = metadata.to_vec();
        random.mutate(&mut bytes);
        fs::write(&path, [&bytes, pixels].concat()).unwrap();
        read_recording(&path)
    });
}
