//! A mesh or a cloud of points.

use crate::geometry::{Pose, Rigid};
use crate::vision::fusion::NetVertex;
use optimesh::simplifier::{
    SIMPLIFY_REGULARIZE, SimplifyTarget, VertexData, simplify, simplify_prune, simplify_sloppy,
};

/// Decimation drops the fragments that are smaller than this share of the whole.
const FRAGMENT_SHARE: f32 = 0.003;

/// A point of a surface, in the world.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Vertex {
    /// The position.
    pub position_m: [f32; 3],
    /// The unit normal, pointing to the side from which the surface was seen.
    pub normal: [f32; 3],
    /// Red, green and blue.
    pub colour: [u8; 3],
}

impl From<&NetVertex> for Vertex {
    fn from(own: &NetVertex) -> Self {
        Self {
            position_m: own.position_m,
            normal: own.normal().normalize().into(),
            colour: own.colour,
        }
    }
}

/// A mesh, or without triangles a cloud of points.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Surface {
    /// The points, about a voxel apart.
    pub vertices: Vec<Vertex>,
    /// Indices of vertices, anticlockwise from the front.
    pub triangles: Vec<[u32; 3]>,
}

impl Surface {
    /// The mesh with at most this many triangles, by quadric edge collapse. Its vertices are some of these.
    #[must_use]
    pub fn decimated(self, triangles: usize) -> Self {
        if self.triangles.len() <= triangles {
            return self;
        }
        let positions = Vec::from_iter(self.vertices.iter().flat_map(|own| own.position_m));
        let vertices = VertexData { positions: &positions, count: self.vertices.len(), stride: 12 };
        let mut indices = vec![0; 3 * self.triangles.len()];
        let len =
            simplify_prune(&mut indices, self.triangles.as_flattened(), &vertices, FRAGMENT_SHARE);
        let pruned = indices[..len].to_vec();
        // Triangles of even size are more often whole in one photo.
        let target = SimplifyTarget {
            target_index_count: len.min(3 * triangles),
            target_error: 1.0,
            options: SIMPLIFY_REGULARIZE,
        };
        let (mut len, _) = simplify(&mut indices, &pruned, &vertices, &target);
        // Collapses keep every hole, so they cannot reach a very small count.
        if len > 3 * triangles {
            let collapsed = indices[..len].to_vec();
            (len, _) =
                simplify_sloppy(&mut indices, &collapsed, &vertices, None, 3 * triangles, 1.0);
        }
        Self { triangles: indices[..len].as_chunks().0.to_vec(), ..self }.without_unused_vertices()
    }

    /// The same surface in another frame of reference.
    #[must_use]
    pub fn moved(mut self, new_from_old: &Pose) -> Self {
        let rigid = Rigid::from(*new_from_old);
        for vertex in &mut self.vertices {
            vertex.position_m = rigid.apply(vertex.position_m.into()).into();
            vertex.normal = rigid.rotate(vertex.normal.into()).into();
        }
        self
    }

    pub(super) fn without_unused_vertices(self) -> Self {
        let Self { vertices, mut triangles } = self;
        let mut new_ids = vec![None; vertices.len()];
        let mut kept = Vec::new();
        for id in triangles.as_flattened_mut() {
            *id = *new_ids[*id as usize].get_or_insert_with(|| {
                kept.push(vertices[*id as usize]);
                kept.len() as u32 - 1
            });
        }
        Self { vertices: kept, triangles }
    }
}
