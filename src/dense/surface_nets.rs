//! Surface extraction by surface nets (Gibson 1998): a vertex in each cell of eight voxels in which
//! the TSDF changes sign, and a quad around each voxel edge on which it does.

use super::tsdf::{BLOCK_SIDE, BLOCK_VOXELS, GridIndex, Volume, Voxel, voxel_in_block};
use crate::geometry::Vec3;
use rayon::prelude::*;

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

/// A mesh, or without triangles a cloud of points.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Surface {
    /// The points, about a voxel apart.
    pub vertices: Vec<Vertex>,
    /// Indices of vertices, anticlockwise from the front.
    pub triangles: Vec<[u32; 3]>,
}

/// A block's vertices, each with the index of the voxel at its cell's lowest corner, in order.
type BlockVertices = Vec<(usize, Vertex)>;

/// A block and the 26 around it.
struct Neighbourhood<'a> {
    volume: &'a Volume,
    slots: [Option<usize>; 27],
}

fn plus(key: GridIndex, other: GridIndex) -> GridIndex {
    [0, 1, 2].map(|axis| key[axis] + other[axis])
}

fn step(axis: usize, length: i32) -> GridIndex {
    [0, 1, 2].map(|other| if other == axis { length } else { 0 })
}

impl<'a> Neighbourhood<'a> {
    fn new(volume: &'a Volume, key: GridIndex) -> Self {
        let neighbour =
            |index: usize| plus(key, [1, 3, 9].map(|stride| index as i32 / stride % 3 - 1));
        Self {
            volume,
            slots: std::array::from_fn(|index| volume.slots.get(&neighbour(index)).copied()),
        }
    }

    /// The block's slot and the index in it of the voxel `at`, which is relative to the central
    /// block.
    fn find(&self, at: GridIndex) -> Option<(usize, usize)> {
        let [x, y, z] = at.map(|at| (at.div_euclid(BLOCK_SIDE) + 1) as usize);
        let index = at.iter().rfold(0, |index, at| index * BLOCK_SIDE + at.rem_euclid(BLOCK_SIDE));
        Some((self.slots[x + 3 * y + 9 * z]?, index as usize))
    }

    fn voxel(&self, at: GridIndex) -> Option<&'a Voxel> {
        let (slot, index) = self.find(at)?;
        Some(&self.volume.voxels[slot * BLOCK_VOXELS + index])
            .filter(|voxel| voxel.is_static(&self.volume.settings))
    }

    /// The vertex of the cell whose lowest corner is `at`: the mean of the zero crossings on its
    /// edges. Its position is in voxels, relative to `at`.
    fn vertex(&self, at: GridIndex) -> Option<Vertex> {
        let corner = |bits: usize| [0, 1, 2].map(|axis| (bits >> axis & 1) as i32);
        let mut corners = [self.voxel(at)?; 8];
        for (bits, voxel) in corners.iter_mut().enumerate().skip(1) {
            *voxel = self.voxel(plus(at, corner(bits)))?;
        }
        let [mut position, mut gradient, mut colour] = [Vec3::zeros(); 3];
        let mut count = 0.0;
        for (bits, axis) in (0..8).flat_map(|bits| [0, 1, 2].map(|axis| (bits, axis))) {
            let (low, high) = (corners[bits], corners[bits | 1 << axis]);
            gradient[axis] += high.distance_m - low.distance_m;
            if (low.distance_m < 0.0) != (high.distance_m < 0.0) {
                let share = low.distance_m / (low.distance_m - high.distance_m);
                position += Vec3::from(corner(bits).map(|at| at as f32));
                position[axis] += share;
                colour += low.colour().lerp(&high.colour(), share);
                count += 1.0;
            }
        }
        if count == 0.0 {
            return None;
        }
        let normal = gradient.try_normalize(1e-12)?;
        Some(Vertex {
            position_m: (position / count).into(),
            normal: normal.into(),
            colour: (colour / count).map(|level| level.round() as u8).into(),
        })
    }
}

