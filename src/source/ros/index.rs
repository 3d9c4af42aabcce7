//! Indexes a bag in one pass: its topics, where each image lies, and the calibration messages.

use super::images::ImageHeader;
use super::sdk_topics::{CaptureTimes, key_values};
use super::tf_tree::TfTree;
use super::topic::{ImageEntry, ImageFormat, Topic};
use crate::formats::Parsed;
use crate::formats::bag::{
    BagFiles, BagReader, Channel, Location, MAX_RECORD_BYTES, Visitor, decompress_message,
};
use crate::formats::ros::Payload;
use crate::formats::ros::messages::{Image, KeyValue, Text};
use crate::source::{BagFault, StreamInfo};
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
        let BagIndex { topics, by_name, .. } = &mut self.index;
        let name = format!("/{}", channel.topic.trim_start_matches('/'));
        let position = *by_name.entry(name).or_insert_with_key(|name| {
            topics.push(Topic::new(name.clone(), &channel));
            topics.len() - 1
        });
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
    Image,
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
        let (content, needed_bytes) = match topic.message_type.as_str() {
            "Image" | "CompressedImage" => (Content::Image, IMAGE_HEADER_BYTES),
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
            Content::Image => {
                let header = ImageHeader::decode(payload, topic.is_compressed())?;
                let stamp_ns = header.stamp_ns;
                let unit_m = appended_depth_unit_m(topic, payload).unwrap_or(0.0);
                topic.images.push(ImageEntry {
                    stamp_ns,
                    log_ns,
                    unit_m,
                    file: self.file,
                    location,
                });
                topic.format.get_or_insert_with(|| ImageFormat {
                    encoding: header.format.into(),
                    size: header.layout.map(|layout| layout.size),
                    frame_id: header.frame_id.into(),
                });
            }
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

/// In a `.bag`, the RealSense SDK appends the depth unit to the standard image message.
fn appended_depth_unit_m(topic: &Topic, payload: Payload<'_>) -> Option<f32> {
    if topic.is_compressed() || !matches!(payload, Payload::Ros1(_)) {
        return None;
    }
    let (_, unit_m): (Image<'_>, f32) = payload.decode().ok()?;
    Some(unit_m)
}
