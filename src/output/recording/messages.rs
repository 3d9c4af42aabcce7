//! The standard ROS 2 messages that a recording needs, as little-endian CDR.

use crate::geometry::{Intrinsics, LensModel, Pose, Size};

/// A message type and its fields.
type Definition = (&'static str, &'static str);

const TIME: Definition = ("builtin_interfaces/Time", "int32 sec\nuint32 nanosec");
const HEADER: Definition = ("std_msgs/Header", "builtin_interfaces/Time stamp\nstring frame_id");
const VECTOR: Definition = ("geometry_msgs/Vector3", "float64 x\nfloat64 y\nfloat64 z");
const QUATERNION: Definition =
    ("geometry_msgs/Quaternion", "float64 x 0\nfloat64 y 0\nfloat64 z 0\nfloat64 w 1");

/// A message type, then every type that it uses.
#[derive(Clone, Copy)]
pub(super) struct Schema(&'static [Definition]);

pub(super) const IMAGE: Schema = Schema(&[
    (
        "sensor_msgs/msg/Image",
        "std_msgs/Header header\nuint32 height\nuint32 width\nstring encoding\n\
         uint8 is_bigendian\nuint32 step\nuint8[] data",
    ),
    HEADER,
    TIME,
]);

pub(super) const CAMERA_INFO: Schema = Schema(&[
    (
        "sensor_msgs/msg/CameraInfo",
        "std_msgs/Header header\nuint32 height\nuint32 width\nstring distortion_model\n\
         float64[] d\nfloat64[9] k\nfloat64[9] r\nfloat64[12] p\n\
         uint32 binning_x\nuint32 binning_y\nsensor_msgs/RegionOfInterest roi",
    ),
    (
        "sensor_msgs/RegionOfInterest",
        "uint32 x_offset\nuint32 y_offset\nuint32 height\nuint32 width\nbool do_rectify",
    ),
    HEADER,
    TIME,
]);

pub(super) const IMU: Schema = Schema(&[
    (
        "sensor_msgs/msg/Imu",
        "std_msgs/Header header\n\
         geometry_msgs/Quaternion orientation\nfloat64[9] orientation_covariance\n\
         geometry_msgs/Vector3 angular_velocity\nfloat64[9] angular_velocity_covariance\n\
         geometry_msgs/Vector3 linear_acceleration\nfloat64[9] linear_acceleration_covariance",
    ),
    QUATERNION,
    VECTOR,
    HEADER,
    TIME,
]);

pub(super) const TRANSFORMS: Schema = Schema(&[
    ("tf2_msgs/msg/TFMessage", "geometry_msgs/TransformStamped[] transforms"),
    (
        "geometry_msgs/TransformStamped",
        "std_msgs/Header header\nstring child_frame_id\ngeometry_msgs/Transform transform",
    ),
    (
        "geometry_msgs/Transform",
        "geometry_msgs/Vector3 translation\ngeometry_msgs/Quaternion rotation",
    ),
    QUATERNION,
    VECTOR,
    HEADER,
    TIME,
]);

impl Schema {
    pub fn name(self) -> &'static str {
        self.0[0].0
    }

    /// In MCAP's `ros2msg` encoding.
    pub fn text(self) -> String {
        let rule = "=".repeat(80);
        let used =
            self.0[1..].iter().map(|(name, fields)| format!("{rule}\nMSG: {name}\n{fields}\n"));
        format!("{}\n{}", self.0[0].1, used.collect::<String>())
    }
}

#[derive(Clone, Copy)]
pub(super) struct Header<'a> {
    /// Under 2^31 seconds.
    pub nanos: u64,
    pub frame: &'a str,
}

struct Cdr(Vec<u8>);

impl Cdr {
    const PREFIX: [u8; 4] = [0, 1, 0, 0];

    fn new() -> Self {
        Self(Self::PREFIX.to_vec())
    }

