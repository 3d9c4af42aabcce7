//! A frame's report and a run's outcome, as dictionaries.

use crate::arrays::{Object, covariance, dict, matrices, matrix, plane, rows, vector};
use crate::errors::in_python;
use bundleflow::pipeline::Segment;
use bundleflow::{FrameReport, MovingObject, Outcome, Pose, RobotState, Stamp};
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

pub fn report(py: Python<'_>, report: FrameReport) -> PyResult<Object<'_>> {
    let (estimate, robot) = (report.tracking.estimate(), report.robot.as_deref());
    let weak_directions = estimate.into_iter().flat_map(|own| own.weak_directions.iter().copied());
    Ok(dict!(py, {
        position: report.position,
        stamp_ns: report.stamp.nanos,
        state: report.tracking.state(),
        reason: report.tracking.reason(),
        pose: robot.and_then(|own| own.world_from_base).map(|own| matrix(py, &own)).transpose()?,
        covariance: robot.and_then(|own| own.covariance).map(|own| covariance(py, &own)).transpose()?,
        segment: estimate.map(|own| own.segment),
        is_localised: estimate.is_some_and(|own| own.is_localised),
        weak_directions: rows(py, weak_directions)?,
        odometry: robot.map(|own| odometry(py, own)).transpose()?,
        gravity: robot.and_then(|own| own.gravity).map(|own| vector(py, own.down.data.0[0])),
        is_keyframe: report.is_keyframe,
        closed_loop: report.closed_loop,
        keypoints: report.keypoints,
        moving_share: report.moving_share,
        objects: each(&report.objects, |own| moving_object(py, own))?,
        warnings: Vec::from_iter(report.warnings.iter().map(in_python)),
        latency_s: report.latency.as_secs_f64(),
        mask: report.mask.map(|own| plane(py, own)).transpose()?,
    }))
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
