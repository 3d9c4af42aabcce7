//! Merging two saved maps into one file.

use super::map_writer::SnapshotWriter;
use crate::geometry::{Calibration, Intrinsics};
use crate::map::file::{MapFault, SavedMap};
use crate::pipeline::{PipelineError, Settings};
use crate::tracking::{InitialMap, Setup, join};
use crate::vision::Backend;
use crate::vision::backend::{Methods, on_device};
use std::collections::BTreeSet;
use std::path::Path;

/// What [`merge`] made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Merged {
    /// The keyframes of both maps.
    pub keyframes: usize,
    /// The edges that lead from one map to the other.
    pub joints: usize,
    /// How many parts the map has that nothing connects.
    pub segments: usize,
}

/// Joins two maps where they overlap, and saves the result to `out`. It has the frame of reference and
/// the camera of `first`. If the maps share no place, nothing is written.
pub fn merge(
    first: &SavedMap,
    second: &SavedMap,
    out: &Path,
    backend: &Backend,
    settings: &Settings,
) -> Result<Merged, PipelineError> {
    if first.is_at(out) || second.is_at(out) {
        return Err(MapFault::InUse.of(out).into());
    }
    let kept = first.kept_keyframes() + second.kept_keyframes();
    if kept > settings.map.max_keyframes {
        return Err(MapFault::OverBudget(kept).of(out).into());
    }
    on_device!(backend, device => merge_on(device, &[first.clone(), second.clone()], out, settings))
}

fn merge_on<M: Methods>(
    device: &M,
    maps: &[SavedMap; 2],
    out: &Path,
    settings: &Settings,
) -> Result<Merged, PipelineError> {
    let camera = maps[0].head().camera;
    let [fx, fy, cx, cy] = [camera.fx, camera.fy, camera.cx, camera.cy].map(f64::from);
    // A map's depths are in metres already, so the scale is never used.
    let calibration = Calibration::registered(Intrinsics::pinhole(fx, fy, cx, cy), 1.0);
    let setup = Setup::new(device, settings, &calibration, camera.size())?;
    let loaded = InitialMap::load::<PipelineError>(&setup, maps, false)?;
    let (snapshot, joints) = join(&setup, loaded, maps[0].keyframes().len())?;
    if joints == 0 {
        return Err(MapFault::NoOverlap(maps[0].path().into()).of(maps[1].path()).into());
    }
    let keyframes = &snapshot.graph.keyframes;
    let segments = BTreeSet::from_iter(keyframes.iter().map(|keyframe| keyframe.segment)).len();
    let merged = Merged { keyframes: keyframes.len(), joints, segments };
    SnapshotWriter::new(setup.layout.grids, device.reader()?, maps).write(snapshot, out, false)?;
    Ok(merged)
}
