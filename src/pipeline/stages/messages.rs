//! What passes between the stages.

use crate::geometry::Stamp;
use crate::image::RgbdImage;
use crate::map::FrameId;
use crate::pipeline::{FrameReport, Repeats, StageTimes};
use crate::source::ImageToCome;
use crate::tracking::{MatchedFrame, PreparedFrame, TrackedFrame};
use crate::vision::device::Device;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(in crate::pipeline) struct Captured {
    pub position: usize,
    pub stamp: Stamp,
    pub image: ImageToCome,
    pub decode_time: Duration,
}

/// A frame, and what the stages so far have noted for its report.
pub(in crate::pipeline) struct InFlight<T> {
    pub frame: T,
    pub notes: Notes,
}

pub(in crate::pipeline) struct Notes {
    pub position: usize,
    /// When preparing began.
    pub began: Instant,
    pub times: StageTimes,
    pub repeats: Option<Repeats>,
    /// The image before. Freeing it is slow, so that is left until this frame has been reported.
    pub image_to_free: Option<Arc<RgbdImage>>,
}

pub(in crate::pipeline) type Prepared<D> = InFlight<PreparedFrame<D>>;
pub(in crate::pipeline) type Matched<D> = InFlight<MatchedFrame<D>>;

/// A frame's report, and its buffers if it is to be inspected.
pub(in crate::pipeline) struct Reported<D: Device> {
    pub report: FrameReport,
    pub debug: Option<DebugBuffers<D>>,
    pub image_to_free: Option<Arc<RgbdImage>>,
}

impl<D: Device> From<FrameReport> for Reported<D> {
    fn from(report: FrameReport) -> Self {
        Self { report, debug: None, image_to_free: None }
    }
}

/// Handles to all that the stages made of a frame.
pub(in crate::pipeline) struct DebugBuffers<D: Device> {
    pub frame: TrackedFrame<D>,
    /// The targets of its pairs that are keyframes.
    pub keyframe_targets: Vec<FrameId>,
}
