//! Bags as simulators and the drivers of various cameras write them.

use super::clip::IMAGE;
use super::*;
use crate::common::mutate::{fuzz_file, read_recording};
use bundleflow::geometry::{Pose, Stamp};
use bundleflow::image::Image;
use nalgebra::UnitQuaternion;
use std::f64::consts::FRAC_PI_2;

const COMPRESSED: &str = "sensor_msgs/msg/CompressedImage";

/// An image topic, with a `camera_info` beside it. All its images are alike.
#[derive(Clone)]
struct Stream {
    topic: &'static str,
    frame: &'static str,
    size: Size,
    encoding: &'static str,
    data: Vec<u8>,
    calibrated_size: Size,
    lens: Intrinsics,
    distortion: Vec<f64>,
    /// `binning_x`, `binning_y`, and the `roi` as x, y, height and width.
    crop: [usize; 6],
}

fn colour_image() -> Image<[u8; 3]> {
    Image::from_fn(SIZE, |x, y| [x * 7, y * 9, x * y].map(|level| level as u8))
}

fn depth_image() -> Image<u16> {
    Image::from_fn(SIZE, |x, y| (1500 + 11 * x + 7 * y) as u16)
}

fn colour(topic: &'static str) -> Stream {
    Stream {
        topic,
        frame: "optical",
        size: SIZE,
        encoding: "rgb8",
        data: colour_image().pixels().as_flattened().into(),
        calibrated_size: SIZE,
        lens: LENS,
        distortion: vec![0.0; 5],
        crop: [0; 6],
    }
}

fn depth(topic: &'static str) -> Stream {
    let data = bytemuck::cast_slice(depth_image().pixels()).into();
    Stream { encoding: "16UC1", data, ..colour(topic) }
}

impl Stream {
    fn info(&self, body: Body, nanos: i64) -> Body {
        let Intrinsics { fx, fy, cx, cy, .. } = self.lens;
        let Size { width, height } = self.calibrated_size;
        let model = if self.distortion.len() > 5 { "rational_polynomial" } else { "plumb_bob" };
        let body = (body.header(nanos, self.frame).count(height).count(width).text(model))
            .count(self.distortion.len())
            .floats(&self.distortion)
            .floats(&[fx, 0., cx, 0., fy, cy, 0., 0., 1.])
            .floats(&[1., 0., 0., 0., 1., 0., 0., 0., 1.])
            .floats(&[fx, 0., cx, 0., 0., fy, cy, 0., 0., 0., 1., 0.]);
        self.crop.into_iter().fold(body, Body::count).put([0])
    }

    fn image(&self, body: Body, nanos: i64) -> Body {
        body.header(nanos, self.frame).image(self.size, self.encoding, false, &self.data)
    }

    fn info_message(&self, nanos: i64) -> Message {
        let beside = format!("{}/camera_info", self.topic.rsplit_once('/').unwrap().0);
        self.info(Body::new(true), nanos).on(&beside, CAMERA_INFO, nanos)
    }

    fn messages(&self, nanos: i64) -> Vec<Message> {
        let image = self.image(Body::new(true), nanos).on(self.topic, IMAGE, nanos);
        vec![self.info_message(nanos), image]
    }

    fn compressed(&self, transport: &str, format: &str, data: &[u8], nanos: i64) -> Vec<Message> {
        let body = Body::new(true).header(nanos, self.frame).text(format).data(data);
        let topic = format!("{}/{transport}", self.topic);
        vec![self.info_message(nanos), body.on(&topic, COMPRESSED, nanos)]
    }
}

fn three_frames(messages: impl Fn(i64) -> Vec<Message>) -> Vec<Vec<Message>> {
    (0..3).map(|frame| messages(stamp_ns(frame))).collect()
}

fn chunks_of(streams: [&Stream; 2]) -> Vec<Vec<Message>> {
    three_frames(|nanos| streams.map(|stream| stream.messages(nanos)).concat())
}

fn read_streams(streams: [&Stream; 2]) -> (SourceInfo, Frames) {
    read_bytes(&as_mcap(&chunks_of(streams))).unwrap()
}

fn registered() -> [Stream; 2] {
    [colour("/camera/rgb/image_raw"), depth("/camera/depth_registered/image_raw")]
}

