//! Everything that can fail between opening a source and its first frame.

use super::progress::Progress;
use super::run::{NoteQueue, PreparedRun};
use super::summary::print_source;
use crate::app::camera::CameraRecorder;
use crate::app::flags::{CameraFlags, DepthChoice, TopicFlags, TrackingFlags, defaults_for};
use crate::app::hints;
use crate::app::interrupt;
use crate::app::job::{Input, RunObserver, RunRequest, RunStart, StoppedBeforeStart};
use crate::app::paths::DEFAULT_EXPORTS;
use crate::app::rerun::RerunLog;
use crate::app::usage::BadUsage;
use anyhow::bail;
use bundleflow::eval::Trajectory;
use bundleflow::image::read_colour;
use bundleflow::output::RunFolder;
use bundleflow::pipeline::{self, LiveVolume, Options, SavedMap, Settings};
use bundleflow::source::{Source, SourceInfo};
use bundleflow::vision::Backend;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// The flags of `demo`, `replay` and `live` together. Those that a command lacks have their defaults.
pub struct RunFlags {
    pub tracking: TrackingFlags,
    pub bag: TopicFlags,
    pub camera: CameraFlags,
    pub record: Option<PathBuf>,
}

impl Default for RunFlags {
    fn default() -> Self {
        fn unset<T: clap::Args>() -> T {
            let matches = T::augment_args(clap::Command::new("")).get_matches_from([""]);
            T::from_arg_matches(&matches).expect("none of these flags is required")
        }
        Self { tracking: unset(), bag: unset(), camera: unset(), record: None }
    }
}

/// A request, with the flags and the backend that it runs with.
pub struct RunSetup<'a> {
    pub flags: &'a RunFlags,
    pub request: &'a RunRequest,
    pub backend: &'a Backend,
    pub observer: Option<Arc<dyn RunObserver>>,
    /// Present if this run may use `--out`, `--rerun` and `--record`. It is set once it has.
    pub output_claim: Option<&'a AtomicBool>,
}

