//! What a run prints: the progress bar, its warnings, and the closing summary.

use bundleflow::output::Summary;
use bundleflow::pipeline::{FrameReport, Tracking};
use indicatif::{ProgressBar, ProgressStyle};
use std::io::Write;
use std::path::Path;

/// Later troubles are only counted, since `frames.csv` has them all.
const MOST_WARNINGS: usize = 10;

pub struct Progress {
    pub bar: ProgressBar,
    keyframes: usize,
    warnings: usize,
    warned_of_repeats: bool,
    /// Why the last frame was not tracked, if it was not.
    pub trouble: Option<String>,
}

impl Progress {
    pub fn new(frames: Option<usize>) -> anyhow::Result<Self> {
        let bar =
            frames.map_or_else(ProgressBar::no_length, |frames| ProgressBar::new(frames as u64));
        bar.set_style(ProgressStyle::with_template(match frames {
            Some(_) => "{bar:16} {pos}/{len}, {eta} left, {wide_msg}",
            None => "{elapsed_precise} {pos} frames, {wide_msg}",
        })?);
        Ok(Self { bar, keyframes: 0, warnings: 0, warned_of_repeats: false, trouble: None })
    }

    pub fn show(&mut self, report: &FrameReport) {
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
        let text = crate::app::hints::with_flags(&text);
        let text = match self.warnings {
            ..MOST_WARNINGS => &text,
            MOST_WARNINGS => "there is more; frames.csv has all of it",
            _ => return,
        };
        // Tracking goes on even if nobody reads this any more.
        let _ = self.bar.suspend(|| writeln!(std::io::stderr(), "warning: {text}"));
    }
}

pub fn describe(summary: &Summary, out: &Path) -> String {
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
    let bound = if summary.bound_by_decoding { ", bound by decoding" } else { "" };
    let mut lines = vec![
        format!("frames     {tracked} of {frames} tracked{weak}{others}"),
        format!("map        keyframes {keyframes}, loops {loops}"),
        format!(
            "speed      {fps:.1} frames a second on {}{bound}, median latency {:.1} ms",
            summary.backend, latency_ms.median
        ),
    ];
    match (summary.loaded_keyframes, summary.localised) {
        (0, _) => {}
        (_, 0) => {
            lines.push("saved map  never found, so no pose is in its frame of reference".into())
        }
        (loaded, found) => {
            lines.push(format!("saved map  {found} frames matched its {loaded} keyframes"))
        }
    }
    if let [main, _, ..] = summary.segments[..] {
        lines.push(format!(
            "segments   {} that never met; trajectory.txt has only one, with {main} frames, and \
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