/// Asserts that the frames are those of [`registered`], and then fuzzes the bag.
#[track_caller]
fn assert_plain(chunks: &[Vec<Message>]) {
    let folder = scratch();
    let bytes = write::mcap(chunks, WriteOptions::new().use_chunks(false), &[]).bytes;
    let path = save(folder.path(), "a.mcap", &bytes);
    let (info, frames) = read(&path).unwrap();
    assert_eq!((info.calibration, info.warnings), (Calibration::registered(LENS, 1000.0), vec![]));
    let image = RgbdImage::new(colour_image(), depth_image()).unwrap();
    assert!(frames == [0, 1, 2].map(|frame| (stamp_ns(frame), image.clone())));
    fuzz_file(&path, 300, || read_recording(&path));
}

#[test]
fn a_region_of_interest_and_binning_move_and_scale_the_lens() {
    let cropped = Intrinsics::pinhole(30.0, 31.0, 21.5, 15.5);
    let binned = Intrinsics::pinhole(60.0, 62.0, 31.5, 23.5);
    let both = Intrinsics::pinhole(60.0, 62.0, 41.5, 27.5);
    for (lens, calibrated_size, crop) in [
        (cropped, Size::new(44, 32), [0, 0, 6, 4, 24, 32]),
        (binned, Size::new(64, 48), [2, 2, 0, 0, 0, 0]),
        (both, Size::new(80, 60), [2, 2, 10, 4, 48, 64]),
    ] {
        let streams = registered().map(|own| Stream { lens, calibrated_size, crop, ..own });
        let (info, _) = read_streams(streams.each_ref());
        assert_eq!((info.calibration.colour, info.warnings), (LENS, vec![]), "{crop:?}");
        assert!(info.calibration.depth.is_none());
    }
}

#[test]
fn raw_colour_and_depth_registered_to_the_rectified_image_keep_their_own_lenses() {
    let lens = Intrinsics::pinhole(34.0, 35.0, 15.5, 11.5);
    let distortion = [-0.17, 0.026, 0.0, 0.0, 0.0];
    let raw =
        Stream { lens, distortion: distortion.into(), ..colour("/zed/rgb_raw/image_raw_color") };
    let (info, _) = read_streams([&raw, &depth("/zed/depth/depth_registered")]);
    assert_eq!(info.calibration.colour, lens.with_distortion(distortion));
    assert_eq!(info.calibration.depth.unwrap().intrinsics, LENS);
}

#[test]
fn a_rectified_image_is_not_undistorted_again_whatever_its_suffix() {
    for (topic, is_rectified) in [
        ("/oak/rgb/image_rect_raw", true),
        ("/oak/rgb/image_rect_color", true),
        ("/oak/rgb/image_raw", false),
    ] {
        let bent = Stream { distortion: vec![-0.3, 0.1, 0.0, 0.0, 0.0], ..colour(topic) };
        let (info, _) = read_streams([&bent, &depth("/oak/depth_registered/image_rect")]);
        assert_eq!(info.calibration.colour == LENS, is_rectified, "{topic}");
    }
}

#[test]
fn a_rational_lens_is_exact_out_to_the_edge_of_a_wide_depth_mode() {
    let distortion = [5.0, 3.2, 0.0, 0.0, 0.16, 5.33, 4.85, 0.87];
    let lens = Intrinsics::pinhole(15.75, 15.75, 15.5, 11.5);
    let streams = registered().map(|own| Stream { lens, distortion: distortion.into(), ..own });
    let found = read_streams(streams.each_ref()).0.calibration.colour;
    let [k1, k2, _, _, k3, k4, k5, k6] = distortion;
    for degrees in [10, 30, 50, 60] {
        let x = f64::from(degrees).to_radians().tan();
        let series = |a, b, c| 1.0 + x * x * (a + x * x * (b + x * x * c));
        let column = lens.cx + lens.fx * x * series(k1, k2, k3) / series(k4, k5, k6);
        assert!((found.project([x, 0.0])[0] - column).abs() < 1e-6, "{degrees}");
        assert!((found.unproject([column, lens.cy])[0] - x).abs() < 1e-4, "{degrees}");
    }
}

#[test]
fn the_matrix_of_another_image_size_is_warned_about() {
    let lens = Intrinsics::pinhole(14.0, 14.0, 8.0, 6.0);
    let streams = registered().map(|own| Stream { lens, ..own });
    let warnings = read_streams(streams.each_ref()).0.warnings.concat();
    assert_says(&warnings, &["principal point (8, 6)", "another image size"]);
}

