//! The text views: each frame's summary, and the events of the run.

use super::camera::drawn_pairs;
use super::frame_logger::FrameLogger;
use crate::pipeline::{FrameReport, PairReport, Tracking};
use rerun::{TextDocument, TextLog, TextLogLevel};

pub(super) const FRAME_SUMMARY: &str = "frame";
pub(super) const EVENTS: &str = "events";

pub(super) fn warn(logger: &FrameLogger, text: &str) {
    logger.log(EVENTS, &TextLog::new(text).with_level(TextLogLevel::WARN));
}

pub(super) fn inform(logger: &FrameLogger, text: &str) {
    logger.log(EVENTS, &TextLog::new(text).with_level(TextLogLevel::INFO));
}

/// Logs what has changed since the frame before.
#[derive(Default)]
pub(super) struct Events {
    /// The last state other than `dropped`, which a paced run may be in at every other frame.
    last_state: &'static str,
    was_frozen: bool,
}

impl Events {
    pub fn frame(&mut self, logger: &FrameLogger, report: &FrameReport) {
        let state = report.tracking.state();
        if report.tracking == Tracking::Dropped {
            return;
        }
        let has_changed = std::mem::replace(&mut self.last_state, state) != state;
        match report.tracking.reason() {
            Some(reason) if has_changed || matches!(report.tracking, Tracking::Skipped(_)) => {
                warn(logger, &format!("{state}: {reason}"));
            }
            None if has_changed => inform(logger, state),
            _ => {}
        }
        let was_frozen = std::mem::replace(&mut self.was_frozen, report.repeats.is_some());
        if !was_frozen && let Some(part) = report.repeats {
            warn(logger, &format!("the {part} of the frame before is repeated"));
        }
        if report.closed_loop {
            inform(logger, "closed a loop");
        }
        if report.is_keyframe {
            logger.log(EVENTS, &TextLog::new("new keyframe").with_level(TextLogLevel::DEBUG));
        }
    }
}

/// Logs a frame's state, its reason, and each pair's counts of matches and its verdict.
pub(super) fn frame_summary(logger: &FrameLogger, report: &FrameReport) {
    let mut heading = format!("**Frame {}: {}**", report.position, report.tracking.state());
    heading.extend(report.tracking.estimate().map(|at| format!(" in segment {}", at.segment)));
    heading.extend(report.is_keyframe.then_some(", a keyframe"));
    let mut parts = vec![heading];
    parts.extend(report.tracking.reason());

    let inspection = report.inspection.as_ref();
    if inspection.is_some_and(|inspection| inspection.pictures.is_none()) {
        parts.push("There was no time for its pictures. A lower replay speed keeps them.".into());
    }
    let matching = inspection.and_then(|inspection| inspection.matching.as_deref());
    let drawn = matching.map(drawn_pairs).unwrap_or_default();
    let row = |(index, pair): (usize, &PairReport)| {
        let PairReport { raw, sorted, rigid, still, rejection, .. } = pair;
        let target = pair.target_name();
        let is_keyframe = matching.is_some_and(|matching| matching.pairs[index].is_keyframe);
        let kind = if is_keyframe { " key" } else { "" };
        let bold = if drawn.contains(&Some(index)) { "**" } else { "" };
        let verdict = rejection.map_or("passed".into(), |rejection| rejection.to_string());
        format!(
            "\n| {bold}{target}{kind}{bold} | {raw} | {sorted} | {rigid} | {still} | {verdict} |"
        )
    };
    if !report.pairs.is_empty() {
        let header = "| With | Raw | Sorted | Rigid | Still | Verdict |\n|-|-|-|-|-|-|";
        parts
            .push(header.to_owned() + &String::from_iter(report.pairs.iter().enumerate().map(row)));
    }
    logger.log(FRAME_SUMMARY, &TextDocument::from_markdown(parts.join("\n\n")));
}
