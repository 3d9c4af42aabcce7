//! `export`: fuses a run's static scene into a cloud and a mesh, and converts its trajectory.

use crate::app::flags::{TopicFlags, use_threads};
use crate::app::paths::{DEFAULT_EXPORTS, check_distinct, check_free, lies_in};
use crate::app::terminal::{print, progress_bar};
use crate::app::usage::BadUsage;
use anyhow::{Context, bail, ensure};
use bundleflow::eval::Trajectory;
use bundleflow::geometry::{Pose, Size};
use bundleflow::nalgebra::{Quaternion, UnitQuaternion};
use bundleflow::output::{RunFolder, Scan, write_ply, write_text};
use bundleflow::pipeline::{SavedMap, Settings};
use bundleflow::source::{self, CalibrationOverride};
use bundleflow::vision::{Timing, Volume};
use indicatif::ProgressStyle;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Args {
    /// The folder of a run, or a map.bfmap
    run: PathBuf,
    /// Write a coloured point cloud [default without other outputs: RUN/cloud.ply]
    #[arg(long, value_name = "FILE.ply")]
    cloud: Option<PathBuf>,
    /// Write a coloured mesh [default without other outputs: RUN/mesh.ply]
    #[arg(long, value_name = "FILE.ply")]
    mesh: Option<PathBuf>,
    /// Write the trajectory in KITTI's format, a 3x4 matrix a line
    #[arg(long, value_name = "FILE")]
    kitti: Option<PathBuf>,
    /// Write the trajectory in EuRoC's format
    #[arg(long, value_name = "FILE.csv")]
    euroc: Option<PathBuf>,
    /// Replace any of those files that is there
    #[arg(long)]
    force: bool,
    /// Fuse every frame of the recording that was tracked, which gives a better mesh than the map's keyframes
    #[arg(long, value_name = "RECORDING")]
    from: Option<PathBuf>,
    /// The voxel size of the TSDF [default: the run's fusion.voxel_m]
    #[arg(long, value_name = "METRES")]
    voxel: Option<f32>,
    /// Export another segment than that of trajectory.txt; report.json and `info` have the numbers
    #[arg(long, value_name = "N")]
    segment: Option<usize>,
    /// Change one of the run's settings, such as fusion.max_depth_m
    #[arg(long = "set", value_name = "KEY=VALUE")]
    changes: Vec<String>,
    /// Threads to fuse on [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<std::num::NonZeroU16>,
    #[command(flatten)]
    bag: TopicFlags,
}

/// The part of `report.json` that is needed here.
#[derive(serde::Deserialize)]
struct RunReport {
    frames: usize,
    size: Size,
    loaded_keyframes: usize,
    segment_ids: Vec<usize>,
    shutter: Timing,
    input: Option<PathBuf>,
    base_from_camera: Option<[f64; 7]>,
}

pub fn run(mut args: Args) -> anyhow::Result<()> {
    ensure!(
        args.run.join("config.toml").is_file() || args.map_path().is_file(),
        "{} is neither the folder of a run nor a map; give the --out of a run",
        args.run.display()
    );
    if args.outputs().next().is_none() {
        [args.cloud, args.mesh] =
            DEFAULT_EXPORTS.map(|name| Some(args.map_path().with_file_name(name)));
    }
    args.check_outputs()?;
    let settings = args.settings()?;
    use_threads(args.threads)?;

    if args.kitti.is_some() || args.euroc.is_some() {
        args.write_trajectories()?;
    }
    if args.cloud.is_some() || args.mesh.is_some() {
        args.write_surfaces(&fuse(&args.scan(&settings)?)?)?;
    }
    Ok(())
}

