//! The run's camera as the estimator knows it, and what follows from it for one view.

use super::projection::{PreparedObservation, Projector};
use super::self_calibration::SensorEstimate;
use crate::geometry::{Pinhole, Vec3};
use crate::map::{Landmark, Landmarks, View};
use crate::optim::product;
use crate::vision::correction::Correction;
use crate::vision::frame::Keypoint;
use nalgebra::Matrix3;

/// How many observations tell a view's typical depth.
const DEPTH_SAMPLES: usize = 32;

#[derive(Debug, Clone)]
pub(crate) struct Camera {
    /// The ideal camera.
    pub pinhole: Pinhole,
    pub sensor: SensorEstimate,
}

impl Camera {
    /// How `view` would be corrected now, unless it came from a saved map.
    pub fn correction(&self, view: &View) -> Option<Correction> {
        Some(Correction::new(&self.sensor.model, &view.capture.as_ref()?.motion))
    }

    /// How far that is from how its texels were corrected. Their cost may be off by as much.
    pub fn staleness_m(&self, view: &View) -> f64 {
        let Some((capture, now)) = view.capture.as_ref().zip(self.correction(view)) else {
            return 0.0;
        };
        if now == capture.applied {
            return 0.0;
        }
        let sample = view.observations.iter().take(DEPTH_SAMPLES);
        // One more observation, at a metre, serves a view that has none.
        let total: f32 = sample.clone().map(|own| own.inverse_depth).sum();
        now.distance_m(&capture.applied, &self.pinhole, (sample.len() + 1) as f32 / (total + 1.0))
    }

    /// A keyframe's keypoints as the ideal camera sees their landmarks. One that has none stays as it
    /// is in `corrected`.
    pub fn refined_keypoints(
        &self,
        view: &View,
        landmarks: &Landmarks,
        corrected: &[Keypoint],
    ) -> Vec<Keypoint> {
        let projector = self.projector(view);
        let refined = |(own, index): (&Keypoint, u16)| {
            let Some(Landmark { point, .. }) = self.landmark(&projector, view, landmarks, index)
            else {
                return *own;
            };
            let [x, y] = self.pinhole.project(point);
            Keypoint { x, y, depth_m: point.z, ..*own }
        };
        if view.capture.is_none() {
            return corrected.to_vec();
        }
        corrected.iter().zip(0..).map(refined).collect()
    }

    /// Where the ideal camera has the first `count` of a view's observations that are on a smooth surface.
    pub fn surface_points(&self, view: &View, count: usize) -> Vec<(u16, Vec3)> {
        let projector = self.projector(view);
        let smooth =
            view.observations.iter().zip(0..).filter(|(own, _)| own.smooth_gradient().is_some());
        let point = |(own, index)| {
            let (point, _) =
                projector.triangulate(&PreparedObservation::new(&self.pinhole, own))?;
            Some((index, point.cast()))
        };
        smooth.filter_map(point).take(count).collect()
    }

    pub(super) fn projector(&self, view: &View) -> Projector {
        Projector::new(&self.pinhole, &self.sensor.model, view)
    }

    /// The landmark of a keyframe's keypoint: the latest window's, or else its observation alone.
    pub(super) fn landmark(
        &self,
        projector: &Projector,
        view: &View,
        landmarks: &Landmarks,
        keypoint: u16,
    ) -> Option<Landmark> {
        landmarks.get(keypoint).copied().or_else(|| {
            let observation = view.observations.get(usize::from(keypoint))?;
            let (point, by_residual) =
                projector.triangulate(&PreparedObservation::new(&self.pinhole, observation))?;
            let sigmas =
                self.sensor.noise.sigmas(observation, projector.speed_px_per_s(observation));
            let root = product(&by_residual, &Matrix3::from_diagonal(&sigmas));
            Some(Landmark {
                point: point.cast(),
                covariance: product(&root, &root.transpose()).cast(),
            })
        })
    }
}
