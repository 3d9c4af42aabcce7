//! The conventions of the RealSense SDK, which hold for a camera and for its recordings alike.

use crate::geometry::Pose;
use nalgebra::{Matrix3, Rotation3, UnitQuaternion};

/// A RealSense's own clock counts microseconds in 32 bits.
pub(super) const WRAP_NS: i64 = (1 << 32) * 1000;
/// How far a stamp may be from what its arrival suggests, and still be believed.
pub(super) const SLACK_NS: i64 = 1_000_000_000;

/// From a time in milliseconds, to the microsecond that the camera counts in. Bounded, so that no
/// sum of stamps overflows.
pub(super) fn stamp_ns(millis: f64) -> i64 {
    (millis * 1e3).round().clamp(0.0, 4e15) as i64 * 1000
}

/// Steps in a metre. Single precision cannot hold 0.001, yet the unit is meant to be round.
pub(super) fn units_per_metre(unit_m: f32) -> Option<f64> {
    let units = 1.0 / f64::from(unit_m);
    let is_round = (units / units.round() - 1.0).abs() < 1e-6;
    (unit_m > 0.0).then_some(if is_round { units.round() } else { units })
}

/// From extrinsics, whose rotation is by columns and rounded, unless it is no rotation.
pub(super) fn extrinsics(rotation: [f64; 9], translation_m: [f64; 3]) -> Option<Pose> {
    let matrix = Matrix3::from_column_slice(&rotation);
    let error = (matrix.transpose() * matrix - Matrix3::identity()).norm();
    (error < 1e-2 && matrix.determinant() > 0.0).then(|| {
        let nearly =
            UnitQuaternion::from_rotation_matrix(&Rotation3::from_matrix_unchecked(matrix));
        Pose::from_parts(translation_m.into(), UnitQuaternion::new_normalize(*nearly))
    })
}

/// BT.601 with limited range, as UVC cameras send it, in the SDK's integer arithmetic.
pub(super) fn rgb_from_yuv(y: u8, u: u8, v: u8) -> [u8; 3] {
    let (y, u, v) = (298 * (i32::from(y) - 16) + 128, i32::from(u) - 128, i32::from(v) - 128);
    [y + 409 * v, y - 100 * u - 208 * v, y + 516 * u].map(|c| (c >> 8).clamp(0, 255) as u8)
}
