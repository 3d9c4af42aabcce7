//! The image panes: colour with keypoints, and the per-pixel fields such as depth and scene flow.

use super::data::PanelData;
use crate::app::ui::model::loader::{FetchedFrame, FrameImages, to_egui};
use crate::app::ui::widgets::canvas::{Canvas, Zoom};
use crate::app::ui::widgets::legend::LegendLayout;
use crate::app::ui::widgets::texture::Texture;
use crate::app::ui::widgets::{layout, style};
use bundleflow::image::{Image, StereoPair};
use bundleflow::output::viewing::{Legend, Palette, fate_style};
use bundleflow::pipeline::inspect::{Fate, Field, Quantity};
use eframe::egui::{Align, ColorImage, ComboBox, DragValue, Label, Layout, RichText, Ui, vec2};
use std::sync::Arc;

/// The height of a pane's heading and legend together.
const HEADING_AND_LEGEND: f32 = 46.0;
const MASK_OPACITY: f32 = 0.6;

#[derive(Clone, Copy, PartialEq)]
enum PaneContent {
    Keypoints,
    Colour,
    SensorDepth,
    Stereo,
    Field(Quantity),
}

impl PaneContent {
    fn all() -> impl Iterator<Item = Self> {
        let fields = Quantity::OF_A_FRAME.iter().map(|&quantity| Self::Field(quantity));
        [Self::Keypoints, Self::Colour, Self::SensorDepth, Self::Stereo].into_iter().chain(fields)
    }

    fn name(self) -> (&'static str, &'static str) {
        match self {
            Self::Keypoints => ("Keypoints", "The undistorted colour image with its keypoints"),
            Self::Colour => ("Colour", "The undistorted colour image"),
            Self::SensorDepth => ("Sensor depth", "Depth as captured, on the sensor's own pixels"),
            Self::Stereo => {
                ("Stereo pair", "Both rectified images; a point must lie on one row in both")
            }
            Self::Field(quantity) => Palette::name(quantity),
        }
    }
}

struct Pane {
    content: PaneContent,
    colour: Texture<(usize, bool)>,
    field: Texture<(usize, PaneContent, Palette)>,
}

pub struct ImagePanes {
    panes: [Pane; 4],
    enlarged: Option<usize>,
    zoom: Zoom,
    palette: Palette,
}

impl Default for ImagePanes {
    fn default() -> Self {
        let fields =
            [Quantity::Depth, Quantity::ResidualFlow, Quantity::Moving].map(PaneContent::Field);
        let panes = [PaneContent::Keypoints, fields[0], fields[1], fields[2]].map(|content| Pane {
            content,
            colour: Texture::default(),
            field: Texture::default(),
        });
        Self { panes, enlarged: None, zoom: Zoom::default(), palette: Palette::default() }
    }
}

impl ImagePanes {
    /// Drops the textures of the previous run, and keeps what each pane shows.
    pub fn clear_cache(&mut self) {
        self.zoom = Zoom::default();
        for pane in &mut self.panes {
            pane.colour = Texture::default();
            pane.field = Texture::default();
        }
    }

    /// The width at which panes with a total `height` leave no margins.
    pub fn natural_width(&self, height: f32, aspect: f32) -> f32 {
        match self.enlarged {
            Some(_) => (height - HEADING_AND_LEGEND) * aspect,
            None => (height - 2.0 * HEADING_AND_LEGEND - 8.0) * aspect + 8.0,
        }
    }

    pub fn ui(&mut self, ui: &mut Ui, data: &PanelData) {
        let rect = ui.max_rect();
        let side = if self.enlarged.is_some() { 1 } else { 2 };
        for (index, cell) in (self.enlarged.unwrap_or(0)..).zip(layout::cells(rect, side, side)) {
            layout::within(ui, cell, index, |ui| {
                self.heading(ui, index, data);
                self.body(ui, index, data);
            });
        }
        self.zoom.end_repaint(ui.ctx());
    }

