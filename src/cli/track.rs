//! What the tracking commands share: their flags, the progress bar, Ctrl-C and the closing summary.

use super::BadUsage;
use super::common::Common;
use anyhow::{Context, bail};
use bundleflow::eval::Trajectory;
use bundleflow::output::{RunFolder, Summary};
use bundleflow::pipeline::{self, FrameReport, Options, Outcome, Settings, Stop, Tracking};
use bundleflow::source::{Source, SourceInfo};
use bundleflow::vision::Backend;
use indicatif::{ProgressBar, ProgressStyle};
use std::io::Write;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

/// Later troubles are only counted, since `frames.csv` has them all.
const MOST_WARNINGS: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// The folder for the results [default: a new one, runs/N]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Replace the results of an earlier run in that folder
    #[arg(long, requires = "out")]
    pub force: bool,
    /// Open no window (this version has none)
    #[arg(long)]
    headless: bool,
    /// Use the frames from position A up to but not including B; either may be left out
    #[arg(long, value_name = "A..B", value_parser = parse_range)]
    frames: Option<(usize, Option<usize>)>,
    /// Use every Nth frame
    #[arg(long, value_name = "N")]
    stride: Option<NonZeroUsize>,
    /// Pace the frames by their stamps, and drop those there is no time for, as with a camera
    #[arg(long)]
    realtime: bool,
    /// Write each frame's probability of moving to masks/
    #[arg(long)]
    save_masks: bool,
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

impl Args {
    /// The settings before the camera is known, which are enough to open it.
    pub fn settings(&self) -> anyhow::Result<Settings> {
        self.apply(Settings::default())
    }

    fn apply(&self, defaults: Settings) -> anyhow::Result<Settings> {
        let mut settings = self.common.apply(defaults)?;
        if let Some((first, end)) = self.frames {
            (settings.capture.first_frame, settings.capture.end_frame) = (first, end.unwrap_or(0));
        }
        settings.capture.stride = self.stride.map_or(settings.capture.stride, NonZeroUsize::get);
        settings.validate().map_err(|error| BadUsage(error.to_string()))?;
        Ok(settings)
    }

    /// Tracks `source`. The `reference` serves only to score the result.
    pub fn track(
        &self,
        source: &mut dyn Source,
        reference: Option<&Trajectory>,
    ) -> anyhow::Result<()> {
        self.begin(source.info())?.track(source, reference, |_| {})
    }

    /// Does all that can fail before the first frame.
    pub fn begin(&self, info: &SourceInfo) -> anyhow::Result<Run> {
        let backend = self.common.backend()?;
        let settings = self.apply(super::common::defaults_for(info))?;
        let frames = info.frames.map(|frames| settings.capture.count(frames));
        if let (Some(0), Some(all)) = (frames, info.frames) {
            bail!(BadUsage(format!(
                "--frames chooses none of the {all} frames, whose positions start at 0"
            )));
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
        info.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));

        // Before an earlier run is replaced.
        pipeline::check(&settings, &info.calibration, info.size)?;
        let stop = stop_on_interrupt()?;
        let out = self.out.clone().unwrap_or_else(new_folder);
        let folder = RunFolder::create(&out, self.force, &settings, info, &backend)?;
        let mut options = Options::default();
        (options.realtime, options.masks) = (self.realtime, self.save_masks);
        Ok(Run { backend, settings, options, stop, folder, progress: Progress::new(frames)? })
    }
}

/// A run that is ready for its frames.
pub struct Run {
    backend: Backend,
    settings: Settings,
    options: Options,
    stop: Stop,
    folder: RunFolder,
    progress: Progress,
}

impl Run {
    pub fn bar(&self) -> &ProgressBar {
        &self.progress.bar
    }

    /// Tracks `source`, and lets `amend` add to the outcome before that is written.
    pub fn track(
        self,
        source: &mut dyn Source,
        reference: Option<&Trajectory>,
        amend: impl FnOnce(&mut Outcome),
    ) -> anyhow::Result<()> {
        let Self { backend, settings, options, stop, mut folder, mut progress } = self;
        let (out, mut written) = (folder.path().to_owned(), Ok(()));
        let outcome = pipeline::run(source, &backend, &settings, options, &stop, |report| {
            progress.show(&report);
            if let Err(error) = folder.append(&report) {
                stop.request();
                written = Err(error);
            }
        });
        progress.bar.finish_and_clear();
        let mut outcome = outcome?;
        amend(&mut outcome);
        let summary = folder.finish(&outcome, reference)?;
        super::print(&describe(&summary, &out))?;
        written?;
        if let Some(failure) = outcome.failure {
            return Err(failure).context("the run stopped early; the results so far are saved");
        }
        if stop.is_requested() {
            eprintln!("interrupted; the results so far are saved");
        } else if summary.tracked == 0 {
            bail!("no frame was tracked: {}", progress.trouble.unwrap_or("there were none".into()));
        }
        Ok(())
    }
}

