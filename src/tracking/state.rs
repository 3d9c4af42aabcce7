//! What tracking says of a frame: its state, its pose, and how each comparison went.

use crate::geometry::Pose;
use crate::util::sort_by_value;
use crate::vision::Rejection;
use nalgebra::Matrix6;
use serde::{Deserialize, Serialize};
use std::fmt;

/// A measured pose, as it was known when the frame arrived.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Estimate {
    /// The segment of the map that it is in. Each segment has its own frame of reference.
    pub segment: usize,
    /// The colour camera's pose.
    pub world_from_camera: Pose,
    /// The covariance of the twist (translation, then rotation) in `world_from_camera * exp(twist)`.
    /// It is relative to the keyframes in view, so the drift of the map itself is not included.
    pub covariance: Matrix6<f64>,
    /// Unit twists along which the view does not constrain the pose, as on a blank wall.
    pub weak_directions: Vec<[f64; 6]>,
    /// Whether it was measured against a keyframe of the saved map that the run began with.
    pub is_localised: bool,
    /// Why the pose cannot be taken as it stands, if it cannot.
    pub caveat: Option<Caveat>,
}

/// Why a frame that has a pose is not `tracked`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Caveat {
    /// It begins a new segment, so its pose is that segment's origin and measures nothing.
    Origin,
    /// The camera has not been found in the saved map, so its pose is in a frame of reference of its own.
    OutsideMap,
    /// Depth does not show what colour shows, so the pose may be off by more than its covariance says.
    Contradicted,
    /// The images stopped changing, though the camera was moving or has noise. The pose is of an earlier moment.
    Frozen,
    /// It matches nothing in the map, and was placed there by the IMU or the robot's odometry.
    Reckoned,
    /// Something moves, and without keypoints the pose may have followed that and not the room.
    Ambiguous,
    /// The keyframes in view were placed by weak poses, and no earlier one has borne them out yet.
    Unconfirmed,
    /// Two large parts of the view move apart, and the pose may have followed the one that is not the room.
    Contested,
    /// It is measured against something that has moved into the view and stopped, and may move again.
    OnMovable,
}

impl fmt::Display for Caveat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Origin => {
                "it matches nothing in the map, so a new frame of reference begins here"
            }
            Self::OutsideMap => "not found in the saved map yet, so in another frame of reference",
            Self::Reckoned => "it matches nothing in the map, and was placed by dead reckoning",
            Self::Ambiguous => "something moves, and depth alone cannot tell it from the room",
            Self::Unconfirmed => {
                "the path was weak a moment ago, and no earlier keyframe bears it out yet"
            }
            Self::Contested => "two large parts of the view move apart, and either may be the room",
            Self::OnMovable => "most of what is in view has lately moved, and may move again",
            Self::Frozen => "the images have frozen",
            Self::Contradicted => "depth does not show what colour shows",
        })
    }
}

impl Estimate {
    /// The standard deviation of the position, as a distance.
    pub fn sigma_m(&self) -> f64 {
        self.covariance.fixed_view::<3, 3>(0, 0).trace().sqrt()
    }

    /// The standard deviation of the rotation, as an angle.
    pub fn sigma_rad(&self) -> f64 {
        self.covariance.fixed_view::<3, 3>(3, 3).trace().sqrt()
    }
}

/// Why a frame's pose could not be measured.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Loss {
    /// Almost no pixel has a depth.
    NoDepth,
    /// The colour image is almost black.
    TooDark,
    /// Only this many keypoints were found.
    FewKeypoints(usize),
    /// Every pair failed a filter. This is the failure of the pair that passed the most filters.
    Rejected(Rejection),
    /// The pairs that passed lead to lost frames, or are too weak for a loop.
    Untrusted,
    /// The view fits several places of the map, which look alike.
    LookAlike,
    /// Something that moves has come to fill the view.
    Covered,
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoDepth => {
                write!(f, "no depth in range: check the depth scale and the [depth] settings")
            }
            Self::TooDark => write!(f, "the image is too dark"),
            Self::FewKeypoints(count) => {
                write!(f, "only {count} keypoints: blur, or a view without texture")
            }
            Self::Rejected(rejection) => write!(f, "no pair passed: {rejection}"),
            Self::Untrusted => {
                write!(f, "the matches are with lost frames, or too few to relocalise")
            }
            Self::Covered => write!(f, "something that moves fills the view"),
            Self::LookAlike => {
                write!(
                    f,
                    "the view fits several places of the map: show something that occurs once"
                )
            }
        }
    }
}