    fn heading(&mut self, ui: &mut Ui, index: usize, data: &PanelData) {
        let content = &mut self.panes[index].content;
        let palette = &mut self.palette;
        ui.horizontal(|ui| {
            let choice =
                ComboBox::from_id_salt("view").width(104.0).selected_text(content.name().0);
            let chosen = choice.height(400.0).show_ui(ui, |ui| {
                for other in PaneContent::all() {
                    ui.selectable_value(content, other, other.name().0)
                        .on_hover_text(other.name().1);
                }
            });
            chosen.response.on_hover_text(format!("{}. Black has no value.", content.name().1));
            let (label, next) = self.enlarged.map_or(("Enlarge", Some(index)), |_| ("Back", None));
            ui.with_layout(Layout::right_to_left(Align::Center), |ui| {
                if ui.small_button(label).clicked() {
                    self.enlarged = next;
                }
                match *content {
                    _ if ui.available_width() < 70.0 => {}
                    PaneContent::SensorDepth | PaneContent::Field(Quantity::Depth) => {
                        let far = DragValue::new(&mut palette.far_m).range(0.2..=60.0).speed(0.05);
                        ui.add(far.max_decimals(1).prefix("to ").suffix(" m"))
                            .on_hover_text("The depth at the end of the colour scale");
                    }
                    PaneContent::Field(Quantity::SceneFlow | Quantity::ResidualFlow) => {
                        let mut full_mm = (1000.0 * palette.motion_m).round();
                        let full = DragValue::new(&mut full_mm).range(1.0..=1000.0).max_decimals(0);
                        ui.add(full.prefix("±").suffix(" mm"))
                            .on_hover_text("The motion per frame at which a colour saturates");
                        palette.motion_m = full_mm / 1000.0;
                    }
                    PaneContent::Keypoints => {
                        let count = data.row.stats.map_or(0, |stats| stats.keypoints);
                        ui.add(
                            Label::new(RichText::new(format!("{count} found")).weak()).truncate(),
                        );
                    }
                    _ => {}
                }
            });
        });
    }

    fn body(&mut self, ui: &mut Ui, index: usize, data: &PanelData) {
        let Pane { content, colour, field: painted } = &mut self.panes[index];
        let content = *content;
        let palette = self.palette;
        let fetched = data.fetched;
        let whole = ui.available_rect_before_wrap();
        let source = match source_of(content, data) {
            Ok(source) => source,
            Err(why) => return layout::placeholder(ui, whole, why),
        };
        let legend = match content {
            PaneContent::Keypoints => Legend::Swatches(vec![
                (fate_style(Fate::Kept).1, "matched".into()),
                (UNMATCHED, "unmatched".into()),
                (fate_style(Fate::Moving).1, "masked as moving".into()),
            ]),
            PaneContent::Stereo => Legend::Swatches(vec![
                ([255, 60, 60], "left".into()),
                ([60, 230, 230], "right".into()),
            ]),
            PaneContent::Colour => Legend::Swatches(Vec::new()),
            PaneContent::SensorDepth | PaneContent::Field(_) => palette
                .legend(if let PaneContent::Field(of) = content { of } else { Quantity::Depth }),
        };
        let legend_layout = LegendLayout::new(ui.painter(), &legend, whole.width());
        let (rect, below) =
            whole.split_top_bottom_at_y(whole.bottom() - legend_layout.size.y - 2.0);
        let canvas = Canvas::new(ui, rect, index, data.image_size(), &mut self.zoom);
        let window = ui.ctx();
        let cache_key = (fetched.position, content, palette);

        let is_over_colour = matches!(
            content,
            PaneContent::Keypoints | PaneContent::Colour | PaneContent::Field(Quantity::Moving)
        );
        let background = if is_over_colour { fetched.images.as_ref().ok() } else { None };
        if let Some(images) = background {
            // The image is grey under a mask, whose colours would otherwise mix with its own.
            let is_grey = matches!(source, PaneSource::Field(_));
            let make =
                || if is_grey { grey(&images.undistorted) } else { images.undistorted.clone() };
            canvas.picture(colour.get(window, (fetched.position, is_grey), make), 1.0, 1.0);
        }
        let pixel = self.zoom.pointer.map(|at| [at.x, at.y]);
        let value = match source {
            PaneSource::Field(field) => {
                let picture = painted.get(window, cache_key, || to_egui(&palette.paint(field)));
                canvas.picture(
                    picture,
                    field.step() as f32,
                    background.map_or(1.0, |_| MASK_OPACITY),
                );
                pixel.and_then(|at| field.under(at)).map(|v| Palette::describe(field.quantity(), v))
            }
            PaneSource::Pair(pair) => {
                let mixed = |x, y| [pair.left[[x, y]], pair.right[[x, y]], pair.right[[x, y]]];
                let picture = painted
                    .get(window, cache_key, || to_egui(&Image::from_fn(pair.left.size(), mixed)));
                canvas.picture(picture, (data.image_size() / picture.1).min_elem(), 1.0);
                Some(format!("baseline {:.0} mm", 1e3 * pair.baseline_m))
            }
            PaneSource::Images(images) if content == PaneContent::SensorDepth => {
                let depth = images.captured.depth();
                let units = data.history.start.info.calibration.depth_units_per_metre as f32;
                let metres =
                    |raw: u16| (1..u16::MAX).contains(&raw).then(|| [f32::from(raw) / units; 3]);
                let paint =
                    |&raw: &u16| metres(raw).map_or([0; 3], |m| palette.colour(Quantity::Depth, m));
                let picture = painted.get(window, cache_key, || to_egui(&depth.map(paint)));
                let step = (data.image_size() / picture.1).min_elem();
                canvas.picture(picture, step, 1.0);
                let depth_pixel = pixel.map(|at| at.map(|at| (at / step + 0.5) as usize));
                let depth_pixel =
                    depth_pixel.filter(|&[x, y]| x < depth.size().width && y < depth.size().height);
                depth_pixel
                    .and_then(|at| metres(depth[at]))
                    .map(|m| Palette::describe(Quantity::Depth, m))
            }
            PaneSource::Images(images) => pixel.map(|[x, y]| {
                let colour = images.undistorted[(x as usize, y as usize)];
                format!("red {}  green {}  blue {}", colour.r(), colour.g(), colour.b())
            }),
        };
        if content == PaneContent::Keypoints {
            keypoints(&canvas, fetched);
        }
        canvas.mirror_pointer(&self.zoom);
        legend_layout.paint(ui.painter(), below.min + vec2(0.0, 2.0));
        if let Some([x, y]) = pixel {
            layout::readout(
                ui,
                rect,
                &format!("{x}, {y}:  {}", value.as_deref().unwrap_or("no value")),
            );
        }
    }
}

