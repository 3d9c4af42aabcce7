//! What the tracking commands share: their flags, and a run from its source to its saved results.

use super::BadUsage;
use super::common::Common;
use super::launch::Flags;
use super::progress::{Progress, describe};
use super::rerun::{RerunLog, RerunTarget};
use crate::app::job::{NeverBegan, Order, Start, Tape, Watched, Watcher};
use anyhow::{Context, bail};
use bundleflow::eval::Trajectory;
use bundleflow::output::RunFolder;
use bundleflow::pipeline::{self, Options, Outcome, Pace, SavedMap, Settings};
use bundleflow::source::{Source, SourceInfo};
use bundleflow::vision::Backend;
use crossbeam::channel::{Receiver, Sender, bounded};
use std::io::Write;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum DepthChoice {
    /// The sensor's own
    Sensor,
    /// Semi-global matching of a RealSense's infrared pair, or of a folder of rectified pairs
    Stereo,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("named_outputs").args(["out", "rerun"]).multiple(true))]
pub struct Args {
    /// The folder for the results [default: a new one, runs/N]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Replace the results of an earlier run in that folder, and the file of --rerun
    #[arg(long, requires = "named_outputs")]
    pub force: bool,
    /// Open no window; implied where there is no display
    #[arg(long)]
    pub headless: bool,
    /// Log to rerun: a file, a viewer that is started, or one that is running
    #[arg(long, value_name = "FILE.rrd|spawn|URL")]
    rerun: Option<RerunTarget>,
    /// Replay at most this many times as fast as recorded, dropping nothing [default: 1 in the window, else full]
    #[arg(long, value_name = "X|full", value_parser = parse_speed, conflicts_with = "realtime")]
    pub speed: Option<Pace>,
    /// Use the frames from position A up to but not including B; either may be left out
    #[arg(long, value_name = "A..B", value_parser = parse_range)]
    frames: Option<(usize, Option<usize>)>,
    /// Use every Nth frame
    #[arg(long, value_name = "N")]
    stride: Option<NonZeroUsize>,
    /// Where depth comes from [default: the sensor, or stereo if there is only a pair]
    #[arg(long, value_enum)]
    depth: Option<DepthChoice>,
    /// Pace the frames by their stamps, and drop those there is no time for, as with a camera
    #[arg(long)]
    realtime: bool,
    /// Write each frame's probability of moving to masks/
    #[arg(long)]
    save_masks: bool,
    /// Continue this map.bfmap, or that of this run's folder, from anywhere inside it
    #[arg(long, value_name = "FILE")]
    map: Option<PathBuf>,
    /// Track in that map without changing it, and save none
    #[arg(long, alias = "localise-only", requires = "map")]
    localize_only: bool,
    #[command(flatten)]
    pub common: Common,
}

fn parse_range(text: &str) -> Result<(usize, Option<usize>), String> {
    let bound = |text: &str| (!text.is_empty()).then(|| text.parse::<usize>()).transpose().ok();
    match text
        .split_once("..")
        .and_then(|(first, end)| Some((bound(first)?.unwrap_or(0), bound(end)?)))
    {
        Some((first, Some(end))) if end <= first => Err("B must be above A".into()),
        range => range.ok_or("give positions as in 100..200, 100.. or ..200".into()),
    }
}

fn parse_speed(text: &str) -> Result<Pace, &'static str> {
    let times = text.parse().ok().filter(|times| (0.001..=1000.0).contains(times));
    let pace = if text == "full" { Some(Pace::Full) } else { times.map(Pace::Times) };
    pace.ok_or("give a number from 0.001 to 1000, or `full`")
}

impl Args {
    /// The settings that these flags give, without a camera's preset.
    pub fn settings(&self) -> anyhow::Result<Settings> {
        self.apply(Settings::default())
    }

    fn apply(&self, defaults: Settings) -> anyhow::Result<Settings> {
        let mut settings = self.common.apply(defaults)?;
        if let Some((first, end)) = self.frames {
            (settings.capture.first_frame, settings.capture.end_frame) = (first, end.unwrap_or(0));
        }
        settings.capture.stride = self.stride.map_or(settings.capture.stride, NonZeroUsize::get);
        settings.capture.stereo =
            self.depth.map_or(settings.capture.stereo, |depth| depth == DepthChoice::Stereo);
        settings.validate().map_err(|error| BadUsage(error.to_string()))?;
        Ok(settings)
    }
}

