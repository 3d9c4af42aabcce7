//! What is said in words: each frame's account, and the events of the run.

use super::camera::drawn_pairs;
use super::sheet::Sheet;
use crate::pipeline::{FrameReport, PairReport, Tracking};
use rerun::{TextDocument, TextLog, TextLogLevel};

pub(super) const ACCOUNT: &str = "frame";
pub(super) const EVENTS: &str = "events";

pub(super) fn warn(sheet: &Sheet, text: &str) {
    sheet.log(EVENTS, &TextLog::new(text).with_level(TextLogLevel::WARN));
}

pub(super) fn inform(sheet: &Sheet, text: &str) {
    sheet.log(EVENTS, &TextLog::new(text).with_level(TextLogLevel::INFO));
}

/// Tells what has changed since the frame before.
#[derive(Default)]
pub(super) struct Events {
    /// The last state but `dropped`, which a paced run may be in at every other frame.
    told: &'static str,
    was_frozen: bool,
}

impl Events {
    pub fn frame(&mut self, sheet: &Sheet, report: &FrameReport) {
        let state = report.tracking.state();
        if report.tracking == Tracking::Dropped {
            return;
        }
        let is_news = std::mem::replace(&mut self.told, state) != state;
        match report.tracking.reason() {
            Some(reason) if is_news || matches!(report.tracking, Tracking::Skipped(_)) => {
                warn(sheet, &format!("{state}: {reason}"));
            }
            None if is_news => inform(sheet, state),
            _ => {}
        }
        let was_frozen = std::mem::replace(&mut self.was_frozen, report.repeats.is_some());
        if let Some(part) = report.repeats.filter(|_| !was_frozen) {
            warn(sheet, &format!("the {part} of the frame before is repeated"));
        }
        if report.closed_loop {
            inform(sheet, "closed a loop");
        }
        if report.is_keyframe {
            sheet.log(EVENTS, &TextLog::new("new keyframe").with_level(TextLogLevel::DEBUG));
        }
    }
}

/// Logs a frame's state, its reason, and each pair's funnel and verdict.
pub(super) fn account(sheet: &Sheet, report: &FrameReport) {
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
    sheet.log(ACCOUNT, &TextDocument::from_markdown(parts.join("\n\n")));
}
