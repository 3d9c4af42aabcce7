//! Reads the calibration that a bag states.

mod drivers;
mod lens;
mod realsense;
mod stated;

pub(super) use stated::{Rig, StatedCalibration};

use super::index::BagIndex;
use super::topic::Topic;

/// Reads what the bag states of two image topics, from where its writer puts it.
pub(super) fn read(index: &BagIndex, colour: &Topic, depth: &Topic) -> StatedCalibration {
    if depth.is_from_sdk() {
        realsense::read(index, colour, depth)
    } else {
        drivers::read(index, colour, depth)
    }
}