impl Volume {
    /// A point for each cell that the surface crosses.
    pub fn cloud(&self) -> Surface {
        let vertices = self.cells().into_iter().flatten().map(|(_, vertex)| vertex).collect();
        Surface { vertices, triangles: Vec::new() }
    }

    /// The points of [`Self::cloud`] joined by triangles. Points without a triangle are left out.
    pub fn mesh(&self) -> Surface {
        let cells = self.cells();
        let first_vertices =
            cells.iter().scan(0, |next, own| Some(std::mem::replace(next, *next + own.len())));
        let first_vertices: Vec<usize> = first_vertices.collect();
        let vertices: Vec<Vertex> = cells.iter().flatten().map(|&(_, vertex)| vertex).collect();
        let of_block = |(&key, own): (&GridIndex, &BlockVertices)| {
            let neighbourhood = Neighbourhood::new(self, key);
            let vertex_id = |at: GridIndex| {
                let (slot, index) = neighbourhood.find(at)?;
                let rank = cells[slot].binary_search_by_key(&index, |cell| cell.0).ok()?;
                Some(first_vertices[slot] + rank)
            };
            // The triangles around the edge that leaves a voxel along an axis, if the sign changes.
            let quad = |(at, axis): (GridIndex, usize)| {
                let is_behind = |at| Some(neighbourhood.voxel(at)?.distance_m < 0.0);
                let faces_along = is_behind(at)?;
                if faces_along == is_behind(plus(at, step(axis, 1)))? {
                    return None;
                }
                let [u, v] = [1, 2].map(|next| step((axis + next) % 3, -1));
                let [u, v] = if faces_along { [u, v] } else { [v, u] };
                let [a, b, c, d] =
                    [at, plus(at, u), plus(plus(at, u), v), plus(at, v)].map(vertex_id);
                Some(triangulate([a?, b?, c?, d?], &vertices))
            };
            let edges =
                own.iter().flat_map(|cell| [0, 1, 2].map(|axis| (voxel_in_block(cell.0), axis)));
            edges.filter_map(quad).flatten().collect::<Vec<_>>()
        };
        let triangles = self.keys.par_iter().zip(&cells).flat_map_iter(of_block).collect();
        without_unused_vertices(Surface { vertices, triangles })
    }

    fn cells(&self) -> Vec<BlockVertices> {
        let of_block = |&key: &GridIndex| {
            let neighbourhood = Neighbourhood::new(self, key);
            let cell = |index: usize| {
                let at = voxel_in_block(index);
                let vertex = neighbourhood.vertex(at)?;
                let position_m = [0, 1, 2].map(|axis| {
                    ((key[axis] * BLOCK_SIDE + at[axis]) as f32 + vertex.position_m[axis])
                        * self.settings.voxel_m
                });
                Some((index, Vertex { position_m, ..vertex }))
            };
            (0..BLOCK_VOXELS).filter_map(cell).collect()
        };
        self.keys.par_iter().map(of_block).collect()
    }
}

/// Cuts a quad along its shorter diagonal.
fn triangulate(quad: [usize; 4], vertices: &[Vertex]) -> [[u32; 3]; 2] {
    let corners = quad.map(|vertex_id| Vec3::from(vertices[vertex_id].position_m));
    let is_first_shorter = (corners[0] - corners[2]).norm() <= (corners[1] - corners[3]).norm();
    let [a, b, c, d] = quad.map(|vertex_id| vertex_id as u32);
    if is_first_shorter { [[a, b, c], [a, c, d]] } else { [[a, b, d], [b, c, d]] }
}

fn without_unused_vertices(Surface { vertices, mut triangles }: Surface) -> Surface {
    let mut new_ids = vec![None; vertices.len()];
    let mut kept = Vec::new();
    for vertex_id in triangles.as_flattened_mut() {
        *vertex_id = *new_ids[*vertex_id as usize].get_or_insert_with(|| {
            kept.push(vertices[*vertex_id as usize]);
            kept.len() as u32 - 1
        });
    }
    Surface { vertices: kept, triangles }
}
