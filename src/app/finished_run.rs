//! A run's folder or a map, as `export` and `view` read it.

use super::terminal::progress_bar;
use super::usage::BadUsage;
use anyhow::{Context, bail, ensure};
use bundleflow::eval::Trajectory;
use bundleflow::geometry::{Pose, Size};
use bundleflow::nalgebra::{Quaternion, UnitQuaternion};
use bundleflow::output::{Reconstruction, Scan};
use bundleflow::pipeline::{SavedMap, Settings};
use bundleflow::source::{self, CalibrationOverride, Topics};
use bundleflow::vision::Timing;
use indicatif::ProgressStyle;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// The part of `report.json` that is needed here.
#[derive(serde::Deserialize)]
pub struct RunReport {
    pub frames: usize,
    size: Size,
    loaded_keyframes: usize,
    segment_ids: Vec<usize>,
    shutter: Timing,
    input: Option<PathBuf>,
    base_from_camera: Option<[f64; 7]>,
    gravity: Option<[f64; 3]>,
}

pub struct FinishedRun {
    pub path: PathBuf,
    /// The segment to use in place of that of `trajectory.txt`.
    pub segment: Option<usize>,
}

impl FinishedRun {
    pub fn new(path: &Path, segment: Option<usize>) -> anyhow::Result<Self> {
        let run = Self { path: path.into(), segment };
        ensure!(
            path.join("config.toml").is_file() || run.map_path().is_file(),
            "{} is neither the folder of a run nor a map; give the --out of a run",
            path.display()
        );
        Ok(run)
    }

    pub fn map_path(&self) -> PathBuf {
        if self.path.is_dir() { self.path.join(SavedMap::FILE_NAME) } else { self.path.clone() }
    }

    /// The run's settings, with `changes` and another voxel size.
    pub fn settings(&self, changes: &[String], voxel_m: Option<f32>) -> anyhow::Result<Settings> {
        let mut settings = Settings::default();
        let path = self.path.join("config.toml");
        if path.is_file() {
            settings.merge_file(&path).with_context(|| path.display().to_string())?;
        }
        settings.set(changes).map_err(|error| BadUsage(format!("--set: {error}")))?;
        settings.fusion.voxel_m = voxel_m.unwrap_or(settings.fusion.voxel_m);
        settings.validate().map_err(|error| BadUsage(format!("--voxel: {error}")))?;
        Ok(settings)
    }

    pub fn report(&self) -> anyhow::Result<RunReport> {
        let path = self.path.join("report.json");
        let text = std::fs::read_to_string(&path).with_context(|| {
            format!(
                "trajectories and --from need a run that has ended, but {} cannot be read. Of a map \
                 or a killed run, export --cloud or --mesh alone; trajectory_live.txt has the poses",
                path.display()
            )
        })?;
        serde_json::from_str(&text).with_context(|| format!("{} is damaged", path.display()))
    }

    pub fn trajectory(&self, report: &RunReport) -> anyhow::Result<Trajectory> {
        let ids = &report.segment_ids;
        let name = match self.segment.filter(|id| ids.first() != Some(id)) {
            None => "trajectory.txt".into(),
            Some(id) if ids.contains(&id) => format!("trajectory_segment_{id}.txt"),
            Some(id) => Err(BadUsage(format!("--segment {id}: the run's segments are {ids:?}")))?,
        };
        let trajectory = Trajectory::read(self.path.join(name))?;
        ensure!(!trajectory.poses().is_empty(), "the run tracked no frame");
        Ok(trajectory)
    }

    /// The trajectory of the camera, whatever base the run's files are of.
    pub fn camera_trajectory(&self, report: &RunReport) -> anyhow::Result<Trajectory> {
        let trajectory = self.trajectory(report)?;
        let Some([x, y, z, qx, qy, qz, qw]) = report.base_from_camera else {
            return Ok(trajectory);
        };
        let rotation = UnitQuaternion::new_normalize(Quaternion::new(qw, qx, qy, qz));
        Ok(trajectory.of_attached(&Pose::from_parts([x, y, z].into(), rotation)))
    }

