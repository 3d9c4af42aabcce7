//! An MCAP file with the topics and frames of `realsense2_camera`.

use super::RecordingError;
use super::messages::{self, Header, Schema};
use super::sink::{self, Batch, Disk, Sink};
use crate::geometry::{Calibration, Intrinsics, Pose, Size};
use crate::source::{Raw, RawCalibration, SourceInfo};
use mcap::records::MessageHeader;
use mcap::write::NoSeek;
use nalgebra::{Quaternion, UnitQuaternion};
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

const PREFIX: &str = "/camera/camera";
const COLOUR_FRAME: &str = "camera_color_optical_frame";
const DEPTH_FRAME: &str = "camera_depth_optical_frame";
const IMU_FRAME: &str = "camera_imu_optical_frame";
const INFRARED_FRAMES: [&str; 2] = ["camera_infra1_optical_frame", "camera_infra2_optical_frame"];

/// About one frame, which is then all that a damaged byte costs or a seek unpacks.
const CHUNK_BYTES: u64 = 1 << 20;

/// The transforms are repeated, so that no one chunk holds the only copy of the extrinsics.
const LINKS_EVERY_NS: u64 = 1_000_000_000;

/// Zstandard's fastest ordinary level.
const COMPRESSION_LEVEL: u32 = 1;

/// Reliable and transient-local, so that a listener who joins a replay late still gets the message.
const LATCHED: &str = "- history: 1\n  depth: 1\n  reliability: 1\n  durability: 1\n  \
    deadline: {sec: 0, nsec: 0}\n  lifespan: {sec: 0, nsec: 0}\n  liveliness: 1\n  \
    liveliness_lease_duration: {sec: 0, nsec: 0}\n  avoid_ros_namespace_conventions: false";

/// Writes raw streams as standard ROS 2 messages, losing nothing and waiting for the disk.
///
/// Depth keeps its own unit, which is `depth_units_per_metre` in its channel's metadata. End it
/// with [`Self::finish`]: dropping it loses what has not been flushed.
pub struct McapWriter {
    path: PathBuf,
    writer: mcap::Writer<NoSeek<Batch>>,
    batch: Batch,
    sink: Sink,
    /// The id and the count of messages of each topic.
    channels: HashMap<String, (u16, u32)>,
    calibration: Calibration,
    infrared: Option<RawCalibration>,
    depth_metadata: BTreeMap<String, String>,
    /// When the transforms were last written.
    linked_ns: Option<u64>,
}

/// One image, and the camera that took it.
struct View<'a> {
    /// The topic's last two parts.
    topic: [&'a str; 2],
    frame: &'a str,
    lens: Option<Intrinsics>,
    baseline_m: f64,
    encoding: &'a str,
    size: Size,
    pixels: &'a [u8],
}

impl McapWriter {
    /// Starts a file for the streams of `source`. One that exists is an error, unless `force` is set.
    pub fn create(
        path: impl AsRef<Path>,
        force: bool,
        source: &SourceInfo,
        infrared: Option<RawCalibration>,
    ) -> Result<Self, RecordingError> {
        Self::on(sink::create(path.as_ref(), force)?, path.as_ref(), source, infrared)
    }

    pub(super) fn on(
        disk: Box<dyn Disk>,
        path: &Path,
        source: &SourceInfo,
        infrared: Option<RawCalibration>,
    ) -> Result<Self, RecordingError> {
        let batch = Batch::default();
        let writer = mcap::WriteOptions::new()
            .profile("ros2")
            .library(concat!("bundleflow ", env!("CARGO_PKG_VERSION")))
            .chunk_size(Some(CHUNK_BYTES))
            .compression_level(COMPRESSION_LEVEL)
            .compression_threads(0)
            .disable_seeking(true)
            .create(NoSeek::new(batch.clone()))
            .map_err(|cause| failure(path, cause))?;
        let calibration = source.calibration;
        let units = ("depth_units_per_metre".into(), calibration.depth_units_per_metre.to_string());
        let camera = source.camera.clone().map(|name| ("camera".into(), name));
        let mut file = Self {
            path: path.into(),
            writer,
            batch,
            sink: Sink::new(disk),
            channels: HashMap::new(),
            calibration,
            infrared,
            depth_metadata: camera.into_iter().chain([units]).collect(),
            linked_ns: None,
        };
        file.flush()?;
        Ok(file)
    }

