//! What a bag says of the robot: its own odometry, and where the camera is on it.

use super::imu::FrameClock;
use super::index::BagIndex;
use super::topic::Topic;
use crate::geometry::{OdometryCalibration, OdometrySample, Pose};
use std::collections::BTreeMap;

/// A topic with one of these words in its name holds reference poses, or a tracker's.
const NOT_THE_ROBOTS: [&str; 13] = [
    "truth",
    "groundtruth",
    "gt",
    "reference",
    "mocap",
    "vicon",
    "optitrack",
    "p3d",
    "slam",
    "rtabmap",
    "vo",
    "vio",
    "bundleflow",
];

/// The camera's pose in each frame that is fixed to it.
pub(super) fn mounts(index: &BagIndex, colour: &Topic) -> BTreeMap<String, Pose> {
    colour.format.as_ref().map(|own| index.tf_tree.fixed_to(&own.frame_id)).unwrap_or_default()
}

/// The odometry of the wheels if a topic says so, or else that with the shortest name, in order.
pub(super) fn odometry(
    index: &BagIndex,
    mounts: &BTreeMap<String, Pose>,
    clock: &FrameClock,
) -> Option<(OdometryCalibration, Vec<OdometrySample>)> {
    let is_robots = |topic: &&Topic| {
        let name = topic.name.to_lowercase();
        !topic.odometry.is_empty()
            && !name.split(['/', '_']).any(|word| NOT_THE_ROBOTS.contains(&word))
    };
    let topics = index.topics.iter().filter(is_robots);
    let topic =
        topics.min_by_key(|own| (!own.name.contains("wheel"), own.name.len(), &own.name))?;
    let on_images_clock = |&(log_ns, sample): &(i64, OdometrySample)| {
        let stamp =
            clock.correct(sample.stamp.nanos, log_ns).unwrap_or_else(|by_arrival| by_arrival);
        OdometrySample { stamp, ..sample }
    };
    let mut samples = Vec::from_iter(topic.odometry.iter().map(on_images_clock));
    samples.sort_by_cached_key(|sample| sample.stamp);
    Some((OdometryCalibration::new(mounts.get(&topic.base_frame_id).copied()), samples))
}