/// The first Ctrl-C or SIGTERM ends the run in order, and the second ends it at once.
pub fn stop_on_interrupt() -> anyhow::Result<Stop> {
    let stop = Stop::default();
    let (handle, mut pressed) = (stop.clone(), false);
    ctrlc::set_handler(move || {
        if std::mem::replace(&mut pressed, true) {
            std::process::exit(1);
        }
        handle.request();
    })
    .context("cannot catch Ctrl-C")?;
    Ok(stop)
}

fn new_folder() -> PathBuf {
    let taken = std::fs::read_dir("runs").into_iter().flatten().flatten();
    let last = taken.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok()).max();
    Path::new("runs").join((u64::from(last.unwrap_or(0)) + 1).to_string())
}

struct Progress {
    bar: ProgressBar,
    keyframes: usize,
    warnings: usize,
    warned_of_repeats: bool,
    /// Why the last frame was not tracked, if it was not.
    trouble: Option<String>,
}

impl Progress {
    fn new(frames: Option<usize>) -> anyhow::Result<Self> {
        let bar =
            frames.map_or_else(ProgressBar::no_length, |frames| ProgressBar::new(frames as u64));
        bar.set_style(ProgressStyle::with_template(match frames {
            Some(_) => "{bar:16} {pos}/{len}, {eta} left, {wide_msg}",
            None => "{elapsed_precise} {pos} frames, {wide_msg}",
        })?);
        Ok(Self { bar, keyframes: 0, warnings: 0, warned_of_repeats: false, trouble: None })
    }

    fn show(&mut self, report: &FrameReport) {
        self.keyframes += usize::from(report.is_keyframe);
        self.bar.inc(1);
        self.bar.set_message(format!("{} keyframes, {}", self.keyframes, report.tracking.state()));
        let is_news = match report.tracking {
            Tracking::Dropped => return,
            Tracking::Skipped(_) => true,
            _ => self.trouble.is_none(),
        };
        self.trouble = report.tracking.reason().filter(|_| report.tracking.estimate().is_none());
        if let Some(reason) = self.trouble.as_ref().filter(|_| is_news) {
            self.warn(format!("frame {} {}: {reason}", report.position, report.tracking.state()));
        }
        let frozen = report.repeats.filter(|_| report.tracking.estimate().is_some());
        if let Some(part) = frozen.filter(|_| !std::mem::replace(&mut self.warned_of_repeats, true))
        {
            self.warn(format!("frame {} repeats the {part} of the one before; if the stream is frozen, its pose is wrong", report.position));
        }
    }

    fn warn(&mut self, text: String) {
        self.warnings += 1;
        let text = match self.warnings {
            ..MOST_WARNINGS => &text,
            MOST_WARNINGS => "there is more; frames.csv has all of it",
            _ => return,
        };
        // Tracking goes on even if nobody reads this any more.
        let _ = self.bar.suspend(|| writeln!(std::io::stderr(), "warning: {text}"));
    }
}

fn describe(summary: &Summary, out: &Path) -> String {
    let Summary { frames, tracked, keyframes, loops, fps, latency_ms, .. } = summary;
    let others = [
        ("predicted", summary.predicted),
        ("lost", summary.lost),
        ("skipped", summary.skipped),
        ("dropped", summary.dropped),
    ];
    let weak = if summary.weak > 0 { format!(" ({} weakly)", summary.weak) } else { String::new() };
    let others: String = others
        .iter()
        .filter(|(_, count)| *count > 0)
        .map(|(state, count)| format!(", {count} {state}"))
        .collect();
    let mut lines = vec![
        format!("frames     {tracked} of {frames} tracked{weak}{others}"),
        format!("map        keyframes {keyframes}, loops {loops}"),
        format!(
            "speed      {fps:.1} frames a second on {}, median latency {:.1} ms",
            summary.backend, latency_ms.median
        ),
    ];
    if let [main, _, ..] = summary.segments[..] {
        lines.push(format!(
            "segments   {} that never met; trajectory.txt has only the largest, with {main} frames, and \
             trajectory_segment_N.txt the others",
            summary.segments.len()
        ));
    }
    if let Some(ate_cm) = summary.ate_cm {
        lines.push(format!("error      ATE {ate_cm:.2} cm against the reference"));
    }
    lines.extend(summary.camera.as_ref().map(|camera| camera.to_string().trim_end().to_owned()));
    lines.push(format!("results    {}\n", out.display()));
    lines.join("\n")
}
