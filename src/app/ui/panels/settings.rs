//! The settings panel: edit, re-run and save.

use super::action::Action;
use crate::app::ui::model::history::RunHistory;
use crate::app::ui::widgets::style;
use bundleflow::pipeline::{Settings, SettingsError};
use eframe::egui::{
    Align, Button, CollapsingHeader, Layout, Panel, RichText, ScrollArea, TextEdit, Ui,
};
use std::io::{ErrorKind, Write};

/// The unit of a setting, by the suffix of its name.
const UNITS: [(&str, &str); 13] = [
    ("_m", "m"),
    ("_m2", "m²"),
    ("_s", "s"),
    ("_px", "px"),
    ("_rad", "rad"),
    ("_sigmas", "sigmas"),
    ("_frames", "frames"),
    ("_inliers", "matches"),
    ("_matches", "matches"),
    ("_odds", "log-odds"),
    ("_share", "share"),
    ("min_contrast", "levels"),
    ("intensity_sigma", "levels"),
];

struct Entry {
    key: String,
    /// The setting's explanation, which neighbouring settings may share.
    help: String,
    /// The value that the run has.
    running: String,
    /// The value in the text field.
    text: String,
}

pub struct SettingsPanel {
    pub filter: String,
    /// The run's settings after its last scheduled change.
    running: Settings,
    /// How many frames the recording has.
    frames: Option<usize>,
    entries: Vec<Entry>,
    edited: Result<Settings, String>,
    path: String,
    /// The message about the last save or re-run.
    feedback: Option<Result<String, String>>,
    may_replace: bool,
}

/// The comment above `table.key`, or above the keys before it, in `config/default.toml`.
fn help(key: &str) -> String {
    let (table, name) = key.split_once('.').unwrap_or_default();
    let lines = Settings::DEFAULT_TOML.lines().skip_while(|line| *line != format!("[{table}]"));
    let above: Vec<_> = lines.take_while(|line| line.split(" =").next() != Some(name)).collect();
    let comment =
        above.iter().rev().map(|line| line.strip_prefix("# ")).skip_while(Option::is_none);
    let mut comment: Vec<_> = comment.map_while(|line| line).collect();
    comment.reverse();
    comment.join(" ")
}

impl SettingsPanel {
    pub fn new(history: &RunHistory, filter: String) -> Self {
        let running = history.settings.clone();
        let entry = |(key, text): (String, String)| Entry {
            help: help(&key),
            key,
            running: text.clone(),
            text,
        };
        Self {
            filter,
            frames: history.start.info.frames,
            entries: running.values().into_iter().map(entry).collect(),
            edited: Ok(running.clone()),
            running,
            path: history.start.folder.join("settings.toml").display().to_string(),
            feedback: None,
            may_replace: false,
        }
    }

    /// `position` is the shown frame's position in the recording.
    pub fn ui(
        &mut self,
        ui: &mut Ui,
        history: &RunHistory,
        position: Option<usize>,
    ) -> Option<Action> {
        let action =
            Panel::bottom("apply").show(ui, |ui| self.buttons(ui, history, position)).inner;
        ui.add_space(4.0);
        ui.horizontal(|ui| {
            let label = ui.label("Find");
            ui.add(
                TextEdit::singleline(&mut self.filter)
                    .hint_text("a name or a word")
                    .desired_width(f32::INFINITY),
            )
            .labelled_by(label.id);
        });
        let filter = self.filter.trim().to_lowercase();
        let mut changed = false;
        let is_by_name = self.entries.iter().any(|entry| entry.key.contains(&filter));
        let is_found = |entry: &&mut Entry| {
            if is_by_name {
                entry.key.contains(&filter)
            } else {
                entry.help.to_lowercase().contains(&filter)
            }
        };
        let table = |entry: &Entry| entry.key.split('.').next().unwrap_or_default().to_owned();
        ScrollArea::vertical().auto_shrink(false).show(ui, |ui| {
            let mut found: Vec<_> = self.entries.iter_mut().filter(is_found).collect();
            if found.is_empty() {
                ui.weak("No setting mentions that.");
            }
            for entries in found.chunk_by_mut(|a, b| table(a) == table(b)) {
                let header = CollapsingHeader::new(RichText::new(table(entries[0])).strong());
                header.open((!filter.is_empty()).then_some(true)).show_unindented(ui, |ui| {
                    for group in entries.chunk_by_mut(|a, b| a.help == b.help) {
                        group.iter_mut().for_each(|entry| changed |= row(ui, entry));
                        ui.label(RichText::new(&group[0].help).small().weak());
                        ui.add_space(4.0);
                    }
                });
            }
        });
        if changed {
            self.read_edits();
        }
        action
    }

