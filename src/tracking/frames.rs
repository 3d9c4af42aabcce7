//! A frame as it passes from one part of tracking to the next. Its images stay on their device.

use super::known_odds::KnownOdds;
use super::pair::Pair;
use super::state::{Caveat, FlowUse};
use crate::estimator::Navigation;
use crate::geometry::{DepthNoise, ImuSample, OdometrySample, Pose, SensorModel};
use crate::image::RgbdImage;
use crate::map::{FrameLabel, KeyframeUpdate, LocatedFrame, MapPose, MaskedFrame, View};
use crate::vision::cells::Cells;
use crate::vision::device::Device;
use crate::vision::flow::Flow;
use crate::vision::frame::{Frame, Odds};
use crate::vision::pool::Pooled;
use crate::vision::pyramid::Pyramid;
use crate::vision::scene_flow::FlowVector;
use std::sync::Arc;

/// A frame that is undistorted and registered, and has its keypoints.
pub(crate) struct PreparedFrame<D: Device> {
    pub label: FrameLabel,
    pub frame: Arc<Pooled<Frame<D>>>,
    pub pyramid: Arc<Pooled<Pyramid<D>>>,
    /// The images as they were captured, but for what was screened out.
    pub image: Arc<RgbdImage>,
    pub screened: Screened,
    pub samples: Samples,
}

/// What the other senses have given since the frame before. Some may be later than this frame.
#[derive(Debug, Clone, Default)]
pub(crate) struct Samples {
    pub imu: Vec<ImuSample>,
    pub odometry: Vec<OdometrySample>,
}

impl Samples {
    pub fn append(&mut self, mut later: Self) {
        self.imu.append(&mut later.imu);
        self.odometry.append(&mut later.odometry);
    }

    /// Drops the oldest of those that no frame has taken, once there are very many.
    pub fn bound(&mut self) {
        const KEPT: usize = 20_000;
        let excess = |len: usize| if len > 2 * KEPT { len - KEPT } else { 0 };
        self.imu.drain(..excess(self.imu.len()));
        self.odometry.drain(..excess(self.odometry.len()));
    }
}

/// What was noticed of a frame's images before they were prepared.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Screened {
    /// Whether a projector's dots were taken out of them.
    pub had_dots: bool,
    /// Whether both are identical to those of the frame before.
    pub is_repeat: bool,
}

/// The camera's motion since the frame before.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Step {
    pub previous_from_frame: Pose,
    /// Whether it was measured. If not, it is the prediction.
    pub is_measured: bool,
    /// The fastest that the camera has been rotating lately.
    pub angular_speed_rad_per_s: f32,
}

/// Something that has moved into the view until it hid the room, as one frame shows it.
pub(crate) struct Covered<D: Device> {
    /// With the parts that are fixed to the camera.
    pub odds: KnownOdds<D>,
    /// Whether too little else is in view for a segment to begin.
    pub fills_view: bool,
}

/// What association has found to be no part of the room, and what it knows against the path.
pub(crate) struct Known<D: Device> {
    /// The parts that are fixed to the camera, and the pixels that the caller has ruled out.
    pub fixed: Option<Arc<KnownOdds<D>>>,
    /// The share of the view that those parts fill, without the pixels that were ruled out.
    pub found_share: f32,
    /// If something else had been taken for the room until this frame: that, and `fixed`.
    pub usurper: Option<KnownOdds<D>>,
    /// Whether there has lately been one, so that the camera's path may be wrong.
    pub is_path_doubted: bool,
    /// Why the pairs may have followed something other than the room.
    pub caveat: Option<Caveat>,
    /// Whether it shows something behind its matches that no keyframe does.
    pub has_new_backdrop: bool,
    /// Whether the frame came too late for a prediction, and much later than frames have been coming.
    pub follows_stall: bool,
    pub cover: Option<Covered<D>>,
}

impl<D: Device> Known<D> {
    /// What holds whatever the pairs have shown.
    pub fn beforehand(&self) -> Option<&KnownOdds<D>> {
        self.cover.as_ref().map(|own| &own.odds).or(self.fixed.as_deref())
    }
}

/// A frame that has been compared with earlier ones.
pub(crate) struct MatchedFrame<D: Device> {
    pub prepared: PreparedFrame<D>,
    /// The frame with the preliminary mask that it was matched under.
    pub source: MaskedFrame<D>,
    /// The pair with the frame before comes first.
    pub pairs: Vec<Pair<D>>,
    pub step: Step,
    pub known: Known<D>,
    /// The noise of depth that it was matched with, and that the later stages are to assume too.
    pub assumed_noise: DepthNoise,
    /// The larger of that and what the latest step has shown. It is known from the second frame
    /// on, long before the estimator has learnt it.
    pub depth_noise: DepthNoise,
    /// Whether the mask has lately shown nothing that moves.
    pub is_calm: bool,
    /// What the matches with the frame before show to be still, if scene flow is on and they passed.
    pub still: Option<Cells>,
    pub flows: Flows<D>,
}

/// The dense motion to the frame before.
pub(crate) struct Flows<D: Device> {
    /// The scene flow, once that has been solved.
    pub scene: Option<Pooled<D::Array<FlowVector>>>,
    /// The optical flow on the dense grid, if it was needed.
    pub optical: Option<(Flow, FlowUse)>,
    /// Whether scene flow has just been found to take changing light for motion.
    pub was_misled: bool,
}

impl<D: Device> Default for Flows<D> {
    fn default() -> Self {
        Self { scene: None, optical: None, was_misled: false }
    }
}

/// A frame that is corrected by the sensor model, with its final mask.
pub(crate) struct FinalFrame<D: Device> {
    pub images: MaskedFrame<D>,
    pub view: Arc<View>,
    /// The log-odds of moving at each keypoint.
    pub keypoint_odds: Vec<Odds>,
    /// The share of the pixels with depth that move.
    pub moving_share: f32,
    /// How many pixels with depth do not.
    pub static_pixels: u32,
}

/// The map and the mask as they were after one frame, for the association of later ones.
pub(crate) struct Feedback<D: Device> {
    pub frame: MaskedFrame<D>,
    /// The pose of `frame`, measured or predicted.
    pub pose: Option<MapPose>,
    pub is_measured: bool,
    /// The share of its pixels with depth that move.
    pub moving_share: f32,
    /// The keyframes that have changed since the feedback before.
    pub keyframes: Vec<KeyframeUpdate<D>>,
    pub reference_frames: Vec<LocatedFrame<D>>,
    pub sensor_model: SensorModel,
    /// The noise for the free-space test.
    pub depth_noise: DepthNoise,
    /// The IMU's state at `frame`, if it is believed.
    pub navigation: Option<Navigation>,
}
