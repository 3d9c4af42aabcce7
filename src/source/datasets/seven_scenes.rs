//! 7-Scenes and 3DMatch: `frame-N.color.png`, `frame-N.depth.png` and `frame-N.pose.txt`.

use super::common::folder::Folder;
use super::common::layout::{Layout, Listing};
use super::common::matrix::read_intrinsics;
use super::common::numbered::{self, NumberedFiles};
use crate::eval::Trajectory;
use crate::source::SourceError;
use crate::source::calibration::StatedLenses;

const COLOUR: &[&str] = &[".color.png", ".color.jpg", ".color.jpeg"];
const DEPTH: &[&str] = &[".depth.png", ".depth.pgm"];
const POSE: &[&str] = &[".pose.txt"];

pub(super) struct SevenScenes;

fn frame_files<'a>(folder: &'a Folder, suffixes: &'a [&'a str]) -> NumberedFiles<'a> {
    NumberedFiles { folder, prefix: "frame-", suffixes }
}

impl Layout for SevenScenes {
    fn title(&self) -> &'static str {
        "7-Scenes/3DMatch frame folder"
    }

    fn recognises(&self, folder: &Folder) -> bool {
        [COLOUR, DEPTH, POSE]
            .iter()
            .any(|suffixes| frame_files(folder, suffixes).files().next().is_some())
    }

    fn frames(&self, folder: &Folder, warnings: &mut Vec<String>) -> Result<Listing, SourceError> {
        numbered::frames(frame_files(folder, COLOUR), frame_files(folder, DEPTH), warnings)
    }

    fn depth_units_per_metre(&self) -> f64 {
        1000.0
    }

    fn stated_lenses(&self, folder: &Folder) -> Result<Option<StatedLenses>, SourceError> {
        let path = folder.find_here_or_above("camera-intrinsics.txt");
        path.map(|path| Ok(StatedLenses::colour_only(read_intrinsics(&path)?, &path))).transpose()
    }

    fn reference(&self, folder: &Folder) -> Result<Option<Trajectory>, SourceError> {
        frame_files(folder, POSE).poses().map(Some)
    }
}
