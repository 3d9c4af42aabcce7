//! The files of Redwood and Open3D: intrinsics as JSON, and a `.log` trajectory.

use super::calibration::Stated;
use super::folder::Folder;
use super::matrix::{pose_from, read_json};
use crate::geometry::{Intrinsics, Pose, Size};
use crate::util::text::{TextError, TextFile};
use serde::Deserialize;
use std::path::{Path, PathBuf};

pub(super) fn lens_path(folder: &Folder) -> Option<&Path> {
    let json = |name: &str, word| name.ends_with(".json") && name.contains(word);
    (folder.find("camera_intrinsic.json").or(folder.find("intrinsic.json")))
        .or_else(|| folder.find_by(|name| json(name, "intrinsic") || json(name, "primesense")))
}

pub(super) fn log_path(folder: &Folder) -> Option<&Path> {
    (folder.find_by(|name| name.ends_with(".log") && name.contains("traj")))
        .or_else(|| folder.find_by(|name| name.ends_with(".log")))
}

pub(super) fn read_lens(path: &Path) -> Result<Stated, TextError> {
    #[derive(Deserialize)]
    struct File {
        // Scripts often write these with a decimal point.
        width: f64,
        height: f64,
        intrinsic_matrix: [f64; 9],
    }
    let File { width, height, intrinsic_matrix } = read_json(path)?;
    let [fx, 0.0, 0.0, 0.0, fy, 0.0, cx, cy, 1.0] = intrinsic_matrix else {
        let cause = "`intrinsic_matrix` must run by columns: fx, 0, 0, 0, fy, 0, cx, cy, 1";
        return Err(TextError::new(path, cause));
    };
    let sizes = [Some(Size::new(width as usize, height as usize)), None];
    Ok(Stated { sizes, ..Stated::lens(Intrinsics::pinhole(fx, fy, cx, cy), path) })
}

/// `depth_scale`, which Open3D's recorder puts with the intrinsics and its users in `config.json`.
pub(super) fn read_units(folder: &Folder) -> Result<Option<(f64, PathBuf)>, TextError> {
    #[derive(Deserialize)]
    struct File {
        depth_scale: Option<f64>,
    }
    for path in lens_path(folder).into_iter().chain(folder.find("config.json")) {
        if let Some(units) = read_json::<File>(path)?.depth_scale {
            return Ok(Some((units, path.into())));
        }
    }
    Ok(None)
}

/// Five rows a pose: three integers, then the matrix.
pub(super) fn read_log(path: &Path) -> Result<Vec<Option<Pose>>, TextError> {
    let file = TextFile::read(path)?;
    let rows: Vec<_> = file.rows().collect();
    let poses = rows.chunks(5).map(|entry| {
        if entry[0].numbers()?.len() != 3 {
            return Err(entry[0].error("must be the three integers that come before each pose"));
        }
        let matrix = entry[1..].iter().map(|row| row.numbers()).collect::<Result<Vec<_>, _>>()?;
        pose_from(&matrix.concat()).map_err(|cause| entry[0].error(format!("what follows {cause}")))
    });
    poses.collect()
}
