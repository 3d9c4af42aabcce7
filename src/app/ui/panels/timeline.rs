//! The playback buttons, and the timeline.

use crate::app::ui::model::history::{FrameRow, RunHistory};
use crate::app::ui::model::playback::Playback;
use crate::app::ui::widgets::keys::pressed;
use crate::app::ui::widgets::{legend, style};
use bundleflow::output::viewing::state_colour;
use bundleflow::pipeline::Pace;
use eframe::egui::{
    Align, Button, Color32, ComboBox, DragValue, Key, Layout, Modifiers, Painter, Rect, Role,
    Sense, Ui, WidgetInfo, pos2, vec2,
};

const SPEEDS: [f64; 6] = [0.1, 0.25, 0.5, 1.0, 2.0, 4.0];
/// The states are drawn in this order, so the worst shows where frames share a pixel.
const STATES: [&str; 9] = [
    "tracked",
    "weak",
    "unlocalised",
    "suspect",
    "origin",
    "dropped",
    "predicted",
    "skipped",
    "lost",
];

const SEGMENT: Color32 = Color32::from_rgb(255, 190, 220);

fn speeds() -> impl Iterator<Item = Pace> {
    SPEEDS.into_iter().map(Pace::Times).chain([Pace::Full])
}

fn name(speed: Pace) -> String {
    if let Pace::Times(times) = speed { format!("{times}× speed") } else { "Full speed".into() }
}

pub fn ui(
    ui: &mut Ui,
    playback: &mut Playback,
    history: &RunHistory,
    earlier: Option<&RunHistory>,
    is_over: bool,
) {
    ui.add_space(4.0);
    ui.horizontal(|ui| buttons(ui, playback, history, is_over));
    let height = if earlier.is_some() { 44.0 } else { 32.0 };
    let (rect, response) =
        ui.allocate_exact_size(vec2(ui.available_width(), height), Sense::CLICK | Sense::DRAG);
    response.widget_info(|| WidgetInfo::labeled(Role::Slider, true, "Timeline"));
    let axis = Axis { rect, length: history.length().max(1) };
    let painter = ui.painter_at(rect.expand(2.0));
    let band = |top: f32, height: f32| {
        Rect::from_x_y_ranges(rect.x_range(), rect.top() + top..=rect.top() + top + height)
    };
    axis.states(&painter, band(10.0, 16.0), history, &history.rows);
    axis.marks(&painter, history);
    if let Some(earlier) = earlier {
        axis.states(&painter, band(28.0, 12.0), history, &earlier.rows);
    }
    for (width, colour) in [(4.0, Color32::BLACK), (2.0, Color32::WHITE)] {
        painter.vline(
            axis.x(playback.wanted() as f32 + 0.5),
            rect.top() + 6.0..=rect.bottom() - 2.0,
            (width, colour),
        );
    }
    if let Some(pointer) = response.interact_pointer_pos() {
        playback.seek(history, axis.index(pointer.x));
    } else if let Some(index) = response.hover_pos().map(|pointer| axis.index(pointer.x)) {
        let state =
            history.rows.get(index).map_or("not tracked yet".into(), |row| match &row.reason {
                Some(reason) => format!("{}: {reason}", row.state),
                None => row.state.into(),
            });
        response.on_hover_text_at_pointer(format!("frame {}, {state}", history.position(index)));
    }
}

