//! The filter's mean: enough to carry a pose on through further readings.

use super::mounting::Mounting;
use super::preintegration::{Biases, Corrected, Delta};
use super::stream::ImuStream;
use crate::geometry::{Pose, Stamp, adjoint, twist};
use nalgebra::{Vector3, Vector6};

/// Readings are not summed over a longer time than this in one go.
pub(super) const MAX_ADVANCE_S: f64 = 5.0;

/// Vectors are in the world, which is the map's frame and need not be level.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Navigation {
    /// On the IMU's clock.
    pub(super) stamp: Stamp,
    pub(super) world_from_imu: Pose,
    pub(super) velocity: Vector3<f64>,
    pub(super) gravity: Vector3<f64>,
    pub(super) biases: Biases,
    pub(super) imu_from_camera: Pose,
    pub(super) mounting: Mounting,
}

impl Navigation {
    pub fn world_from_camera(&self) -> Pose {
        self.world_from_imu * self.imu_from_camera
    }

    /// The state at the moment that the images stamp as `stamp`, unless that is long after this one.
    pub fn advanced_to(&self, stream: &ImuStream, stamp: Stamp) -> Option<Self> {
        let end = self.on_imu_clock(stamp)?;
        let mut delta = Delta::default();
        self.corrected(stream).pieces(self.stamp, end).for_each(|piece| _ = delta.add(&piece));
        Some(self.after(&delta, end))
    }

    /// The camera's motion from this state on, to each gyro reading up to `stamp`. All stamps are on
    /// the images' clock.
    pub fn path_to(&self, stream: &ImuStream, stamp: Stamp) -> Vec<(Stamp, Pose)> {
        let Some(end) = self.on_imu_clock(stamp) else { return Vec::new() };
        let (start, mut delta) = (self.world_from_camera(), Delta::default());
        let poses = self.corrected(stream).pieces(self.stamp, end).map(|piece| {
            delta.add(&piece);
            let pose = self.after(&delta, piece.end).world_from_camera();
            (piece.end.after(-self.mounting.offset_s), start.inv_mul(&pose))
        });
        poses.collect()
    }

    /// Whether the gyro has a reading near the moment that the images stamp as `stamp`.
    pub fn is_read_at(&self, stream: &ImuStream, stamp: Stamp) -> bool {
        stream.gyro.at(stamp.after(self.mounting.offset_s)).is_some_and(|own| own.blind_s == 0.0)
    }

    /// The stamp that the images would give to the newest reading.
    pub fn newest_reading(&self, stream: &ImuStream) -> Option<Stamp> {
        Some(stream.newest()?.after(-self.mounting.offset_s))
    }

    /// The camera's twist in a second, along its own axes.
    pub fn camera_velocity(&self, stream: &ImuStream) -> Vector6<f64> {
        let linear = self.world_from_imu.rotation.inverse() * self.velocity;
        let angular = self.corrected(stream).rate_at(self.stamp);
        adjoint(&self.imu_from_camera.inverse()) * twist(&linear, &angular)
    }

    pub(super) fn on_imu_clock(&self, stamp: Stamp) -> Option<Stamp> {
        let end = stamp.after(self.mounting.offset_s).max(self.stamp);
        (end.seconds_since(self.stamp) <= MAX_ADVANCE_S).then_some(end)
    }

    pub(super) fn corrected<'a>(&'a self, stream: &'a ImuStream) -> Corrected<'a> {
        Corrected { stream, mounting: &self.mounting, biases: self.biases }
    }

    pub(super) fn after(&self, delta: &Delta, stamp: Stamp) -> Self {
        let (time_s, rotation) = (delta.duration_s, self.world_from_imu.rotation);
        let mut world_from_imu = self.world_from_imu;
        world_from_imu.translation.vector +=
            (self.velocity + 0.5 * time_s * self.gravity) * time_s + rotation * delta.position;
        world_from_imu.rotation *= delta.rotation;
        world_from_imu.rotation.renormalize();
        let velocity = self.velocity + time_s * self.gravity + rotation * delta.velocity;
        Self { stamp, world_from_imu, velocity, ..*self }
    }
}
