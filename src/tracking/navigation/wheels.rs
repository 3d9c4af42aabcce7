//! Wheel or other odometry. It carries the pose along the directions that vision cannot measure, and
//! gives way for a while whenever the other senses show that it slips.

use crate::estimator::Belief;
use crate::geometry::{OdometrySample, Pose, Stamp, exp, log};
use crate::optim::{displacement_m, in_quadrature, isotropic_covariance};
use nalgebra::{Vector3, Vector6};
use std::collections::VecDeque;

/// Samples that are further apart than this are not interpolated, and none is extrapolated by more
/// than the second time.
const MAX_PERIOD_S: f64 = 0.5;
const MAX_EXTRAPOLATION_S: f64 = 0.1;
/// A step that is faster than this is the odometry's being reset.
const MAX_M_PER_S: f64 = 10.0;
/// In a second, wheels that grip err by this share of their motion, plus this for bumps.
const ERROR_SHARE: f64 = 0.03;
const BUMP_M: f64 = 0.003;
/// Another sense tests a step of the wheels along the directions that it knows better than this.
const TESTED_SIGMA_M: f64 = 0.005;
/// They slip if, over about this long, they miss by this plus this share of their motion.
const SLIP_MEMORY_S: f64 = 0.3;
const SLIP_M: f64 = 0.015;
const SLIP_SHARE: f64 = 0.15;
/// They are not believed for this long after that.
const DISBELIEF_S: f64 = 1.0;
/// Slipping is named in a warning once it has outweighed gripping by this.
const LASTING_S: f64 = 5.0;
/// They have proved themselves once they have gripped for this far. Odometry that never changes would
/// otherwise pass for a standstill.
const PROVEN_M: f64 = 0.2;

#[derive(Default)]
pub(super) struct Wheels {
    base_from_camera: Option<Pose>,
    samples: VecDeque<OdometrySample>,
    has_samples: bool,
    now: Option<Stamp>,
    gap_s: f64,
    /// The camera's step to this frame.
    step: Option<Belief>,
    /// The camera's pose at the frame before, relative to the newest keyframe.
    previous: Option<Belief>,
    recent_miss: Vector6<f64>,
    recent_motion_m: f64,
    disbelief_s: f64,
    slipping_s: f64,
    gripped_m: f64,
}

impl Wheels {
    pub fn new(base_from_camera: Option<Pose>) -> Self {
        Self { base_from_camera, ..Self::default() }
    }

    /// Moves on to the frame at `stamp`, with the `samples` that came since the frame before.
    pub fn advance(&mut self, stamp: Stamp, samples: &[OdometrySample]) {
        self.has_samples |= !samples.is_empty();
        for sample in samples {
            let is_finite = log(&sample.odometry_from_base).sum().is_finite();
            if is_finite && self.samples.back().is_none_or(|last| last.stamp < sample.stamp) {
                self.samples.push_back(*sample);
            }
        }
        let before = self.now.replace(stamp).unwrap_or(stamp);
        self.gap_s = stamp.seconds_since(before);
        self.disbelief_s -= self.gap_s;
        self.step = self.step_between(before, stamp);
        let older = self.samples.partition_point(|own| own.stamp <= stamp);
        self.samples.drain(..older.saturating_sub(2));
    }

    /// Tests the step to this frame against that of other senses.
    pub fn compare(&mut self, others: impl IntoIterator<Item = Belief>) {
        let Some(step) = self.step else { return };
        let loose = Belief { covariance: isotropic_covariance(TESTED_SIGMA_M), ..step };
        let tested =
            others.into_iter().fold(loose, |so_far, own| so_far.fused(&own).unwrap_or(so_far));
        let kept = (-self.gap_s / SLIP_MEMORY_S).exp();
        self.recent_miss = self.recent_miss * kept + step.twist_to(&tested);
        self.recent_motion_m = self.recent_motion_m * kept + displacement_m(&step.pose);
        if displacement_m(&exp(&self.recent_miss)) > SLIP_M + SLIP_SHARE * self.recent_motion_m {
            self.disbelief_s = DISBELIEF_S;
        }
        self.gripped_m += if self.is_slipping() { 0.0 } else { displacement_m(&step.pose) };
        if self.slipping_s < LASTING_S {
            let change_s = if self.is_slipping() { self.gap_s } else { -self.gap_s };
            self.slipping_s = (self.slipping_s + change_s).max(0.0);
        }
    }

