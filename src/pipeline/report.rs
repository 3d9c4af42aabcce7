//! What the pipeline says of each frame. It holds no device memory.

use super::inspect::Inspection;
use crate::geometry::{Pose, Stamp};
use crate::image::Image;
use crate::vision::Rejection;
use nalgebra::Matrix6;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::time::Duration;

/// A measured pose, as it was known when the frame arrived.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Estimate {
    /// Poses of different segments have unrelated frames of reference.
    pub segment: usize,
    /// The colour camera's pose.
    pub world_from_camera: Pose,
    /// Of the twist (translation, then rotation) in `world_from_camera * exp(twist)`, relative to
    /// the keyframes in view: the drift of the map itself is not included.
    pub covariance: Matrix6<f64>,
    /// Unit twists along which the view does not constrain the pose, as on a blank wall.
    pub weak_directions: Vec<[f64; 6]>,
    /// Whether it was measured against a keyframe of the saved map that the run began with.
    pub is_localised: bool,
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
    /// Every pair failed a filter. This one came furthest.
    Rejected(Rejection),
    /// The pairs that passed rest on moving things, on lost frames, or on too little for a loop.
    Untrusted,
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoDepth => {
                write!(f, "no depth in range: check --depth-scale and the [depth] settings")
            }
            Self::TooDark => write!(f, "the image is too dark"),
            Self::FewKeypoints(count) => write!(f, "only {count} keypoints: blur or a bare view"),
            Self::Rejected(rejection) => write!(f, "no pair passed: {rejection}"),
            Self::Untrusted => write!(f, "too few still matches with tracked frames"),
        }
    }
}

/// What became of a frame.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Tracking {
    /// Its pose was measured.
    Tracked(Box<Estimate>),
    /// Its pose was not measured, but follows from the motion just before. No trajectory has it.
    #[non_exhaustive]
    Predicted {
        /// The guess.
        world_from_camera: Pose,
        /// Why it is one.
        loss: Loss,
    },
    /// Its pose is unknown.
    Lost(Loss),
    /// It could not be read, for this reason.
    Skipped(String),
    /// A paced run had no time for it.
    Dropped,
}

impl Tracking {
    /// The pose, if it was measured.
    pub fn estimate(&self) -> Option<&Estimate> {
        if let Self::Tracked(estimate) = self { Some(estimate) } else { None }
    }

    /// `tracked`, `weak`, `predicted`, `lost`, `skipped` or `dropped`.
    pub fn state(&self) -> &'static str {
        match self {
            Self::Tracked(estimate) if estimate.weak_directions.is_empty() => "tracked",
            Self::Tracked(_) => "weak",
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
                (!names.is_empty()).then(|| format!("unconstrained: {}", names.join("; ")))
            }
            Self::Predicted { loss, .. } | Self::Lost(loss) => Some(loss.to_string()),
            Self::Skipped(reason) => Some(reason.clone()),
            Self::Dropped => Some("tracking was behind the camera".into()),
        }
    }
}

/// The camera's axes that lie most within the span of `twists`, as many as those.
fn nearest_axes(twists: &[[f64; 6]]) -> Vec<&'static str> {
    const NAMES: [&str; 6] = [
        "shift along x",
        "shift along y",
        "shift along z",
        "turn about x",
        "turn about y",
        "turn about z",
    ];
    let within = |axis: usize| twists.iter().map(|twist| twist[axis].powi(2)).sum::<f64>();
    let mut axes = Vec::from_iter(0..6);
    axes.sort_by(|&a, &b| within(b).total_cmp(&within(a)));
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
    /// Whether that is instead the index of a keyframe in the saved map that the run began with.
    pub is_loaded: bool,
    /// Whether its matches come from optical flow, since keypoints gave too few.
    pub by_flow: bool,
    /// Mutual matches that passed the ratio test.
    pub raw: usize,
    /// Those of them that were not masked as moving.
    pub unmasked: usize,
    /// Those of them within the budget.
    pub sorted: usize,
    /// Those of them that fit one rigid motion.
    pub rigid: usize,
    /// Those of them that were still believed after scene flow; none if the pair was rejected.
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

/// The images of a frame that are identical to those before. A sensor's noise rules that out, so
/// unless they are rendered, the stream is frozen and the pose is not to be trusted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the variants are the images")]
pub enum Repeats {
    Colour,
    Depth,
    Both,
}

impl fmt::Display for Repeats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Colour => "colour",
            Self::Depth => "depth",
            Self::Both => "colour and depth",
        })
    }
}

/// What optical flow, back to the frame before, was run for.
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

/// The time that each stage worked on a frame, waits for other stages left out.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the fields are the stages")]
pub struct StageTimes {
    pub decode: Duration,
    pub prepare: Duration,
    pub matching: Duration,
    pub scene_flow: Duration,
    pub accumulate: Duration,
}

/// The frames that were waiting for each stage, or in it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the fields are the stages")]
pub struct QueueDepths {
    pub prepare: usize,
    pub matching: usize,
    pub scene_flow: usize,
    pub accumulate: usize,
    pub output: usize,
}

/// All that is known of one frame on its arrival.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct FrameReport {
    /// Its position in the recording.
    pub position: usize,
    /// When its colour image was taken.
    pub stamp: Stamp,
    /// Its state, and its pose if it has one.
    pub tracking: Tracking,
    /// Whether it became a keyframe.
    pub is_keyframe: bool,
    /// Whether it joined two distant parts of the map.
    pub closed_loop: bool,
    /// How many keypoints it has.
    pub keypoints: usize,
    /// Each earlier frame that it was compared with.
    pub pairs: Vec<PairReport>,
    /// What optical flow was run for, if it was.
    pub optical_flow: Option<FlowUse>,
    /// The share of its pixels with depth that show something moving.
    pub moving_share: f32,
    /// Its images that are identical to those of the frame before.
    pub repeats: Option<Repeats>,
    /// If asked for: the probability of moving, from 0 to 255, on a coarser grid whose pixel (x, y)
    /// lies at the undistorted image's (x, y) times the ratio of their widths. Above 128 is masked.
    pub mask: Option<Image<u8>>,
    /// Where its time went.
    pub times: StageTimes,
    /// From the start of preparing it to its pose, waits between stages included.
    pub latency: Duration,
    /// The frames behind it when it was reported.
    pub queued: QueueDepths,
    /// If asked for, and if the frame was read and not dropped: its workings, for a viewer.
    pub inspection: Option<Inspection>,
}

impl FrameReport {
    /// The pair with the most still matches, or else rigid ones, and its index.
    #[doc(hidden)]
    pub fn best_pair(&self) -> Option<(usize, &PairReport)> {
        self.pairs.iter().enumerate().max_by_key(|(_, pair)| (pair.still, pair.rigid))
    }

    /// Whether its pictures are the last that a viewer should go without.
    pub(crate) fn is_notable(&self) -> bool {
        self.is_keyframe || self.tracking.state() != "tracked"
    }

    pub(crate) fn new(position: usize, stamp: Stamp, tracking: Tracking) -> Self {
        Self {
            position,
            stamp,
            tracking,
            is_keyframe: false,
            closed_loop: false,
            keypoints: 0,
            pairs: Vec::new(),
            optical_flow: None,
            moving_share: 0.0,
            repeats: None,
            mask: None,
            times: StageTimes::default(),
            latency: Duration::ZERO,
            queued: QueueDepths::default(),
            inspection: None,
        }
    }
}
