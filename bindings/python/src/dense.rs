//! The dense map, and its occupancy grid.

use crate::arrays::{Object, PoseArgument, dict, matrix, plane, rows, vector};
use crate::errors::{failure, invalid};
use bundleflow::output::{write_nav2_map, write_ply};
use bundleflow::vision::{self, Cell, Surface};
use numpy::PyReadonlyArray2;
use parking_lot::Mutex;
use pyo3::prelude::*;
use rayon::prelude::*;
use std::path::PathBuf;

#[pyclass(frozen)]
pub struct Volume(pub vision::Volume);

impl Volume {
    fn surface_of(&self, is_mesh: bool, max_triangles: Option<usize>) -> Surface {
        let surface = if is_mesh { self.0.mesh() } else { self.0.cloud() };
        surface.decimated(max_triangles.unwrap_or(usize::MAX))
    }
}

fn points<'a>(array: &'a PyReadonlyArray2<'_, f32>) -> PyResult<&'a [[f32; 3]]> {
    bytemuck::try_cast_slice(array.as_slice()?).map_err(invalid)
}

#[pymethods]
impl Volume {
    fn voxel_m(&self) -> f32 {
        self.0.voxel_m()
    }

    fn segment(&self) -> usize {
        self.0.segment()
    }

    fn surface<'py>(
        &self,
        py: Python<'py>,
        is_mesh: bool,
        max_triangles: Option<usize>,
    ) -> PyResult<Object<'py>> {
        let Surface { vertices, triangles, .. } =
            py.detach(|| self.surface_of(is_mesh, max_triangles));
        Ok(dict!(py, {
            points_m: rows(py, vertices.iter().map(|own| own.position_m))?,
            normals: rows(py, vertices.iter().map(|own| own.normal))?,
            colours: rows(py, vertices.iter().map(|own| own.colour))?,
            triangles: rows(py, triangles)?,
        }))
    }

    fn write_ply(
        &self,
        py: Python<'_>,
        path: PathBuf,
        max_triangles: Option<usize>,
    ) -> PyResult<()> {
        py.detach(|| write_ply(path, &self.surface_of(true, max_triangles))).map_err(failure)
    }

    fn distances<'py>(
        &self,
        py: Python<'py>,
        at: PyReadonlyArray2<'_, f32>,
        max_m: f32,
    ) -> PyResult<(Object<'py>, Object<'py>)> {
        let at = points(&at)?;
        let found: Vec<_> =
            py.detach(|| at.par_iter().map(|&own| self.0.distance(own, max_m)).collect());
        let metres = found.iter().map(|own| own.map_or(f32::NAN, |own| own.metres));
        let gradients = found.iter().map(|own| own.map_or([f32::NAN; 3], |own| own.gradient));
        Ok((vector(py, metres), rows(py, gradients)?))
    }

    fn was_seen_free<'py>(
        &self,
        py: Python<'py>,
        at: PyReadonlyArray2<'_, f32>,
    ) -> PyResult<Object<'py>> {
        let at = points(&at)?;
        let free: Vec<_> =
            py.detach(|| at.par_iter().map(|&own| self.0.was_seen_free(own)).collect());
        Ok(vector(py, free))
    }

    fn floor_from_world<'py>(&self, py: Python<'py>) -> PyResult<Option<Object<'py>>> {
        py.detach(|| self.0.floor_from_world()).map(|own| matrix(py, &own)).transpose()
    }
}

/// It is only locked without the GIL.
#[pyclass(frozen)]
pub struct Occupancy(Mutex<vision::Occupancy>);

#[pymethods]
impl Occupancy {
    #[new]
    fn new(floor_from_world: PoseArgument, cell_m: f32, heights_m: [f32; 2]) -> Self {
        Self(Mutex::new(vision::Occupancy::new(
            floor_from_world.0,
            cell_m,
            heights_m[0]..heights_m[1],
        )))
    }

    fn update<'py>(&self, py: Python<'py>, volume: &Volume) -> PyResult<Option<Object<'py>>> {
        let grid = py.detach(|| {
            let mut occupancy = self.0.lock();
            occupancy.update(&volume.0);
            occupancy.grid()
        });
        let Some(grid) = grid else { return Ok(None) };
        let percent = |cell: &Cell| match cell {
            Cell::Free => 0i8,
            Cell::Occupied => 100,
            _ => -1,
        };
        Ok(Some(dict!(py, {
            cells: plane(py, grid.cells.map(percent))?,
            cell_m: grid.cell_m,
            origin_m: (grid.origin_m[0], grid.origin_m[1]),
            floor_from_world: matrix(py, &grid.floor_from_world)?,
        })))
    }

    fn write_nav2_map(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        py.detach(|| {
            let grid = self.0.lock().grid().ok_or_else(|| failure("no cell is known yet"))?;
            write_nav2_map(path, &grid).map_err(failure)
        })
    }
}
