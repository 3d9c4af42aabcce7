//! The lines of text around the panels: the run's totals, its notes, and the frame's verdict.

use super::action::Action;
use super::data::PanelData;
use crate::app::job::RunStart;
use crate::app::ui::model::history::{FrameRow, RunHistory};
use crate::app::ui::model::run::RunStatus;
use crate::app::ui::widgets::keys::KEYS;
use crate::app::ui::widgets::style;
use eframe::egui::{Grid, Label, RichText, ScrollArea, Ui};

/// The counts of a run, and its error once it has ended.
fn totals(history: &RunHistory) -> String {
    let count = |has: fn(&FrameRow) -> bool| history.rows.iter().filter(|row| has(row)).count();
    let tracked = history.paths.frames().len();
    let frames = history.rows.len();
    let mut text =
        format!("{tracked} of {frames} tracked, keyframes {}", count(|row| row.is_keyframe));
    let summary = history.summary.as_ref();
    text += &format!(", loops {}", summary.map_or(count(|row| row.closed_loop), |all| all.loops));
    let Some(summary) = summary else { return text };
    let scope = match summary.segments[..] {
        [largest, _, ..] => {
            text += &format!(", {} segments", summary.segments.len());
            format!(" over the largest's {largest} frames")
        }
        _ => String::new(),
    };
    text + &summary.ate_cm.map_or(String::new(), |ate_cm| format!(", ATE {ate_cm:.2} cm{scope}"))
}

pub fn run(ui: &mut Ui, name: &str, history: &RunHistory) {
    let RunStart { info, backend, folder, .. } = &*history.start;
    let folder = folder.display();
    let state = if history.summary.is_some() { "saved in" } else { "writing to" };
    let depth = if info.baseline_m.is_some() { " with depth from stereo" } else { "" };
    ui.label(totals(history));
    ui.separator();
    let text = format!("{name}, {}{depth} on {backend}, {state} {folder}", info.size);
    ui.add(Label::new(RichText::new(text).weak()).truncate()).on_hover_text(format!(
        "{name}: {}\nCalibration: {}\nResults: {folder}",
        info.format, info.calibration_origin
    ));
}

/// Shows the earlier run's totals, and its count over the frames that this run has reached.
pub fn earlier(ui: &mut Ui, earlier: &RunHistory, history: &RunHistory) {
    let reached = history.rows.last().map_or(0, |row| row.position);
    let frames = earlier.rows.partition_point(|row| row.position <= reached);
    let mut text = String::from("Earlier run, the timeline's lower strip: ");
    if frames < earlier.rows.len() {
        let tracked = earlier.paths.frames().partition_point(|frame| frame.position <= reached);
        text += &format!("{tracked} of these {frames} tracked; in all ");
    }
    text += &totals(earlier);
    let differences = earlier.settings.differences_from(&history.settings);
    if !differences.is_empty() {
        text += &format!("; it had {}", differences.join(", "));
    }
    ui.add(Label::new(RichText::new(text).color(style::EARLIER)).truncate());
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

/// Shows the run's error, and its latest note unless the user has hidden that.
pub fn notes(ui: &mut Ui, status: &RunStatus, hidden: &mut Option<String>) {
    if let Some(error) = &status.error {
        ui.add(Label::new(RichText::new(error).color(style::BAD)).selectable(true));
    }
    let Some(latest) = status.notes.front().filter(|&latest| Some(latest) != hidden.as_ref())
    else {
        return;
    };
    ui.horizontal(|ui| {
        if ui.small_button("Hide").clicked() {
            *hidden = Some(latest.clone());
        }
        if status.notes.len() > 1 {
            ui.menu_button(format!("All {}", status.notes.len()), |ui| {
                ui.set_max_width(700.0);
                ScrollArea::vertical()
                    .show(ui, |ui| status.notes.iter().for_each(|note| drop(ui.label(note))));
            });
        }
        ui.add(Label::new(RichText::new(latest).color(style::NOTE)).truncate());
    });
}

/// Shows the frame's tracking state, and the reason for it.
pub fn verdict(ui: &mut Ui, data: &PanelData) -> Option<Action> {
    let row = data.row;
    let mut action = None;
    ui.strong(format!("Frame {}", row.position));
    ui.label(style::state(row.state));
    if row.begins_segment {
        ui.colored_label(style::BAD, "begins a new segment, not joined to the frames before");
    }
    let before = data.earlier.and_then(|earlier| earlier.row_at(row.position));
    if let Some(before) = before.filter(|before| before.state != row.state) {
        ui.colored_label(style::EARLIER, format!("(was {})", before.state));
    }
    if row.stats.is_some() && data.fetched.record.pictures.is_none() && data.may_fetch {
        let button = ui.button("Fetch pictures").on_hover_text("Replays up to this frame again");
        action =
            button.clicked().then(|| Action::Retry(Box::new(data.history.start.settings.clone())));
    }
    let mut facts: Vec<String> = row.reason.iter().cloned().collect();
    facts.extend(row.is_keyframe.then(|| "keyframe".into()));
    facts.extend(row.closed_loop.then(|| "closed a loop".into()));
    facts.extend(row.repeats.map(|part| format!("repeats the {part} of the frame before")));
    facts.extend(row.optical_flow.map(|used| format!("optical flow: {used}")));
    if let Some(stats) = row.stats {
        facts.push(format!("{} inliers in its best pair", stats.inliers));
        facts.push(format!("{:.0}% moving", 100.0 * stats.moving_share));
    }
    ui.add(Label::new(facts.join("  ·  ")).truncate());
    action
}
