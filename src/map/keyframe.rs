//! A node of the pose graph, and how other frames are attached to one.

use super::edge::Edge;
use super::gravity::Gravity;
use super::ids::{FrameId, KeyframeId};
use super::pose::MapPose;
use super::view::{Landmarks, View};
use crate::geometry::Pose;
use std::sync::Arc;

#[derive(Debug, Clone)]
pub(crate) struct Keyframe {
    pub frame: FrameId,
    pub pose: MapPose,
    /// The keyframe that it was tracked from. It follows that one until it is optimised itself.
    pub parent: Option<KeyframeId>,
    /// Whether it is the first of its segment. The optimiser holds it still, which fixes the gauge.
    pub is_origin: bool,
    /// Its edges to earlier keyframes.
    pub edges: Vec<Arc<Edge>>,
    /// The covisible keyframes: one entry for each edge, in either direction.
    pub neighbours: Vec<KeyframeId>,
    /// Its observations, until it is evicted.
    pub view: Option<Arc<View>>,
    pub landmarks: Landmarks,
    /// In its camera's frame.
    pub gravity: Option<Gravity>,
    /// Whether it has lost its images to the budget. It stays in the graph, but cannot be matched.
    pub is_evicted: bool,
    /// Its largest overlap with a neighbour that has not been evicted.
    pub(super) redundancy: f64,
    /// The latest frame that was tracked against it, or else its own.
    pub(super) last_used: Option<FrameId>,
}

/// A frame's pose, relative to a keyframe.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Anchor {
    pub keyframe: KeyframeId,
    pub key_from_camera: Pose,
}
