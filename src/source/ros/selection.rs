//! Selects the colour topic and the depth topic that are tracked.

use super::image_message::Carrier;
use super::index::BagIndex;
use super::topic::Topic;
use crate::source::{BagFault, StreamKind};
use std::cmp::Reverse;

/// The topics to read from a recording that has several. One that is not named is chosen by content.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Topics {
    /// The topic of the colour images.
    pub colour: Option<String>,
    /// The topic of the depth images or, with `stereo`, of the left images.
    pub depth: Option<String>,
    /// Whether frames carry a stereo pair in place of depth. They always do if there is no depth.
    pub stereo: bool,
}

impl Topics {
    /// Sets the colour topic.
    pub fn with_colour(self, colour: Option<String>) -> Self {
        Self { colour, ..self }
    }

    /// Sets the depth topic.
    pub fn with_depth(self, depth: Option<String>) -> Self {
        Self { depth, ..self }
    }

    /// Sets whether frames carry a stereo pair in place of depth.
    pub fn with_stereo(self, stereo: bool) -> Self {
        Self { stereo, ..self }
    }
}

/// Returns the best pair of topics that fits the request, and warns of any alternatives.
pub(super) fn colour_and_depth<'a>(
    index: &'a BagIndex,
    requested: &Topics,
    warnings: &mut Vec<String>,
) -> Result<[&'a Topic; 2], BagFault> {
    let mut topics: Vec<_> = index.topics.iter().filter(|topic| !topic.images.is_empty()).collect();
    topics.sort_by_key(|topic| &topic.name);
    // A camera without colour has its infrared images tracked, but not one whose colour was lost.
    let has = |kind| topics.iter().any(|topic| topic.stream_kind() == kind);
    let mut names = index.topics.iter().map(|topic| topic.name.to_lowercase());
    let has_colour_camera = has(StreamKind::Colour)
        || names.any(|name| name.contains("/color") || name.contains("/rgb/"));
    let is_infrared_only = !has_colour_camera && has(StreamKind::Infrared);
    let kind = if is_infrared_only { StreamKind::Infrared } else { StreamKind::Colour };
    let colours = candidates(&topics, requested.colour.as_deref(), kind, "colour")?;
    let depths = candidates(&topics, requested.depth.as_deref(), StreamKind::Depth, "depth")?;

    let pairs = colours.iter().flat_map(|&colour| depths.iter().map(move |&depth| [colour, depth]));
    let best = pairs.min_by_key(|&[colour, depth]| Rank::of(colour, depth));
    let [colour, depth] = best.expect("each stream has a candidate");
    for (noun, candidates, chosen) in [("colour", &colours, colour), ("depth", &depths, depth)] {
        let chosen = chosen.name.as_str();
        let names = candidates.iter().map(|topic| topic.name.as_str());
        let others = names.filter(|&name| name != chosen).collect::<Vec<_>>().join(" or ");
        if !others.is_empty() {
            warnings.push(format!("{noun} is {chosen}; `Topics::{noun}` can choose {others}"));
        }
    }
    Ok([colour, depth])
}

/// The topics that have the requested name, or without a name those of `kind`. There is at least one.
fn candidates<'a>(
    image_topics: &[&'a Topic],
    name: Option<&str>,
    kind: StreamKind,
    noun: &str,
) -> Result<Vec<&'a Topic>, BagFault> {
    let fits = |topic: &&Topic| match name {
        Some(name) => {
            let name = format!("/{}", name.trim_matches('/'));
            let is_part =
                topic.carrier.is_some_and(Carrier::is_rgbd) && topic.stream_kind() == kind;
            topic.name == name
                || topic.base_name() == name
                || is_part && topic.name.starts_with(&(name + "/"))
        }
        None => topic.stream_kind() == kind,
    };
    let found: Vec<_> = image_topics.iter().copied().filter(fits).collect();
    if !found.is_empty() {
        return Ok(found);
    }
    let describe = |topic: &&Topic| format!("{} ({})", topic.name, topic.encoding());
    let all: Vec<_> = image_topics.iter().map(describe).collect();
    let choices = match all[..] {
        [] => "it holds no whole image at all".into(),
        _ => format!("pass `Topics::{noun}` with one of {}", all.join(", ")),
    };
    let wanted = name.map_or(format!("{noun} images"), |name| format!("images on {name}"));
    Err(BagFault::NoTopic { wanted, choices })
}

/// Orders pairs of topics, best first. An earlier field outweighs all later ones.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    /// An RGBD message repeats what its camera's own topics hold.
    is_from_rgbd: bool,
    /// The colour topic is a rendering of depth, is registered to depth, or is from a fisheye.
    colour_is_secondary: bool,
    colour_is_grey: bool,
    colour_is_not_named_so: bool,
    /// The topics of one camera share the most leading parts of their names.
    shared_name_parts: Reverse<usize>,
    depth_is_unaligned: bool,
    /// Unlike `compressedDepth`, the `compressed` transport turns depth into a JPEG by default.
    depth_is_lossy: bool,
    colour_is_compressed: bool,
    depth_is_compressed: bool,
}

impl Rank {
    fn of(colour: &Topic, depth: &Topic) -> Self {
        let colour_name = colour.name.to_lowercase();
        let colour_has = |words: &[&str]| words.iter().any(|word| colour_name.contains(word));
        Self {
            is_from_rgbd: [colour, depth].iter().any(|t| t.carrier.is_some_and(Carrier::is_rgbd)),
            colour_is_secondary: colour_has(&["/depth/", "_to_depth", "fisheye"]),
            colour_is_grey: matches!(colour.encoding().as_str(), "mono8" | "8uc1" | "mono16"),
            colour_is_not_named_so: !colour_has(&["color", "colour", "rgb"]),
            shared_name_parts: Reverse(colour.shared_name_parts(depth)),
            depth_is_unaligned: !depth.is_aligned_depth(),
            depth_is_lossy: depth.name.ends_with("/compressed"),
            colour_is_compressed: colour.is_compressed(),
            depth_is_compressed: depth.is_compressed(),
        }
    }
}
