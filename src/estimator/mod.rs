//! The back end: the cost of an edge, and the pose graphs that are optimised over edges.
//!
//! There are two kinds of problem. A submap is the latest frames, optimised against each other and
//! the keyframes before their edges are dropped. The keyframe graph holds what remains. Each problem
//! is a value: it is cut from the map, solved anywhere, and its solution is applied later.
//!
//! A new frame's own pose is estimated in `tracking::pose`.

mod fused_keypoints;
mod keyframe_graph;
mod pair_factor;
mod pose_graph;
mod snapshot;
mod submap;

pub(crate) use fused_keypoints::FusedKeypoints;
pub(crate) use keyframe_graph::{KeyframeGraph, local_region};
pub(crate) use pair_factor::{FactorModel, PairConditions};
pub(crate) use pose_graph::{Factor, PoseGraph};
pub(crate) use snapshot::GraphSnapshot;
pub(crate) use submap::{OpenSubmap, Submap};

#[cfg(test)]
pub(crate) use pose_graph::Node;
