//! The mesh of one block, on the CPU. Twin of `fusion_mesh.cu`.

use crate::geometry::Vec3;
use crate::vision::frame::NORMAL_SCALE;
use crate::vision::fusion::{
    ABSENT, BLOCK_SIDE, BlockKey, BlockMesh, BlockVoxels, CELL_SIDE, Model, Neighbourhood,
    NetVertex,
};

/// The corners of a block's cells are so many voxels along an edge.
const TILE_SIDE: usize = CELL_SIDE as usize + 1;
const TILE_STEPS: [usize; 3] = [1, TILE_SIDE, TILE_SIDE * TILE_SIDE];
const CELL_STEPS: [usize; 3] = [1, CELL_SIDE as usize, (CELL_SIDE * CELL_SIDE) as usize];
const CELLS: usize = (CELL_SIDE as usize).pow(3);
/// A cell at the rim of what was seen needs this many known corners.
const MIN_CORNERS: usize = 4;
/// A distance changes by one voxel along an edge, if it is true.
const MAX_RISE_VOXELS: f32 = 2.5;
const NO_VERTEX: u16 = u16::MAX;

#[derive(Clone, Copy)]
struct Corner {
    /// It is NaN unless the voxel is static, or was only ever free. Then no frames have seen it,
    /// unless it was emptied.
    distance_m: f32,
    colour: [u8; 3],
    frames: u8,
}

type Tile = [Corner; TILE_SIDE.pow(3)];

pub(super) fn mesh(model: &Model, voxels: &[BlockVoxels], block: &Neighbourhood) -> BlockMesh {
    let tile = tile(model, voxels, block);
    let (mut vertices, mut ranks) = (Vec::new(), [NO_VERTEX; CELLS]);
    for (cell, rank) in ranks.iter_mut().enumerate() {
        if let Some(vertex) = vertex(model, &tile, block.key, cell) {
            *rank = vertices.len() as u16;
            vertices.push(vertex);
        }
    }
    let mut triangles = Vec::new();
    for own in vertices.iter().filter(|own| own.voxel().iter().all(|&at| at >= 0)) {
        let (cell, corner) = (usize::from(own.cell), lowest_corner(own.cell.into()));
        for axis in 0..3 {
            let ends = [corner, corner + TILE_STEPS[axis]].map(|at| tile[at]);
            let is_behind = ends[0].distance_m < 0.0;
            let [u, v] =
                if is_behind { [1, 2] } else { [2, 1] }.map(|next| CELL_STEPS[(axis + next) % 3]);
            let quad = [cell, cell - u, cell - u - v, cell - v].map(|cell| ranks[cell]);
            if crosses(model, ends) && !quad.contains(&NO_VERTEX) {
                triangles.extend(triangulate(quad, &vertices));
            }
        }
    }
    BlockMesh { key: block.key, vertices: vertices.into(), triangles: triangles.into() }
}

fn tile(model: &Model, voxels: &[BlockVoxels], block: &Neighbourhood) -> Tile {
    const SIDE: usize = BLOCK_SIDE as usize;
    std::array::from_fn(|index| {
        let [x, y, z] = TILE_STEPS.map(|step| index / step % TILE_SIDE + SIDE - 1);
        let slot = block.slots[x / SIDE + 3 * (y / SIDE) + 9 * (z / SIDE)];
        let within = x % SIDE + SIDE * (y % SIDE) + SIDE * SIDE * (z % SIDE);
        let voxel = (slot != ABSENT).then(|| &voxels[slot as usize][within]);
        match voxel.filter(|own| own.is_static(model) || own.was_always_free(model)) {
            Some(own) => Corner {
                distance_m: own.distance_m,
                colour: own.colour.map(|level| ((level + 128) >> 8) as u8),
                frames: own.near,
            },
            None => {
                let frames = voxel.is_some_and(|own| own.was_emptied(model)).into();
                Corner { distance_m: f32::NAN, colour: [0; 3], frames }
            }
        }
    })
}