impl RunSetup<'_> {
    pub fn has_named_outputs(&self) -> bool {
        self.output_claim.is_some()
    }

    /// The settings without the camera's preset, which are enough to open the source.
    pub fn settings(&self) -> anyhow::Result<Settings> {
        match &self.request.retry {
            Some(retry) => Ok(retry.settings.clone()),
            None => self.flags.tracking.settings(),
        }
    }

    /// Tracks `source`. The `reference` is used only to score and to show the result.
    pub fn track(
        &self,
        source: &mut dyn Source,
        reference: Option<Trajectory>,
    ) -> anyhow::Result<()> {
        self.prepare(source.info(), reference, None)?.track(source, |_| {})
    }

    /// Checks the run, and opens its outputs. A camera has a `recorder`.
    pub fn prepare(
        &self,
        info: &SourceInfo,
        reference: Option<Trajectory>,
        recorder: Option<CameraRecorder>,
    ) -> anyhow::Result<PreparedRun<'_>> {
        let info = &hints::source_info(info);
        let flags = &self.flags.tracking;
        let settings = match &self.request.retry {
            Some(retry) => retry.settings.clone(),
            None => flags.apply(defaults_for(info))?,
        };
        self.check_flags_fit_source(info, &settings)?;
        print_source(info, &settings, self.backend);

        // Every check comes before an earlier run is replaced.
        let mut options = Options::default();
        if let Some(path) = &flags.ignore {
            options.ignore = Some(read_colour(path)?.map(|&pixel| pixel != [0; 3]));
        }
        options.world = flags.world();
        options.base_from_camera = flags.base_from_camera(info)?;
        options.check(info.size)?;
        pipeline::check(&settings, &info.calibration, info.size)?;
        let (out, replace) = self.results_folder();
        let save_map = out.join(SavedMap::FILE_NAME);
        let map = self.open_map(info, &settings, &save_map)?;
        RunFolder::check(&out, replace)?;
        if self.request.control.stop().is_requested() {
            bail!(StoppedBeforeStart);
        }

        let rerun = match &flags.rerun {
            Some(target) if self.has_named_outputs() => {
                Some(RerunLog::open(target, flags.force, info, reference.as_ref())?)
            }
            _ => None,
        };
        interrupt::catch();
        let folder = RunFolder::create(&out, replace, &settings, info, self.backend)?
            .with_input(self.input_name(info));
        warn_of_stale_exports(&out);
        if let Some(claim) = self.output_claim {
            claim.store(true, Ordering::Relaxed);
        }

        options.realtime = flags.realtime;
        options.masks = flags.save_masks;
        options.views = !flags.localize_only;
        let is_dense_by_default = self.observer.is_some() && self.backend.name() != "cpu";
        options.dense =
            (flags.dense || is_dense_by_default && !flags.no_dense).then(LiveVolume::default);
        rerun.iter().zip(&options.dense).for_each(|(log, dense)| log.show_volume(dense));
        options.map = map;
        options.localize_only = flags.localize_only;
        options.save_map = Some(save_map);
        options.inspect = self.observer.is_some() || rerun.is_some();
        if let Some(observer) = &self.observer {
            observer.on_start(RunStart {
                info: info.clone(),
                settings: settings.clone(),
                backend: self.backend.name(),
                folder: out,
                reference: reference.clone(),
                map: options.map.clone(),
                dense: options.dense.clone(),
                is_realtime: flags.realtime || recorder.is_some(),
                recorder,
            });
        }
        Ok(PreparedRun {
            backend: self.backend,
            control: &self.request.control,
            progress: Progress::new(info.frames.map(|all| settings.capture.count(all)))?,
            settings,
            options,
            reference,
            folder,
            observer: self.observer.clone(),
            rerun,
            notes: NoteQueue::default(),
            streams: flags.stream,
        })
    }

    fn input_name(&self, info: &SourceInfo) -> String {
        match &self.request.input {
            Input::Demo => "demo".into(),
            Input::Recording(path) => {
                std::path::absolute(path).unwrap_or(path.clone()).display().to_string()
            }
            Input::Camera => info.format.clone(),
        }
    }

    fn check_flags_fit_source(
        &self,
        info: &SourceInfo,
        settings: &Settings,
    ) -> Result<(), BadUsage> {
        if let Some(all) = info.frames
            && settings.capture.count(all) == 0
        {
            return Err(BadUsage(format!(
                "--frames chooses none of the {all} frames, whose positions start at 0"
            )));
        }
        if info.baseline_m.is_some() && self.flags.tracking.depth == Some(DepthChoice::Sensor) {
            return Err(BadUsage(
                "there is no sensor's depth, only a stereo pair; leave --depth out".into(),
            ));
        }
        Ok(())
    }

    /// Opens `--map`, unless the run would save over it or its camera does not fit.
    fn open_map(
        &self,
        info: &SourceInfo,
        settings: &Settings,
        save_map: &Path,
    ) -> anyhow::Result<Option<SavedMap>> {
        let Some(path) = &self.flags.tracking.map else { return Ok(None) };
        let map = SavedMap::open(path)?;
        if map.is_at(save_map) {
            bail!(BadUsage(
                "--out is the folder of --map, which is never written to: choose another".into()
            ));
        }
        map.check(&settings.map, &info.calibration, info.size)?;
        Ok(Some(map))
    }

    /// Where the results go, and whether they may replace an earlier run's.
    fn results_folder(&self) -> (PathBuf, bool) {
        match (&self.request.retry, &self.flags.tracking.out) {
            (Some(retry), _) => (next_numbered(&retry.first_folder, "retry-"), false),
            (None, Some(out)) if self.has_named_outputs() => {
                (out.clone(), self.flags.tracking.force)
            }
            (None, _) => (next_numbered(Path::new("runs"), ""), false),
        }
    }
}

fn warn_of_stale_exports(out: &Path) {
    for path in DEFAULT_EXPORTS.map(|name| out.join(name)) {
        if path.exists() {
            eprintln!(
                "warning: {} is of an earlier run; `export --force` renews it",
                path.display()
            );
        }
    }
}

/// `folder/<prefix>N`, where N is one above the highest that is there.
fn next_numbered(folder: &Path, prefix: &str) -> PathBuf {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let number = |name: &str| name.strip_prefix(prefix)?.parse::<u32>().ok();
    let highest = entries.filter_map(|entry| number(entry.file_name().to_str()?)).max();
    folder.join(format!("{prefix}{}", u64::from(highest.unwrap_or(0)) + 1))
}
