//! Writes an MCAP file with the topics and tf frames of `realsense2_camera`.

use super::RecordingError;
use super::disk::{self, BatchWriter, Disk, RecordBuffer};
use super::messages;
use crate::formats::ros::messages::{Header, Image, Imu, TfMessage, Time};
use crate::formats::ros::{Message, Schema, to_cdr};
use crate::geometry::{Calibration, ImuCalibration, Intrinsics, Pose, Size};
use crate::source::{Raw, RawCalibration, SourceInfo};
use mcap::records::MessageHeader;
use mcap::write::NoSeek;
use nalgebra::{Quaternion, UnitQuaternion};
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

const NAMESPACE: &str = "/camera/camera";
const COLOUR_FRAME: &str = "camera_color_optical_frame";
const DEPTH_FRAME: &str = "camera_depth_optical_frame";
const IMU_FRAME: &str = "camera_imu_optical_frame";
const INFRARED_FRAMES: [&str; 2] = ["camera_infra1_optical_frame", "camera_infra2_optical_frame"];

/// A chunk holds about one frame, so a damaged byte loses only that, and a seek decompresses no more.
const CHUNK_BYTES: u64 = 1 << 20;

/// The transforms are repeated, so that no one chunk holds the only copy of the extrinsics.
const TF_PERIOD_NS: i64 = 1_000_000_000;

/// REP 118 has 16-bit depth in millimetres, and float depth in metres.
const ROS_UNITS_PER_METRE: f64 = 1000.0;

/// Zstandard's fastest ordinary level.
const COMPRESSION_LEVEL: u32 = 1;

/// A reliable, transient-local QoS profile, so that a subscriber that joins late gets the message.
const LATCHED_QOS: &str = "- history: 1\n  depth: 1\n  reliability: 1\n  durability: 1\n  \
    deadline: {sec: 0, nsec: 0}\n  lifespan: {sec: 0, nsec: 0}\n  liveliness: 1\n  \
    liveliness_lease_duration: {sec: 0, nsec: 0}\n  avoid_ros_namespace_conventions: false";

/// Writes raw streams as standard ROS 2 messages. It waits for the disk, and so drops nothing.
///
/// Depth is `16UC1` if it is in millimetres, and otherwise `32FC1` in metres, which loses nothing.
/// The IMU's transform is the source's. Close the file with [`Self::finish`]: dropping the writer
/// loses what has not been flushed.
pub struct McapWriter {
    path: PathBuf,
    encoder: mcap::Writer<NoSeek<RecordBuffer>>,
    /// What `encoder` has produced, and `disk` has not yet been given.
    pending: RecordBuffer,
    disk: BatchWriter,
    /// The channel id and the last sequence number of each topic.
    channels: HashMap<String, (u16, u32)>,
    calibration: Calibration,
    infrared: Option<RawCalibration>,
    imu: Option<ImuCalibration>,
    depth_metadata: BTreeMap<String, String>,
    /// When the transforms were last written.
    last_tf: Option<Time>,
}

/// One image, and the camera that took it.
struct CameraImage<'a> {
    /// The last two parts of the topic's name.
    topic: [&'a str; 2],
    frame_id: &'a str,
    lens: Option<Intrinsics>,
    baseline_m: f64,
    encoding: &'a str,
    size: Size,
    pixels: &'a [u8],
}

impl McapWriter {
    /// Creates a file for the streams of `source`. An existing file is an error, unless `force` is set.
    pub fn create(
        path: impl AsRef<Path>,
        force: bool,
        source: &SourceInfo,
        infrared: Option<RawCalibration>,
    ) -> Result<Self, RecordingError> {
        Self::with_disk(disk::create(path.as_ref(), force)?, path.as_ref(), source, infrared)
    }

    pub(super) fn with_disk(
        disk: Box<dyn Disk>,
        path: &Path,
        source: &SourceInfo,
        infrared: Option<RawCalibration>,
    ) -> Result<Self, RecordingError> {
        let pending = RecordBuffer::default();
        let encoder = mcap::WriteOptions::new()
            .profile("ros2")
            .library(concat!("bundleflow ", env!("CARGO_PKG_VERSION")))
            .chunk_size(Some(CHUNK_BYTES))
            .compression_level(COMPRESSION_LEVEL)
            .compression_threads(0)
            .disable_seeking(true)
            .create(NoSeek::new(pending.clone()))
            .map_err(|cause| failure(path, cause))?;
        let calibration = source.calibration;
        let mut depth_metadata =
            BTreeMap::from_iter(source.camera.clone().map(|name| ("camera".into(), name)));
        let mut units = calibration.depth_units_per_metre;
        if units != ROS_UNITS_PER_METRE {
            depth_metadata.insert("depth_steps_per_metre".into(), units.to_string());
            units = 1.0;
        }
        depth_metadata.insert("depth_units_per_metre".into(), units.to_string());
        let mut file = Self {
            path: path.into(),
            encoder,
            pending,
            disk: BatchWriter::new(disk),
            channels: HashMap::new(),
            calibration,
            infrared,
            imu: source.imu,
            depth_metadata,
            last_tf: None,
        };
        file.flush()?;
        Ok(file)
    }

