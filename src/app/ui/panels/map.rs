//! The 3D view: paths, keyframes, the graph, and the cloud or the mesh of the segment that the frame is in.

use super::action::Action;
use super::data::PanelData;
use super::dense::{DenseView, paint_objects};
use crate::app::ui::model::history::RunHistory;
use crate::app::ui::widgets::orbit::{Eye, Orbit};
use crate::app::ui::widgets::texture::Texture;
use crate::app::ui::widgets::{layout, style};
use bundleflow::geometry::Pose;
use bundleflow::output::viewing::{ColouredPoint, OBJECT_COLOUR, TrackedFrame, upright};
use bundleflow::pipeline::inspect::Node;
use eframe::egui::{
    Align2, Color32, Painter, Pos2, Rect, RichText, Sense, Stroke, Ui, Vec2, pos2, vec2,
};
use nalgebra::Point3;

/// The most lines that one layer draws, and the most points that framing considers.
const MAX_POINTS: usize = 4000;

#[derive(Clone, Copy, PartialEq)]
enum Layer {
    Cloud,
    Objects,
    Keyframes,
    Edges,
    Loops,
    Reference,
    Earlier,
    Live,
    Optimised,
}

/// In the order in which they are drawn.
const LAYERS: [(Layer, &str, Color32); 9] = [
    (Layer::Cloud, "cloud", style::TEXT),
    (
        Layer::Objects,
        "moving",
        Color32::from_rgb(OBJECT_COLOUR[0], OBJECT_COLOUR[1], OBJECT_COLOUR[2]),
    ),
    (Layer::Edges, "edges", Color32::from_rgb(190, 180, 130)),
    (Layer::Keyframes, "keyframes", style::KEYFRAME),
    (Layer::Loops, "loops", style::LOOP),
    (Layer::Reference, "reference", style::REFERENCE),
    (Layer::Earlier, "earlier run", style::EARLIER),
    (Layer::Live, "live", style::LIVE),
    (Layer::Optimised, "optimised", style::OPTIMISED),
];

#[derive(Clone, Copy, Default, PartialEq)]
enum Framing {
    #[default]
    Scene,
    Path,
    Free,
}

#[derive(Default)]
pub struct MapView {
    orbit: Orbit,
    framing: Framing,
    hidden: Vec<Layer>,
    dense: DenseView,
    /// The revision, segment, view size and mode that the framing was last fitted for.
    framed: Option<(usize, usize, Vec2, Framing)>,
    cloud: Texture<(usize, usize, Vec2, Orbit)>,
}

impl MapView {
    /// Drops the previous run's cloud, and keeps the viewpoint.
    pub fn clear_cache(&mut self) {
        self.framed = None;
        self.cloud = Texture::default();
    }