/// What became of a frame.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Tracking {
    /// Its pose was measured.
    Tracked(Box<Estimate>),
    /// Its pose was not measured, but follows from the IMU, the robot's odometry, or else the motion
    /// just before. No trajectory has it.
    #[non_exhaustive]
    Predicted {
        /// The predicted pose.
        world_from_camera: Pose,
        /// Why the pose was not measured.
        loss: Loss,
    },
    /// Its pose is unknown.
    Lost(Loss),
    /// It could not be read, for this reason.
    Skipped(String),
    /// A real-time run had no time for it.
    Dropped,
}

impl Tracking {
    /// The pose, if it was measured.
    pub fn estimate(&self) -> Option<&Estimate> {
        if let Self::Tracked(estimate) = self { Some(estimate) } else { None }
    }

    /// `tracked`, `weak`, `origin`, `unlocalised`, `suspect`, `predicted`, `lost`, `skipped` or `dropped`.
    pub fn state(&self) -> &'static str {
        match self {
            Self::Tracked(estimate) => match estimate.caveat {
                Some(Caveat::Origin) => "origin",
                Some(Caveat::OutsideMap) => "unlocalised",
                Some(Caveat::Contradicted | Caveat::Frozen) => "suspect",
                None if estimate.weak_directions.is_empty() => "tracked",
                Some(
                    Caveat::Reckoned
                    | Caveat::Ambiguous
                    | Caveat::Unconfirmed
                    | Caveat::Contested
                    | Caveat::OnMovable,
                )
                | None => "weak",
            },
            Self::Predicted { .. } => "predicted",
            Self::Lost(_) => "lost",
            Self::Skipped(_) => "skipped",
            Self::Dropped => "dropped",
        }
    }

    /// Why the state is not `tracked`, in words.
    pub fn reason(&self) -> Option<String> {
        match self {
            Self::Tracked(estimate) => {
                let names = nearest_axes(&estimate.weak_directions);
                let weak =
                    (!names.is_empty()).then(|| format!("unconstrained: {}", names.join("; ")));
                estimate.caveat.map(|caveat| caveat.to_string()).or(weak)
            }
            Self::Predicted { loss, .. } | Self::Lost(loss) => Some(loss.to_string()),
            Self::Skipped(reason) => Some(reason.clone()),
            Self::Dropped => Some("tracking was behind the camera".into()),
        }
    }
}

/// Names one of the camera's axes for each twist: those that lie most within the twists' span.
fn nearest_axes(twists: &[[f64; 6]]) -> Vec<&'static str> {
    const NAMES: [&str; 6] = [
        "translation along x",
        "translation along y",
        "translation along z",
        "rotation about x",
        "rotation about y",
        "rotation about z",
    ];
    let within = |axis: usize| twists.iter().map(|twist| twist[axis].powi(2)).sum::<f64>();
    let mut axes = Vec::from_iter(0..6);
    sort_by_value(&mut axes, |&axis| -within(axis));
    axes.truncate(twists.len());
    axes.sort_unstable();
    axes.into_iter().map(|axis| NAMES[axis]).collect()
}

/// How the comparison with one earlier frame went.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PairReport {
    /// The earlier frame's position in the recording.
    pub target: usize,
    /// Whether `target` is instead the index of a keyframe in the saved map that the run began with.
    pub is_loaded: bool,
    /// Whether its matches come from optical flow, since keypoints gave too few.
    pub by_flow: bool,
    /// Mutual matches that passed the ratio test.
    pub raw: usize,
    /// The raw matches that were not masked as moving.
    pub unmasked: usize,
    /// The unmasked matches that were within the budget.
    pub sorted: usize,
    /// The sorted matches that fit one rigid motion: the inliers of RANSAC.
    pub rigid: usize,
    /// The inliers that the final mask shows to be static. It is 0 if the pair was rejected.
    pub still: usize,
    /// The first filter that the pair failed.
    pub rejection: Option<Rejection>,
}

impl PairReport {
    /// The earlier frame as `12`, or as `map 12` if it is that keyframe of a saved map.
    #[doc(hidden)]
    pub fn target_name(&self) -> String {
        format!("{}{}", if self.is_loaded { "map " } else { "" }, self.target)
    }
}

/// Why optical flow to the frame before was run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FlowUse {
    /// If it was run for matches, whether they passed the filters.
    pub matches: Option<bool>,
    /// Whether scene flow started from it.
    pub is_seed: bool,
}

impl fmt::Display for FlowUse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let matches =
            self.matches.map(|passed| if passed { "matches" } else { "rejected matches" });
        let uses: Vec<_> = matches.into_iter().chain(self.is_seed.then_some("seed")).collect();
        f.write_str(&uses.join(" and "))
    }
}
