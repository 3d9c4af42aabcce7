//! Bundle adjustment over poses, landmarks and the sensor model.
//!
//! ```text
//! E = sum over observations of loss(residual / sigma)      `projection`, `noise`
//!   + sum over factors of their quadratic cost             pixels, and edges without residuals
//!   + sum over chains of the IMU's cost                    `inertial`
//!   + the belief in the sensor model                       `self_calibration`
//! ```
//!
//! Landmarks are eliminated by the Schur complement, and then the poses, which leaves a small dense
//! system in the model. After each step every landmark is solved again alone, so none of that
//! elimination has to be stored (variable projection).

mod elimination;
mod track;

pub(super) use elimination::Reduced;
pub(super) use track::Track;

use super::inertial::InertialChain;
use super::noise::{NoiseSample, SensorNoise, UNSEEN_SIGMAS};
use super::pose_graph::{Node, PoseSlots};
use super::projection::Projector;
use super::self_calibration::ModelCost;
use super::tracks::KeypointRef;
use crate::geometry::{Part, Pinhole, SensorModel};
use crate::map::{Landmark, View};
use crate::optim::{LeastSquares, Quadratic, product};
use crate::util::parallel;
use elimination::Equations;
use nalgebra::{DVector, Matrix3, SVector, Vector3};
use std::sync::Arc;
use track::{Cameras, Measurement, Row};

/// The regions of an image, across and down, within which errors are taken to be shared.
const REGIONS: [usize; 2] = [4, 3];
/// One step changes a landmark's distance by at most this factor.
const MAX_STRETCH: f64 = 2.0;
/// Sums over the tracks are taken in this many parts, whatever the cores, so that they repeat.
const PARTS: usize = 8;

/// A cost over the relative pose of two nodes.
pub(super) struct PoseFactor {
    pub source: usize,
    pub target: usize,
    pub cost: Quadratic,
}

pub(super) struct Bundle {
    pub camera: Pinhole,
    pub views: Vec<Arc<View>>,
    pub slots: PoseSlots,
    pub tracks: Vec<Track>,
    pub factors: Vec<PoseFactor>,
    pub chains: Vec<InertialChain>,
    pub noise: SensorNoise,
    pub stated: SensorModel,
    pub belief: ModelCost,
    /// The parts of the model that may differ from `stated`.
    pub free_parts: Vec<Part>,
}

#[derive(Clone)]
pub(super) struct BundleState {
    pub nodes: Vec<Node>,
    pub model: SensorModel,
    /// Each in the frame of its host, so that it follows when that moves.
    pub landmarks: Vec<Vector3<f64>>,
}

impl Bundle {
    /// Gives each measurement the standard deviations of the bundle's noise.
    pub fn weigh(&mut self) {
        self.tracks.iter_mut().for_each(|track| track.weigh(&self.noise));
    }

    /// Lets only `parts` of the model differ from the stated one, and returns the others to it.
    pub fn free(&mut self, parts: &[Part], state: &mut BundleState) {
        for at in
            Part::ALL.iter().filter(|part| !parts.contains(part)).flat_map(|part| part.range())
        {
            state.model.0[at] = self.stated.0[at];
        }
        self.free_parts = parts.to_vec();
        self.solve_landmarks(state);
    }

    /// Takes one Gauss-Newton step of each landmark alone. The step along the host's ray is in
    /// inverse depth, in which the residuals are almost linear.
    pub fn solve_landmarks(&self, state: &mut BundleState) {
        let cameras = self.cameras(state);
        let tracks = self.tracks.iter().zip(&mut state.landmarks);
        parallel::for_each_with(tracks, self.part_len(), Vec::new, |rows, (track, landmark)| {
            let Some((covariance, gradient)) = cameras.rows(track, landmark, rows) else { return };
            let step = cameras.camera_from_world[track.0[0].at.node].0 * covariance * -gradient;
            let nearer = (1.0 - step.z / landmark.z).clamp(1.0 / MAX_STRETCH, MAX_STRETCH);
            *landmark = (*landmark + step - *landmark * (step.z / landmark.z)) / nearer;
        });
    }

    /// The noise that the residuals of `state` show, and each keypoint that is in a track, with its
    /// landmark in its own view's frame.
    pub fn review(&self, state: &BundleState) -> (SensorNoise, Vec<(KeypointRef, Landmark)>) {
        let per_view = REGIONS[0] * REGIONS[1];
        let empty = || (NoiseSample::new(&self.noise, per_view * self.views.len()), Vec::new());
        let cameras = self.cameras(state);
        let parts = self.in_parts(state, |tracks, landmarks| {
            let ((mut sample, mut found), mut rows) = (empty(), Vec::new());
            for (track, landmark) in tracks.iter().zip(landmarks) {
                let Some((covariance, _)) = cameras.rows(track, landmark, &mut rows) else {
                    continue;
                };
                // The shared errors are allowed for again wherever the landmark is used.
                let own_covariance = covariance / self.noise.design_effects[0];
                for (own, row) in &rows {
                    let rotation = &cameras.camera_from_world[own.at.node].0;
                    let turned =
                        product(&product(rotation, &own_covariance), &rotation.transpose());
                    found.push((
                        own.at,
                        Landmark { point: row.point.cast(), covariance: turned.cast() },
                    ));
                    self.add_residual(own, row, &covariance, &mut sample);
                }
            }
            (sample, found)
        });
        let (sample, found) = parts.into_iter().fold(empty(), |(sample, mut found), part| {
            found.extend(part.1);
            (sample.plus(&part.0), found)
        });
        (sample.estimate(), found)
    }

