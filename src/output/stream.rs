//! A frame's report as one line of JSON, for a program that follows a run.

use crate::geometry::{Pose, Stamp};
use crate::pipeline::FrameReport;
use nalgebra::Matrix6;
use serde_json::{Value, json};

/// A pose as `x, y, z, qx, qy, qz, qw`.
pub(super) fn pose_numbers(pose: &Pose) -> [f64; 7] {
    let ([x, y, z], [qx, qy, qz, qw]) =
        (pose.translation.vector.into(), pose.rotation.coords.into());
    [x, y, z, qx, qy, qz, qw]
}

/// The line, with its newline. `docs/robots.md` lists its keys.
pub fn json_line(report: &FrameReport) -> String {
    let seconds = |stamp: Stamp| stamp.seconds_since(Stamp::default());
    let elements = |covariance: Matrix6<f64>| Value::from(covariance.as_slice());
    let robot = report.robot.as_deref();
    let between = robot.iter().flat_map(|own| &own.odometry_between);
    let between = between
        .map(|(stamp, pose)| json!({ "stamp": seconds(*stamp), "odometry": pose_numbers(pose) }));
    let objects = report.objects.iter().map(|own| {
        json!({ "id": own.id, "centre": own.centre_m, "size": own.size_m, "velocity": own.velocity_m_per_s })
    });
    let line = json!({
        "frame": report.position,
        "stamp": seconds(report.stamp),
        "stamp_ns": report.stamp.nanos,
        "state": report.tracking.state(),
        "segment": report.tracking.estimate().map(|own| own.segment),
        "pose": robot.and_then(|own| own.world_from_base.as_ref()).map(pose_numbers),
        "covariance": robot.and_then(|own| own.covariance).map(elements),
        "odometry": robot.map(|own| pose_numbers(&own.odometry_from_base)),
        "odometry_covariance": robot.map(|own| elements(own.odometry_covariance)),
        "velocity": robot.map(|own| own.velocity.as_slice()),
        "velocity_covariance": robot.map(|own| elements(own.velocity_covariance)),
        "between": Value::from_iter(between),
        "gravity": robot.and_then(|own| own.gravity).map(|own| <[f64; 3]>::from(own.down)),
        "slipping": robot.is_some_and(|own| own.is_slipping),
        "objects": Value::from_iter(objects),
    });
    format!("{line}\n")
}
