//! Draws legends.

use super::style::{TEXT, rgb, small};
use bundleflow::output::viewing::Legend;
use eframe::egui::{Align2, Color32, Mesh, Painter, Pos2, Sense, Ui, Vec2, vec2};

const LINE_HEIGHT: f32 = 16.0;
const SWATCH_SIDE: f32 = 9.0;
const RAMP_WIDTH: f32 = 120.0;

pub fn swatches<'a>(entries: impl IntoIterator<Item = (Color32, &'a str)>) -> Legend {
    let entry =
        |(colour, name): (Color32, &str)| ([colour.r(), colour.g(), colour.b()], name.into());
    Legend::Swatches(entries.into_iter().map(entry).collect())
}

/// A legend's entries, broken into lines.
pub struct LegendLayout<'a> {
    legend: &'a Legend,
    offsets: Vec<Vec2>,
    pub size: Vec2,
}

impl<'a> LegendLayout<'a> {
    pub fn new(painter: &Painter, legend: &'a Legend, width: f32) -> Self {
        let measure = |text: &String| painter.layout_no_wrap(text.clone(), small(), TEXT).size().x;
        let widths = match legend {
            Legend::Swatches(all) => {
                all.iter().map(|(_, name)| SWATCH_SIDE + 3.0 + measure(name)).collect()
            }
            Legend::Ramp(_, [low, high]) => vec![measure(low), RAMP_WIDTH, measure(high)],
            _ => Vec::new(),
        };
        let mut next = Vec2::ZERO;
        let mut size = vec2(0.0, LINE_HEIGHT);
        let place = |entry: f32| {
            if next.x > 0.0 && next.x + entry > width {
                next = vec2(0.0, next.y + LINE_HEIGHT);
            }
            size = size.max(next + vec2(entry, LINE_HEIGHT));
            let offset = next;
            next.x += entry + 7.0;
            offset
        };
        let offsets = widths.into_iter().map(place).collect();
        Self { legend, offsets, size }
    }

    pub fn paint(&self, painter: &Painter, corner: Pos2) {
        let at = |index: usize| corner + self.offsets[index] + vec2(0.0, 0.5 * LINE_HEIGHT);
        let text = |at, text: &str| painter.text(at, Align2::LEFT_CENTER, text, small(), TEXT);
        match self.legend {
            Legend::Swatches(all) => {
                for (index, (colour, name)) in all.iter().enumerate() {
                    let swatch =
                        Align2::LEFT_CENTER.anchor_size(at(index), Vec2::splat(SWATCH_SIDE));
                    painter.rect_filled(swatch, 1.0, rgb(*colour));
                    text(at(index) + vec2(SWATCH_SIDE + 3.0, 0.0), name);
                }
            }
            Legend::Ramp(colours, [low, high]) => {
                text(at(0), low);
                text(at(2), high);
                let mut mesh = Mesh::default();
                for (index, &colour) in (0u32..).zip(colours) {
                    let x = RAMP_WIDTH * index as f32 / (colours.len() - 1) as f32;
                    for y in [-0.5 * SWATCH_SIDE, 0.5 * SWATCH_SIDE] {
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

/// Adds a legend as a widget.
pub fn show(ui: &mut Ui, legend: &Legend) {
    let layout = LegendLayout::new(ui.painter(), legend, ui.available_width());
    let (rect, _) = ui.allocate_exact_size(layout.size, Sense::hover());
    layout.paint(ui.painter(), rect.min);
}
