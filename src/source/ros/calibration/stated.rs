//! Combines the intrinsics and extrinsics that a bag states into one calibration.

use super::lens::StatedLens;
use crate::formats::Parsed;
use crate::geometry::{Calibration, DepthCamera, Intrinsics, Pose, Size};
use crate::source::BagFault;
use crate::source::calibration::Sizes;
use crate::source::ros::topic::Topic;

/// What a bag states of its camera. A string beside a value names its origin, for the user.
pub struct StatedCalibration {
    pub colour: Parsed<StatedLens>,
    pub depth: Parsed<StatedLens>,
    pub colour_from_depth: Option<(Pose, String)>,
    /// Whether the depth topic's name says that it is registered to the colour camera.
    pub is_aligned: bool,
    pub depth_units_per_metre: Option<(f64, String)>,
    /// The name of the device.
    pub camera: Option<String>,
}

/// The selected topics, the sizes of their images, and what the bag states of them.
pub(in crate::source::ros) struct Rig<'a> {
    pub colour: &'a Topic,
    pub depth: &'a Topic,
    pub sizes: Sizes,
    pub stated: &'a StatedCalibration,
}

impl Rig<'_> {
    /// Returns the calibration and its origin. Its depth scale is left at 0.
    pub fn calibration(
        &self,
        warnings: &mut Vec<String>,
    ) -> Result<(Calibration, String), BagFault> {
        let Self { sizes, stated, .. } = *self;
        let same_size = sizes.colour == sizes.depth;
        let colour = lens_of(self.colour, &stated.colour, sizes.colour, warnings);
        let mut depth = || lens_of(self.depth, &stated.depth, sizes.depth, warnings);
        if stated.is_aligned && same_size {
            // The camera_info of either topic then describes the colour camera.
            return Ok(registered(colour.or_else(|fault| depth().or(Err(fault)))?));
        }
        let colour = colour?;
        let depth = depth();
        let extrinsics = if stated.is_aligned {
            Some((Pose::identity(), "the depth topic's name"))
        } else {
            stated.colour_from_depth.as_ref().map(|(pose, origin)| (*pose, origin.as_str()))
        };
        let is_displaced = extrinsics.is_some_and(|(pose, _)| {
            pose.translation.vector.norm() > 1e-6 || pose.rotation.angle() > 1e-6
        });
        let has_own_lens = depth.as_ref().is_ok_and(|depth| depth.intrinsics != colour.intrinsics);
        let colour_name = self.colour.name.clone();
        let depth_name = self.depth.name.clone();
        if same_size && !is_displaced && !has_own_lens {
            if extrinsics.is_none() {
                warnings.push(format!(
                    "nothing distinguishes the camera of {depth_name} from that of {colour_name}, \
                     so depth is taken for aligned; if it is not, pass \
                     `CalibrationOverride::calibration`"
                ));
            }
            return Ok(registered(colour));
        }
        let depth = depth?;
        let (colour_from_depth, extrinsics_origin) =
            extrinsics.ok_or(BagFault::NoExtrinsics { colour: colour_name, depth: depth_name })?;
        let camera = DepthCamera::new(depth.intrinsics, &colour_from_depth);
        let mut calibration = Calibration::registered(colour.intrinsics, 0.0);
        calibration.depth = Some(if same_size { camera } else { camera.with_size(sizes.depth) });
        let origin = format!(
            "{}; depth lens from {}; extrinsics from {extrinsics_origin}",
            colour.origin, depth.origin
        );
        Ok((calibration, origin))
    }
}

/// The intrinsics of a topic's images, and the topic that states them.
struct TopicLens<'a> {
    intrinsics: Intrinsics,
    origin: &'a str,
}

fn lens_of<'a>(
    topic: &Topic,
    stated: &'a Parsed<StatedLens>,
    size: Size,
    warnings: &mut Vec<String>,
) -> Result<TopicLens<'a>, BagFault> {
    let unknown = |cause| BagFault::NoLens { topic: topic.name.clone(), cause };
    let stated = stated.as_ref().map_err(|cause| unknown(cause.clone()))?;
    let intrinsics = stated.intrinsics(size, warnings).map_err(unknown)?;
    Ok(TopicLens { intrinsics, origin: &stated.origin })
}

fn registered(TopicLens { intrinsics, origin }: TopicLens<'_>) -> (Calibration, String) {
    (Calibration::registered(intrinsics, 0.0), format!("{origin}, with depth aligned to it"))
}
