//! The window's state, and where its panels go.

use super::images::ImagePanes;
use super::loader::{Loader, Shot, Wish};
use super::log::{Log, Row};
use super::map::MapView;
use super::open::OpenScreen;
use super::pairs::PairInspector;
use super::plots::{self, Chart};
use super::run::{Run, Status};
use super::settings::SettingsPanel;
use super::timeline::{self, pressed};
use super::transport::Transport;
use super::{bars, camera, look};
use crate::app::camera::CameraRecorder;
use crate::app::job::{Input, Retry, RunObserver, RunRequest, Runner};
use bundleflow::pipeline::{Control, Pace, Settings};
use eframe::egui::{CentralPanel, Context, Key, Modifiers, Panel, Ui, Vec2, vec2};
use std::time::Duration;

/// What a panel asks for.
pub enum Action {
    /// Show the frame at this position.
    Seek(usize),
    /// Show this setting.
    Edit(&'static str),
    Retry(Box<Settings>),
    Open(Input),
}

/// What the panels show.
pub struct Scene<'a> {
    pub log: &'a Log,
    pub earlier: Option<&'a Log>,
    pub row: &'a Row,
    pub shot: &'a Shot,
    /// Whether a replay up to this frame would bring back its pictures.
    pub may_fetch: bool,
}

impl<'a> Scene<'a> {
    pub fn size(&self) -> Vec2 {
        vec2(self.log.lens.size().width as f32, self.log.lens.size().height as f32)
    }

    /// Why the frame has no record, or no pictures in it.
    pub fn why_missing(&self) -> &'static str {
        match self.row.figures {
            None => "This frame never reached the tracker.",
            Some(_) => "These pictures were let go, so as not to slow tracking or fill the disk.",
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Tab {
    #[default]
    Overview,
    Pairs,
    Map,
    Plots,
}

const TABS: [(Tab, &str, Key); 4] = [
    (Tab::Overview, "Overview", Key::Num1),
    (Tab::Pairs, "Pairs", Key::Num2),
    (Tab::Map, "Map", Key::Num3),
    (Tab::Plots, "Plots", Key::Num4),
];

/// A run, and what belongs to it alone.
struct Current {
    run: Run,
    transport: Transport,
    loader: Loader,
    pairs: PairInspector,
    settings: Option<SettingsPanel>,
    read_note: Option<String>,
}

#[derive(Default)]
struct Views {
    tab: Tab,
    shows_settings: bool,
    images: ImagePanes,
    map: MapView,
    /// The run before the last change of settings.
    earlier: Option<Log>,
    /// What the settings panel is to look for when it is made.
    filter: String,
}

pub struct App {
    runner: Runner,
    speed: Pace,
    current: Option<Current>,
    views: Views,
    opening: Option<OpenScreen>,
}

impl App {
    pub fn new(window: &Context, runner: Runner, input: Option<Input>, speed: Pace) -> Self {
        look::install(window);
        let mut app = Self { runner, speed, current: None, views: Views::default(), opening: None };
        input.into_iter().for_each(|input| app.act(window, Action::Open(input)));
        app
    }

    /// Stops the run, waits until it has saved its results, and says how it ended.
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
            return choose(ui, self.opening.get_or_insert_with(|| OpenScreen::new(None)), None);
        };
        // Before the log, so that a run which is over has all its rows.
        let (status, shared) = (current.run.status(), current.run.shared.clone());
        let (log, input) = (shared.log.lock(), &current.run.request.input);
        let name = match input {
            Input::Demo => "the demo".into(),
            Input::Recording(path) => {
                path.file_name().unwrap_or(path.as_os_str()).display().to_string()
            }
            Input::Camera => "the camera".into(),
        };
        let Some(log) = &*log else {
            if status.is_over {
                let screen = self.opening.get_or_insert_with(|| OpenScreen::new(Some(input)));
                return choose(ui, screen, status.error.as_deref());
            }
            CentralPanel::default_margins().show(ui, |ui| {
                look::placeholder(ui, ui.max_rect(), &format!("Opening {name}…"));
            });
            return None;
        };
        current.transport.advance(log, status.is_over);
        self.speed = current.transport.speed;
        if current.transport.is_playing() {
            ui.ctx().request_repaint_after(Duration::from_millis(30));
        }

        Panel::top("run").show(ui, |ui| {
            ui.add_space(3.0);
            ui.horizontal(|ui| {
                let (is_open, text) =
                    self.opening.as_ref().map_or((false, "Open…"), |_| (true, "Cancel"));
                let leaves = is_open && pressed(ui, Modifiers::NONE, Key::Escape);
                if ui.selectable_label(is_open, text).clicked() || leaves {
                    let screen = OpenScreen::new(Some(&current.run.request.input));
                    self.opening = self.opening.is_none().then_some(screen);
                }
                ui.toggle_value(&mut self.views.shows_settings, "Settings");
                self.views.shows_settings ^= pressed(ui, Modifiers::NONE, Key::S);
                bars::keys(ui);
                ui.separator();
                bars::run(ui, &name, log);
            });
            self.views.earlier.iter().for_each(|earlier| bars::earlier(ui, earlier, log));
            if let Some(recorder) = &log.start.recorder {
                camera::ui(ui, recorder, &log.start.folder, &status, &shared);
            }
            bars::notes(ui, &status, &mut current.read_note);
            ui.add_space(1.0);
        });
        match &mut self.opening {
            Some(screen) => choose(ui, screen, None),
            None => self.views.ui(ui, current, log, &status),
        }
    }

