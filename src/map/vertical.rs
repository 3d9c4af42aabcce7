//! The map's vertical. Each keyframe keeps gravity in its own frame, so it follows loops and merges.

use super::gravity::{Gravity, GravitySource};
use super::ids::KeyframeId;
use super::store::Map;
use crate::geometry::Pose;

impl Map {
    /// Gravity in the frame of reference of a segment, if any of its keyframes knows it.
    pub fn gravity(&self, segment: usize) -> Option<Gravity> {
        let inside = self.keyframes.iter().filter(|own| own.pose.segment == segment);
        let known = inside
            .filter_map(|own| Some(own.gravity?.rotated(&own.pose.world_from_camera.rotation)));
        Gravity::mean(known)
    }

    /// Replaces what a keyframe knows of gravity, in its camera's frame.
    pub fn set_gravity(&mut self, keyframe: KeyframeId, gravity: Option<Gravity>) {
        self.keyframes[keyframe].gravity = gravity;
    }

    /// Forgets what this run's keyframes have from a `source`, in one segment or in all.
    pub fn forget_gravity(&mut self, source: GravitySource, segment: Option<usize>) {
        for keyframe in &mut self.keyframes[self.loaded.keyframes..] {
            let is_inside = segment.is_none_or(|own| own == keyframe.pose.segment);
            keyframe.gravity.take_if(|own| is_inside && own.source == source);
        }
    }

    /// The keyframe that a segment begins with.
    pub fn origin(&self, segment: usize) -> Option<KeyframeId> {
        self.keyframes.iter().position(|own| own.pose.segment == segment)
    }

    /// Gives a segment another frame of reference.
    pub fn move_segment(&mut self, segment: usize, new_from_old: Pose) {
        let inside =
            (0..self.keyframes.len()).filter(|&key| self.keyframes[key].pose.segment == segment);
        self.correct_keyframes(Vec::from_iter(inside.map(|key| (key, new_from_old))));
    }
}
