//! A run's progress bar, and its warnings about single frames.

use crate::app::terminal::progress_bar;
use bundleflow::pipeline::{FrameReport, Tracking};
use indicatif::{ProgressBar, ProgressStyle};

/// Later warnings are not printed, since `frames.csv` has them all.
const MAX_WARNINGS: usize = 10;

pub struct Progress {
    bar: ProgressBar,
    keyframes: usize,
    warnings: usize,
    warned_of_repeats: bool,
    /// Why the last frame has no measured pose, if it has none.
    pub last_failure: Option<String>,
}

impl Progress {
    pub fn new(frames: Option<usize>) -> anyhow::Result<Self> {
        let bar = progress_bar(frames);
        bar.set_style(ProgressStyle::with_template(match frames {
            Some(_) => "{bar:16} {pos}/{len}, {eta} left, {wide_msg}",
            None => "{elapsed_precise} {pos} frames, {wide_msg}",
        })?);
        Ok(Self { bar, keyframes: 0, warnings: 0, warned_of_repeats: false, last_failure: None })
    }

    pub fn show(&mut self, report: &FrameReport) {
        let FrameReport { position, tracking, .. } = report;
        self.keyframes += usize::from(report.is_keyframe);
        self.bar.inc(1);
        self.bar.set_message(format!("{} keyframes, {}", self.keyframes, tracking.state()));
        // Of a stretch of lost frames only the first gets a warning, but each unreadable one does.
        let should_warn = match tracking {
            Tracking::Dropped => return,
            Tracking::Skipped(_) => true,
            _ => self.last_failure.is_none(),
        };
        let has_pose = tracking.estimate().is_some();
        self.last_failure = if has_pose { None } else { tracking.reason() };
        if should_warn && let Some(reason) = &self.last_failure {
            self.warn(format!("frame {position} {}: {reason}", tracking.state()));
        }
        if has_pose
            && !self.warned_of_repeats
            && let Some(part) = report.repeats
        {
            self.warned_of_repeats = true;
            self.warn(format!(
                "frame {position} repeats the {part} of the one before, so the stream may be frozen"
            ));
        }
    }

    pub fn finish(&self) {
        self.bar.finish_and_clear();
    }

    fn warn(&mut self, text: String) {
        self.warnings += 1;
        match self.warnings {
            ..MAX_WARNINGS => eprintln!("warning: {text}"),
            MAX_WARNINGS => eprintln!("warning: there is more; frames.csv has all of it"),
            _ => {}
        }
    }
}
