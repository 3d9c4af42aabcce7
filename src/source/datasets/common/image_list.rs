//! Reads lists of stamped images, such as TUM's `rgb.txt` and EuRoC's `data.csv`.

use super::folder::PathResolver;
use super::layout::{FrameFiles, Listing};
use crate::eval::{MAX_DIFF_S, TimeUnit, in_time_order};
use crate::geometry::Stamp;
use crate::image::read_stored_depth;
use crate::util::columns::Columns;
use crate::util::text::{Row, TextError, TextFile, separates};
use std::path::{Path, PathBuf};

/// No camera that gives depth is faster than this.
const MAX_RATE_HZ: f64 = 1000.0;
/// Rows that are out of order all through are refused above this rate, as durations and not times.
const MAX_SHUFFLED_RATE_HZ: f64 = 120.0;
/// Steps as long as this are likelier the milliseconds between frames.
const MIN_ODD_STEP_S: f64 = 8.0;

/// A row's stamps and paths, as text.
type RowFields<'a> = Vec<(&'a str, &'a str)>;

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

pub struct ListReader<'a> {
    resolver: PathResolver<'a>,
    warnings: &'a mut Vec<String>,
    /// Of each row that was left out, which of its images are there.
    incomplete: Vec<Vec<bool>>,
}

impl<'a> ListReader<'a> {
    /// The listed paths are relative to `root`.
    pub fn new(root: &'a Path, warnings: &'a mut Vec<String>) -> Self {
        Self { resolver: PathResolver::new(root), warnings, incomplete: Vec::new() }
    }

    /// Reads a list with one image in each row.
    pub fn stream(&mut self, path: &Path) -> Result<Vec<(Stamp, PathBuf)>, TextError> {
        let file = TextFile::read_table(path)?;
        let rows = self.complete_rows(&file, 1)?.into_iter().map(|(row, mut images)| {
            let image = images.remove(0);
            (row, image.stamp, image.path)
        });
        self.sorted_by_time(&file, rows.collect())
    }

    /// Reads a list whose rows each pair a colour and a depth image, in either order.
    pub fn associations(&mut self, path: &Path) -> Result<Listing, TextError> {
        let file = TextFile::read_table(path)?;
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
        let unpaired = [1 - depth_column, depth_column]
            .map(|column| self.incomplete.iter().filter(|are_there| are_there[column]).count());
        Ok(Listing { frames: frames.collect(), unpaired })
    }

