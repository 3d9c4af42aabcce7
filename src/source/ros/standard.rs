//! What a recording of ROS camera drivers states, and where.

use super::calibration::Statements;
use super::catalogue::{Catalogue, Topic};
use super::error::Parsed;
use super::lens::Stated;
use super::topics::{encoding, role};
use crate::geometry::Pose;
use crate::source::StreamKind;
use crate::source::sdk::extrinsics;

/// A topic's camera and the name of its image, without the suffix of a compressed transport.
fn split(image: &Topic) -> (&str, &str) {
    let name = ["/compressed", "/compressedDepth"].iter().find_map(|s| image.name.strip_suffix(s));
    name.unwrap_or(&image.name).rsplit_once('/').unwrap_or_default()
}

pub(super) fn is_aligned(depth: &Topic) -> bool {
    ["aligned_depth_to_color", "depth_registered", "depth_to_rgb"]
        .iter()
        .any(|word| depth.name.contains(word))
}

fn lens(catalogue: &Catalogue, image: &Topic) -> Parsed<Stated> {
    let (camera, leaf) = split(image);
    let names = [
        format!("{camera}/{leaf}/camera_info"),
        format!("{camera}/{leaf}_camera_info"),
        format!("{camera}/camera_info"),
    ];
    let topic = names.iter().find_map(|name| Some((name, catalogue.named(name)?.first()?)));
    let (name, wire) = topic.ok_or_else(|| format!("there is no {}", names[2]))?;
    // realsense2_camera's `image_rect_raw` is as the camera sent it, and is described as such.
    let rectified = leaf.contains("rect") && !leaf.contains("rect_raw");
    Stated::from_camera_info(wire, name, rectified).map_err(|cause| format!("{name}: {cause}"))
}

fn colour_from_depth(
    catalogue: &Catalogue,
    colour: &Topic,
    depth: &Topic,
) -> Option<(Pose, String)> {
    let published = || {
        let node = split(colour).0.strip_suffix("/color")?;
        let topic = catalogue.named(&format!("{node}/extrinsics/depth_to_color"))?;
        let mut wire = topic.first().filter(|_| split(depth).0 == format!("{node}/depth"))?;
        // In ROS 1 it has a header, which the SDK's twelve numbers do not.
        if wire.rest().len() >= 12 * 8 + 12 {
            wire.header().ok()?;
        }
        Some((extrinsics(wire.f64s().ok()?, wire.f64s().ok()?)?, topic.name.clone()))
    };
    published().or_else(|| {
        let (target, source) = (&colour.look.as_ref()?.frame, &depth.look.as_ref()?.frame);
        let pose = catalogue.transforms.between(target, source).filter(|_| !source.is_empty())?;
        Some((pose, format!("the transform from {source} to {target}")))
    })
}

pub(super) fn statements(catalogue: &Catalogue, colour: &Topic, depth: &Topic) -> Statements {
    let stated = depth.facts.get("depth_units_per_metre");
    let depth_units_per_metre = match stated {
        Some(units) => units.parse().ok().map(|units| (units, "the depth channel".into())),
        None => (encoding(depth) == "16uc1").then(|| (1000.0, "ROS's rule for 16UC1".into())),
    };
    Statements {
        colour: lens(catalogue, colour),
        depth: lens(catalogue, depth),
        colour_from_depth: colour_from_depth(catalogue, colour, depth),
        aligned: is_aligned(depth) && role(colour) != StreamKind::Infrared,
        depth_units_per_metre,
        // With stereo, `depth` is an infrared topic, which does not name the camera.
        camera: [depth]
            .into_iter()
            .chain(&catalogue.topics)
            .find_map(|t| t.facts.get("camera"))
            .cloned(),
    }
}
