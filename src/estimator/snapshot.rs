//! The keyframe graph as the records of the map's file.

use super::camera::Camera;
use crate::geometry::Stamp;
use crate::map::file::{SavedEdge, SavedKeyframe};
use crate::map::{Edge, KeyframeId, Landmarks, Map, MapPose, View};
use crate::vision::correction::Correction;
use crate::vision::frame::Keypoint;
use std::sync::Arc;

/// The graph at one moment. Taking it is quick, since keypoints are refined only when they are read.
pub(crate) struct GraphSnapshot {
    pub keyframes: Vec<SavedKeyframe>,
    views: Vec<Option<(Arc<View>, Landmarks)>>,
    /// Each with its source and its target.
    edges: Vec<([KeyframeId; 2], Arc<Edge>)>,
    camera: Camera,
}

impl GraphSnapshot {
    /// `stamps` are by frame.
    pub fn of(map: &Map, camera: &Camera, stamps: &[Stamp]) -> Self {
        let mut keyframes = Vec::with_capacity(map.keyframes().len());
        let (mut views, mut edges) = (Vec::new(), Vec::new());
        for keyframe in map.keyframes() {
            let MapPose { segment, world_from_camera } = keyframe.pose;
            let stamp = stamps[keyframe.frame];
            keyframes.push(SavedKeyframe {
                stamp,
                segment,
                world_from_camera,
                gravity: keyframe.gravity,
            });
            views.push(keyframe.view.clone().map(|view| (view, keyframe.landmarks.clone())));
            let with_ends = |edge: &Arc<Edge>| Some((map.keyframes_of(edge)?, edge.clone()));
            edges.extend(keyframe.edges.iter().filter_map(with_ends));
        }
        Self { keyframes, views, edges, camera: camera.clone() }
    }

    /// A keyframe's `corrected` keypoints, moved to their landmarks.
    pub fn keypoints(&self, keyframe: KeyframeId, corrected: &[Keypoint]) -> Vec<Keypoint> {
        match &self.views[keyframe] {
            Some((view, landmarks)) => self.camera.refined_keypoints(view, landmarks, corrected),
            None => corrected.to_vec(),
        }
    }

    /// How a keyframe of this run is best corrected.
    pub fn correction(&self, keyframe: KeyframeId) -> Option<Correction> {
        self.camera.correction(&self.views[keyframe].as_ref()?.0)
    }

    pub fn edges(&self) -> impl ExactSizeIterator<Item = SavedEdge> {
        self.edges.iter().map(|&([source, target], ref edge)| SavedEdge {
            source,
            target,
            kind: edge.kind,
            overlap: edge.overlap,
            target_from_source: edge.cost().at,
            information: edge.cost().hessian,
        })
    }
}
