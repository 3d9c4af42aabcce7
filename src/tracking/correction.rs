//! Correcting each frame by the sensor model, which needs the camera's velocity at that frame.

use super::frames::{MatchedFrame, Step};
use super::prediction::MIN_GAP_S;
use super::setup::Setup;
use crate::estimator::{mean_velocity, velocity_between};
use crate::geometry::{CameraMotion, SensorModel, Stamp, exp};
use crate::map::{Capture, View};
use crate::optim::displacement_m;
use crate::vision::backend::Methods;
use crate::vision::correction::{Correct, Correction, MAX_VELOCITY_GAP_S, Observation};
use crate::vision::device::Result;
use crate::vision::frame::{Frame, Grids};
use crate::vision::pool::{Pool, Pooled};
use bytemuck::Zeroable;
use nalgebra::Vector6;
use std::sync::Arc;

/// A gap between stamps that is within this share of the usual one differs from it by jitter.
const JITTER_SHARE: f64 = 0.3;
/// The velocity at a new frame is the mean over the last step, plus this share of that mean's change.
/// Constant acceleration would make it a half, but the change is noisy.
const LEAD_SHARE: f64 = 0.25;
/// A step that would take more than this, at the lever arm, is a cut in the stream and no motion.
const MAX_ACCELERATION_M_PER_S2: f64 = 200.0;

pub(super) struct CorrectedFrame<M: Methods> {
    pub frame: Arc<Pooled<Frame<M>>>,
    pub view: Arc<View>,
    /// The velocity of the frame before, now that the steps on both sides of it are known.
    pub previous_velocity: Option<Vector6<f64>>,
}

pub(super) struct Corrector<M: Methods> {
    corrects_motion: bool,
    grids: Grids,
    method: M::Corrector,
    frames: Pool<Frame<M>>,
    velocity: VelocityEstimator,
    /// Room for the next frame's observations. New memory is slow to touch, so that is done beforehand.
    spare: Vec<Observation>,
    max_keypoints: usize,
}

impl<M: Methods> Corrector<M> {
    pub fn new(setup: &Setup<M>) -> Result<Self> {
        Ok(Self {
            corrects_motion: setup.settings.shutter.correct,
            grids: setup.layout.grids,
            method: Correct::new(&setup.device, &setup.layout)?,
            frames: setup.pool(24, Frame::zeroed)?,
            velocity: VelocityEstimator::default(),
            spare: Vec::new(),
            max_keypoints: setup.layout.max_keypoints,
        })
    }

    pub fn reconfigure(&mut self, setup: &Setup<M>) {
        self.corrects_motion = setup.settings.shutter.correct;
    }

    /// `by_imu` is the camera's twist in a second, if the IMU knows it. `other_work` is done while the device works.
    pub fn correct(
        &mut self,
        matched: &MatchedFrame<M>,
        model: &SensorModel,
        by_imu: Option<Vector6<f64>>,
        other_work: impl FnOnce(),
    ) -> Result<CorrectedFrame<M>> {
        let prepared = &matched.prepared;
        let stamped_delay_s = prepared.image.depth_delay_s();
        let step = self.velocity.update(prepared.label.stamp, matched.step);
        let velocity = by_imu.or(step.map(|own| own.at_end)).filter(|_| self.corrects_motion);
        let motion = CameraMotion { velocity: velocity.unwrap_or_default(), stamped_delay_s };
        // The IMU's velocity is never revised from the steps.
        let step = step.filter(|_| self.corrects_motion && by_imu.is_none());
        let gap_s = step.map(|own| own.gap_s);
        let applied = Correction::new(model, &motion);
        let mut frame = self.frames.take()?;
        let observations =
            self.method
                .run(&prepared.frame, &prepared.pyramid, &applied, &mut frame, |_| other_work())?;
        observations.clone_into(&mut self.spare);
        if !prepared.frame.exposure.has_depth(&self.grids) {
            for observation in &mut self.spare {
                (observation.inverse_depth, observation.gradient) = (0.0, [f32::NAN; 2]);
            }
        }
        let observations = Arc::new(std::mem::take(&mut self.spare));
        let view = View { observations, capture: Some(Capture { motion, gap_s, applied }) };
        Ok(CorrectedFrame {
            frame: Arc::new(frame),
            view: Arc::new(view),
            previous_velocity: step.map(|own| own.at_start),
        })
    }

    /// What corrects a frame, and the buffers that it corrects into.
    pub fn tools(&mut self) -> (&mut M::Corrector, &Pool<Frame<M>>) {
        (&mut self.method, &self.frames)
    }

    /// Makes room for the next frame's observations.
    pub fn make_room(&mut self) {
        self.spare.resize(self.max_keypoints, Observation::zeroed());
    }

    /// Makes sure that the next frame finds a buffer.
    pub fn top_up(&self) -> Result<()> {
        self.frames.top_up()
    }
}

/// The camera's twist in a second at both ends of a step.
#[derive(Clone, Copy)]
struct StepVelocities {
    at_start: Vector6<f64>,
    at_end: Vector6<f64>,
    gap_s: f64,
}

/// Estimates the camera's velocity at the moment of each frame, from the steps between frames.
#[derive(Default)]
struct VelocityEstimator {
    last_stamp: Option<Stamp>,
    usual_gap_s: f64,
    /// The mean velocity over the last step, and how long that took.
    last_mean: Option<(Vector6<f64>, f64)>,
}

impl VelocityEstimator {
    fn update(&mut self, stamp: Stamp, step: Step) -> Option<StepVelocities> {
        let last_mean = self.last_mean.take();
        let mut gap_s = stamp.seconds_since(self.last_stamp.replace(stamp)?);
        let is_usual = (gap_s - self.usual_gap_s).abs() < JITTER_SHARE * self.usual_gap_s;
        self.usual_gap_s += (gap_s - self.usual_gap_s) * if is_usual { 0.1 } else { 0.5 };
        if is_usual {
            gap_s = self.usual_gap_s;
        }
        if !step.is_measured || !(MIN_GAP_S..=MAX_VELOCITY_GAP_S).contains(&gap_s) {
            return None;
        }
        let mean = mean_velocity(&step.previous_from_frame, gap_s);
        if last_mean.is_some_and(|(last, _)| {
            displacement_m(&exp(&((mean - last) * gap_s)))
                > MAX_ACCELERATION_M_PER_S2 * gap_s * gap_s
        }) {
            return None;
        }
        self.last_mean = Some((mean, gap_s));
        let before = last_mean.unwrap_or((mean, gap_s));
        let at_end = mean + (mean - before.0) * LEAD_SHARE;
        Some(StepVelocities { at_start: velocity_between(before, (mean, gap_s)), at_end, gap_s })
    }
}
