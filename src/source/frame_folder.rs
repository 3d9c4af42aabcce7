//! 7-Scenes and 3DMatch: `frame-N.color.png`, `frame-N.depth.png` and `frame-N.pose.txt`.

use super::SourceError;
use super::folder::Folder;
use super::layout::{FrameFiles, Layout};
use super::matrix::{read_lens, read_pose};
use crate::eval::Trajectory;
use crate::geometry::{Intrinsics, Stamp};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

const LENS_FILE: &str = "camera-intrinsics.txt";
const FRAMES_PER_SECOND: i64 = 30;

/// The endings of each kind of file, the preferred one first.
const COLOUR: &[&str] = &["color.png", "color.jpg", "color.jpeg"];
const DEPTH: &[&str] = &["depth.png"];
const POSE: &[&str] = &["pose.txt"];

pub(super) struct FrameFolder;

impl Layout for FrameFolder {
    fn title(&self) -> &'static str {
        "7-Scenes/3DMatch frame folder"
    }

    fn depth_units_per_metre(&self) -> f64 {
        1000.0
    }

    fn recognises(&self, folder: &Folder) -> bool {
        [COLOUR, DEPTH, POSE].iter().any(|kind| numbered(folder, kind).next().is_some())
    }

    fn frames(
        &self,
        folder: &Folder,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<FrameFiles>, SourceError> {
        let [colour, depth] = [COLOUR, DEPTH].map(|kind| by_number(folder, kind, warnings));
        for (files, kind) in [(&colour, COLOUR), (&depth, DEPTH)] {
            if files.is_empty() {
                let cause = format!("no file is named frame-N.{}", kind.join(" or "));
                return Err(SourceError::NoFrames { path: folder.path.clone(), cause });
            }
        }
        // A frame that lacks one image keeps its place, and fails under the name it should have.
        let path = |files: &BTreeMap<u32, &Path>, number: u32, kind: &[&str]| {
            let expected = || folder.path.join(format!("frame-{number:06}.{}", kind[0]));
            files.get(&number).map_or_else(expected, |path| path.to_path_buf())
        };
        let numbers: BTreeSet<u32> = colour.keys().chain(depth.keys()).copied().collect();
        let frames = numbers.into_iter().map(|number| FrameFiles {
            stamp: stamp(number),
            colour: path(&colour, number, COLOUR),
            depth: path(&depth, number, DEPTH),
        });
        Ok(frames.collect())
    }

    fn lens(&self, folder: &Folder) -> Result<Option<(Intrinsics, PathBuf)>, SourceError> {
        let find = |folder: &Folder| folder.find(LENS_FILE).map(Path::to_owned);
        let above = || folder.aliases().find_map(|path| find(&Folder::open(path.parent()?).ok()?));
        find(folder).or_else(above).map(|path| Ok((read_lens(&path)?, path))).transpose()
    }

    fn reference(&self, folder: &Folder) -> Result<Option<Trajectory>, SourceError> {
        let mut poses = Vec::new();
        for (number, path) in numbered(folder, POSE) {
            poses.extend(read_pose(path)?.map(|pose| (stamp(number), pose)));
        }
        Ok(Some(poses.into_iter().collect()))
    }
}

/// The files of one kind with their numbers, padded or not.
fn numbered<'a>(folder: &'a Folder, kind: &[&str]) -> impl Iterator<Item = (u32, &'a Path)> {
    kind.iter().flat_map(|wanted| {
        folder.entries().filter_map(move |(name, path)| {
            let (number, ending) = name.strip_prefix("frame-")?.split_once('.')?;
            Some((number.parse().ok().filter(|_| ending == *wanted)?, path))
        })
    })
}

fn by_number<'a>(
    folder: &'a Folder,
    kind: &[&str],
    warnings: &mut Vec<String>,
) -> BTreeMap<u32, &'a Path> {
    let (mut files, mut twins) = (BTreeMap::new(), Vec::new());
    for (number, path) in numbered(folder, kind) {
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
    files
}

/// Rounded to microseconds, so that six decimals write it exactly.
fn stamp(number: u32) -> Stamp {
    let micros = (i64::from(number) * 1_000_000 + FRAMES_PER_SECOND / 2) / FRAMES_PER_SECOND;
    Stamp::from_nanos(micros * 1000)
}
