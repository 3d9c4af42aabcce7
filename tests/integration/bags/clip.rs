//! Frames with a calibration, and the messages in which each recorder would store them.

use super::write::{Body, Message};
use bundleflow::geometry::{Calibration, DepthCamera, Intrinsics, Pose, Size, Stamp};
use bundleflow::image::{Image, RgbdImage};

pub const IMAGE: &str = "sensor_msgs/msg/Image";
pub const CAMERA_INFO: &str = "sensor_msgs/msg/CameraInfo";
pub const SIZE: Size = Size::new(32, 24);
pub const LENS: Intrinsics = Intrinsics::pinhole(30.0, 31.0, 15.5, 11.5);
pub const COLOUR: &str = "/camera/color/image_raw";
pub const DEPTH: &str = "/camera/depth/image_rect_raw";

pub fn stamp_ns(frame: usize) -> i64 {
    100_000_000_000 + frame as i64 * 33_333_000
}

#[derive(Clone)]
pub struct Clip {
    pub calibration: Calibration,
    pub frames: Vec<(i64, RgbdImage)>,
}

impl Clip {
    /// Tiny frames, no two alike, whose depth has a camera, a size and a time of its own.
    pub fn patterned(frames: usize) -> Self {
        let depth_size = Size::new(20, 16);
        let frame = |i: usize| {
            let colour =
                Image::from_fn(SIZE, |x, y| [x * 7 + i, y * 9, x * y + i].map(|v| v as u8));
            let depth = Image::from_fn(depth_size, |x, y| (500 + 31 * x + 7 * y * y + i) as u16);
            (stamp_ns(i), RgbdImage::unregistered(colour, depth).with_depth_delay_s(0.002))
        };
        let extrinsics = Pose::new([0.015, 0.002, -0.001].into(), [0.01, -0.02, 0.005].into());
        let camera = DepthCamera::new(Intrinsics::pinhole(14.0, 14.5, 9.5, 7.5), &extrinsics);
        let mut calibration = Calibration::registered(LENS, 1000.0);
        calibration.depth = Some(camera.with_size(depth_size));
        Self { calibration, frames: (0..frames).map(frame).collect() }
    }

    /// The size, lens and `stream_from_depth` of the colour camera, then of the depth camera.
    fn cameras(&self) -> [(Size, Intrinsics, Pose); 2] {
        let image = &self.frames[0].1;
        let depth = self.calibration.depth;
        let extrinsics = depth.map_or(Pose::identity(), |depth| depth.colour_from_depth());
        let lens = depth.map_or(self.calibration.colour, |depth| depth.intrinsics);
        [
            (image.size(), self.calibration.colour, extrinsics),
            (image.depth().size(), lens, Pose::identity()),
        ]
    }

    /// The calibration, then a chunk for each frame.
    fn chunks(
        &self,
        calibration: Vec<Message>,
        image: impl Fn(usize, i64, Size, &[u8]) -> Vec<Message>,
    ) -> Vec<Vec<Message>> {
        let frames = self.frames.iter().map(|(nanos, frame)| {
            let depth = bytemuck::cast_slice(frame.depth().pixels());
            let depth = image(
                1,
                frame.depth_stamp(Stamp::from_nanos(*nanos)).nanos,
                frame.depth().size(),
                depth,
            );
            [depth, image(0, *nanos, frame.size(), frame.colour().pixels().as_flattened())].concat()
        });
        [calibration].into_iter().chain(frames).collect()
    }

