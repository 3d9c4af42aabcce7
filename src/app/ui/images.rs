//! The image panes: colour with keypoints, and whatever was found at each pixel.

use super::app::Scene;
use super::canvas::{Canvas, Texture, Zoom};
use super::loader::{Images, Shot, to_egui};
use super::look::{self, Key};
use bundleflow::output::viewing::{Legend, Palette, fate_style};
use bundleflow::pipeline::inspect::{Fate, Field, Quantity};
use eframe::egui::{
    Align, ColorImage, ComboBox, DragValue, Label, Layout, Rect, RichText, Ui, vec2,
};
use std::sync::Arc;

/// The height of a pane's heading and legend together.
const TRIM: f32 = 46.0;
const MASK_OPACITY: f32 = 0.6;

#[derive(Clone, Copy, PartialEq)]
enum View {
    Keypoints,
    Colour,
    SensorDepth,
    Field(Quantity),
}

impl View {
    fn all() -> impl Iterator<Item = Self> {
        let fields = Quantity::OF_A_FRAME.iter().map(|&quantity| Self::Field(quantity));
        [Self::Keypoints, Self::Colour, Self::SensorDepth].into_iter().chain(fields)
    }

    fn name(self) -> (&'static str, &'static str) {
        match self {
            Self::Keypoints => ("Keypoints", "The undistorted colour image with its keypoints"),
            Self::Colour => ("Colour", "The undistorted colour image"),
            Self::SensorDepth => ("Sensor depth", "Depth as captured, on the sensor's own pixels"),
            Self::Field(quantity) => Palette::name(quantity),
        }
    }
}

struct Pane {
    view: View,
    colour: Texture<(usize, bool)>,
    field: Texture<(usize, View, Palette)>,
}

pub struct ImagePanes {
    panes: [Pane; 4],
    enlarged: Option<usize>,
    zoom: Zoom,
    palette: Palette,
}

impl Default for ImagePanes {
    fn default() -> Self {
        let fields = [Quantity::Depth, Quantity::ResidualFlow, Quantity::Moving].map(View::Field);
        let panes = [View::Keypoints, fields[0], fields[1], fields[2]].map(|view| Pane {
            view,
            colour: Texture::default(),
            field: Texture::default(),
        });
        Self { panes, enlarged: None, zoom: Zoom::default(), palette: Palette::default() }
    }
}

impl ImagePanes {
    /// Lets go of the pictures of an earlier run, and keeps the choice of views.
    pub fn forget(&mut self) {
        self.zoom = Zoom::default();
        for pane in &mut self.panes {
            (pane.colour, pane.field) = Default::default();
        }
    }

    /// The width at which panes of `height` in all leave no margins.
    pub fn natural_width(&self, height: f32, aspect: f32) -> f32 {
        match self.enlarged {
            Some(_) => (height - TRIM) * aspect,
            None => (height - 2.0 * TRIM - 8.0) * aspect + 8.0,
        }
    }

    pub fn ui(&mut self, ui: &mut Ui, scene: &Scene) {
        let (rect, side) = (ui.max_rect(), if self.enlarged.is_some() { 1 } else { 2 });
        for (index, cell) in (self.enlarged.unwrap_or(0)..).zip(look::cells(rect, side, side)) {
            look::within(ui, cell, index, |ui| {
                self.heading(ui, index, scene);
                self.body(ui, index, scene);
            });
        }
        self.zoom.settle(ui.ctx());
    }

    fn heading(&mut self, ui: &mut Ui, index: usize, scene: &Scene) {
        let (view, palette) = (&mut self.panes[index].view, &mut self.palette);
        ui.horizontal(|ui| {
            let choice = ComboBox::from_id_salt("view").width(104.0).selected_text(view.name().0);
            let chosen = choice.height(400.0).show_ui(ui, |ui| {
                for other in View::all() {
                    ui.selectable_value(view, other, other.name().0).on_hover_text(other.name().1);
                }
            });
            chosen.response.on_hover_text(format!("{}. Black has no value.", view.name().1));
            let (label, next) = self.enlarged.map_or(("Enlarge", Some(index)), |_| ("Back", None));
            ui.with_layout(Layout::right_to_left(Align::Center), |ui| {
                if ui.small_button(label).clicked() {
                    self.enlarged = next;
                }
                match *view {
                    _ if ui.available_width() < 70.0 => {}
                    View::SensorDepth | View::Field(Quantity::Depth) => {
                        let far = DragValue::new(&mut palette.far_m).range(0.2..=60.0).speed(0.05);
                        ui.add(far.max_decimals(1).prefix("to ").suffix(" m"))
                            .on_hover_text("The far end of the colours");
                    }
                    View::Field(Quantity::SceneFlow | Quantity::ResidualFlow) => {
                        let mut full_mm = (1000.0 * palette.motion_m).round();
                        let full = DragValue::new(&mut full_mm).range(1.0..=1000.0).max_decimals(0);
                        ui.add(full.prefix("±").suffix(" mm"))
                            .on_hover_text("The motion in one frame at which a colour is full");
                        palette.motion_m = full_mm / 1000.0;
                    }
                    View::Keypoints => {
                        let count = scene.row.figures.map_or(0, |figures| figures.keypoints);
                        ui.add(
                            Label::new(RichText::new(format!("{count} found")).weak()).truncate(),
                        );
                    }
                    _ => {}
                }
            });
        });
    }

