//! Replica as rendered for iMAP and NICE-SLAM: `results/frameN.jpg`, `results/depthN.png`, `traj.txt`.

use super::SourceError;
use super::calibration::Stated;
use super::folder::Folder;
use super::layout::{Layout, Listing};
use super::matrix::{pose_from, read_json};
use super::numbered::{self, COLOUR_ENDINGS, DEPTH_ENDINGS, Series};
use crate::eval::Trajectory;
use crate::geometry::{Intrinsics, Size};
use crate::util::text::TextFile;
use serde::Deserialize;
use std::path::PathBuf;

pub(super) struct Replica;

#[derive(Deserialize)]
struct Camera {
    w: f64,
    h: f64,
    fx: f64,
    fy: f64,
    cx: f64,
    cy: f64,
    scale: f64,
}

/// The download keeps one `cam_params.json` beside its scenes.
fn stated_camera(folder: &Folder) -> Result<Option<(Camera, PathBuf)>, SourceError> {
    #[derive(Deserialize)]
    struct File {
        camera: Camera,
    }
    let path = folder.find_here_or_above("cam_params.json");
    path.map(|path| Ok((read_json::<File>(&path)?.camera, path))).transpose()
}

fn images(results: &Folder) -> [Series<'_>; 2] {
    [("frame", COLOUR_ENDINGS), ("depth", DEPTH_ENDINGS)].map(|(prefix, endings)| Series {
        folder: results,
        prefix,
        endings,
    })
}

impl Layout for Replica {
    fn title(&self) -> &'static str {
        "Replica folder"
    }

    fn depth_units_per_metre(&self) -> f64 {
        6553.5
    }

    fn recognises(&self, folder: &Folder) -> bool {
        let any = |results| images(&results).iter().any(|series| series.files().next().is_some());
        folder.child("results").is_ok_and(any)
    }

    fn frames(&self, folder: &Folder, warnings: &mut Vec<String>) -> Result<Listing, SourceError> {
        let results = folder.child("results")?;
        let [colour, depth] = images(&results);
        numbered::frames(colour, depth, warnings)
    }

    fn lenses(&self, folder: &Folder) -> Result<Option<Stated>, SourceError> {
        Ok(stated_camera(folder)?.map(|(Camera { w, h, fx, fy, cx, cy, .. }, path)| Stated {
            sizes: [Some(Size::new(w as usize, h as usize)), None],
            ..Stated::lens(Intrinsics::pinhole(fx, fy, cx, cy), &path)
        }))
    }

    fn stated_units(
        &self,
        folder: &Folder,
        _warnings: &mut Vec<String>,
    ) -> Result<Option<(f64, PathBuf)>, SourceError> {
        Ok(stated_camera(folder)?.map(|(camera, path)| (camera.scale, path)))
    }

    fn camera(&self) -> Option<&'static str> {
        Some("Replica")
    }

    /// Row N is the pose of frame N, already with our axes.
    fn reference(&self, folder: &Folder) -> Result<Option<Trajectory>, SourceError> {
        let Some(path) = folder.find("traj.txt") else { return Ok(None) };
        let (file, mut poses) = (TextFile::read(path)?, Vec::new());
        for (row, number) in file.rows().zip(0..) {
            let pose = pose_from(&row.numbers()?).map_err(|cause| row.error(cause))?;
            poses.extend(pose.map(|pose| (numbered::stamp(number), pose)));
        }
        Ok(Some(poses.into_iter().collect()))
    }
}
