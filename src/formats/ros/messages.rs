//! The messages that are read and written. Fields have ROS 2's names, and are in wire order.
//!
//! A nested struct adds no bytes on the wire. So where a reader needs only the start of a message,
//! those fields are a struct of their own (`...Prefix`), which decodes without the rest.

use super::schema::{Message, Schema};
use crate::geometry::Pose;
use nalgebra::UnitQuaternion;
use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use std::marker::PhantomData;

const NS_PER_S: i64 = 1_000_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Time {
    /// ROS 2 declares this signed, and ROS 1 unsigned. They agree until 2038.
    pub sec: u32,
    pub nanosec: u32,
}

impl Message for Time {
    const SCHEMA: Schema =
        Schema { name: "builtin_interfaces/Time", fields: "int32 sec\nuint32 nanosec", uses: &[] };
}

impl Time {
    /// Returns `None` outside the range that both versions of ROS can hold.
    pub fn from_nanos(nanos: i64) -> Option<Self> {
        let sec = i32::try_from(nanos / NS_PER_S).ok()?;
        (nanos >= 0).then_some(Self { sec: sec as u32, nanosec: (nanos % NS_PER_S) as u32 })
    }

    pub fn nanos(self) -> i64 {
        i64::from(self.sec) * NS_PER_S + i64::from(self.nanosec)
    }
}

/// The ROS 1 deserializer knows this struct by its name, and skips the `seq` that precedes it there.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Header<'a> {
    pub stamp: Time,
    #[serde(deserialize_with = "frame_id")]
    pub frame_id: &'a str,
}

impl Message for Header<'_> {
    const SCHEMA: Schema = Schema {
        name: "std_msgs/Header",
        fields: "builtin_interfaces/Time stamp\nstring frame_id",
        uses: &[Time::SCHEMA],
    };
}

/// `std_msgs/String`.
#[derive(Deserialize)]
pub struct Text<'a> {
    #[serde(deserialize_with = "text")]
    pub data: &'a str,
}

/// `diagnostic_msgs/KeyValue`.
#[derive(Deserialize)]
pub struct KeyValue<'a> {
    #[serde(deserialize_with = "text")]
    pub key: &'a str,
    #[serde(deserialize_with = "text")]
    pub value: &'a str,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Vector3 {
    pub x: f64,
    pub y: f64,
    pub z: f64,
}

impl Message for Vector3 {
    const SCHEMA: Schema = Schema {
        name: "geometry_msgs/Vector3",
        fields: "float64 x\nfloat64 y\nfloat64 z",
        uses: &[],
    };
}

impl From<Vector3> for [f64; 3] {
    fn from(Vector3 { x, y, z }: Vector3) -> Self {
        [x, y, z]
    }
}

