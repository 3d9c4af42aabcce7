//! One frame's pose, with the keyframes and their landmarks held still. `tracking::mapping::pose` calls this.
//!
//! Each of the frame's keypoints counts once, against a landmark of the oldest keyframe that has one
//! for it. Its residual is weighed by its own noise and the landmark's together. The pixels of each
//! pair with a keyframe add their quadratic cost, and the caller adds what it knows beforehand.

mod measurement;
mod reprojections;
mod sightings;

use super::camera::Camera;
use super::noise::SensorNoise;
use crate::geometry::{Pose, adjoint, exp, log};
use crate::map::{Edge, Map, View};
use crate::optim::{
    LeastSquares, Quadratic, displacement_m, in_quadrature, isotropic_covariance,
    isotropic_information, product,
};
use nalgebra::{Matrix6, Vector6};
use reprojections::Reprojections;
use sightings::Sightings;

/// The keypoints are weighed anew in each iteration, but are projected again only if the pose has moved
/// by more than this. Within it, a point a metre away moves linearly to a twentieth of a pixel.
const LINEAR_WITHIN_M: f64 = 0.01;
const LINEARISATIONS: usize = 2;
const ITERATIONS: usize = 2;
/// The pose is held to its initial one by this, which is no part of its covariance. Otherwise the noise
/// between two views of one plane would be explained by sliding far along the plane.
const HOLD_SIGMA_M: f64 = 0.03;
/// The standard deviation along a direction that nothing at all constrains.
const UNCONSTRAINED_SIGMA_M: f64 = 100.0;

/// A cost over `target_from_camera`, for a target that is held still.
#[derive(Clone)]
pub(crate) struct Constraint {
    pub world_from_target: Pose,
    pub cost: Quadratic,
}

impl Constraint {
    /// Moves `world_from_camera` to where this puts it, but only along the directions that it measures
    /// better than the hold. A few far matches confuse a sideways step with a turn, by decimetres.
    pub fn draw(&self, world_from_camera: &Pose) -> Pose {
        let (hessian, gradient) = self.linearise(world_from_camera);
        let held = (hessian + isotropic_information(HOLD_SIGMA_M)).cholesky();
        let twist = held.map_or(Vector6::zeros(), |factor| -factor.solve(&gradient));
        world_from_camera * exp(&twist)
    }

    /// The Hessian and the gradient by the twist in `world_from_camera * exp(twist)`.
    fn linearise(&self, world_from_camera: &Pose) -> (Matrix6<f64>, Vector6<f64>) {
        let target_from_camera = self.world_from_target.inv_mul(world_from_camera);
        let (cost, jacobian) = (self.cost.about(target_from_camera), adjoint(&target_from_camera));
        let hessian = product(&jacobian.transpose(), &product(&cost.hessian, &jacobian));
        (hessian, product(&jacobian.transpose(), &cost.gradient))
    }
}

struct FrameProblem<'a> {
    noise: &'a SensorNoise,
    linearised_at: Pose,
    reprojections: Reprojections,
    constraints: Vec<Constraint>,
    initial: Pose,
}

