//! A pose that knows its frame of reference.

use crate::geometry::Pose;

/// A camera's pose, and the segment in whose frame of reference it holds.
#[derive(Debug, Clone, Copy)]
pub(crate) struct MapPose {
    pub segment: usize,
    pub world_from_camera: Pose,
}

impl MapPose {
    /// The pose of another camera, which is at `this_from_other`.
    pub fn compose(&self, this_from_other: &Pose) -> Self {
        Self { world_from_camera: self.world_from_camera * this_from_other, ..*self }
    }

    /// `this_from_other`, if both are in one segment.
    pub fn between(&self, other: &Self) -> Option<Pose> {
        (self.segment == other.segment)
            .then(|| self.world_from_camera.inv_mul(&other.world_from_camera))
    }
}
