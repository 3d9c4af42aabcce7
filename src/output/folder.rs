//! The folder of one run.

use super::error::{OutputError, writing};
use super::file_names::{
    CONFIG, FRAMES, LIVE, MASKS, REPORT, earlier_files, is_run_file, mask_path,
};
use super::frames_csv::CsvRow;
use super::g2o::to_g2o;
use super::rows::RowFile;
use super::summary::{Summary, SummaryBuilder};
use super::text_file::write_text;
use crate::eval::Trajectory;
use crate::image::write_grey;
use crate::pipeline::{FrameReport, Outcome, Settings};
use crate::source::SourceInfo;
use crate::vision::Backend;
use std::fs;
use std::path::{Path, PathBuf};

/// Writes the files of a run.
pub struct RunFolder {
    path: PathBuf,
    live: RowFile,
    /// The segment of the last pose in `live`.
    live_segment: Option<usize>,
    frames: RowFile,
    summary: SummaryBuilder,
}

impl RunFolder {
    /// Whether a run writes a file of this name.
    #[doc(hidden)]
    pub fn writes(file: &Path) -> bool {
        file.file_name().and_then(|name| name.to_str()).is_some_and(is_run_file)
    }

    /// Refuses a folder that [`Self::create`] would find taken, and changes nothing.
    pub fn check(path: &Path, replace: bool) -> Result<(), OutputError> {
        if RowFile::is_in_use(&path.join(LIVE)) {
            return Err(OutputError::Busy(path.into()));
        }
        match earlier_files(path).next() {
            Some(old) if !replace => Err(OutputError::Taken(old)),
            _ => Ok(()),
        }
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
        let mut live = RowFile::create(path.join(LIVE))?;
        let frames = RowFile::create(path.join(FRAMES))?;
        live.append(format!("{}\n", Trajectory::TUM_HEADER).as_bytes())?;
        Ok(Self {
            path,
            live,
            live_segment: None,
            frames,
            summary: SummaryBuilder::start(backend, source.size),
        })
    }

    /// Where the files go.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Appends a frame's rows at once, so that even a killed run leaves them.
    pub fn append(&mut self, report: &FrameReport) -> Result<(), OutputError> {
        self.summary.add(report);
        if let Some(estimate) = report.tracking.estimate() {
            let mut rows = Trajectory::tum_line(report.stamp, &estimate.world_from_camera) + "\n";
            let previous = self.live_segment.replace(estimate.segment);
            if previous.is_some_and(|previous| previous != estimate.segment) {
                rows = format!(
                    "# segment {}: the frame of reference changes here\n{rows}",
                    estimate.segment
                );
            }
            self.live.append(rows.as_bytes())?;
        }
        let mut table =
            csv::WriterBuilder::new().has_headers(self.frames.is_empty()).from_writer(Vec::new());
        table.serialize(CsvRow::from(report)).expect("a row is plain data");
        self.frames.append(&table.into_inner().expect("memory takes any row"))?;
        if let Some(mask) = &report.mask {
            let folder = self.path.join(MASKS);
            fs::create_dir_all(&folder).map_err(writing(&folder))?;
            write_grey(mask_path(&self.path, report.position), mask)?;
        }
        Ok(())
    }

    /// Writes the final poses and the report. The `reference` is used only to score them.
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
        let summary = self.summary.finish(outcome, reference);
        write(
            REPORT.into(),
            serde_json::to_string_pretty(&summary).expect("a summary is plain data") + "\n",
        )?;
        Ok(summary)
    }
}
