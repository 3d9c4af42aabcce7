//! What the RealSense SDK's own recordings state, and where.
//!
//! A stream's topics lie under `/device_0/sensor_N/Depth_0`. A `.bag` has typed messages there, and a
//! `.db3` has strings of `key=value;`.

use super::calibration::Statements;
use super::catalogue::{Catalogue, Shot, Topic};
use super::error::Parsed;
use super::lens::Stated;
use super::transforms::transform;
use crate::geometry::{Pose, Size};
use crate::source::sdk::{self, extrinsics, units_per_metre};
use std::collections::HashMap;

pub(super) fn owns(topic: &str) -> bool {
    let after_device = topic.strip_prefix("/device_").and_then(|rest| rest.split_once('/'));
    after_device.is_some_and(|(_, rest)| rest == "info" || rest.starts_with("sensor_"))
}

/// The first `parts` of a topic's name: 1 for its device, 2 for its sensor and 3 for its stream.
fn above(topic: &Topic, parts: usize) -> &str {
    topic.name.match_indices('/').nth(parts).map_or(&topic.name, |(at, _)| &topic.name[..at])
}

/// Keeps what a string of a `.db3` says. A bare value has an empty key.
pub(super) fn note(topic: &mut Topic, log_ns: i64, text: &str) {
    let pairs = || text.split(';').map(|pair| pair.split_once('=').unwrap_or(("", pair)));
    if topic.facts.is_empty() {
        topic.facts = pairs().map(|(key, value)| (key.into(), value.into())).collect();
    }
    let number = |name| pairs().find(|(key, _)| *key == name)?.1.parse::<f64>().ok();
    if let Some(ms) = number("timestamp").filter(|_| topic.name.ends_with("/image/metadata")) {
        let unit_m = number("depth_units").unwrap_or(0.0) as f32;
        topic.captures.insert(log_ns, (sdk::stamp_ns(ms), unit_m));
    }
}

/// Gives each image its capture time, to the microsecond that the camera counts in.
///
/// In a `.db3` an image's own stamp is its arrival, so one whose metadata is lost is dropped.
pub(super) fn stamp_images(catalogue: &mut Catalogue) {
    let mut captures = HashMap::new();
    for topic in catalogue.topics.iter_mut().filter(|topic| !topic.captures.is_empty()) {
        captures.insert(above(topic, 3).to_owned(), std::mem::take(&mut topic.captures));
    }
    for topic in catalogue.topics.iter_mut().filter(|topic| owns(&topic.name)) {
        let (own, count) = (captures.get(above(topic, 3)), topic.shots.len());
        topic.shots.retain_mut(|shot| {
            if captures.is_empty() {
                shot.stamp_ns = (shot.stamp_ns + 500) / 1000 * 1000;
                return true;
            }
            let capture = own.and_then(|own| own.get(&shot.log_ns));
            capture.map(|&(stamp_ns, unit_m)| *shot = Shot { stamp_ns, unit_m, ..*shot }).is_some()
        });
        catalogue.unreadable += count - topic.shots.len();
    }
}

fn numbers<const N: usize>(topic: &Topic, key: &str) -> Option<[f64; N]> {
    let values = topic.facts.get(key)?.split(',').map(|value| value.trim().parse().ok());
    values.collect::<Option<Vec<_>>>()?.try_into().ok()
}

fn lens(catalogue: &Catalogue, image: &Topic) -> Parsed<Stated> {
    let named = |name| catalogue.named(&format!("{}/{name}", above(image, 3)));
    if let Some((wire, topic)) = named("info/camera_info").and_then(|t| Some((t.first()?, t))) {
        return Stated::from_camera_info(wire, &topic.name, false);
    }
    let written = named("camera_info").and_then(|topic| {
        let number = |key| numbers(topic, key).map(|[value]| value);
        Some(Stated {
            origin: topic.name.clone(),
            size: Size::new(number("width")? as usize, number("height")? as usize),
            pinhole: [number("fx")?, number("fy")?, number("ppx")?, number("ppy")?],
            model: topic.facts.get("model")?.clone(),
            coefficients: numbers::<5>(topic, "coeffs")?.into(),
            baseline_m: 0.0,
        })
    });
    written.ok_or("its camera_info is missing or damaged".into())
}

/// The topic, the group of streams that share a reference, and `stream_from_reference`.
fn place<'a>(catalogue: &'a Catalogue, image: &Topic) -> Option<(&'a str, &'a str, Pose)> {
    let prefix = format!("{}/tf/", above(image, 3));
    catalogue.topics.iter().find_map(|topic| {
        let group = topic.name.strip_prefix(&prefix)?;
        let pose = match topic.first() {
            Some(mut wire) => transform(wire.f64s().ok()?)?,
            None => extrinsics(numbers(topic, "rotation")?, numbers(topic, "translation")?)?,
        };
        Some((topic.name.as_str(), group, pose))
    })
}

fn depth_units(catalogue: &Catalogue, depth: &Topic) -> Option<(f64, String)> {
    if let Some(units) = depth.shots.iter().find_map(|shot| units_per_metre(shot.unit_m)) {
        return Some((units, "the depth images".into()));
    }
    let names = ["option/Depth_Units/value", "option/Depth Units/value", "property"];
    names.iter().find_map(|name| {
        let topic = catalogue.named(&format!("{}/{name}", above(depth, 2)))?;
        let unit_m = match topic.first() {
            Some(mut wire) => wire.f32().ok()?,
            None => ["", "Depth Units"].iter().find_map(|key| numbers::<1>(topic, key))?[0] as f32,
        };
        Some((units_per_metre(unit_m)?, topic.name.clone()))
    })
}

pub(super) fn statements(catalogue: &Catalogue, colour: &Topic, depth: &Topic) -> Statements {
    let places = place(catalogue, colour).zip(place(catalogue, depth));
    let device = catalogue.named(&format!("{}/info", above(depth, 1)));
    Statements {
        colour: lens(catalogue, colour),
        depth: lens(catalogue, depth),
        colour_from_depth: places.filter(|(colour, depth)| colour.1 == depth.1).map(
            |((origin, _, colour_from_reference), (.., depth_from_reference))| {
                (colour_from_reference * depth_from_reference.inverse(), origin.into())
            },
        ),
        aligned: false,
        depth_units_per_metre: depth_units(catalogue, depth),
        camera: device.and_then(|device| device.facts.get("Name")).cloned(),
    }
}