    /// The report, unless the run was killed or this is only a map.
    pub fn report_if_any(&self) -> anyhow::Result<Option<RunReport>> {
        self.path.join("report.json").exists().then(|| self.report()).transpose()
    }

    /// The map's keyframes, and the other frames that the run kept.
    pub fn scan(&self, settings: &Settings) -> anyhow::Result<Scan> {
        ensure!(
            self.map_path().exists(),
            "the run saved no map, as with --localize-only; pass --from with its recording"
        );
        let report = self.report_if_any()?;
        let map = SavedMap::open(&self.path)?;
        let segments: BTreeSet<_> = map.keyframes().iter().map(|key| key.segment).collect();
        if segments.len() > 1 && self.segment.is_none() {
            eprintln!("note: this is one of the segments {segments:?}; --segment chooses another");
        }
        if let Some(id) = self.segment.filter(|id| !segments.contains(id)) {
            bail!(BadUsage(format!(
                "--segment {id}: the map's segments are {:?}",
                Vec::from_iter(segments)
            )));
        }
        let main = report.as_ref().and_then(|report| report.segment_ids.first().copied());
        let segment = self.segment.or(main);
        let scan = Scan::of_map(&map, segment, settings)?;
        let Some(report) =
            report.filter(|own| segment.is_some_and(|id| own.segment_ids.contains(&id)))
        else {
            return Ok(scan);
        };
        if self.path.join(Scan::VIEWS_FILE_NAME).exists() {
            return Ok(scan.with_views(
                &self.path,
                &self.camera_trajectory(&report)?,
                report.shutter,
            )?);
        }
        let input = report.input.as_deref().filter(|input| input.is_absolute());
        eprintln!(
            "note: only the keyframes are fused; --from gives the better mesh, from every frame of {}",
            input.unwrap_or(Path::new("the recording")).display()
        );
        Ok(scan)
    }

    /// Every tracked frame of the run's `recording`.
    pub fn scan_of_recording(
        &self,
        recording: &Path,
        topics: Topics,
        settings: &Settings,
    ) -> anyhow::Result<Scan> {
        let report = self.report()?;
        let trajectory = self.camera_trajectory(&report)?;
        let calibration = CalibrationOverride::NONE
            .with_calibration(settings.calibration)
            .with_max_depth_m(Some(settings.depth.max_m.into()));
        let topics = topics.with_stereo(settings.capture.stereo);
        let mut source = source::open_topics(recording, &calibration, &topics)?;
        let info = source.info().clone();
        let run = Some(self.path.as_path());
        let remedy = "give the recording that was tracked";
        ensure!(
            info.size == report.size,
            "the run's images were {}, not {}; {remedy}",
            report.size,
            info.size
        );
        info.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
        let scan = Scan::of_recording(source.as_mut(), &trajectory, report.shutter, run, settings)?;
        let frames = scan.frames();
        let poses = trajectory.poses().len();
        ensure!(
            frames == poses,
            "only {frames} of the run's {poses} poses have a frame there; {remedy}"
        );
        if report.loaded_keyframes > 0 {
            eprintln!("note: --from leaves out what only the earlier runs of this map saw");
        }
        let is_main = self.segment.is_none_or(|id| report.segment_ids.first() == Some(&id));
        Ok(scan.with_gravity(report.gravity.filter(|_| is_main).map(Into::into)))
    }
}

/// Fuses a scan, with a progress bar.
pub fn fuse(scan: &Scan) -> anyhow::Result<Reconstruction<'_>> {
    eprintln!("fusing {} frames", scan.frames());
    let style = ProgressStyle::with_template("{bar:16} {percent}%, {eta} left")?;
    let bar = progress_bar(Some(1000)).with_style(style);
    let fused = scan.reconstruct(|share| bar.set_position((1000.0 * share) as u64));
    bar.finish_and_clear();
    Ok(fused?)
}
