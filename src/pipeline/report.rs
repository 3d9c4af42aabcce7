//! What the pipeline says of each frame. It holds no device memory.

use super::inspect::Inspection;
use crate::geometry::Stamp;
use crate::image::Image;
use crate::map::MapEvent;
use crate::map::file::KeptFrame;
use crate::tracking::{FlowUse, MovingObject, PairReport, RobotState, Tracking};
use std::fmt;
use std::time::Duration;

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
    /// The pose, odometry and velocity for a robot, unless the frame was skipped or dropped.
    pub robot: Option<Box<RobotState>>,
    /// Whether it became a keyframe.
    pub is_keyframe: bool,
    /// Whether it joined two distant parts of the map. The solver may still reject that loop.
    pub closed_loop: bool,
    /// How the map changed while it was tracked, in order.
    pub map_events: Vec<MapEvent>,
    /// How many keypoints it has.
    pub keypoints: usize,
    /// Each earlier frame that it was compared with.
    pub pairs: Vec<PairReport>,
    /// Why optical flow was run, if it was.
    pub optical_flow: Option<FlowUse>,
    /// The share of its pixels with depth that show something moving.
    pub moving_share: f32,
    /// The things that move in it.
    pub objects: Vec<MovingObject>,
    /// Its images that are identical to those of the frame before.
    pub repeats: Option<Repeats>,
    /// What was found wrong with the input at this frame, with the remedy. A run says each thing once.
    pub warnings: Vec<String>,
    /// If asked for: the probability of moving, from 0 to 255, on a coarser grid whose pixel (x, y)
    /// lies at the undistorted image's (x, y) times the ratio of their widths. Above 128 is masked.
    pub mask: Option<Image<u8>>,
    /// Where its time went.
    pub times: StageTimes,
    /// The time from the start of preparing it to its pose, waits between stages included.
    pub latency: Duration,
    /// The frames that were in the pipeline behind it when it was reported.
    pub queued: QueueDepths,
    /// If asked for, and if the frame was read and not dropped: its debug data, for a viewer.
    pub inspection: Option<Inspection>,
    /// If views are asked for, and it is one.
    pub(crate) kept: Option<KeptFrame>,
}

impl FrameReport {
    /// The pair with the most still matches, or else rigid ones, and its index.
    #[doc(hidden)]
    pub fn best_pair(&self) -> Option<(usize, &PairReport)> {
        self.pairs.iter().enumerate().max_by_key(|(_, pair)| (pair.still, pair.rigid))
    }

    /// Whether a viewer that is behind should keep its pictures in preference to others'.
    pub(crate) fn is_notable(&self) -> bool {
        self.is_keyframe || self.tracking.state() != "tracked"
    }

    pub(crate) fn new(position: usize, stamp: Stamp, tracking: Tracking) -> Self {
        Self {
            position,
            stamp,
            tracking,
            robot: None,
            is_keyframe: false,
            closed_loop: false,
            map_events: Vec::new(),
            keypoints: 0,
            pairs: Vec::new(),
            optical_flow: None,
            moving_share: 0.0,
            repeats: None,
            warnings: Vec::new(),
            mask: None,
            times: StageTimes::default(),
            latency: Duration::ZERO,
            queued: QueueDepths::default(),
            inspection: None,
            objects: Vec::new(),
            kept: None,
        }
    }
}
