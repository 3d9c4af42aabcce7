//! Files that are named by frame number and have no stamps. They are taken to run at 30 Hz.

use super::folder::Folder;
use super::layout::{FrameFiles, Listing};
use super::matrix::read_pose;
use crate::eval::Trajectory;
use crate::geometry::Stamp;
use crate::source::{SourceError, unpaired};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

const FRAMES_PER_SECOND: i64 = 30;

pub const COLOUR_SUFFIXES: &[&str] = &[".png", ".jpg", ".jpeg", ".npy"];
pub const DEPTH_SUFFIXES: &[&str] = &[".png", ".pgm", ".npy"];

/// The files of a folder that are named `prefix`, a number, and one of `suffixes`.
#[derive(Clone, Copy)]
pub struct NumberedFiles<'a> {
    pub folder: &'a Folder,
    pub prefix: &'a str,
    /// If a number has several files, the earliest suffix is used.
    pub suffixes: &'a [&'a str],
}

impl<'a> NumberedFiles<'a> {
    /// Each file with its number, which may have leading zeros.
    pub fn files(self) -> impl Iterator<Item = (u32, &'a Path)> {
        self.suffixes.iter().flat_map(move |suffix| {
            self.folder.entries().filter_map(move |(name, path)| {
                Some((name.strip_prefix(self.prefix)?.strip_suffix(suffix)?.parse().ok()?, path))
            })
        })
    }

    /// Reads a 4x4 pose from each file.
    pub fn poses(self) -> Result<Trajectory, SourceError> {
        let mut poses = Vec::new();
        for (number, path) in self.files() {
            poses.extend(read_pose(path)?.map(|pose| (stamp(number), pose)));
        }
        Ok(poses.into_iter().collect())
    }

    pub fn by_number(
        self,
        warnings: &mut Vec<String>,
    ) -> Result<BTreeMap<u32, &'a Path>, SourceError> {
        let mut files = BTreeMap::new();
        let mut duplicates = Vec::new();
        for (number, path) in self.files() {
            let used = *files.entry(number).or_insert(path);
            if used != path {
                duplicates.push((path, used));
            }
        }
        if let Some((ignored, used)) = duplicates.first() {
            warnings.push(format!(
                "{} file(s) repeat a frame's number and are ignored, such as {} in favour of {}",
                duplicates.len(),
                ignored.display(),
                used.display()
            ));
        }
        if files.is_empty() {
            let cause = format!("no file is named {}N{}", self.prefix, self.suffixes.join(" or "));
            return Err(SourceError::NoFrames { path: self.folder.path.clone(), cause });
        }
        Ok(files)
    }
}

/// Lists a frame for each number that has a colour or a depth file.
pub fn frames(
    colour: NumberedFiles<'_>,
    depth: NumberedFiles<'_>,
    warnings: &mut Vec<String>,
) -> Result<Listing, SourceError> {
    let listing = pair(&colour.by_number(warnings)?, &depth.by_number(warnings)?, warnings);
    listing.ok_or_else(|| SourceError::NoFrames {
        path: colour.folder.path.clone(),
        cause: "no colour image has the number of a depth image".into(),
    })
}

/// Pairs files by number. Returns `None` if no two have the same.
///
/// If only a few lack a partner, they are taken for damage: each keeps its position, with the name
/// that the other file should have. More are those of a faster stream, and are left out.
pub fn pair(
    colour: &BTreeMap<u32, &Path>,
    depth: &BTreeMap<u32, &Path>,
    warnings: &mut Vec<String>,
) -> Option<Listing> {
    let path = |files: &BTreeMap<u32, &Path>, number: u32| match files.get(&number) {
        Some(path) => path.to_path_buf(),
        None => {
            files.iter().next().map(|(&n, path)| renumbered(path, n, number)).unwrap_or_default()
        }
    };
    let mut numbers: BTreeSet<u32> = colour.keys().chain(depth.keys()).copied().collect();
    let is_paired = |number: &u32| colour.contains_key(number) && depth.contains_key(number);
    let pairs = numbers.iter().filter(|number| is_paired(number)).count();
    let counts = [colour.len(), depth.len()];
    if numbers.len() - pairs > (numbers.len() / 10).max(2) {
        numbers.retain(is_paired);
        unpaired::warn(counts, pairs, "of their number", warnings);
    }
    let frames = numbers.into_iter().map(|number| FrameFiles {
        depth_delay_s: 0.0,
        stamp: stamp(number),
        colour: path(colour, number),
        depth: path(depth, number),
    });
    (pairs > 0)
        .then(|| Listing { frames: frames.collect(), unpaired: counts.map(|all| all - pairs) })
}

/// `path`, with the number `from` in its name replaced by `to`, padded alike.
fn renumbered(path: &Path, from: u32, to: u32) -> PathBuf {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let digits = digit_runs(&name).filter(|run| run.parse() == Ok(from)).last().unwrap_or_default();
    let (before, after) = name.rsplit_once(digits).unwrap_or_default();
    path.with_file_name(format!("{before}{to:0width$}{after}", width = digits.len()))
}

pub fn digit_runs(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_digit()).filter(|run| !run.is_empty())
}

/// The stamp of a frame number. It is rounded to microseconds, so six decimals write it exactly.
pub fn stamp(number: u32) -> Stamp {
    let micros = (i64::from(number) * 1_000_000 + FRAMES_PER_SECOND / 2) / FRAMES_PER_SECOND;
    Stamp::from_nanos(micros * 1000)
}

/// The inverse of [`stamp`].
pub fn number(stamp: Stamp) -> usize {
    ((stamp.nanos / 1000 * FRAMES_PER_SECOND + 500_000) / 1_000_000) as usize
}
