//! The free space that one frame saw, coarsely.

use crate::geometry::{Pinhole, Pose, Rigid, Vec3};
use crate::vision::fusion::{Sample, Sampling};
use std::sync::Arc;

/// About this many rays across an image are kept.
const COLUMNS: usize = 80;

#[derive(Clone)]
pub(crate) struct Sight {
    pub(super) camera: Pinhole,
    pub(super) camera_from_world: Rigid,
    /// How far each ray is free.
    free_mm: Arc<[u16]>,
}

impl Sight {
    pub fn new(sampling: &Sampling, samples: &[Sample], world_from_camera: &Pose) -> Self {
        let width = sampling.grid.size().width;
        let stride = width.div_ceil(COLUMNS);
        let rays = samples.chunks(width).step_by(stride).flat_map(|row| row.iter().step_by(stride));
        let mm_per_unit = 1e3 * sampling.model.unit_m();
        Self {
            camera: sampling.grid.strided(stride),
            camera_from_world: world_from_camera.inverse().into(),
            free_mm: rays.map(|own| (f32::from(own.free) * mm_per_unit) as u16).collect(),
        }
    }

    pub(super) fn at(&self, world_from_camera: &Pose) -> Self {
        Self { camera_from_world: world_from_camera.inverse().into(), ..self.clone() }
    }

    pub(super) fn is_free(&self, point: Vec3) -> bool {
        let point = self.camera_from_world.apply(point);
        let pixel = self.camera.nearest_pixel(point, 0);
        pixel.is_some_and(|[x, y]| {
            1e3 * point.z < f32::from(self.free_mm[y * self.camera.size().width + x])
        })
    }

    /// The camera, and the end of each ray, in the world.
    pub(super) fn outline(&self) -> impl Iterator<Item = Vec3> {
        let (world_from_camera, width) =
            (self.camera_from_world.inverse(), self.camera.size().width);
        let ends = self.free_mm.iter().enumerate().map(move |(at, &mm)| {
            self.camera.unproject((at % width) as f32, (at / width) as f32, f32::from(mm) * 1e-3)
        });
        ends.chain([Vec3::zeros()]).map(move |point| world_from_camera.apply(point))
    }
}
