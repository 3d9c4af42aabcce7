//! The dense map, as the graphics card takes it.

use bundleflow::output::viewing::FloorPlan;
use bundleflow::vision::{PatchId, Surface, Vertex, Volume};
use bytemuck::{Pod, Zeroable};
use nalgebra::Point3;
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ShadedVertex {
    pub position_m: [f32; 3],
    pub normal: [i8; 4],
    /// Red, green, blue, and how many frames saw it.
    pub colour: [u8; 4],
}

#[derive(Default)]
pub struct Mesh {
    pub vertices: Vec<ShadedVertex>,
    pub triangles: Vec<[u32; 3]>,
}

impl Mesh {
    fn new(surface: Surface, coverage: impl IntoIterator<Item = u8>) -> Arc<Self> {
        let vertex = |(own, frames): (&Vertex, u8)| {
            let ([x, y, z], [red, green, blue]) =
                (own.normal.map(|at| (127.0 * at) as i8), own.colour);
            ShadedVertex {
                position_m: own.position_m,
                normal: [x, y, z, 0],
                colour: [red, green, blue, frames],
            }
        };
        let vertices = surface.vertices.iter().zip(coverage).map(vertex).collect();
        Arc::new(Self { vertices, triangles: surface.triangles })
    }
}

#[derive(Clone, Default)]
pub struct DenseScene {
    pub volume: Volume,
    pub patches: BTreeMap<PatchId, Arc<Mesh>>,
    pub grid: Arc<Mesh>,
}

impl DenseScene {
    /// Converts only the patches that have changed.
    pub fn update(&mut self, volume: Volume, floor_plan: &mut FloorPlan) {
        for (id, patch) in volume.changes_since(&self.volume) {
            match patch {
                Some(own) => self.patches.insert(id, Mesh::new(own.surface(), own.coverage())),
                None => self.patches.remove(&id),
            };
        }
        self.grid = Mesh::new(floor_plan.update(&volume), std::iter::repeat(u8::MAX));
        self.volume = volume;
    }

    /// A point of each patch, to frame the view by.
    pub fn outline(&self) -> Vec<Point3<f32>> {
        self.patches
            .values()
            .filter_map(|own| Some(own.vertices.first()?.position_m.into()))
            .collect()
    }
}
