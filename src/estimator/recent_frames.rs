//! The latest frames that are no keyframes, with their residuals.
//!
//! A few of them join each window. Each is located once more when it leaves, since by then the
//! landmarks, the sensor model and its own velocity are better known.

use super::camera::Camera;
use super::frame_pose::{Constraint, locate};
use super::velocity::{mean_velocity, velocity_between};
use crate::map::{Anchor, Edge, FrameId, Map, View};
use crate::optim::{Quadratic, isotropic_covariance, isotropic_information};
use nalgebra::{Matrix6, Vector6};
use std::collections::VecDeque;
use std::sync::Arc;

/// How many are kept, at about 40 kB each.
const KEPT_FRAMES: usize = 600;
/// Along a direction that nothing measures, a frame stays within about this of its live pose.
const LIVE_POSE_SIGMA_M: f64 = 0.05;
/// A frame that is located again keeps its step from the frame before to about this.
const STEP_SIGMA_M: f64 = 0.005;

#[derive(Clone)]
pub(crate) struct RecentFrame {
    pub frame: FrameId,
    pub view: Arc<View>,
    /// The covariance that its live pose had by itself.
    pub covariance: Matrix6<f64>,
    /// Whether other senses filled in its weak directions, which adjusting it would undo.
    pub is_reckoned: bool,
    /// Those that lead to keyframes.
    pub edges: Vec<Arc<Edge>>,
    /// The frame that it was tracked from, unless that is a keyframe, and the cost of the step from there.
    pub step: Option<(FrameId, Quadratic)>,
}

#[derive(Default)]
pub(crate) struct RecentFrames(VecDeque<RecentFrame>);

impl RecentFrames {
    pub fn push(&mut self, frame: RecentFrame) {
        self.0.push_back(frame);
    }

    /// Replaces the velocity of one of these frames, or of a keyframe.
    pub fn set_velocity(&mut self, map: &mut Map, frame: FrameId, velocity: Vector6<f64>) {
        let Some(view) = self.view(map, frame) else { return };
        let view = Arc::new(view.with_velocity(velocity));
        match (self.index(frame), map.keyframe_of(frame)) {
            (Some(index), _) => self.0[index].view = view,
            (None, Some(keyframe)) => map.set_view(keyframe, view),
            (None, None) => {}
        }
    }

    /// Takes the velocity of these frames, and of the keyframes among them, from the poses beside each.
    pub fn differentiate(&mut self, map: &mut Map) {
        let Some((first, last)) = self.0.front().zip(self.0.back()) else { return };
        for frame in first.frame..=last.frame {
            let mean_before = |end: FrameId| {
                let gap_s = self.view(map, end)?.capture.as_ref()?.gap_s?;
                Some((mean_velocity(&map.pose(end - 1)?.between(&map.pose(end)?)?, gap_s), gap_s))
            };
            if let Some((before, after)) = mean_before(frame).zip(mean_before(frame + 1)) {
                self.set_velocity(map, frame, velocity_between(before, after));
            }
        }
    }

    /// At most `count` of the frames from `first` on, evenly spread. The newest frame is never one,
    /// since its velocity is not known well yet, and nor is a frame without depth or a reckoned one.
    pub fn sample(&self, first: FrameId, count: usize) -> Vec<RecentFrame> {
        let start = self.0.partition_point(|recent| recent.frame < first);
        let len = (self.0.len() - start).saturating_sub(1);
        let count = count.min(len);
        let spread = (1..=count).map(|step| &self.0[start + step * len / count - 1]);
        spread.filter(|recent| recent.view.has_depth() && !recent.is_reckoned).cloned().collect()
    }

    /// Drops their matches with those keypoints of the keyframe at `frame` that have proved to be `moving`.
    pub fn unmatch(&mut self, frame: FrameId, moving: &[bool]) {
        let later = self.0.iter_mut().filter(|recent| recent.frame > frame);
        later.flat_map(|recent| &mut recent.edges).for_each(|edge| edge.unmatch(frame, moving));
    }

    /// Lets go of the oldest frames if there are too many.
    pub fn trim(&mut self, map: &mut Map, camera: &Camera) {
        let excess = self.0.len().saturating_sub(KEPT_FRAMES);
        self.0.drain(..excess).for_each(|recent| _ = recent.relocate(map, camera));
    }

    /// Whether none has been let go yet.
    pub fn is_complete(&self) -> bool {
        self.0.len() < KEPT_FRAMES
    }

    pub fn relocate(&self, map: &mut Map, camera: &Camera) {
        self.0.iter().for_each(|recent| _ = recent.relocate(map, camera));
    }

    fn index(&self, frame: FrameId) -> Option<usize> {
        self.0.binary_search_by_key(&frame, |recent| recent.frame).ok()
    }

    fn view<'a>(&'a self, map: &'a Map, frame: FrameId) -> Option<&'a View> {
        match self.index(frame) {
            Some(index) => Some(&self.0[index].view),
            None => map.keyframes()[map.keyframe_of(frame)?].view.as_deref(),
        }
    }
}

impl RecentFrame {
    fn relocate(&self, map: &mut Map, camera: &Camera) -> Option<()> {
        let old = map.anchor(self.frame).filter(|_| !self.is_reckoned)?;
        let pose = map.pose(self.frame)?;
        let world_from_key = map.keyframes()[old.keyframe].pose.world_from_camera;
        let cost = Quadratic::prior(old.key_from_camera, isotropic_information(LIVE_POSE_SIGMA_M));
        let live = Constraint { world_from_target: world_from_key, cost };
        // A handful of matches with keyframes would otherwise undo what the frame before has told it.
        let step = self.step.and_then(|(before, cost)| {
            let before = map.pose(before).filter(|own| own.segment == pose.segment)?;
            let cost = cost.inflated(&isotropic_covariance(STEP_SIGMA_M));
            Some(Constraint { world_from_target: before.world_from_camera, cost })
        });
        let initial =
            step.as_ref().map_or(pose.world_from_camera, |own| own.draw(&pose.world_from_camera));
        let edges = self.edges.iter().map(Arc::as_ref);
        let in_segment =
            edges.filter(|edge| map.pose(edge.target).is_some_and(|to| to.segment == pose.segment));
        let (found, _) =
            locate(map, camera, &self.view, in_segment, [live].into_iter().chain(step), initial);
        map.set_anchor(
            self.frame,
            Anchor { key_from_camera: world_from_key.inv_mul(&found), ..old },
        );
        Some(())
    }
}
