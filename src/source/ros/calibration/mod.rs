//! Reads the calibration that a bag states.

mod camera_info;
mod drivers;
mod realsense;
mod stated;

pub(super) use stated::{Rig, StatedCalibration};

pub(super) use camera_info::{LensHistory, TopicLens, read_message};

use super::index::BagIndex;
use super::topic::Topic;
use crate::geometry::Pose;

/// Reads what the bag states of two image topics, from where its writer puts it.
pub(super) fn read(index: &BagIndex, colour: &Topic, depth: &Topic) -> StatedCalibration {
    if depth.is_from_sdk() {
        realsense::read(index, colour, depth)
    } else {
        drivers::read(index, colour, depth)
    }
}

/// `colour_from_imu`, if the bag states it.
pub(super) fn imu_extrinsics(index: &BagIndex, colour: &Topic, imu: &Topic) -> Option<Pose> {
    if imu.is_from_sdk() {
        return realsense::colour_from(index, colour, imu).map(|(pose, _)| pose);
    }
    // Our first recordings state the identity for want of the real transform, and no time base.
    let is_ours = index.topics.iter().any(|own| own.metadata.contains_key("depth_units_per_metre"));
    if is_ours && !imu.metadata.contains_key("time_base") {
        return None;
    }
    let colour_frame = &colour.format.as_ref()?.frame_id;
    let is_named = !colour_frame.is_empty() && !imu.imu_frame_id.is_empty();
    is_named.then(|| index.tf_tree.lookup(colour_frame, &imu.imu_frame_id))?
}
