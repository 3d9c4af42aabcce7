//! Files that carry a frame's number in their name, and no time.

use super::SourceError;
use super::folder::Folder;
use super::layout::{FrameFiles, Listing};
use super::matrix::read_pose;
use crate::eval::Trajectory;
use crate::geometry::Stamp;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

const FRAMES_PER_SECOND: i64 = 30;

pub(super) const COLOUR_ENDINGS: &[&str] = &[".png", ".jpg", ".jpeg"];
pub(super) const DEPTH_ENDINGS: &[&str] = &[".png", ".pgm"];

/// The files of a folder that are named `prefix`, a number, and one of `endings`.
#[derive(Clone, Copy)]
pub(super) struct Series<'a> {
    pub folder: &'a Folder,
    pub prefix: &'a str,
    /// The preferred one first.
    pub endings: &'a [&'a str],
}

impl<'a> Series<'a> {
    /// Each with its number, padded or not.
    pub fn files(self) -> impl Iterator<Item = (u32, &'a Path)> {
        self.endings.iter().flat_map(move |ending| {
            self.folder.entries().filter_map(move |(name, path)| {
                Some((name.strip_prefix(self.prefix)?.strip_suffix(ending)?.parse().ok()?, path))
            })
        })
    }

    /// The poses in these files, one in each.
    pub fn poses(self) -> Result<Trajectory, SourceError> {
        let mut poses = Vec::new();
        for (number, path) in self.files() {
            poses.extend(read_pose(path)?.map(|pose| (stamp(number), pose)));
        }
        Ok(poses.into_iter().collect())
    }

    fn by_number(self, warnings: &mut Vec<String>) -> Result<BTreeMap<u32, &'a Path>, SourceError> {
        let (mut files, mut twins) = (BTreeMap::new(), Vec::new());
        for (number, path) in self.files() {
            let used = *files.entry(number).or_insert(path);
            twins.extend((used != path).then_some((path, used)));
        }
        if let Some((ignored, used)) = twins.first() {
            warnings.push(format!(
                "{} file(s) repeat a frame's number and are ignored, such as {} in favour of {}",
                twins.len(),
                ignored.display(),
                used.display()
            ));
        }
        if files.is_empty() {
            let cause = format!("no file is named {}N{}", self.prefix, self.endings.join(" or "));
            return Err(SourceError::NoFrames { path: self.folder.path.clone(), cause });
        }
        Ok(files)
    }
}

/// A frame for each number in either series.
pub(super) fn frames(
    colour: Series<'_>,
    depth: Series<'_>,
    warnings: &mut Vec<String>,
) -> Result<Listing, SourceError> {
    Ok(pair(&colour.by_number(warnings)?, &depth.by_number(warnings)?).into())
}

/// A frame that lacks one image keeps its place, and fails under the name it should have.
pub(super) fn pair(colour: &BTreeMap<u32, &Path>, depth: &BTreeMap<u32, &Path>) -> Vec<FrameFiles> {
    let path = |files: &BTreeMap<u32, &Path>, number: u32| match files.get(&number) {
        Some(path) => path.to_path_buf(),
        None => {
            files.iter().next().map(|(&n, path)| renumbered(path, n, number)).unwrap_or_default()
        }
    };
    let numbers: BTreeSet<u32> = colour.keys().chain(depth.keys()).copied().collect();
    let frames = numbers.into_iter().map(|number| FrameFiles {
        depth_delay_s: 0.0,
        stamp: stamp(number),
        colour: path(colour, number),
        depth: path(depth, number),
    });
    frames.collect()
}

/// The name of file `to`, in the style of that of file `from`.
fn renumbered(path: &Path, from: u32, to: u32) -> PathBuf {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let digits = digit_runs(&name).filter(|run| run.parse() == Ok(from)).last().unwrap_or_default();
    let (before, after) = name.rsplit_once(digits).unwrap_or_default();
    path.with_file_name(format!("{before}{to:0width$}{after}", width = digits.len()))
}

pub(super) fn digit_runs(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_digit()).filter(|run| !run.is_empty())
}

/// Rounded to microseconds, so that six decimals write it exactly.
pub(super) fn stamp(number: u32) -> Stamp {
    let micros = (i64::from(number) * 1_000_000 + FRAMES_PER_SECOND / 2) / FRAMES_PER_SECOND;
    Stamp::from_nanos(micros * 1000)
}

/// The inverse of [`stamp`].
pub(super) fn number(stamp: Stamp) -> usize {
    ((stamp.nanos / 1000 * FRAMES_PER_SECOND + 500_000) / 1_000_000) as usize
}
