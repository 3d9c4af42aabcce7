//! The 3D view: paths, keyframes, the graph and the cloud of the segment that the frame is in.

use super::app::{Action, Scene};
use super::canvas::Texture;
use super::log::Log;
use super::look;
use super::orbit::{Eye, Orbit};
use bundleflow::geometry::Pose;
use bundleflow::output::viewing::{ColouredPoint, Posed};
use bundleflow::pipeline::inspect::Node;
use eframe::egui::{
    Align2, Color32, Painter, Pos2, Rect, RichText, Sense, Stroke, Ui, Vec2, pos2, vec2,
};
use nalgebra::Point3;

/// The most lines of one layer, and the most points that framing looks at.
const MOST_POINTS: usize = 4000;

#[derive(Clone, Copy, PartialEq)]
enum Layer {
    Cloud,
    Keyframes,
    Edges,
    Loops,
    Reference,
    Earlier,
    Live,
    Optimised,
}

/// In the order in which they are drawn.
const LAYERS: [(Layer, &str, Color32); 8] = [
    (Layer::Cloud, "cloud", look::TEXT),
    (Layer::Edges, "edges", Color32::from_rgb(190, 180, 130)),
    (Layer::Keyframes, "keyframes", look::KEYFRAME),
    (Layer::Loops, "loops", look::LOOP),
    (Layer::Reference, "reference", look::REFERENCE),
    (Layer::Earlier, "earlier run", look::EARLIER),
    (Layer::Live, "live", look::LIVE),
    (Layer::Optimised, "optimised", look::OPTIMISED),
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
    /// What the framing and the cloud were last made for: revision, segment and size.
    framed: Option<(usize, usize, Vec2, Framing)>,
    cloud: Texture<(usize, usize, Vec2, Orbit)>,
}

impl MapView {
    /// Lets go of an earlier run's cloud, and keeps the viewpoint.
    pub fn forget(&mut self) {
        (self.framed, self.cloud) = Default::default();
    }

