//! The cloud: each keyframe's points, logged once, under a transform that follows the solver.

use super::segments;
use super::sheet::{Sheet, colour, transform, visible_move_m};
use crate::geometry::Pose;
use crate::output::viewing::Lens;
use crate::pipeline::FrameReport;
use crate::pipeline::inspect::Graph;
use rerun::{Points3D, Radius};
use std::collections::BTreeMap;

/// A keyframe gives a grid of points of about this many across.
const COLUMNS: usize = 80;

/// A segment, and a `world_from_camera` in it.
type Placed = (usize, Pose);

#[derive(Default)]
pub(super) struct Cloud {
    /// Where the keyframes with points were last logged, by index.
    placed: BTreeMap<usize, Placed>,
    /// Where those that have moved should be, the largest move last.
    moves: Vec<(f64, usize, Placed)>,
}

impl Cloud {
    /// Adds the points of a keyframe that has its pictures.
    pub fn add(&mut self, sheet: &Sheet, lens: &Lens, report: &FrameReport) -> Option<()> {
        let inspection = report.inspection.as_ref().filter(|_| report.is_keyframe)?;
        let (estimate, (key, key_from_camera)) = (report.tracking.estimate()?, inspection.anchor?);
        let (image, pictures) = (inspection.image.as_ref()?, inspection.pictures.as_ref()?);
        let cloud = lens.cloud(image.colour(), pictures, COLUMNS);
        let points = Points3D::new(cloud.iter().map(|point| point.point_m))
            .with_colors(cloud.iter().map(|point| colour(point.colour)))
            .with_radii([Radius::new_ui_points(1.5)]);
        let world_from_key = estimate.world_from_camera * key_from_camera.inverse();
        self.place(sheet, key, (estimate.segment, world_from_key));
        sheet.log(&entity(key), &points);
        Some(())
    }

    /// Finds the keyframes that are no longer where they were logged.
    pub fn follow(&mut self, graph: &Graph) {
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

    /// Logs the `most` largest of those moves.
    pub fn catch_up(&mut self, sheet: &Sheet, most: usize) {
        for (_, key, to) in self.moves.split_off(self.moves.len().saturating_sub(most)) {
            self.place(sheet, key, to);
        }
    }

    /// The parent is named, since a keyframe can change its segment but not its entity.
    fn place(&mut self, sheet: &Sheet, key: usize, (segment, pose): Placed) {
        let parent = format!("tf#/{}", segments::entity(segment));
        sheet.log(&entity(key), &transform(&pose).with_parent_frame(parent.as_str()));
        self.placed.insert(key, (segment, pose));
    }
}

fn entity(key: usize) -> String {
    format!("world/cloud/{key}")
}
