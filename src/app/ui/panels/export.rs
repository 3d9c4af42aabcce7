//! The menu that exports a finished run. It runs `export` as a program of its own, which outlives the window.

use crate::app::ui::widgets::style;
use eframe::egui::{Button, Label, RichText, Ui};
use std::path::Path;
use std::process::{Command, Output};
use std::thread::JoinHandle;
use std::time::Duration;

/// Each with its flags, and the name that follows them in the run's folder.
const EXPORTS: [(&str, &[&str], &str); 7] = [
    ("Textured mesh (GLB)", &["--triangles", "200000", "--mesh"], "mesh.glb"),
    ("Textured mesh (OBJ)", &["--triangles", "200000", "--mesh"], "mesh.obj"),
    ("Full mesh (PLY)", &["--mesh"], "mesh.ply"),
    ("Point cloud (PLY)", &["--cloud"], "cloud.ply"),
    ("Photos for COLMAP", &["--colmap"], "colmap"),
    ("Photos for nerfstudio", &["--nerfstudio"], "nerfstudio"),
    ("Nav2 map", &["--occupancy"], "nav2.yaml"),
];

#[derive(Default)]
pub struct ExportMenu {
    working: Option<JoinHandle<std::io::Result<Output>>>,
    /// The last line that the last export printed.
    result: Option<Result<String, String>>,
}

impl ExportMenu {
    /// `run` is a folder or a map, once it has been saved.
    pub fn ui(&mut self, ui: &mut Ui, run: Option<&Path>) {
        if let Some(ended) = self.working.take_if(|own| own.is_finished()) {
            let output = ended.join().unwrap_or(Err(std::io::ErrorKind::Interrupted.into()));
            self.result =
                Some(output.map_err(|error| format!("cannot export: {error}")).and_then(last_line));
        }
        match run.filter(|_| self.working.is_none()) {
            Some(run) => _ = ui.menu_button("Export", |ui| self.choices(ui, run)),
            None => {
                _ = ui
                    .add_enabled(false, Button::new("Export"))
                    .on_disabled_hover_text("The run, or the last export, has yet to end")
            }
        }
        if self.working.is_some() {
            ui.label("exporting…");
            ui.ctx().request_repaint_after(Duration::from_millis(200));
        } else if let Some(result) = &self.result {
            let text = result.as_ref().map_or_else(
                |error| RichText::new(error).color(style::BAD),
                |done| RichText::new(done).color(style::NOTE),
            );
            ui.add(Label::new(text).truncate());
        }
    }

    fn choices(&mut self, ui: &mut Ui, run: &Path) {
        for (title, flags, name) in EXPORTS {
            let path = if run.is_dir() { run.join(name) } else { run.with_file_name(name) };
            let title =
                if path.exists() { format!("{title}: replace {name}") } else { title.into() };
            if ui.button(title).on_hover_text(path.display().to_string()).clicked() {
                let run = run.to_owned();
                let export = move || {
                    let (run, path) = (std::path::absolute(run)?, std::path::absolute(path)?);
                    Command::new(std::env::current_exe()?)
                        .arg("export")
                        .arg(run)
                        .arg("--force")
                        .args(flags)
                        .arg(path)
                        .output()
                };
                match std::thread::Builder::new().name("export".into()).spawn(export) {
                    Ok(thread) => self.working = Some(thread),
                    Err(error) => {
                        self.result = Some(Err(format!("cannot start a thread: {error}")))
                    }
                }
            }
        }
    }
}

fn last_line(output: Output) -> Result<String, String> {
    let last = |bytes: &[u8]| {
        String::from_utf8_lossy(bytes).lines().last().unwrap_or("the export stopped").to_owned()
    };
    if output.status.success() { Ok(last(&output.stdout)) } else { Err(last(&output.stderr)) }
}
