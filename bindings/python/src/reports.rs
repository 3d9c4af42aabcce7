//! A frame's report, field by field, and a run's outcome as a dictionary.

use crate::arrays::{Object, covariance, dict, matrices, matrix, plane, rows, vector};
use crate::errors::in_python;
use crate::log;
use bundleflow::pipeline::Segment;
use bundleflow::{FrameReport, MovingObject, Outcome, Pose, RobotState, Stamp};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyAttributeError;
use pyo3::prelude::*;
use pythonize::pythonize;

fn each<'py, T>(
    items: impl IntoIterator<Item = T>,
    convert: impl Fn(T) -> PyResult<Object<'py>>,
) -> PyResult<Vec<Object<'py>>> {
    items.into_iter().map(convert).collect()
}

pub fn trajectory<'py>(py: Python<'py>, poses: &[(Stamp, Pose)]) -> PyResult<Object<'py>> {
    Ok(dict!(py, {
        stamps_ns: vector(py, poses.iter().map(|own| own.0.nanos)),
        poses: matrices(py, poses.iter().map(|own| own.1))?,
    }))
}

#[pyclass(frozen)]
pub struct Report(FrameReport);

impl From<FrameReport> for Report {
    /// Its warnings are logged too.
    fn from(report: FrameReport) -> Self {
        report.warnings.iter().for_each(log::warn);
        Self(report)
    }
}

#[pymethods]
impl Report {
    /// Converts one field of Python's `Report`.
    fn field<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Object<'py>> {
        let Self(report) = self;
        let (estimate, robot) = (report.tracking.estimate(), report.robot.as_deref());
        let or_none = |value: Option<_>| value.unwrap_or_else(|| py.None().into_bound_py_any(py));
        match name {
            "position" => report.position.into_bound_py_any(py),
            "stamp_ns" => report.stamp.nanos.into_bound_py_any(py),
            "state" => report.tracking.state().into_bound_py_any(py),
            "reason" => report.tracking.reason().into_bound_py_any(py),
            "pose" => or_none(robot.and_then(|own| Some(matrix(py, &own.world_from_base?)))),
            "covariance" => or_none(robot.and_then(|own| Some(covariance(py, &own.covariance?)))),
            "segment" => estimate.map(|own| own.segment).into_bound_py_any(py),
            "is_localised" => estimate.is_some_and(|own| own.is_localised).into_bound_py_any(py),
            "weak_directions" => {
                rows(py, estimate.iter().flat_map(|own| own.weak_directions.iter().copied()))
            }
            "odometry" => or_none(robot.map(|own| odometry(py, own))),
            "gravity" => {
                or_none(robot.and_then(|own| Some(Ok(vector(py, own.gravity?.down.data.0[0])))))
            }
            "is_keyframe" => report.is_keyframe.into_bound_py_any(py),
            "closed_loop" => report.closed_loop.into_bound_py_any(py),
            "keypoints" => report.keypoints.into_bound_py_any(py),
            "moving_share" => report.moving_share.into_bound_py_any(py),
            "objects" => each(&report.objects, |own| moving_object(py, own))?.into_bound_py_any(py),
            "warnings" => {
                Vec::from_iter(report.warnings.iter().map(in_python)).into_bound_py_any(py)
            }
            "latency_s" => report.latency.as_secs_f64().into_bound_py_any(py),
            "mask" => or_none(report.mask.clone().map(|own| plane(py, own))),
            _ => Err(PyAttributeError::new_err(format!("a Report has no attribute '{name}'"))),
        }
    }
}

fn odometry<'py>(py: Python<'py>, robot: &RobotState) -> PyResult<Object<'py>> {
    Ok(dict!(py, {
        pose: matrix(py, &robot.odometry_from_base)?,
        covariance: covariance(py, &robot.odometry_covariance)?,
        velocity: vector(py, robot.velocity.data.0[0]),
        velocity_covariance: covariance(py, &robot.velocity_covariance)?,
        has_imu: robot.imu.is_some(),
        is_slipping: robot.is_slipping,
    }))
}

fn moving_object<'py>(py: Python<'py>, object: &MovingObject) -> PyResult<Object<'py>> {
    Ok(dict!(py, {
        id: object.id,
        centre_m: vector(py, object.centre_m),
        size_m: vector(py, object.size_m),
        velocity_m_per_s: vector(py, object.velocity_m_per_s),
    }))
}

/// Its poses are the base's, as in a run's files.
pub fn outcome(py: Python<'_>, outcome: Outcome) -> PyResult<Object<'_>> {
    let camera_from_base = outcome.base_from_camera.map(|own| own.inverse());
    let of_base = |poses: &[(Stamp, Pose)]| {
        let moved = |&(stamp, pose): &(Stamp, Pose)| {
            (stamp, camera_from_base.map_or(pose, |own| pose * own))
        };
        trajectory(py, &Vec::from_iter(poses.iter().map(moved)))
    };
    let segment = |own: &Segment| {
        Ok(dict!(py, {
            id: own.id,
            trajectory: of_base(own.trajectory.poses())?,
            keyframes: of_base(&own.keyframes)?,
            gravity: own.gravity.map(|own| vector(py, own.down.data.0[0])),
        }))
    };
    Ok(dict!(py, {
        segments: each(&outcome.segments, segment)?,
        loops: outcome.loops,
        calibration: pythonize(py, &outcome.calibration)?,
        warnings: Vec::from_iter(outcome.warnings.iter().map(in_python)),
        failure: outcome.failure.map(in_python),
    }))
}
