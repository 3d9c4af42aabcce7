//! One frame's pose, with the keyframes and their landmarks held still. `tracking::pose` calls this.
//!
//! Each of the frame's keypoints counts once, against a landmark of the oldest keyframe that has one
//! for it. Its residual is weighed by its own noise and the landmark's together. The pixels of each
//! pair with a keyframe add their quadratic cost, and the caller adds what it knows beforehand.

use super::camera::Camera;
use super::noise::SensorNoise;
use super::projection::{PreparedObservation, by_twist};
use crate::geometry::{Pose, adjoint, exp, log};
use crate::map::{Edge, Keyframe, Map, View};
use crate::optim::{
    LeastSquares, Quadratic, add_product, add_scaled, displacement_m, in_quadrature,
    isotropic_covariance, isotropic_information, product,
};
use crate::vision::correction::Observation;
use crate::vision::simd::prefetch;
use nalgebra::{Matrix3, Matrix6, Vector3, Vector6};
use std::cell::OnceCell;

/// The keypoints are weighed anew in each iteration, but are projected again only if the pose has moved
/// by more than this. Within it, a point a metre away moves linearly to a twentieth of a pixel.
const LINEAR_WITHIN_M: f64 = 0.01;
const LINEARISATIONS: usize = 2;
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

/// The keypoint of a keyframe that stands for one of the frame's.
#[derive(Clone, Copy)]
struct MatchedKeypoint {
    target: u16,
    keypoint: u16,
    is_refined: bool,
}

/// A whitened residual as a linear function of the twist from [`FrameProblem::linearised_at`].
/// It is small, since touching new memory takes as long as working it out.
struct Reprojection {
    residual: [f32; 3],
    by_twist: [[f32; 6]; 3],
}

impl Reprojection {
    #[inline(always)]
    fn after(&self, twist: &Vector6<f64>) -> Vector3<f64> {
        let along = |row: usize| {
            let terms = (0..6).map(|axis| f64::from(self.by_twist[row][axis]) * twist[axis]);
            f64::from(self.residual[row]) + terms.sum::<f64>()
        };
        Vector3::new(along(0), along(1), along(2))
    }
}

/// The keypoints of a frame that are used, and the keyframes that have their landmarks.
struct Sightings<'a> {
    view: &'a View,
    chosen: Vec<(&'a Observation, MatchedKeypoint)>,
    targets: Vec<(&'a Keyframe, &'a View)>,
}

struct FrameProblem<'a> {
    noise: &'a SensorNoise,
    linearised_at: Pose,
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
    priors: impl IntoIterator<Item = Constraint>,
    initial: Pose,
) -> (Pose, Matrix6<f64>) {
    let mut constraints = Vec::from_iter(priors);
    let mut edges: Vec<_> =
        edges.filter_map(|edge| Some((map.keyframe_of(edge.target)?, edge))).collect();
    edges.sort_by_cached_key(|&(key, _)| key);
    let mut targets = Vec::new();
    let mut matched = vec![None::<MatchedKeypoint>; view.observations.len()];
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
        targets.push((keyframe, &**theirs));
    }
    let sightings = Sightings::new(view, &matched, targets);

    let noise = &camera.sensor.noise;
    let mut problem = FrameProblem {
        noise,
        linearised_at: initial,
        reprojections: Vec::new(),
        constraints,
        initial,
    };
    let (mut pose, mut hessian) = (initial, Matrix6::zeros());
    for _ in 0..LINEARISATIONS {
        problem.linearised_at = pose;
        problem.reprojections = sightings.reprojections(camera, &pose);
        (hessian, _) = problem.minimise(&mut pose, ITERATIONS);
        if displacement_m(&problem.linearised_at.inv_mul(&pose)) < LINEAR_WITHIN_M {
            break;
        }
    }
    let covariance = hessian.cholesky().map(|factor| factor.inverse());
    (pose, covariance.unwrap_or(isotropic_covariance(UNCONSTRAINED_SIGMA_M)))
}

