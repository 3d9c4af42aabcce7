//! What a viewer draws of the dense map and of moving things.

use crate::dense::{Cell, Occupancy, OccupancyGrid, Surface, Vertex, Volume};
use crate::geometry::Rigid;
use crate::optim::displacement_m;
use crate::pipeline::MovingObject;

const CELL_M: f32 = 0.05;
const HEIGHTS_M: std::ops::Range<f32> = 0.1..1.5;
/// The grid is counted again once its floor has moved by this.
const FLOOR_TOLERANCE_M: f64 = 0.04;
/// It is drawn this far above the floor, which would otherwise hide parts of it.
const LIFT_M: f32 = 0.04;
const FREE: [u8; 3] = [205, 228, 240];
const OCCUPIED: [u8; 3] = [213, 94, 0];
/// The colour of moving things.
pub const OBJECT_COLOUR: [u8; 3] = [255, 110, 200];

/// The occupancy grid of a volume that grows, and whose floor is found as it does.
#[derive(Default)]
pub struct FloorPlan(Option<Occupancy>);

impl FloorPlan {
    /// The known cells as coloured quads in the world. There are none until a floor has been seen.
    pub fn update(&mut self, volume: &Volume) -> Surface {
        let Some(floor) = volume.floor_from_world() else { return Surface::default() };
        self.0.take_if(|own| {
            displacement_m(&(own.floor_from_world() * floor.inverse())) > FLOOR_TOLERANCE_M
        });
        let occupancy = self.0.get_or_insert_with(|| Occupancy::new(floor, CELL_M, HEIGHTS_M));
        occupancy.update(volume);
        occupancy.grid().as_ref().map(quads).unwrap_or_default()
    }
}

fn quads(grid: &OccupancyGrid) -> Surface {
    let world_from_floor = Rigid::from(grid.floor_from_world.inverse());
    let normal = world_from_floor.rotate([0.0, 0.0, 1.0].into()).into();
    let mut surface = Surface::default();
    for (y, row) in grid.cells.pixels().chunks(grid.cells.size().width).enumerate() {
        let mut right = 0;
        for run in row.chunk_by(PartialEq::eq) {
            let left = right;
            right += run.len();
            let colour = match run[0] {
                Cell::Unknown => continue,
                Cell::Free => FREE,
                Cell::Occupied => OCCUPIED,
            };
            let first = surface.vertices.len() as u32;
            surface.vertices.extend([[left, y], [right, y], [right, y + 1], [left, y + 1]].map(
                |corner| {
                    let [x, y] =
                        [0, 1].map(|axis| grid.origin_m[axis] + corner[axis] as f32 * grid.cell_m);
                    Vertex {
                        position_m: world_from_floor.apply([x, y, LIFT_M].into()).into(),
                        normal,
                        colour,
                    }
                },
            ));
            surface.triangles.extend([[0, 1, 2], [0, 2, 3]].map(|own| own.map(|at| first + at)));
        }
    }
    surface
}

/// A thing's number and speed.
pub fn object_label(object: &MovingObject) -> String {
    format!("{}: {:.1} m/s", object.id, nalgebra::Vector3::from(object.velocity_m_per_s).norm())
}
