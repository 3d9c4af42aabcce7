//! Motion segmentation: for each pixel, the log-odds that it shows something that moves.
//!
//! ```text
//! odds = clamp(free-space evidence + scene-flow evidence + memory * previous odds + known odds
//!              - evidence of keypoints at rest)
//! ```
//!
//! The scene flow that the camera's motion leaves unexplained needs no history, but misses a person
//! who pauses. The free-space test compares each point with earlier reference frames, which the
//! settings call witnesses. A point where one of them saw free space has moved there, and a
//! reference frame that saw the same surface is evidence that it is static. The sum is smoothed
//! along surfaces. Both backends give the same bits.

pub(crate) mod cpu;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
#[cfg(test)]
mod tests;

use super::cells::Cells;
use super::device::{Device, Result};
use super::frame::{Frame, FrameView, Grids, Layout, Mask, Odds};
use super::scene_flow::FlowVector;
use crate::geometry::{DepthNoise, Pose};
use crate::util::settings::settings;
use bytemuck::Zeroable;

/// The most reference frames that the free-space test can use.
pub(crate) const MAX_REFERENCE_FRAMES: usize = 16;

settings! {
    /// How evidence of motion is weighed. A witness is a reference frame of the free-space test.
    #[repr(C)] // Only because it was released so: nothing reads the layout.
    MotionSettings in "motion" {
        witnesses: u32 = 0..=MAX_REFERENCE_FRAMES as u32,
        settle_s: f32 = 0.0..=1e6,
        free_floor_m: f32 = 0.001..=1.0,
        free_sigmas: f32 = 0.0..=100.0,
    } retired {
        witness_interval_s: f32,
        witness_span_s: f32,
        skew_s: f32,
        memory: f32,
        spread: f32,
        seen_through_odds: f32,
        seen_still_odds: f32,
        flow_moving_odds: f32,
        flow_still_odds: f32,
    }
}

/// The free-space margin grows by a point's distance times the camera's rotation in this time, since
/// a rolling shutter and late depth misplace it until they are calibrated.
const SKEW_S: f32 = 0.06;
/// The share of a surface's log-odds that is carried to the next frame.
const MEMORY: f32 = 0.97;
/// When the log-odds are smoothed, a pixel's weight is `1 + SPREAD * |log-odds|`. Evidence on one part
/// of an object thus spreads to the parts that have none.
const SPREAD: f32 = 1.0;
/// The log-odds that one frame adds or subtracts: two reference frames saw free space there, four saw
/// the surface there, scene flow is sure that it moves, or is sure that it does not.
const SEEN_THROUGH_ODDS: f32 = 2.0;
const SEEN_STILL_ODDS: f32 = 0.4;
const FLOW_MOVING_ODDS: f32 = 2.0;
const FLOW_STILL_ODDS: f32 = 0.03;
/// What a keypoint at rest subtracts. Fresh evidence outweighs it, so a person who pauses stays masked.
const AT_REST_ODDS: f32 = 1.5;
/// The log-odds are clamped to this, so that contrary evidence soon takes effect.
pub(crate) const MAX_ODDS: f32 = 4.0;
/// The offsets at which to look for a pixel's surface in the previous frame, nearest first.
const SEARCH: [[i32; 2]; 9] =
    [[0, 0], [-3, 0], [3, 0], [0, -3], [0, 3], [-7, 0], [7, 0], [-12, 0], [12, 0]];
/// Smoothing takes 5x5 pixels this far apart.
const SMOOTH_STEP: usize = 2;

/// The cameras and the settings with which the evidence is weighed.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Model {
    grids: Grids,
    settings: MotionSettings,
    dense_level: u32,
    flow_level: u32,
    flow_width: u32,
    flow_height: u32,
}

impl Model {
    pub fn new(layout: &Layout, flow_level: usize, settings: &MotionSettings) -> Self {
        let flow = layout.levels[flow_level].camera;
        Self {
            grids: layout.grids,
            settings: *settings,
            dense_level: layout.dense_level as u32,
            flow_level: flow_level as u32,
            flow_width: flow.width as u32,
            flow_height: flow.height as u32,
        }
    }
}

/// An earlier frame, with the pose of the current frame in it.
pub(crate) struct Earlier<'a, D: Device> {
    pub view: FrameView<'a, D>,
    pub earlier_from_frame: Pose,
    pub age_s: f32,
}

/// What the current frame is compared with.
pub(crate) struct Evidence<'a, D: Device> {
    /// The reference frames of the free-space test: at most [`MAX_REFERENCE_FRAMES`], oldest first.
    pub references: &'a [Earlier<'a, D>],
    /// The previous frame, whose log-odds are carried over.
    pub carried: Option<Earlier<'a, D>>,
    /// The scene flow from the current frame to the previous one.
    pub flow: Option<&'a D::Array<FlowVector>>,
    /// The camera's recent angular speed, which widens the free-space gate.
    pub angular_speed_rad_per_s: f32,
    /// The noise of depth, which widens it too.
    pub depth_noise: DepthNoise,
    /// The odds that are known otherwise, for each pixel of the dense grid. A pixel that is
    /// [`IGNORED`](super::frame::IGNORED) there stays so, and is not counted.
    pub known: Option<&'a D::Array<Odds>>,
    /// Where keypoints have stayed put for a while, though they were masked.
    pub at_rest: Cells,
}

impl<'a, D: Device> Evidence<'a, D> {
    /// No evidence beyond what is `known`.
    pub fn only(known: Option<&'a D::Array<Odds>>) -> Self {
        Self {
            references: &[],
            carried: None,
            flow: None,
            angular_speed_rad_per_s: 0.0,
            depth_noise: Zeroable::zeroed(),
            known,
            at_rest: Zeroable::zeroed(),
        }
    }
}

/// What the host needs of a mask.
#[derive(Debug, PartialEq)]
pub(crate) struct MaskSummary<'a> {
    pub keypoints: &'a [Odds],
    pub moving_pixels: u32,
    pub pixels_with_depth: u32,
}

impl MaskSummary<'_> {
    /// The dynamic ratio: the share of the pixels with depth that move.
    pub fn moving_share(&self) -> f32 {
        self.moving_pixels as f32 / self.pixels_with_depth.max(1) as f32
    }
}

/// A backend's implementation of motion segmentation.
pub(crate) trait FindMotion<D: Device>: Send + Sized {
    fn new(device: &D, model: &Model) -> Result<Self>;

    fn run(
        &mut self,
        frame: &Frame<D>,
        evidence: &Evidence<'_, D>,
        mask: &mut Mask<D>,
    ) -> Result<MaskSummary<'_>> {
        Ok(self.run_beside(frame, evidence, mask, |_| Ok(()))?.0)
    }

    /// Fills `mask` as [`Self::run`] does, and calls `other_work` with it: concurrently, if the device can.
    /// Only a method that is [in order](Device::in_order) with this one may then read it.
    fn run_beside<T>(
        &mut self,
        frame: &Frame<D>,
        evidence: &Evidence<'_, D>,
        mask: &mut Mask<D>,
        other_work: impl FnOnce(&Mask<D>) -> Result<T>,
    ) -> Result<(MaskSummary<'_>, T)>;
}
