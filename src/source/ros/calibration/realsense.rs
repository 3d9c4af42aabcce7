//! Reads the calibration from a recording of the RealSense SDK.
//!
//! Each value is looked for as a `.bag`'s typed message, and then as a `.db3`'s keys and values.

use super::camera_info::{self, TopicLens};
use super::stated::StatedCalibration;
use crate::formats::Parsed;
use crate::formats::ros::messages::Transform;
use crate::geometry::{Pose, Size};
use crate::source::calibration::StatedLens;
use crate::source::ros::index::BagIndex;
use crate::source::ros::sdk_topics::{Level, prefix};
use crate::source::ros::topic::Topic;
use crate::source::sdk::{extrinsics, units_per_metre};

pub(super) fn read(index: &BagIndex, colour: &Topic, depth: &Topic) -> StatedCalibration {
    let device = related(index, depth, Level::Device, "info");
    StatedCalibration {
        colour: lens(index, colour),
        depth: lens(index, depth),
        colour_from_depth: colour_from(index, colour, depth),
        is_aligned: false,
        depth_units_per_metre: depth_units(index, depth),
        camera: device.and_then(|device| device.metadata.get("Name")).cloned(),
    }
}

/// The topic called `name` under the device, sensor or stream of `topic`.
fn related<'a>(index: &'a BagIndex, topic: &Topic, level: Level, name: &str) -> Option<&'a Topic> {
    index.topic(&format!("{}/{name}", prefix(topic, level)))
}

/// Parses a value that is exactly `N` numbers, separated by commas.
fn numbers<const N: usize>(topic: &Topic, key: &str) -> Option<[f64; N]> {
    let values = topic.metadata.get(key)?.split(',').map(|value| value.trim().parse().ok());
    values.collect::<Option<Vec<_>>>()?.try_into().ok()
}

fn number(topic: &Topic, key: &str) -> Option<f64> {
    numbers(topic, key).map(|[value]| value)
}

fn lens(index: &BagIndex, images: &Topic) -> Parsed<TopicLens> {
    if let Some(topic) = related(index, images, Level::Stream, "info/camera_info")
        && topic.first_message.is_some()
    {
        return camera_info::read(topic, false);
    }
    let lens = related(index, images, Level::Stream, "camera_info").and_then(|topic| {
        let number = |key| number(topic, key);
        Some(StatedLens {
            origin: topic.name.clone(),
            size: Size::new(number("width")? as usize, number("height")? as usize),
            pinhole: [number("fx")?, number("fy")?, number("ppx")?, number("ppy")?],
            distortion_model: topic.metadata.get("model")?.clone(),
            distortion: numbers::<5>(topic, "coeffs")?.into(),
            ..StatedLens::default()
        })
    });
    lens.map(Into::into).ok_or("its camera_info is missing or damaged".into())
}

/// The SDK states each stream's pose relative to a reference that a group of streams shares.
struct StreamExtrinsics<'a> {
    topic: &'a str,
    group: &'a str,
    stream_from_reference: Pose,
}

fn stream_extrinsics<'a>(index: &'a BagIndex, images: &Topic) -> Option<StreamExtrinsics<'a>> {
    let tf_prefix = format!("{}/tf/", prefix(images, Level::Stream));
    index.topics.iter().find_map(|topic| {
        let group = topic.name.strip_prefix(&tf_prefix)?;
        let stream_from_reference = match topic.first_payload() {
            Some(payload) => payload.decode::<Transform>().ok()?.to_pose()?,
            None => extrinsics(numbers(topic, "rotation")?, numbers(topic, "translation")?)?,
        };
        Some(StreamExtrinsics { topic: &topic.name, group, stream_from_reference })
    })
}

/// `colour_from_other`, and the topic that states it.
pub(super) fn colour_from(
    index: &BagIndex,
    colour: &Topic,
    other: &Topic,
) -> Option<(Pose, String)> {
    let colour = stream_extrinsics(index, colour)?;
    let other = stream_extrinsics(index, other)?;
    let colour_from_other = colour.stream_from_reference * other.stream_from_reference.inverse();
    (colour.group == other.group).then(|| (colour_from_other, colour.topic.into()))
}

/// Returns the depth scale that the images state, or else the one in the sensor's options.
fn depth_units(index: &BagIndex, depth: &Topic) -> Option<(f64, String)> {
    if let Some(units) = depth.images.iter().find_map(|image| units_per_metre(image.unit_m)) {
        return Some((units, "the depth images".into()));
    }
    let names = ["option/Depth_Units/value", "option/Depth Units/value", "property"];
    names.iter().find_map(|name| {
        let topic = related(index, depth, Level::Sensor, name)?;
        let unit_m = match topic.first_payload() {
            // A `std_msgs/Float32` is nothing but its number.
            Some(payload) => payload.decode::<f32>().ok()?,
            None => ["", "Depth Units"].iter().find_map(|key| number(topic, key))? as f32,
        };
        Some((units_per_metre(unit_m)?, topic.name.clone()))
    })
}
