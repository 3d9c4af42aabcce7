//! The application: it owns the current run, draws the top bar, and carries out the panels' actions.

use super::model::loader::Loader;
use super::model::playback::Playback;
use super::model::run::RunThread;
use super::panels::action::Action;
use super::panels::open::OpenScreen;
use super::panels::pairs::PairInspector;
use super::panels::{bars, camera};
use super::widgets::keys::pressed;
use super::widgets::{layout, style};
use super::workspace::{OpenRun, Workspace};
use crate::app::camera::CameraRecorder;
use crate::app::hints;
use crate::app::job::{Input, Retry, RunObserver, RunRequest, Runner};
use bundleflow::pipeline::{Control, Pace, Settings};
use eframe::egui::{CentralPanel, Context, Key, Modifiers, Panel, Ui};
use std::time::Duration;

pub struct App {
    runner: Runner,
    speed: Pace,
    current: Option<OpenRun>,
    workspace: Workspace,
    /// Present while the screen for choosing an input is shown.
    open_screen: Option<OpenScreen>,
}

impl App {
    pub fn new(window: &Context, runner: Runner, input: Option<Input>, speed: Pace) -> Self {
        style::install(window);
        let mut app = Self {
            runner,
            speed,
            current: None,
            workspace: Workspace::default(),
            open_screen: None,
        };
        if let Some(input) = input {
            app.start_run(window, input, None, None);
        }
        app
    }

    /// Stops the run, waits until it has saved its results, and returns how it ended.
    pub fn close(self) -> anyhow::Result<()> {
        self.current.map_or(Ok(()), |current| current.run.finish())
    }

    pub fn ui(&mut self, ui: &mut Ui) {
        let dropped =
            ui.input(|input| input.raw.dropped_files.first().map(|file| file.path().to_owned()));
        let action = dropped.map(|path| Action::Open(Input::Recording(path))).or(self.panels(ui));
        if let Some(action) = action {
            self.act(ui.ctx(), action);
            ui.ctx().request_repaint();
        }
    }

    fn panels(&mut self, ui: &mut Ui) -> Option<Action> {
        let Some(current) = &mut self.current else {
            let screen = self.open_screen.get_or_insert_with(|| OpenScreen::new(None));
            return choose_input(ui, screen, None);
        };
        // The status is read before the history, so that a run which is over has all its rows.
        let status = current.run.status();
        let state = current.run.state.clone();
        let history = state.history.lock();
        let input = &current.run.request.input;
        let name = input_name(input);
        let Some(history) = &*history else {
            if status.is_over {
                let screen = self.open_screen.get_or_insert_with(|| OpenScreen::new(Some(input)));
                return choose_input(ui, screen, status.error.as_deref());
            }
            CentralPanel::default_margins().show(ui, |ui| {
                layout::placeholder(ui, ui.max_rect(), &format!("Opening {name}…"));
            });
            return None;
        };
        current.playback.advance(history, status.is_over);
        self.speed = current.playback.speed;
        if current.playback.is_playing() {
            ui.ctx().request_repaint_after(Duration::from_millis(30));
        }

        Panel::top("run").show(ui, |ui| {
            ui.add_space(3.0);
            ui.horizontal(|ui| {
                let is_open = self.open_screen.is_some();
                let text = if is_open { "Cancel" } else { "Open…" };
                let escaped = is_open && pressed(ui, Modifiers::NONE, Key::Escape);
                if ui.selectable_label(is_open, text).clicked() || escaped {
                    self.open_screen = (!is_open).then(|| OpenScreen::new(Some(input)));
                }
                ui.toggle_value(&mut self.workspace.shows_settings, "Settings");
                self.workspace.shows_settings ^= pressed(ui, Modifiers::NONE, Key::S);
                bars::keys(ui);
                current.export.ui(ui, history.summary.as_ref().map(|_| &*history.start.folder));
                ui.separator();
                bars::run(ui, &name, history);
            });
            if let Some(earlier) = &self.workspace.earlier {
                bars::earlier(ui, earlier, history);
            }
            if let Some(recorder) = &history.start.recorder {
                camera::ui(ui, recorder, &history.start.folder, &status, &state);
            }
            bars::notes(ui, &status, &mut current.hidden_note);
            ui.add_space(1.0);
        });
        match &mut self.open_screen {
            Some(screen) => choose_input(ui, screen, None),
            None => self.workspace.ui(ui, current, history, &status),
        }
    }

