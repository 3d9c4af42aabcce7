//! Which way up a viewer shows the world.

use crate::geometry::Pose;
use nalgebra::{UnitQuaternion, Vector3};

/// The rotation of a level view, with y down, that looks the way that the `first` camera does. Without
/// a known `down`, it is that camera's own.
pub fn upright(first: &Pose, down: Option<Vector3<f64>>) -> UnitQuaternion<f64> {
    let in_camera = first.rotation.inverse() * down.unwrap_or(first.rotation * Vector3::y());
    let upside_down = || UnitQuaternion::from_axis_angle(&Vector3::z_axis(), std::f64::consts::PI);
    first.rotation
        * UnitQuaternion::rotation_between(&Vector3::y(), &in_camera).unwrap_or_else(upside_down)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_view_has_its_y_along_gravity_or_else_along_the_cameras() {
        let first = Pose::rotation(Vector3::new(0.3, -1.0, 0.4));
        for down in [-Vector3::z(), first.rotation * -Vector3::y()] {
            assert!((upright(&first, Some(down)) * Vector3::y() - down).norm() < 1e-6);
        }
        assert!(upright(&first, None).angle_to(&first.rotation) < 1e-6);
    }
}