    /// The rows whose `columns` images all exist. There is at least one.
    fn complete_rows<'f>(
        &mut self,
        file: &'f TextFile,
        columns: usize,
    ) -> Result<Vec<(Row<'f>, Vec<ListedImage<'f>>)>, TextError> {
        let named = Columns::of(file);
        let listed = self.fields(file, named.as_ref(), columns)?;
        let time_name = named.as_ref().and_then(|named| Some(named.name(named.time()?)));
        let units = (0..columns).map(|column| {
            TimeUnit::of(time_name, listed.iter().map(|(_, fields)| fields[column].0))
        });
        let units: Vec<_> = units.collect();
        let mut rows = Vec::new();
        let mut absent = Vec::new();
        for (row, fields) in listed {
            let mut images = Vec::new();
            for ((stamp, name), unit) in fields.into_iter().zip(&units) {
                let stamp = unit.parse_field(row, stamp)?;
                let path = self.resolver.resolve(name);
                images.push(path.map(|path| ListedImage { stamp, name, path }).ok_or(name));
            }
            let are_there = images.iter().map(Result::is_ok).collect();
            match images.into_iter().collect() {
                Ok(images) => rows.push((row, images)),
                Err(name) => {
                    absent.push((row, name));
                    self.incomplete.push(are_there);
                }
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

    /// Splits each row into `images` stamps and paths. A heading may name them among other columns.
    fn fields<'f>(
        &mut self,
        file: &'f TextFile,
        named: Option<&Columns>,
        images: usize,
    ) -> Result<Vec<(Row<'f>, RowFields<'f>)>, TextError> {
        let is_path = |words: &[&str]| words.iter().any(|w| w.contains("file") || *w == "path");
        if let Some(named) = named.filter(|_| images == 1)
            && let (Some(time), Some(path)) = (named.time(), named.find(is_path))
            && (named.count(), time) != (2, 0)
        {
            let rows = named.select(file, [time, path]);
            return rows
                .map(|row| row.map(|(row, [time, path])| (row, vec![(time, path)])))
                .collect();
        }
        let mut rows = Vec::new();
        let mut listed = file.rows().filter(|row| !row.is_heading()).peekable();
        while let Some(row) = listed.next() {
            let is_cut = !rows.is_empty() && listed.peek().is_none() && !file.text.ends_with('\n');
            match split_row(row, images) {
                // A recorder that was killed leaves half a row, without its line ending.
                Err(_) if is_cut => {
                    self.warnings.push(row.error("is cut short, and is left out").to_string());
                }
                fields => rows.push((row, fields?)),
            }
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
        let too_fast = check_rate(&rows).map_err(|cause| file.error(cause))?;
        self.warnings.extend(too_fast.map(|cause| file.error(cause).to_string()));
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
        let is_far = |two: &[(Stamp, T)]| two[1].0.seconds_since(two[0].0) >= MIN_ODD_STEP_S;
        if kept.len() > 2 && kept.windows(2).all(is_far) {
            let text = format!(
                "every image is {MIN_ODD_STEP_S} s or more after the last; if the stamps are \
                 milliseconds, begin the list with the heading `timestamp_ms filename`"
            );
            self.warnings.push(file.error(text).to_string());
        }
        self.warnings.extend(backwards.map(|warning| warning.to_string()));
        Ok(kept)
    }
}

/// Finds stamps that no camera gives, such as the time that each frame took. They are an error if
/// sorting would shuffle the images, and otherwise a warning.
fn check_rate<T>(rows: &[(Row<'_>, Stamp, T)]) -> Result<Option<String>, String> {
    const MIN_ROWS: usize = 10;
    let stamps = || rows.iter().map(|(_, stamp, _)| *stamp);
    let (Some(first), Some(last)) = (stamps().min(), stamps().max()) else { return Ok(None) };
    let span_s = last.seconds_since(first);
    let rate_hz = (rows.len() - 1) as f64 / span_s;
    let backwards = rows.windows(2).filter(|two| two[1].1 < two[0].1).count();
    let max_hz = if backwards > rows.len() / 4 { MAX_SHUFFLED_RATE_HZ } else { MAX_RATE_HZ };
    if rows.len() < MIN_ROWS || span_s == 0.0 || rate_hz <= max_hz {
        return Ok(None);
    }
    let cause = format!(
        "has {} images within {span_s:.3} s, a rate of {rate_hz:.0} Hz; a stamp must be the time \
         at which its image was taken, in seconds, and not the frame's duration",
        rows.len()
    );
    if backwards == 0 { Ok(Some(cause)) } else { Err(cause) }
}

/// Which of two images is depth, by their content or else their names.
fn depth_column(images: &[ListedImage<'_>]) -> Option<usize> {
    let only = |is_depth: fn(&ListedImage<'_>) -> bool| {
        let [first, second] = [&images[0], &images[1]].map(is_depth);
        (first != second).then_some(usize::from(second))
    };
    only(|image| read_stored_depth(&image.path).is_ok())
        .or_else(|| only(|image| image.name.to_lowercase().contains("depth")))
}

/// Splits a row that holds `stamp path`, `columns` times over.
fn split_row(row: Row<'_>, columns: usize) -> Result<RowFields<'_>, TextError> {
    let malformed = || row.error(format!("must be `{}`", vec!["seconds path"; columns].join(" ")));
    let mut rest = row.text;
    let mut images = Vec::new();
    for _ in 0..columns {
        let (stamp, after) = rest.split_once(separates).ok_or_else(malformed)?;
        let after = after.trim_start_matches(separates);
        let (name, after) = after.split_at(path_length(after));
        images.push((stamp, name));
        rest = after.trim_start_matches(separates);
    }
    if rest.is_empty() || rest.starts_with('#') { Ok(images) } else { Err(malformed()) }
}

/// The length of the path that begins `text`. A path may hold spaces and commas, so it runs to the
/// first field that has an image's extension.
fn path_length(text: &str) -> usize {
    let lower_case = text.to_ascii_lowercase();
    let is_image = |&end: &usize| {
        [".png", ".jpg", ".jpeg", ".pgm", ".npy"]
            .iter()
            .any(|extension| lower_case[..end].ends_with(extension))
    };
    let field_ends = || text.match_indices(separates).map(|(at, _)| at).chain([text.len()]);
    field_ends().find(is_image).or_else(|| field_ends().next()).unwrap_or(text.len())
}
