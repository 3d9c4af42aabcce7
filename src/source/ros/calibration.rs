//! Puts together what a bag says of its lenses.

use super::catalogue::Topic;
use super::error::Parsed;
use super::lens::Stated;
use crate::geometry::{Calibration, DepthCamera, Intrinsics, Pose, Size};
use crate::source::BagFault;

/// What a recording says of its camera. Each string tells where.
pub(super) struct Statements {
    pub colour: Parsed<Stated>,
    pub depth: Parsed<Stated>,
    pub colour_from_depth: Option<(Pose, String)>,
    /// Whether the depth topic's name says that it is seen from the colour camera.
    pub aligned: bool,
    pub depth_units_per_metre: Option<(f64, String)>,
    pub camera: Option<String>,
}

/// The chosen streams, and what is said of them.
pub(super) struct Rig<'a> {
    pub topics: [&'a Topic; 2],
    pub sizes: [Size; 2],
    pub stated: &'a Statements,
}

impl Rig<'_> {
    /// The lens of stream 0 or 1, and its topic.
    fn lens(&self, i: usize, warnings: &mut Vec<String>) -> Result<(Intrinsics, &str), BagFault> {
        let stated = [&self.stated.colour, &self.stated.depth][i].as_ref().map_err(String::clone);
        (stated.and_then(|stated| Ok((stated.lens(self.sizes[i], warnings)?, &*stated.origin))))
            .map_err(|cause| BagFault::NoLens { topic: self.topics[i].name.clone(), cause })
    }

    /// All but the depth units.
    pub fn recorded(&self, warnings: &mut Vec<String>) -> Result<(Calibration, String), BagFault> {
        let Statements { aligned, colour_from_depth, .. } = self.stated;
        let same_size = self.sizes[0] == self.sizes[1];
        let registered = |(lens, origin): (Intrinsics, &str)| {
            Ok((Calibration::registered(lens, 0.0), format!("{origin}, with depth aligned to it")))
        };
        if *aligned && same_size {
            // Both topics' camera_info then describe the colour camera.
            let lens = self.lens(0, warnings);
            return registered(lens.or_else(|fault| self.lens(1, warnings).or(Err(fault)))?);
        }
        let (colour, depth) = (self.lens(0, warnings)?, self.lens(1, warnings));
        let place = match colour_from_depth {
            _ if *aligned => Some((Pose::identity(), "the depth topic's name")),
            place => place.as_ref().map(|(pose, origin)| (*pose, origin.as_str())),
        };
        let apart = place.is_some_and(|(pose, _)| {
            pose.translation.vector.norm() > 1e-6 || pose.rotation.angle() > 1e-6
        });
        let [colour_name, depth_name] = self.topics.map(|topic| topic.name.clone());
        if same_size && !apart && depth.as_ref().map_or(true, |depth| depth.0 == colour.0) {
            if place.is_none() {
                warnings.push(format!(
                    "nothing tells {depth_name} from the camera of {colour_name}, so it is taken \
                     for aligned; if it is not, pass `CalibrationOverride::calibration`"
                ));
            }
            return registered(colour);
        }
        let (depth, depth_origin) = depth?;
        let (colour_from_depth, place_origin) =
            place.ok_or(BagFault::NoExtrinsics { colour: colour_name, depth: depth_name })?;
        let camera = DepthCamera::new(depth, &colour_from_depth);
        let mut calibration = Calibration::registered(colour.0, 0.0);
        calibration.depth = Some(if same_size { camera } else { camera.with_size(self.sizes[1]) });
        let origin =
            format!("{}; depth lens from {depth_origin}; extrinsics from {place_origin}", colour.1);
        Ok((calibration, origin))
    }
}
