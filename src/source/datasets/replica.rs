//! Replica as rendered for NICE-SLAM: `results/frameN.jpg`, `results/depthN.png`, `traj.txt`.

use super::common::folder::Folder;
use super::common::layout::{Layout, Listing};
use super::common::matrix::{pose_from, read_json};
use super::common::numbered::{self, COLOUR_SUFFIXES, DEPTH_SUFFIXES, NumberedFiles};
use crate::eval::Trajectory;
use crate::geometry::{Intrinsics, Size};
use crate::source::SourceError;
use crate::source::calibration::StatedLenses;
use crate::util::text::TextFile;
use serde::Deserialize;
use std::path::PathBuf;

pub(super) struct Replica;

#[derive(Deserialize)]
struct CameraParams {
    w: f64,
    h: f64,
    fx: f64,
    fy: f64,
    cx: f64,
    cy: f64,
    scale: f64,
}

/// The download keeps one `cam_params.json` beside its scenes.
fn stated_camera(folder: &Folder) -> Result<Option<(CameraParams, PathBuf)>, SourceError> {
    #[derive(Deserialize)]
    struct File {
        camera: CameraParams,
    }
    let path = folder.find_here_or_above("cam_params.json");
    path.map(|path| Ok((read_json::<File>(&path)?.camera, path))).transpose()
}

fn images(results: &Folder) -> [NumberedFiles<'_>; 2] {
    [("frame", COLOUR_SUFFIXES), ("depth", DEPTH_SUFFIXES)]
        .map(|(prefix, suffixes)| NumberedFiles { folder: results, prefix, suffixes })
}

impl Layout for Replica {
    fn title(&self) -> &'static str {
        "Replica folder"
    }

    fn recognises(&self, folder: &Folder) -> bool {
        let has_images =
            |results| images(&results).iter().any(|kind| kind.files().next().is_some());
        folder.child("results").is_ok_and(has_images)
    }

    fn frames(&self, folder: &Folder, warnings: &mut Vec<String>) -> Result<Listing, SourceError> {
        let results = folder.child("results")?;
        let [colour, depth] = images(&results);
        numbered::frames(colour, depth, warnings)
    }

    fn depth_units_per_metre(&self) -> f64 {
        6553.5
    }

    fn stated_lenses(&self, folder: &Folder) -> Result<Option<StatedLenses>, SourceError> {
        Ok(stated_camera(folder)?.map(|(CameraParams { w, h, fx, fy, cx, cy, .. }, path)| {
            StatedLenses {
                colour_size: Some(Size::new(w as usize, h as usize)),
                ..StatedLenses::colour_only(Intrinsics::pinhole(fx, fy, cx, cy), &path)
            }
        }))
    }

    fn stated_depth_scale(&self, folder: &Folder) -> Result<Option<(f64, PathBuf)>, SourceError> {
        Ok(stated_camera(folder)?.map(|(camera, path)| (camera.scale, path)))
    }

    fn known_camera(&self) -> Option<&'static str> {
        Some("Replica")
    }

    /// Row N is the pose of frame N, with x right, y down and z forward.
    fn reference(&self, folder: &Folder) -> Result<Option<Trajectory>, SourceError> {
        let Some(path) = folder.find("traj.txt") else { return Ok(None) };
        let file = TextFile::read_table(path)?;
        let mut poses = Vec::new();
        for (row, number) in file.rows().zip(0..) {
            let pose = pose_from(&row.numbers()?).map_err(|cause| row.error(cause))?;
            poses.extend(pose.map(|pose| (numbered::stamp(number), pose)));
        }
        Ok(Some(poses.into_iter().collect()))
    }
}
