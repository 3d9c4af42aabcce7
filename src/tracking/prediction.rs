//! The motion model, which carries the latest known pose on to a new frame: by the IMU while that
//! agrees with the images, and otherwise at a constant velocity.

use super::frames::Step;
use super::inertia::Inertia;
use crate::estimator::{ImuStream, Navigation};
use crate::geometry::{ImuSample, Pose, Stamp, exp, log};
use crate::map::FrameId;
use crate::optim::displacement_m;
use nalgebra::{UnitQuaternion, Vector6};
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
/// The IMU agrees with a step if it misses by less than this, plus this share of the step.
const IMU_MISS_M: f64 = 0.015;
const IMU_MISS_SHARE: f64 = 0.15;
/// The gyro can tell which motion is the room's once it has agreed with the images through this
/// much rotation.
const PROVEN_RAD: f64 = 0.2;

#[derive(Default)]
pub(super) struct MotionModel {
    /// Each step since the latest frame with feedback, oldest first.
    steps: VecDeque<(FrameId, Step)>,
    /// The camera's twist in a second.
    velocity: Vector6<f64>,
    angular_speed_rad_per_s: f32,
    /// What that was at each frame, by its ID. It is zero for a saved map's keyframes.
    past_speeds_rad_per_s: Vec<f32>,
    /// Whether the velocity is that of a step which matches verified.
    is_verified: bool,
    imu: ImuStream,
    /// The IMU's step to the new frame.
    imu_step: Option<Pose>,
    /// Whether the IMU missed the last step that matches verified.
    is_imu_contradicted: bool,
    /// The rotation in the verified steps that it did not miss.
    agreed_rad: f64,
}

impl MotionModel {
    /// Takes the IMU's `samples` up to a new frame, and its state at the latest frame with feedback.
    /// `stamps` are those of the frame before and the new one.
    pub fn listen(
        &mut self,
        samples: &[ImuSample],
        navigation: Option<Navigation>,
        [before, now]: [Stamp; 2],
    ) {
        self.imu.extend(samples);
        self.imu.forget_old(now);
        self.imu_step =
            navigation.filter(|own| own.is_read_at(&self.imu, now)).and_then(|navigation| {
                let start = navigation.advanced_to(&self.imu, before)?;
                let end = start.advanced_to(&self.imu, now)?;
                Some(start.world_from_camera().inv_mul(&end.world_from_camera()))
            });
    }

    /// The rotation of the step to the new frame, if a gyro that has proved itself knows it.
    pub fn gyro_step(&self) -> Option<UnitQuaternion<f64>> {
        self.imu_step.filter(|_| self.agreed_rad >= PROVEN_RAD).map(|step| step.rotation)
    }

    /// The predicted `previous_from_frame` of a frame that comes `gap_s` after the one before.
    pub fn predict_step(&self, gap_s: f64) -> Pose {
        let by_imu = self.imu_step.filter(|_| !self.is_imu_contradicted);
        by_imu.unwrap_or_else(|| exp(&(self.velocity * gap_s.min(MAX_EXTRAPOLATION_S))))
    }

    /// What the camera's inertia says of that step, if the one before is known.
    pub fn inertia(&self, gap_s: f64) -> Option<Inertia> {
        self.is_verified.then(|| Inertia::new(self.predict_step(gap_s), gap_s))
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

    /// The recent peak of angular speed at an earlier `frame`. The next step counts too, since the first has no other.
    pub fn angular_speed_at(&self, frame: FrameId) -> f32 {
        self.past_speeds_rad_per_s.iter().skip(frame).take(2).copied().fold(0.0, f32::max)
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
        if let Some((by_imu, seen)) = self.imu_step.zip(measured).filter(|_| is_verified) {
            let limit_m = IMU_MISS_M + IMU_MISS_SHARE * displacement_m(&seen);
            self.is_imu_contradicted = displacement_m(&by_imu.inv_mul(&seen)) > limit_m;
            self.agreed_rad += if self.is_imu_contradicted { 0.0 } else { seen.rotation.angle() };
        }
        if measured.is_some() && gap_s >= MIN_GAP_S {
            self.velocity = log(&previous_from_frame) / gap_s;
        }
        let faded = self.angular_speed_rad_per_s * (-gap_s / ANGULAR_SPEED_MEMORY_S).exp() as f32;
        self.angular_speed_rad_per_s = faded.max(self.velocity.fixed_rows::<3>(3).norm() as f32);
        self.past_speeds_rad_per_s.resize(frame, 0.0);
        self.past_speeds_rad_per_s.push(self.angular_speed_rad_per_s);
        self.is_verified = is_verified;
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
