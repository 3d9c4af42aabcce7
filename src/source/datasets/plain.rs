//! Home-made recordings: colour and depth images in two folders, or named apart in one.

use super::common::folder::Folder;
use super::common::layout::{FrameFiles, Layout, Listing};
use super::common::matrix::{pose_from, read_intrinsics};
use super::common::named_times::named_times;
use super::common::numbered::{self, COLOUR_SUFFIXES, DEPTH_SUFFIXES, digit_runs};
use crate::eval::{MAX_DIFF_S, TimeUnit, Trajectory};
use crate::geometry::Stamp;
use crate::image::{ImageFault, read_stored_depth};
use crate::source::SourceError;
use crate::source::calibration::StatedLenses;
use crate::util::text::TextFile;
use std::collections::BTreeMap;
use std::path::Path;

const COLOUR_NAMES: [&str; 5] = ["color", "colour", "rgb", "image", "images"];
const DEPTH_NAMES: [&str; 2] = ["depth", "depths"];
/// Words in the name of a picture of depth, which scripts save beside the real thing.
const PICTURE_WORDS: [&str; 6] = ["vis", "viz", "colormap", "colorized", "colored", "preview"];
const INTRINSICS_FILES: [&str; 2] = ["camera-intrinsics.txt", "intrinsics.txt"];

/// Four days at 30 frames a second. A larger number is a time.
const MAX_FRAME_NUMBER: u32 = 10_000_000;
const MIN_PERIOD_S: f64 = 0.002;

pub(super) struct Plain;

impl Layout for Plain {
    fn title(&self) -> &'static str {
        "colour and depth folders"
    }

    fn recognises(&self, folder: &Folder) -> bool {
        let has = |suffixes, kind| !ImageFiles::list(folder, suffixes, Some(kind)).0.is_empty();
        folder_names(folder).is_some()
            || has(COLOUR_SUFFIXES, Kind::Colour) && has(DEPTH_SUFFIXES, Kind::Depth)
    }

    fn frames(&self, folder: &Folder, warnings: &mut Vec<String>) -> Result<Listing, SourceError> {
        let children = match folder_names(folder) {
            Some([colour, depth]) => Some([folder.child(colour)?, folder.child(depth)?]),
            None => None,
        };
        let list = |index: usize, suffixes: &[&str], kind| {
            let (folder, kind) = match &children {
                Some(children) => (&children[index], None),
                None => (folder, Some(kind)),
            };
            Some(ImageFiles::list(folder, suffixes, kind))
                .filter(|files| !files.0.is_empty())
                .ok_or_else(|| {
                    let cause = format!("no file's name ends in {}", suffixes.join(" or "));
                    SourceError::NoFrames { path: folder.path.clone(), cause }
                })
        };
        let colour = list(0, COLOUR_SUFFIXES, Kind::Colour)?;
        let mut depth = list(1, DEPTH_SUFFIXES, Kind::Depth)?;
        let first = read_stored_depth(depth.0[0].path);
        if first.is_err_and(|error| matches!(error.fault, ImageFault::NotDepth(_))) {
            depth = list(1, &[".npy"], Kind::Depth).unwrap_or(depth);
        }
        pair(&colour, &depth, warnings)
            .map_err(|cause| SourceError::NoFrames { path: folder.path.clone(), cause })
    }

    fn depth_units_per_metre(&self) -> f64 {
        1000.0
    }

    fn is_home_made(&self) -> bool {
        true
    }

    fn stated_lenses(&self, folder: &Folder) -> Result<Option<StatedLenses>, SourceError> {
        let path = INTRINSICS_FILES.iter().find_map(|name| folder.find(name));
        path.map(|path| Ok(StatedLenses::colour_only(read_intrinsics(path)?, path))).transpose()
    }

    /// `groundtruth.txt` in TUM's format, or else `poses.txt` with a 4x4 matrix for each frame.
    fn reference(&self, folder: &Folder) -> Result<Option<Trajectory>, SourceError> {
        if let Some(path) = folder.find("groundtruth.txt") {
            return Ok(Some(Trajectory::read(path)?));
        }
        let Some(path) = folder.find("poses.txt") else { return Ok(None) };
        let file = TextFile::read_table(path)?;
        if file.rows().next().is_some_and(|row| row.fields().count() == 8) {
            return Ok(Some(Trajectory::read(path)?));
        }
        let numbers = file.numbers()?;
        let stamps = self.frames(folder, &mut Vec::new())?.stamps();
        if numbers.len() != 16 * stamps.len() {
            let (count, frames) = (numbers.len(), stamps.len());
            let cause = format!("has {count} numbers for {frames} frames; give each a 4x4 matrix");
            return Err(file.error(cause).into());
        }
        let mut poses = Vec::new();
        for (stamp, matrix) in stamps.into_iter().zip(numbers.chunks(16)) {
            let pose =
                pose_from(matrix).map_err(|cause| file.error(format!("a matrix {cause}")))?;
            poses.extend(pose.map(|pose| (stamp, pose)));
        }
        Ok(Some(poses.into_iter().collect()))
    }
}

