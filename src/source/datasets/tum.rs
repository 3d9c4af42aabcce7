//! TUM RGB-D and Bonn: `rgb.txt` and `depth.txt`, or a file of associations, and `groundtruth.txt`.

use super::common::folder::{Folder, PathResolver};
use super::common::layout::{FrameFiles, Layout, Listing};
use crate::eval::{MAX_DIFF_S, Trajectory, in_time_order, parse_stamp};
use crate::geometry::Stamp;
use crate::image::read_depth;
use crate::source::SourceError;
use crate::util::text::{Row, TextError, TextFile, separates};
use std::path::{Path, PathBuf};

pub(super) struct Tum;

impl Layout for Tum {
    fn title(&self) -> &'static str {
        "TUM RGB-D folder"
    }

    fn recognises(&self, folder: &Folder) -> bool {
        folder.find("rgb.txt").or(folder.find("depth.txt")).or(associations_path(folder)).is_some()
    }

    fn frames(&self, folder: &Folder, warnings: &mut Vec<String>) -> Result<Listing, SourceError> {
        let mut reader = ListReader { resolver: PathResolver::new(&folder.path), warnings };
        let no_frames = |cause| Err(SourceError::NoFrames { path: folder.path.clone(), cause });
        let (colour, depth) = match (folder.find("rgb.txt"), folder.find("depth.txt")) {
            (Some(colour), Some(depth)) => (reader.stream(colour)?, reader.stream(depth)?),
            (colour, _) => {
                let absent = if colour.is_some() { "depth.txt" } else { "rgb.txt" };
                return match associations_path(folder) {
                    Some(path) => Ok(reader.associations(path)?.into()),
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

    fn reference(&self, folder: &Folder) -> Result<Option<Trajectory>, SourceError> {
        Ok(folder.find("groundtruth.txt").map(Trajectory::read).transpose()?)
    }
}

/// No name is standard: `associations.txt`, `associate.txt` and `rgbd_assoc.txt` are all in use.
fn associations_path(folder: &Folder) -> Option<&Path> {
    let any = || folder.find_by(|name| name.contains("assoc") && name.ends_with(".txt"));
    folder.find("associations.txt").or_else(any)
}

/// An image that a row names and that exists.
struct ListedImage<'a> {
    stamp: Stamp,
    name: &'a str,
    path: PathBuf,
}

#[derive(PartialEq)]
struct Association {
    colour: PathBuf,
    depth: PathBuf,
    depth_stamp: Stamp,
}

struct ListReader<'a> {
    resolver: PathResolver<'a>,
    warnings: &'a mut Vec<String>,
}

impl ListReader<'_> {
    /// Reads `rgb.txt` or `depth.txt`.
    fn stream(&mut self, path: &Path) -> Result<Vec<(Stamp, PathBuf)>, TextError> {
        let file = TextFile::read(path)?;
        let rows = self.complete_rows(&file, 1)?.into_iter().map(|(row, mut images)| {
            let image = images.remove(0);
            (row, image.stamp, image.path)
        });
        self.sorted_by_time(&file, rows.collect())
    }

    /// Reads a list whose rows each pair a colour and a depth image, in either order.
    fn associations(&mut self, path: &Path) -> Result<Vec<FrameFiles>, TextError> {
        let file = TextFile::read(path)?;
        let rows = self.complete_rows(&file, 2)?;
        // If no row tells which column is depth, no frame will decode, and the first will say why.
        let depth_column = rows.iter().find_map(|(_, images)| depth_column(images)).unwrap_or(1);
        let rows = rows.into_iter().map(|(row, mut images)| {
            let depth = images.remove(depth_column);
            let colour = images.remove(0);
            let pair =
                Association { colour: colour.path, depth: depth.path, depth_stamp: depth.stamp };
            (row, colour.stamp, pair)
        });
        let pairs = self.sorted_by_time(&file, rows.collect())?;
        // The depth column may be on another clock, or may only number its images.
        let shares_clock = pairs.is_sorted_by(|(_, a), (_, b)| a.depth_stamp < b.depth_stamp)
            && (pairs.iter())
                .all(|(stamp, pair)| pair.depth_stamp.seconds_since(*stamp).abs() <= MAX_DIFF_S);
        let frames =
            pairs.into_iter().map(|(stamp, Association { colour, depth, depth_stamp })| {
                let depth_delay_s =
                    if shares_clock { depth_stamp.seconds_since(stamp) } else { 0.0 };
                FrameFiles { stamp, colour, depth, depth_delay_s }
            });
        Ok(frames.collect())
    }

    /// The rows whose `columns` images all exist. There is at least one.
    fn complete_rows<'f>(
        &mut self,
        file: &'f TextFile,
        columns: usize,
    ) -> Result<Vec<(Row<'f>, Vec<ListedImage<'f>>)>, TextError> {
        let mut rows = Vec::new();
        let mut absent = Vec::new();
        let mut listed = file.rows().filter(|row| !row.is_heading()).peekable();
        while let Some(row) = listed.next() {
            let images = match parse_row(row, columns) {
                // A recorder that was killed leaves half a row, without its line ending.
                Err(_)
                    if !rows.is_empty()
                        && listed.peek().is_none()
                        && !file.text.ends_with('\n') =>
                {
                    self.warnings.push(row.error("is cut short, and is left out").to_string());
                    break;
                }
                parsed => parsed?,
            };
            let images = images.into_iter().map(|(stamp, name)| {
                Ok(ListedImage { stamp, name, path: self.resolver.resolve(name).ok_or(name)? })
            });
            match images.collect::<Result<_, &str>>() {
                Ok(images) => rows.push((row, images)),
                Err(name) => absent.push((row, name)),
            }
        }
        match (absent.first(), rows.is_empty()) {
            (None, true) => return Err(file.error("lists no images")),
            (Some((row, name)), true) => {
                return Err(row.error(format!(
                    "`{name}` does not exist, and no other row is complete; paths are relative \
                     to the list's folder, and stamps have decimal points"
                )));
            }
            (Some((row, name)), false) => {
                let count = absent.len();
                let text = format!("`{name}` is absent; {count} such row(s) are left out");
                self.warnings.push(row.error(text).to_string());
            }
            (None, false) => {}
        }
        Ok(rows)
    }

    /// Sorts the rows, and keeps the last of any that share a stamp.
    fn sorted_by_time<T: PartialEq>(
        &mut self,
        file: &TextFile,
        rows: Vec<(Row<'_>, Stamp, T)>,
    ) -> Result<Vec<(Stamp, T)>, TextError> {
        let listed = rows.len();
        let backwards = rows.windows(2).find(|two| two[1].1 < two[0].1).map(|two| {
            two[1].0.error(
                "time goes backwards here; the rows are sorted, so cut the list if its clock was \
                 reset",
            )
        });
        let kept = in_time_order(rows)?;
        if kept.len() < listed {
            let text = format!("{} row(s) repeat a stamp; the last is used", listed - kept.len());
            self.warnings.push(file.error(text).to_string());
        }
        self.warnings.extend(backwards.map(|warning| warning.to_string()));
        Ok(kept)
    }
}

