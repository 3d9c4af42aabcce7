//! Converts colours and poses to Rerun's types.

use crate::geometry::Pose;
use rerun::{Color, Transform3D};

pub(super) fn colour([red, green, blue]: [u8; 3]) -> Color {
    Color::from_rgb(red, green, blue)
}

pub(super) fn position(pose: &Pose) -> [f32; 3] {
    pose.translation.vector.cast::<f32>().into()
}

/// Places an entity in its parent.
pub(super) fn transform(parent_from_child: &Pose) -> Transform3D {
    let xyzw = parent_from_child.rotation.coords.cast::<f32>().into();
    Transform3D::from_translation(position(parent_from_child))
        .with_quaternion(rerun::Quaternion::from_xyzw(xyzw))
}

/// How far a change of pose moves the camera or a wall before it, if that is over 2 mm.
pub(super) fn visible_move_m(from: &Pose, to: &Pose) -> Option<f64> {
    const WALL_M: f64 = 3.0;
    let change = from.inv_mul(to);
    let moved_m = change.translation.vector.norm() + WALL_M * change.rotation.angle();
    (moved_m > 0.002).then_some(moved_m)
}
