//! EuRoC's folders, whose pair must come out rectified.

use super::*;
use crate::common::mutate::fuzz_recording;
use bundleflow::geometry::{Pose, Stamp};
use nalgebra::{Point3, Vector3};

const SIZE: Size = Size::new(96, 64);
const START_NS: i64 = 1_403_636_579_763_555_584;
const WALL_M: f64 = 1.0;

fn lens(camera: usize) -> Intrinsics {
    let shift = camera as f64;
    Intrinsics::pinhole(70.0 + shift, 69.0, 47.0 - shift, 31.0 + shift)
        .with_distortion([-0.28, 0.07, 0.0002, 0.0, 0.0])
}

fn body_from(sensor: &str) -> Pose {
    let body_from_cam0 = Pose::new([-0.02, -0.06, 0.01].into(), [0.0, 0.02, 1.55].into());
    match sensor {
        "cam0" => body_from_cam0,
        "cam1" => {
            body_from_cam0 * Pose::new([0.11, 0.004, 0.002].into(), [0.03, 0.02, 0.01].into())
        }
        _ => Pose::identity(),
    }
}

/// The brightness that a ray meets on a wall in front of cam0.
fn wall(cam0_from_camera: &Pose, [x, y]: [f64; 2]) -> f64 {
    let ray = cam0_from_camera * Vector3::new(x, y, 1.0);
    let from = cam0_from_camera * Point3::origin();
    let point = from + ray * (WALL_M - from.z) / ray.z;
    128.0 + 60.0 * (14.0 * point.x).sin() + 60.0 * (17.0 * point.y).sin()
}

fn recording() -> Recording {
    let recording = Recording::named("MH_01_easy");
    let placed = |sensor| {
        let numbers = room::matrix(&body_from(sensor), " ").replace(' ', ", ");
        format!("%YAML:1.0\nT_BS:\n  cols: 4\n  rows: 4\n  data: [{numbers}]\n")
    };
    for (number, camera) in ["cam0", "cam1"].into_iter().enumerate() {
        let lens = lens(number);
        let Intrinsics { fx, fy, cx, cy, .. } = lens;
        let described = format!(
            "resolution: [96, 64]\ncamera_model: pinhole\nintrinsics: [{fx}, {fy}, {cx}, {cy}]\n\
             distortion_model: radial-tangential\ndistortion_coefficients: {:?}\n",
            &lens.distortion[..4]
        );
        recording.text(&format!("mav0/{camera}/sensor.yaml"), placed(camera) + &described);
        let pose = body_from("cam0").inv_mul(&body_from(camera));
        let image =
            Image::from_fn(SIZE, |x, y| wall(&pose, lens.unproject([x as f64, y as f64])) as u8);
        let mut list = String::from("#timestamp [ns],filename\r\n");
        for nanos in [START_NS, START_NS + 50_000_000] {
            write_grey(recording.file(&format!("mav0/{camera}/data/{nanos}.png")), &image).unwrap();
            list += &format!("{nanos},{nanos}.png\r\n");
        }
        recording.text(&format!("mav0/{camera}/data.csv"), list);
    }
    let noise = "gyroscope_noise_density: 1.6968e-04\ngyroscope_random_walk: 1.9393e-05\n\
                 accelerometer_noise_density: 2.0000e-3\naccelerometer_random_walk: 3.0000e-3\n";
    recording.text("mav0/imu0/sensor.yaml", placed("imu0") + noise);
    let heading = "#timestamp [ns],w_RS_S_x [rad s^-1],w_y,w_z,a_RS_S_x [m s^-2],a_y,a_z";
    recording.text(
        "mav0/imu0/data.csv",
        format!("{heading}\n{START_NS},0.1,0.2,0.3,8.1,-0.3,-2.4\n14036,0."),
    );
    let heading = "#timestamp, p_RS_R_x [m], p_RS_R_y [m], p_RS_R_z [m], q_RS_w [], q_RS_x [], \
                   q_RS_y [], q_RS_z [], v_RS_R_x [m s^-1]";
    let truth = format!("{heading}\n{START_NS},1.0,2.0,3.0,1.0,0.0,0.0,0.0,0.5\n");
    recording.text("mav0/state_groundtruth_estimate0/data.csv", truth);
    recording
}

#[test]
fn the_pair_is_rectified_and_its_depth_camera_is_placed_against_cam0() {
    let recording = recording();
    let mut source = source::open(&recording.path, &Default::default()).unwrap();
    let info = source.info().clone();
    assert_eq!((&*info.format, info.calibration.colour), ("EuRoC folder", lens(0)));
    assert_eq!((info.frames, info.warnings), (Some(2), vec![]));
    let frame = source.next_frame().unwrap();
    assert_eq!(frame.stamp.nanos, START_NS);
    let image = frame.decode().unwrap();
    let pair = image.pair().unwrap();
    let rectified = info.calibration.depth.unwrap();
    for (image, shift_m) in [(&pair.left, 0.0), (&pair.right, info.baseline_m.unwrap())] {
        let pose = rectified.colour_from_depth() * Pose::translation(shift_m, 0.0, 0.0);
        for [x, y] in (2..94).flat_map(|x| (2..62).map(move |y| [x, y])) {
            let expected = wall(&pose, rectified.intrinsics.unproject([x as f64, y as f64]));
            assert!((f64::from(image[[x, y]]) - expected).abs() < 5.0, "{x}, {y}, {shift_m}");
        }
    }
}

#[test]
fn an_imu_without_readings_is_left_out_with_a_warning() {
    let recording = recording();
    for text in ["", "#timestamp [ns],w_x,w_y,w_z,a_x,a_y,a_z\n"] {
        recording.text("mav0/imu0/data.csv", text);
        let source = source::open(&recording.path, &Default::default()).unwrap();
        let [warning] = &source.info().warnings[..] else { panic!("{:?}", source.info().warnings) };
        assert!(warning.starts_with("the IMU is left out") && warning.ends_with("has no readings"));
    }
}

#[test]
fn the_imu_and_the_reference_are_given_against_cam0() {
    let recording = recording();
    let mut source = source::open(recording.path.join("mav0"), &Default::default()).unwrap();
    let imu = source.info().imu.unwrap();
    let is_near = |a: Pose, b: Pose| (a.to_matrix() - b.to_matrix()).norm() < 1e-6;
    assert!(is_near(imu.colour_from_imu.unwrap(), body_from("cam0").inverse()));
    assert_eq!(imu.noise.unwrap().accelerometer_random_walk, 3e-3);
    let [sample] = source.take_imu(Stamp::from_nanos(START_NS))[..] else { panic!() };
    assert_eq!(sample.gyro_rad_per_s, Some([0.1, 0.2, 0.3]));
    assert_eq!(sample.accel_m_per_s2, Some([8.1, -0.3, -2.4]));
    let (stamp, pose) = source::reference(&recording.path).unwrap().unwrap().poses()[0];
    assert_eq!(stamp.nanos, START_NS);
    assert!(is_near(pose, Pose::translation(1.0, 2.0, 3.0) * body_from("cam0")));
    fuzz_recording(&recording.path, 60);
}
