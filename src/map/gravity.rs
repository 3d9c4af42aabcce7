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
    /// The mean of those estimates, in one frame of reference, that have the best source.
    pub(crate) fn mean(known: impl Iterator<Item = Self> + Clone) -> Option<Self> {
        let source = known.clone().map(|own| own.source).max()?;
        let known = known.filter(|own| own.source == source);
        // The estimates share their errors, so the best count most, and the mean is no surer than they.
        let sigma_rad = known.clone().map(|own| own.sigma_rad).reduce(f64::min)?;
        let sum: Vector3<f64> =
            known.map(|own| own.down * (sigma_rad / own.sigma_rad).powi(4)).sum();
        Some(Self { down: sum.try_normalize(0.0)?, sigma_rad, source })
    }

    pub(crate) fn rotated(&self, rotation: &UnitQuaternion<f64>) -> Self {
        Self { down: rotation * self.down, ..*self }
    }
}
