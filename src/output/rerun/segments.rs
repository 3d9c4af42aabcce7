//! Keeps unconnected segments apart. The current one is at the origin, and the others are offset.

use super::convert::{colour, transform, visible_move_m};
use super::frame_logger::FrameLogger;
use super::text;
use crate::geometry::Pose;
use crate::output::viewing::state_colour;
use crate::pipeline::inspect::Graph;
use rerun::Points3D;
use std::collections::{BTreeMap, BTreeSet};

/// Segment N is offset along x by N + 1 times this, which is more than a room's width.
const ASIDE_M: f64 = 12.0;

/// The entity under which a segment is logged, in its own coordinates.
pub(super) fn entity(segment: usize) -> String {
    format!("world/segments/{segment}")
}

#[derive(Default)]
struct SegmentState {
    /// The reference keyframe of its last frame, and that keyframe's pose at the time.
    last_key: Option<(usize, Pose)>,
    /// The segment that it was merged into, and the `host_from_own`. Its live path keeps its axes.
    merged_into: Option<(usize, Pose)>,
    /// Its `world_from_segment` as last logged, and whether it was labelled.
    shown: Option<(Pose, bool)>,
}

#[derive(Default)]
pub(super) struct Segments {
    all: BTreeMap<usize, SegmentState>,
    current: Option<usize>,
}

impl Segments {
    /// Records a tracked frame's segment, and its reference keyframe with the `world_from_key`.
    pub fn enter(&mut self, logger: &FrameLogger, id: usize, key: Option<(usize, Pose)>) {
        let segment = self.all.entry(id).or_default();
        segment.last_key = key;
        segment.merged_into = None;
        let before = self.current.replace(id);
        if before != Some(id) {
            self.arrange(logger);
        }
        if let Some(before) = before.filter(|&before| before != id) {
            let change = format!("now in segment {id}, whose axes are not those of {before}");
            text::warn(logger, &change);
        }
    }

    /// Finds the segments that have split off or been merged.
    pub fn update(&mut self, logger: &FrameLogger, graph: &Graph) {
        let alive: BTreeSet<_> = graph.keyframes.iter().map(|node| node.segment).collect();
        for &id in &alive {
            self.all.entry(id).or_default().merged_into = None;
        }
        for (id, segment) in self.all.iter_mut().filter(|(id, _)| !alive.contains(id)) {
            let Some((key, own_from_key)) = segment.last_key else { continue };
            let Some(node) = graph.keyframes.get(key) else { continue };
            let merged_into = (node.segment, node.world_from_camera * own_from_key.inverse());
            if segment.merged_into.replace(merged_into).is_none() {
                text::inform(logger, &format!("segment {id} joined segment {}", node.segment));
            }
        }
        self.arrange(logger);
    }

    pub fn ids(&self) -> impl Iterator<Item = usize> {
        self.all.keys().copied()
    }

    fn arrange(&mut self, logger: &FrameLogger) {
        // The camera is logged in its segment's own coordinates, even if the last solve merged it.
        let home =
            self.current.map(|id| self.all[&id].merged_into.unwrap_or((id, Pose::identity())));
        let world_from = |id: usize| match home {
            Some((home, home_from_world)) if home == id => home_from_world.inverse(),
            _ => Pose::translation(ASIDE_M * (id + 1) as f64, 0.0, 0.0),
        };
        for (&id, segment) in &mut self.all {
            let (host, host_from_own) = segment.merged_into.unwrap_or((id, Pose::identity()));
            let pose = world_from(host) * host_from_own;
            let is_aside = host == id && home.is_none_or(|(home, _)| home != id);
            let is_as_shown = segment.shown.is_some_and(|(shown, was_aside)| {
                was_aside == is_aside && visible_move_m(&shown, &pose).is_none()
            });
            if is_as_shown {
                continue;
            }
            logger.log(&entity(id), &transform(&pose));
            let label = format!("{}/label", entity(id));
            if is_aside {
                let sign = Points3D::new([[0.0f32; 3]])
                    .with_labels([format!("segment {id}, set aside: its true place is unknown")]);
                logger.log(&label, &sign.with_colors([colour(state_colour("predicted"))]));
            } else if segment.shown.is_some_and(|(_, was_aside)| was_aside) {
                logger.clear(&label);
            }
            segment.shown = Some((pose, is_aside));
        }
    }
}
