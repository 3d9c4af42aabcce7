//! TUM RGB-D and Bonn: `rgb.txt` and `depth.txt`, or a file of associations, and `groundtruth.txt`.

use super::common::folder::Folder;
use super::common::image_list::ListReader;
use super::common::layout::{Layout, Listing};
use crate::eval::{MAX_DIFF_S, Trajectory};
use crate::source::SourceError;
use std::path::Path;

pub(super) struct Tum;

impl Layout for Tum {
    fn title(&self) -> &'static str {
        "TUM RGB-D folder"
    }

    fn recognises(&self, folder: &Folder) -> bool {
        folder.find("rgb.txt").or(folder.find("depth.txt")).or(associations_path(folder)).is_some()
    }

    fn frames(&self, folder: &Folder, warnings: &mut Vec<String>) -> Result<Listing, SourceError> {
        let mut reader = ListReader::new(&folder.path, warnings);
        let no_frames = |cause| Err(SourceError::NoFrames { path: folder.path.clone(), cause });
        let (colour, depth) = match (folder.find("rgb.txt"), folder.find("depth.txt")) {
            (Some(colour), Some(depth)) => (reader.stream(colour)?, reader.stream(depth)?),
            (colour, _) => {
                let absent = if colour.is_some() { "depth.txt" } else { "rgb.txt" };
                return match associations_path(folder) {
                    Some(path) => Ok(reader.associations(path)?),
                    None => no_frames(format!("{absent} is missing; add it, or associations.txt")),
                };
            }
        };
        match Listing::by_time([&colour, &depth], warnings) {
            Some(listing) => Ok(listing),
            None => no_frames(format!(
                "no stamp in rgb.txt (from {}) is within {MAX_DIFF_S} s of one in depth.txt \
                 (from {}); put both on one clock, in seconds",
                colour[0].0, depth[0].0
            )),
        }
    }

    fn depth_units_per_metre(&self) -> f64 {
        5000.0
    }

    fn is_home_made(&self) -> bool {
        true
    }

    fn reference(&self, folder: &Folder) -> Result<Option<Trajectory>, SourceError> {
        Ok(folder.find("groundtruth.txt").map(Trajectory::read).transpose()?)
    }
}

/// No name is standard: `associations.txt`, `associate.txt` and `rgbd_assoc.txt` are all in use.
fn associations_path(folder: &Folder) -> Option<&Path> {
    let any = || folder.find_by(|name| name.contains("assoc") && name.ends_with(".txt"));
    folder.find("associations.txt").or_else(any)
}