/// The pose of the frame with this `view` and these `edges`, which is near `initial`. The covariance
/// is that of the twist in `world_from_camera * exp(twist)`. Only edges to keyframes are used.
pub(crate) fn locate<'a>(
    map: &Map,
    camera: &Camera,
    view: &View,
    edges: impl Iterator<Item = &'a Edge>,
    priors: impl IntoIterator<Item = Constraint>,
    initial: Pose,
) -> (Pose, Matrix6<f64>) {
    let mut constraints = Vec::from_iter(priors);
    let mut edges: Vec<_> =
        edges.filter_map(|edge| Some((map.keyframe_of(edge.target)?, edge))).collect();
    edges.sort_by_cached_key(|&(key, _)| key);
    let mut targets = Vec::new();
    for (key, edge) in edges {
        let keyframe = &map.keyframes()[key];
        let world_from_target = keyframe.pose.world_from_camera;
        let (Some(theirs), true) = (&keyframe.view, edge.has_residuals()) else {
            constraints.push(Constraint { world_from_target, cost: *edge.cost() });
            continue;
        };
        if let Some(pixels) = &edge.pixels {
            let staleness_m = in_quadrature(camera.staleness_m(view), camera.staleness_m(theirs));
            let cost = pixels.inflated(&isotropic_covariance(staleness_m));
            constraints.push(Constraint { world_from_target, cost });
        }
        targets.push((keyframe, &**theirs, &edge.matches[..]));
    }
    let sightings = Sightings::new(camera, view, &targets);

    let noise = &camera.sensor.noise;
    let mut problem = FrameProblem {
        noise,
        linearised_at: initial,
        reprojections: Reprojections::default(),
        constraints,
        initial,
    };
    let (mut pose, mut hessian) = (initial, Matrix6::zeros());
    for _ in 0..LINEARISATIONS {
        problem.linearised_at = pose;
        problem.reprojections = Reprojections::new(&sightings, &pose);
        (hessian, _) = problem.minimise(&mut pose, ITERATIONS);
        if displacement_m(&problem.linearised_at.inv_mul(&pose)) < LINEAR_WITHIN_M {
            break;
        }
    }
    let covariance = hessian.cholesky().map(|factor| factor.inverse());
    (pose, covariance.unwrap_or(isotropic_covariance(UNCONSTRAINED_SIGMA_M)))
}

impl LeastSquares for FrameProblem<'_> {
    type State = Pose;
    /// The Hessian and the gradient, without the hold.
    type Equations = (Matrix6<f64>, Vector6<f64>);

    fn cost(&self, world_from_camera: &Pose) -> f64 {
        let twist = log(&self.linearised_at.inv_mul(world_from_camera));
        let others = self.constraints.iter();
        let of_others =
            others.map(|own| own.cost.value(&own.world_from_target.inv_mul(world_from_camera)));
        let away = log(&self.initial.inv_mul(world_from_camera));
        let of_hold = 0.5 * away.dot(&(isotropic_information(HOLD_SIGMA_M) * away));
        self.reprojections.loss(self.noise, &twist) + of_others.sum::<f64>() + of_hold
    }

    fn linearise(&self, world_from_camera: &Pose) -> Self::Equations {
        let twist = log(&self.linearised_at.inv_mul(world_from_camera));
        let (hessian, gradient) = self.reprojections.normal_equations(self.noise, &twist);
        let hessian = hessian + isotropic_information(UNCONSTRAINED_SIGMA_M);
        let others = self.constraints.iter().map(|own| own.linearise(world_from_camera));
        others.fold((hessian, gradient), |sums, own| (sums.0 + own.0, sums.1 + own.1))
    }

    fn step(
        &self,
        pose: &Pose,
        (hessian, gradient): &Self::Equations,
        damping: f64,
    ) -> Option<Pose> {
        let hold = isotropic_information(HOLD_SIGMA_M);
        let gradient = gradient + hold * log(&self.initial.inv_mul(pose));
        let damped = hessian + hold + Matrix6::from_diagonal(&hessian.diagonal()) * damping;
        let mut next = pose * exp(&-damped.cholesky()?.solve(&gradient));
        next.rotation.renormalize();
        Some(next)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_constraint_draws_a_pose_only_along_what_it_measures() {
        let mut information = isotropic_information(0.001);
        information.m11 = 0.3_f64.powi(-2);
        let cost = Quadratic::prior(Pose::translation(0.3, 0.1, 0.0), information);
        let constraint = Constraint { world_from_target: Pose::identity(), cost };
        let drawn = constraint.draw(&Pose::identity()).translation;
        assert!(drawn.x < 0.005 && (drawn.y - 0.1).abs() < 0.001, "{drawn}");
    }
}
