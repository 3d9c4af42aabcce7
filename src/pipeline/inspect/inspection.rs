//! A frame's keypoints, matches and pictures, and the keyframe graph.

use super::field::{Field, Quantity};
use crate::geometry::Pose;
use crate::image::RgbdImage;
use crate::map::{Labels, Map};
use crate::tracking::PairReport;
use crate::vision::Check;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// The debug data of one frame. Pixels are those of the undistorted colour image.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Inspection {
    /// The index of the keyframe that its pose follows, and its `key_from_camera`.
    pub anchor: Option<(usize, Pose)>,
    /// The keyframe graph, if it has changed. A large one is given less often.
    pub graph: Option<Arc<Graph>>,
    /// Its keypoints and pairs, unless a viewer that was far behind has let go of them.
    pub matching: Option<Arc<Matching>>,
    /// Its images as captured, unless there was no time for them.
    pub image: Option<Arc<RgbdImage>>,
    /// What was found at each pixel, unless there was no time for it.
    pub pictures: Option<Arc<Pictures>>,
}

/// The keyframes and their constraints at one moment.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Graph {
    /// The keyframes, in the order in which they were made.
    pub keyframes: Vec<Node>,
    /// The constraints between them.
    pub links: Vec<Link>,
}

/// A keyframe.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Node {
    /// Its position in the recording.
    pub position: usize,
    /// Whether `position` is instead its index in the saved map that the run began with. These come first.
    pub is_loaded: bool,
    /// The segment in whose frame of reference its pose is.
    pub segment: usize,
    /// Its pose.
    pub world_from_camera: Pose,
}

/// A constraint between two keyframes.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Link {
    /// The indices of the two keyframes, the earlier first.
    pub ends: [usize; 2],
    /// Whether they were far apart in the graph when it was made, or it disagreed with their poses.
    pub is_loop: bool,
}

impl Graph {
    pub(in crate::pipeline) fn of(map: &Map, labels: &Labels) -> Self {
        let keyframes = map.keyframes().iter().zip(&labels.keyframes).map(|(key, label)| Node {
            position: label.position,
            is_loaded: label.is_loaded,
            segment: key.pose.segment,
            world_from_camera: key.pose.world_from_camera,
        });
        let links = map.edges().filter_map(|edge| {
            let [later, earlier] = map.keyframes_of(edge)?;
            Some(Link { ends: [earlier, later], is_loop: edge.is_loop() })
        });
        Self { keyframes: keyframes.collect(), links: links.collect() }
    }
}

/// A frame's keypoints, and its comparisons with earlier frames.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Matching {
    /// The keypoints, best first, and then any corners that optical flow matched.
    pub keypoints: Vec<Mark>,
    /// The comparisons, in the order of the report's pairs.
    pub pairs: Vec<Comparison>,
}

/// A keypoint.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Mark {
    /// Where it is.
    pub pixel: [f32; 2],
    /// Its size.
    pub scale_px: f32,
    /// Whether it is masked.
    pub is_moving: bool,
}

/// All that was measured of one pair.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Comparison {
    /// Its counts and its verdict.
    pub report: PairReport,
    /// Whether the earlier frame is a keyframe.
    pub is_keyframe: bool,
    /// The filters in order, as far as anything was measured.
    pub checks: Vec<Check>,
    /// The matches that reached the filters, and then those that the mask kept from them.
    pub matches: Vec<Line>,
    /// The RMS reprojection error of the rigid fit's inliers, in the earlier image.
    pub residual_px: Option<f32>,
    /// Whether it was refined and offered to the map. Pixels alone can do that for a rejected pair.
    pub is_refined: bool,
}

/// A match.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Line {
    /// An index into this frame's keypoints.
    pub keypoint: u16,
    /// Where it is in the earlier frame.
    pub target_pixel: [f32; 2],
    /// What became of it.
    pub fate: Fate,
}

/// What became of a match.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Fate {
    /// It fits the motion of a pair that passed.
    Kept,
    /// The mask of what moves took it: before the filters, or after it had passed them.
    Moving,
    /// It fits the motion of a pair that was rejected.
    Rejected,
    /// It does not fit the pair's motion.
    Outlier,
}

/// The per-pixel results of a frame.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pictures {
    /// The fields that were computed. The first frame has no scene flow, for example.
    pub fields: Vec<Field>,
    /// For each pair that reached dense verify, its [`Quantity::Agreement`] on this frame's pixels
    /// and on the earlier frame's.
    pub agreement: Vec<Option<[Field; 2]>>,
}

impl Pictures {
    /// The field of `quantity`, if there is one.
    pub fn field(&self, quantity: Quantity) -> Option<&Field> {
        self.fields.iter().find(|field| field.quantity() == quantity)
    }
}