    fn edits(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.text.trim() != entry.running)
    }

    fn read_edits(&mut self) {
        let assignments: Vec<_> =
            self.edits().map(|entry| format!("{}={}", entry.key, entry.text)).collect();
        let mut edited = self.running.clone();
        self.edited = match (edited.set(&assignments), self.frames) {
            (Err(SettingsError::Unreadable(_)), _) => {
                Err("Give each setting a number, such as 7 or 0.25.".into())
            }
            (Err(error), _) => Err(error.to_string()),
            (_, Some(frames)) if edited.capture.count(frames) == 0 => {
                Err(format!("`capture` chooses none of the {frames} frames"))
            }
            _ => Ok(edited),
        };
        self.feedback = None;
    }

    fn buttons(
        &mut self,
        ui: &mut Ui,
        history: &RunHistory,
        position: Option<usize>,
    ) -> Option<Action> {
        ui.add_space(4.0);
        for change in &history.start.settings.changes {
            ui.weak(format!(
                "From frame {} this run has {}",
                change.from_frame,
                change.set.join(", ")
            ));
        }
        let edits: Vec<_> =
            self.edits().map(|entry| format!("{} = {}", entry.key, entry.text)).collect();
        match (&self.edited, &self.feedback) {
            (Err(error), _) => ui.colored_label(style::BAD, error),
            (_, Some(Ok(message))) => ui.colored_label(style::OPTIMISED, message),
            (_, Some(Err(message))) => ui.colored_label(style::BAD, message),
            _ if edits.is_empty() => ui.weak("Nothing has been edited."),
            _ => ui.colored_label(style::LIVE, edits.join(", ")),
        };
        let edited = self.edited.clone().ok();
        let is_camera = history.start.recorder.is_some();
        let mut action = None;
        ui.horizontal(|ui| {
            let (text, help) = match is_camera {
                true => ("Restart", "Saves this run, and starts another with these settings"),
                false => ("Re-run", "Replays from the start with these settings, up to this frame"),
            };
            if ui.add_enabled(edited.is_some(), Button::new(text)).on_hover_text(help).clicked() {
                action = edited.clone().map(Box::new).map(Action::Retry);
            }
            if !is_camera && let Some(position) = position {
                let button = Button::new("Re-run, changed from here");
                let help = format!(
                    "Replays from the start as before, and with these settings from frame \
                 {position}"
                );
                let button = ui.add_enabled(edited.is_some(), button).on_hover_text(help);
                if button.clicked()
                    && let Some(edited) = &edited
                {
                    match history.start.settings.changing_to(edited, position) {
                        Ok(changing) => action = Some(Action::Retry(Box::new(changing))),
                        Err(error) => self.feedback = Some(Err(error.to_string())),
                    }
                }
            }
            if ui.add_enabled(!edits.is_empty(), Button::new("Undo")).clicked() {
                self.entries.iter_mut().for_each(|entry| entry.text.clone_from(&entry.running));
                self.read_edits();
            }
        });
        ui.horizontal(|ui| {
            let text = if self.may_replace { "Replace" } else { "Save as" };
            let button = ui.add_enabled(edited.is_some(), Button::new(text));
            let field = ui.add(TextEdit::singleline(&mut self.path).desired_width(f32::INFINITY));
            self.may_replace &= !field.labelled_by(button.id).changed();
            if button.clicked()
                && let Some(edited) = edited
            {
                self.save(edited);
            }
        });
        ui.add_space(2.0);
        action
    }

    fn save(&mut self, mut settings: Settings) {
        // The file is for any recording, so it names neither this one's camera nor its frames.
        let stereo = std::mem::take(&mut settings.capture).stereo;
        settings.capture.stereo = stereo;
        settings.calibration = None;
        let mut options = std::fs::File::options();
        options.write(true).create_new(!self.may_replace).create(true).truncate(true);
        let saved = options
            .open(&self.path)
            .and_then(|mut file| file.write_all(settings.to_toml().as_bytes()));
        self.may_replace =
            saved.as_ref().is_err_and(|error| error.kind() == ErrorKind::AlreadyExists);
        self.feedback = Some(match saved {
            Ok(()) => Ok(format!("Saved. Use it with --config {}", self.path)),
            Err(_) if self.may_replace => {
                Err("That file exists. Replace it, or change the name.".into())
            }
            Err(error) => Err(format!("Cannot write {}: {error}", self.path)),
        });
    }
}

/// Draws one setting, and returns whether it was edited.
fn row(ui: &mut Ui, entry: &mut Entry) -> bool {
    let name = entry.key.split_once('.').unwrap_or_default().1;
    let colour = if entry.text.trim() == entry.running { style::TEXT } else { style::LIVE };
    let edited = ui.horizontal(|ui| {
        let label =
            ui.colored_label(colour, name).on_hover_text(format!("This run has {}", entry.running));
        ui.with_layout(Layout::right_to_left(Align::Center), |ui| {
            let unit = UNITS.iter().find(|(end, _)| name.ends_with(end)).map_or("", |unit| unit.1);
            ui.add_sized(
                [50.0, 18.0],
                eframe::egui::Label::new(RichText::new(unit).small().weak()),
            );
            let field = match entry.running.parse::<bool>() {
                Ok(_) => {
                    let mut is_on = entry.text == "true";
                    let field = ui.checkbox(&mut is_on, "");
                    entry.text = is_on.to_string();
                    field
                }
                Err(_) => ui.add(
                    TextEdit::singleline(&mut entry.text).id_salt(&entry.key).desired_width(64.0),
                ),
            };
            field.labelled_by(label.id).changed()
        })
    });
    edited.inner.inner
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_setting_has_its_own_help() {
        for (key, _) in Settings::default().values() {
            assert!(help(&key).len() > 20, "{key}");
        }
        assert_eq!(help("verify.min_inliers"), "The fewest inliers of an accepted pair.");
        assert_eq!(help("depth.max_m"), help("depth.min_m"));
    }
}
