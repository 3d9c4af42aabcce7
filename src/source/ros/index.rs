//! Indexes a bag in one pass: its topics, where each image lies, and the calibration messages.

use super::image_message::{Carrier, ImageHeader};
use super::sdk_topics::{CaptureTimes, key_values};
use super::tf_tree::TfTree;
use super::topic::{ImageEntry, ImageFormat, LensChange, Topic};
use crate::formats::Parsed;
use crate::formats::bag::{
    BagFiles, BagReader, Channel, Location, MAX_RECORD_BYTES, Visitor, decompress_message,
};
use crate::formats::ros::messages::{
    CameraInfoPrefix, Image, Imu, KeyValue, OdometryPrefix, Rgbd, Text,
};
use crate::formats::ros::{Payload, Serialization, to_cdr};
use crate::geometry::{ImuSample, OdometrySample, Stamp};
use crate::source::{BagFault, StreamInfo, StreamKind};
use std::collections::HashMap;

/// Decompressing this much of an image message is enough to reach its pixels.
const IMAGE_HEADER_BYTES: u64 = 1024;
/// The largest first message that is kept. Calibrations fit, and point clouds do not.
const MAX_KEPT_BYTES: usize = 4096;

#[derive(Default)]
pub(super) struct BagIndex {
    pub topics: Vec<Topic>,
    pub tf_tree: TfTree,
    /// What the scan found to be lost.
    pub warnings: Vec<String>,
    /// Positions in `topics`, by name. Any number of files and publishers may share a topic.
    by_name: HashMap<String, usize>,
}

impl BagIndex {
    /// Also returns the reader that fetches the indexed images.
    pub fn scan(files: BagFiles) -> Result<(Self, BagReader), BagFault> {
        let mut indexer = Indexer::default();
        let reader = BagReader::scan(files, &mut indexer).map_err(BagFault::Container)?;
        Ok((indexer.finish(), reader))
    }

    pub fn topic(&self, name: &str) -> Option<&Topic> {
        self.by_name.get(name).map(|&position| &self.topics[position])
    }

    /// The position of a channel's topic, which is added if it is new.
    fn position_of(&mut self, channel: &Channel<'_>) -> usize {
        let name = format!("/{}", channel.topic.trim_start_matches('/'));
        *self.by_name.entry(name).or_insert_with_key(|name| {
            self.topics.push(Topic::new(name.clone(), channel));
            self.topics.len() - 1
        })
    }

    /// A topic that stands for one part of the messages of another.
    fn part(&mut self, name: &str, message_type: &str, serialization: Serialization) -> &mut Topic {
        let serialization = Some(serialization);
        let channel = Channel { id: 0, topic: name, message_type, serialization, metadata: &[] };
        let position = self.position_of(&channel);
        self.topics[position].message_count += 1;
        &mut self.topics[position]
    }

    /// Describes every topic. The SDK makes a topic of each option, so there only streams are listed.
    pub fn streams(&self) -> Vec<StreamInfo> {
        let is_from_sdk = self.topics.iter().any(Topic::is_from_sdk);
        let is_stream = |topic: &Topic| topic.format.is_some() || topic.message_type == "Imu";
        let listed = self.topics.iter().filter(|topic| !is_from_sdk || is_stream(topic));
        let mut streams: Vec<_> = listed.map(Topic::stream_info).collect();
        streams.sort_by(|a, b| a.name.cmp(&b.name));
        streams
    }
}

/// The state of a scan.
#[derive(Default)]
struct Indexer {
    index: BagIndex,
    file: u32,
    /// Positions in the index's topics, by the current file's channel ids.
    by_channel: HashMap<i64, usize>,
    capture_times: CaptureTimes,
    /// How many messages are damaged, or are on a channel whose declaration is lost.
    unreadable: usize,
}

impl Visitor for Indexer {
    fn begin_file(&mut self, file: u32) {
        self.file = file;
        self.by_channel.clear();
    }

    fn channel(&mut self, channel: Channel<'_>) {
        let position = self.index.position_of(&channel);
        self.by_channel.insert(channel.id, position);
    }

    fn has_channel(&self, id: i64) -> bool {
        self.by_channel.contains_key(&id)
    }

    fn message(&mut self, channel_id: i64, log_ns: i64, location: Location, data: &[u8]) {
        if self.add_message(channel_id, log_ns, location, data).is_err() {
            self.unreadable += 1;
        }
    }