    pub fn ui(&mut self, ui: &mut Ui, scene: &Scene) -> Option<Action> {
        self.heading(ui, scene);
        let (log, rect) = (scene.log, ui.available_rect_before_wrap());
        let frames = log.paths.frames();
        let known = frames.partition_point(|frame| frame.position <= scene.row.position);
        let Some(latest) = frames.get(known.saturating_sub(1)) else {
            look::placeholder(ui, rect, "No frame has been tracked yet.");
            return None;
        };
        let (segment, here) = log.paths.optimised(latest);
        let response = ui.allocate_rect(rect, Sense::click_and_drag());
        if self.orbit.steer(ui, &response) {
            self.framing = Framing::Free;
        }
        self.reframe(log, segment, rect.size());

        let (eye, painter) = (self.orbit.eye(rect), ui.painter_at(rect));
        painter.rect_filled(rect, 0.0, look::BACKDROP);
        let pen = Pen { eye: &eye, painter: &painter, log, size_m: 0.022 * self.orbit.distance_m };
        let (graph, hidden) = (log.paths.graph(), self.hidden.clone());
        let keyframes = || graph.keyframes.iter().filter(|key| key.segment == segment);
        for (layer, _, colour) in LAYERS.into_iter().filter(|(layer, ..)| !hidden.contains(layer)) {
            let optimised = |log: &Log, frame: &Posed| Some(log.paths.optimised(frame));
            match layer {
                Layer::Cloud => {
                    let key = (log.revision, segment, rect.size(), self.orbit);
                    let splat = || eye.splat(rect.size(), clouds(log, segment));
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
                        pen.frustum(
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
                        pen.line(ends.map(|key| origin(&key.world_from_camera)), stroke);
                    }
                }
                Layer::Reference => pen.path(log, segment, colour, |log, frame| {
                    Some((log.paths.optimised(frame).0, log.paths.reference(segment, frame.stamp)?))
                }),
                Layer::Earlier => {
                    scene.earlier.iter().for_each(|old| pen.path(old, segment, colour, optimised))
                }
                Layer::Live => pen.path(log, segment, colour, |_, frame| Some(frame.live)),
                Layer::Optimised => pen.path(log, segment, colour, optimised),
            }
        }
        let state = look::rgb(bundleflow::output::viewing::state_colour(scene.row.state));
        pen.frustum(&here, 1.6, Stroke::new(4.0, Color32::BLACK));
        pen.frustum(&here, 1.6, Stroke::new(2.0, state));

        self.orbit.gauge(&painter, rect);
        let mut caption = "Drag to turn, right-drag to move, scroll to zoom".to_owned();
        if graph.keyframes.iter().any(|key| key.segment != segment) {
            caption = format!("Segment {segment} only: the others have not been joined to it");
        }
        let apart = |key: &Node| {
            Some(eye.point(origin(&key.world_from_camera))?.distance(response.hover_pos()?))
        };
        let near = keyframes()
            .filter(|key| !key.is_loaded)
            .filter_map(|key| Some((apart(key).filter(|&px| px < 8.0)?, key.position)));
        let near = near.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, position)| position);
        let caption =
            near.map_or(caption, |position| format!("Click to go to keyframe {position}"));
        let caption = painter.layout_no_wrap(caption, look::small(), look::TEXT);
        let place =
            Align2::LEFT_BOTTOM.anchor_size(rect.left_bottom() + vec2(4.0, -3.0), caption.size());
        painter.rect_filled(place.expand(3.0), 0.0, look::BACKDROP.gamma_multiply(0.8));
        painter.galley(place.min, caption, look::TEXT);
        near.filter(|_| response.clicked()).map(Action::Seek)
    }

    fn heading(&mut self, ui: &mut Ui, scene: &Scene) {
        ui.horizontal_wrapped(|ui| {
            ui.spacing_mut().item_spacing.x = 3.0;
            ui.spacing_mut().button_padding.x = 4.0;
            ui.selectable_value(&mut self.framing, Framing::Scene, "Scene")
                .on_hover_text("Fit everything");
            ui.selectable_value(&mut self.framing, Framing::Path, "Path")
                .on_hover_text("Fit the path");
            if ui.button("Top").on_hover_text("Look down the first camera's y axis").clicked() {
                (self.orbit.yaw_rad, self.orbit.pitch_rad) = (0.0, -std::f32::consts::FRAC_PI_2);
                self.framed = None;
            }
            ui.separator();
            for (layer, name, colour) in LAYERS.into_iter().rev() {
                let exists = match layer {
                    Layer::Reference => scene.log.start.reference.is_some(),
                    Layer::Earlier => scene.earlier.is_some(),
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

    fn reframe(&mut self, log: &Log, segment: usize, size: Vec2) {
        let key = (log.revision, segment, size, self.framing);
        if self.framed.replace(key) == Some(key) || self.framing == Framing::Free {
            return;
        }
        let poses = thinned(log).map(|frame| log.paths.optimised(frame));
        let path: Vec<_> =
            poses.filter(|pose| pose.0 == segment).map(|pose| origin(&pose.1)).collect();
        let each = (MOST_POINTS / log.clouds.len().max(1)).max(1)
            * usize::from(self.framing == Framing::Scene);
        let cloud = clouds(log, segment).flat_map(|(pose, points)| {
            points
                .iter()
                .take(each)
                .map(move |point| pose.cast::<f32>() * Point3::from(point.point_m))
        });
        self.orbit.frame(&path, &cloud.collect::<Vec<_>>(), size);
    }
}

fn origin(world_from_camera: &Pose) -> Point3<f32> {
    world_from_camera.translation.vector.cast::<f32>().into()
}

/// The step that leaves few enough of so many lines.
fn stride(lines: usize) -> usize {
    lines.div_ceil(MOST_POINTS).max(1)
}

fn thinned(log: &Log) -> impl Iterator<Item = &Posed> {
    let frames = log.paths.frames();
    frames.iter().rev().step_by(stride(frames.len()))
}

fn clouds(log: &Log, segment: usize) -> impl Iterator<Item = (Pose, &[ColouredPoint])> {
    let keyframes = &log.paths.graph().keyframes;
    log.clouds.iter().filter_map(move |(position, points)| {
        let own = &keyframes[keyframes.partition_point(|key| key.is_loaded)..];
        let key = own[own.binary_search_by_key(position, |key| key.position).ok()?];
        (key.segment == segment).then_some((key.world_from_camera, &points[..]))
    })
}

struct Pen<'a> {
    eye: &'a Eye,
    painter: &'a Painter,
    log: &'a Log,
    /// The depth of a frustum, which keeps its size on the screen.
    size_m: f32,
}

impl Pen<'_> {
    fn line(&self, ends: [Point3<f32>; 2], stroke: Stroke) {
        if let Some(ends) = self.eye.segment(ends) {
            self.painter.line_segment(ends, stroke);
        }
    }

    fn path(
        &self,
        log: &Log,
        segment: usize,
        colour: Color32,
        pose: impl Fn(&Log, &Posed) -> Option<(usize, Pose)>,
    ) {
        let points = thinned(log).map(|frame| pose(log, frame).filter(|pose| pose.0 == segment));
        let points: Vec<_> = points.map(|pose| pose.map(|pose| origin(&pose.1))).collect();
        for two in points.windows(2) {
            if let [Some(a), Some(b)] = *two {
                self.line([a, b], Stroke::new(1.8, colour));
            }
        }
    }

    fn frustum(&self, world_from_camera: &Pose, scale: f32, stroke: Stroke) {
        let (lens, pose) = (&self.log.lens, world_from_camera.cast::<f32>());
        let [width, height] = [lens.size().width as f32, lens.size().height as f32];
        let corners = [[0.0, 0.0], [width, 0.0], [width, height], [0.0, height]]
            .map(|pixel| pose * Point3::from(lens.unproject(pixel, scale * self.size_m)));
        for (index, &corner) in corners.iter().enumerate() {
            self.line([origin(world_from_camera), corner], stroke);
            self.line([corner, corners[(index + 1) % 4]], stroke);
        }
    }
}
