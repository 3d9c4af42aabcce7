//! A folder of colour images beside one of depth images: Redwood, Open3D, and home-made recordings.

use super::calibration::Stated;
use super::folder::Folder;
use super::layout::{FrameFiles, Layout, Listing};
use super::matrix::read_lens;
use super::numbered::{self, COLOUR_ENDINGS, DEPTH_ENDINGS, digit_runs};
use super::{SourceError, open3d};
use crate::eval::{MAX_DIFF_S, Trajectory};
use crate::geometry::Stamp;
use crate::util::text::TextError;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

const COLOUR_FOLDERS: [&str; 5] = ["color", "colour", "rgb", "image", "images"];
const DEPTH_FOLDERS: [&str; 2] = ["depth", "depths"];
const LENS_FILES: [&str; 2] = ["camera-intrinsics.txt", "intrinsics.txt"];

/// Four days at 30 frames a second. A larger number is a time in some unknown unit.
const MAX_FRAME_NUMBER: u32 = 10_000_000;

#[derive(PartialEq)]
pub(super) enum ImageFolders {
    Open3d,
    Plain,
}

fn folder_names(folder: &Folder) -> Option<[&'static str; 2]> {
    let exists = |name: &&str| folder.find(name).is_some_and(Path::is_dir);
    Some([COLOUR_FOLDERS.into_iter().find(exists)?, DEPTH_FOLDERS.into_iter().find(exists)?])
}

impl Layout for ImageFolders {
    fn title(&self) -> &'static str {
        match self {
            Self::Open3d => "Redwood/Open3D folder",
            Self::Plain => "colour and depth folders",
        }
    }

    fn depth_units_per_metre(&self) -> f64 {
        1000.0
    }

    fn recognises(&self, folder: &Folder) -> bool {
        folder_names(folder).is_some()
            && (*self == Self::Plain
                || open3d::lens_path(folder).or(open3d::log_path(folder)).is_some())
    }

    fn frames(&self, folder: &Folder, warnings: &mut Vec<String>) -> Result<Listing, SourceError> {
        let no_frames = |cause| SourceError::NoFrames { path: folder.path.clone(), cause };
        let [colour_name, depth_name] = folder_names(folder).unwrap_or(["color", "depth"]);
        let folders = [folder.child(colour_name)?, folder.child(depth_name)?];
        let colour = Images::of(&folders[0], COLOUR_ENDINGS)?;
        let depth = Images::of(&folders[1], DEPTH_ENDINGS)?;
        let counts = [colour.0.len(), depth.0.len()];

        if let (Some(colour), Some(depth)) = (colour.by_time(), depth.by_time()) {
            return Listing::by_time([&colour, &depth], warnings).ok_or_else(|| {
                no_frames(format!(
                    "{0} of {0} colour images have no depth image whose name is within \
                     {MAX_DIFF_S} s; name both by one clock, in seconds",
                    counts[0]
                ))
            });
        }
        if let (Some(colour), Some(depth)) = (colour.by_number(), depth.by_number())
            && colour.keys().filter(|n| depth.contains_key(n)).count() * 2
                > colour.len().min(depth.len())
        {
            return Ok(numbered::pair(&colour, &depth).into());
        }
        if counts[0] != counts[1] {
            return Err(no_frames(format!(
                "{colour_name} has {} images and {depth_name} has {}, and their names do not tell \
                 which belong together; give each pair one number, or open the camera's own recording",
                counts[0], counts[1]
            )));
        }
        if colour.0.iter().zip(&depth.0).any(|(c, d)| c.0 != d.0) {
            warnings.push("colour and depth are named unlike, and are paired in order".into());
        }
        let pairs = colour.0.iter().zip(&depth.0).zip(0..);
        let frames = pairs.map(|((c, d), number)| files(numbered::stamp(number), c.1, d.1));
        Ok(Vec::from_iter(frames).into())
    }

    fn lenses(&self, folder: &Folder) -> Result<Option<Stated>, SourceError> {
        Ok(
            match (open3d::lens_path(folder), LENS_FILES.iter().find_map(|name| folder.find(name)))
            {
                (Some(json), _) => Some(open3d::read_lens(json)?),
                (None, Some(matrix)) => Some(Stated::lens(read_lens(matrix)?, matrix)),
                (None, None) => None,
            },
        )
    }

    fn stated_units(
        &self,
        folder: &Folder,
        warnings: &mut Vec<String>,
    ) -> Result<Option<(f64, PathBuf)>, SourceError> {
        if *self == Self::Open3d
            && let Some(stated) = open3d::read_units(folder)?
        {
            return Ok(Some(stated));
        }
        warnings
            .push("depth is taken to be in millimetres; if it is not, pass `CalibrationOverride::depth_units_per_metre`".into());
        Ok(None)
    }

    fn reference(&self, folder: &Folder) -> Result<Option<Trajectory>, SourceError> {
        if let Some(path) = folder.find("groundtruth.txt") {
            return Ok(Some(Trajectory::read(path)?));
        }
        let Some(path) = open3d::log_path(folder) else { return Ok(None) };
        let (poses, frames) =
            (open3d::read_log(path)?, self.frames(folder, &mut Vec::new())?.frames);
        if poses.len() != frames.len() {
            let cause = format!(
                "has {} poses for {} frames, and no times to match them by; give one for each frame",
                poses.len(),
                frames.len()
            );
            return Err(TextError::new(path, cause).into());
        }
        Ok(Some(
            frames.iter().zip(poses).filter_map(|(at, pose)| Some((at.stamp, pose?))).collect(),
        ))
    }
}

