//! ScanNet's export: `color/N.jpg`, `depth/N.png`, `pose/N.txt` and `intrinsic/*.txt`.

use super::common::folder::Folder;
use super::common::layout::{Layout, Listing};
use super::common::matrix::{extrinsics_from, read_intrinsics, read_matrix};
use super::common::numbered::{self, COLOUR_SUFFIXES, DEPTH_SUFFIXES, NumberedFiles};
use crate::eval::Trajectory;
use crate::geometry::Pose;
use crate::source::SourceError;
use crate::source::calibration::StatedLenses;

pub(super) struct ScanNet;

impl Layout for ScanNet {
    fn title(&self) -> &'static str {
        "ScanNet export"
    }

    fn recognises(&self, folder: &Folder) -> bool {
        let has = |name| folder.find(name).is_some_and(|path| path.is_dir());
        has("color") && has("depth") && (has("intrinsic") || has("pose"))
    }

    fn frames(&self, folder: &Folder, warnings: &mut Vec<String>) -> Result<Listing, SourceError> {
        numbered::frames(
            NumberedFiles {
                folder: &folder.child("color")?,
                prefix: "",
                suffixes: COLOUR_SUFFIXES,
            },
            NumberedFiles { folder: &folder.child("depth")?, prefix: "", suffixes: DEPTH_SUFFIXES },
            warnings,
        )
    }

    fn depth_units_per_metre(&self) -> f64 {
        1000.0
    }

    fn stated_lenses(&self, folder: &Folder) -> Result<Option<StatedLenses>, SourceError> {
        if folder.find("intrinsic").is_none() {
            return Ok(None);
        }
        let files = folder.child("intrinsic")?;
        let intrinsics = |name| read_intrinsics(&files.path_of(name));
        Ok(Some(StatedLenses {
            depth: Some((intrinsics("intrinsic_depth.txt")?, colour_from_depth(folder)?)),
            ..StatedLenses::colour_only(intrinsics("intrinsic_color.txt")?, &files.path)
        }))
    }

    /// The files hold the poses of the depth camera.
    fn reference(&self, folder: &Folder) -> Result<Option<Trajectory>, SourceError> {
        if folder.find("pose").is_none() {
            return Ok(None);
        }
        let poses =
            NumberedFiles { folder: &folder.child("pose")?, prefix: "", suffixes: &[".txt"] }
                .poses()?;
        Ok(Some(poses.of_attached(&colour_from_depth(folder)?.inverse())))
    }
}

fn colour_from_depth(folder: &Folder) -> Result<Pose, SourceError> {
    let files = folder.child("intrinsic").ok();
    let path = files.as_ref().and_then(|files| files.find("extrinsic_depth.txt"));
    Ok(path.map_or(Ok(Pose::identity()), |path| read_matrix(path, extrinsics_from))?)
}