    pub fn ui(&mut self, ui: &mut Ui, data: &PanelData) -> Option<Action> {
        self.heading(ui, data);
        let history = data.history;
        let rect = ui.available_rect_before_wrap();
        let frames = history.paths.frames();
        let known = frames.partition_point(|frame| frame.position <= data.row.position);
        let Some(latest) = frames.get(known.saturating_sub(1)) else {
            layout::placeholder(ui, rect, "No frame has been tracked yet.");
            return None;
        };
        let (segment, world_from_camera) = history.paths.optimised(latest);
        let response = ui.allocate_rect(rect, Sense::click_and_drag());
        if self.orbit.handle_input(ui, &response) {
            self.framing = Framing::Free;
        }
        self.stand_upright(history, segment);
        self.reframe(history, segment, rect.size());

        let eye = self.orbit.eye(rect);
        let painter = ui.painter_at(rect);
        painter.rect_filled(rect, 0.0, style::BACKDROP);
        let lines = LinePainter {
            eye: &eye,
            painter: &painter,
            history,
            size_m: 0.022 * self.orbit.distance_m,
        };
        let graph = history.paths.graph();
        let hidden = self.hidden.clone();
        let keyframes = || graph.keyframes.iter().filter(|key| key.segment == segment);
        for (layer, _, colour) in LAYERS.into_iter().filter(|(layer, ..)| !hidden.contains(layer)) {
            let optimised =
                |history: &RunHistory, frame: &TrackedFrame| Some(history.paths.optimised(frame));
            match layer {
                Layer::Objects => paint_objects(&painter, &eye, &data.row.objects),
                Layer::Cloud => {
                    if let Some(scene) =
                        history.dense.as_ref().filter(|own| own.volume.segment() == segment)
                    {
                        self.dense.paint(&painter, rect, &eye, scene);
                        continue;
                    }
                    let key = (history.revision, segment, rect.size(), self.orbit);
                    let splat = || eye.splat(rect.size(), clouds(history, segment));
                    let (texture, size) = self.cloud.get(ui.ctx(), key, splat);
                    let whole = Rect::from_min_max(Pos2::ZERO, pos2(1.0, 1.0));
                    painter.image(
                        texture,
                        Rect::from_min_size(rect.min, size),
                        whole,
                        Color32::WHITE,
                    );
                }
                Layer::Keyframes => {
                    keyframes().step_by(stride(graph.keyframes.len() * 8)).for_each(|key| {
                        lines.frustum(
                            &key.world_from_camera,
                            0.5,
                            Stroke::new(1.0, colour.gamma_multiply(0.7)),
                        );
                    })
                }
                Layer::Edges | Layer::Loops => {
                    let is_loop = layer == Layer::Loops;
                    let links = graph.links.iter().filter(|link| link.is_loop == is_loop);
                    let ends = links.map(|link| link.ends.map(|key| graph.keyframes[key]));
                    let stroke = if is_loop {
                        Stroke::new(2.0, colour)
                    } else {
                        Stroke::new(0.7, colour.gamma_multiply(0.5))
                    };
                    let step = if is_loop { 1 } else { stride(graph.links.len()) };
                    for ends in ends.filter(|ends| ends[0].segment == segment).step_by(step) {
                        lines.line(ends.map(|key| origin(&key.world_from_camera)), stroke);
                    }
                }
                Layer::Reference => lines.path(history, segment, colour, |history, frame| {
                    Some((
                        history.paths.optimised(frame).0,
                        history.paths.reference(segment, frame.stamp)?,
                    ))
                }),
                Layer::Earlier => {
                    if let Some(earlier) = data.earlier {
                        lines.path(earlier, segment, colour, optimised);
                    }
                }
                Layer::Live => lines.path(history, segment, colour, |_, frame| Some(frame.live)),
                Layer::Optimised => lines.path(history, segment, colour, optimised),
            }
        }
        let state = style::rgb(bundleflow::output::viewing::state_colour(data.row.state));
        lines.frustum(&world_from_camera, 1.6, Stroke::new(4.0, Color32::BLACK));
        lines.frustum(&world_from_camera, 1.6, Stroke::new(2.0, state));

        self.orbit.draw_axes_and_scale(&painter, rect);
        let mut caption = "Drag to rotate, right-drag to pan, scroll to zoom".to_owned();
        if graph.keyframes.iter().any(|key| key.segment != segment) {
            caption = format!("Segment {segment} only: the others have not been joined to it");
        }
        let pointer_distance = |key: &Node| {
            Some(eye.project(origin(&key.world_from_camera))?.distance(response.hover_pos()?))
        };
        let near = keyframes()
            .filter(|key| !key.is_loaded)
            .filter_map(|key| Some((pointer_distance(key).filter(|&px| px < 8.0)?, key.position)));
        let near = near.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, position)| position);
        let caption =
            near.map_or(caption, |position| format!("Click to go to keyframe {position}"));
        let caption = painter.layout_no_wrap(caption, style::small(), style::TEXT);
        let place =
            Align2::LEFT_BOTTOM.anchor_size(rect.left_bottom() + vec2(4.0, -3.0), caption.size());
        painter.rect_filled(place.expand(3.0), 0.0, style::BACKDROP.gamma_multiply(0.8));
        painter.galley(place.min, caption, style::TEXT);
        if response.clicked() { near.map(Action::Seek) } else { None }
    }

    fn heading(&mut self, ui: &mut Ui, data: &PanelData) {
        ui.horizontal_wrapped(|ui| {
            ui.spacing_mut().item_spacing.x = 3.0;
            ui.spacing_mut().button_padding.x = 4.0;
            ui.selectable_value(&mut self.framing, Framing::Scene, "Scene")
                .on_hover_text("Fit everything");
            ui.selectable_value(&mut self.framing, Framing::Path, "Path")
                .on_hover_text("Fit the path");
            if ui.button("Top").on_hover_text("Look straight down").clicked() {
                self.orbit.yaw_rad = 0.0;
                self.orbit.pitch_rad = -std::f32::consts::FRAC_PI_2;
                self.framed = None;
            }
            ui.separator();
            let is_dense = data.history.start.dense.is_some();
            if is_dense {
                self.dense.choices(ui);
                ui.separator();
            }
            for (layer, name, colour) in LAYERS.into_iter().rev() {
                let exists = match layer {
                    Layer::Reference => data.history.start.reference.is_some(),
                    Layer::Earlier => data.earlier.is_some(),
                    Layer::Cloud => !is_dense,
                    _ => true,
                };
                if !exists {
                    continue;
                }
                let hidden = self.hidden.iter().position(|&other| other == layer);
                let text = RichText::new(name).small();
                let text =
                    if hidden.is_some() { text.weak().strikethrough() } else { text.color(colour) };
                if ui.selectable_label(false, text).on_hover_text("Click to hide or show").clicked()
                {
                    match hidden {
                        Some(index) => drop(self.hidden.remove(index)),
                        None => self.hidden.push(layer),
                    }
                }
            }
        });
    }

    fn stand_upright(&mut self, history: &RunHistory, segment: usize) {
        // Smaller changes would make the view tremble.
        const NOTABLE_RAD: f32 = 0.01;
        let Some(first) = history.paths.graph().keyframes.iter().find(|key| key.segment == segment)
        else {
            return;
        };
        let upright = upright(&first.world_from_camera, history.down.get(&segment).copied()).cast();
        if upright.angle_to(&self.orbit.upright) > NOTABLE_RAD {
            self.orbit.upright = upright;
            self.framed = None;
        }
    }

    fn reframe(&mut self, history: &RunHistory, segment: usize, size: Vec2) {
        let key = (history.revision, segment, size, self.framing);
        if self.framed.replace(key) == Some(key) || self.framing == Framing::Free {
            return;
        }
        let poses = thinned(history).map(|frame| history.paths.optimised(frame));
        let path: Vec<_> =
            poses.filter(|pose| pose.0 == segment).map(|pose| origin(&pose.1)).collect();
        let points_per_cloud = match self.framing {
            Framing::Scene => (MAX_POINTS / history.clouds.len().max(1)).max(1),
            _ => 0,
        };
        let cloud = clouds(history, segment).flat_map(|(pose, points)| {
            points
                .iter()
                .take(points_per_cloud)
                .map(move |point| pose.cast::<f32>() * Point3::from(point.point_m))
        });
        self.orbit.fit(&path, &cloud.collect::<Vec<_>>(), size);
    }
}