    /// The messages of a ROS driver, with both cameras as children of a rotated base frame.
    pub fn ros(&self, cdr: bool) -> Vec<Vec<Message>> {
        let base_from_depth = Pose::new([0.1, 0.2, 0.3].into(), [-1.2, 1.2, -1.2].into());
        let mut tf = Body::new(cdr).count(2);
        let mut calibration = Vec::new();
        for (name, (size, lens, extrinsics)) in ["color", "depth"].into_iter().zip(self.cameras()) {
            tf = tf
                .header(0, "base")
                .text(name)
                .transform(&(base_from_depth * extrinsics.inverse()));
            let info = Body::new(cdr).header(0, name).lens(size, &lens, "plumb_bob", &[0.0; 5]);
            calibration.push(info.on(&format!("/camera/{name}/camera_info"), CAMERA_INFO, 1));
        }
        calibration.push(tf.on("/tf_static", "tf2_msgs/msg/TFMessage", 1));
        self.chunks(calibration, |i, nanos, size, data| {
            let body = Body::new(cdr).header(nanos, ["color", "depth"][i]);
            let body = body.image(size, ["rgb8", "16UC1"][i], false, data);
            vec![body.on([COLOUR, DEPTH][i], IMAGE, nanos)]
        })
    }

    /// The messages that the RealSense SDK writes to a `.db3`, or else to a `.bag`.
    pub fn sdk(&self, db3: bool) -> Vec<Vec<Message>> {
        const STREAMS: [&str; 2] = ["/device_0/sensor_1/Color_0", "/device_0/sensor_0/Depth_0"];
        let unit_m = 1.0 / self.calibration.depth_units_per_metre;
        let string = |topic: String, text: String, log_ns| {
            Body::new(true).text(&text).on(&topic, "std_msgs/msg/String", log_ns)
        };
        let list = |values: &[f64]| values.iter().map(f64::to_string).collect::<Vec<_>>().join(",");
        let mut calibration = vec![if db3 {
            string("/device_0/info".into(), "Name=Intel RealSense D435;Serial Number=1".into(), 0)
        } else {
            let name = Body::new(false).text("Name").text("Intel RealSense D435");
            name.on("/device_0/info", "diagnostic_msgs/KeyValue", 1)
        }];
        for (stream, (size, lens, extrinsics)) in STREAMS.into_iter().zip(self.cameras()) {
            let Size { width, height } = size;
            let Intrinsics { fx, fy, cx, cy, .. } = lens;
            calibration.extend(if db3 {
                let lens = format!(
                    "width={width};height={height};fx={fx};ppx={cx};fy={fy};ppy={cy};\
                     model=Inverse Brown Conrady;coeffs={}",
                    list(&lens.distortion)
                );
                let rotation = list(extrinsics.rotation.to_rotation_matrix().matrix().as_slice());
                let translation = list(extrinsics.translation.vector.as_slice());
                let extrinsics = format!("rotation={rotation};translation={translation}");
                [
                    string(format!("{stream}/camera_info"), lens, 0),
                    string(format!("{stream}/tf/ref_0"), extrinsics, 0),
                ]
            } else {
                let info = Body::new(false).header(0, "");
                let info = info.lens(size, &lens, "Inverse Brown Conrady", &lens.distortion);
                let extrinsics = Body::new(false).transform(&extrinsics);
                [
                    info.on(&format!("{stream}/info/camera_info"), "sensor_msgs/CameraInfo", 1),
                    extrinsics.on(&format!("{stream}/tf/0"), "geometry_msgs/Transform", 1),
                ]
            });
        }
        self.chunks(calibration, |i, nanos, size, data| {
            // Colour arrives two frames late, so pairing by arrival would go wrong.
            let log_ns = nanos + [70_000_000, 0][i];
            let body = Body::new(db3).header(if db3 { log_ns } else { nanos }, "1");
            let body = body.image(size, ["rgb8", "mono16"][i], false, data);
            let topic = format!("{}/image/data", STREAMS[i]);
            if !db3 {
                return vec![
                    body.put([0.0, unit_m as f32][i].to_le_bytes()).on(&topic, IMAGE, log_ns),
                ];
            }
            let data = zstd::encode_all(&body.bytes[..], 1).unwrap();
            let facts = format!("timestamp={:.6};depth_units={unit_m:.6};", nanos as f64 / 1e6);
            let facts = string(format!("{}/image/metadata", STREAMS[i]), facts, log_ns);
            vec![Message { topic, kind: IMAGE, log_ns, data }, facts]
        })
    }
}