    fn warn(&mut self, warning: String) {
        self.index.warnings.push(warning);
    }
}

/// What the index takes from a message.
enum Content {
    Image(Carrier),
    Rgbd,
    CameraInfo,
    Imu,
    Odometry,
    Transforms,
    SdkKeyValue,
    SdkText,
    /// The message is kept undecoded, in case it is part of the calibration.
    FirstMessage,
}

impl Indexer {
    fn add_message(
        &mut self,
        channel_id: i64,
        log_ns: i64,
        location: Location,
        data: &[u8],
    ) -> Parsed<()> {
        let position = *self.by_channel.get(&channel_id).ok_or("its topic is unknown")?;
        let topic = &mut self.index.topics[position];
        topic.message_count += 1;
        topic.log_span_ns = [topic.log_span_ns[0].min(log_ns), topic.log_span_ns[1].max(log_ns)];
        let Some(serialization) = topic.serialization else { return Ok(()) };
        // The zstd transport keeps the image's fields in its data, whose whole length is checked.
        let is_read_whole = topic.name.ends_with("/zstd");
        let image_bytes = if is_read_whole { MAX_RECORD_BYTES } else { IMAGE_HEADER_BYTES };
        let (content, needed_bytes) = match topic.message_type.as_str() {
            "Image" => (Content::Image(Carrier::Image), image_bytes),
            "CompressedImage" => (Content::Image(Carrier::CompressedImage), image_bytes),
            "RGBD" | "RGBDImage" => (Content::Rgbd, MAX_RECORD_BYTES),
            "CameraInfo" if data.len() <= MAX_KEPT_BYTES => {
                (Content::CameraInfo, MAX_KEPT_BYTES as u64)
            }
            "Imu" => (Content::Imu, MAX_KEPT_BYTES as u64),
            "Odometry" => (Content::Odometry, MAX_KEPT_BYTES as u64),
            "TFMessage" | "tfMessage" => (Content::Transforms, MAX_RECORD_BYTES),
            "KeyValue" if topic.is_from_sdk() => (Content::SdkKeyValue, MAX_RECORD_BYTES),
            "String" if topic.is_from_sdk() => (Content::SdkText, MAX_RECORD_BYTES),
            _ if topic.first_message.is_none() && data.len() <= MAX_KEPT_BYTES => {
                (Content::FirstMessage, MAX_KEPT_BYTES as u64)
            }
            _ => return Ok(()),
        };
        let data = decompress_message(data, serialization, needed_bytes)?;
        let payload = Payload::new(&data, serialization)?;
        match content {
            Content::Image(carrier) => {
                let entry =
                    ImageEntry { stamp_ns: 0, log_ns, unit_m: 0.0, file: self.file, location };
                add_image(topic, payload, carrier, entry)?;
            }
            Content::Rgbd => {
                let entry =
                    ImageEntry { stamp_ns: 0, log_ns, unit_m: 0.0, file: self.file, location };
                let name = topic.name.clone();
                self.add_rgbd(&name, payload, serialization, entry)?;
            }
            Content::CameraInfo => {
                topic.first_message.get_or_insert_with(|| data.to_vec());
                add_lens(topic, &payload.decode()?);
            }
            Content::Imu => add_imu_sample(topic, log_ns, &payload.decode()?),
            Content::Odometry => add_odometry_sample(topic, log_ns, &payload.decode()?),
            Content::Transforms => {
                self.index.tf_tree.add(&payload.decode()?, topic.name.ends_with("tf_static"));
            }
            Content::SdkKeyValue => {
                let KeyValue { key, value } = payload.decode()?;
                topic.metadata.entry(key.into()).or_insert_with(|| value.into());
            }
            Content::SdkText => {
                let Text { data: text } = payload.decode()?;
                if topic.metadata.is_empty() {
                    let pairs = key_values(text).map(|(key, value)| (key.into(), value.into()));
                    topic.metadata = pairs.collect();
                }
                self.capture_times.add(topic, log_ns, text);
            }
            Content::FirstMessage => topic.first_message = Some(data.into_owned()),
        }
        Ok(())
    }

