//! The lines of text around the panels: the run's totals, its notes, and the frame's verdict.

use super::app::{Action, Scene};
use super::log::Log;
use super::look;
use super::run::Status;
use super::timeline::KEYS;
use crate::app::job::RunStart;
use eframe::egui::{Grid, Label, RichText, ScrollArea, Ui};

/// The counts of a run, and its error once it has ended.
fn totals(log: &Log) -> String {
    let count = |has: fn(&super::log::Row) -> bool| log.rows.iter().filter(|row| has(row)).count();
    let (tracked, frames) = (log.paths.frames().len(), log.rows.len());
    let mut text =
        format!("{tracked} of {frames} tracked, keyframes {}", count(|row| row.is_keyframe));
    let summary = log.summary.as_ref();
    text += &format!(", loops {}", summary.map_or(count(|row| row.closed_loop), |all| all.loops));
    let Some(summary) = summary else { return text };
    let whose = match summary.segments[..] {
        [largest, _, ..] => {
            text += &format!(", {} segments", summary.segments.len());
            format!(" over the largest's {largest} frames")
        }
        _ => String::new(),
    };
    text + &summary.ate_cm.map_or(String::new(), |ate_cm| format!(", ATE {ate_cm:.2} cm{whose}"))
}

pub fn run(ui: &mut Ui, name: &str, log: &Log) {
    let (RunStart { info, backend, .. }, folder) = (&*log.start, log.start.folder.display());
    let state = if log.summary.is_some() { "saved in" } else { "writing to" };
    let depth = if info.baseline_m.is_some() { " with depth from stereo" } else { "" };
    ui.label(totals(log));
    ui.separator();
    let told = format!("{name}, {}{depth} on {backend}, {state} {folder}", info.size);
    ui.add(Label::new(RichText::new(told).weak()).truncate()).on_hover_text(format!(
        "{name}: {}\nCalibration: {}\nResults: {folder}",
        info.format, info.calibration_origin
    ));
}

/// How the run before went, over the same frames while this one has not come as far.
pub fn earlier(ui: &mut Ui, earlier: &Log, log: &Log) {
    let reached = log.rows.last().map_or(0, |row| row.position);
    let frames = earlier.rows.partition_point(|row| row.position <= reached);
    let mut text = String::from("Earlier run, the timeline's lower strip: ");
    if frames < earlier.rows.len() {
        let tracked = earlier.paths.frames().partition_point(|frame| frame.position <= reached);
        text += &format!("{tracked} of these {frames} tracked; in all ");
    }
    text += &totals(earlier);
    let differences = earlier.settings.differences_from(&log.settings);
    if !differences.is_empty() {
        text += &format!("; it had {}", differences.join(", "));
    }
    ui.add(Label::new(RichText::new(text).color(look::EARLIER)).truncate());
}

pub fn keys(ui: &mut Ui) {
    ui.menu_button("Keys", |ui| {
        Grid::new("keys").show(ui, |ui| {
            for (key, does) in KEYS {
                ui.strong(key);
                ui.label(does);
                ui.end_row();
            }
        });
    });
}

/// The run's error, and its latest note unless that has been read.
pub fn notes(ui: &mut Ui, status: &Status, read: &mut Option<String>) {
    if let Some(error) = &status.error {
        ui.add(Label::new(RichText::new(error).color(look::BAD)).selectable(true));
    }
    let Some(latest) = status.notes.front().filter(|&latest| Some(latest) != read.as_ref()) else {
        return;
    };
    ui.horizontal(|ui| {
        if ui.small_button("Hide").clicked() {
            *read = Some(latest.clone());
        }
        if status.notes.len() > 1 {
            ui.menu_button(format!("All {}", status.notes.len()), |ui| {
                ui.set_max_width(700.0);
                ScrollArea::vertical()
                    .show(ui, |ui| status.notes.iter().for_each(|note| drop(ui.label(note))));
            });
        }
        ui.add(Label::new(RichText::new(latest).color(look::NOTE)).truncate());
    });
}

/// What became of the frame that is shown, and why.
pub fn verdict(ui: &mut Ui, scene: &Scene) -> Option<Action> {
    let (row, mut action) = (scene.row, None);
    ui.strong(format!("Frame {}", row.position));
    ui.label(look::state(row.state));
    if row.begins_segment {
        ui.colored_label(look::BAD, "begins a new segment, not joined to the frames before");
    }
    let before = scene.earlier.and_then(|earlier| earlier.row_at(row.position));
    if let Some(before) = before.filter(|before| before.state != row.state) {
        ui.colored_label(look::EARLIER, format!("(was {})", before.state));
    }
    if row.figures.is_some() && scene.shot.record.pictures.is_none() && scene.may_fetch {
        let button = ui.button("Fetch pictures").on_hover_text("Replays up to this frame again");
        action =
            button.clicked().then(|| Action::Retry(Box::new(scene.log.start.settings.clone())));
    }
    let mut facts: Vec<String> = row.reason.iter().cloned().collect();
    facts.extend(row.is_keyframe.then(|| "keyframe".into()));
    facts.extend(row.closed_loop.then(|| "closed a loop".into()));
    facts.extend(row.repeats.map(|part| format!("repeats the {part} of the frame before")));
    facts.extend(row.optical_flow.map(|used| format!("optical flow gave {used}")));
    if let Some(figures) = row.figures {
        facts.push(format!("{} inliers in its best pair", figures.inliers));
        facts.push(format!("{:.0}% moving", 100.0 * figures.moving_share));
    }
    ui.add(Label::new(facts.join("  ·  ")).truncate());
    action
}
