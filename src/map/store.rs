//! The map's storage: looking poses up, adding them and moving them.

use super::edge::Edge;
use super::event::MapEvent;
use super::ids::{FrameId, KeyframeId};
use super::keyframe::{Anchor, Keyframe};
use super::pose::MapPose;
use super::view::{Landmarks, View};
use crate::geometry::Pose;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

/// The part of the map that came from a file. Its keyframes are the first frames too.
#[derive(Default)]
pub(super) struct Loaded {
    pub keyframes: usize,
    pub segments: usize,
    /// Whether it must stay as it is, because the run only localises in it.
    pub is_frozen: bool,
}

#[derive(Default)]
pub(crate) struct Map {
    /// By [`FrameId`]. It is `None` for a frame whose pose was not measured.
    anchors: Vec<Option<Anchor>>,
    pub(super) keyframes: Vec<Keyframe>,
    pub(super) loaded: Loaded,
    /// The keyframes that count against the budget.
    pub(super) evictable: BTreeSet<KeyframeId>,
    pub(super) next_segment: usize,
    pub(super) events: Vec<MapEvent>,
    revision: usize,
}

impl Map {
    pub fn keyframes(&self) -> &[Keyframe] {
        &self.keyframes
    }

    /// The edges between keyframes.
    pub fn edges(&self) -> impl Iterator<Item = &Edge> {
        self.keyframes.iter().flat_map(|keyframe| &keyframe.edges).map(Arc::as_ref)
    }

    /// The keyframe that a frame follows, if the frame's pose was measured.
    pub fn anchor(&self, frame: FrameId) -> Option<Anchor> {
        *self.anchors.get(frame)?
    }

    /// Which keyframe a frame is, if it is one.
    pub fn keyframe_of(&self, frame: FrameId) -> Option<KeyframeId> {
        let keyframe = self.anchor(frame)?.keyframe;
        (self.keyframes[keyframe].frame == frame).then_some(keyframe)
    }

    /// The present estimate of a frame's pose, if that was measured.
    pub fn pose(&self, frame: FrameId) -> Option<MapPose> {
        let Anchor { keyframe, key_from_camera } = self.anchor(frame)?;
        Some(self.keyframes[keyframe].pose.compose(&key_from_camera))
    }

    /// The pose that `edge` gives its source.
    pub fn pose_implied_by(&self, edge: &Edge) -> Option<MapPose> {
        Some(self.pose(edge.target)?.compose(edge.target_from_source()))
    }

    /// Whether `edge` is met to within `limit_m` if its source is at `source`.
    pub fn agrees(&self, edge: &Edge, source: &MapPose, limit_m: f64) -> bool {
        let target_from_source = self.pose(edge.target).and_then(|target| target.between(source));
        target_from_source.is_some_and(|pose| edge.residual_m(&pose) <= limit_m)
    }

    /// Whether a keyframe came from a saved map.
    pub fn is_loaded(&self, keyframe: KeyframeId) -> bool {
        keyframe < self.loaded.keyframes
    }

    /// Whether the run began with a saved map, and this segment has not been joined to it.
    pub fn is_outside_saved_map(&self, segment: usize) -> bool {
        let saved = &self.keyframes[..self.loaded.keyframes];
        !saved.is_empty() && saved.iter().all(|keyframe| keyframe.pose.segment != segment)
    }

    /// Whether any frame of this run has a measured pose.
    pub fn has_tracked_frames(&self) -> bool {
        self.anchors.len() > self.loaded.keyframes
    }

    /// Whether the run only localises in a saved map.
    pub fn has_frozen_part(&self) -> bool {
        self.loaded.is_frozen
    }

    /// Whether a segment is part of a saved map that must stay as it is.
    pub fn is_frozen(&self, segment: usize) -> bool {
        self.loaded.is_frozen && segment < self.loaded.segments
    }

    /// The keyframes that the optimiser may move.
    pub fn movable(&self) -> Range<KeyframeId> {
        let first = if self.loaded.is_frozen { self.loaded.keyframes } else { 0 };
        first..self.keyframes.len()
    }

    /// A number that changes whenever a keyframe is added or a solve is adopted.
    pub fn revision(&self) -> usize {
        self.revision
    }

    /// The changes since the last call, in order.
    pub fn take_events(&mut self) -> Vec<MapEvent> {
        std::mem::take(&mut self.events)
    }

    /// Stores the pose of a new frame, or replaces that of an earlier one.
    pub fn set_anchor(&mut self, frame: FrameId, anchor: Anchor) {
        if self.anchors.len() <= frame {
            self.anchors.resize(frame + 1, None);
        }
        self.anchors[frame] = Some(anchor);
    }

    /// Makes the newest frame a keyframe. One without a `parent` is the origin of its segment.
    pub fn add_keyframe(
        &mut self,
        frame: FrameId,
        pose: MapPose,
        parent: Option<KeyframeId>,
    ) -> KeyframeId {
        let keyframe = self.keyframes.len();
        self.set_anchor(frame, Anchor { keyframe, key_from_camera: Pose::identity() });
        self.keyframes.push(Keyframe {
            frame,
            pose,
            parent,
            is_origin: parent.is_none(),
            edges: Vec::new(),
            neighbours: Vec::new(),
            view: None,
            landmarks: Landmarks::default(),
            gravity: None,
            is_evicted: false,
            redundancy: 0.0,
            last_used: Some(frame),
        });
        self.evictable.insert(keyframe);
        let MapPose { segment, world_from_camera } = pose;
        self.events.push(MapEvent::KeyframeAdded { keyframe, segment, world_from_camera });
        self.revision += 1;
        keyframe
    }

    /// Replaces a keyframe's observations, unless it has been evicted.
    pub fn set_view(&mut self, keyframe: KeyframeId, view: Arc<View>) {
        let keyframe = &mut self.keyframes[keyframe];
        keyframe.view = (!keyframe.is_evicted).then_some(view);
    }

    /// Replaces a keyframe's landmarks, unless it has been evicted.
    pub fn set_landmarks(&mut self, keyframe: KeyframeId, landmarks: Landmarks) {
        if !self.keyframes[keyframe].is_evicted {
            self.keyframes[keyframe].landmarks = landmarks;
        }
    }

    pub fn forget_landmarks(&mut self) {
        self.keyframes.iter_mut().for_each(|keyframe| keyframe.landmarks = Landmarks::default());
    }

    /// Moves keyframes within their segments. Each correction is a `new_from_old` of the world.
    pub fn correct_keyframes(&mut self, corrections: impl IntoIterator<Item = (KeyframeId, Pose)>) {
        for (keyframe, new_from_old) in corrections {
            let old = self.keyframes[keyframe].pose;
            let mut world_from_camera = new_from_old * old.world_from_camera;
            world_from_camera.rotation.renormalize();
            self.move_keyframe(keyframe, MapPose { world_from_camera, ..old });
        }
        self.revision += 1;
    }

    pub(super) fn move_keyframe(&mut self, keyframe: KeyframeId, pose: MapPose) {
        self.keyframes[keyframe].pose = pose;
        let MapPose { segment, world_from_camera } = pose;
        self.events.push(MapEvent::KeyframeMoved { keyframe, segment, world_from_camera });
    }
}
