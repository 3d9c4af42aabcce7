//! How an IMU's readings map to the camera's axes and units.

use super::fault::{Fault, Sensor};
use crate::geometry::{GRAVITY_M_PER_S2, Pose};
use nalgebra::{Matrix3, Vector3};

pub(super) const RAD_PER_DEGREE: f64 = std::f64::consts::PI / 180.0;

/// The axes and the unit of one sensor. Its `axes` are orthogonal, and may be a reflection.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Mapping {
    pub axes: Matrix3<f64>,
    pub unit: f64,
}

impl Mapping {
    pub fn apply(&self, reading: &Vector3<f64>) -> Vector3<f64> {
        self.axes * reading * self.unit
    }
}

/// The estimator's *IMU frame* has the origin of the IMU and, up to an error that the filter finds,
/// the axes of the camera.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Mounting {
    pub gyro: Mapping,
    /// It is `None` while the accelerometer is left out.
    pub accel: Option<Mapping>,
    /// The IMU's origin in the camera's frame.
    pub lever_m: Vector3<f64>,
    /// The IMU's stamp of a moment, minus the images'.
    pub offset_s: f64,
}

impl Mounting {
    pub fn stated(camera_from_imu: &Pose) -> Self {
        let axes = camera_from_imu.rotation.to_rotation_matrix().into_inner();
        let mapping = Mapping { axes, unit: 1.0 };
        let lever_m = camera_from_imu.translation.vector;
        Self { gyro: mapping, accel: Some(mapping), lever_m, offset_s: 0.0 }
    }

    /// How it differs from what was `stated`, the clock aside.
    pub fn faults(&self, stated: Option<&Self>) -> Vec<Fault> {
        let mut faults = Vec::new();
        faults.extend((self.gyro.unit != 1.0).then_some(Fault::Degrees));
        faults.extend(self.accel.filter(|own| own.unit != 1.0).map(|_| Fault::UnitsOfG));
        let mut expected = stated.unwrap_or(self).gyro.axes;
        let change = expected.transpose() * self.gyro.axes;
        if (nearest_permutation(&change) - change).amax() > 1e-6 {
            let rad = (0.5 * (change.trace() - 1.0)).clamp(-1.0, 1.0).acos();
            faults.push(Fault::Rotation { rad });
            expected = self.gyro.axes;
        }
        for (sensor, mapping) in [(Sensor::Gyro, Some(self.gyro)), (Sensor::Accel, self.accel)] {
            let change = mapping.map(|own| nearest_permutation(&(expected.transpose() * own.axes)));
            let change = change.filter(|change| *change != Matrix3::identity());
            faults.extend(change.map(|change| Fault::Axes(sensor, describe(&change))));
        }
        faults
    }
}

/// The unit of an accelerometer whose readings have this magnitude, if it feels gravity at all.
pub(super) fn accel_unit(magnitude: f64) -> Option<f64> {
    let is_near = |unit: &f64| (0.5..2.0).contains(&(magnitude * unit / GRAVITY_M_PER_S2));
    [1.0, GRAVITY_M_PER_S2].into_iter().find(is_near)
}

/// The 48 ways to swap and negate three axes, the identity first.
pub(super) fn signed_permutations() -> impl Iterator<Item = Matrix3<f64>> {
    const ORDERS: [[usize; 3]; 6] =
        [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];
    ORDERS.into_iter().flat_map(|order| {
        (0..8).map(move |signs: usize| {
            let sign = |row: usize| if signs >> row & 1 == 1 { -1.0 } else { 1.0 };
            Matrix3::from_fn(|row, column| if order[row] == column { sign(row) } else { 0.0 })
        })
    })
}

pub(super) fn nearest_permutation(axes: &Matrix3<f64>) -> Matrix3<f64> {
    let nearest = signed_permutations().max_by(|a, b| a.dot(axes).total_cmp(&b.dot(axes)));
    nearest.unwrap_or(Matrix3::identity())
}

/// A signed permutation as `y, x, -z`.
fn describe(permutation: &Matrix3<f64>) -> String {
    let name = |row: usize| {
        let column = permutation.row(row).transpose().iamax();
        let sign = if permutation[(row, column)] < 0.0 { "-" } else { "" };
        format!("{sign}{}", ["x", "y", "z"][column])
    };
    [0, 1, 2].map(name).join(", ")
}
