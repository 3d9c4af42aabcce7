//! The live mesh by changed patches, its occupancy grid, and the boxes of moving things.

use super::convert::colour;
use super::frame_logger::FrameLogger;
use super::segments;
use crate::dense::{Surface, Volume};
use crate::output::viewing::{FloorPlan, OBJECT_COLOUR, object_label};
use crate::pipeline::{FrameReport, LiveVolume};
use rerun::{Arrows3D, Boxes3D, Mesh3D};

/// The volume is looked at after so many frames, plus one for each so many vertices that were logged last.
const INTERVAL_FRAMES: usize = 15;
const VERTICES_PER_FRAME: usize = 5000;

pub(super) struct DenseLogger {
    live: LiveVolume,
    logged: Volume,
    floor_plan: FloorPlan,
    frames_to_wait: usize,
}

impl DenseLogger {
    pub fn new(live: LiveVolume) -> Self {
        Self {
            live,
            logged: Volume::default(),
            floor_plan: FloorPlan::default(),
            frames_to_wait: 0,
        }
    }

    pub fn frame(&mut self, logger: &FrameLogger) {
        match self.frames_to_wait.checked_sub(1) {
            Some(left) => self.frames_to_wait = left,
            None => self.log(logger),
        }
    }

    pub fn log(&mut self, logger: &FrameLogger) {
        let volume = self.live.now();
        // The parent is named, since the volume can change its segment but not its entities.
        let parent = format!("tf#/{}", segments::entity(volume.segment()));
        let mut vertices = 0;
        let mut log = |entity: &str, surface: Surface| {
            if surface.triangles.is_empty() {
                return logger.clear(entity);
            }
            vertices += surface.vertices.len();
            logger.log(entity, &rerun::Transform3D::new().with_parent_frame(parent.as_str()));
            logger.log(entity, &mesh(surface));
        };
        for ([x, y, z], patch) in volume.changes_since(&self.logged) {
            log(
                &format!("world/mesh/{x}_{y}_{z}"),
                patch.map(|own| own.surface()).unwrap_or_default(),
            );
        }
        log("world/grid", self.floor_plan.update(&volume));
        (self.logged, self.frames_to_wait) =
            (volume, INTERVAL_FRAMES + vertices / VERTICES_PER_FRAME);
    }
}

fn mesh(Surface { vertices, triangles }: Surface) -> Mesh3D {
    Mesh3D::new(vertices.iter().map(|own| own.position_m))
        .with_vertex_normals(vertices.iter().map(|own| own.normal))
        .with_vertex_colors(vertices.iter().map(|own| colour(own.colour)))
        .with_triangle_indices(triangles)
}

/// Each thing's box, and an arrow to where it will be in a second.
pub(super) fn objects(logger: &mut FrameLogger, report: &FrameReport) {
    let Some(estimate) = report.tracking.estimate().filter(|_| !report.objects.is_empty()) else {
        return;
    };
    let entity = format!("{}/objects", segments::entity(estimate.segment));
    let all = |of: fn(&crate::pipeline::MovingObject) -> [f64; 3]| {
        report.objects.iter().map(move |own| of(own).map(|value| value as f32))
    };
    let boxes = Boxes3D::from_centers_and_sizes(all(|own| own.centre_m), all(|own| own.size_m));
    logger.show(
        &entity,
        &boxes
            .with_labels(report.objects.iter().map(object_label))
            .with_colors([colour(OBJECT_COLOUR)]),
    );
    let arrows = Arrows3D::from_vectors(all(|own| own.velocity_m_per_s))
        .with_origins(all(|own| own.centre_m));
    logger.show(&format!("{entity}/velocity"), &arrows.with_colors([colour(OBJECT_COLOUR)]));
}
