//! The cloud: each keyframe's points, logged once, under a transform that follows the solver.

use super::convert::{colour, transform, visible_move_m};
use super::frame_logger::FrameLogger;
use super::segments;
use crate::geometry::Pose;
use crate::output::viewing::Lens;
use crate::pipeline::FrameReport;
use crate::pipeline::inspect::Graph;
use rerun::{Points3D, Radius};
use std::collections::BTreeMap;

/// A keyframe's points lie on a grid with about this many columns.
const COLUMNS: usize = 80;

/// A segment, and a `world_from_camera` in it.
type SegmentPose = (usize, Pose);

#[derive(Default)]
pub(super) struct Cloud {
    /// Where the keyframes with points were last logged, by index.
    placed: BTreeMap<usize, SegmentPose>,
    /// The keyframes that have moved since: by how far, which, and to where. The largest is last.
    moves: Vec<(f64, usize, SegmentPose)>,
}

impl Cloud {
    /// Adds the points of a keyframe that has its pictures.
    pub fn add(&mut self, logger: &FrameLogger, lens: &Lens, report: &FrameReport) -> Option<()> {
        if !report.is_keyframe {
            return None;
        }
        let inspection = report.inspection.as_ref()?;
        let estimate = report.tracking.estimate()?;
        let (key, key_from_camera) = inspection.anchor?;
        let image = inspection.image.as_ref()?;
        let pictures = inspection.pictures.as_ref()?;
        let cloud = lens.cloud(image.colour(), pictures, COLUMNS);
        let points = Points3D::new(cloud.iter().map(|point| point.point_m))
            .with_colors(cloud.iter().map(|point| colour(point.colour)))
            .with_radii([Radius::new_ui_points(1.5)]);
        let world_from_key = estimate.world_from_camera * key_from_camera.inverse();
        self.place(logger, key, (estimate.segment, world_from_key));
        logger.log(&entity(key), &points);
        Some(())
    }

    /// Finds the keyframes that are no longer where they were logged.
    pub fn find_moves(&mut self, graph: &Graph) {
        let moved = self.placed.iter().filter_map(|(&key, (segment, pose))| {
            let node = graph.keyframes.get(key)?;
            let moved_m = match node.segment == *segment {
                true => visible_move_m(pose, &node.world_from_camera)?,
                false => f64::INFINITY,
            };
            Some((moved_m, key, (node.segment, node.world_from_camera)))
        });
        self.moves = moved.collect();
        self.moves.sort_by(|a, b| a.0.total_cmp(&b.0));
    }

    /// Logs the largest of the pending moves, up to `limit` of them.
    pub fn log_moves(&mut self, logger: &FrameLogger, limit: usize) {
        for (_, key, to) in self.moves.split_off(self.moves.len().saturating_sub(limit)) {
            self.place(logger, key, to);
        }
    }

    /// The parent is named, since a keyframe can change its segment but not its entity.
    fn place(&mut self, logger: &FrameLogger, key: usize, (segment, pose): SegmentPose) {
        let parent = format!("tf#/{}", segments::entity(segment));
        logger.log(&entity(key), &transform(&pose).with_parent_frame(parent.as_str()));
        self.placed.insert(key, (segment, pose));
    }
}

fn entity(key: usize) -> String {
    format!("world/cloud/{key}")
}
