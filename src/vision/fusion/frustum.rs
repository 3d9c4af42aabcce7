//! The part of the world that a camera sees.

use crate::geometry::{Pinhole, Rigid, Vec3};
use bytemuck::{Pod, Zeroable};

/// Five planes, each as its unit normal inwards and an offset. Twin of `Frustum` in `fusion.cuh`.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Frustum([[f32; 4]; 5]);

impl Frustum {
    pub fn new(camera: &Pinhole, camera_from_world: &Rigid, far_m: f32) -> Self {
        let low = camera.unproject(-0.5, -0.5, 1.0);
        let high = camera.unproject(camera.width as f32, camera.height as f32, 1.0);
        let world_from_camera = camera_from_world.inverse();
        let origin = world_from_camera.apply(Vec3::zeros());
        let planes = [
            ([1.0, 0.0, -low.x], 0.0),
            ([-1.0, 0.0, high.x], 0.0),
            ([0.0, 1.0, -low.y], 0.0),
            ([0.0, -1.0, high.y], 0.0),
            ([0.0, 0.0, -1.0], far_m),
        ];
        Self(planes.map(|(normal, offset_m)| {
            let normal = world_from_camera.rotate(Vec3::from(normal).normalize());
            normal.push(offset_m - normal.dot(&origin)).into()
        }))
    }

    /// Whether it may reach into the cube of a grid with these coordinates, or within `margin_m` of that.
    #[inline(always)]
    pub fn meets_cube(&self, key: [i32; 3], side_m: f32, margin_m: f32) -> bool {
        let [x, y, z] = key.map(|at| (at as f32 + 0.5) * side_m);
        let radius_m = 0.87 * side_m + margin_m;
        self.0.iter().all(|plane| plane[0] * x + plane[1] * y + plane[2] * z + plane[3] > -radius_m)
    }
}