    /// `covariance` is that of the measurement's landmark.
    fn add_residual(
        &self,
        own: &Measurement,
        row: &Row,
        covariance: &Matrix3<f64>,
        sample: &mut NoiseSample<'_>,
    ) {
        if self.views[own.at.node].capture.is_none() {
            return;
        }
        let leverage = product(&row.by_world_point, covariance).component_mul(&row.by_world_point);
        let redundancy = leverage.column_sum().map(|leverage| 1.0 - leverage);
        let [across, down] =
            [(0, self.camera.width), (1, self.camera.height)].map(|(axis, len)| {
                let share = own.observation.pixel[axis] / len as f32;
                ((share * REGIONS[axis] as f32) as usize).min(REGIONS[axis] - 1)
            });
        let region = (own.at.node * REGIONS[1] + down) * REGIONS[0] + across;
        sample.add((&own.observation, own.speed_px_per_s), region, &row.whitened, &redundancy);
    }

    /// The result of `work` on each part of the tracks, with their landmarks.
    fn in_parts<'a, R: Send>(
        &'a self,
        state: &BundleState,
        work: impl Fn(&'a [Track], &[Vector3<f64>]) -> R + Sync,
    ) -> Vec<R> {
        let parts =
            self.tracks.chunks(self.part_len()).zip(state.landmarks.chunks(self.part_len()));
        parallel::map(parts, 1, |(tracks, landmarks)| work(tracks, landmarks))
    }

    fn part_len(&self) -> usize {
        self.tracks.len().div_ceil(PARTS).max(1)
    }

    fn cameras(&self, state: &BundleState) -> Cameras<'_> {
        let projector = |view: &Arc<View>| Projector::new(&self.camera, &state.model, view);
        Cameras::new(&self.noise, self.views.iter().map(projector).collect(), &state.nodes)
    }

    fn difference(&self, model: &SensorModel) -> DVector<f64> {
        DVector::from_column_slice((model.0 - self.stated.0).as_slice())
    }
}

impl LeastSquares for Bundle {
    type State = BundleState;
    type Equations = Equations;

    fn cost(&self, state: &BundleState) -> f64 {
        let cameras = self.cameras(state);
        let mut cost = self.belief.cost(&self.difference(&state.model));
        let parts = self.in_parts(state, |tracks, landmarks| {
            let cameras = &cameras;
            self.noise.loss(tracks.iter().zip(landmarks).flat_map(|(track, landmark)| {
                let world_point = cameras.in_world(track, landmark);
                track.0.iter().map(move |Measurement { at, prepared, inverse_sigmas, .. }| {
                    let point = cameras.in_camera(at.node, &world_point);
                    let residual = cameras.projectors[at.node].residual(prepared, &point);
                    let whitened = residual.map(|residual| residual.component_mul(inverse_sigmas));
                    whitened.unwrap_or(Vector3::repeat(UNSEEN_SIGMAS))
                })
            }))
        });
        cost += parts.iter().sum::<f64>();
        for PoseFactor { source, target, cost: factor } in &self.factors {
            let poses = &cameras.world_from_camera;
            cost += factor.value(&poses[*target].inv_mul(&poses[*source]));
        }
        cost + self.chains.iter().map(|own| own.cost(&cameras.world_from_camera)).sum::<f64>()
    }

    fn linearise(&self, state: &BundleState) -> Equations {
        let cameras = self.cameras(state);
        let empty = || Equations::new(self.slots.len(), self.difference(&state.model));
        let parts = self.in_parts(state, |tracks, landmarks| {
            let (mut equations, mut rows) = (empty(), Vec::new());
            for (track, landmark) in tracks.iter().zip(landmarks) {
                if let Some(own) = cameras.rows(track, landmark, &mut rows) {
                    equations.eliminate(&self.slots, &cameras, &rows, own);
                }
            }
            equations
        });
        let mut equations = parts.into_iter().reduce(Equations::plus).unwrap_or_else(empty);
        for PoseFactor { source, target, cost } in &self.factors {
            let poses = &cameras.world_from_camera;
            let pose = poses[*target].inv_mul(&poses[*source]);
            equations.poses.add(&cost.about(pose), self.slots.jacobians([*source, *target], &pose));
        }
        for chain in &self.chains {
            if let Some(own) = chain.linearise(&cameras.world_from_camera) {
                let slots = Vec::from_iter(chain.nodes.iter().map(|&node| self.slots.of(node)));
                equations.poses.add_dense(&slots, &own.gradient, &own.hessian);
            }
        }
        equations
    }

    fn step(
        &self,
        state: &BundleState,
        equations: &Equations,
        damping: f64,
    ) -> Option<BundleState> {
        let damped = (damping > 0.0).then(|| equations.reduce(damping));
        let Reduced { sensitivities, negated_steps, evidence, .. } =
            damped.as_ref().map_or_else(|| equations.undamped(), Option::as_ref)?;
        let difference = self.belief.plus(evidence, 1.0).minimum(&self.free_parts)?;
        let model = SensorModel(self.stated.0 + SVector::from_column_slice(difference.as_slice()));
        let change = model.0 - state.model.0;
        let steps =
            negated_steps.iter().zip(sensitivities).map(|(own, by_model)| -own - by_model * change);
        let nodes = self.slots.stepped(&state.nodes, steps);
        let mut next = BundleState { nodes, model, landmarks: state.landmarks.clone() };
        self.solve_landmarks(&mut next);
        Some(next)
    }
}