    fn act(&mut self, window: &Context, action: Action) {
        let shared = self.current.as_ref().map(|current| current.run.shared.clone());
        let log = shared.as_ref().map(|shared| shared.log.lock());
        let running = self.current.as_mut().zip(log.as_ref().and_then(|log| log.as_ref()));
        let (input, retry, position) = match (action, running) {
            (Action::Open(_) | Action::Retry(_), Some((current, log)))
                if log.start.recorder.as_ref().and_then(CameraRecorder::current).is_some() =>
            {
                self.opening = None;
                return current.run.shared.note("the camera is being recorded: stop that first");
            }
            (Action::Open(input), _) => {
                (self.views.earlier, self.views.map) = Default::default();
                (input, None, None)
            }
            (_, None) => return,
            (Action::Seek(position), Some((current, log))) => {
                return current.transport.seek(log, log.index(position));
            }
            (Action::Edit(key), Some((current, _))) => {
                (self.views.shows_settings, self.views.filter) = (true, key.into());
                return current.settings.iter_mut().for_each(|panel| panel.filter = key.into());
            }
            (Action::Retry(settings), Some((current, log))) => {
                let (request, is_camera) = (&current.run.request, log.start.recorder.is_some());
                let is_news = *settings != log.start.settings || self.views.earlier.is_none();
                if is_news && !is_camera {
                    self.views.earlier = Some(log.clone());
                }
                self.views.filter =
                    current.settings.take().map_or(String::new(), |panel| panel.filter);
                let first =
                    request.retry.as_ref().map_or(&log.start.folder, |retry| &retry.first_folder);
                let shown = current.transport.shown(log).filter(|_| !log.start.is_realtime);
                (
                    request.input.clone(),
                    Some(Retry { settings: *settings, first_folder: first.clone() }),
                    shown.map(|at| log.position(at)),
                )
            }
        };
        drop(log);
        let control = Control::default();
        let transport = Transport::new(control.clone(), self.speed, position);
        let earlier = self.current.take().map(|current| current.run);
        let run =
            Run::spawn(window, self.runner.clone(), RunRequest { input, control, retry }, earlier);
        let loader = Loader::new(window, run.shared.clone());
        let pairs = PairInspector::default();
        self.current =
            Some(Current { run, transport, loader, pairs, settings: None, read_note: None });
        self.opening = None;
        self.views.images.forget();
        self.views.map.forget();
    }
}

