//! One frame's pose, with the keyframes and their landmarks held still. `tracking::pose` calls this.
//!
//! Each of the frame's keypoints counts once, against a landmark of the oldest keyframe that has one
//! for it. Its residual is weighed by its own noise and the landmark's together. The pixels of each
//! pair with a keyframe add their quadratic cost, and the caller adds what it knows beforehand.

use super::camera::Camera;
use super::noise::{SensorNoise, UNSEEN_SIGMAS};
use super::projection::{PreparedObservation, Projector, by_twist};
use crate::geometry::{Pose, adjoint, exp, log};
use crate::map::{Edge, Landmark, Map, View};
use crate::optim::{
    LeastSquares, Quadratic, add_product, in_quadrature, isotropic_covariance,
    isotropic_information, product,
};
use crate::vision::correction::Observation;
use nalgebra::{Matrix3, Matrix6, Point3, Vector3, Vector6};

const ITERATIONS: usize = 2;
/// More keypoints than this add little, since their errors are shared. The strongest are used,
/// those whose landmark a window has refined first.
const MAX_KEYPOINTS: usize = 120;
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

/// The keypoint of a keyframe that stands for one of the frame's.
#[derive(Clone, Copy)]
struct MatchedKeypoint {
    target: u16,
    keypoint: u16,
    is_refined: bool,
}

struct Reprojection {
    observation: PreparedObservation,
    world_point: Point3<f64>,
    /// The inverse of the Cholesky factor of the residual's covariance.
    whitening: Matrix3<f64>,
}

struct FrameProblem<'a> {
    projector: Projector,
    noise: &'a SensorNoise,
    reprojections: Vec<Reprojection>,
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
    prior: Option<Constraint>,
    initial: Pose,
) -> (Pose, Matrix6<f64>) {
    let mut problem = FrameProblem {
        projector: camera.projector(view),
        noise: &camera.sensor.noise,
        reprojections: Vec::new(),
        constraints: Vec::from_iter(prior),
        initial,
    };
    let mut edges: Vec<_> =
        edges.filter_map(|edge| Some((map.keyframe_of(edge.target)?, edge))).collect();
    edges.sort_by_cached_key(|&(key, _)| key);
    let own_staleness_m = camera.staleness_m(view);
    let mut targets = Vec::new();
    let mut matched = vec![None::<MatchedKeypoint>; view.observations.len()];
    for (key, edge) in edges {
        let keyframe = &map.keyframes()[key];
        let world_from_target = keyframe.pose.world_from_camera;
        let (Some(theirs), true) = (&keyframe.view, edge.has_residuals()) else {
            problem.constraints.push(Constraint { world_from_target, cost: *edge.cost() });
            continue;
        };
        if let Some(pixels) = &edge.pixels {
            let staleness_m = in_quadrature(own_staleness_m, camera.staleness_m(theirs));
            let cost = pixels.inflated(&isotropic_covariance(staleness_m));
            problem.constraints.push(Constraint { world_from_target, cost });
        }
        for &[own, other] in edge.matches.iter() {
            let is_refined = keyframe.landmarks.get(other).is_some();
            let Some(known) = matched.get_mut(usize::from(own)) else { continue };
            if known.is_none_or(|known| is_refined && !known.is_refined) {
                *known = Some(MatchedKeypoint {
                    target: targets.len() as u16,
                    keypoint: other,
                    is_refined,
                });
            }
        }
        let rotation =
            (initial.rotation.inverse() * world_from_target.rotation).to_rotation_matrix();
        targets.push((keyframe, theirs, camera.projector(theirs), rotation.into_inner()));
    }

    let reprojection =
        |(observation, matched, refined): &(Observation, MatchedKeypoint, Option<Landmark>)| {
            let MatchedKeypoint { target, keypoint, .. } = *matched;
            let (keyframe, theirs, projector, camera_from_key) = &targets[usize::from(target)];
            let landmark = refined
                .or_else(|| camera.landmark(projector, theirs, &keyframe.landmarks, keypoint))?;
            let world_point = keyframe.pose.world_from_camera * Point3::from(landmark.point.cast());
            let point = initial.inverse_transform_point(&world_point).coords;
            let prepared = PreparedObservation::new(&camera.pinhole, observation);
            let by_landmark =
                product(&problem.projector.project(&prepared, &point)?.by_point, camera_from_key);
            let sigmas =
                problem.noise.sigmas(observation, problem.projector.speed_px_per_s(observation));
            let covariance = product(
                &product(&by_landmark, &landmark.covariance.cast()),
                &by_landmark.transpose(),
            ) + Matrix3::from_diagonal(&sigmas.component_mul(&sigmas));
            let whitening = inverse_root(&covariance)?;
            Some(Reprojection { observation: prepared, world_point, whitening })
        };
    let those = |is_refined: bool| {
        let all = view
            .observations
            .iter()
            .zip(&matched)
            .filter_map(|(own, matched)| Some((own, (*matched)?)));
        all.filter(move |(_, matched)| matched.is_refined == is_refined)
    };
    // Another core wrote the landmarks. In a loop of their own, the waits for them overlap.
    let with_landmark = |(own, matched): (&Observation, MatchedKeypoint)| {
        (
            *own,
            matched,
            targets[usize::from(matched.target)].0.landmarks.get(matched.keypoint).copied(),
        )
    };
    let mut chosen = Vec::with_capacity(MAX_KEYPOINTS);
    chosen.extend(those(true).chain(those(false)).take(MAX_KEYPOINTS).map(with_landmark));
    let mut reprojections = Vec::with_capacity(chosen.len());
    reprojections.extend(chosen.iter().filter_map(reprojection));
    problem.reprojections = reprojections;

    let mut pose = initial;
    let (hessian, _) = problem.minimise(&mut pose, ITERATIONS);
    let covariance = hessian.cholesky().map(|factor| factor.inverse());
    (pose, covariance.unwrap_or(isotropic_covariance(UNCONSTRAINED_SIGMA_M)))
}