const UNMATCHED: [u8; 3] = [240, 228, 66];

fn grey(image: &ColorImage) -> Arc<ColorImage> {
    Arc::new(ColorImage::from_gray_iter(
        image.resolution(),
        image.pixels().iter().map(|pixel| pixel.g()),
    ))
}

enum PaneSource<'a> {
    Images(&'a FrameImages),
    Pair(&'a StereoPair),
    Field(&'a Field),
}

/// The data that a pane draws, or why it is missing.
fn source_of<'a>(content: PaneContent, data: &PanelData<'a>) -> Result<PaneSource<'a>, &'a str> {
    if content == PaneContent::SensorDepth && data.history.start.info.baseline_m.is_some() {
        return Err(
            "This run has no depth sensor. Choose Depth to see the depth from its stereo pair.",
        );
    }
    if content == PaneContent::Stereo {
        let pair = data.fetched.images.as_deref().map_err(String::as_str)?.captured.pair();
        let pair = pair.filter(|own| own.left.size() == own.right.size());
        return pair
            .map(PaneSource::Pair)
            .ok_or("Only a recording whose depth comes from stereo has a pair to show.");
    }
    let PaneContent::Field(quantity) = content else {
        return data.fetched.images.as_deref().map(PaneSource::Images).map_err(String::as_str);
    };
    let pictures = data.fetched.record.pictures.as_deref().ok_or(data.why_missing())?;
    let is_by_flow = data.row.optical_flow.is_some_and(|used| used.matches == Some(true));
    pictures.field(quantity).map(PaneSource::Field).ok_or(match quantity {
        Quantity::SceneFlow | Quantity::ResidualFlow if is_by_flow => {
            "No scene flow: this pose came from optical flow, and is too inexact to seed it."
        }
        Quantity::SceneFlow | Quantity::ResidualFlow => {
            "No scene flow: it is switched off, or the motion since the last frame is unknown."
        }
        _ => "Optical flow runs only where keypoints or scene flow fail, and they did not.",
    })
}

fn keypoints(canvas: &Canvas, fetched: &FetchedFrame) {
    let Some(matching) = &fetched.record.matching else { return };
    let mut is_matched = vec![false; matching.keypoints.len()];
    let lines = matching.pairs.iter().flat_map(|pair| &pair.matches);
    lines
        .filter(|line| line.fate == Fate::Kept)
        .for_each(|line| is_matched[usize::from(line.keypoint)] = true);
    let scale = canvas.screen_from_image.scale().x;
    for (mark, is_matched) in matching.keypoints.iter().zip(is_matched) {
        let colour = style::rgb(match (mark.is_moving, is_matched) {
            (true, _) => fate_style(Fate::Moving).1,
            (false, true) => fate_style(Fate::Kept).1,
            (false, false) => UNMATCHED,
        });
        // A keypoint's size shows only once there is room for it.
        if scale < 1.5 {
            canvas.painter.circle_filled(canvas.at(mark.pixel), 1.0 + scale, colour);
        } else {
            canvas.painter.circle_stroke(
                canvas.at(mark.pixel),
                1.5 * mark.scale_px * scale,
                (1.5, colour),
            );
        }
    }
}
