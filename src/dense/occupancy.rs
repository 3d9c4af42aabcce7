//! A 2D occupancy grid for a band of heights above the floor.

use super::floor::FLOOR_COSINE;
use super::sight::Sight;
use super::volume::{Patch, Volume};
use crate::geometry::{Pose, Rigid, Size, Vec3};
use crate::image::Image;
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;
use std::sync::Arc;

/// Free space is looked for at this many heights of the band.
const LEVELS: usize = 4;
/// A surface that faces up is the floor if it is below the band, and no deeper than this.
const LOWEST_FLOOR_M: f32 = -0.1;
/// No grid has more cells along a side.
const MAX_SIDE: usize = 1 << 15;

/// What is known of one cell.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cell {
    /// Nothing was seen of it.
    Unknown,
    /// Its floor was seen, or the lower half of its band was seen through, and no surface lies in its band.
    Free,
    /// A surface lies in its band.
    Occupied,
}

/// A map of the floor.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct OccupancyGrid {
    /// Its columns run along x of the floor's frame, and its rows along y.
    pub cells: Image<Cell>,
    /// The edge of a cell.
    pub cell_m: f32,
    /// The lower corner of the first cell, in the floor's frame.
    pub origin_m: [f32; 2],
    /// The floor's frame, which has z up and 0 on the floor.
    pub floor_from_world: Pose,
}

/// The evidence for a cell: the obstacles' vertices in it, and the reasons to think it free.
type Votes = [i32; 2];

/// Keeps an [`OccupancyGrid`] up to date. An update costs only as much as has changed.
#[derive(Debug)]
pub struct Occupancy {
    floor_from_world: Pose,
    cell_m: f32,
    heights_m: Range<f32>,
    counted: Volume,
    votes: FxHashMap<[i32; 2], Votes>,
}

impl Occupancy {
    /// A surface at `heights_m` above the floor is an obstacle. [`Volume::floor_from_world`] finds a floor.
    /// A cell is never under a centimetre.
    pub fn new(floor_from_world: Pose, cell_m: f32, heights_m: Range<f32>) -> Self {
        let (counted, votes) = Default::default();
        Self { floor_from_world, cell_m: cell_m.max(0.01), heights_m, counted, votes }
    }

    /// The floor's frame.
    pub fn floor_from_world(&self) -> &Pose {
        &self.floor_from_world
    }

    /// Makes the grid that of `volume`.
    pub fn update(&mut self, volume: &Volume) {
        let earlier = std::mem::replace(&mut self.counted, volume.clone());
        for (id, patch) in volume.changes_since(&earlier) {
            earlier
                .patches
                .get(&id)
                .into_iter()
                .for_each(|old| self.count_patch(old, earlier.voxel_m, -1));
            patch.into_iter().for_each(|new| self.count_patch(new, volume.voxel_m, 1));
        }
        for (own, other, sign) in [(&earlier, volume, -1), (volume, &earlier, 1)] {
            let shared = FxHashSet::from_iter(other.sights.iter().map(Arc::as_ptr));
            let changed = own.sights.iter().filter(|sight| !shared.contains(&Arc::as_ptr(sight)));
            changed.for_each(|sight| self.count_sight(sight, sign));
        }
    }

    /// The cells of which anything is known, with a border of one. There is none if nothing is, or if it
    /// would be over 32,768 cells wide.
    pub fn grid(&self) -> Option<OccupancyGrid> {
        let known = self.votes.iter().filter(|own| *own.1 != [0; 2]);
        let along = |axis: usize| known.clone().map(move |own| own.0[axis]);
        let low = [along(0).min()? - 1, along(1).min()? - 1];
        let [width, height] = [0, 1]
            .map(|axis| along(axis).max().map_or(0, |high| high.abs_diff(low[axis]) as usize + 2));
        let mut cells = (width.max(height) <= MAX_SIDE)
            .then(|| Image::filled(Size::new(width, height), Cell::Unknown))?;
        for (at, votes) in known {
            cells[[0, 1].map(|axis| (at[axis] - low[axis]) as usize)] =
                if votes[0] > 0 { Cell::Occupied } else { Cell::Free };
        }
        let origin_m = low.map(|at| at as f32 * self.cell_m);
        Some(OccupancyGrid {
            cells,
            cell_m: self.cell_m,
            origin_m,
            floor_from_world: self.floor_from_world,
        })
    }

    fn cell_of(&self, point: Vec3) -> [i32; 2] {
        [point.x, point.y].map(|at| (at / self.cell_m).floor() as i32)
    }

    fn count_patch(&mut self, patch: &Patch, voxel_m: f32, sign: i32) {
        let floor_from_world = Rigid::from(self.floor_from_world);
        // Vertices are up to a voxel's diagonal apart, so each stands for the cells that near to it.
        let reach = Vec3::repeat(0.5 * (1.5 * voxel_m - self.cell_m).max(0.0));
        for vertex in patch.own_vertices() {
            let point = floor_from_world.apply(vertex.position_m.into());
            let is_floor = (LOWEST_FLOOR_M..self.heights_m.start).contains(&point.z)
                && floor_from_world.rotate(vertex.normal()).z > FLOOR_COSINE;
            if is_floor || self.heights_m.contains(&point.z) {
                let (low, high) = (self.cell_of(point - reach), self.cell_of(point + reach));
                for cell in cells_between(low, high) {
                    self.votes.entry(cell).or_default()[usize::from(is_floor)] += sign;
                }
            }
        }
    }

    fn count_sight(&mut self, sight: &Sight, sign: i32) {
        let floor_from_world = Rigid::from(self.floor_from_world);
        let outline = sight.outline().map(|point| floor_from_world.apply(point));
        let bounds =
            outline.map(|point| (point, point)).reduce(|a, b| (a.0.inf(&b.0), a.1.sup(&b.1)));
        let Some((low, high)) = bounds else { return };
        let (world_from_floor, Range { start, end }) =
            (floor_from_world.inverse(), self.heights_m.clone());
        for cell in cells_between(self.cell_of(low), self.cell_of(high)) {
            let [x, y] = cell.map(|at| (at as f32 + 0.5) * self.cell_m);
            // Only the lower half counts: what is free above a table may be a table below.
            let mut heights_m =
                (0..LEVELS).map(|level| start + 0.5 * (end - start) * level as f32 / LEVELS as f32);
            if heights_m.any(|z| sight.is_free(world_from_floor.apply(Vec3::new(x, y, z)))) {
                self.votes.entry(cell).or_default()[1] += sign;
            }
        }
    }
}

fn cells_between(low: [i32; 2], high: [i32; 2]) -> impl Iterator<Item = [i32; 2]> {
    (low[1]..=high[1]).flat_map(move |y| (low[0]..=high[0]).map(move |x| [x, y]))
}
