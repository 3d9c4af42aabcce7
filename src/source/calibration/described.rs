//! Finds the cameras that a YAML or JSON document describes, as ROS, OpenCV, Kalibr, ORB-SLAM and
//! people's own scripts write them.

use super::lens::StatedLens;
use crate::formats::Parsed;
use crate::formats::yaml::{self, Yaml};
use crate::geometry::Size;

// Keys are compared in lower case, with their letters and digits alone.
const MATRIX: &[&str] = &[
    "cameramatrix",
    "k",
    "intrinsics",
    "intrinsic",
    "intrinsicmatrix",
    "intrinsicsmatrix",
    "camk",
    "mtx",
    "m1",
    "k1",
];
/// The first is the start of every usual name, such as `dist_coeffs`.
const DISTORTION: &[&str] = &["dist*", "coeffs", "d", "d1"];
/// Parts of keys that begin like those, but hold something else.
const NOT_VALUES: [&str; 4] = ["model", "type", "center", "distance"];
const DEPTH_SCALE: &[&str] =
    &["depthscale", "depthmapfactor", "depthfactor", "depthunits", "pngdepthscale"];

pub struct DescribedCamera {
    /// The keys that lead to it, and any name or topic that it gives itself.
    pub label: String,
    pub lens: Parsed<StatedLens>,
}

/// Every camera in `document`, in order.
pub fn described_cameras(document: &Yaml, origin: &str) -> Vec<DescribedCamera> {
    let mut cameras = Vec::new();
    collect(document, String::new(), origin, &mut cameras);
    cameras
}

/// The depth scale that `document` states anywhere, in units a metre.
pub fn described_depth_scale(document: &Yaml) -> Option<f64> {
    let stated = field(document, DEPTH_SCALE).and_then(yaml::number).filter(|&scale| scale > 0.0);
    // It is written as 1000, as 0.001 in single precision, or by BOP as the millimetres of a step.
    let units = stated.map(|scale| match scale {
        ..0.02 => (1.0 / scale).round(),
        0.02..1.0 => (1000.0 / scale).round(),
        _ => scale,
    });
    // A factor of 1 stands for floats, which need none.
    let below = || yaml::entries(document).find_map(|(_, value)| described_depth_scale(value));
    units.filter(|&units| units > 1.0).or_else(below)
}

fn collect(node: &Yaml, label: String, origin: &str, cameras: &mut Vec<DescribedCamera>) {
    if let Some(pinhole) = pinhole(node) {
        let own_names = [&node["camera_name"], &node["rostopic"], &node["header"]["frame_id"]];
        let label =
            own_names.iter().filter_map(|name| name.as_str()).fold(label, |a, b| a + " " + b);
        cameras.push(DescribedCamera { label, lens: pinhole.and_then(|k| lens(node, k, origin)) });
        return;
    }
    for (key, value) in yaml::entries(node) {
        collect(value, format!("{label} {key}"), origin, cameras);
    }
}

/// The value of the first of `names` that is a key. ORB-SLAM prefixes its keys, as in `Camera.fx`.
fn field<'a>(node: &'a Yaml, names: &[&str]) -> Option<&'a Yaml> {
    let plain = |key: &str| {
        let key = key.to_lowercase();
        let prefixes = ["camera.", "camera1.", "rgbd."];
        let key = prefixes.iter().find_map(|prefix| key.strip_prefix(prefix)).unwrap_or(&key);
        key.replace(|c: char| !c.is_alphanumeric(), "")
    };
    let fits = |key: String, name: &str| match name.strip_suffix('*') {
        Some(start) => key.starts_with(start) && !NOT_VALUES.iter().any(|word| key.contains(word)),
        None => key == name,
    };
    let named = |name: &&str| yaml::entries(node).find(|(key, _)| fits(plain(key), name));
    names.iter().find_map(named).map(|(_, value)| value)
}

fn number(node: &Yaml, names: &[&str]) -> Option<f64> {
    field(node, names).and_then(yaml::number)
}

/// Returns `None` if `node` is no camera, and an error if it is one that cannot be used.
fn pinhole(node: &Yaml) -> Option<Parsed<[f64; 4]>> {
    let names: [&[&str]; 4] = [&["fx"], &["fy"], &["cx", "ppx"], &["cy", "ppy"]];
    if field(node, names[0]).is_some() {
        return Some(match names.map(|names| number(node, names)) {
            [Some(fx), Some(fy), Some(cx), Some(cy)] => Ok([fx, fy, cx, cy]),
            _ => Err("needs a number with a decimal point for each of fx, fy, cx and cy".into()),
        });
    }
    let is_list = |value: &&Yaml| value.is_array() || value["data"].is_array();
    let matrix = MATRIX.iter().filter_map(|name| field(node, &[name])).find(is_list)?;
    if let Some(model) = node["camera_model"].as_str().filter(|&model| model != "pinhole") {
        return Some(Err(format!("has the camera model `{model}`, but only `pinhole` is read")));
    }
    Some(match yaml::numbers(matrix).as_deref() {
        Some(&[fx, fy, cx, cy])
        | Some(&[fx, _, cx, 0.0, fy, cy, 0.0, 0.0, 1.0])
        // Open3D and MATLAB write it by columns.
        | Some(&[fx, 0.0, 0.0, _, fy, 0.0, cx, cy, 1.0]) => Ok([fx, fy, cx, cy]),
        _ => Err("has a camera matrix that is not `fx 0 cx 0 fy cy 0 0 1`".into()),
    })
}

fn lens(node: &Yaml, pinhole: [f64; 4], origin: &str) -> Parsed<StatedLens> {
    let model = field(node, &["distortionmodel", "model", "type"]).and_then(Yaml::as_str);
    let is_fisheye = number(node, &["fisheyemodel"]) == Some(1.0);
    let model = if is_fisheye { "fisheye" } else { model.unwrap_or_default() };
    let named = match model.to_lowercase().starts_with("kannala") {
        true => &["k1", "k2", "k3", "k4"][..],
        false => &["k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6"],
    };
    let by_name = |node| named.iter().map(|name| number(node, &[name]).unwrap_or(0.0)).collect();
    let distortion = match field(node, DISTORTION) {
        None | Some(Yaml::Null | Yaml::Boolean(_)) => by_name(node),
        Some(Yaml::String(name)) if !name.contains(char::is_numeric) => by_name(node),
        Some(table) if field(table, &["k1"]).is_some() => by_name(table),
        Some(list) => yaml::numbers(list).ok_or("has a distortion that is no list of numbers")?,
    };
    let sides = |node, names: [&[&str]; 2]| names.map(|names| number(node, names).unwrap_or(0.0));
    let size = |[width, height]: [f64; 2]| Size::new(width as usize, height as usize);
    let resolution = field(node, &["resolution", "imagesize"]).and_then(yaml::array);
    let roi = &node["roi"];
    let region =
        (sides(roi, [&["xoffset"], &["yoffset"]]), size(sides(roi, [&["width"], &["height"]])));
    Ok(StatedLens {
        origin: origin.into(),
        size: size(resolution.unwrap_or(sides(
            node,
            [&["imagewidth", "width", "w"], &["imageheight", "height", "h"]],
        ))),
        pinhole,
        distortion_model: model.into(),
        distortion,
        baseline_m: 0.0,
        region: Some(region).filter(|(_, size)| size.width > 0 && size.height > 0),
        binning: sides(node, [&["binningx"], &["binningy"]]).map(|pixels| pixels as usize),
    })
}