fn choose(ui: &mut Ui, screen: &mut OpenScreen, error: Option<&str>) -> Option<Action> {
    CentralPanel::default_margins().show(ui, |ui| screen.ui(ui, error)).inner.map(Action::Open)
}

impl Views {
    fn ui(
        &mut self,
        ui: &mut Ui,
        current: &mut Current,
        log: &Log,
        status: &Status,
    ) -> Option<Action> {
        let Current { transport, loader, pairs, settings, .. } = current;
        Panel::bottom("transport").show(ui, |ui| {
            timeline::ui(ui, transport, log, self.earlier.as_ref(), status.is_over);
        });
        let position = transport.shown(log).map(|index| log.position(index));
        let mut action = None;
        if self.shows_settings {
            let panel =
                settings.get_or_insert_with(|| SettingsPanel::new(log, self.filter.clone()));
            let side = Panel::right("settings").default_size(330.0).size_range(330.0..=560.0);
            action = side.show(ui, |ui| panel.ui(ui, log, position)).inner;
        }
        let wish =
            |position| Wish { position, with_pair: self.tab == Tab::Pairs, target: pairs.target };
        let shot = position.and_then(|position| loader.get(wish(position), &log.lens));
        let central = CentralPanel::default_margins().show(ui, |ui| {
            let Some((shot, row)) =
                shot.as_deref().and_then(|shot| Some((shot, log.row_at(shot.position)?)))
            else {
                let text = if status.is_over && position.is_none() {
                    "There were no frames."
                } else {
                    "Waiting for the first frame…"
                };
                look::placeholder(ui, ui.max_rect(), text);
                return None;
            };
            let may_fetch =
                !log.start.is_realtime && !transport.is_playing() && position == Some(row.position);
            let earlier = self.earlier.take();
            let action = self.tabs(
                ui,
                pairs,
                &Scene { log, earlier: earlier.as_ref(), row, shot, may_fetch },
            );
            self.earlier = earlier;
            action
        });
        central.inner.or(action)
    }

    fn tabs(&mut self, ui: &mut Ui, pairs: &mut PairInspector, scene: &Scene) -> Option<Action> {
        let shown = self.tab;
        let heading = ui.horizontal(|ui| {
            for (tab, name, key) in TABS {
                if ui.selectable_label(shown == tab, name).clicked()
                    || pressed(ui, Modifiers::NONE, key)
                {
                    self.tab = tab;
                    ui.ctx().request_repaint();
                }
            }
            ui.separator();
            bars::verdict(ui, scene)
        });
        ui.separator();
        let body =
            look::within(ui, ui.available_rect_before_wrap(), shown as usize, |ui| match shown {
                Tab::Overview => self.overview(ui, scene),
                Tab::Pairs => pairs.ui(ui, scene),
                Tab::Map => self.map.ui(ui, scene),
                Tab::Plots => plots::grid(ui, scene, &Chart::all(scene.log), 2),
            });
        body.or(heading.inner)
    }

    /// The images as large as the height allows, and the map and two plots in what is left.
    fn overview(&mut self, ui: &mut Ui, scene: &Scene) -> Option<Action> {
        const LEAST_REST: f32 = 270.0;
        let (whole, size) = (ui.max_rect(), scene.size());
        let width = self.images.natural_width(whole.height(), size.x / size.y);
        let split = whole.left() + width.min(whole.width() - LEAST_REST).min(0.7 * whole.width());
        let (left, mut right) = whole.split_left_right_at_x(split);
        look::within(ui, left, 0, |ui| self.images.ui(ui, scene));
        right.min.x += 10.0;
        let (map, mut charts) = right.split_top_bottom_at_fraction(0.58);
        charts.min.y += 4.0;
        let action = look::within(ui, map, 1, |ui| self.map.ui(ui, scene));
        look::within(ui, charts, 2, |ui| plots::grid(ui, scene, &Chart::all(scene.log)[..2], 1))
            .or(action)
    }
}