fn buttons(ui: &mut Ui, playback: &mut Playback, history: &RunHistory, is_over: bool) {
    let button = |ui: &mut Ui, is_enabled: bool, text: &str, key: Key| {
        let clicked = ui.add_enabled(is_enabled, Button::new(text).min_size(vec2(52.0, 0.0)));
        let clicked = clicked.on_hover_text(key.name()).clicked();
        (pressed(ui, Modifiers::NONE, key) && is_enabled) || clicked
    };
    for (key, frames) in [(Key::ArrowLeft, -10), (Key::ArrowRight, 10)] {
        if pressed(ui, Modifiers::SHIFT, key) {
            playback.step(history, frames);
        }
    }
    for (key, index) in [(Key::Home, 0), (Key::End, usize::MAX)] {
        if pressed(ui, Modifiers::NONE, key) {
            playback.seek(history, index);
        }
    }
    let is_live = history.start.is_realtime && !is_over;
    let text = if playback.is_playing() {
        "Pause"
    } else if is_live {
        "Go live"
    } else {
        "Play"
    };
    if button(ui, true, text, Key::Space) {
        playback.toggle(history, is_over);
    }
    if button(ui, playback.wanted() > 0, "Back", Key::ArrowLeft) {
        playback.step(history, -1);
    }
    if button(ui, playback.wanted() + 1 < history.length(), "Step", Key::ArrowRight) {
        playback.step(history, 1);
    }
    let behind = playback.trouble_behind(history);
    if button(ui, behind.is_some(), "Previous trouble", Key::P) {
        playback.seek(history, behind.unwrap_or(0));
    }
    if button(ui, playback.may_have_trouble_ahead(history, is_over), "Next trouble", Key::N) {
        playback.find_next_trouble(history);
    }
    if !is_live {
        speed(ui, &mut playback.speed);
    }
    let last = history.position(history.length().saturating_sub(1));
    let mut position = history.position(playback.wanted());
    let field = DragValue::new(&mut position).range(history.position(0)..=last).prefix("frame ");
    if ui.add(field.update_while_editing(false)).on_hover_text("Click to type a frame").changed() {
        playback.seek(history, history.index(position));
    }
    ui.weak(format!("of {} to {last}", history.position(0)));

    let states = STATES
        .into_iter()
        .filter(|&state| state == "tracked" || history.rows.iter().any(|row| row.state == state));
    let has_segments = history.rows.iter().any(|row| row.begins_segment);
    let marks = [(style::KEYFRAME, "keyframe"), (style::LOOP, "loop")].into_iter();
    let marks = marks.chain(has_segments.then_some((SEGMENT, "new segment")));
    let legend =
        legend::swatches(states.map(|state| (style::rgb(state_colour(state)), state)).chain(marks));
    ui.with_layout(Layout::right_to_left(Align::Center), |ui| legend::show(ui, &legend));
}

fn speed(ui: &mut Ui, speed: &mut Pace) {
    let rank = |pace: Pace| if let Pace::Times(times) = pace { times } else { f64::INFINITY };
    if pressed(ui, Modifiers::NONE, Key::ArrowUp) {
        *speed = speeds().find(|&other| rank(other) > rank(*speed)).unwrap_or(*speed);
    }
    if pressed(ui, Modifiers::NONE, Key::ArrowDown) {
        *speed = speeds().filter(|&other| rank(other) < rank(*speed)).last().unwrap_or(*speed);
    }
    ComboBox::from_id_salt("speed").width(92.0).selected_text(name(*speed)).show_ui(ui, |ui| {
        speeds().for_each(|other| drop(ui.selectable_value(speed, other, name(other))));
    });
}

/// Frame numbers along the timeline.
struct Axis {
    rect: Rect,
    length: usize,
}

impl Axis {
    fn x(&self, index: f32) -> f32 {
        self.rect.left() + self.rect.width() * index / self.length as f32
    }

    fn index(&self, x: f32) -> usize {
        (((x - self.rect.left()) / self.rect.width() * self.length as f32) as usize)
            .min(self.length - 1)
    }

    /// `rows` may be another run's, and are placed by their positions among those of `history`.
    fn states(&self, painter: &Painter, band: Rect, history: &RunHistory, rows: &[FrameRow]) {
        painter.rect_filled(band, 0.0, Color32::from_gray(45));
        for state in STATES {
            let stretches =
                rows.chunk_by(|a, b| a.state == b.state).filter(|rows| rows[0].state == state);
            let mut drawn_to = f32::MIN;
            for rows in stretches {
                let left = self.x(history.index(rows[0].position) as f32);
                // Even one frame of many thousands is wide enough to be seen.
                let right = self
                    .x(history.index(rows[rows.len() - 1].position) as f32 + 1.0)
                    .max(left + 2.0);
                if right > drawn_to + 0.5 {
                    let colour = style::rgb(state_colour(state))
                        .gamma_multiply(if state == "tracked" { 0.7 } else { 1.0 });
                    painter.rect_filled(
                        Rect::from_x_y_ranges(left..=right, band.y_range()),
                        0.0,
                        colour,
                    );
                    drawn_to = right;
                }
            }
        }
    }

    fn marks(&self, painter: &Painter, history: &RunHistory) {
        let top = self.rect.top();
        let mut last = f32::MIN;
        let marked = |has: fn(&FrameRow) -> bool| {
            history
                .rows
                .iter()
                .enumerate()
                .filter(move |(_, row)| has(row))
                .map(|(index, _)| self.x(index as f32 + 0.5))
        };
        for x in marked(|row| row.is_keyframe) {
            if x >= last + 1.0 {
                painter.vline(x, top + 3.0..=top + 9.0, (2.0, style::KEYFRAME));
                last = x;
            }
        }
        for x in marked(|row| row.begins_segment) {
            painter.vline(x, top..=top + 26.0, (3.0, SEGMENT));
        }
        for x in marked(|row| row.closed_loop) {
            painter.circle_filled(pos2(x, top + 5.0), 3.5, style::LOOP);
        }
    }
}