/// One try at an order.
pub struct Attempt<'a> {
    pub flags: &'a Flags,
    pub order: &'a Order,
    pub backend: &'a Backend,
    pub watcher: Option<Arc<dyn Watcher>>,
    /// Only the first run has the outputs that the flags name. It sets this when it takes them.
    pub first: Option<&'a AtomicBool>,
}

impl Attempt<'_> {
    /// The settings before the camera is known, which are enough to open it.
    pub fn settings(&self) -> anyhow::Result<Settings> {
        let retry = self.order.retry.as_ref().map(|(settings, _)| Ok(settings.clone()));
        retry.unwrap_or_else(|| self.flags.track.settings())
    }

    /// Tracks `source`. The `reference` serves only to score and to show the result.
    pub fn track(
        &self,
        source: &mut dyn Source,
        reference: Option<Trajectory>,
    ) -> anyhow::Result<()> {
        self.begin(source.info(), reference, None)?.track(source, |_| {})
    }

    /// Does all that can fail before the first frame. A camera has a `tape`.
    pub fn begin(
        &self,
        info: &SourceInfo,
        reference: Option<Trajectory>,
        tape: Option<Tape>,
    ) -> anyhow::Result<Run<'_>> {
        let (args, backend) = (&self.flags.track, self.backend);
        let info = &crate::app::hints::source_info(info);
        let settings = match &self.order.retry {
            Some((settings, _)) => settings.clone(),
            None => args.apply(super::common::defaults_for(info))?,
        };
        let frames = info.frames.map(|frames| settings.capture.count(frames));
        if let (Some(0), Some(all)) = (frames, info.frames) {
            bail!(BadUsage(format!(
                "--frames chooses none of the {all} frames, whose positions start at 0"
            )));
        }
        if info.baseline_m.is_some() && args.depth == Some(DepthChoice::Sensor) {
            bail!(BadUsage(
                "there is no sensor's depth, only a stereo pair; leave --depth out".into()
            ));
        }
        let lens = info.calibration.colour;
        eprintln!("{}, {}, on {backend:?}", info.format, info.size);
        eprintln!(
            "camera {:.1},{:.1},{:.1},{:.1}, {} depth units a metre: {}",
            lens.fx,
            lens.fy,
            lens.cx,
            lens.cy,
            info.calibration.depth_units_per_metre,
            info.calibration_origin
        );
        super::stereo::describe_range(info, &settings);
        info.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));

        // Before an earlier run is replaced.
        pipeline::check(&settings, &info.calibration, info.size)?;
        let (out, replace) = self.folder();
        let save_map = out.join(SavedMap::FILE_NAME);
        let map = args.map.as_ref().map(SavedMap::open).transpose()?;
        if let Some(map) = &map {
            if map.is_at(&save_map) {
                bail!(BadUsage(
                    "--out is the folder of --map, which is never written to: choose another"
                        .into()
                ));
            }
            map.check(&settings.map, &info.calibration, info.size)?;
        }
        RunFolder::check(&out, replace)?;
        if self.order.control.stop().is_requested() {
            bail!(NeverBegan);
        }
        let rerun = args.rerun.as_ref().filter(|_| self.first.is_some());
        let rerun =
            rerun.map(|to| RerunLog::open(to, args.force, info, reference.as_ref())).transpose()?;
        if self.watcher.is_none() {
            super::interrupt::catch()?;
        }
        let folder = RunFolder::create(&out, replace, &settings, info, backend)?;
        for stale in super::export::USUAL_NAMES
            .map(|name| out.join(name))
            .iter()
            .filter(|path| path.exists())
        {
            eprintln!(
                "warning: {} is of an earlier run; `export --force` renews it",
                stale.display()
            );
        }
        self.first.iter().for_each(|has_begun| has_begun.store(true, Ordering::Relaxed));

        let mut options = Options::default();
        (options.realtime, options.masks) = (args.realtime, args.save_masks);
        (options.map, options.localize_only) = (map, args.localize_only);
        options.save_map = Some(save_map);
        options.inspect = self.watcher.is_some() || rerun.is_some();
        if let Some(watcher) = &self.watcher {
            watcher.start(Start {
                info: info.clone(),
                settings: settings.clone(),
                backend: backend.name(),
                folder: out,
                reference: reference.clone(),
                map: options.map.clone(),
                is_realtime: args.realtime || tape.is_some(),
                tape,
            });
        }
        let (progress, notes) = (Progress::new(frames)?, bounded(64));
        Ok(Run { attempt: self, settings, options, reference, folder, progress, rerun, notes })
    }

    /// Where the results go, and whether they may replace others.
    fn folder(&self) -> (PathBuf, bool) {
        match (&self.order.retry, self.flags.track.out.as_ref().filter(|_| self.first.is_some())) {
            (Some((_, first)), _) => (numbered(first, "retry-"), false),
            (None, Some(out)) => (out.clone(), self.flags.track.force),
            (None, None) => (numbered(Path::new("runs"), ""), false),
        }
    }
}

