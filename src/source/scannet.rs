//! ScanNet's export: `color/N.jpg`, `depth/N.png`, `pose/N.txt` and `intrinsic/*.txt`.

use super::SourceError;
use super::calibration::Stated;
use super::folder::Folder;
use super::layout::{Layout, Listing};
use super::matrix::{extrinsics_from, of_colour_camera, read_lens, read_matrix};
use super::numbered::{self, COLOUR_ENDINGS, DEPTH_ENDINGS, Series};
use crate::eval::Trajectory;
use crate::geometry::Pose;

pub(super) struct ScanNet;

impl Layout for ScanNet {
    fn title(&self) -> &'static str {
        "ScanNet export"
    }

    fn depth_units_per_metre(&self) -> f64 {
        1000.0
    }

    fn recognises(&self, folder: &Folder) -> bool {
        let has = |name| folder.find(name).is_some_and(|path| path.is_dir());
        has("color") && has("depth") && (has("intrinsic") || has("pose"))
    }

    fn frames(&self, folder: &Folder, warnings: &mut Vec<String>) -> Result<Listing, SourceError> {
        numbered::frames(
            Series { folder: &folder.child("color")?, prefix: "", endings: COLOUR_ENDINGS },
            Series { folder: &folder.child("depth")?, prefix: "", endings: DEPTH_ENDINGS },
            warnings,
        )
    }

    fn lenses(&self, folder: &Folder) -> Result<Option<Stated>, SourceError> {
        if folder.find("intrinsic").is_none() {
            return Ok(None);
        }
        let files = folder.child("intrinsic")?;
        let lens = |name| read_lens(&files.path_of(name));
        Ok(Some(Stated {
            depth: Some((lens("intrinsic_depth.txt")?, colour_from_depth(folder)?)),
            ..Stated::lens(lens("intrinsic_color.txt")?, &files.path)
        }))
    }

    fn reference(&self, folder: &Folder) -> Result<Option<Trajectory>, SourceError> {
        if folder.find("pose").is_none() {
            return Ok(None);
        }
        let poses =
            Series { folder: &folder.child("pose")?, prefix: "", endings: &[".txt"] }.poses()?;
        Ok(Some(of_colour_camera(&poses, &colour_from_depth(folder)?)))
    }
}

fn colour_from_depth(folder: &Folder) -> Result<Pose, SourceError> {
    let files = folder.child("intrinsic").ok();
    let path = files.as_ref().and_then(|files| files.find("extrinsic_depth.txt"));
    Ok(path.map_or(Ok(Pose::identity()), |path| read_matrix(path, extrinsics_from))?)
}