impl From<[f64; 3]> for Vector3 {
    fn from([x, y, z]: [f64; 3]) -> Self {
        Self { x, y, z }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Quaternion {
    pub x: f64,
    pub y: f64,
    pub z: f64,
    pub w: f64,
}

impl Message for Quaternion {
    const SCHEMA: Schema = Schema {
        name: "geometry_msgs/Quaternion",
        fields: "float64 x 0\nfloat64 y 0\nfloat64 z 0\nfloat64 w 1",
        uses: &[],
    };
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Transform {
    pub translation: Vector3,
    pub rotation: Quaternion,
}

impl Message for Transform {
    const SCHEMA: Schema = Schema {
        name: "geometry_msgs/Transform",
        fields: "geometry_msgs/Vector3 translation\ngeometry_msgs/Quaternion rotation",
        uses: &[Vector3::SCHEMA, Quaternion::SCHEMA],
    };
}

impl Transform {
    pub fn from_pose(pose: &Pose) -> Self {
        let translation: [f64; 3] = pose.translation.vector.into();
        let [x, y, z, w] = pose.rotation.coords.into();
        Self { translation: translation.into(), rotation: Quaternion { x, y, z, w } }
    }

    /// Returns `None` if the quaternion is too short to be a rotation, as when it was never set.
    pub fn to_pose(self) -> Option<Pose> {
        let Quaternion { x, y, z, w } = self.rotation;
        let rotation = UnitQuaternion::try_new(nalgebra::Quaternion::new(w, x, y, z), 0.5)?;
        let Vector3 { x, y, z } = self.translation;
        Some(Pose::from_parts([x, y, z].into(), rotation))
    }
}

/// Holds `parent_from_child`, where the parent is the header's frame.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct TransformStamped<'a> {
    #[serde(borrow)]
    pub header: Header<'a>,
    #[serde(deserialize_with = "frame_id")]
    pub child_frame_id: &'a str,
    pub transform: Transform,
}

impl Message for TransformStamped<'_> {
    const SCHEMA: Schema = Schema {
        name: "geometry_msgs/TransformStamped",
        fields: "std_msgs/Header header\nstring child_frame_id\ngeometry_msgs/Transform transform",
        uses: &[Header::SCHEMA, Transform::SCHEMA],
    };
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct TfMessage<'a> {
    #[serde(borrow, deserialize_with = "sequence")]
    pub transforms: Vec<TransformStamped<'a>>,
}

impl Message for TfMessage<'_> {
    const SCHEMA: Schema = Schema {
        name: "tf2_msgs/TFMessage",
        fields: "geometry_msgs/TransformStamped[] transforms",
        uses: &[TransformStamped::SCHEMA],
    };
}

/// The fields of a `nav_msgs/Odometry` up to its pose, which has the form of a transform.
#[derive(Deserialize)]
pub struct OdometryPrefix<'a> {
    #[serde(borrow)]
    pub header: Header<'a>,
    #[serde(deserialize_with = "frame_id")]
    pub child_frame_id: &'a str,
    pub pose: Transform,
}

/// The fields of an [`Image`] before its pixels.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct ImagePrefix<'a> {
    #[serde(borrow)]
    pub header: Header<'a>,
    pub height: u32,
    pub width: u32,
    #[serde(deserialize_with = "text")]
    pub encoding: &'a str,
    pub is_bigendian: u8,
    /// The length of a row in bytes, with its padding.
    pub step: u32,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Image<'a> {
    #[serde(borrow)]
    pub prefix: ImagePrefix<'a>,
    #[serde(with = "serde_bytes")]
    pub data: &'a [u8],
}

impl Message for Image<'_> {
    const SCHEMA: Schema = Schema {
        name: "sensor_msgs/Image",
        fields: "std_msgs/Header header\nuint32 height\nuint32 width\nstring encoding\n\
                 uint8 is_bigendian\nuint32 step\nuint8[] data",
        uses: &[Header::SCHEMA],
    };
}

/// The fields of a [`CompressedImage`] before its data.
#[derive(Deserialize)]
pub struct CompressedImagePrefix<'a> {
    #[serde(borrow)]
    pub header: Header<'a>,
    #[serde(deserialize_with = "text")]
    pub format: &'a str,
}

/// `sensor_msgs/CompressedImage`.
#[derive(Deserialize)]
pub struct CompressedImage<'a> {
    #[serde(borrow)]
    pub prefix: CompressedImagePrefix<'a>,
    #[serde(with = "serde_bytes")]
    pub data: &'a [u8],
}

/// The fields of a [`CameraInfo`] that hold the calibration. Matrices are row-major.
#[derive(Serialize, Deserialize)]
pub struct CameraInfoPrefix<'a> {
    #[serde(borrow)]
    pub header: Header<'a>,
    pub height: u32,
    pub width: u32,
    #[serde(deserialize_with = "text")]
    pub distortion_model: &'a str,
    /// The distortion coefficients.
    #[serde(deserialize_with = "sequence")]
    pub d: Vec<f64>,
    /// The intrinsic matrix of the raw image.
    pub k: [f64; 9],
    /// The rectifying rotation.
    pub r: [f64; 9],
    /// The 3x4 projection matrix of the rectified image.
    pub p: [f64; 12],
}

