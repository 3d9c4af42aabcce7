//! The folder of one run.

use super::earlier_run::{EarlierFile, EarlierRun};
use super::error::{OutputError, writing};
use super::file_names::{
    CONFIG, FOUND_CALIBRATION, FRAMES, LIVE, LIVE_MESH, MASKS, OBJECTS, ODOMETRY, REPORT, VIEWS,
    earlier_files, is_run_file, mask_path,
};
use super::frames_csv::{CsvRow, OBJECTS_HEADER, object_rows};
use super::g2o::to_g2o;
use super::ply::write_ply;
use super::rows::RowFile;
use super::summary::{Summary, SummaryBuilder};
use super::text_file::write_text;
use super::views_file::ViewsFile;
use crate::eval::Trajectory;
use crate::image::write_grey;
use crate::pipeline::{Caveat, FrameReport, Outcome, Settings};
use crate::source::{CalibrationFile, SourceInfo};
use crate::vision::{Backend, Volume};
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

/// Writes the files of a run.
pub struct RunFolder {
    path: PathBuf,
    /// The camera's name, if the source gave one.
    camera: Option<String>,
    live: RowFile,
    /// The segment of the last pose in `live`.
    live_segment: Option<usize>,
    odometry: RowFile,
    frames: RowFile,
    objects: RowFile,
    views: ViewsFile,
    summary: SummaryBuilder,
    /// Present while an earlier run's files are still in the folder.
    earlier: Option<EarlierRun>,
    /// That run's map, which outlasts its other files.
    earlier_maps: Vec<EarlierFile>,
    /// The folder, locked against other runs. Not every system can lock one.
    _lock: Option<File>,
}

impl RunFolder {
    /// Whether a run writes a file of this name.
    #[doc(hidden)]
    pub fn writes(file: &Path) -> bool {
        file.file_name().and_then(|name| name.to_str()).is_some_and(is_run_file)
    }

    /// Refuses a folder that [`Self::create`] would find taken, and changes nothing.
    pub fn check(path: &Path, replace: bool) -> Result<(), OutputError> {
        lock(path)?;
        Self::check_files(path, replace)
    }

    fn check_files(path: &Path, replace: bool) -> Result<(), OutputError> {
        if RowFile::is_in_use(&path.join(LIVE)) {
            return Err(OutputError::Busy(path.into()));
        }
        match earlier_files(path).next() {
            Some(old) if !replace => Err(OutputError::Taken(old)),
            _ => Ok(()),
        }
    }

    /// Makes the folder and writes `config.toml`. An earlier run in it is an error, unless
    /// `replace` is set, and then stays until the new one has tracked a frame. Other files are left alone.
    pub fn create(
        path: impl Into<PathBuf>,
        replace: bool,
        settings: &Settings,
        source: &SourceInfo,
        backend: &Backend,
    ) -> Result<Self, OutputError> {
        let path: PathBuf = path.into();
        fs::create_dir_all(&path).map_err(writing(&path))?;
        let lock = lock(&path)?;
        Self::check_files(&path, replace)?;
        let earlier = EarlierRun::in_folder(&path)?;
        let files = earlier.as_ref().map_or(&*path, EarlierRun::staging);
        let mut ran = settings.clone();
        ran.calibration = Some(source.calibration);
        let header = format!(
            "# A run of bundleflow {} with `--backend {}`. Repeat it with `--config`.\n\n",
            env!("CARGO_PKG_VERSION"),
            backend.name()
        );
        write_text(files.join(CONFIG), &(header + &ran.to_run_toml()))?;
        let mut live = RowFile::create(files.join(LIVE))?;
        let frames = RowFile::create(files.join(FRAMES))?;
        let mut odometry = RowFile::create(files.join(ODOMETRY))?;
        for file in [&mut live, &mut odometry] {
            file.append(format!("{}\n", Trajectory::TUM_HEADER).as_bytes())?;
        }
        let mut objects = RowFile::create(files.join(OBJECTS))?;
        objects.append(OBJECTS_HEADER.as_bytes())?;
        Ok(Self {
            objects,
            // A frame that is kept has a pose, so no earlier run is in the way by then.
            views: ViewsFile::new(path.join(VIEWS), source.calibration),
            path,
            camera: source.camera.clone(),
            live,
            live_segment: None,
            odometry,
            frames,
            summary: SummaryBuilder::start(backend, source.size).with_warnings(&source.warnings),
            earlier,
            earlier_maps: Vec::new(),
            _lock: lock,
        })
    }

    /// Names what is tracked, such as a recording's path, for `report.json`.
    pub fn with_input(mut self, input: impl Into<String>) -> Self {
        self.summary.set_input(input.into());
        self
    }

    /// Whether an earlier run is still in the folder, since this one has tracked nothing.
    pub fn keeps_earlier_run(&self) -> bool {
        self.earlier.is_some()
    }

