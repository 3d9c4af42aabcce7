//! Segments: the connected parts of the map. They begin, merge and split.

use super::event::MapEvent;
use super::ids::FrameId;
use super::pose::MapPose;
use super::store::Map;
use crate::geometry::Pose;
use std::collections::BTreeSet;

impl Map {
    /// Makes the newest frame the origin of a new segment, and returns its pose.
    pub fn begin_segment(&mut self, frame: FrameId) -> MapPose {
        let pose = MapPose { segment: self.new_segment(), world_from_camera: Pose::identity() };
        self.add_keyframe(frame, pose, None);
        pose
    }

    /// Carries every keyframe of `absorbed` into the frame of reference of `kept`.
    pub fn merge_segments(&mut self, kept: usize, absorbed: usize, kept_from_absorbed: Pose) {
        self.events.push(MapEvent::SegmentsMerged { kept, absorbed, kept_from_absorbed });
        let mut is_first = true;
        for key in 0..self.keyframes.len() {
            let old = self.keyframes[key].pose;
            if old.segment == absorbed {
                let world_from_camera = kept_from_absorbed * old.world_from_camera;
                self.move_keyframe(key, MapPose { segment: kept, world_from_camera });
            }
            if self.keyframes[key].pose.segment == kept {
                self.keyframes[key].is_origin = is_first;
                is_first = false;
            }
        }
    }

    /// Gives each part that has lost its last edge to the rest a segment of its own.
    pub fn split_disconnected(&mut self) {
        let mut is_reached = vec![false; self.keyframes.len()];
        let mut claimed = BTreeSet::new();
        for root in 0..self.keyframes.len() {
            if is_reached[root] {
                continue;
            }
            let before = self.keyframes[root].pose.segment;
            let segment = if claimed.insert(before) { before } else { self.new_segment() };
            self.keyframes[root].is_origin = true;
            let mut frontier = vec![root];
            while let Some(key) = frontier.pop() {
                if std::mem::replace(&mut is_reached[key], true) {
                    continue;
                }
                let old = self.keyframes[key].pose;
                if old.segment != segment {
                    self.move_keyframe(key, MapPose { segment, ..old });
                }
                frontier.extend(&self.keyframes[key].neighbours);
            }
        }
    }

    fn new_segment(&mut self) -> usize {
        self.next_segment += 1;
        self.next_segment - 1
    }
}