/// Pairs the images by the times in their names, or else by the numbers, or else in order.
fn pair(
    colour: &ImageFiles<'_>,
    depth: &ImageFiles<'_>,
    warnings: &mut Vec<String>,
) -> Result<Listing, String> {
    let colour_count = colour.0.len();
    let depth_count = depth.0.len();
    let timed = colour.by_time().zip(depth.by_time());
    if let Some((colour, depth)) = &timed {
        if let Some(listing) = Listing::by_time([colour, depth], warnings) {
            return Ok(listing);
        }
    } else if let (Some(colour), Some(depth)) = (colour.by_number(), depth.by_number()) {
        if colour.keys().copied().eq(depth.keys().map(|number| number + 1)) {
            warnings.push(
                "colour is numbered one higher than depth, and equal numbers are paired; if ffmpeg \
                 unpacked it, do that again with `-start_number 0`"
                    .into(),
            );
        }
        let shared = colour.keys().filter(|number| depth.contains_key(number)).count();
        if shared * 2 > colour.len().min(depth.len())
            && let Some(listing) = numbered::pair(&colour, &depth, warnings)
        {
            return Ok(listing);
        }
    }
    let is_in_seconds = |files: &ImageFiles<'_>| files.0.iter().all(|file| is_seconds(file.stem));
    if timed.is_some()
        && (colour_count != depth_count || is_in_seconds(colour) && is_in_seconds(depth))
    {
        return Err(format!(
            "{colour_count} of {colour_count} colour images have no depth image whose name is \
             within {MAX_DIFF_S} s; name both by one clock"
        ));
    }
    if colour_count != depth_count {
        return Err(format!(
            "colour has {colour_count} images and depth has {depth_count}, and their names do not \
             tell which belong together; give each pair one number, or open the camera's own \
             recording"
        ));
    }
    let pairs = colour.0.iter().zip(&depth.0);
    if pairs.clone().any(|(colour, depth)| digit_runs(colour.stem).ne(digit_runs(depth.stem))) {
        warnings.push("colour and depth are named differently, and are paired in order".into());
    }
    let frames = pairs.zip(0..).map(|((colour, depth), number)| FrameFiles {
        stamp: timed
            .as_ref()
            .map_or(numbered::stamp(number), |(times, _)| times[number as usize].0),
        colour: colour.path.into(),
        depth: depth.path.into(),
        depth_delay_s: 0.0,
    });
    Ok(Vec::from_iter(frames).into())
}

/// The names of the colour and the depth folder.
fn folder_names(folder: &Folder) -> Option<[&'static str; 2]> {
    let exists = |name: &&str| folder.find(name).is_some_and(Path::is_dir);
    Some([COLOUR_NAMES.into_iter().find(exists)?, DEPTH_NAMES.into_iter().find(exists)?])
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Colour,
    Depth,
}