    /// Indexes the parts of an RGBD message as if each had a topic of its own.
    fn add_rgbd(
        &mut self,
        name: &str,
        payload: Payload<'_>,
        serialization: Serialization,
        entry: ImageEntry,
    ) -> Parsed<()> {
        let Rgbd { rgb_camera_info, depth_camera_info, rgb, .. } = payload.decode()?;
        // RTAB-Map leaves the images empty when it sends them compressed.
        if rgb.data.is_empty() {
            return Ok(());
        }
        for (part, carrier, info) in [
            ("rgb", Carrier::RgbdColour, rgb_camera_info),
            ("depth_registered", Carrier::RgbdDepth, depth_camera_info),
        ] {
            let images = self.index.part(&format!("{name}/{part}/image"), "", serialization);
            add_image(images, payload, carrier, entry)?;
            let lenses = format!("{name}/{part}/camera_info");
            let lenses = self.index.part(&lenses, "CameraInfo", Serialization::Cdr);
            lenses.first_message.get_or_insert_with(|| to_cdr(&info));
            add_lens(lenses, &info.prefix);
        }
        Ok(())
    }

    fn finish(self) -> BagIndex {
        let Self { mut index, capture_times, mut unreadable, .. } = self;
        for topic in index.topics.iter_mut().filter(|topic| topic.is_from_sdk()) {
            unreadable += capture_times.apply(topic);
        }
        if unreadable > 0 {
            let warning = format!("{unreadable} message(s) are damaged or incomplete, and lost");
            index.warnings.push(warning);
        }
        index
    }
}

/// The stamp and the unit of `entry` are taken from the message.
fn add_image(
    topic: &mut Topic,
    payload: Payload<'_>,
    carrier: Carrier,
    entry: ImageEntry,
) -> Parsed<()> {
    let header = ImageHeader::decode(payload, carrier)?;
    topic.carrier = Some(carrier);
    let unit_m = appended_depth_unit_m(topic, payload).unwrap_or(0.0);
    topic.images.push(ImageEntry { stamp_ns: header.stamp_ns, unit_m, ..entry });
    topic.format.get_or_insert_with(|| ImageFormat {
        encoding: header.format.into(),
        size: header.layout.map(|layout| layout.size),
        frame_id: header.frame_id.into(),
    });
    Ok(())
}

fn add_lens(topic: &mut Topic, info: &CameraInfoPrefix<'_>) {
    let CameraInfoPrefix { header, k, p, .. } = *info;
    let is_calibrated = k[0] > 0.0 && k.iter().chain(&p).all(|value| value.is_finite());
    if is_calibrated && topic.lens_changes.last().is_none_or(|last| (last.k, last.p) != (k, p)) {
        topic.lens_changes.push(LensChange { stamp_ns: header.stamp.nanos(), k, p });
    }
}

fn add_imu_sample(topic: &mut Topic, log_ns: i64, message: &Imu<'_>) {
    let kind = topic.stream_kind();
    let has_gyro = kind != StreamKind::Accel && message.angular_velocity_covariance[0] != -1.0;
    let has_accel = kind != StreamKind::Gyro && message.linear_acceleration_covariance[0] != -1.0;
    if topic.imu.is_empty() {
        topic.imu_frame_id = message.header.frame_id.into();
    }
    let sample = ImuSample::new(
        Stamp::from_nanos(message.header.stamp.nanos()),
        has_gyro.then(|| message.angular_velocity.into()),
        has_accel.then(|| message.linear_acceleration.into()),
    );
    topic.imu.push((log_ns, sample));
}

fn add_odometry_sample(topic: &mut Topic, log_ns: i64, message: &OdometryPrefix<'_>) {
    let Some(pose) = message.pose.to_pose() else { return };
    if topic.odometry.is_empty() {
        topic.base_frame_id = message.child_frame_id.into();
    }
    topic
        .odometry
        .push((log_ns, OdometrySample::new(Stamp::from_nanos(message.header.stamp.nanos()), pose)));
}

/// In a `.bag`, the RealSense SDK appends the depth unit to the standard image message.
fn appended_depth_unit_m(topic: &Topic, payload: Payload<'_>) -> Option<f32> {
    if topic.carrier != Some(Carrier::Image) || !matches!(payload, Payload::Ros1(_)) {
        return None;
    }
    let (_, unit_m): (Image<'_>, f32) = payload.decode().ok()?;
    Some(unit_m)
}