    /// Appends a measurement. An image comes with its `camera_info`.
    pub fn write(&mut self, raw: &Raw) -> Result<(), RecordingError> {
        let nanos = (u64::try_from(raw.stamp().nanos).ok())
            .filter(|nanos| nanos / 1_000_000_000 <= i32::MAX as u64)
            .ok_or(RecordingError::Stamp(raw.stamp()))?;
        if self.linked_ns.is_none_or(|at| nanos >= at + LINKS_EVERY_NS) {
            self.publish_links(nanos)?;
        }
        let colour = |size, pixels| View {
            topic: ["color", "image_raw"],
            frame: COLOUR_FRAME,
            lens: Some(self.calibration.colour),
            baseline_m: 0.0,
            encoding: "rgb8",
            size,
            pixels,
        };
        let view = match raw {
            Raw::Colour { image, .. } => colour(image.size(), image.pixels().as_flattened()),
            Raw::Depth { image, .. } => {
                let registered = View {
                    topic: ["aligned_depth_to_color", "image_raw"],
                    encoding: "16UC1",
                    ..colour(image.size(), bytemuck::cast_slice(image.pixels()))
                };
                match self.calibration.depth {
                    None => registered,
                    Some(depth) => View {
                        topic: ["depth", "image_rect_raw"],
                        frame: DEPTH_FRAME,
                        lens: Some(depth.intrinsics),
                        ..registered
                    },
                }
            }
            Raw::Infrared { index, image, .. } => {
                let right = usize::from(*index == 2);
                View {
                    topic: [["infra1", "infra2"][right], "image_rect_raw"],
                    frame: INFRARED_FRAMES[right],
                    lens: self.infrared.map(|pair| pair.intrinsics),
                    baseline_m: self.infrared.map_or(0.0, |pair| pair.baseline_m * right as f64),
                    encoding: "mono8",
                    size: image.size(),
                    pixels: image.pixels(),
                }
            }
            Raw::Gyro { rad_per_s, .. } => return self.imu("gyro", nanos, Some(*rad_per_s), None),
            Raw::Accel { m_per_s2, .. } => return self.imu("accel", nanos, None, Some(*m_per_s2)),
        };
        let (header, [stream, name]) = (Header { nanos, frame: view.frame }, view.topic);
        // The lens goes first, so that a file cut anywhere has it for every image.
        if let Some(lens) = &view.lens {
            let message = messages::camera_info(header, view.size, lens, view.baseline_m);
            let topic = format!("{PREFIX}/{stream}/camera_info");
            self.publish(&topic, messages::CAMERA_INFO, nanos, &message)?;
        }
        let message = messages::image(header, view.size, view.encoding, view.pixels);
        self.publish(&format!("{PREFIX}/{stream}/{name}"), messages::IMAGE, nanos, &message)
    }

    /// Hands everything so far to the system, where it outlives this process.
    pub fn flush(&mut self) -> Result<(), RecordingError> {
        self.writer.flush().map_err(|cause| failure(&self.path, cause))?;
        self.save()
    }

    /// The length of the file so far.
    pub fn bytes(&self) -> u64 {
        self.sink.bytes()
    }

    /// Writes the index, and returns the length of the file.
    pub fn finish(mut self) -> Result<u64, RecordingError> {
        self.flush()?;
        // A recording of under a second has had them only once.
        if let Some(nanos) = self.linked_ns {
            self.publish_links(nanos)?;
            self.flush()?;
        }
        self.writer.finish().map_err(|cause| failure(&self.path, cause))?;
        self.save().map(|()| self.bytes())
    }

    fn save(&mut self) -> Result<(), RecordingError> {
        let saved = self.sink.append(&self.batch.take());
        saved.map_err(|cause| RecordingError::write(&self.path, cause))
    }

    fn imu(
        &mut self,
        stream: &str,
        nanos: u64,
        rad_per_s: Option<[f64; 3]>,
        m_per_s2: Option<[f64; 3]>,
    ) -> Result<(), RecordingError> {
        let message = messages::imu(Header { nanos, frame: IMU_FRAME }, rad_per_s, m_per_s2);
        self.publish(&format!("{PREFIX}/{stream}/sample"), messages::IMU, nanos, &message)
    }

    fn publish_links(&mut self, nanos: u64) -> Result<(), RecordingError> {
        self.linked_ns = Some(nanos);
        let message = messages::transforms(nanos, &self.links());
        self.publish("/tf_static", messages::TRANSFORMS, nanos, &message)
    }

    /// Parent, child and `parent_from_child`. The IMU has the depth camera's axes; its place is unknown.
    fn links(&self) -> Vec<(&'static str, &'static str, Pose)> {
        let optical = UnitQuaternion::new_unchecked(Quaternion::new(0.5, -0.5, 0.5, -0.5));
        let colour_from_depth =
            self.calibration.depth.map_or(Pose::identity(), |depth| depth.colour_from_depth());
        let mut links = vec![
            ("camera_link", DEPTH_FRAME, Pose::from_parts([0.0; 3].into(), optical)),
            (DEPTH_FRAME, COLOUR_FRAME, colour_from_depth.inverse()),
            (DEPTH_FRAME, IMU_FRAME, Pose::identity()),
        ];
        if let Some(pair) = self.infrared {
            links.push((DEPTH_FRAME, INFRARED_FRAMES[0], Pose::identity()));
            links.push((
                DEPTH_FRAME,
                INFRARED_FRAMES[1],
                Pose::translation(pair.baseline_m, 0., 0.),
            ));
        }
        links
    }

    fn publish(
        &mut self,
        topic: &str,
        schema: Schema,
        nanos: u64,
        message: &[u8],
    ) -> Result<(), RecordingError> {
        let (channel_id, sequence) = match self.channels.get(topic) {
            Some(&(id, last)) => (id, last.wrapping_add(1)),
            None => (self.add_channel(topic, schema).map_err(|e| failure(&self.path, e))?, 0),
        };
        self.channels.insert(topic.into(), (channel_id, sequence));
        let header = MessageHeader { channel_id, sequence, log_time: nanos, publish_time: nanos };
        self.writer.write_to_known_channel(&header, message).map_err(|e| failure(&self.path, e))?;
        self.save()
    }

    fn add_channel(&mut self, topic: &str, schema: Schema) -> mcap::McapResult<u16> {
        let is_depth = topic.contains("depth") && schema.name() == messages::IMAGE.name();
        let mut metadata = if is_depth { self.depth_metadata.clone() } else { BTreeMap::new() };
        let qos = if schema.name() == messages::TRANSFORMS.name() { LATCHED } else { "" };
        metadata.insert("offered_qos_profiles".into(), qos.into());
        let schema = self.writer.add_schema(schema.name(), "ros2msg", schema.text().as_bytes())?;
        self.writer.add_channel(schema, topic, "cdr", &metadata)
    }
}

fn failure(path: &Path, cause: mcap::McapError) -> RecordingError {
    RecordingError::write(path, std::io::Error::other(cause))
}
