//! Reads the calibration from the topics that ROS camera drivers publish.

use super::camera_info::{self, TopicLens};
use super::stated::StatedCalibration;
use crate::formats::Parsed;
use crate::formats::ros::messages::{Extrinsics, Header};
use crate::geometry::Pose;
use crate::source::calibration::StatedLens;
use crate::source::ros::index::BagIndex;
use crate::source::ros::topic::Topic;
use crate::source::{StreamKind, sdk};

/// An extrinsics message of this length has room for a header before its twelve numbers.
const STAMPED_EXTRINSICS_BYTES: usize = 12 + 12 * size_of::<f64>();

pub(super) fn read(index: &BagIndex, colour: &Topic, depth: &Topic) -> StatedCalibration {
    // Our own recordings write floats in metres, and say which steps the camera counted in.
    let keys = ["depth_steps_per_metre", "depth_units_per_metre"];
    let depth_units_per_metre = match keys.iter().find_map(|&key| depth.metadata.get(key)) {
        Some(units) => units.parse().ok().map(|units| (units, "the depth channel".into())),
        None => (depth.encoding() == "16uc1").then(|| (1000.0, "ROS's rule for 16UC1".into())),
    };
    // With stereo, `depth` is an infrared topic, which does not name the camera. Another topic may.
    let mut topics = std::iter::once(depth).chain(&index.topics);
    StatedCalibration {
        colour: lens(index, colour),
        depth: lens(index, depth),
        colour_from_depth: published_extrinsics(index, colour, depth)
            .or_else(|| tf_extrinsics(index, colour, depth)),
        is_aligned: depth.is_aligned_depth() && colour.stream_kind() != StreamKind::Infrared,
        depth_units_per_metre,
        camera: topics.find_map(|topic| topic.metadata.get("camera")).cloned(),
    }
}

/// Splits `/camera/color/image_raw/compressed` into `/camera/color` and `image_raw`.
fn namespace_and_image(topic: &Topic) -> (&str, &str) {
    topic.base_name().rsplit_once('/').unwrap_or_default()
}

fn lens(index: &BagIndex, topic: &Topic) -> Parsed<TopicLens> {
    let (namespace, image) = namespace_and_image(topic);
    let names = [
        format!("{namespace}/{image}/camera_info"),
        format!("{namespace}/{image}_camera_info"),
        format!("{namespace}/camera_info"),
    ];
    let mut infos = names.iter().filter_map(|name| index.topic(name));
    let info = infos.find(|info| info.first_message.is_some());
    let info = info.ok_or_else(|| format!("there is no {}", names[2]))?;
    camera_info::read(info, image.contains("rect") && !is_misnamed_as_rectified(index, topic, info))
}

/// `image_rect_raw` is rectified, as `image_proc` names it, unless `realsense2_camera` or our own
/// recorder wrote it. Those pass on what the camera sent, and so state a P that equals K.
fn is_misnamed_as_rectified(index: &BagIndex, topic: &Topic, info: &Topic) -> bool {
    let (namespace, image) = namespace_and_image(topic);
    let has_raw_sibling = index.topic(&format!("{namespace}/image_raw")).is_some();
    // Only a RealSense's colour has distortion, so its other streams are right either way.
    let is_realsense_colour = namespace.ends_with("/color")
        && !has_raw_sibling
        && info.lens_changes.first().is_none_or(|lens| {
            lens.p[0] == 0.0 || StatedLens::pinhole_in(&lens.k) == StatedLens::pinhole_in(&lens.p)
        });
    let is_ours = topic.metadata.contains_key("depth_units_per_metre");
    image.contains("rect_raw") && (is_realsense_colour || is_ours)
}

/// Reads `colour_from_depth` from the topic on which realsense2_camera publishes it.
fn published_extrinsics(index: &BagIndex, colour: &Topic, depth: &Topic) -> Option<(Pose, String)> {
    let node = namespace_and_image(colour).0.strip_suffix("/color")?;
    if namespace_and_image(depth).0 != format!("{node}/depth") {
        return None;
    }
    let topic = index.topic(&format!("{node}/extrinsics/depth_to_color"))?;
    let payload = topic.first_payload()?;
    let Extrinsics { rotation, translation } = if payload.bytes().len() >= STAMPED_EXTRINSICS_BYTES
    {
        payload.decode::<(Header<'_>, Extrinsics)>().ok()?.1
    } else {
        payload.decode().ok()?
    };
    Some((sdk::extrinsics(rotation, translation)?, topic.name.clone()))
}

/// Looks up `colour_from_depth` between the frames that the images name.
fn tf_extrinsics(index: &BagIndex, colour: &Topic, depth: &Topic) -> Option<(Pose, String)> {
    let target = &colour.format.as_ref()?.frame_id;
    let source = &depth.format.as_ref()?.frame_id;
    if source.is_empty() {
        return None;
    }
    let colour_from_depth = index.tf_tree.lookup(target, source)?;
    Some((colour_from_depth, format!("the transform from {source} to {target}")))
}
