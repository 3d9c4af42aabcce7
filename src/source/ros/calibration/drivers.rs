//! Reads the calibration from the topics that ROS camera drivers publish.

use super::lens::StatedLens;
use super::stated::StatedCalibration;
use crate::formats::Parsed;
use crate::formats::ros::messages::{Extrinsics, Header};
use crate::geometry::Pose;
use crate::source::ros::index::BagIndex;
use crate::source::ros::topic::Topic;
use crate::source::{StreamKind, sdk};

/// An extrinsics message of this length has room for a header before its twelve numbers.
const STAMPED_EXTRINSICS_BYTES: usize = 12 + 12 * size_of::<f64>();

pub(super) fn read(index: &BagIndex, colour: &Topic, depth: &Topic) -> StatedCalibration {
    let depth_units_per_metre = match depth.metadata.get("depth_units_per_metre") {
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
    let transports = ["/compressed", "/compressedDepth"];
    let name = transports.iter().find_map(|transport| topic.name.strip_suffix(transport));
    name.unwrap_or(&topic.name).rsplit_once('/').unwrap_or_default()
}

fn lens(index: &BagIndex, topic: &Topic) -> Parsed<StatedLens> {
    let (namespace, image) = namespace_and_image(topic);
    let names = [
        format!("{namespace}/{image}/camera_info"),
        format!("{namespace}/{image}_camera_info"),
        format!("{namespace}/camera_info"),
    ];
    let found = names.iter().find_map(|name| Some((name, index.topic(name)?.first_payload()?)));
    let (name, payload) = found.ok_or_else(|| format!("there is no {}", names[2]))?;
    let info = payload.decode().map_err(|cause| format!("{name}: {cause}"))?;
    // realsense2_camera's `image_rect_raw` is as the camera sent it, so K and D describe it.
    if image.contains("rect") && !image.contains("rect_raw") {
        Ok(StatedLens::rectified(info, name))
    } else {
        Ok(StatedLens::raw(info, name))
    }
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
