//! The surface of a volume: a vertex in each cell that it crosses, and a quad around each edge.

use super::volume::{BLOCK_LEN, Key, SIDE, Volume, Voxel, offset};
use crate::geometry::Vec3;
use rayon::prelude::*;

/// A point of a surface, in the world.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Vertex {
    /// Where it is.
    pub position_m: [f32; 3],
    /// Of unit length, towards the side from which it was seen.
    pub normal: [f32; 3],
    /// Red, green and blue.
    pub colour: [u8; 3],
}

/// A mesh, or without triangles a cloud of points.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Surface {
    /// About a voxel apart.
    pub vertices: Vec<Vertex>,
    /// Indices of vertices, anticlockwise from the front.
    pub triangles: Vec<[u32; 3]>,
}

/// A block's vertices, each with the index of the voxel at its cell's lowest corner, in order.
type Cells = Vec<(usize, Vertex)>;

/// A block and the 26 around it.
struct Around<'a> {
    volume: &'a Volume,
    slots: [Option<usize>; 27],
}

fn plus(key: Key, other: Key) -> Key {
    [0, 1, 2].map(|axis| key[axis] + other[axis])
}

fn step(axis: usize, length: i32) -> Key {
    [0, 1, 2].map(|other| if other == axis { length } else { 0 })
}

impl<'a> Around<'a> {
    fn new(volume: &'a Volume, key: Key) -> Self {
        let beside =
            |index: usize| plus(key, [1, 3, 9].map(|stride| index as i32 / stride % 3 - 1));
        Self {
            volume,
            slots: std::array::from_fn(|index| volume.slots.get(&beside(index)).copied()),
        }
    }

    /// The block and the index of a voxel that is given from this block's origin.
    fn find(&self, at: Key) -> Option<(usize, usize)> {
        let [x, y, z] = at.map(|at| (at.div_euclid(SIDE) + 1) as usize);
        let index = at.iter().rfold(0, |index, at| index * SIDE + at.rem_euclid(SIDE));
        Some((self.slots[x + 3 * y + 9 * z]?, index as usize))
    }

    fn voxel(&self, at: Key) -> Option<&'a Voxel> {
        let (slot, index) = self.find(at)?;
        Some(&self.volume.voxels[slot * BLOCK_LEN + index])
            .filter(|voxel| voxel.is_still(&self.volume.settings))
    }

    /// The vertex of the cell above `at`, in voxels from that: the mean of its edges' crossings.
    fn vertex(&self, at: Key) -> Option<Vertex> {
        let corner = |bits: usize| [0, 1, 2].map(|axis| (bits >> axis & 1) as i32);
        let mut corners = [self.voxel(at)?; 8];
        for (bits, voxel) in corners.iter_mut().enumerate().skip(1) {
            *voxel = self.voxel(plus(at, corner(bits)))?;
        }
        let ([mut position, mut slope, mut colour], mut count) = ([Vec3::zeros(); 3], 0.0);
        for (bits, axis) in (0..8).flat_map(|bits| [0, 1, 2].map(|axis| (bits, axis))) {
            let (low, high) = (corners[bits], corners[bits | 1 << axis]);
            slope[axis] += high.distance_m - low.distance_m;
            if (low.distance_m < 0.0) != (high.distance_m < 0.0) {
                let share = low.distance_m / (low.distance_m - high.distance_m);
                position += Vec3::from(corner(bits).map(|at| at as f32));
                position[axis] += share;
                colour += low.colour().lerp(&high.colour(), share);
                count += 1.0;
            }
        }
        let normal = slope.try_normalize(1e-12).filter(|_| count > 0.0)?;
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

    /// The cloud's points joined by triangles, but for those that have none.
    pub fn mesh(&self) -> Surface {
        let cells = self.cells();
        let firsts =
            cells.iter().scan(0, |next, own| Some(std::mem::replace(next, *next + own.len())));
        let firsts: Vec<usize> = firsts.collect();
        let vertices: Vec<Vertex> = cells.iter().flatten().map(|&(_, vertex)| vertex).collect();
        let of_block = |(&key, own): (&Key, &Cells)| {
            let around = Around::new(self, key);
            let number = |at: Key| {
                let (slot, index) = around.find(at)?;
                let rank = cells[slot].binary_search_by_key(&index, |cell| cell.0).ok()?;
                Some(firsts[slot] + rank)
            };
            // Around the edge that leaves a voxel along an axis.
            let quad = |(at, axis): (Key, usize)| {
                let is_behind = |at| Some(around.voxel(at)?.distance_m < 0.0);
                let faces_along = is_behind(at)?;
                (faces_along != is_behind(plus(at, step(axis, 1)))?).then_some(())?;
                let [u, v] = [1, 2].map(|next| step((axis + next) % 3, -1));
                let [u, v] = if faces_along { [u, v] } else { [v, u] };
                let [a, b, c, d] = [at, plus(at, u), plus(plus(at, u), v), plus(at, v)].map(number);
                Some(halves([a?, b?, c?, d?], &vertices))
            };
            let edges = own.iter().flat_map(|cell| [0, 1, 2].map(|axis| (offset(cell.0), axis)));
            edges.filter_map(quad).flatten().collect::<Vec<_>>()
        };
        let triangles = self.keys.par_iter().zip(&cells).flat_map_iter(of_block).collect();
        without_loose_vertices(Surface { vertices, triangles })
    }

    fn cells(&self) -> Vec<Cells> {
        let of_block = |&key: &Key| {
            let around = Around::new(self, key);
            let cell = |index: usize| {
                let (vertex, at) = (around.vertex(offset(index))?, offset(index));
                let position_m = [0, 1, 2].map(|axis| {
                    ((key[axis] * SIDE + at[axis]) as f32 + vertex.position_m[axis])
                        * self.settings.voxel_m
                });
                Some((index, Vertex { position_m, ..vertex }))
            };
            (0..BLOCK_LEN).filter_map(cell).collect()
        };
        self.keys.par_iter().map(of_block).collect()
    }
}

/// A quad, cut along its shorter diagonal.
fn halves(quad: [usize; 4], vertices: &[Vertex]) -> [[u32; 3]; 2] {
    let corners = quad.map(|number| Vec3::from(vertices[number].position_m));
    let is_first_shorter = (corners[0] - corners[2]).norm() <= (corners[1] - corners[3]).norm();
    let [a, b, c, d] = quad.map(|number| number as u32);
    if is_first_shorter { [[a, b, c], [a, c, d]] } else { [[a, b, d], [b, c, d]] }
}

fn without_loose_vertices(Surface { vertices, mut triangles }: Surface) -> Surface {
    let (mut numbers, mut kept) = (vec![None; vertices.len()], Vec::new());
    for number in triangles.as_flattened_mut() {
        *number = *numbers[*number as usize].get_or_insert_with(|| {
            kept.push(vertices[*number as usize]);
            kept.len() as u32 - 1
        });
    }
    Surface { vertices: kept, triangles }
}
