//! The layout below the top bar: the tabs, the settings panel and the timeline.

use super::model::history::RunHistory;
use super::model::loader::{FetchRequest, Loader};
use super::model::playback::Playback;
use super::model::run::{RunStatus, RunThread};
use super::panels::action::Action;
use super::panels::data::PanelData;
use super::panels::export::ExportMenu;
use super::panels::images::ImagePanes;
use super::panels::map::MapView;
use super::panels::pairs::PairInspector;
use super::panels::plots::Chart;
use super::panels::settings::SettingsPanel;
use super::panels::{bars, plots, timeline};
use super::widgets::keys::pressed;
use super::widgets::layout;
use eframe::egui::{CentralPanel, Key, Modifiers, Panel, Ui};

#[derive(Clone, Copy, Default, PartialEq)]
enum Tab {
    #[default]
    Overview,
    Pairs,
    Map,
    Plots,
    Imu,
}

const TABS: [(Tab, &str, Key); 5] = [
    (Tab::Overview, "Overview", Key::Num1),
    (Tab::Pairs, "Pairs", Key::Num2),
    (Tab::Map, "Map", Key::Num3),
    (Tab::Plots, "Plots", Key::Num4),
    (Tab::Imu, "IMU", Key::Num5),
];

/// A run, with the state of the panels that lasts only as long as it does.
pub struct OpenRun {
    pub run: RunThread,
    pub playback: Playback,
    pub loader: Loader,
    pub pairs: PairInspector,
    pub settings: Option<SettingsPanel>,
    pub export: ExportMenu,
    /// The last note that the user hid.
    pub hidden_note: Option<String>,
}

/// The state of the panels that carries over from one run to the next.
#[derive(Default)]
pub struct Workspace {
    tab: Tab,
    pub shows_settings: bool,
    pub images: ImagePanes,
    pub map: MapView,
    /// The run before the last change of settings.
    pub earlier: Option<RunHistory>,
    /// The search text that the next settings panel starts with.
    pub settings_filter: String,
}

impl Workspace {
    pub fn ui(
        &mut self,
        ui: &mut Ui,
        current: &mut OpenRun,
        history: &RunHistory,
        status: &RunStatus,
    ) -> Option<Action> {
        let OpenRun { playback, loader, pairs, settings, .. } = current;
        Panel::bottom("playback").show(ui, |ui| {
            timeline::ui(ui, playback, history, self.earlier.as_ref(), status.is_over);
        });
        let position = playback.shown(history).map(|index| history.position(index));
        let mut action = None;
        if self.shows_settings {
            let panel = settings
                .get_or_insert_with(|| SettingsPanel::new(history, self.settings_filter.clone()));
            let side = Panel::right("settings").default_size(330.0).size_range(330.0..=560.0);
            action = side.show(ui, |ui| panel.ui(ui, history, position)).inner;
        }
        let fetched = position.and_then(|position| {
            let with_pair = self.tab == Tab::Pairs;
            loader.get(FetchRequest { position, with_pair, target: pairs.target }, &history.lens)
        });
        let central = CentralPanel::default_margins().show(ui, |ui| {
            let row = fetched.as_ref().and_then(|fetched| history.row_at(fetched.position));
            let (Some(fetched), Some(row)) = (fetched.as_deref(), row) else {
                let text = if status.is_over && position.is_none() {
                    "There were no frames."
                } else {
                    "Waiting for the first frame…"
                };
                layout::placeholder(ui, ui.max_rect(), text);
                return None;
            };
            let may_fetch = !history.start.is_realtime
                && !playback.is_playing()
                && position == Some(row.position);
            // The earlier run is moved out meanwhile, since the tabs borrow all of `self`.
            let earlier = self.earlier.take();
            let data = PanelData { history, earlier: earlier.as_ref(), row, fetched, may_fetch };
            let action = self.tabs(ui, pairs, &data);
            self.earlier = earlier;
            action
        });
        central.inner.or(action)
    }

    fn tabs(&mut self, ui: &mut Ui, pairs: &mut PairInspector, data: &PanelData) -> Option<Action> {
        let shown = self.tab;
        let heading = ui.horizontal(|ui| {
            let has_imu = data.history.start.info.imu.is_some();
            for (tab, name, key) in TABS.into_iter().filter(|own| own.0 != Tab::Imu || has_imu) {
                if ui.selectable_label(shown == tab, name).clicked()
                    || pressed(ui, Modifiers::NONE, key)
                {
                    self.tab = tab;
                    ui.ctx().request_repaint();
                }
            }
            ui.separator();
            bars::verdict(ui, data)
        });
        ui.separator();
        let body =
            layout::within(ui, ui.available_rect_before_wrap(), shown as usize, |ui| match shown {
                Tab::Overview => self.overview(ui, data),
                Tab::Pairs => pairs.ui(ui, data),
                Tab::Map => self.map.ui(ui, data),
                Tab::Plots => plots::grid(ui, data, &Chart::all(data.history), 2),
                Tab::Imu => plots::grid(ui, data, &Chart::OF_IMU, 2),
            });
        body.or(heading.inner)
    }

    /// The images are as large as the height allows, and the map and two plots take the rest.
    fn overview(&mut self, ui: &mut Ui, data: &PanelData) -> Option<Action> {
        const MIN_RIGHT_WIDTH: f32 = 270.0;
        let whole = ui.max_rect();
        let size = data.image_size();
        let width = self.images.natural_width(whole.height(), size.x / size.y);
        let split =
            whole.left() + width.min(whole.width() - MIN_RIGHT_WIDTH).min(0.7 * whole.width());
        let (left, mut right) = whole.split_left_right_at_x(split);
        layout::within(ui, left, 0, |ui| self.images.ui(ui, data));
        right.min.x += 10.0;
        let (map, mut charts) = right.split_top_bottom_at_fraction(0.58);
        charts.min.y += 4.0;
        let action = layout::within(ui, map, 1, |ui| self.map.ui(ui, data));
        layout::within(ui, charts, 2, |ui| plots::grid(ui, data, &Chart::all(data.history)[..2], 1))
            .or(action)
    }
}
