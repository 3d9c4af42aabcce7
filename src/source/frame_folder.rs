//! 7-Scenes and 3DMatch: `frame-N.color.png`, `frame-N.depth.png` and `frame-N.pose.txt`.

use super::SourceError;
use super::calibration::Stated;
use super::folder::Folder;
use super::layout::{Layout, Listing};
use super::matrix::read_lens;
use super::numbered::{self, Series};
use crate::eval::Trajectory;

const COLOUR: &[&str] = &[".color.png", ".color.jpg", ".color.jpeg"];
const DEPTH: &[&str] = &[".depth.png", ".depth.pgm"];
const POSE: &[&str] = &[".pose.txt"];

pub(super) struct FrameFolder;

fn series<'a>(folder: &'a Folder, endings: &'a [&'a str]) -> Series<'a> {
    Series { folder, prefix: "frame-", endings }
}

impl Layout for FrameFolder {
    fn title(&self) -> &'static str {
        "7-Scenes/3DMatch frame folder"
    }

    fn depth_units_per_metre(&self) -> f64 {
        1000.0
    }

    fn recognises(&self, folder: &Folder) -> bool {
        [COLOUR, DEPTH, POSE].iter().any(|kind| series(folder, kind).files().next().is_some())
    }

    fn frames(&self, folder: &Folder, warnings: &mut Vec<String>) -> Result<Listing, SourceError> {
        numbered::frames(series(folder, COLOUR), series(folder, DEPTH), warnings)
    }

    fn lenses(&self, folder: &Folder) -> Result<Option<Stated>, SourceError> {
        let path = folder.find_here_or_above("camera-intrinsics.txt");
        path.map(|path| Ok(Stated::lens(read_lens(&path)?, &path))).transpose()
    }

    fn reference(&self, folder: &Folder) -> Result<Option<Trajectory>, SourceError> {
        series(folder, POSE).poses().map(Some)
    }
}
