//! The constant-velocity motion model, which carries the latest known pose on to a new frame.

use super::frames::Step;
use crate::geometry::{Pose, exp, log};
use crate::map::FrameId;
use nalgebra::Vector6;
use std::collections::VecDeque;

/// The longest gap across which the camera is assumed to keep its velocity.
const MAX_EXTRAPOLATION_S: f64 = 0.2;
/// A step over a shorter gap than this says nothing of the velocity.
pub(super) const MIN_GAP_S: f64 = 0.004;
/// A fast rotation also distorts the reference frames that are taken during it, so it is remembered
/// for about this long.
const ANGULAR_SPEED_MEMORY_S: f64 = 1.0;
/// The share of the velocity that is kept after a step without verified matches.
const UNVERIFIED_DAMPING: f64 = 0.8;

#[derive(Default)]
pub(super) struct MotionModel {
    /// Each step since the latest frame with feedback, oldest first.
    steps: VecDeque<(FrameId, Step)>,
    /// The camera's twist in a second.
    velocity: Vector6<f64>,
    angular_speed_rad_per_s: f32,
}

impl MotionModel {
    /// The predicted `previous_from_frame` of a frame that comes `gap_s` after the one before.
    pub fn predict_step(&self, gap_s: f64) -> Pose {
        exp(&(self.velocity * gap_s.min(MAX_EXTRAPOLATION_S)))
    }

    /// The pose of the newest frame, relative to the latest frame with feedback.
    pub fn feedback_from_previous(&self) -> Pose {
        self.steps
            .iter()
            .fold(Pose::identity(), |so_far, (_, step)| so_far * step.previous_from_frame)
    }

    /// Whether none of the steps behind that was predicted.
    pub fn are_steps_measured(&self) -> bool {
        self.steps.iter().all(|(_, step)| step.is_measured)
    }

    pub fn angular_speed_rad_per_s(&self) -> f32 {
        self.angular_speed_rad_per_s
    }

    pub fn frames_without_feedback(&self) -> usize {
        self.steps.len()
    }

    /// Drops the steps up to a frame whose feedback has come.
    pub fn forget_until(&mut self, latest: FrameId) {
        self.steps.retain(|&(frame, _)| frame > latest);
    }

    /// Takes in a frame's step, or its prediction if none was `measured`. The step `is_verified` if
    /// matches are behind it.
    pub fn update(
        &mut self,
        frame: FrameId,
        gap_s: f64,
        measured: Option<Pose>,
        is_verified: bool,
    ) -> Step {
        let previous_from_frame = measured.unwrap_or_else(|| self.predict_step(gap_s));
        if measured.is_some() && gap_s >= MIN_GAP_S {
            self.velocity = log(&previous_from_frame) / gap_s;
        }
        let faded = self.angular_speed_rad_per_s * (-gap_s / ANGULAR_SPEED_MEMORY_S).exp() as f32;
        self.angular_speed_rad_per_s = faded.max(self.velocity.fixed_rows::<3>(3).norm() as f32);
        // ICP alone may leave a direction free, along which an undamped velocity would feed on itself.
        if !is_verified {
            self.velocity *= UNVERIFIED_DAMPING;
        }
        let step = Step {
            previous_from_frame,
            is_measured: measured.is_some(),
            angular_speed_rad_per_s: self.angular_speed_rad_per_s,
        };
        self.steps.push_back((frame, step));
        step
    }
}
