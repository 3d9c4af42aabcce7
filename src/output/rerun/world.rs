//! What lasts from frame to frame: the paths, the graph and the cloud.
//!
//! The viewer can only replace an entity whole. So a path that only grows is cut into pieces, and
//! what a solve changes is redrawn the less often the larger it is.

use super::cloud::Cloud;
use super::segments::{self, Segments};
use super::sheet::{Sheet, colour, position};
use crate::geometry::Pose;
use crate::output::viewing::{Lens, Paths, map_colours};
use crate::pipeline::{FrameReport, Outcome};
use nalgebra::Point3;
use rerun::{LineStrips3D, Radius, ViewCoordinates};
use std::collections::BTreeMap;

/// The points in a piece of a growing path.
const PIECE: usize = 100;
/// What a frame may spend on redrawing, in points, and what a segment's rows cost by themselves.
const POINTS_A_FRAME: usize = 400;
const POINTS_A_SEGMENT: usize = 100;
/// While the graph rests, the optimised path is extended after this many frames at the soonest.
const RESTING_FRAMES: usize = 10;
/// How many keyframes' clouds may move in a frame.
const MOVES_A_FRAME: usize = 4;
/// One stroke along every edge of a keyframe's frustum, in metres.
const FRUSTUM_M: [[f64; 3]; 10] = {
    let (x, y, z, apex) = (0.024, 0.018, 0.04, [0.0; 3]);
    let [a, b, c, d] = [[-x, -y, z], [x, -y, z], [x, y, z], [-x, y, z]];
    [apex, a, b, apex, c, b, a, d, c, apex]
};

/// A kind of line.
#[derive(Clone, Copy)]
pub(super) struct Pen {
    pub name: &'static str,
    pub colour: [u8; 3],
    radius_points: f32,
}

const LIVE: Pen = Pen { name: "live", colour: map_colours::LIVE, radius_points: 1.0 };
const OPTIMISED: Pen =
    Pen { name: "optimised", colour: map_colours::OPTIMISED, radius_points: 1.5 };
const REFERENCE: Pen =
    Pen { name: "reference", colour: map_colours::REFERENCE, radius_points: 1.0 };
const KEYFRAMES: Pen = Pen { name: "keyframes", colour: map_colours::KEYFRAME, radius_points: 0.5 };
const EDGES: Pen = Pen { name: "edges", colour: [140, 140, 140], radius_points: 0.4 };
const LOOPS: Pen = Pen { name: "loops", colour: map_colours::LOOP, radius_points: 1.0 };
pub(super) const PENS: [Pen; 6] = [LIVE, OPTIMISED, REFERENCE, KEYFRAMES, EDGES, LOOPS];

type Strip = Vec<[f32; 3]>;

impl Pen {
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
struct Trail {
    piece: usize,
    segment: usize,
    points: Strip,
}

impl Trail {
    fn extend(&mut self, sheet: &Sheet, pen: Pen, segment: usize, pose: &Pose) {
        let is_elsewhere = std::mem::replace(&mut self.segment, segment) != segment;
        if is_elsewhere || self.points.len() == PIECE {
            self.piece += 1;
            self.points = Vec::from_iter(self.points.pop().filter(|_| !is_elsewhere));
        }
        self.points.push(position(pose));
        let entity = format!("{}/{}", pen.entity(segment), self.piece);
        sheet.log(&entity, &pen.draw([self.points.clone()]));
    }
}

/// What a solve changes in one segment.
#[derive(Default)]
struct Drawing {
    path: Strip,
    frusta: Vec<Strip>,
    /// The ordinary ones, and the loops.
    edges: [Vec<Strip>; 2],
}

#[derive(Default)]
pub(super) struct World {
    paths: Paths,
    live: Trail,
    reference: Trail,
    segments: Segments,
    cloud: Cloud,
    /// The frames since the graph was drawn, and whether it has changed in them.
    undrawn: (usize, bool),
}

impl World {
    pub fn new(sheet: &Sheet, paths: Paths) -> Self {
        sheet.log_static("world", &ViewCoordinates::RDF());
        Self { paths, ..Self::default() }
    }

    pub fn paths(&self) -> &Paths {
        &self.paths
    }

    pub fn frame(&mut self, sheet: &Sheet, lens: &Lens, report: &FrameReport) {
        self.paths.add(report);
        let inspection = report.inspection.as_ref();
        if let Some(estimate) = report.tracking.estimate() {
            let (segment, world_from_camera) = (estimate.segment, estimate.world_from_camera);
            let anchor = inspection.and_then(|inspection| inspection.anchor);
            let key = anchor.map(|(key, pose)| (key, world_from_camera * pose.inverse()));
            self.segments.enter(sheet, segment, key);
            self.live.extend(sheet, LIVE, segment, &world_from_camera);
            if let Some(reference) = self.paths.reference(segment, report.stamp) {
                self.reference.extend(sheet, REFERENCE, segment, &reference);
            }
            self.cloud.add(sheet, lens, report);
        }

        self.undrawn.0 += 1;
        self.undrawn.1 |= inspection.is_some_and(|inspection| inspection.graph.is_some());
        let is_outdated = self.undrawn.1 || self.undrawn.0 >= RESTING_FRAMES;
        if is_outdated && self.undrawn.0 * POINTS_A_FRAME >= self.points_to_redraw() {
            self.redraw(sheet);
        }
        self.cloud.catch_up(sheet, MOVES_A_FRAME);
    }

    pub fn finish(&mut self, sheet: &Sheet, outcome: &Outcome) {
        self.paths.finish(outcome);
        self.redraw(sheet);
        self.cloud.catch_up(sheet, usize::MAX);
    }

    fn points_to_redraw(&self) -> usize {
        let graph = self.paths.graph();
        self.paths.frames().len()
            + FRUSTUM_M.len() * graph.keyframes.len()
            + 2 * graph.links.len()
            + POINTS_A_SEGMENT * self.segments.ids().count()
    }

    fn redraw(&mut self, sheet: &Sheet) {
        let graph = self.paths.graph();
        self.undrawn = (0, false);
        self.segments.follow(sheet, graph);
        self.cloud.follow(graph);

        // A segment that is no more is drawn empty.
        let mut drawings: BTreeMap<_, _> =
            self.segments.ids().map(|id| (id, Drawing::default())).collect();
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
        for (segment, Drawing { path, frusta, edges: [edges, loops] }) in drawings {
            let all =
                [(OPTIMISED, vec![path]), (KEYFRAMES, frusta), (EDGES, edges), (LOOPS, loops)];
            for (pen, strips) in all {
                sheet.log(&pen.entity(segment), &pen.draw(strips));
            }
        }
    }
}
