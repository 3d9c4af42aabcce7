//! The opening screen: the demo, a camera, or a recording to choose, type or drop.

use crate::app::job::Input;
use crate::app::paths::{RECORDING_EXTENSIONS, has_extension};
use crate::app::ui::widgets::{layout, style};
use eframe::egui::{Button, Key, Rect, RichText, ScrollArea, TextEdit, Ui, vec2};
use std::path::{Path, PathBuf};

/// The listing stops here, since a folder of images may hold a great many.
const MAX_ENTRIES: usize = 20_000;

pub struct OpenScreen {
    /// Why the last path that was chosen here is no recording.
    pub refusal: Option<String>,
    path: String,
    folder: PathBuf,
    /// Its subfolders and then its recordings, each with whether it is a file.
    entries: Result<Vec<(bool, PathBuf)>, String>,
}

impl OpenScreen {
    /// Begins in the folder that holds `last`, or else in the working one.
    pub fn new(last: Option<&Input>) -> Self {
        let last =
            if let Some(Input::Recording(path)) = last { Some(path.as_path()) } else { None };
        let whole = std::path::absolute(last.unwrap_or(Path::new("./."))).unwrap_or_default();
        let mut ancestors = whole.ancestors().skip(usize::from(last.is_some()));
        let mut screen =
            Self::listing(ancestors.find(|path| path.is_dir()).unwrap_or(Path::new(".")));
        if let Some(path) = last {
            screen.path = path.display().to_string();
        }
        screen
    }

    fn listing(folder: &Path) -> Self {
        let entries = folder.read_dir().map(|entries| {
            let is_listed = |(is_file, path): &(bool, PathBuf)| {
                let is_hidden =
                    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
                !is_hidden && (!is_file || has_extension(path, RECORDING_EXTENSIONS))
            };
            let paths = entries.flatten().take(MAX_ENTRIES).map(|entry| entry.path());
            let mut entries: Vec<_> =
                paths.map(|path| (!path.is_dir(), path)).filter(is_listed).collect();
            entries.sort();
            entries
        });
        Self {
            refusal: None,
            path: folder.display().to_string(),
            folder: folder.into(),
            entries: entries.map_err(|error| format!("Cannot list this folder: {error}")),
        }
    }

    /// `error` is why the last input could not be tracked.
    pub fn ui(&mut self, ui: &mut Ui, error: Option<&str>) -> Option<Input> {
        let room = ui.max_rect().shrink(16.0);
        let column = Rect::from_center_size(room.center(), room.size().min(vec2(720.0, 760.0)));
        layout::within(ui, column, 0, |ui| {
            let mut input = None;
            ui.heading("Choose what to track");
            ui.add_space(10.0);
            for (choice, name, help) in [
                (Input::Demo, "Demo", "A generated room with a walking figure. It needs no file."),
                (Input::Camera, "Camera", "A RealSense that is plugged in."),
            ] {
                ui.horizontal(|ui| {
                    if ui.add(Button::new(name).min_size(vec2(90.0, 28.0))).clicked() {
                        input = Some(choice);
                    }
                    ui.label(help);
                });
            }
            ui.add_space(6.0);
            ui.separator();
            let label = ui.label("Recording: a .bag, .db3, .mcap, .mkv or .sens file, or a folder of images. Drop it here, or choose it.");
            ui.horizontal(|ui| {
                let open = Button::new("Open").min_size(vec2(90.0, 28.0));
                let clicked = ui.add_enabled(!self.path.trim().is_empty(), open).clicked();
                let field = TextEdit::singleline(&mut self.path).hint_text("its path").margin(6.0);
                let field = ui.add(field.desired_width(f32::INFINITY)).labelled_by(label.id);
                let entered = field.lost_focus() && ui.input(|input| input.key_pressed(Key::Enter));
                if (clicked || entered) && !self.path.trim().is_empty() {
                    input = Some(Input::Recording(parse_path(&self.path)));
                }
            });
            if let Some(error) = self.refusal.as_deref().or(error) {
                ui.add_space(6.0);
                ui.add(
                    eframe::egui::Label::new(RichText::new(error).color(style::BAD))
                        .selectable(true),
                );
            }
            ui.add_space(6.0);
            self.browse(ui).map(Input::Recording).or(input)
        })
    }

    /// A click enters a folder or opens a file.
    fn browse(&mut self, ui: &mut Ui) -> Option<PathBuf> {
        let mut chosen = None;
        ui.horizontal(|ui| {
            if ui.add_enabled(self.folder.parent().is_some(), Button::new("Up")).clicked() {
                chosen = self.folder.parent().map(|parent| (false, parent.to_owned()));
            }
            ui.add(
                eframe::egui::Label::new(RichText::new(self.folder.display().to_string()).weak())
                    .truncate(),
            );
        });
        ui.painter().rect_filled(ui.available_rect_before_wrap(), 3.0, style::BACKDROP);
        match &self.entries {
            Err(error) => drop(ui.colored_label(style::BAD, error)),
            Ok(entries) if entries.is_empty() => {
                ui.weak(
                    "  No folder or recording file is in here. If it holds the images, press Open.",
                );
            }
            Ok(entries) => {
                let area = ScrollArea::vertical().id_salt(&self.folder);
                let height = ui.spacing().interact_size.y;
                area.auto_shrink(false).show_rows(ui, height, entries.len(), |ui, rows| {
                    for (is_file, path) in &entries[rows] {
                        let name = path.file_name().unwrap_or_default().to_string_lossy();
                        let name = if *is_file {
                            RichText::new(name).color(style::OPTIMISED)
                        } else {
                            RichText::new(format!("{name}/"))
                        };
                        if ui.selectable_label(false, name).clicked() {
                            chosen = Some((*is_file, path.clone()));
                        }
                    }
                });
            }
        }
        let (is_file, path) = chosen?;
        if !is_file {
            *self = Self::listing(&path);
        }
        is_file.then_some(path)
    }
}

/// Reads a typed or pasted path, which may be in quotes or begin with `~/`.
fn parse_path(text: &str) -> PathBuf {
    let text = text.trim().trim_matches(['"', '\'']);
    let from_home = text.strip_prefix("~/").zip(std::env::home_dir());
    from_home.map_or(text.into(), |(rest, home)| home.join(rest))
}
