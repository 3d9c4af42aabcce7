//! What the index keeps of one topic, and what can be told from its name and encoding.

use super::image_message::Carrier;
use crate::formats::bag::{Channel, Location};
use crate::formats::ros::{Payload, Serialization};
use crate::geometry::{ImuSample, OdometrySample, Size, Stamp};
use crate::source::pixels::pixel_encoding;
use crate::source::{StreamInfo, StreamKind};
use std::collections::BTreeMap;

/// One image in the index.
#[derive(Debug, Clone, Copy)]
pub(super) struct ImageEntry {
    /// When the camera captured it.
    pub stamp_ns: i64,
    /// When the recorder received it.
    pub log_ns: i64,
    /// The depth unit that the image itself states, or 0.
    pub unit_m: f32,
    /// The index of its file among the bag's.
    pub file: u32,
    pub location: Location,
}

impl ImageEntry {
    pub fn stamp(&self) -> Stamp {
        Stamp::from_nanos(self.stamp_ns)
    }
}

/// What a topic's first image states.
pub(super) struct ImageFormat {
    /// The encoding, or the format of a compressed image.
    pub encoding: String,
    /// A compressed image states no size.
    pub size: Option<Size>,
    pub frame_id: String,
}

/// The matrices of a `camera_info`, from its stamp on.
#[derive(Clone, Copy)]
pub(super) struct LensChange {
    pub stamp_ns: i64,
    pub k: [f64; 9],
    pub p: [f64; 12],
}

pub(super) struct Topic {
    /// The name, with one leading slash.
    pub name: String,
    /// The message type without its package, such as `Image`.
    pub message_type: String,
    /// `None` if its messages are not ROS messages.
    pub serialization: Option<Serialization>,
    /// An MCAP channel's metadata, or the keys and values that the RealSense SDK publishes.
    pub metadata: BTreeMap<String, String>,
    pub message_count: usize,
    /// The earliest and the latest time at which a message was received.
    pub log_span_ns: [i64; 2],
    /// `None` unless the topic has images.
    pub format: Option<ImageFormat>,
    pub images: Vec<ImageEntry>,
    /// The first small message, on a topic of a type that is not decoded while indexing.
    pub first_message: Option<Vec<u8>>,
    /// `None` unless its messages carry images.
    pub carrier: Option<Carrier>,
    /// An IMU's samples, each with the time at which it was received.
    pub imu: Vec<(i64, ImuSample)>,
    /// The frame of an IMU's first sample.
    pub imu_frame_id: String,
    /// The samples of a `nav_msgs/Odometry`, each with the time at which it was received.
    pub odometry: Vec<(i64, OdometrySample)>,
    /// The frame that they are the poses of.
    pub base_frame_id: String,
    /// Of a `camera_info` topic: each message whose matrices differ from those of the one before.
    pub lens_changes: Vec<LensChange>,
}

impl Topic {
    pub fn new(name: String, channel: &Channel<'_>) -> Self {
        let metadata = channel.metadata.iter().map(|&(key, value)| (key.into(), value.into()));
        let message_type = channel.message_type.rsplit('/').next().unwrap_or_default();
        Self {
            name,
            message_type: message_type.into(),
            serialization: channel.serialization,
            metadata: metadata.collect(),
            message_count: 0,
            log_span_ns: [i64::MAX, i64::MIN],
            format: None,
            images: Vec::new(),
            first_message: None,
            carrier: match message_type {
                "Image" => Some(Carrier::Image),
                "CompressedImage" => Some(Carrier::CompressedImage),
                _ => None,
            },
            imu: Vec::new(),
            imu_frame_id: String::new(),
            odometry: Vec::new(),
            base_frame_id: String::new(),
            lens_changes: Vec::new(),
        }
    }

    pub fn first_payload(&self) -> Option<Payload<'_>> {
        Payload::new(self.first_message.as_ref()?, self.serialization?).ok()
    }

    pub fn is_compressed(&self) -> bool {
        self.carrier == Some(Carrier::CompressedImage)
    }

    /// Its name without that of any image transport.
    pub fn base_name(&self) -> &str {
        let transports = ["/compressed", "/compressedDepth", "/zstd"];
        transports.iter().find_map(|end| self.name.strip_suffix(end)).unwrap_or(&self.name)
    }

    /// How many leading parts its name shares with that of `other`. One camera's share the most.
    pub fn shared_name_parts(&self, other: &Self) -> usize {
        self.name.split('/').zip(other.name.split('/')).take_while(|(a, b)| a == b).count()
    }

    /// Whether the RealSense SDK wrote this topic, rather than a ROS driver.
    pub fn is_from_sdk(&self) -> bool {
        is_sdk_name(&self.name)
    }

    /// Whether the name says that this is depth registered to the colour camera.
    pub fn is_aligned_depth(&self) -> bool {
        let words = ["aligned_depth_to_color", "depth_registered", "depth_to_rgb"];
        words.iter().any(|word| self.name.contains(word))
    }

    /// The pixel encoding in lower case. It is empty if the topic has no images.
    pub fn encoding(&self) -> String {
        self.format.as_ref().map(|format| pixel_encoding(&format.encoding)).unwrap_or_default()
    }

    pub fn stream_kind(&self) -> StreamKind {
        let name = self.name.to_lowercase();
        let has = |word: &str| name.contains(word);
        let is_infrared = has("/infra") || name.split(['/', '_']).any(|word| word == "ir");
        match (self.message_type.as_str(), self.encoding().as_str()) {
            ("Imu", _) if has("gyro") => StreamKind::Gyro,
            ("Imu", _) if has("accel") => StreamKind::Accel,
            ("Imu", _) => StreamKind::Imu,
            _ if self.format.is_none() => StreamKind::Other,
            _ if has("confidence") || has("disparity") => StreamKind::Other,
            // The SDK swaps the meanings of mono16 and 16UC1, but its topic names are reliable.
            _ if is_sdk_name(&name) && has("/depth_") => StreamKind::Depth,
            _ if is_infrared && !has("aligned_depth") => StreamKind::Infrared,
            _ if is_sdk_name(&name) => StreamKind::Colour,
            (_, "16uc1" | "32fc1" | "64fc1") => StreamKind::Depth,
            (_, "mono16" | "png") if has("depth") => StreamKind::Depth,
            _ => StreamKind::Colour,
        }
    }

    pub fn stream_info(&self) -> StreamInfo {
        let mut stream = StreamInfo::new(&self.name, self.stream_kind());
        if let Some(format) = &self.format {
            stream.size = format.size;
            stream.encoding = Some(format.encoding.clone());
            return stream.with_stamps(self.images.iter().map(ImageEntry::stamp));
        }
        let [first, last] = self.log_span_ns.map(Stamp::from_nanos);
        stream.rate_hz =
            (first < last).then(|| (self.message_count - 1) as f64 / last.seconds_since(first));
        stream.count = Some(self.message_count);
        stream.encoding = Some(self.message_type.clone());
        stream
    }
}

fn is_sdk_name(name: &str) -> bool {
    let after_device = name.strip_prefix("/device_").and_then(|rest| rest.split_once('/'));
    after_device.is_some_and(|(_, rest)| rest == "info" || rest.starts_with("sensor_"))
}
