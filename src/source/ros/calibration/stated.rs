//! Combines the intrinsics and extrinsics that a bag states into one calibration.

use super::camera_info::TopicLens;
use crate::formats::Parsed;
use crate::geometry::{Calibration, DepthCamera, Intrinsics, Pose, Size};
use crate::source::BagFault;
use crate::source::calibration::Sizes;
use crate::source::ros::topic::Topic;
use nalgebra::{Quaternion, UnitQuaternion};

/// No RGB-D camera's two sensors are turned further from each other than this.
const MAX_ROTATION_RAD: f64 = std::f64::consts::FRAC_PI_4;

/// What a bag states of its camera. A string beside a value names its origin, for the user.
pub struct StatedCalibration {
    pub colour: Parsed<TopicLens>,
    pub depth: Parsed<TopicLens>,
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
        let depth = lens_of(self.depth, &stated.depth, sizes.depth, warnings);
        // Depth may be aligned to the rectified image while colour is raw. Each lens then counts.
        let (colour, depth) = match (colour, depth) {
            (Ok(only), Err(_)) | (Err(_), Ok(only)) if stated.is_aligned && same_size => {
                return Ok(registered(only));
            }
            (colour, depth) => (colour?, depth),
        };
        let between_frames = match &stated.colour_from_depth {
            _ if stated.is_aligned => Some((Pose::identity(), "the depth topic's name")),
            Some((pose, origin)) => {
                Some((self.between_optical_frames(pose, origin, warnings)?, origin.as_str()))
            }
            None => None,
        };
        let extrinsics = between_frames.map(|(pose, origin)| {
            let depth_image_from_frame =
                depth.as_ref().map_or(colour.image_from_frame, |depth| depth.image_from_frame);
            (colour.image_from_frame * pose * depth_image_from_frame.inverse(), origin)
        });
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

    /// Simulators often stamp an image with the camera's body frame, whose x looks forward, in
    /// place of its optical one. This takes the quarter turn between the two out of `stated`.
    fn between_optical_frames(
        &self,
        stated: &Pose,
        origin: &str,
        warnings: &mut Vec<String>,
    ) -> Result<Pose, BagFault> {
        let is_plausible = |pose: &Pose| pose.rotation.angle() < MAX_ROTATION_RAD;
        if is_plausible(stated) {
            return Ok(*stated);
        }
        let body_from_optical =
            UnitQuaternion::new_unchecked(Quaternion::new(0.5, -0.5, 0.5, -0.5));
        let mended = [
            (self.colour, body_from_optical.inverse() * stated),
            (self.depth, stated * body_from_optical),
        ];
        let Some((topic, pose)) = mended.into_iter().find(|(_, pose)| is_plausible(pose)) else {
            let degrees = stated.rotation.angle().to_degrees();
            return Err(BagFault::Container(format!(
                "{origin} turns depth by {degrees:.0} degrees against colour, so they would not \
                 share a view; correct it, or pass `CalibrationOverride::calibration`"
            )));
        };
        warnings.push(format!(
            "{origin} has the quarter turn between a body frame and an optical one, so the frame \
             of {} is taken for the camera's body; stamp its images with the optical frame",
            topic.name
        ));
        Ok(pose)
    }
}

/// The intrinsics of a topic's images, and the topic that states them.
struct ImageLens<'a> {
    intrinsics: Intrinsics,
    /// The rotation from the images' frame to that of their pixels.
    image_from_frame: UnitQuaternion<f64>,
    origin: &'a str,
}

fn lens_of<'a>(
    topic: &Topic,
    stated: &'a Parsed<TopicLens>,
    size: Size,
    warnings: &mut Vec<String>,
) -> Result<ImageLens<'a>, BagFault> {
    let unknown = |cause| BagFault::NoLens { topic: topic.name.clone(), cause };
    let TopicLens { stated, image_from_frame, .. } =
        stated.as_ref().map_err(|cause| unknown(cause.clone()))?;
    let intrinsics = stated.intrinsics(size, warnings).map_err(unknown)?;
    Ok(ImageLens { intrinsics, image_from_frame: *image_from_frame, origin: &stated.origin })
}

fn registered(ImageLens { intrinsics, origin, .. }: ImageLens<'_>) -> (Calibration, String) {
    (Calibration::registered(intrinsics, 0.0), format!("{origin}, with depth aligned to it"))
}