/// Which of two images is depth, by their content or else their names.
fn depth_column(images: &[ListedImage<'_>]) -> Option<usize> {
    let only = |is_depth: fn(&ListedImage<'_>) -> bool| {
        let [first, second] = [&images[0], &images[1]].map(is_depth);
        (first != second).then_some(usize::from(second))
    };
    only(|image| read_depth(&image.path).is_ok())
        .or_else(|| only(|image| image.name.to_lowercase().contains("depth")))
}

/// Parses a row that holds `stamp path`, `columns` times over.
fn parse_row(row: Row<'_>, columns: usize) -> Result<Vec<(Stamp, &str)>, TextError> {
    let malformed = || row.error(format!("must be `{}`", vec!["seconds path"; columns].join(" ")));
    let mut rest = row.text;
    let mut images = Vec::new();
    for _ in 0..columns {
        let (stamp, after) = rest.split_once(separates).ok_or_else(malformed)?;
        let after = after.trim_start_matches(separates);
        let (name, after) = after.split_at(path_length(after));
        images.push((parse_stamp(row, stamp)?, name));
        rest = after.trim_start_matches(separates);
    }
    if rest.is_empty() || rest.starts_with('#') { Ok(images) } else { Err(malformed()) }
}

/// The length of the path that begins `text`. A path may hold spaces and commas, so it runs to the
/// first field that has an image's extension.
fn path_length(text: &str) -> usize {
    let lower_case = text.to_ascii_lowercase();
    let is_image = |&end: &usize| {
        [".png", ".jpg", ".jpeg", ".pgm"]
            .iter()
            .any(|extension| lower_case[..end].ends_with(extension))
    };
    let field_ends = || text.match_indices(separates).map(|(at, _)| at).chain([text.len()]);
    field_ends().find(is_image).or_else(|| field_ends().next()).unwrap_or(text.len())
}