    /// A primitive, aligned to its size as counted from after the prefix.
    fn put<const N: usize>(mut self, bytes: [u8; N]) -> Self {
        let prefix = Self::PREFIX.len();
        self.0.resize((self.0.len() - prefix).next_multiple_of(N) + prefix, 0);
        self.0.extend(bytes);
        self
    }

    fn count(self, value: usize) -> Self {
        self.put((value as u32).to_le_bytes())
    }

    fn floats(self, values: &[f64]) -> Self {
        values.iter().fold(self, |cdr, value| cdr.put(value.to_le_bytes()))
    }

    fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    fn string(self, text: &str) -> Self {
        self.count(text.len() + 1).bytes(text.as_bytes()).put([0])
    }

    fn header(self, Header { nanos, frame }: Header<'_>) -> Self {
        let [seconds, rest] = [nanos / 1_000_000_000, nanos % 1_000_000_000].map(|v| v as usize);
        self.count(seconds).count(rest).string(frame)
    }
}

/// `pixels` are in this machine's byte order, without padding.
pub(super) fn image(header: Header<'_>, size: Size, encoding: &str, pixels: &[u8]) -> Vec<u8> {
    let cdr = Cdr::new().header(header).count(size.height).count(size.width).string(encoding);
    let cdr = cdr.put([cfg!(target_endian = "big").into()]);
    cdr.count(pixels.len() / size.height.max(1)).count(pixels.len()).bytes(pixels).0
}

/// `baseline_m` is the camera's distance from the left one of a stereo pair.
pub(super) fn camera_info(
    header: Header<'_>,
    size: Size,
    lens: &Intrinsics,
    baseline_m: f64,
) -> Vec<u8> {
    let Intrinsics { fx, fy, cx, cy, distortion, .. } = *lens;
    // ROS has one name for the three Brown-Conrady models, and none for F-theta.
    let (model, distortion) = match lens.model {
        LensModel::KannalaBrandt4 => ("equidistant", &distortion[..4]),
        LensModel::FTheta => ("ftheta", &distortion[..]),
        _ => ("plumb_bob", &distortion[..]),
    };
    let cdr = Cdr::new().header(header).count(size.height).count(size.width).string(model);
    let cdr = (cdr.count(distortion.len()).floats(distortion))
        .floats(&[fx, 0.0, cx, 0.0, fy, cy, 0.0, 0.0, 1.0])
        .floats(&[1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0])
        .floats(&[fx, 0.0, cx, 0.0 - fx * baseline_m, 0.0, fy, cy, 0.0, 0.0, 0.0, 1.0, 0.0]);
    // No binning and no region of interest.
    (0..6).fold(cdr, |cdr, _| cdr.count(0)).put([0]).0
}

pub(super) fn imu(
    header: Header<'_>,
    rad_per_s: Option<[f64; 3]>,
    m_per_s2: Option<[f64; 3]>,
) -> Vec<u8> {
    // A covariance that begins with -1 marks a value that was not measured.
    let covariance =
        |cdr: Cdr, measured| cdr.floats(&[if measured { 0.0 } else { -1.0 }]).floats(&[0.0; 8]);
    let cdr = covariance(Cdr::new().header(header).floats(&[0.0, 0.0, 0.0, 1.0]), false);
    let with = |cdr: Cdr, value: Option<[f64; 3]>| {
        covariance(cdr.floats(&value.unwrap_or_default()), value.is_some())
    };
    with(with(cdr, rad_per_s), m_per_s2).0
}

/// Each link is a parent, a child and `parent_from_child`.
pub(super) fn transforms(nanos: u64, links: &[(&str, &str, Pose)]) -> Vec<u8> {
    let link = |cdr: Cdr, &(frame, child, pose): &(&str, &str, Pose)| {
        let cdr = cdr.header(Header { nanos, frame }).string(child);
        cdr.floats(pose.translation.vector.as_slice()).floats(pose.rotation.coords.as_slice())
    };
    links.iter().fold(Cdr::new().count(links.len()), link).0
}