    fn body(&mut self, ui: &mut Ui, index: usize, scene: &Scene) {
        let (Pane { view, colour, field: painted }, palette) =
            (&mut self.panes[index], self.palette);
        let (view, shot, whole) = (*view, scene.shot, ui.available_rect_before_wrap());
        let found = match find(view, scene) {
            Ok(found) => found,
            Err(why) => return look::placeholder(ui, whole, why),
        };
        let legend = match view {
            View::Keypoints => Legend::Swatches(vec![
                (fate_style(Fate::Kept).1, "matched".into()),
                (UNMATCHED, "unmatched".into()),
                (fate_style(Fate::Moving).1, "masked as moving".into()),
            ]),
            View::Colour => Legend::Swatches(Vec::new()),
            View::SensorDepth | View::Field(_) => {
                palette.legend(if let View::Field(of) = view { of } else { Quantity::Depth })
            }
        };
        let key = Key::new(ui.painter(), &legend, whole.width());
        let (rect, below) = whole.split_top_bottom_at_y(whole.bottom() - key.size.y - 2.0);
        let canvas = Canvas::new(ui, rect, index, scene.size(), &mut self.zoom);
        let (window, tag) = (ui.ctx(), (shot.position, view, palette));

        let is_over_colour =
            matches!(view, View::Keypoints | View::Colour | View::Field(Quantity::Moving));
        let photo = shot.photo.as_ref().ok().filter(|_| is_over_colour);
        if let Some(images) = photo {
            // In grey under a mask, whose colours would otherwise mix with the scene's.
            let is_grey = matches!(found, Found::Field(_));
            let make =
                || if is_grey { grey(&images.undistorted) } else { images.undistorted.clone() };
            canvas.picture(colour.get(window, (shot.position, is_grey), make), 1.0, 1.0);
        }
        let pixel = self.zoom.pointer.map(|at| [at.x, at.y]);
        let value = match found {
            Found::Field(field) => {
                let picture = painted.get(window, tag, || to_egui(&palette.paint(field)));
                canvas.picture(picture, field.step() as f32, photo.map_or(1.0, |_| MASK_OPACITY));
                pixel.and_then(|at| field.under(at)).map(|v| Palette::describe(field.quantity(), v))
            }
            Found::Photo(images) if view == View::SensorDepth => {
                let depth = images.captured.depth();
                let units = scene.log.start.info.calibration.depth_units_per_metre as f32;
                let metres =
                    |raw: u16| (1..u16::MAX).contains(&raw).then(|| [f32::from(raw) / units; 3]);
                let paint =
                    |&raw: &u16| metres(raw).map_or([0; 3], |m| palette.colour(Quantity::Depth, m));
                let picture = painted.get(window, tag, || to_egui(&depth.map(paint)));
                let step = (scene.size() / picture.1).min_elem();
                canvas.picture(picture, step, 1.0);
                let own = pixel.map(|at| at.map(|at| (at / step + 0.5) as usize));
                let own = own.filter(|&[x, y]| x < depth.size().width && y < depth.size().height);
                own.and_then(|at| metres(depth[at])).map(|m| Palette::describe(Quantity::Depth, m))
            }
            Found::Photo(images) => pixel.map(|[x, y]| {
                let colour = images.undistorted[(x as usize, y as usize)];
                format!("red {}  green {}  blue {}", colour.r(), colour.g(), colour.b())
            }),
        };
        if view == View::Keypoints {
            keypoints(&canvas, shot);
        }
        canvas.echo(&self.zoom);
        key.paint(ui.painter(), below.min + vec2(0.0, 2.0));
        if let Some([x, y]) = pixel {
            readout(ui, rect, &format!("{x}, {y}:  {}", value.as_deref().unwrap_or("no value")));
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

enum Found<'a> {
    Photo(&'a Images),
    Field(&'a Field),
}

/// What a view shows, or why it is missing.
fn find<'a>(view: View, scene: &Scene<'a>) -> Result<Found<'a>, &'a str> {
    if view == View::SensorDepth && scene.log.start.info.baseline_m.is_some() {
        return Err(
            "This run has no sensor's depth. The view Depth shows that of its stereo pair.",
        );
    }
    let View::Field(quantity) = view else {
        return scene.shot.photo.as_deref().map(Found::Photo).map_err(String::as_str);
    };
    let pictures = scene.shot.record.pictures.as_deref().ok_or(scene.why_missing())?;
    let is_by_flow = scene.row.optical_flow.is_some_and(|used| used.matches == Some(true));
    pictures.field(quantity).map(Found::Field).ok_or(match quantity {
        Quantity::SceneFlow | Quantity::ResidualFlow if is_by_flow => {
            "No scene flow: a step that only optical flow could follow is too rough to seed it."
        }
        Quantity::SceneFlow | Quantity::ResidualFlow => {
            "No scene flow: the step from the frame before was not measured, or it is switched off."
        }
        _ => "Optical flow runs only where keypoints or scene flow fail, and they did not.",
    })
}

fn keypoints(canvas: &Canvas, shot: &Shot) {
    let Some(matching) = &shot.record.matching else { return };
    let mut is_matched = vec![false; matching.keypoints.len()];
    let lines = matching.pairs.iter().flat_map(|pair| &pair.matches);
    lines
        .filter(|line| line.fate == Fate::Kept)
        .for_each(|line| is_matched[usize::from(line.keypoint)] = true);
    let scale = canvas.screen_from_image.scale().x;
    for (mark, is_matched) in matching.keypoints.iter().zip(is_matched) {
        let colour = look::rgb(match (mark.is_moving, is_matched) {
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

/// The value under the pointer, in a picture's top corner.
pub fn readout(ui: &mut Ui, picture: Rect, text: &str) {
    let rect = Rect::from_min_size(picture.min, vec2(picture.width(), 18.0));
    let text =
        RichText::new(format!(" {text} ")).background_color(look::BACKDROP.gamma_multiply(0.85));
    look::within(ui, rect, 9, |ui| ui.add(Label::new(text).truncate()));
}
