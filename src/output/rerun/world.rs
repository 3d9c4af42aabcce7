//! What lasts from frame to frame: the paths, the graph and the cloud.
//!
//! The viewer can only replace an entity as a whole. So a growing path is logged in pieces, and the
//! larger the graph is, the less often it is redrawn.

use super::cloud::Cloud;
use super::convert::{colour, position};
use super::frame_logger::FrameLogger;
use super::segments::{self, Segments};
use crate::geometry::Pose;
use crate::output::viewing::{Lens, Paths, map_colours};
use crate::pipeline::{FrameReport, Outcome};
use nalgebra::Point3;
use rerun::{LineStrips3D, Radius, ViewCoordinates};
use std::collections::BTreeMap;

/// The points in a piece of a growing path.
const PIECE_POINTS: usize = 100;
/// The budget for redrawing, in points a frame.
const POINTS_PER_FRAME: usize = 400;
/// The fixed cost of redrawing a segment, in points.
const POINTS_PER_SEGMENT: usize = 100;
/// While the graph is unchanged, the optimised path is extended after this many frames at the soonest.
const REFRESH_FRAMES: usize = 10;
/// How many keyframes' clouds may move in a frame.
const MOVES_PER_FRAME: usize = 4;
/// A single line strip along every edge of a keyframe's frustum, in metres.
const FRUSTUM_M: [[f64; 3]; 10] = {
    let [x, y, z] = [0.024, 0.018, 0.04];
    let apex = [0.0; 3];
    let [a, b, c, d] = [[-x, -y, z], [x, -y, z], [x, y, z], [-x, y, z]];
    [apex, a, b, apex, c, b, a, d, c, apex]
};

/// A kind of line.
#[derive(Clone, Copy)]
pub(super) struct LineStyle {
    pub name: &'static str,
    pub colour: [u8; 3],
    radius_points: f32,
}

const LIVE: LineStyle = LineStyle { name: "live", colour: map_colours::LIVE, radius_points: 1.0 };
const OPTIMISED: LineStyle =
    LineStyle { name: "optimised", colour: map_colours::OPTIMISED, radius_points: 1.5 };
const REFERENCE: LineStyle =
    LineStyle { name: "reference", colour: map_colours::REFERENCE, radius_points: 1.0 };
const KEYFRAMES: LineStyle =
    LineStyle { name: "keyframes", colour: map_colours::KEYFRAME, radius_points: 0.5 };
const EDGES: LineStyle = LineStyle { name: "edges", colour: [140, 140, 140], radius_points: 0.4 };
const LOOPS: LineStyle = LineStyle { name: "loops", colour: map_colours::LOOP, radius_points: 1.0 };
pub(super) const LINE_STYLES: [LineStyle; 6] =
    [LIVE, OPTIMISED, REFERENCE, KEYFRAMES, EDGES, LOOPS];

type Strip = Vec<[f32; 3]>;

impl LineStyle {
    fn entity(self, segment: usize) -> String {
        format!("{}/{}", segments::entity(segment), self.name)
    }

    fn draw(self, strips: impl IntoIterator<Item = Strip>) -> LineStrips3D {
        let radius = Radius::new_ui_points(self.radius_points);
        LineStrips3D::new(strips).with_colors([colour(self.colour)]).with_radii([radius])
    }
}

/// The last piece of a path that only grows.
#[derive(Default)]
struct GrowingPath {
    piece: usize,
    segment: usize,
    points: Strip,
}

impl GrowingPath {
    fn extend(&mut self, logger: &FrameLogger, style: LineStyle, segment: usize, pose: &Pose) {
        let is_new_segment = std::mem::replace(&mut self.segment, segment) != segment;
        if is_new_segment || self.points.len() == PIECE_POINTS {
            self.piece += 1;
            // Within a segment, a piece starts where the last one ended.
            let joint = if is_new_segment { None } else { self.points.pop() };
            self.points = Vec::from_iter(joint);
        }
        self.points.push(position(pose));
        let entity = format!("{}/{}", style.entity(segment), self.piece);
        logger.log(&entity, &style.draw([self.points.clone()]));
    }
}