impl<'a> Sightings<'a> {
    /// Chooses the best of the `matched` keypoints of `view`.
    fn new(
        view: &'a View,
        matched: &[Option<MatchedKeypoint>],
        targets: Vec<(&'a Keyframe, &'a View)>,
    ) -> Self {
        let mut chosen = Vec::with_capacity(MAX_KEYPOINTS);
        for is_refined in [true, false] {
            let all = view.observations.iter().zip(matched);
            let all = all.filter_map(|(own, matched)| Some((own, (*matched)?)));
            let those = all.filter(|(_, own)| own.is_refined == is_refined);
            chosen.extend(those.take(MAX_KEYPOINTS - chosen.len()));
        }
        // Another core wrote the landmarks.
        for &(_, MatchedKeypoint { target, keypoint, .. }) in &chosen {
            let (keyframe, theirs) = targets[usize::from(target)];
            match keyframe.landmarks.get(keypoint) {
                Some(landmark) => prefetch(landmark),
                None => {
                    theirs.observations.get(usize::from(keypoint)).into_iter().for_each(prefetch)
                }
            }
        }
        Self { view, chosen, targets }
    }

    /// Linearises those that are in front of the camera.
    fn reprojections(&self, camera: &Camera, world_from_camera: &Pose) -> Vec<Reprojection> {
        let (projector, noise) = (camera.projector(self.view), &camera.sensor.noise);
        let targets = Vec::from_iter(self.targets.iter().map(|&(keyframe, theirs)| {
            let pose = world_from_camera.inv_mul(&keyframe.pose.world_from_camera);
            let rotation = pose.rotation.to_rotation_matrix().into_inner();
            (keyframe, theirs, OnceCell::new(), rotation, pose.translation.vector)
        }));
        let reprojection = |&(observation, matched): &(&Observation, MatchedKeypoint)| {
            let MatchedKeypoint { target, keypoint, .. } = matched;
            let (keyframe, theirs, its_projector, rotation, translation) =
                &targets[usize::from(target)];
            let landmark = keyframe.landmarks.get(keypoint).copied().or_else(|| {
                let projector: &Box<_> =
                    its_projector.get_or_init(|| camera.projector(theirs).into());
                camera.landmark(projector, theirs, &keyframe.landmarks, keypoint)
            })?;
            let point = product(rotation, &landmark.point.cast()) + translation;
            let prepared = PreparedObservation::new(&camera.pinhole, observation);
            let projection = projector.project(&prepared, &point)?;
            let by_landmark = product(&projection.by_point, rotation);
            let sigmas = noise.sigmas(observation, projector.speed_px_per_s(observation));
            let mut covariance = Matrix3::from_diagonal(&sigmas.component_mul(&sigmas));
            let turned = product(&by_landmark, &landmark.covariance.cast());
            add_product(&mut covariance, &turned, &by_landmark.transpose());
            let whitening = inverse_root(&covariance)?;
            let jacobian = by_twist(&product(&whitening, &projection.by_point), &point);
            Some(Reprojection {
                residual: product(&whitening, &projection.residual).cast().into(),
                by_twist: jacobian.transpose().cast().into(),
            })
        };
        let mut reprojections = Vec::with_capacity(self.chosen.len());
        reprojections.extend(self.chosen.iter().filter_map(reprojection));
        reprojections
    }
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
        let twist = log(&self.linearised_at.inv_mul(world_from_camera));
        let of_keypoints = self.reprojections.iter().map(|own| own.after(&twist));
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
        let twist = log(&self.linearised_at.inv_mul(world_from_camera));
        for own in &self.reprojections {
            let whitened = own.after(&twist);
            let weights = self.noise.weights(&whitened);
            for row in 0..3 {
                let mut jacobian = [0.0; 6];
                (0..6).for_each(|axis| jacobian[axis] = own.by_twist[row][axis].into());
                add_scaled(&mut gradient.data.0[0], weights[row] * whitened[row], &jacobian);
                for (column, sums) in hessian.data.0.iter_mut().enumerate() {
                    add_scaled(sums, weights[row] * jacobian[column], &jacobian);
                }
            }
        }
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

    #[test]
    fn the_inverse_root_whitens_a_covariance_and_refuses_what_is_none() {
        let covariance = Matrix3::new(4.0, 1.0, -0.5, 1.0, 3.0, 0.7, -0.5, 0.7, 2.0);
        let root = inverse_root(&covariance).unwrap();
        assert!((root * covariance * root.transpose()).is_identity(1e-12));
        assert_eq!(inverse_root(&-covariance), None);
    }
}
