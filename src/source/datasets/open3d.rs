//! Redwood and Open3D: the plain layout, with intrinsics as JSON or a `.log` trajectory.

use super::common::folder::Folder;
use super::common::layout::{Layout, Listing};
use super::common::matrix::{pose_from, read_json};
use super::plain::Plain;
use crate::eval::Trajectory;
use crate::geometry::{Intrinsics, Pose, Size};
use crate::source::SourceError;
use crate::source::calibration::StatedLenses;
use crate::util::text::{TextError, TextFile};
use serde::Deserialize;
use std::path::{Path, PathBuf};

pub(super) struct Open3d;

impl Layout for Open3d {
    fn title(&self) -> &'static str {
        "Redwood/Open3D folder"
    }

    fn recognises(&self, folder: &Folder) -> bool {
        Plain.recognises(folder) && intrinsics_path(folder).or(log_path(folder)).is_some()
    }

    fn frames(&self, folder: &Folder, warnings: &mut Vec<String>) -> Result<Listing, SourceError> {
        Plain.frames(folder, warnings)
    }

    fn depth_units_per_metre(&self) -> f64 {
        1000.0
    }

    fn is_home_made(&self) -> bool {
        true
    }

    /// Open3D's recorder puts `depth_scale` with the intrinsics, and its users in `config.json`.
    fn stated_depth_scale(&self, folder: &Folder) -> Result<Option<(f64, PathBuf)>, SourceError> {
        #[derive(Deserialize)]
        struct File {
            depth_scale: Option<f64>,
        }
        for path in intrinsics_path(folder).into_iter().chain(folder.find("config.json")) {
            if let Some(scale) = read_json::<File>(path)?.depth_scale {
                // The RealSense SDK gives metres a unit.
                let units = if scale < 1.0 { (1.0 / scale).round() } else { scale };
                return Ok(Some((units, path.into())));
            }
        }
        Ok(None)
    }

    fn stated_lenses(&self, folder: &Folder) -> Result<Option<StatedLenses>, SourceError> {
        // A script's own JSON may have such a name too. It is then among the files beside the images.
        let is_open3ds =
            |path: &&Path| TextFile::read(path).map_or(true, |file| !file.text.contains("\"fx\""));
        match intrinsics_path(folder).filter(is_open3ds) {
            Some(path) => Ok(Some(read_intrinsics(path)?)),
            None => Plain.stated_lenses(folder),
        }
    }

    fn reference(&self, folder: &Folder) -> Result<Option<Trajectory>, SourceError> {
        if let Some(ground_truth) = Plain.reference(folder)? {
            return Ok(Some(ground_truth));
        }
        let Some(path) = log_path(folder) else { return Ok(None) };
        let poses = read_log(path)?;
        let stamps = self.frames(folder, &mut Vec::new())?.stamps();
        if poses.len() != stamps.len() {
            let cause = format!(
                "has {} poses for {} frames, and no times to match them by; give one for each frame",
                poses.len(),
                stamps.len()
            );
            return Err(TextError::new(path, cause).into());
        }
        let stamped =
            stamps.into_iter().zip(poses).filter_map(|(stamp, pose)| Some((stamp, pose?)));
        Ok(Some(stamped.collect()))
    }
}

fn intrinsics_path(folder: &Folder) -> Option<&Path> {
    let json = |name: &str, word| name.ends_with(".json") && name.contains(word);
    (folder.find("camera_intrinsic.json").or(folder.find("intrinsic.json")))
        .or_else(|| folder.find_by(|name| json(name, "intrinsic") || json(name, "primesense")))
}

fn log_path(folder: &Folder) -> Option<&Path> {
    (folder.find_by(|name| name.ends_with(".log") && name.contains("traj")))
        .or_else(|| folder.find_by(|name| name.ends_with(".log")))
}

fn read_intrinsics(path: &Path) -> Result<StatedLenses, TextError> {
    #[derive(Deserialize)]
    struct File {
        // Scripts often write the sides with a decimal point.
        width: f64,
        height: f64,
        intrinsic_matrix: [f64; 9],
    }
    let File { width, height, intrinsic_matrix } = read_json(path)?;
    let [fx, 0.0, 0.0, 0.0, fy, 0.0, cx, cy, 1.0] = intrinsic_matrix else {
        let cause = "`intrinsic_matrix` must run by columns: fx, 0, 0, 0, fy, 0, cx, cy, 1";
        return Err(TextError::new(path, cause));
    };
    Ok(StatedLenses {
        colour_size: Some(Size::new(width as usize, height as usize)),
        ..StatedLenses::colour_only(Intrinsics::pinhole(fx, fy, cx, cy), path)
    })
}

/// Reads a `.log` file. Each pose takes five rows: three integers, then the 4x4 matrix.
fn read_log(path: &Path) -> Result<Vec<Option<Pose>>, TextError> {
    let file = TextFile::read_table(path)?;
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
