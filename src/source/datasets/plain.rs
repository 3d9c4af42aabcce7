//! Home-made recordings: a folder of colour images beside a folder of depth images.

use super::common::folder::Folder;
use super::common::layout::{FrameFiles, Layout, Listing};
use super::common::matrix::read_intrinsics;
use super::common::numbered::{self, COLOUR_SUFFIXES, DEPTH_SUFFIXES, digit_runs};
use crate::eval::{MAX_DIFF_S, Trajectory};
use crate::geometry::Stamp;
use crate::source::SourceError;
use crate::source::calibration::StatedLenses;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

const COLOUR_FOLDERS: [&str; 5] = ["color", "colour", "rgb", "image", "images"];
const DEPTH_FOLDERS: [&str; 2] = ["depth", "depths"];
const INTRINSICS_FILES: [&str; 2] = ["camera-intrinsics.txt", "intrinsics.txt"];

/// Four days at 30 frames a second. A larger number is a time in some unknown unit.
const MAX_FRAME_NUMBER: u32 = 10_000_000;

pub(super) struct Plain;

impl Layout for Plain {
    fn title(&self) -> &'static str {
        "colour and depth folders"
    }

    fn recognises(&self, folder: &Folder) -> bool {
        folder_names(folder).is_some()
    }

    /// Pairs the images by the times in their names, or else by the numbers, or else in order.
    fn frames(&self, folder: &Folder, warnings: &mut Vec<String>) -> Result<Listing, SourceError> {
        let no_frames = |cause| SourceError::NoFrames { path: folder.path.clone(), cause };
        let [colour_name, depth_name] = folder_names(folder).unwrap_or(["color", "depth"]);
        let colour_folder = folder.child(colour_name)?;
        let depth_folder = folder.child(depth_name)?;
        let colour = ImageFiles::list(&colour_folder, COLOUR_SUFFIXES)?;
        let depth = ImageFiles::list(&depth_folder, DEPTH_SUFFIXES)?;
        let colour_count = colour.0.len();
        let depth_count = depth.0.len();

        if let (Some(colour), Some(depth)) = (colour.by_time(), depth.by_time()) {
            return Listing::by_time([&colour, &depth], warnings).ok_or_else(|| {
                no_frames(format!(
                    "{colour_count} of {colour_count} colour images have no depth image whose name \
                     is within {MAX_DIFF_S} s; name both by one clock, in seconds"
                ))
            });
        }
        if let (Some(colour), Some(depth)) = (colour.by_number(), depth.by_number()) {
            let shared = colour.keys().filter(|number| depth.contains_key(number)).count();
            if shared * 2 > colour.len().min(depth.len()) {
                return Ok(numbered::pair(&colour, &depth).into());
            }
        }
        if colour_count != depth_count {
            return Err(no_frames(format!(
                "{colour_name} has {colour_count} images and {depth_name} has {depth_count}, and \
                 their names do not tell which belong together; give each pair one number, or \
                 open the camera's own recording"
            )));
        }
        let pairs = colour.0.iter().zip(&depth.0);
        if pairs.clone().any(|(colour, depth)| colour.stem != depth.stem) {
            warnings.push("colour and depth are named differently, and are paired in order".into());
        }
        let frames = pairs.zip(0..).map(|((colour, depth), number)| FrameFiles {
            stamp: numbered::stamp(number),
            colour: colour.path.into(),
            depth: depth.path.into(),
            depth_delay_s: 0.0,
        });
        Ok(Vec::from_iter(frames).into())
    }

    fn depth_units_per_metre(&self) -> f64 {
        1000.0
    }

    fn stated_depth_scale(
        &self,
        _folder: &Folder,
        warnings: &mut Vec<String>,
    ) -> Result<Option<(f64, PathBuf)>, SourceError> {
        warnings.push(
            "depth is taken to be in millimetres; if it is not, pass \
             `CalibrationOverride::depth_units_per_metre`"
                .into(),
        );
        Ok(None)
    }

    fn stated_lenses(&self, folder: &Folder) -> Result<Option<StatedLenses>, SourceError> {
        let path = INTRINSICS_FILES.iter().find_map(|name| folder.find(name));
        path.map(|path| Ok(StatedLenses::colour_only(read_intrinsics(path)?, path))).transpose()
    }

    fn reference(&self, folder: &Folder) -> Result<Option<Trajectory>, SourceError> {
        Ok(folder.find("groundtruth.txt").map(Trajectory::read).transpose()?)
    }
}

/// The names of the colour and the depth folder.
fn folder_names(folder: &Folder) -> Option<[&'static str; 2]> {
    let exists = |name: &&str| folder.find(name).is_some_and(Path::is_dir);
    Some([COLOUR_FOLDERS.into_iter().find(exists)?, DEPTH_FOLDERS.into_iter().find(exists)?])
}

struct ImageFile<'a> {
    /// The name in lower case, without its suffix.
    stem: &'a str,
    path: &'a Path,
}

/// At least one image, sorted by the numbers in the names.
struct ImageFiles<'a>(Vec<ImageFile<'a>>);

impl<'a> ImageFiles<'a> {
    fn list(folder: &'a Folder, suffixes: &[&str]) -> Result<Self, SourceError> {
        let named = suffixes.iter().flat_map(|suffix| {
            folder.entries().filter_map(move |(name, path)| {
                Some(ImageFile { stem: name.strip_suffix(suffix)?, path })
            })
        });
        let mut images: Vec<_> = named.filter(|image| !image.stem.starts_with('.')).collect();
        // Comparing lengths, then digits, orders numbers of any size.
        images.sort_by_cached_key(|image| {
            let numbers = digit_runs(image.stem).map(|run| run.trim_start_matches('0'));
            (numbers.map(|digits| (digits.len(), digits)).collect::<Vec<_>>(), image.stem)
        });
        images.dedup_by_key(|image| image.stem);
        if images.is_empty() {
            let cause = format!("no file's name ends in {}", suffixes.join(" or "));
            return Err(SourceError::NoFrames { path: folder.path.clone(), cause });
        }
        Ok(Self(images))
    }

    /// The images in order of time, if every name is a distinct number of seconds with a point.
    fn by_time(&self) -> Option<Vec<(Stamp, &'a Path)>> {
        let seconds =
            |stem: &str| if stem.contains('.') { Stamp::parse_seconds(stem) } else { None };
        let timed = self.0.iter().map(|image| Some((seconds(image.stem)?, image.path)));
        let timed: BTreeMap<_, _> = timed.collect::<Option<_>>()?;
        (timed.len() == self.0.len()).then(|| timed.into_iter().collect())
    }

    /// The images by frame number, which is the first number in the names that is distinct for all.
    fn by_number(&self) -> Option<BTreeMap<u32, &'a Path>> {
        (0..digit_runs(self.0[0].stem).count()).find_map(|place| {
            let numbered = self.0.iter().map(|image| {
                let number: u32 = digit_runs(image.stem).nth(place)?.parse().ok()?;
                (number <= MAX_FRAME_NUMBER).then_some((number, image.path))
            });
            numbered.collect::<Option<BTreeMap<_, _>>>().filter(|all| all.len() == self.0.len())
        })
    }
}