#[derive(Serialize, Deserialize)]
pub struct CameraInfo<'a> {
    #[serde(borrow)]
    pub prefix: CameraInfoPrefix<'a>,
    pub binning_x: u32,
    pub binning_y: u32,
    pub roi: RegionOfInterest,
}

impl Message for CameraInfo<'_> {
    const SCHEMA: Schema = Schema {
        name: "sensor_msgs/CameraInfo",
        fields: "std_msgs/Header header\nuint32 height\nuint32 width\nstring distortion_model\n\
                 float64[] d\nfloat64[9] k\nfloat64[9] r\nfloat64[12] p\n\
                 uint32 binning_x\nuint32 binning_y\nsensor_msgs/RegionOfInterest roi",
        uses: &[Header::SCHEMA, RegionOfInterest::SCHEMA],
    };
}

/// The default stands for the whole image.
#[derive(Default, Serialize, Deserialize)]
pub struct RegionOfInterest {
    pub x_offset: u32,
    pub y_offset: u32,
    pub height: u32,
    pub width: u32,
    pub do_rectify: bool,
}

impl Message for RegionOfInterest {
    const SCHEMA: Schema = Schema {
        name: "sensor_msgs/RegionOfInterest",
        fields: "uint32 x_offset\nuint32 y_offset\nuint32 height\nuint32 width\nbool do_rectify",
        uses: &[],
    };
}

/// A covariance that begins with -1 marks a quantity that was not measured.
#[derive(Serialize, Deserialize)]
pub struct Imu<'a> {
    #[serde(borrow)]
    pub header: Header<'a>,
    pub orientation: Quaternion,
    pub orientation_covariance: [f64; 9],
    pub angular_velocity: Vector3,
    pub angular_velocity_covariance: [f64; 9],
    pub linear_acceleration: Vector3,
    pub linear_acceleration_covariance: [f64; 9],
}

impl Message for Imu<'_> {
    const SCHEMA: Schema = Schema {
        name: "sensor_msgs/Imu",
        fields: "std_msgs/Header header\n\
                 geometry_msgs/Quaternion orientation\nfloat64[9] orientation_covariance\n\
                 geometry_msgs/Vector3 angular_velocity\nfloat64[9] angular_velocity_covariance\n\
                 geometry_msgs/Vector3 linear_acceleration\n\
                 float64[9] linear_acceleration_covariance",
        uses: &[Header::SCHEMA, Vector3::SCHEMA, Quaternion::SCHEMA],
    };
}

/// `realsense2_camera_msgs/RGBD`, which is also how `rtabmap_msgs/RGBDImage` begins.
#[derive(Deserialize)]
pub struct Rgbd<'a> {
    #[serde(borrow)]
    pub _header: Header<'a>,
    pub rgb_camera_info: CameraInfo<'a>,
    pub depth_camera_info: CameraInfo<'a>,
    pub rgb: Image<'a>,
    pub depth: Image<'a>,
}

/// `realsense2_camera_msgs/Extrinsics`. In ROS 1 a [`Header`] precedes it.
#[derive(Deserialize)]
pub struct Extrinsics {
    /// A column-major rotation matrix.
    pub rotation: [f64; 9],
    pub translation: [f64; 3],
}

/// Reads a string, without any NULs that its writer counted as part of it.
fn text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<&'de str, D::Error> {
    Ok(<&str>::deserialize(deserializer)?.trim_end_matches('\0'))
}

/// Reads the name of a tf frame, without the leading slash that older drivers write.
fn frame_id<'de, D: Deserializer<'de>>(deserializer: D) -> Result<&'de str, D::Error> {
    Ok(text(deserializer)?.trim_start_matches('/'))
}

/// Reads a variable-length array. Unlike `Vec`'s own, it reserves nothing for the stated length.
fn sequence<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    struct Collector<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for Collector<T> {
        type Value = Vec<T>;

        fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            formatter.write_str("an array")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<Vec<T>, A::Error> {
            std::iter::from_fn(|| elements.next_element().transpose()).collect()
        }
    }

    deserializer.deserialize_seq(Collector(PhantomData))
}