    /// Appends a measurement. An image is preceded by its `camera_info`.
    pub fn write(&mut self, raw: &Raw) -> Result<(), RecordingError> {
        let stamp =
            Time::from_nanos(raw.stamp().nanos).ok_or(RecordingError::Stamp(raw.stamp()))?;
        if self.last_tf.is_none_or(|last| stamp.nanos() >= last.nanos() + TF_PERIOD_NS) {
            self.publish_tf(stamp)?;
        }
        let colour = |size, pixels| CameraImage {
            topic: ["color", "image_raw"],
            frame_id: COLOUR_FRAME,
            lens: Some(self.calibration.colour),
            baseline_m: 0.0,
            encoding: "rgb8",
            size,
            pixels,
        };
        let metres: Vec<f32>;
        let image = match raw {
            Raw::Colour { image, .. } => colour(image.size(), image.pixels().as_flattened()),
            Raw::Depth { image, .. } => {
                let units = self.calibration.depth_units_per_metre;
                let (encoding, pixels) = if units == ROS_UNITS_PER_METRE {
                    ("16UC1", bytemuck::cast_slice(image.pixels()))
                } else {
                    metres = image.pixels().iter().map(|&raw| in_metres(raw, units)).collect();
                    ("32FC1", bytemuck::cast_slice(&metres))
                };
                let registered = CameraImage {
                    topic: ["aligned_depth_to_color", "image_raw"],
                    encoding,
                    ..colour(image.size(), pixels)
                };
                match self.calibration.depth {
                    None => registered,
                    Some(depth) => CameraImage {
                        topic: [
                            "depth",
                            if depth.intrinsics.is_pinhole() {
                                "image_rect_raw"
                            } else {
                                "image_raw"
                            },
                        ],
                        frame_id: DEPTH_FRAME,
                        lens: Some(depth.intrinsics),
                        ..registered
                    },
                }
            }
            Raw::Infrared { index, image, .. } => {
                let side = usize::from(*index == 2);
                CameraImage {
                    topic: [["infra1", "infra2"][side], "image_rect_raw"],
                    frame_id: INFRARED_FRAMES[side],
                    lens: self.infrared.map(|pair| pair.intrinsics),
                    baseline_m: self.infrared.map_or(0.0, |pair| pair.baseline_m * side as f64),
                    encoding: "mono8",
                    size: image.size(),
                    pixels: image.pixels(),
                }
            }
            Raw::Gyro { rad_per_s, .. } => {
                return self.publish_imu("gyro", stamp, Some(*rad_per_s), None);
            }
            Raw::Accel { m_per_s2, .. } => {
                return self.publish_imu("accel", stamp, None, Some(*m_per_s2));
            }
        };
        self.publish_image(stamp, &image)
    }

    /// Hands everything written so far to the operating system, so that it outlives this process.
    pub fn flush(&mut self) -> Result<(), RecordingError> {
        self.encoder.flush().map_err(|cause| failure(&self.path, cause))?;
        self.write_pending()
    }

    /// The length of the file so far.
    pub fn bytes(&self) -> u64 {
        self.disk.bytes()
    }

    /// Writes the index, and returns the length of the file.
    pub fn finish(mut self) -> Result<u64, RecordingError> {
        self.flush()?;
        // Without this, a recording of under a second would have only one copy of the transforms.
        if let Some(stamp) = self.last_tf {
            self.publish_tf(stamp)?;
            self.flush()?;
        }
        self.encoder.finish().map_err(|cause| failure(&self.path, cause))?;
        self.write_pending().map(|()| self.bytes())
    }

    fn write_pending(&mut self) -> Result<(), RecordingError> {
        let written = self.disk.append(&self.pending.take());
        written.map_err(|cause| RecordingError::write(&self.path, cause))
    }