    pub fn is_slipping(&self) -> bool {
        self.disbelief_s > 0.0
    }

    /// The step to this frame if they have proved themselves, whether or not they slip now.
    pub fn proven_step(&self) -> Option<Pose> {
        self.step.filter(|_| self.gripped_m >= PROVEN_M).map(|own| own.pose)
    }

    /// Leaves them out, and has them prove themselves anew.
    pub fn distrust(&mut self) {
        (self.gripped_m, self.disbelief_s) = (0.0, DISBELIEF_S);
    }

    /// The base's z axis in the camera's frame.
    pub fn up(&self) -> Option<Vector3<f64>> {
        Some(self.base_from_camera?.rotation.inverse() * Vector3::z())
    }

    /// Takes the camera to have been at `pose`, whatever the other senses have said.
    pub fn hold(&mut self, pose: Pose) {
        (self.previous, self.disbelief_s) = (Some(Belief::exact(pose)), 0.0);
        self.recent_miss = Vector6::zeros();
    }

    /// The step to this frame, if it is believed.
    pub fn step(&self) -> Option<Belief> {
        self.step.filter(|_| !self.is_slipping())
    }

    /// The camera's pose at this frame, if the step to it is believed.
    pub fn forecast(&self) -> Option<Belief> {
        Some(self.previous?.then(&self.step()?))
    }

    /// Goes on from this pose of the present frame, if it has one.
    pub fn continue_from(&mut self, camera: Option<Belief>) {
        self.previous = camera;
    }

    pub fn move_world(&mut self, new_from_old: &Pose) {
        self.previous.iter_mut().for_each(|own| own.pose = new_from_old * own.pose);
    }

    pub fn warning(&self) -> Option<&'static str> {
        if self.has_samples && self.base_from_camera.is_none() {
            return Some(
                "the robot's odometry is left out, since the camera's place on its base is not \
                 stated; pass `Options::base_from_camera`",
            );
        }
        (self.slipping_s >= LASTING_S).then_some(
            "the robot's odometry keeps contradicting the camera's motion, and is left out while \
             it does; the wheels slip, or the camera's place on the base is wrong",
        )
    }

    fn step_between(&self, from: Stamp, to: Stamp) -> Option<Belief> {
        let base_from_camera = self.base_from_camera.filter(|_| from < to)?;
        let pose = (self.base_at(from)? * base_from_camera)
            .inv_mul(&(self.base_at(to)? * base_from_camera));
        let error_m_per_s = in_quadrature(ERROR_SHARE * displacement_m(&pose) / self.gap_s, BUMP_M);
        let covariance = isotropic_covariance(error_m_per_s) * self.gap_s;
        (displacement_m(&pose) < MAX_M_PER_S * self.gap_s).then_some(Belief { pose, covariance })
    }

    fn base_at(&self, stamp: Stamp) -> Option<Pose> {
        let later = self.samples.partition_point(|own| own.stamp <= stamp);
        let index = later.min(self.samples.len().checked_sub(1)?).checked_sub(1)?;
        let (before, after) = (self.samples[index], self.samples[index + 1]);
        let period_s = after.stamp.seconds_since(before.stamp);
        let is_near =
            period_s <= MAX_PERIOD_S && stamp.seconds_since(after.stamp) <= MAX_EXTRAPOLATION_S;
        let step = log(&before.odometry_from_base.inv_mul(&after.odometry_from_base));
        let share = stamp.seconds_since(before.stamp) / period_s;
        is_near.then(|| before.odometry_from_base * exp(&(step * share)))
    }
}