    fn act(&mut self, window: &Context, action: Action) {
        match action {
            Action::Seek(position) => self.seek(position),
            Action::Edit(key) => self.show_setting(key),
            Action::Open(_) | Action::Retry(_) if self.is_recording() => {
                self.open_screen = None;
                if let Some(current) = &self.current {
                    current.run.state.note("the camera is being recorded: stop that first");
                }
            }
            Action::Open(input) => {
                if let Input::Recording(path) = &input
                    && let Err(error) = bundleflow::source::recognise(path)
                {
                    let screen =
                        self.open_screen.get_or_insert_with(|| OpenScreen::new(Some(&input)));
                    screen.refusal = Some(hints::error(&error.into()));
                    return;
                }
                self.workspace.earlier = None;
                self.workspace.map = Default::default();
                self.start_run(window, input, None, None);
            }
            Action::Retry(settings) => self.retry(window, *settings),
        }
    }

    fn is_recording(&self) -> bool {
        let Some(current) = &self.current else { return false };
        let history = current.run.state.history.lock();
        let recorder = history.as_ref().and_then(|history| history.start.recorder.as_ref());
        recorder.and_then(CameraRecorder::current).is_some()
    }

    fn seek(&mut self, position: usize) {
        if let Some(current) = &mut self.current
            && let Some(history) = &*current.run.state.history.lock()
        {
            current.playback.seek(history, history.index(position));
        }
    }

    fn show_setting(&mut self, key: &str) {
        self.workspace.shows_settings = true;
        self.workspace.settings_filter = key.into();
        if let Some(panel) = self.current.as_mut().and_then(|current| current.settings.as_mut()) {
            panel.filter = key.into();
        }
    }

    /// Runs the same input with `settings`, up to the frame that is shown.
    fn retry(&mut self, window: &Context, settings: Settings) {
        let Some(current) = &mut self.current else { return };
        let locked = current.run.state.history.lock();
        let Some(history) = &*locked else { return };
        let is_camera = history.start.recorder.is_some();
        // A re-run that only fetches pictures keeps the earlier run that is being compared with.
        let is_new_comparison =
            settings != history.start.settings || self.workspace.earlier.is_none();
        if is_new_comparison && !is_camera {
            self.workspace.earlier = Some(history.clone());
        }
        self.workspace.settings_filter =
            current.settings.take().map_or(String::new(), |panel| panel.filter);
        let request = &current.run.request;
        let first_folder =
            request.retry.as_ref().map_or(&history.start.folder, |retry| &retry.first_folder);
        let retry = Retry { settings, first_folder: first_folder.clone() };
        let pause_at = if history.start.is_realtime {
            None
        } else {
            current.playback.shown(history).map(|index| history.position(index))
        };
        let input = request.input.clone();
        drop(locked);
        self.start_run(window, input, Some(retry), pause_at);
    }

    /// Replaces the current run. The new one plays, or runs to the position `pause_at` and waits.
    fn start_run(
        &mut self,
        window: &Context,
        input: Input,
        retry: Option<Retry>,
        pause_at: Option<usize>,
    ) {
        let control = Control::default();
        let playback = Playback::new(control.clone(), self.speed, pause_at);
        let previous = self.current.take().map(|current| current.run);
        let request = RunRequest { input, control, retry };
        let run = RunThread::spawn(window, self.runner.clone(), request, previous);
        self.current = Some(OpenRun {
            loader: Loader::new(window, run.state.clone()),
            run,
            playback,
            pairs: PairInspector::default(),
            settings: None,
            hidden_note: None,
            export: Default::default(),
        });
        self.open_screen = None;
        self.workspace.images.clear_cache();
        self.workspace.map.clear_cache();
    }
}

fn input_name(input: &Input) -> String {
    match input {
        Input::Demo => "the demo".into(),
        Input::Recording(path) => {
            path.file_name().unwrap_or(path.as_os_str()).display().to_string()
        }
        Input::Camera => "the camera".into(),
    }
}

fn choose_input(ui: &mut Ui, screen: &mut OpenScreen, error: Option<&str>) -> Option<Action> {
    CentralPanel::default_margins().show(ui, |ui| screen.ui(ui, error)).inner.map(Action::Open)
}