#[test]
fn colour_that_is_stamped_with_the_body_frame_is_turned_to_the_optical_one() {
    let body = Stream { frame: "camera_link", ..colour("/camera/rgb/image_raw") };
    let mut chunks = chunks_of([&body, &depth("/camera/depth/image_raw")]);
    let turn = UnitQuaternion::from_euler_angles(-FRAC_PI_2, 0.0, -FRAC_PI_2);
    let link = Body::new(true).count(1).header(0, "camera_link").text("optical");
    let link = link.transform(&Pose::from_parts([0.0; 3].into(), turn));
    chunks[0].push(link.on("/tf_static", "tf2_msgs/msg/TFMessage", 1));
    let (info, _) = read_bytes(&as_mcap(&chunks)).unwrap();
    assert_says(&info.warnings.concat(), &["quarter turn", "/camera/rgb/image_raw"]);
    let angle = info.calibration.depth.map_or(0.0, |own| own.colour_from_depth().rotation.angle());
    assert!(angle < 1e-6, "{angle}");
}

#[test]
fn sixteen_bit_infrared_that_uses_few_levels_keeps_its_contrast() {
    let levels = Image::from_fn(SIZE, |x, y| (8 * x + 10 * y) as u16);
    let data = bytemuck::cast_slice(levels.pixels()).into();
    let infrared = Stream { encoding: "mono16", data, ..colour("/ir/image_raw") };
    let (_, frames) = read_streams([&infrared, &depth("/depth/image_raw")]);
    assert!(*frames[0].1.colour() == levels.map(|&level| [(level / 2) as u8; 3]));
}

#[test]
fn float_depth_reaches_as_far_as_the_range_in_use() {
    let metres = Image::from_fn(SIZE, |x, y| if y == 0 { -999.0 } else { 20.0 + x as f32 });
    let data = bytemuck::cast_slice(metres.pixels()).into();
    let [colour, depth] = registered();
    let folder = scratch();
    let chunks = chunks_of([&colour, &Stream { encoding: "32FC1", data, ..depth }]);
    let path = save(folder.path(), "far.mcap", &as_mcap(&chunks));
    assert_says(&read(&path).unwrap().0.warnings.concat(), &["depth.max_m"]);

    let far = CalibrationOverride::NONE.with_max_depth_m(Some(60.0));
    let (info, frames) = read_with(&path, &far, &Topics::default()).unwrap();
    let found =
        frames[0].1.depth().map(|&raw| f64::from(raw) / info.calibration.depth_units_per_metre);
    assert_eq!((found[[5, 0]], info.warnings), (0.0, vec![]));
    assert!((found[[31, 1]] - 51.0).abs() < 0.002, "{}", found[[31, 1]]);
}

#[test]
fn the_rgbd_message_gives_both_images_and_their_lenses() {
    let [colour, depth] = registered();
    assert_plain(&three_frames(|nanos| {
        let body = Body::new(true).header(nanos, "optical");
        let body = depth.info(colour.info(body, nanos), nanos);
        let body = depth.image(colour.image(body, nanos), nanos);
        vec![body.on("/camera/rgbd", "realsense2_camera_msgs/msg/RGBD", nanos)]
    }));
}

#[test]
fn the_zstd_image_transport_is_read() {
    let packed = |stream: &Stream, nanos| {
        let Size { width, height } = stream.size;
        let fields = Body::new(false).count(height).count(width).put([0]);
        let fields = fields.count(stream.data.len() / height).text(stream.encoding).bytes;
        let data = [fields, zstd::encode_all(&stream.data[..], 1).unwrap()].concat();
        stream.compressed("zstd", "zstd", &data, nanos)
    };
    assert_plain(&three_frames(|nanos| registered().map(|own| packed(&own, nanos)).concat()));
}

#[test]
fn depth_that_the_jpeg_transport_left_empty_is_refused_with_the_right_transport() {
    let [colour, depth] = registered();
    let chunks = three_frames(|nanos| {
        let empty = depth.compressed("compressed", "16UC1; jpeg compressed mono8", &[], nanos);
        [colour.messages(nanos), empty].concat()
    });
    assert_says(&read_bytes(&as_mcap(&chunks)).unwrap_err(), &["compressedDepth"]);
}

