//! Reads camera matrices and poses that are stored as rows of numbers, or as JSON.

use crate::geometry::{Intrinsics, Pose};
use crate::util::text::{TextError, TextFile};
use nalgebra::{Matrix3, Matrix4, Rotation3, RowVector4, UnitQuaternion};
use serde::de::DeserializeOwned;
use std::path::Path;

/// The largest |R R^T - I| of a rotation. Single-precision trackers drift by about a tenth of this.
const MAX_ROTATION_ERROR: f64 = 0.02;

/// Reads a file of numbers, and converts them.
pub fn read_matrix<T>(
    path: &Path,
    convert: fn(&[f64]) -> Result<T, String>,
) -> Result<T, TextError> {
    let file = TextFile::read_table(path)?;
    convert(&file.numbers()?).map_err(|cause| file.error(cause))
}

pub fn read_intrinsics(path: &Path) -> Result<Intrinsics, TextError> {
    read_matrix(path, intrinsics_from)
}

pub fn read_pose(path: &Path) -> Result<Option<Pose>, TextError> {
    read_matrix(path, pose_from)
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, TextError> {
    let file = TextFile::read(path)?;
    serde_json::from_str(&file.text).map_err(|error| {
        let message = error.to_string();
        let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
        let advice = if error.is_data() { "" } else { "; save it as plain JSON, without comments" };
        TextError { line: Some(error.line()), ..file.error(format!("{cause}{advice}")) }
    })
}

/// Converts a 3x3 camera matrix by rows, which may be padded to 4x4.
pub fn intrinsics_from(numbers: &[f64]) -> Result<Intrinsics, String> {
    match *numbers {
        [fx, 0.0, cx, 0.0, fy, cy, 0.0, 0.0, 1.0]
        // MATLAB writes it by columns.
        | [fx, 0.0, 0.0, 0.0, fy, 0.0, cx, cy, 1.0]
        | [fx, 0.0, cx, 0.0, 0.0, fy, cy, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 1.0] => {
            Ok(Intrinsics::pinhole(fx, fy, cx, cy))
        }
        _ => Err("is not a camera matrix; write the rows `fx 0 cx`, `0 fy cy` and `0 0 1`, \
                  with decimal points, or pass `CalibrationOverride::intrinsics`"
            .into()),
    }
}

/// Converts a 4x4 matrix by rows. A non-finite or all-zero one marks a frame without a pose.
pub fn pose_from(numbers: &[f64]) -> Result<Option<Pose>, String> {
    if numbers.len() != 16 {
        return Err(format!(
            "has {} numbers, but a pose has 16: four rows of four, with decimal points",
            numbers.len()
        ));
    }
    if numbers.iter().any(|v| !v.is_finite()) || numbers.iter().all(|&v| v == 0.0) {
        return Ok(None);
    }
    let matrix = Matrix4::from_row_slice(numbers);
    let rotation = matrix.fixed_view::<3, 3>(0, 0);
    let is_rigid = (rotation * rotation.transpose() - Matrix3::identity()).norm()
        < MAX_ROTATION_ERROR
        && rotation.determinant() > 0.0
        && (matrix.row(3) - RowVector4::new(0.0, 0.0, 0.0, 1.0)).norm() < 1e-4;
    if !is_rigid {
        return Err("is not a rigid pose; write [R t] by rows, then `0 0 0 1`".into());
    }
    Ok(Some(if matrix == Matrix4::identity() { Pose::identity() } else { nearest_pose(&matrix) }))
}

/// Converts `colour_from_depth`. Writers leave it all zero when depth is registered.
pub fn extrinsics_from(numbers: &[f64]) -> Result<Pose, String> {
    if numbers.iter().any(|v| !v.is_finite()) {
        return Err("holds a value that is not finite".into());
    }
    Ok(pose_from(numbers)?.unwrap_or_else(Pose::identity))
}

/// Projects a matrix onto SE(3) by SVD. Its rotation may be scaled or skewed, but not mirrored.
pub fn nearest_pose(matrix: &Matrix4<f64>) -> Pose {
    let svd = matrix.fixed_view::<3, 3>(0, 0).into_owned().svd(true, true);
    let (u, v_t) = svd.u.zip(svd.v_t).expect("both factors were asked for");
    Pose::from_parts(
        matrix.fixed_view::<3, 1>(0, 3).into_owned().into(),
        UnitQuaternion::from_rotation_matrix(&Rotation3::from_matrix_unchecked(u * v_t)),
    )
}
