//! Which way is down.

use nalgebra::{UnitQuaternion, Vector3};

/// What showed the direction of gravity.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum GravitySource {
    /// A floor or a table, and the walls.
    Planes,
    /// An accelerometer. It overrules the planes.
    Imu,
}

/// The direction of gravity.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Gravity {
    /// The unit vector down.
    pub down: Vector3<f64>,
    /// The standard deviation of its direction.
    pub sigma_rad: f64,
    /// What showed it.
    pub source: GravitySource,
}

impl Gravity {
    pub(crate) fn rotated(&self, rotation: &UnitQuaternion<f64>) -> Self {
        Self { down: rotation * self.down, ..*self }
    }
}
