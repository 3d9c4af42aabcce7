//! Keeps segments apart. The camera's stands at the origin, and any other is set aside and labelled.

use super::sheet::{Sheet, colour, transform, visible_move_m};
use super::text;
use crate::geometry::Pose;
use crate::output::viewing::state_colour;
use crate::pipeline::inspect::Graph;
use rerun::Points3D;
use std::collections::{BTreeMap, BTreeSet};

/// Segment N is set aside by N + 1 times this, along x: more than a room.
const ASIDE_M: f64 = 12.0;

/// That under which all of a segment is logged, in its own coordinates.
pub(super) fn entity(segment: usize) -> String {
    format!("world/segments/{segment}")
}

#[derive(Default)]
struct Segment {
    /// The keyframe of its last frame, and where that was then.
    last_key: Option<(usize, Pose)>,
    /// The segment that took it in, and the `that_from_this`. Its live path stays in its own.
    joined: Option<(usize, Pose)>,
    /// Its `world_from_segment` as last logged, and whether it was labelled.
    shown: Option<(Pose, bool)>,
}

#[derive(Default)]
pub(super) struct Segments {
    all: BTreeMap<usize, Segment>,
    current: Option<usize>,
}

impl Segments {
    /// Takes in a tracked frame's segment, and its keyframe with the `world_from_key`.
    pub fn enter(&mut self, sheet: &Sheet, id: usize, key: Option<(usize, Pose)>) {
        let segment = self.all.entry(id).or_default();
        (segment.last_key, segment.joined) = (key, None);
        let before = self.current.replace(id);
        if before != Some(id) {
            self.arrange(sheet);
        }
        if let Some(before) = before.filter(|&before| before != id) {
            let change = format!("now in segment {id}, whose axes are not those of {before}");
            text::warn(sheet, &change);
        }
    }

    /// Takes in the segments that have split off or been joined.
    pub fn follow(&mut self, sheet: &Sheet, graph: &Graph) {
        let alive: BTreeSet<_> = graph.keyframes.iter().map(|node| node.segment).collect();
        for &id in &alive {
            self.all.entry(id).or_default().joined = None;
        }
        for (id, segment) in self.all.iter_mut().filter(|(id, _)| !alive.contains(id)) {
            let Some((key, own_from_key)) = segment.last_key else { continue };
            let Some(node) = graph.keyframes.get(key) else { continue };
            let joined = (node.segment, node.world_from_camera * own_from_key.inverse());
            if segment.joined.replace(joined).is_none() {
                text::inform(sheet, &format!("segment {id} joined segment {}", node.segment));
            }
        }
        self.arrange(sheet);
    }

    pub fn ids(&self) -> impl Iterator<Item = usize> {
        self.all.keys().copied()
    }

    fn arrange(&mut self, sheet: &Sheet) {
        // The camera is logged in its segment's own coordinates, even if the last solve joined that.
        let home = self.current.map(|id| self.all[&id].joined.unwrap_or((id, Pose::identity())));
        let world_from = |id: usize| match home {
            Some((home, home_from_world)) if home == id => home_from_world.inverse(),
            _ => Pose::translation(ASIDE_M * (id + 1) as f64, 0.0, 0.0),
        };
        for (&id, segment) in &mut self.all {
            let (host, host_from_own) = segment.joined.unwrap_or((id, Pose::identity()));
            let pose = world_from(host) * host_from_own;
            let is_aside = host == id && home.is_none_or(|(home, _)| home != id);
            let is_as_shown = segment.shown.is_some_and(|(shown, was_aside)| {
                was_aside == is_aside && visible_move_m(&shown, &pose).is_none()
            });
            if is_as_shown {
                continue;
            }
            sheet.log(&entity(id), &transform(&pose));
            let label = format!("{}/label", entity(id));
            if is_aside {
                let sign = Points3D::new([[0.0f32; 3]])
                    .with_labels([format!("segment {id}, set aside: its true place is unknown")]);
                sheet.log(&label, &sign.with_colors([colour(state_colour("predicted"))]));
            } else if segment.shown.is_some_and(|(_, was_aside)| was_aside) {
                sheet.clear(&label);
            }
            segment.shown = Some((pose, is_aside));
        }
    }
}
