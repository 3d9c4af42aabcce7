//! The conventions of the RealSense SDK, which hold for a camera and for its recordings alike.

use crate::geometry::Pose;
use nalgebra::{Matrix3, Rotation3, UnitQuaternion};

/// The period after which a RealSense's hardware clock, 32 bits of microseconds, wraps.
pub(super) const WRAP_NS: i64 = (1 << 32) * 1000;
/// How far a stamp may be from what its arrival time predicts before the clock is taken to have
/// stepped.
pub(super) const SLACK_NS: i64 = 1_000_000_000;

/// Converts the SDK's milliseconds, rounding to the microseconds that the camera counts in. The
/// result is clamped, so that no sum of stamps overflows.
pub(super) fn stamp_ns(millis: f64) -> i64 {
    (millis * 1e3).round().clamp(0.0, 4e15) as i64 * 1000
}

/// The depth scale for a unit in metres. An `f32` cannot hold 0.001, so a nearly whole scale is
/// rounded.
pub(super) fn units_per_metre(unit_m: f32) -> Option<f64> {
    let units = 1.0 / f64::from(unit_m);
    let is_round = (units / units.round() - 1.0).abs() < 1e-6;
    (unit_m > 0.0).then_some(if is_round { units.round() } else { units })
}

/// Converts the SDK's extrinsics, whose rotation is column-major and only nearly orthonormal.
/// Returns `None` if it is not a rotation at all.
pub(super) fn extrinsics(rotation: [f64; 9], translation_m: [f64; 3]) -> Option<Pose> {
    let matrix = Matrix3::from_column_slice(&rotation);
    let error = (matrix.transpose() * matrix - Matrix3::identity()).norm();
    (error < 1e-2 && matrix.determinant() > 0.0).then(|| {
        let unnormalised =
            UnitQuaternion::from_rotation_matrix(&Rotation3::from_matrix_unchecked(matrix));
        Pose::from_parts(translation_m.into(), UnitQuaternion::new_normalize(*unnormalised))
    })
}

/// Converts limited-range BT.601, which UVC cameras send, with the SDK's integer arithmetic.
pub(super) fn rgb_from_yuv(y: u8, u: u8, v: u8) -> [u8; 3] {
    let y = 298 * (i32::from(y) - 16) + 128;
    let [u, v] = [u, v].map(|chroma| i32::from(chroma) - 128);
    [y + 409 * v, y - 100 * u - 208 * v, y + 516 * u].map(|c| (c >> 8).clamp(0, 255) as u8)
}