/// The name in `folder` after all that are `prefix` and a number.
fn numbered(folder: &Path, prefix: &str) -> PathBuf {
    let taken = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let number = |name: &str| name.strip_prefix(prefix)?.parse::<u32>().ok();
    let last = taken.filter_map(|entry| number(entry.file_name().to_str()?)).max();
    folder.join(format!("{prefix}{}", u64::from(last.unwrap_or(0)) + 1))
}

/// A run that is ready for its frames.
pub struct Run<'a> {
    attempt: &'a Attempt<'a>,
    settings: Settings,
    options: Options,
    reference: Option<Trajectory>,
    folder: RunFolder,
    progress: Progress,
    rerun: Option<RerunLog>,
    /// On their way to rerun.
    notes: (Sender<String>, Receiver<String>),
}

impl Run<'_> {
    /// Says a line on the terminal and in the viewers, from any thread.
    pub fn voice(&self) -> impl FnMut(String) + Send + use<> {
        let (bar, watcher, notes) =
            (self.progress.bar.clone(), self.attempt.watcher.clone(), self.notes.0.clone());
        move |line| {
            watcher.iter().for_each(|watcher| watcher.note(&line));
            _ = notes.try_send(line.clone());
            // Tracking goes on even if nobody reads this any more.
            _ = bar.suspend(|| writeln!(std::io::stderr(), "{line}"));
        }
    }

    /// Tracks `source`, and lets `amend` add to the outcome before that is written.
    pub fn track(
        self,
        source: &mut dyn Source,
        amend: impl FnOnce(&mut Outcome),
    ) -> anyhow::Result<()> {
        let Self { attempt, settings, options, reference, mut folder, mut progress, rerun, notes } =
            self;
        let (control, watcher) = (&attempt.order.control, attempt.watcher.as_deref());
        let (out, mut unwritten, source) =
            (folder.path().to_owned(), None, &mut Watched(source, watcher));
        let outcome =
            pipeline::run(source, attempt.backend, &settings, options, control.clone(), |report| {
                progress.show(&report);
                if let Err(error) = folder.append(&report) {
                    control.stop().request();
                    unwritten.get_or_insert(error);
                }
                watcher.iter().for_each(|watcher| watcher.frame(&report));
                if let Some(rerun) = &rerun {
                    notes.1.try_iter().for_each(|note| rerun.note(&note));
                    rerun.offer(&report);
                }
            });
        progress.bar.finish_and_clear();
        let mut outcome = outcome?;
        amend(&mut outcome);
        let summary = folder.finish(&outcome, reference.as_ref()).inspect_err(|_| {
            // These came first, and may be the cause.
            unwritten.iter().for_each(|error| eprintln!("error: {error}"));
            outcome.failure.iter().for_each(|error| eprintln!("error: {error}"));
        })?;
        let printed = super::print(&describe(&summary, &out));
        let logged = rerun.map_or(Ok(()), |log| {
            notes.1.try_iter().for_each(|note| log.note(&note));
            super::rerun::finish(log, &outcome)
        });
        let (failure, tracked) = (outcome.failure.take(), summary.tracked);
        watcher
            .into_iter()
            .zip([(outcome, summary)])
            .for_each(|(to, ended)| to.end(ended.0, ended.1));
        if let Some(cause) = unwritten.map(anyhow::Error::from).or(failure.map(Into::into)) {
            return Err(cause).context("the run failed, but its poses so far are saved");
        }
        printed?;
        logged?;
        if control.stop().is_requested() {
            eprintln!("interrupted; the results so far are saved");
        } else if tracked == 0 {
            bail!("no frame was tracked: {}", progress.trouble.unwrap_or("there were none".into()));
        }
        Ok(())
    }
}