    fn publish_image(
        &mut self,
        stamp: Time,
        image: &CameraImage<'_>,
    ) -> Result<(), RecordingError> {
        let header = Header { stamp, frame_id: image.frame_id };
        let [stream, name] = image.topic;
        // The intrinsics go first, so that a file that is cut anywhere has them for every image.
        if let Some(lens) = &image.lens {
            let message = messages::camera_info(header, image.size, lens, image.baseline_m);
            self.publish(&format!("{NAMESPACE}/{stream}/camera_info"), stamp, &message)?;
        }
        let message = messages::image(header, image.size, image.encoding, image.pixels);
        self.publish(&format!("{NAMESPACE}/{stream}/{name}"), stamp, &message)
    }

    fn publish_imu(
        &mut self,
        stream: &str,
        stamp: Time,
        rad_per_s: Option<[f64; 3]>,
        m_per_s2: Option<[f64; 3]>,
    ) -> Result<(), RecordingError> {
        let message = messages::imu(Header { stamp, frame_id: IMU_FRAME }, rad_per_s, m_per_s2);
        self.publish(&format!("{NAMESPACE}/{stream}/sample"), stamp, &message)
    }

    fn publish_tf(&mut self, stamp: Time) -> Result<(), RecordingError> {
        self.last_tf = Some(stamp);
        self.publish("/tf_static", stamp, &messages::transforms(stamp, &self.tf_links()))
    }

    /// Each link is a parent frame, a child frame and `parent_from_child`.
    fn tf_links(&self) -> Vec<(&'static str, &'static str, Pose)> {
        let body_from_optical =
            UnitQuaternion::new_unchecked(Quaternion::new(0.5, -0.5, 0.5, -0.5));
        let colour_from_depth =
            self.calibration.depth.map_or(Pose::identity(), |depth| depth.colour_from_depth());
        let mut links = vec![
            ("camera_link", DEPTH_FRAME, Pose::from_parts([0.0; 3].into(), body_from_optical)),
            (DEPTH_FRAME, COLOUR_FRAME, colour_from_depth.inverse()),
        ];
        if let Some(colour_from_imu) = self.imu.and_then(|imu| imu.colour_from_imu) {
            links.push((DEPTH_FRAME, IMU_FRAME, colour_from_depth.inv_mul(&colour_from_imu)));
        }
        if let Some(pair) = self.infrared {
            links.push((DEPTH_FRAME, INFRARED_FRAMES[0], Pose::identity()));
            let left_from_right = Pose::translation(pair.baseline_m, 0.0, 0.0);
            links.push((DEPTH_FRAME, INFRARED_FRAMES[1], left_from_right));
        }
        links
    }

    fn publish<M: Message>(
        &mut self,
        topic: &str,
        stamp: Time,
        message: &M,
    ) -> Result<(), RecordingError> {
        let (channel_id, sequence) = match self.channels.get(topic) {
            Some(&(id, last)) => (id, last.wrapping_add(1)),
            None => (self.add_channel(topic, &M::SCHEMA).map_err(|e| failure(&self.path, e))?, 0),
        };
        self.channels.insert(topic.into(), (channel_id, sequence));
        let nanos = stamp.nanos() as u64;
        let header = MessageHeader { channel_id, sequence, log_time: nanos, publish_time: nanos };
        let encoded = self.encoder.write_to_known_channel(&header, &to_cdr(message));
        encoded.map_err(|cause| failure(&self.path, cause))?;
        self.write_pending()
    }

    fn add_channel(&mut self, topic: &str, schema: &Schema) -> mcap::McapResult<u16> {
        let is_depth = topic.contains("depth") && schema.name == Image::SCHEMA.name;
        let mut metadata = if is_depth { self.depth_metadata.clone() } else { BTreeMap::new() };
        if schema.name == Imu::SCHEMA.name {
            metadata.insert("time_base".into(), "that of the images".into());
            let noise = self.imu.iter().flat_map(|imu| &imu.noise).flat_map(|noise| noise.named());
            metadata.extend(noise.map(|(key, value)| (key.into(), value.to_string())));
        }
        let qos = if schema.name == TfMessage::SCHEMA.name { LATCHED_QOS } else { "" };
        metadata.insert("offered_qos_profiles".into(), qos.into());
        let schema_id =
            self.encoder.add_schema(&schema.ros2_name(), "ros2msg", schema.ros2msg().as_bytes())?;
        self.encoder.add_channel(schema_id, topic, "cdr", &metadata)
    }
}

/// REP 118 marks a missing float with NaN.
fn in_metres(raw: u16, units_per_metre: f64) -> f32 {
    if raw == 0 || raw == u16::MAX { f32::NAN } else { (f64::from(raw) / units_per_metre) as f32 }
}

fn failure(path: &Path, cause: mcap::McapError) -> RecordingError {
    RecordingError::write(path, std::io::Error::other(cause))
}
