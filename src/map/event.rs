//! The changes that the map publishes.

use crate::geometry::Pose;

/// A change to the map. Applied in order, the events keep a copy of the keyframes up to date.
///
/// Keyframes are numbered from 0 as they are made. Those of a saved map come first, and are not
/// announced. The optimisation at the end of a run sends no events; its poses are in the outcome.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum MapEvent {
    /// The frame became a keyframe.
    #[non_exhaustive]
    KeyframeAdded {
        /// Its number.
        keyframe: usize,
        /// The segment in whose frame of reference its pose is.
        segment: usize,
        /// Its pose.
        world_from_camera: Pose,
    },
    /// The optimiser moved a keyframe, or it went to another segment.
    #[non_exhaustive]
    KeyframeMoved {
        /// Its number.
        keyframe: usize,
        /// Its segment from now on.
        segment: usize,
        /// Its pose from now on.
        world_from_camera: Pose,
    },
    /// A keyframe lost its images to the budget. It keeps its pose, and may still move.
    #[non_exhaustive]
    KeyframeEvicted {
        /// Its number.
        keyframe: usize,
    },
    /// One segment became part of another. A `KeyframeMoved` follows for each of its keyframes.
    #[non_exhaustive]
    SegmentsMerged {
        /// The segment that remains.
        kept: usize,
        /// The segment that ends.
        absorbed: usize,
        /// What carries poses from the one frame of reference to the other.
        kept_from_absorbed: Pose,
    },
}

impl MapEvent {
    /// The keyframe that the event is about, if it is about one.
    pub fn keyframe(&self) -> Option<usize> {
        match *self {
            Self::KeyframeAdded { keyframe, .. }
            | Self::KeyframeMoved { keyframe, .. }
            | Self::KeyframeEvicted { keyframe } => Some(keyframe),
            Self::SegmentsMerged { .. } => None,
        }
    }
}
