//! The layout of the RealSense SDK's recordings, and the capture times that they store.
//!
//! A stream's topics lie under a name such as `/device_0/sensor_0/Depth_0`. A `.bag` has typed
//! messages there, and a `.db3` has strings of `key=value;`.

use super::topic::Topic;
use crate::source::sdk;
use std::collections::HashMap;

/// A level of the SDK's topic names. Its value is the number of parts in such a name.
#[derive(Clone, Copy)]
pub(super) enum Level {
    Device = 1,
    Sensor = 2,
    Stream = 3,
}

/// The name of the device, sensor or stream to which a topic belongs.
pub(super) fn prefix(topic: &Topic, level: Level) -> &str {
    let end = topic.name.match_indices('/').nth(level as usize);
    end.map_or(&topic.name, |(end, _)| &topic.name[..end])
}

/// Splits a string of a `.db3` into keys and values. A bare value has an empty key.
pub(super) fn key_values(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split(';').map(|pair| pair.split_once('=').unwrap_or(("", pair)))
}

struct Capture {
    stamp_ns: i64,
    unit_m: f32,
}

/// The per-image metadata of a `.db3`, by stream and then by the log time of the image.
#[derive(Default)]
pub(super) struct CaptureTimes(HashMap<String, HashMap<i64, Capture>>);

impl CaptureTimes {
    /// Keeps the capture time and depth unit in `text`, if it is a sample's metadata.
    pub fn add(&mut self, topic: &Topic, log_ns: i64, text: &str) {
        let number = |name| key_values(text).find(|(key, _)| *key == name)?.1.parse::<f64>().ok();
        if ["/image/metadata", "/imu/metadata"].iter().any(|end| topic.name.ends_with(end))
            && let Some(stamp_ms) = number("timestamp")
        {
            let unit_m = number("depth_units").unwrap_or(0.0) as f32;
            let stream = self.0.entry(prefix(topic, Level::Stream).into()).or_default();
            stream.insert(log_ns, Capture { stamp_ns: sdk::stamp_ns(stamp_ms), unit_m });
        }
    }

    /// Gives each sample its capture time, to the microsecond that the camera counts in.
    ///
    /// In a `.db3` an image's own stamp is its time of arrival, so an image whose metadata is lost
    /// is dropped. Returns how many were dropped.
    pub fn apply(&self, topic: &mut Topic) -> usize {
        let captures = self.0.get(prefix(topic, Level::Stream));
        for (log_ns, sample) in &mut topic.imu {
            let captured = captures.and_then(|captures| captures.get(log_ns));
            let own_ns = (sample.stamp.nanos + 500) / 1000 * 1000;
            sample.stamp.nanos = captured.map_or(own_ns, |capture| capture.stamp_ns);
        }
        if self.0.is_empty() {
            for image in &mut topic.images {
                image.stamp_ns = (image.stamp_ns + 500) / 1000 * 1000;
            }
            return 0;
        }
        let count = topic.images.len();
        topic.images.retain_mut(|image| {
            let Some(capture) = captures.and_then(|captures| captures.get(&image.log_ns)) else {
                return false;
            };
            image.stamp_ns = capture.stamp_ns;
            image.unit_m = capture.unit_m;
            true
        });
        count - topic.images.len()
    }
}
