//! The names of the files in a run's folder.

use crate::pipeline::SavedMap;
use crate::util::atomic::PARTIAL_SUFFIX;
use std::fs;
use std::path::{Path, PathBuf};

pub(super) const LIVE: &str = "trajectory_live.txt";
pub(super) const ODOMETRY: &str = "odometry.txt";
pub(super) const FRAMES: &str = "frames.csv";
pub(super) const OBJECTS: &str = "objects.csv";
pub(super) const VIEWS: &str = "views.bfscan";
pub(super) const LIVE_MESH: &str = "mesh_live.ply";
pub(super) const CONFIG: &str = "config.toml";
pub(super) const REPORT: &str = "report.json";
pub(super) const FOUND_CALIBRATION: &str = "calibration_found.toml";
pub(super) const MASKS: &str = "masks";

pub(super) fn mask_path(run: &Path, position: usize) -> PathBuf {
    run.join(MASKS).join(format!("{position:06}.png"))
}

/// Whether a run writes a file of this name, in its folder or in `masks`.
pub(super) fn is_run_file(name: &str) -> bool {
    let of_segment = |stem: &str, extension: &str| {
        let middle = name.strip_prefix(stem).and_then(|rest| rest.strip_suffix(extension));
        middle.is_some_and(|middle| {
            middle.is_empty()
                || middle.strip_prefix("_segment_").is_some_and(|n| n.parse::<u32>().is_ok())
        })
    };
    [LIVE, ODOMETRY, FRAMES, OBJECTS, VIEWS, LIVE_MESH, CONFIG, REPORT, FOUND_CALIBRATION]
        .contains(&name)
        || name.strip_suffix(PARTIAL_SUFFIX).unwrap_or(name) == SavedMap::FILE_NAME
        || of_segment("trajectory", ".txt")
        || of_segment("graph", ".g2o")
        || is_mask(name)
}

fn is_mask(name: &str) -> bool {
    name.strip_suffix(".png").is_some_and(|n| n.len() >= 6 && n.parse::<u32>().is_ok())
}

/// The files that an earlier run left in `folder`.
pub(super) fn earlier_files(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let results = files_named(folder.to_owned(), |name| is_run_file(name) && !is_mask(name));
    results.chain(files_named(folder.join(MASKS), is_mask))
}

fn files_named(folder: PathBuf, is_wanted: fn(&str) -> bool) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let wanted = entries.filter(move |entry| entry.file_name().to_str().is_some_and(is_wanted));
    wanted.map(|entry| entry.path())
}
