//! The folder of one run.

use super::Summary;
use super::frames_csv::Row;
use super::g2o::to_g2o;
use super::rows::RowFile;
use super::summary::Tally;
use crate::eval::Trajectory;
use crate::image::{ImageError, write_grey};
use crate::pipeline::{FrameReport, Outcome, SavedMap, Settings};
use crate::source::SourceInfo;
use crate::util::atomic::{PARTIAL_SUFFIX, write_atomically};
use crate::vision::Backend;
use std::path::{Path, PathBuf};
use std::{fs, io};

const LIVE: &str = "trajectory_live.txt";
const FRAMES: &str = "frames.csv";
const CONFIG: &str = "config.toml";
const REPORT: &str = "report.json";
const MASKS: &str = "masks";

/// Why results cannot be written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OutputError {
    /// The folder holds a file that a run would replace.
    #[error("{} is already there: choose another folder, or pass `replace` to replace that run", .0.display())]
    Taken(PathBuf),
    /// Another run is writing to this folder.
    #[error("another run is still writing to {}: choose another folder", .0.display())]
    Busy(PathBuf),
    /// The system refused.
    #[error("cannot write {}: {cause}; check that the folder exists, is writable and has room", .path.display())]
    Write {
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A mask could not be saved.
    #[error(transparent)]
    Image(#[from] ImageError),
}

pub(super) fn writing<E: Into<io::Error>>(path: &Path) -> impl FnOnce(E) -> OutputError {
    move |cause| OutputError::Write { path: path.into(), cause: cause.into() }
}

/// Writes text. A file that is there is replaced, but only by a whole one.
#[doc(hidden)]
pub fn write_text(path: impl AsRef<Path>, text: &str) -> Result<(), OutputError> {
    write_atomically(path.as_ref(), |file| file.write_all(text.as_bytes()))
        .map_err(writing(path.as_ref()))
}

/// Whether a run writes a file of this name.
fn is_ours(name: &str) -> bool {
    let of_segment = |stem: &str, extension: &str| {
        let middle = name.strip_prefix(stem).and_then(|rest| rest.strip_suffix(extension));
        middle.is_some_and(|middle| {
            middle.is_empty()
                || middle.strip_prefix("_segment_").is_some_and(|n| n.parse::<u32>().is_ok())
        })
    };
    let is_mask =
        name.strip_suffix(".png").is_some_and(|n| n.len() >= 6 && n.parse::<u32>().is_ok());
    [LIVE, FRAMES, CONFIG, REPORT].contains(&name)
        || name.strip_suffix(PARTIAL_SUFFIX).unwrap_or(name) == SavedMap::FILE_NAME
        || of_segment("trajectory", ".txt")
        || of_segment("graph", ".g2o")
        || is_mask
}

pub(super) fn mask_path(run: &Path, position: usize) -> PathBuf {
    run.join(MASKS).join(format!("{position:06}.png"))
}

/// The files of a run that are in `path`.
fn earlier_files(path: &Path) -> impl Iterator<Item = PathBuf> {
    [(path.to_owned(), false), (path.join(MASKS), true)].into_iter().flat_map(|(folder, masks)| {
        let files = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let ours = move |name: &str| is_ours(name) && name.ends_with(".png") == masks;
        files.filter(move |file| file.file_name().and_then(|name| name.to_str()).is_some_and(ours))
    })
}

/// Writes the files of a run.
pub struct RunFolder {
    path: PathBuf,
    live: RowFile,
    live_segment: Option<usize>,
    frames: RowFile,
    tally: Tally,
}

impl RunFolder {
    /// Whether a run writes a file of this name.
    #[doc(hidden)]
    pub fn writes(file: &Path) -> bool {
        file.file_name().and_then(|name| name.to_str()).is_some_and(is_ours)
    }

    /// Refuses a folder that [`Self::create`] would find taken, and changes nothing.
    pub fn check(path: &Path, replace: bool) -> Result<(), OutputError> {
        if RowFile::is_in_use(&path.join(LIVE)) {
            return Err(OutputError::Busy(path.into()));
        }
        earlier_files(path)
            .next()
            .filter(|_| !replace)
            .map_or(Ok(()), |old| Err(OutputError::Taken(old)))
    }

    /// Makes the folder and writes `config.toml`. An earlier run in it is an error, unless
    /// `replace` is set; other files are left alone.
    pub fn create(
        path: impl Into<PathBuf>,
        replace: bool,
        settings: &Settings,
        source: &SourceInfo,
        backend: &Backend,
    ) -> Result<Self, OutputError> {
        let path: PathBuf = path.into();
        fs::create_dir_all(&path).map_err(writing(&path))?;
        Self::check(&path, replace)?;
        for old in earlier_files(&path) {
            fs::remove_file(&old).map_err(writing(&old))?;
        }
        let mut ran = settings.clone();
        ran.calibration = Some(source.calibration);
        let header = format!(
            "# A run of bundleflow {} with `--backend {}`. Repeat it with `--config`.\n\n",
            env!("CARGO_PKG_VERSION"),
            backend.name()
        );
        write_text(path.join(CONFIG), &(header + &ran.to_run_toml()))?;
        let (mut live, frames) =
            (RowFile::create(path.join(LIVE))?, RowFile::create(path.join(FRAMES))?);
        live.append(format!("{}\n", Trajectory::TUM_HEADER).as_bytes())?;
        Ok(Self {
            path,
            live,
            live_segment: None,
            frames,
            tally: Tally::start(backend, source.size),
        })
    }

    /// Where the files go.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Appends a frame's rows at once, so that even a killed run leaves them.
    pub fn append(&mut self, report: &FrameReport) -> Result<(), OutputError> {
        self.tally.add(report);
        if let Some(estimate) = report.tracking.estimate() {
            let mut rows = Trajectory::tum_line(report.stamp, &estimate.world_from_camera) + "\n";
            if self
                .live_segment
                .replace(estimate.segment)
                .is_some_and(|before| before != estimate.segment)
            {
                rows = format!(
                    "# segment {}: the frame of reference changes here\n{rows}",
                    estimate.segment
                );
            }
            self.live.append(rows.as_bytes())?;
        }
        let mut table =
            csv::WriterBuilder::new().has_headers(self.frames.is_empty()).from_writer(Vec::new());
        table.serialize(Row::from(report)).expect("a row is plain data");
        self.frames.append(&table.into_inner().expect("memory takes any row"))?;
        if let Some(mask) = &report.mask {
            let folder = self.path.join(MASKS);
            fs::create_dir_all(&folder).map_err(writing(&folder))?;
            write_grey(mask_path(&self.path, report.position), mask)?;
        }
        Ok(())
    }

    /// Writes the final poses and the report. The `reference` serves only to score them.
    pub fn finish(
        self,
        outcome: &Outcome,
        reference: Option<&Trajectory>,
    ) -> Result<Summary, OutputError> {
        let write = |name: String, text: String| write_text(self.path.join(name), &text);
        let nothing = [Default::default()];
        let segments = if outcome.segments.is_empty() { &nothing[..] } else { &outcome.segments };
        for (index, segment) in segments.iter().enumerate() {
            let suffix =
                if index == 0 { String::new() } else { format!("_segment_{}", segment.id) };
            write(format!("trajectory{suffix}.txt"), segment.trajectory.to_tum())?;
            write(format!("graph{suffix}.g2o"), to_g2o(segment))?;
        }
        let summary = self.tally.finish(outcome, reference);
        write(
            REPORT.into(),
            serde_json::to_string_pretty(&summary).expect("a summary is plain data") + "\n",
        )?;
        Ok(summary)
    }
}
