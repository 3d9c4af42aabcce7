//! What passes between the stages. Images stay on their device, behind pooled handles.

use super::{FlowUse, FrameReport, PairReport, Repeats, StageTimes};
use crate::geometry::{Pose, Stamp};
use crate::image::RgbdImage;
use crate::map::{FrameId, KeyId, Place};
use crate::vision::align::Correspondence;
use crate::vision::device::Device;
use crate::vision::flow::Flow;
use crate::vision::frame::{Frame, FrameView, Keypoint, Mask, Odds};
use crate::vision::matching::{Match, PairResult};
use crate::vision::motion::Earlier;
use crate::vision::pool::Pooled;
use crate::vision::pyramid::Pyramid;
use crate::vision::scene_flow::FlowVector;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A frame on its way, or the report of one that will not be tracked, which keeps its turn.
pub(super) type Passing<T> = Result<T, Box<FrameReport>>;

pub(super) struct Captured {
    pub position: usize,
    pub stamp: Stamp,
    pub image: RgbdImage,
    pub decode_time: Duration,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Label {
    pub id: FrameId,
    pub position: usize,
    pub stamp: Stamp,
    /// Whether it is a saved map's keyframe. Its position is then its index there, and its stamp is
    /// on another clock.
    pub is_loaded: bool,
}

/// What is kept of the labels to the end of a run.
#[derive(Default)]
pub(super) struct Labels {
    /// By [`FrameId`].
    pub stamps: Vec<Stamp>,
    /// By [`KeyId`].
    pub keyframes: Vec<Label>,
}

impl Labels {
    /// As a keyframe.
    pub fn push(&mut self, label: Label) {
        self.stamps.push(label.stamp);
        self.keyframes.push(label);
    }
}

pub(super) struct Prepared<D: Device> {
    pub label: Label,
    pub began: Instant,
    pub times: StageTimes,
    pub repeats: Option<Repeats>,
    pub frame: Arc<Pooled<Frame<D>>>,
    pub pyramid: Arc<Pooled<Pyramid<D>>>,
    pub image: Arc<RgbdImage>,
    /// The image before. Freeing it is slow, so that is left until this frame has been reported.
    pub spent: Option<Arc<RgbdImage>>,
}

/// A frame with a mask. Neither changes once shared, so no stage sees another's work half done.
#[derive(Clone)]
pub(super) struct Shared<D: Device> {
    pub label: Label,
    pub frame: Arc<Pooled<Frame<D>>>,
    pub mask: Arc<Pooled<Mask<D>>>,
}

impl<D: Device> Shared<D> {
    pub fn view(&self) -> FrameView<'_, D> {
        FrameView { frame: &self.frame, mask: &self.mask }
    }

    /// As evidence for a frame that is taken `now`.
    pub fn earlier(&self, now: Stamp, earlier_from_frame: Pose) -> Earlier<'_, D> {
        Earlier {
            view: self.view(),
            earlier_from_frame,
            age_s: now.seconds_since(self.label.stamp) as f32,
        }
    }
}

#[derive(Clone)]
pub(super) struct Placed<D: Device> {
    pub shared: Shared<D>,
    pub place: Place,
}

/// Those of `frames` in the segment of a frame at `place`, each with where that frame is in it.
pub(super) fn seen_from<'a, D: Device>(
    frames: &'a [Placed<D>],
    now: Stamp,
    place: Option<Place>,
) -> Vec<Earlier<'a, D>> {
    let earlier =
        |placed: &'a Placed<D>| Some(placed.shared.earlier(now, placed.place.sees(&place?)?));
    frames.iter().filter_map(earlier).collect()
}

/// One comparison with an earlier frame.
pub(super) struct Pair<D: Device> {
    pub target: Shared<D>,
    pub report: PairReport,
    /// The rigid fit, if the pair passed.
    pub target_from_source: Option<Pose>,
    pub inliers: Vec<Match>,
    pub result: Box<PairResult>,
    /// The points that its matches index in each frame, if optical flow supplied them.
    pub followed: Option<[Vec<Keypoint>; 2]>,
    /// The settled mask at the source's followed points, once the accumulate stage has it.
    pub followed_odds: Vec<Odds>,
}

impl<D: Device> Pair<D> {
    /// Whether a match is on something that moves, given the settled odds of the source's keypoints.
    pub fn is_moving(&self, found: &Match, keypoint_odds: &[Odds]) -> bool {
        let odds = if self.followed.is_some() { &self.followed_odds } else { keypoint_odds };
        odds[usize::from(found.source)] > 0
    }

    /// The points that its matches index: in `source`, and in the target.
    pub fn points<'a>(&'a self, source: &'a Frame<D>) -> [&'a [Keypoint]; 2] {
        let keypoints = [&source.found, &self.target.frame.found];
        self.followed.as_ref().map_or(keypoints, <[_; 2]>::each_ref).map(Vec::as_slice)
    }
}

pub(crate) fn inliers(result: &PairResult) -> Vec<Match> {
    let mut inliers = result.matches().to_vec();
    inliers.retain(|pair| pair.inlier != 0);
    inliers
}

pub(crate) fn correspondences(
    matches: &[Match],
    source: &[Keypoint],
    target: &[Keypoint],
) -> Vec<Correspondence> {
    let keypoints = |pair: &Match| Correspondence {
        source: source[usize::from(pair.source)],
        target: target[usize::from(pair.target)],
    };
    matches.iter().map(keypoints).collect()
}

/// The camera's motion since the frame before.
#[derive(Debug, Clone, Copy)]
pub(super) struct Step {
    pub previous_from_frame: Pose,
    /// Otherwise it only continues the motion before.
    pub measured: bool,
    /// The fastest that the camera has been turning lately.
    pub angular_speed_rad_per_s: f32,
}

pub(super) struct Matched<D: Device> {
    pub prepared: Prepared<D>,
    /// With the mask that it was matched under.
    pub source: Shared<D>,
    pub pairs: Vec<Pair<D>>,
    pub step: Step,
    /// Back to the frame before, once the scene-flow stage has been.
    pub flow: Option<Pooled<D::Array<FlowVector>>>,
    /// Back to the frame before and on the dense grid, if a stage needed it.
    pub optical_flow: Option<(Flow, FlowUse)>,
}

impl<D: Device> Matched<D> {
    pub fn position(&self) -> usize {
        self.prepared.label.position
    }
}

/// A keyframe that is new or has moved, or none if it has been evicted.
pub(super) type KeyChange<D> = (KeyId, Option<Placed<D>>);

/// The map and the mask as they were after one frame.
pub(super) struct Feedback<D: Device> {
    pub latest: Shared<D>,
    /// Measured or predicted.
    pub place: Option<Place>,
    pub measured: bool,
    /// Since the feedback before.
    pub keyframes: Vec<KeyChange<D>>,
    pub witnesses: Vec<Placed<D>>,
}