/// The lines of one segment that a solve changes.
#[derive(Default)]
struct SegmentLines {
    path: Strip,
    frusta: Vec<Strip>,
    /// The ordinary edges, and the loop closures.
    edges: [Vec<Strip>; 2],
}

#[derive(Default)]
pub(super) struct World {
    paths: Paths,
    live: GrowingPath,
    reference: GrowingPath,
    segments: Segments,
    cloud: Cloud,
    frames_since_redraw: usize,
    graph_changed: bool,
}

impl World {
    pub fn new(logger: &FrameLogger, paths: Paths) -> Self {
        logger.log_static("world", &ViewCoordinates::RDF());
        Self { paths, ..Self::default() }
    }

    pub fn paths(&self) -> &Paths {
        &self.paths
    }

    pub fn frame(&mut self, logger: &FrameLogger, lens: &Lens, report: &FrameReport) {
        self.paths.add(report);
        let inspection = report.inspection.as_ref();
        if let Some(estimate) = report.tracking.estimate() {
            let segment = estimate.segment;
            let world_from_camera = estimate.world_from_camera;
            let anchor = inspection.and_then(|inspection| inspection.anchor);
            let key = anchor.map(|(key, pose)| (key, world_from_camera * pose.inverse()));
            self.segments.enter(logger, segment, key);
            self.live.extend(logger, LIVE, segment, &world_from_camera);
            if let Some(reference) = self.paths.reference(segment, report.stamp) {
                self.reference.extend(logger, REFERENCE, segment, &reference);
            }
            self.cloud.add(logger, lens, report);
        }

        self.frames_since_redraw += 1;
        self.graph_changed |= inspection.is_some_and(|inspection| inspection.graph.is_some());
        let is_outdated = self.graph_changed || self.frames_since_redraw >= REFRESH_FRAMES;
        if is_outdated && self.frames_since_redraw * POINTS_PER_FRAME >= self.points_to_redraw() {
            self.redraw(logger);
        }
        self.cloud.log_moves(logger, MOVES_PER_FRAME);
    }

    pub fn finish(&mut self, logger: &FrameLogger, outcome: &Outcome) {
        self.paths.finish(outcome);
        self.redraw(logger);
        self.cloud.log_moves(logger, usize::MAX);
    }

    fn points_to_redraw(&self) -> usize {
        let graph = self.paths.graph();
        self.paths.frames().len()
            + FRUSTUM_M.len() * graph.keyframes.len()
            + 2 * graph.links.len()
            + POINTS_PER_SEGMENT * self.segments.ids().count()
    }

    fn redraw(&mut self, logger: &FrameLogger) {
        let graph = self.paths.graph();
        self.frames_since_redraw = 0;
        self.graph_changed = false;
        self.segments.update(logger, graph);
        self.cloud.find_moves(graph);

        // A segment that has been merged away is drawn empty.
        let mut drawings: BTreeMap<_, _> =
            self.segments.ids().map(|id| (id, SegmentLines::default())).collect();
        for (segment, pose) in self.paths.frames().iter().map(|frame| self.paths.optimised(frame)) {
            drawings.entry(segment).or_default().path.push(position(&pose));
        }
        for node in &graph.keyframes {
            let in_world = |corner| (node.world_from_camera * Point3::from(corner)).cast().into();
            drawings.entry(node.segment).or_default().frusta.push(FRUSTUM_M.map(in_world).into());
        }
        for link in &graph.links {
            let ends = link.ends.map(|key| &graph.keyframes[key]);
            let edges = &mut drawings.entry(ends[0].segment).or_default().edges;
            let line = ends.map(|node| position(&node.world_from_camera));
            edges[usize::from(link.is_loop)].push(line.into());
        }
        for (segment, SegmentLines { path, frusta, edges: [edges, loops] }) in drawings {
            let all =
                [(OPTIMISED, vec![path]), (KEYFRAMES, frusta), (EDGES, edges), (LOOPS, loops)];
            for (style, strips) in all {
                logger.log(&style.entity(segment), &style.draw(strips));
            }
        }
    }
}