fn origin(world_from_camera: &Pose) -> Point3<f32> {
    world_from_camera.translation.vector.cast::<f32>().into()
}

/// The stride that thins `lines` to at most [`MAX_POINTS`].
fn stride(lines: usize) -> usize {
    lines.div_ceil(MAX_POINTS).max(1)
}

fn thinned(history: &RunHistory) -> impl Iterator<Item = &TrackedFrame> {
    let frames = history.paths.frames();
    frames.iter().rev().step_by(stride(frames.len()))
}

fn clouds(history: &RunHistory, segment: usize) -> impl Iterator<Item = (Pose, &[ColouredPoint])> {
    let keyframes = &history.paths.graph().keyframes;
    history.clouds.iter().filter_map(move |(position, points)| {
        let own = &keyframes[keyframes.partition_point(|key| key.is_loaded)..];
        let key = own[own.binary_search_by_key(position, |key| key.position).ok()?];
        (key.segment == segment).then_some((key.world_from_camera, &points[..]))
    })
}

struct LinePainter<'a> {
    eye: &'a Eye,
    painter: &'a Painter,
    history: &'a RunHistory,
    /// The depth of a frustum. It grows with the viewing distance, to keep its size on the screen.
    size_m: f32,
}

impl LinePainter<'_> {
    fn line(&self, ends: [Point3<f32>; 2], stroke: Stroke) {
        if let Some(ends) = self.eye.project_line(ends) {
            self.painter.line_segment(ends, stroke);
        }
    }

    fn path(
        &self,
        history: &RunHistory,
        segment: usize,
        colour: Color32,
        pose: impl Fn(&RunHistory, &TrackedFrame) -> Option<(usize, Pose)>,
    ) {
        let points =
            thinned(history).map(|frame| pose(history, frame).filter(|pose| pose.0 == segment));
        let points: Vec<_> = points.map(|pose| pose.map(|pose| origin(&pose.1))).collect();
        for two in points.windows(2) {
            if let [Some(a), Some(b)] = *two {
                self.line([a, b], Stroke::new(1.8, colour));
            }
        }
    }

    fn frustum(&self, world_from_camera: &Pose, scale: f32, stroke: Stroke) {
        let lens = &self.history.lens;
        let pose = world_from_camera.cast::<f32>();
        let [width, height] = [lens.size().width as f32, lens.size().height as f32];
        let corners = [[0.0, 0.0], [width, 0.0], [width, height], [0.0, height]]
            .map(|pixel| pose * Point3::from(lens.unproject(pixel, scale * self.size_m)));
        for (index, &corner) in corners.iter().enumerate() {
            self.line([origin(world_from_camera), corner], stroke);
            self.line([corner, corners[(index + 1) % 4]], stroke);
        }
    }
}