impl Args {
    fn outputs(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.cloud, &self.mesh, &self.kitti, &self.euroc].into_iter().flatten()
    }

    fn map_path(&self) -> PathBuf {
        if self.run.is_dir() { self.run.join(SavedMap::FILE_NAME) } else { self.run.clone() }
    }

    fn check_outputs(&self) -> anyhow::Result<()> {
        check_distinct([], self.outputs())?;
        let own =
            std::fs::read_dir(&self.run).into_iter().flatten().flatten().map(|file| file.path());
        let inputs = own.filter(|path| RunFolder::writes(path)).chain([self.map_path()]);
        for input in inputs.chain(self.from.clone()) {
            // A run's folder may well lie in its recording, and new files there harm nothing.
            if let Some(path) = self.outputs().find(|path| path.exists() && lies_in(path, &input))
                && (input.is_file() || !lies_in(path, &self.run))
            {
                bail!(BadUsage(format!(
                    "{} is part of the input; write elsewhere",
                    path.display()
                )));
            }
        }
        for path in self.cloud.iter().chain(&self.mesh) {
            if path.extension().is_some_and(|ending| !ending.eq_ignore_ascii_case("ply")) {
                bail!(BadUsage(format!("only PLY is written: end {} in .ply", path.display())));
            }
        }
        if self.from.is_some() && self.cloud.is_none() && self.mesh.is_none() {
            bail!(BadUsage("--from is for --cloud and --mesh; add one, or leave it out".into()));
        }
        self.outputs().try_for_each(|path| check_free(path, self.force))
    }

    fn settings(&self) -> anyhow::Result<Settings> {
        let mut settings = Settings::default();
        let path = self.run.join("config.toml");
        if path.is_file() {
            settings.merge_file(&path).with_context(|| path.display().to_string())?;
        }
        settings.set(&self.changes).map_err(|error| BadUsage(format!("--set: {error}")))?;
        settings.fusion.voxel_m = self.voxel.unwrap_or(settings.fusion.voxel_m);
        settings.validate().map_err(|error| BadUsage(format!("--voxel: {error}")))?;
        Ok(settings)
    }

    fn report(&self) -> anyhow::Result<RunReport> {
        let path = self.run.join("report.json");
        let text = std::fs::read_to_string(&path).with_context(|| {
            format!(
                "trajectories and --from need a run that has ended, but {} cannot be read. Of a map \
                 or a killed run, export --cloud or --mesh alone; trajectory_live.txt has the poses",
                path.display()
            )
        })?;
        serde_json::from_str(&text).with_context(|| format!("{} is damaged", path.display()))
    }

    fn trajectory(&self, report: &RunReport) -> anyhow::Result<Trajectory> {
        let ids = &report.segment_ids;
        let name = match self.segment.filter(|id| ids.first() != Some(id)) {
            None => "trajectory.txt".into(),
            Some(id) if ids.contains(&id) => format!("trajectory_segment_{id}.txt"),
            Some(id) => Err(BadUsage(format!("--segment {id}: the run's segments are {ids:?}")))?,
        };
        let trajectory = Trajectory::read(self.run.join(name))?;
        ensure!(!trajectory.poses().is_empty(), "the run tracked no frame");
        Ok(trajectory)
    }

    fn write_trajectories(&self) -> anyhow::Result<()> {
        let report = self.report()?;
        let trajectory = self.trajectory(&report)?;
        let poses = trajectory.poses().len();
        let frames = report.frames;
        if self.kitti.is_some() && poses < frames {
            eprintln!(
                "warning: KITTI's format has no stamps, and only {poses} of the {frames} frames \
                 have a pose, so line N is not frame N"
            );
        }
        let formats: [(_, fn(&_) -> _); 2] =
            [(&self.kitti, Trajectory::to_kitti), (&self.euroc, Trajectory::to_euroc)];
        for (path, format) in formats {
            let Some(path) = path else { continue };
            write_text(path, &format(&trajectory))?;
            print(&format!("wrote {poses} poses to {}\n", path.display()))?;
        }
        Ok(())
    }

    fn scan(&self, settings: &Settings) -> anyhow::Result<Scan> {
        match &self.from {
            Some(recording) => self.scan_of_recording(recording, settings),
            None => self.scan_of_map(settings),
        }
    }

    fn scan_of_map(&self, settings: &Settings) -> anyhow::Result<Scan> {
        ensure!(
            self.map_path().exists(),
            "the run saved no map, as with --localize-only; pass --from with its recording"
        );
        // A run that was killed has a map, but no report.
        let report = self.run.join("report.json").exists().then(|| self.report()).transpose()?;
        if let Some(report) = &report {
            let input = report.input.as_deref().filter(|input| input.is_absolute());
            eprintln!(
                "note: only the keyframes are fused; --from gives the better mesh, from every frame of {}",
                input.unwrap_or(Path::new("the recording")).display()
            );
        }
        let main = report.and_then(|report| report.segment_ids.first().copied());
        let map = SavedMap::open(&self.run)?;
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
        Ok(Scan::of_map(&map, self.segment.or(main), settings)?)
    }

    fn scan_of_recording(&self, recording: &Path, settings: &Settings) -> anyhow::Result<Scan> {
        let report = self.report()?;
        let mut trajectory = self.trajectory(&report)?;
        if let Some([x, y, z, qx, qy, qz, qw]) = report.base_from_camera {
            let rotation = UnitQuaternion::new_normalize(Quaternion::new(qw, qx, qy, qz));
            trajectory = trajectory.of_attached(&Pose::from_parts([x, y, z].into(), rotation));
        }
        let calibration = CalibrationOverride::NONE
            .with_calibration(settings.calibration)
            .with_max_depth_m(Some(settings.depth.max_m.into()));
        let topics = self.bag.topics().with_stereo(settings.capture.stereo);
        let mut source = source::open_topics(recording, &calibration, &topics)?;
        let info = source.info().clone();
        let run = Some(self.run.as_path());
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
        Ok(scan)
    }

    fn write_surfaces(&self, volume: &Volume) -> anyhow::Result<()> {
        let kinds: [(_, fn(&_) -> _); 2] =
            [(&self.cloud, Volume::cloud), (&self.mesh, Volume::mesh)];
        for (path, make) in kinds {
            let Some(path) = path else { continue };
            let surface = make(volume);
            ensure!(
                !surface.vertices.is_empty(),
                "no still surface was found; try a smaller --voxel, or a larger fusion.max_depth_m"
            );
            write_ply(path, &surface)?;
            let what = match (surface.vertices.len(), surface.triangles.len()) {
                (points, 0) => format!("{points} points"),
                (vertices, triangles) => format!("{vertices} vertices and {triangles} triangles"),
            };
            print(&format!("wrote {what} to {}\n", path.display()))?;
        }
        Ok(())
    }
}

fn fuse(scan: &Scan) -> anyhow::Result<Volume> {
    eprintln!("fusing {} frames", scan.frames());
    let style = ProgressStyle::with_template("{bar:16} {percent}%, {eta} left")?;
    let bar = progress_bar(Some(1000)).with_style(style);
    let volume = scan.fuse(|share| bar.set_position((1000.0 * share) as u64));
    bar.finish_and_clear();
    Ok(volume?)
}
