//! Places widgets and text at given rectangles.

use super::style::BACKDROP;
use eframe::egui::{Label, Rect, RichText, TextStyle, Ui, UiBuilder, Vec2, vec2};

/// Lays out `contents` within `rect`, apart from the flow of `ui`.
pub fn within<R>(ui: &mut Ui, rect: Rect, id: usize, contents: impl FnOnce(&mut Ui) -> R) -> R {
    let mut child = ui.new_child(UiBuilder::new().max_rect(rect).id_salt(id));
    child.shrink_clip_rect(rect.expand(2.0));
    contents(&mut child)
}

/// The cells of a grid over `rect`, by rows.
pub fn cells(rect: Rect, columns: usize, rows: usize) -> impl Iterator<Item = Rect> {
    const GAP: f32 = 8.0;
    let pitch = (rect.size() + Vec2::splat(GAP)) / vec2(columns as f32, rows as f32);
    (0..columns * rows).map(move |cell| {
        let corner = rect.min + pitch * vec2((cell % columns) as f32, (cell / columns) as f32);
        Rect::from_min_size(corner, (pitch - Vec2::splat(GAP)).max(Vec2::splat(1.0)))
    })
}

/// Rounds up to 1, 2 or 5 times a power of ten, for the marks of a scale.
pub fn round_step(rough: f64) -> f64 {
    let decade = 10f64.powf(rough.log10().floor());
    [1.0, 2.0, 5.0].into_iter().find(|round| round * decade >= rough).unwrap_or(10.0) * decade
}

/// Fills a pane that has nothing to show with a text that says why.
pub fn placeholder(ui: &mut Ui, rect: Rect, text: &str) {
    ui.painter().rect_filled(rect, 0.0, BACKDROP);
    let inner = rect.shrink(12.0);
    let font = TextStyle::Body.resolve(ui.style());
    let lines =
        ui.painter().layout(text.into(), font, ui.visuals().weak_text_color(), inner.width());
    let place = Rect::from_center_size(inner.center(), lines.size());
    ui.place(place, Label::new(lines));
}

/// Shows a line of text, such as the value under the pointer, in a picture's top corner.
pub fn readout(ui: &mut Ui, picture: Rect, text: &str) {
    let rect = Rect::from_min_size(picture.min, vec2(picture.width(), 18.0));
    let text = RichText::new(format!(" {text} ")).background_color(BACKDROP.gamma_multiply(0.85));
    within(ui, rect, 9, |ui| ui.add(Label::new(text).truncate()));
}
