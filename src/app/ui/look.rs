//! The window's style, and its legends.

use bundleflow::output::viewing::{Legend, ink, state_colour};
use eframe::egui::{
    Align2, Color32, Context, FontId, Mesh, Painter, Pos2, Rect, RichText, Sense, TextStyle, Theme,
    Ui, Vec2, vec2,
};

pub const BACKDROP: Color32 = Color32::from_gray(14);
pub const TEXT: Color32 = Color32::from_gray(215);
pub const LIVE: Color32 = rgb(ink::LIVE);
pub const OPTIMISED: Color32 = rgb(ink::OPTIMISED);
pub const REFERENCE: Color32 = rgb(ink::REFERENCE);
pub const EARLIER: Color32 = Color32::from_rgb(220, 121, 200);
pub const KEYFRAME: Color32 = rgb(ink::KEYFRAME);
pub const LOOP: Color32 = rgb(ink::LOOP);
pub const NOTE: Color32 = Color32::from_rgb(240, 228, 66);
pub const BAD: Color32 = Color32::from_rgb(255, 110, 85);

const LINE: f32 = 16.0;
const SWATCH: f32 = 9.0;
const RAMP: f32 = 120.0;

pub fn install(window: &Context) {
    window.set_theme(Theme::Dark);
    window.all_styles_mut(|style| {
        style.text_styles.insert(TextStyle::Small, small());
        style.visuals.widgets.noninteractive.fg_stroke.color = TEXT;
        style.visuals.widgets.inactive.fg_stroke.color = TEXT;
        style.visuals.weak_text_color = Some(Color32::from_gray(155));
        style.spacing.button_padding = vec2(7.0, 2.0);
        style.interaction.selectable_labels = false;
    });
}

pub fn small() -> FontId {
    FontId::proportional(11.5)
}

pub const fn rgb([red, green, blue]: [u8; 3]) -> Color32 {
    Color32::from_rgb(red, green, blue)
}

pub fn state(state: &str) -> RichText {
    RichText::new(state).color(rgb(state_colour(state))).strong()
}

pub fn swatches<'a>(entries: impl IntoIterator<Item = (Color32, &'a str)>) -> Legend {
    let entry =
        |(colour, name): (Color32, &str)| ([colour.r(), colour.g(), colour.b()], name.into());
    Legend::Swatches(entries.into_iter().map(entry).collect())
}

/// Says why a pane has nothing to show.
pub fn placeholder(ui: &mut Ui, rect: Rect, text: &str) {
    ui.painter().rect_filled(rect, 0.0, BACKDROP);
    let (inner, font) = (rect.shrink(12.0), TextStyle::Body.resolve(ui.style()));
    let lines =
        ui.painter().layout(text.into(), font, ui.visuals().weak_text_color(), inner.width());
    let place = Rect::from_center_size(inner.center(), lines.size());
    ui.place(place, eframe::egui::Label::new(lines));
}

/// A legend's entries, broken into lines.
pub struct Key<'a> {
    legend: &'a Legend,
    offsets: Vec<Vec2>,
    pub size: Vec2,
}

impl<'a> Key<'a> {
    pub fn new(painter: &Painter, legend: &'a Legend, width: f32) -> Self {
        let measure = |text: &String| painter.layout_no_wrap(text.clone(), small(), TEXT).size().x;
        let widths = match legend {
            Legend::Swatches(all) => {
                all.iter().map(|(_, name)| SWATCH + 3.0 + measure(name)).collect()
            }
            Legend::Ramp(_, [low, high]) => vec![measure(low), RAMP, measure(high)],
            _ => Vec::new(),
        };
        let (mut next, mut size) = (Vec2::ZERO, vec2(0.0, LINE));
        let place = |entry: f32| {
            if next.x > 0.0 && next.x + entry > width {
                next = vec2(0.0, next.y + LINE);
            }
            size = size.max(next + vec2(entry, LINE));
            let own = next;
            next.x += entry + 7.0;
            own
        };
        let offsets = widths.into_iter().map(place).collect();
        Self { legend, offsets, size }
    }

    pub fn paint(&self, painter: &Painter, corner: Pos2) {
        let at = |index: usize| corner + self.offsets[index] + vec2(0.0, 0.5 * LINE);
        let text = |at, text: &str| painter.text(at, Align2::LEFT_CENTER, text, small(), TEXT);
        match self.legend {
            Legend::Swatches(all) => {
                for (index, (colour, name)) in all.iter().enumerate() {
                    let swatch = Align2::LEFT_CENTER.anchor_size(at(index), Vec2::splat(SWATCH));
                    painter.rect_filled(swatch, 1.0, rgb(*colour));
                    text(at(index) + vec2(SWATCH + 3.0, 0.0), name);
                }
            }
            Legend::Ramp(colours, [low, high]) => {
                text(at(0), low);
                text(at(2), high);
                let mut mesh = Mesh::default();
                for (index, &colour) in (0u32..).zip(colours) {
                    let x = RAMP * index as f32 / (colours.len() - 1) as f32;
                    for y in [-0.5 * SWATCH, 0.5 * SWATCH] {
                        mesh.colored_vertex(at(1) + vec2(x, y), rgb(colour));
                    }
                    if let Some(left) = (2 * index).checked_sub(2) {
                        mesh.add_triangle(left, left + 1, left + 2);
                        mesh.add_triangle(left + 1, left + 2, left + 3);
                    }
                }
                painter.add(mesh);
            }
            _ => {}
        }
    }
}

/// A legend as a widget.
pub fn legend(ui: &mut Ui, legend: &Legend) {
    let key = Key::new(ui.painter(), legend, ui.available_width());
    let (rect, _) = ui.allocate_exact_size(key.size, Sense::hover());
    key.paint(ui.painter(), rect.min);
}

/// Lays out `contents` within `rect`, apart from the flow of `ui`.
pub fn within<R>(ui: &mut Ui, rect: Rect, id: usize, contents: impl FnOnce(&mut Ui) -> R) -> R {
    let mut child = ui.new_child(eframe::egui::UiBuilder::new().max_rect(rect).id_salt(id));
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

/// The least of 1, 2 or 5 times a power of ten that is not under `rough`.
pub fn round_step(rough: f64) -> f64 {
    let decade = 10f64.powf(rough.log10().floor());
    [1.0, 2.0, 5.0].into_iter().find(|round| round * decade >= rough).unwrap_or(10.0) * decade
}