fn lowest_corner(cell: usize) -> usize {
    (0..3).map(|axis| cell / CELL_STEPS[axis] % CELL_SIDE as usize * TILE_STEPS[axis]).sum()
}

/// Whether the surface crosses an edge. A steeper rise is the side of a shadow, and would make a fin.
fn crosses(model: &Model, ends: [Corner; 2]) -> bool {
    let [low, high] = ends.map(|own| own.distance_m);
    (low < 0.0) != (high < 0.0) && (high - low).abs() < MAX_RISE_VOXELS * model.voxel_m
}

/// The mean of the zero crossings on a cell's edges.
fn vertex(model: &Model, tile: &Tile, key: BlockKey, cell: usize) -> Option<NetVertex> {
    let lowest = lowest_corner(cell);
    let corners: [Corner; 8] = std::array::from_fn(|bits| {
        tile[lowest + (bits & 1) + (bits >> 1 & 1) * TILE_STEPS[1] + (bits >> 2) * TILE_STEPS[2]]
    });
    let behind = corners.iter().filter(|own| own.distance_m < 0.0).count();
    let ahead = corners.iter().filter(|own| own.distance_m >= 0.0).count();
    // Where something has gone, a voxel that lies before a hole in depth would stay as a speck.
    let is_remnant = || corners.iter().any(|own| own.distance_m.is_nan() && own.frames > 0);
    if behind == 0 || ahead == 0 || behind + ahead < MIN_CORNERS || is_remnant() {
        return None;
    }
    let [mut position, mut gradient, mut edges, mut colour] = [Vec3::zeros(); 4];
    let mut count = 0.0;
    for (bits, low) in corners.iter().enumerate() {
        for axis in (0..3).filter(|axis| bits >> axis & 1 == 0) {
            let high = corners[bits | 1 << axis];
            let rise_m = high.distance_m - low.distance_m;
            let crosses = crosses(model, [*low, high]);
            if crosses || low.frames > 0 && high.frames > 0 {
                (gradient[axis], edges[axis]) = (gradient[axis] + rise_m, edges[axis] + 1.0);
            }
            if crosses {
                let share = low.distance_m / (low.distance_m - high.distance_m);
                for own in 0..3 {
                    position[own] += if own == axis { share } else { (bits >> own & 1) as f32 };
                    let [from, to] = [[low, &high], [&high, low]].map(|[end, other]| {
                        f32::from(if end.frames > 0 { end } else { other }.colour[own])
                    });
                    colour[own] += from + share * (to - from);
                }
                count += 1.0;
            }
        }
    }
    let gradient = gradient.zip_map(&edges, |sum, edges| sum / edges.max(1.0));
    let length =
        Some(gradient.dot(&gradient).sqrt()).filter(|length| *length > 1e-12 && count > 0.0)?;
    let mut vertex = NetVertex {
        position_m: [0.0; 3],
        normal: gradient.map(|own| (own / length * NORMAL_SCALE) as i16).into(),
        cell: cell as u16,
        colour: colour.map(|level| (level / count + 0.5) as u8).into(),
        frames: corners.iter().map(|own| own.frames).max()?,
    };
    let at = vertex.voxel();
    vertex.position_m = [0, 1, 2].map(|axis| {
        ((key[axis] * BLOCK_SIDE + at[axis]) as f32 + position[axis] / count) * model.voxel_m
    });
    Some(vertex)
}

/// Cuts a quad along its shorter diagonal.
fn triangulate([a, b, c, d]: [u16; 4], vertices: &[NetVertex]) -> [[u16; 3]; 2] {
    let squared = |ends: [u16; 2]| {
        let [from, to] = ends.map(|end| Vec3::from(vertices[usize::from(end)].position_m));
        (to - from).dot(&(to - from))
    };
    if squared([a, c]) <= squared([b, d]) { [[a, b, c], [a, c, d]] } else { [[a, b, d], [b, c, d]] }
}
