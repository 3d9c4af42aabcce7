//! Trajectories: their files, and their errors.

use crate::arrays::{Object, dict, matrices, pose_of, vector};
use crate::errors::{failure, invalid, of_source};
use crate::reports::trajectory;
use bundleflow::eval::{self, Statistics, Trajectory};
use bundleflow::{SavedMap, Stamp, source};
use numpy::{PyReadonlyArray1, PyReadonlyArray3};
use pyo3::prelude::*;
use std::collections::BTreeMap;
use std::path::PathBuf;

#[derive(FromPyObject)]
pub struct TrajectoryArgument<'py> {
    stamps_ns: PyReadonlyArray1<'py, i64>,
    poses: PyReadonlyArray3<'py, f64>,
}

impl TrajectoryArgument<'_> {
    fn trajectory(&self) -> PyResult<Trajectory> {
        let rows = self.stamps_ns.as_slice()?.iter().zip(self.poses.as_slice()?.chunks(16));
        rows.map(|(&nanos, pose)| Ok((Stamp::from_nanos(nanos), pose_of(pose)?))).collect()
    }
}

#[pyfunction]
pub fn read_trajectory(py: Python<'_>, path: PathBuf) -> PyResult<Object<'_>> {
    trajectory(py, py.detach(|| Trajectory::read(path)).map_err(failure)?.poses())
}

#[pyfunction]
pub fn read_keyframes(py: Python<'_>, path: PathBuf) -> PyResult<BTreeMap<usize, Object<'_>>> {
    let map = py.detach(|| SavedMap::open(path)).map_err(failure)?;
    let mut segments = BTreeMap::<usize, Vec<_>>::new();
    for own in map.keyframes() {
        segments.entry(own.segment).or_default().push((own.stamp, own.world_from_camera));
    }
    segments.into_iter().map(|(id, poses)| Ok((id, trajectory(py, &poses)?))).collect()
}

#[pyfunction]
pub fn write_trajectory(poses: TrajectoryArgument<'_>, path: PathBuf) -> PyResult<()> {
    poses.trajectory()?.write(path).map_err(failure)
}

#[pyfunction]
pub fn reference(py: Python<'_>, recording: PathBuf) -> PyResult<Option<Object<'_>>> {
    let found = py.detach(|| source::reference(recording)).map_err(of_source)?;
    found.map(|own| trajectory(py, own.poses())).transpose()
}

#[pyfunction]
pub fn evaluate<'py>(
    py: Python<'py>,
    estimate: TrajectoryArgument<'_>,
    reference: TrajectoryArgument<'_>,
    max_diff_s: Option<f64>,
) -> PyResult<Object<'py>> {
    let (estimate, reference) = (estimate.trajectory()?, reference.trajectory()?);
    let found =
        py.detach(|| eval::evaluate(&estimate, &reference, max_diff_s.unwrap_or(eval::MAX_DIFF_S)));
    let found = found.map_err(invalid)?;
    let numbers = |own: Statistics| [own.rmse, own.mean, own.median, own.max];
    Ok(dict!(py, {
        matched: found.matched,
        coverage: found.coverage,
        ate_m: numbers(found.ate_m),
        rpe_step: found.rpe_step,
        rpe_m: found.rpe_m.map(numbers),
        turn_error_deg: found.turn_error_deg.map(numbers),
        stamps_ns: vector(py, found.pairs.iter().map(|own| own.stamp.nanos)),
        aligned: matrices(py, found.pairs.iter().map(|own| own.estimate))?,
        reference: matrices(py, found.pairs.iter().map(|own| own.reference))?,
    }))
}
