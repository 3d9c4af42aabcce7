//! Tells what each topic holds, and chooses the two that are tracked.

use super::catalogue::{Catalogue, Topic};
use super::picture::pixel_encoding;
use super::{realsense, standard};
use crate::geometry::Stamp;
use crate::source::BagFault;
use crate::source::{StreamInfo, StreamKind};
use std::cmp::Reverse;

/// The topics to read from a recording that has several. What is left out is chosen by its content.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Topics {
    /// The topic of the colour images.
    pub colour: Option<String>,
    /// The topic of the depth images or, with `stereo`, of the left images.
    pub depth: Option<String>,
    /// Whether frames bring a pair in place of depth. Without depth, they do anyway.
    pub stereo: bool,
}

impl Topics {
    /// The same, with this topic for colour.
    pub fn with_colour(self, colour: Option<String>) -> Self {
        Self { colour, ..self }
    }

    /// The same, with this topic for depth.
    pub fn with_depth(self, depth: Option<String>) -> Self {
        Self { depth, ..self }
    }

    /// The same, with or without a pair in place of depth.
    pub fn with_stereo(self, stereo: bool) -> Self {
        Self { stereo, ..self }
    }
}

pub(super) fn encoding(topic: &Topic) -> String {
    topic.look.as_ref().map(|look| pixel_encoding(&look.encoding)).unwrap_or_default()
}

pub(super) fn role(topic: &Topic) -> StreamKind {
    let name = topic.name.to_lowercase();
    let has = |word: &str| name.contains(word);
    let infrared = has("/infra") || name.split(['/', '_']).any(|word| word == "ir");
    match (topic.kind.as_str(), encoding(topic).as_str()) {
        ("Imu", _) if has("gyro") => StreamKind::Gyro,
        ("Imu", _) if has("accel") => StreamKind::Accel,
        ("Imu", _) => StreamKind::Imu,
        _ if topic.look.is_none() || has("confidence") || has("disparity") => StreamKind::Other,
        // The SDK's encodings are the opposite of ROS's, but its names are sure.
        _ if realsense::owns(&name) && has("/depth_") => StreamKind::Depth,
        _ if infrared && !has("aligned_depth") => StreamKind::Infrared,
        _ if realsense::owns(&name) => StreamKind::Colour,
        (_, "16uc1" | "32fc1" | "64fc1") => StreamKind::Depth,
        (_, "mono16" | "png") if has("depth") => StreamKind::Depth,
        _ => StreamKind::Colour,
    }
}

/// Every topic, but of a RealSense recording only the streams, since each setting is a topic there.
pub(super) fn streams(catalogue: &Catalogue) -> Vec<StreamInfo> {
    let of_sdk = catalogue.topics.iter().any(|topic| realsense::owns(&topic.name));
    let listed = |topic: &&Topic| !of_sdk || topic.look.is_some() || topic.kind == "Imu";
    let describe = |topic: &Topic| {
        let mut stream = StreamInfo::new(&topic.name, role(topic));
        if let Some(look) = &topic.look {
            (stream.size, stream.encoding) = (look.size, Some(look.encoding.clone()));
            return stream.with_stamps(topic.shots.iter().map(|s| Stamp::from_nanos(s.stamp_ns)));
        }
        let [first, last] = topic.log_span_ns.map(Stamp::from_nanos);
        stream.rate_hz =
            (first < last).then(|| (topic.count - 1) as f64 / last.seconds_since(first));
        (stream.count, stream.encoding) = (Some(topic.count), Some(topic.kind.clone()));
        stream
    };
    let mut streams: Vec<_> = catalogue.topics.iter().filter(listed).map(describe).collect();
    streams.sort_by(|a, b| a.name.cmp(&b.name));
    streams
}

/// How many leading parts two names share. The topics of one camera share the most.
fn kinship(a: &Topic, b: &Topic) -> usize {
    a.name.split('/').zip(b.name.split('/')).take_while(|(a, b)| a == b).count()
}

/// Colour and depth.
pub(super) fn choose<'a>(
    catalogue: &'a Catalogue,
    given: &Topics,
    warnings: &mut Vec<String>,
) -> Result<[&'a Topic; 2], BagFault> {
    let mut images: Vec<_> = catalogue.topics.iter().filter(|t| !t.shots.is_empty()).collect();
    images.sort_by_key(|topic| &topic.name);
    let candidates = |name: &Option<String>, kind, noun: &str| {
        let fits = |topic: &&Topic| match name.as_deref().map(|name| name.trim_matches('/')) {
            Some(name) => topic.name[1..]
                .strip_prefix(name)
                .is_some_and(|rest| matches!(rest, "" | "/compressed" | "/compressedDepth")),
            None => role(topic) == kind,
        };
        let found: Vec<_> = images.iter().copied().filter(fits).collect();
        let all: Vec<_> = images.iter().map(|t| format!("{} ({})", t.name, encoding(t))).collect();
        let choices = match all[..] {
            [] => "it holds no whole image at all".into(),
            _ => format!("pass `Topics::{noun}` with one of {}", all.join(", ")),
        };
        let wanted = name.as_ref().map_or(format!("{noun} images"), |n| format!("images on {n}"));
        if found.is_empty() { Err(BagFault::NoTopic { wanted, choices }) } else { Ok(found) }
    };
    let colours = candidates(&given.colour, StreamKind::Colour, "colour")?;
    let depths = candidates(&given.depth, StreamKind::Depth, "depth")?;

    let rank = |&[colour, depth]: &[&Topic; 2]| {
        let named =
            |words: &[&str]| words.iter().any(|word| colour.name.to_lowercase().contains(word));
        let grey = matches!(encoding(colour).as_str(), "mono8" | "8uc1" | "mono16");
        let derived = named(&["/depth/", "_to_depth", "fisheye"]);
        let camera = (derived, grey, !named(&["color", "colour", "rgb"]));
        // Unlike `compressedDepth`, that transport turns depth into a JPEG by default.
        let is_lossy = depth.name.ends_with("/compressed");
        let transport = (is_lossy, colour.is_compressed(), depth.is_compressed());
        (camera, Reverse(kinship(colour, depth)), !standard::is_aligned(depth), transport)
    };
    let pairs = colours.iter().flat_map(|&colour| depths.iter().map(move |&depth| [colour, depth]));
    let chosen = pairs.min_by_key(rank).unwrap_or([colours[0], depths[0]]);
    for (noun, all, chosen) in [("colour", &colours, chosen[0]), ("depth", &depths, chosen[1])] {
        let others = all.iter().map(|topic| topic.name.as_str()).filter(|&n| n != chosen.name);
        let others = others.collect::<Vec<_>>().join(" or ");
        if !others.is_empty() {
            warnings
                .push(format!("{noun} is {}; `Topics::{noun}` can choose {others}", chosen.name));
        }
    }
    Ok(chosen)
}
