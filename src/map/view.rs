//! What the estimator keeps of a frame's keypoints: their raw observations, and their landmarks.

use crate::geometry::CameraMotion;
use crate::vision::correction::{Correction, Observation};
use nalgebra::{Matrix3, Vector3, Vector6};
use std::sync::Arc;

/// A frame's keypoints as they were measured.
#[derive(Debug, Clone)]
pub(crate) struct View {
    /// One for each keypoint, in their order.
    pub observations: Arc<Vec<Observation>>,
    /// It is `None` for a saved map's keyframe, whose keypoints are corrected already.
    pub capture: Option<Capture>,
}

impl View {
    /// Whether its keypoints have depths. Only such a view can host landmarks.
    pub fn has_depth(&self) -> bool {
        self.observations.first().is_none_or(Observation::has_depth)
    }

    /// Whether it has surfels, which follow its keypoints.
    pub fn has_surfels(&self) -> bool {
        self.observations.last().is_some_and(Observation::is_surfel)
    }

    /// The same view with a better estimate of its velocity.
    pub fn with_velocity(&self, velocity: Vector6<f64>) -> Self {
        let revised =
            |own: &Capture| Capture { motion: CameraMotion { velocity, ..own.motion }, ..*own };
        let capture = self.capture.as_ref().map(revised);
        Self { observations: self.observations.clone(), capture }
    }
}

/// How a frame of this run was taken.
#[derive(Debug, Clone)]
pub(crate) struct Capture {
    /// The best estimate, which improves when the next frame has come.
    pub motion: CameraMotion,
    /// The time since the frame before, without the stamps' jitter, if the velocity comes from steps.
    pub gap_s: Option<f64>,
    /// What was applied to the frame's texels when it came.
    pub applied: Correction,
}

/// A point of the scene, in the frame of a keyframe that saw it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Landmark {
    pub point: Vector3<f32>,
    pub covariance: Matrix3<f32>,
}

/// The landmarks of those of a keyframe's keypoints that other frames saw too, by keypoint.
#[derive(Debug, Clone, Default)]
pub(crate) struct Landmarks {
    /// For each keypoint, its place in `found`, or the largest number.
    places: Arc<[u16]>,
    found: Arc<[Landmark]>,
}

impl Landmarks {
    pub fn has(&self, keypoint: u16) -> bool {
        self.places.get(usize::from(keypoint)).is_some_and(|&place| place != u16::MAX)
    }

    pub fn get(&self, keypoint: u16) -> Option<&Landmark> {
        self.found.get(usize::from(*self.places.get(usize::from(keypoint))?))
    }
}

impl From<Vec<(u16, Landmark)>> for Landmarks {
    fn from(entries: Vec<(u16, Landmark)>) -> Self {
        let len = entries.iter().map(|entry| usize::from(entry.0) + 1).max().unwrap_or(0);
        let mut places = vec![u16::MAX; len];
        entries.iter().zip(0..).for_each(|(entry, place)| places[usize::from(entry.0)] = place);
        Self { places: places.into(), found: entries.iter().map(|entry| entry.1).collect() }
    }
}