impl Kind {
    /// What a numbered image is by its name, as in `rgb_12` or `0012-depth`.
    fn by_name(stem: &str) -> Option<Self> {
        let has =
            |wanted: &[&str]| stem.split(|c: char| !c.is_alphabetic()).any(|w| wanted.contains(&w));
        if digit_runs(stem).next().is_none() || has(&PICTURE_WORDS) {
            None
        } else if has(&DEPTH_NAMES) {
            Some(Self::Depth)
        } else {
            has(&COLOUR_NAMES).then_some(Self::Colour)
        }
    }
}

fn is_seconds(stem: &str) -> bool {
    stem.contains('.') && Stamp::parse_seconds(stem).is_some()
}

struct ImageFile<'a> {
    /// The name in lower case, without its suffix.
    stem: &'a str,
    path: &'a Path,
}

/// Images, sorted by the numbers in their names.
struct ImageFiles<'a>(Vec<ImageFile<'a>>);

impl<'a> ImageFiles<'a> {
    /// With a `kind`, only the images that are named as that are listed.
    fn list(folder: &'a Folder, suffixes: &[&str], kind: Option<Kind>) -> Self {
        let named = suffixes.iter().flat_map(|suffix| {
            folder.entries().filter_map(move |(name, path)| {
                Some(ImageFile { stem: name.strip_suffix(suffix)?, path })
            })
        });
        let mut images: Vec<_> = named.filter(|image| !image.stem.starts_with('.')).collect();
        images.retain(|image| kind.is_none() || Kind::by_name(image.stem) == kind);
        // Comparing lengths, then digits, orders numbers of any size.
        images.sort_by_cached_key(|image| {
            let numbers = digit_runs(image.stem).map(|run| run.trim_start_matches('0'));
            (numbers.map(|digits| (digits.len(), digits)).collect::<Vec<_>>(), image.stem)
        });
        images.dedup_by_key(|image| image.stem);
        Self(images)
    }

    /// The images in order of time, if each name holds a distinct time and no other number.
    fn by_time(&self) -> Option<Vec<(Stamp, &'a Path)>> {
        let stems: Vec<_> = self.0.iter().map(|image| image.stem).collect();
        // A date that never changes is the recording's, and is followed by the frame's number.
        let is_timed = |stamps: &Vec<Stamp>| {
            stamps.windows(2).all(|two| two[1].seconds_since(two[0]).abs() > MIN_PERIOD_S)
        };
        let stamps = named_times(&stems).filter(is_timed).or_else(|| self.plain_times())?;
        let timed = BTreeMap::from_iter(stamps.into_iter().zip(self.0.iter().map(|own| own.path)));
        (timed.len() == self.0.len()).then(|| timed.into_iter().collect())
    }

    /// A time that is one number has a decimal point, or is too large for a frame's number.
    fn plain_times(&self) -> Option<Vec<Stamp>> {
        let number = |image: &ImageFile<'a>| match is_seconds(image.stem) {
            true => image.stem,
            false => image.stem.trim_matches(|c: char| !c.is_ascii_digit()),
        };
        let last = number(self.0.last()?);
        if !last.contains('.') && last.parse::<f64>().ok()? <= f64::from(MAX_FRAME_NUMBER) {
            return None;
        }
        let unit = TimeUnit::of(None, self.0.iter().map(number));
        self.0.iter().map(|image| unit.parse(number(image))).collect()
    }

    /// The images by frame number, which is the first number in the names that always rises.
    fn by_number(&self) -> Option<BTreeMap<u32, &'a Path>> {
        (0..digit_runs(self.0[0].stem).count()).find_map(|place| {
            let numbered = self.0.iter().map(|image| {
                let number: u32 = digit_runs(image.stem).nth(place)?.parse().ok()?;
                (number <= MAX_FRAME_NUMBER).then_some((number, image.path))
            });
            let numbered: Vec<_> = numbered.collect::<Option<_>>()?;
            numbered.is_sorted_by(|a, b| a.0 < b.0).then(|| numbered.into_iter().collect())
        })
    }
}