#[test]
fn a_bag_that_is_compressed_as_a_whole_is_read_alone_and_in_its_folder() {
    let bag = as_mcap(&chunks_of(registered().each_ref()));
    let folder = scratch();
    let file = save(folder.path(), "a_0.mcap.zstd", &zstd::encode_all(&bag[..], 1).unwrap());
    let expected = read_bytes(&bag).unwrap().1;
    for path in [&file, folder.path()] {
        assert!(read(path).unwrap().1 == expected);
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    fuzz_file(&file, 200, || read_recording(&file));
}

#[test]
fn an_imu_topic_gives_its_samples_and_its_transform() {
    let colour_from_imu = Pose::new([0.02, -0.01, 0.005].into(), [0.1, 0.2, -0.3].into());
    let mut chunks = chunks_of(registered().each_ref());
    let link = Body::new(true).count(1).header(0, "optical").text("imu");
    chunks[0].push(link.transform(&colour_from_imu).on("/tf_static", "tf2_msgs/msg/TFMessage", 1));
    let stamps = (0..20).map(|reading| stamp_ns(0) + reading * 2_500_000);
    chunks.push(Vec::from_iter(stamps.clone().map(|nanos| {
        let body = Body::new(true).header(nanos, "imu").floats(&[0.0; 13]);
        let body = body.floats(&[0.1, 0.2, 0.3]).floats(&[0.0; 9]);
        body.floats(&[0.0, -9.8, 0.5]).floats(&[0.0; 9]).on("/imu", "sensor_msgs/msg/Imu", nanos)
    })));
    let folder = scratch();
    let path = save(folder.path(), "imu.mcap", &as_mcap(&chunks));
    let mut source = source::open(&path, &Default::default()).unwrap();
    let found = source.info().imu.unwrap().colour_from_imu.unwrap();
    assert!((found.to_matrix() - colour_from_imu.to_matrix()).norm() < 1e-12);
    let early = source.take_imu(Stamp::from_nanos(stamp_ns(1)));
    let samples = [early.clone(), source.take_imu(Stamp::from_nanos(i64::MAX))].concat();
    assert_eq!(early.len(), 14);
    assert!(samples.iter().map(|sample| sample.stamp.nanos).eq(stamps));
    assert_eq!(samples[0].gyro_rad_per_s, Some([0.1, 0.2, 0.3]));
    assert_eq!(samples[0].accel_m_per_s2, Some([0.0, -9.8, 0.5]));
    assert_plain(&chunks);
}

#[test]
fn a_robots_odometry_and_the_frames_that_are_fixed_to_the_camera_are_read() {
    let base_from_optical = Pose::new([0.2, 0.0, 0.5].into(), [-1.2, 1.2, -1.2].into());
    let mut chunks = chunks_of(registered().each_ref());
    let link = Body::new(true).count(1).header(0, "base_link").text("optical");
    chunks[0].push(link.transform(&base_from_optical).on(
        "/tf_static",
        "tf2_msgs/msg/TFMessage",
        1,
    ));
    for frame in 0..3 {
        let (nanos, pose) = (stamp_ns(frame), Pose::translation(0.1 * frame as f64, 0.0, 0.0));
        let link =
            Body::new(true).count(1).header(nanos, "odom").text("base_link").transform(&pose);
        let odometry = |topic, pose: &Pose| {
            let body = Body::new(true).header(nanos, "odom").text("base_link").transform(pose);
            body.floats(&[0.0; 78]).on(topic, "nav_msgs/msg/Odometry", nanos)
        };
        chunks.push(vec![
            link.on("/tf", "tf2_msgs/msg/TFMessage", nanos),
            odometry("/gt", &pose.inverse()),
            odometry("/robot/odom", &pose),
        ]);
    }
    let folder = scratch();
    let path = save(folder.path(), "robot.mcap", &as_mcap(&chunks));
    let mut source = source::open(&path, &Default::default()).unwrap();
    let found = source.info().odometry.unwrap().base_from_colour.unwrap();
    assert!((found.to_matrix() - base_from_optical.to_matrix()).norm() < 1e-12);
    assert_eq!(Vec::from_iter(source.info().mounts.keys()), ["base_link", "optical"]);
    let samples = source.take_odometry(Stamp::from_nanos(stamp_ns(1)));
    let read = Vec::from_iter(
        samples.iter().map(|own| (own.stamp.nanos, own.odometry_from_base.translation.x)),
    );
    assert_eq!(read, [(stamp_ns(0), 0.0), (stamp_ns(1), 0.1)]);
    let refused = crate::common::program::Run::new().replay(&path, "--base-frame odom");
    refused.assert(2, &["no frame `odom` is fixed", "base_link, optical"]);
}