/// The inverse of the Cholesky factor, written out since this runs for every keypoint.
fn inverse_root(covariance: &Matrix3<f64>) -> Option<Matrix3<f64>> {
    let first = covariance.m11.sqrt().recip();
    let (l21, l31) = (covariance.m21 * first, covariance.m31 * first);
    let second = (covariance.m22 - l21 * l21).sqrt().recip();
    let l32 = (covariance.m32 - l31 * l21) * second;
    let third = (covariance.m33 - l31 * l31 - l32 * l32).sqrt().recip();
    let i21 = -l21 * first * second;
    let (i31, i32) = (-(l31 * first + l32 * i21) * third, -l32 * second * third);
    third.is_finite().then(|| Matrix3::new(first, 0.0, 0.0, i21, second, 0.0, i31, i32, third))
}

impl LeastSquares for FrameProblem<'_> {
    type State = Pose;
    /// The Hessian and the gradient, without the hold.
    type Equations = (Matrix6<f64>, Vector6<f64>);

    fn cost(&self, world_from_camera: &Pose) -> f64 {
        let camera_from_world = world_from_camera.inverse();
        let of_keypoints = self.reprojections.iter().map(|own| {
            let point = (camera_from_world * own.world_point).coords;
            let residual = self.projector.residual(&own.observation, &point);
            let whitened = residual.map(|residual| product(&own.whitening, &residual));
            whitened.unwrap_or(Vector3::repeat(UNSEEN_SIGMAS))
        });
        let others = self.constraints.iter();
        let of_others =
            others.map(|own| own.cost.value(&own.world_from_target.inv_mul(world_from_camera)));
        let away = log(&self.initial.inv_mul(world_from_camera));
        let of_hold = 0.5 * away.dot(&(isotropic_information(HOLD_SIGMA_M) * away));
        self.noise.loss(of_keypoints) + of_others.sum::<f64>() + of_hold
    }

    fn linearise(&self, world_from_camera: &Pose) -> Self::Equations {
        let mut hessian = isotropic_information(UNCONSTRAINED_SIGMA_M);
        let mut gradient = Vector6::zeros();
        let camera_from_world = world_from_camera.inverse();
        for own in &self.reprojections {
            let point = (camera_from_world * own.world_point).coords;
            let Some(projection) = self.projector.project(&own.observation, &point) else {
                continue;
            };
            let whitened = product(&own.whitening, &projection.residual);
            let roots = self.noise.root_weights(&whitened);
            let weighting = Matrix3::from_fn(|row, axis| roots[row] * own.whitening[(row, axis)]);
            let jacobian = by_twist(&product(&weighting, &projection.by_point), &point);
            let transposed = jacobian.transpose();
            add_product(&mut hessian, &transposed, &jacobian);
            add_product(&mut gradient, &transposed, &whitened.component_mul(&roots));
        }
        for Constraint { world_from_target, cost } in &self.constraints {
            let target_from_camera = world_from_target.inv_mul(world_from_camera);
            let (cost, jacobian) = (cost.about(target_from_camera), adjoint(&target_from_camera));
            add_product(&mut hessian, &jacobian.transpose(), &product(&cost.hessian, &jacobian));
            add_product(&mut gradient, &jacobian.transpose(), &cost.gradient);
        }
        (hessian, gradient)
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
    fn the_inverse_root_whitens_a_covariance_and_refuses_what_is_none() {
        let covariance = Matrix3::new(4.0, 1.0, -0.5, 1.0, 3.0, 0.7, -0.5, 0.7, 2.0);
        let root = inverse_root(&covariance).unwrap();
        assert!((root * covariance * root.transpose()).is_identity(1e-12));
        assert_eq!(inverse_root(&-covariance), None);
    }
}