    fn replace_earlier_run(&mut self) -> Result<(), OutputError> {
        let Some(earlier) = self.earlier.take() else { return Ok(()) };
        self.live.note_moved_to(&self.path);
        self.odometry.note_moved_to(&self.path);
        self.frames.note_moved_to(&self.path);
        self.objects.note_moved_to(&self.path);
        self.earlier_maps = earlier.replace(&self.path)?;
        Ok(())
    }

    /// Where the files go.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Appends a frame's rows at once, so that even a killed run leaves them.
    pub fn append(&mut self, report: &FrameReport) -> Result<(), OutputError> {
        self.summary.add(report);
        if let Some(estimate) = report.tracking.estimate() {
            self.replace_earlier_run()?;
            let of_base = report.robot.as_ref().and_then(|robot| robot.world_from_base);
            let mut rows =
                Trajectory::tum_line(report.stamp, &of_base.unwrap_or(estimate.world_from_camera))
                    + "\n";
            let previous = self.live_segment.replace(estimate.segment);
            if previous.is_some_and(|previous| previous != estimate.segment) {
                rows = format!(
                    "# segment {}: the frame of reference changes here\n{rows}",
                    estimate.segment
                );
            } else if previous.is_none()
                && matches!(estimate.caveat, Some(Caveat::Origin | Caveat::OutsideMap))
            {
                rows = format!(
                    "# segment {}: not the saved map's frame of reference\n{rows}",
                    estimate.segment
                );
            }
            self.live.append(rows.as_bytes())?;
        }
        if let Some(robot) = &report.robot {
            self.odometry.append(
                (Trajectory::tum_line(report.stamp, &robot.odometry_from_base) + "\n").as_bytes(),
            )?;
        }
        let mut table =
            csv::WriterBuilder::new().has_headers(self.frames.is_empty()).from_writer(Vec::new());
        table.serialize(CsvRow::from(report)).expect("a row is plain data");
        self.frames.append(&table.into_inner().expect("memory takes any row"))?;
        self.objects.append(object_rows(report).as_bytes())?;
        report.kept.iter().try_for_each(|frame| self.views.add(frame))?;
        if let Some(mask) = &report.mask {
            let files = self.earlier.as_ref().map_or(&*self.path, EarlierRun::staging);
            let folder = files.join(MASKS);
            fs::create_dir_all(&folder).map_err(writing(&folder))?;
            write_grey(mask_path(files, report.position), mask)?;
        }
        Ok(())
    }

    /// Writes the mesh of the run's live volume, if that has any.
    pub fn write_live_mesh(&self, volume: &Volume) -> Result<(), OutputError> {
        let mesh = volume.mesh();
        if mesh.triangles.is_empty() { Ok(()) } else { write_ply(self.path.join(LIVE_MESH), &mesh) }
    }

    /// Writes the final poses and the report. The `reference` is used only to score them.
    /// If there is no pose and an earlier run, it writes nothing.
    pub fn finish(
        mut self,
        outcome: &Outcome,
        reference: Option<&Trajectory>,
    ) -> Result<Summary, OutputError> {
        if self.keeps_earlier_run()
            && outcome.segments.iter().all(|s| s.trajectory.poses().is_empty())
        {
            return Ok(self.summary.finish(outcome, reference));
        }
        self.replace_earlier_run()?;
        if outcome.failure.is_none() {
            self.earlier_maps.iter().try_for_each(EarlierFile::remove_if_unchanged)?;
        }
        let write = |name: String, text: String| write_text(self.path.join(name), &text);
        let nothing = [Default::default()];
        let segments = if outcome.segments.is_empty() { &nothing[..] } else { &outcome.segments };
        for (index, segment) in segments.iter().enumerate() {
            let suffix =
                if index == 0 { String::new() } else { format!("_segment_{}", segment.id) };
            let of_base =
                outcome.base_from_camera.map(|own| segment.trajectory.of_attached(&own.inverse()));
            write(
                format!("trajectory{suffix}.txt"),
                of_base.as_ref().unwrap_or(&segment.trajectory).to_tum(),
            )?;
            write(format!("graph{suffix}.g2o"), to_g2o(segment))?;
        }
        if let Some(found) = &outcome.calibration {
            let header =
                "# The calibration as a run refined it. It serves as a calibration.toml.\n";
            let text = CalibrationFile::text(found, self.camera.as_deref());
            write(FOUND_CALIBRATION.into(), format!("{header}{text}"))?;
        }
        let summary = self.summary.finish(outcome, reference);
        write(
            REPORT.into(),
            serde_json::to_string_pretty(&summary).expect("a summary is plain data") + "\n",
        )?;
        self.views.write(0)?;
        Ok(summary)
    }
}

/// Locks the folder for as long as the result is kept.
fn lock(folder: &Path) -> Result<Option<File>, OutputError> {
    let Some(handle) = folder.is_dir().then(|| File::open(folder).ok()).flatten() else {
        return Ok(None);
    };
    match handle.try_lock() {
        Err(TryLockError::WouldBlock) => Err(OutputError::Busy(folder.into())),
        locked => Ok(locked.ok().map(|()| handle)),
    }
}