fn files(stamp: Stamp, colour: &Path, depth: &Path) -> FrameFiles {
    FrameFiles { stamp, colour: colour.into(), depth: depth.into(), depth_delay_s: 0.0 }
}

/// Names without their endings, and paths, ordered by the numbers in the names. Never empty.
struct Images<'a>(Vec<(&'a str, &'a Path)>);

impl<'a> Images<'a> {
    fn of(folder: &'a Folder, endings: &[&str]) -> Result<Self, SourceError> {
        let named = endings.iter().flat_map(|ending| {
            folder
                .entries()
                .filter_map(move |(name, path)| Some((name.strip_suffix(ending)?, path)))
        });
        let mut images: Vec<_> = named.filter(|(stem, _)| !stem.starts_with('.')).collect();
        images.sort_by_cached_key(|&(stem, _)| {
            let numbers = digit_runs(stem).map(|run| run.trim_start_matches('0'));
            (numbers.map(|digits| (digits.len(), digits)).collect::<Vec<_>>(), stem)
        });
        images.dedup_by_key(|&mut (stem, _)| stem);
        if images.is_empty() {
            let cause = format!("no file's name ends in {}", endings.join(" or "));
            return Err(SourceError::NoFrames { path: folder.path.clone(), cause });
        }
        Ok(Self(images))
    }

    /// In order of time, if every name is a different number of seconds with a decimal point.
    fn by_time(&self) -> Option<Vec<(Stamp, &'a Path)>> {
        let seconds = |stem: &str| Stamp::parse_seconds(stem).filter(|_| stem.contains('.'));
        let timed = self.0.iter().map(|&(stem, path)| Some((seconds(stem)?, path)));
        let timed: BTreeMap<_, _> = timed.collect::<Option<_>>()?;
        (timed.len() == self.0.len()).then(|| timed.into_iter().collect())
    }

    /// By the first number in the names that tells them all apart.
    fn by_number(&self) -> Option<BTreeMap<u32, &'a Path>> {
        (0..digit_runs(self.0[0].0).count()).find_map(|place| {
            let number = |stem| digit_runs(stem).nth(place)?.parse().ok();
            let numbered = self.0.iter().map(|&(stem, path)| {
                Some((number(stem).filter(|&number| number <= MAX_FRAME_NUMBER)?, path))
            });
            numbered.collect::<Option<BTreeMap<_, _>>>().filter(|all| all.len() == self.0.len())
        })
    }
}
