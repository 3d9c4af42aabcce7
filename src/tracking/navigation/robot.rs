//! What a robot steers by: its base in the world and in the odometry frame (REP 105).

use super::odometer::{Odometer, Steps};
use crate::estimator::{Belief, ImuEstimate, ImuStream, Inertial, Navigation};
use crate::geometry::{Pose, Stamp, adjoint, exp};
use crate::map::Gravity;
use crate::tracking::state::{Caveat, Tracking};
use nalgebra::{Matrix6, Vector6};

/// The robot's state at one frame. Its base is the colour camera, unless `Options::base_from_camera`
/// says otherwise.
///
/// A twist is a translation and then a rotation along the base's own axes. A pose's covariance is that
/// of the twist in `pose * exp(twist)`.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct RobotState {
    /// The pose in the map, if it was measured or predicted. It jumps when the map is corrected.
    pub world_from_base: Option<Pose>,
    /// Its covariance, which is relative to the keyframes that were last in view.
    pub covariance: Option<Matrix6<f64>>,
    /// The pose in a frame of reference that never jumps, and drifts instead.
    pub odometry_from_base: Pose,
    /// Its covariance, which is the drift since the start.
    pub odometry_covariance: Matrix6<f64>,
    /// The twist in a second. It is along the base's axes, and so the same in both frames of reference.
    pub velocity: Vector6<f64>,
    /// Its covariance.
    pub velocity_covariance: Matrix6<f64>,
    /// `odometry_from_base` at each of the IMU's readings between the frame before and this one.
    pub odometry_between: Vec<(Stamp, Pose)>,
    /// Gravity in the world, if it is known.
    pub gravity: Option<Gravity>,
    /// What is known of the IMU, once it has been aligned with the camera.
    pub imu: Option<ImuEstimate>,
    /// Whether the robot's own odometry is left out, since it has just contradicted the other senses.
    pub is_slipping: bool,
}

/// Carries a frame's odometry on through the IMU's later readings.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Extrapolator {
    navigation: Navigation,
    odometry_from_camera: Pose,
    camera_from_base: Pose,
}

impl Extrapolator {
    /// `odometry_from_base` at the newest reading, unless that is before the frame or long after it.
    pub fn latest(&self, stream: &ImuStream) -> Option<(Stamp, Pose)> {
        self.path_to(stream, self.navigation.newest_reading(stream)?).pop()
    }

    fn path_to(&self, stream: &ImuStream, stamp: Stamp) -> Vec<(Stamp, Pose)> {
        let mut path = self.navigation.path_to(stream, stamp);
        for (_, pose) in &mut path {
            *pose = self.odometry_from_camera * *pose * self.camera_from_base;
        }
        path
    }
}

/// What tracking has found of a frame.
pub(in crate::tracking) struct Findings<'a> {
    pub stamp: Stamp,
    pub tracking: &'a Tracking,
    /// The covariance of its pose, if that was predicted.
    pub predicted_covariance: Matrix6<f64>,
    pub steps: Steps,
    pub inertial: &'a Inertial,
    /// In the world.
    pub gravity: Option<Gravity>,
    pub is_slipping: bool,
}

pub(in crate::tracking) struct Robot {
    camera_from_base: Pose,
    is_level: bool,
    /// It begins at the first frame.
    odometer: Option<Odometer>,
    extrapolator: Option<Extrapolator>,
    was_frozen: bool,
}

impl Robot {
    pub fn new(base_from_camera: Option<Pose>, is_level: bool) -> Self {
        let camera_from_base = base_from_camera.unwrap_or_default().inverse();
        Self { camera_from_base, is_level, odometer: None, extrapolator: None, was_frozen: false }
    }

    /// At the first frame, `start` gives the camera's pose in the odometry frame.
    pub fn advance(&mut self, found: &Findings<'_>, start: impl FnOnce() -> Pose) -> RobotState {
        let in_world = match found.tracking {
            Tracking::Tracked(own) => {
                Some(Belief { pose: own.world_from_camera, covariance: own.covariance })
            }
            &Tracking::Predicted { world_from_camera: pose, .. } => {
                Some(Belief { pose, covariance: found.predicted_covariance })
            }
            _ => None,
        };
        // A step from or to frozen images is not that of its time.
        let is_frozen =
            found.tracking.estimate().is_some_and(|own| own.caveat == Some(Caveat::Frozen));
        let was_frozen = std::mem::replace(&mut self.was_frozen, is_frozen);
        let steps = match (is_frozen || was_frozen) && found.steps.reckoned.is_some() {
            true => Steps { in_map: None, seen: None, ..found.steps },
            false => found.steps,
        };
        self.odometer.iter_mut().for_each(|odometer| odometer.advance(&steps));
        let odometer = self.odometer.get_or_insert_with(|| Odometer::new(start()));
        if let Some((gravity, camera)) = found.gravity.zip(in_world).filter(|_| self.is_level) {
            odometer.level(&(camera.pose.rotation.inverse() * gravity.down), found.steps.gap_s);
        }
        let (camera, (velocity, velocity_covariance)) = (odometer.camera(), odometer.velocity());

        let to_base = Belief::exact(self.camera_from_base);
        let (in_world, odometry) = (in_world.map(|own| own.then(&to_base)), camera.then(&to_base));
        let odometry_between = self.path_to(found, &odometry.pose);
        self.extrapolator = found.inertial.navigation().map(|navigation| Extrapolator {
            navigation,
            odometry_from_camera: camera.pose,
            camera_from_base: self.camera_from_base,
        });
        let jacobian = adjoint(&self.camera_from_base.inverse());
        RobotState {
            world_from_base: in_world.map(|own| own.pose),
            covariance: in_world.map(|own| own.covariance),
            odometry_from_base: odometry.pose,
            odometry_covariance: odometry.covariance,
            velocity: jacobian * velocity,
            velocity_covariance: jacobian * velocity_covariance * jacobian.transpose(),
            odometry_between,
            gravity: found.gravity,
            imu: found.inertial.estimate(),
            is_slipping: found.is_slipping,
        }
    }

    pub fn extrapolator(&self) -> Option<Extrapolator> {
        self.extrapolator
    }

    /// The IMU's path from the frame before, bent evenly so that it would end at `end`.
    fn path_to(&self, found: &Findings<'_>, end: &Pose) -> Vec<(Stamp, Pose)> {
        let Some(before) = &self.extrapolator else { return Vec::new() };
        let mut path = before.path_to(found.inertial.stream(), found.stamp);
        let Some((_, reached)) = path.pop() else { return path };
        let miss = Belief::exact(reached).twist_to(&Belief::exact(*end));
        let start = found.stamp.after(-found.steps.gap_s);
        path.retain(|own| start < own.0 && own.0 < found.stamp);
        for (stamp, pose) in &mut path {
            *pose *= exp(&(miss * (stamp.seconds_since(start) / found.steps.gap_s)));
        }
        path
    }
}
