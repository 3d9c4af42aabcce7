//! Derivatives and properties of the estimator, on made-up observations of known points.

use super::bundle::{Bundle, BundleState, Track};
use super::camera::Camera;
use super::frame_pose::locate;
use super::noise::SensorNoise;
use super::pose_graph::{Factor, Node, PoseGraph, PoseSlots};
use super::projection::{PreparedObservation, Projector, by_twist};
use super::self_calibration::{SelfCalibrationSettings, SensorEstimate};
use super::tracks::{KeypointRef, Tracks};
use crate::geometry::{
    Calibration, CameraMotion, Intrinsics, NoiseSettings, PARAMETERS, Part, Pinhole, Pose,
    SensorModel, Size, adjoint, exp,
};
use crate::map::{Capture, Edge, EdgeKind, Map, View};
use crate::optim::{LeastSquares, displacement_m, isotropic_information};
use crate::util::properties::seeded;
use crate::vision::ShutterSettings;
use crate::vision::correction::{Correction, Observation};
use crate::vision::frame::Keypoint;
use crate::vision::testing::apart;
use crate::vision::verify::hash;
use nalgebra::{Point3, SVector, Vector3, Vector6};
use proptest::array::uniform6;
use proptest::prelude::*;
use std::sync::Arc;

const LENS: Intrinsics = Intrinsics::pinhole(520.0, 515.0, 320.0, 240.0);
const VIEWS: usize = 6;
const POINTS: usize = 150;

pub(super) fn camera() -> Pinhole {
    Pinhole::new(&LENS, Size::new(640, 480))
}

/// Numbers from -1 to 1 that depend on the keys alone.
pub(super) fn scatter<const N: usize>(seed: u32, index: usize) -> SVector<f64, N> {
    let key = hash(hash(seed) ^ index as u32);
    SVector::from_fn(|at, _| {
        f64::from(hash(key.wrapping_add(at as u32)) as i32) / f64::from(i32::MAX)
    })
}

pub(super) fn faulty_model() -> SensorModel {
    let mut model = SensorModel(scatter(1, 0) * 0.002);
    let shared = [0.025, 0.03, 0.02, 0.01, 0.015, -0.004, 0.002, 0.003, -0.004, 0.002];
    model.0.as_mut_slice()[..shared.len()].copy_from_slice(&shared);
    model
}

pub(super) fn view(velocity: Vector6<f64>) -> View {
    let motion = CameraMotion { velocity, stamped_delay_s: 0.004 };
    let applied = Correction::new(&SensorModel::faultless(), &motion);
    View { observations: Arc::default(), capture: Some(Capture { motion, gap_s: None, applied }) }
}

/// The observation that has no residual, of a point on a plane with this `normal`.
pub(super) fn observe(
    projector: &Projector,
    point: &Vector3<f64>,
    normal: &Vector3<f64>,
) -> Observation {
    let [x, y] = camera().project(point.cast());
    let mut own = Observation::from(&Keypoint { x, y, depth_m: point.z as f32, scale_px: 2.0 });
    for _ in 0..12 {
        let residual = projector
            .residual(&PreparedObservation::new(&camera(), &own), point)
            .unwrap()
            .cast::<f32>();
        own.pixel = [own.pixel[0] + residual.x, own.pixel[1] + residual.y];
        own.inverse_depth += residual.z;
        let [x, y] = own.depth_pixel;
        let offset_m = normal.cast().dot(&camera().unproject(x, y, own.inverse_depth.recip()));
        own.lay_on_plane(&camera(), &normal.cast(), offset_m);
    }
    own
}

pub(super) fn estimate() -> SensorEstimate {
    SensorEstimate::new(
        &Calibration::registered(LENS, 1000.0),
        None,
        &SelfCalibrationSettings::default(),
        &ShutterSettings::default(),
        &NoiseSettings::default(),
    )
}

/// Cameras that are waved about before a cloud of points, by `motion` times a hand's speed and reach.
struct Rig {
    model: SensorModel,
    motion: f64,
    noise_px: f64,
    /// The cameras, in the order of their nodes.
    order: [usize; VIEWS],
}

impl Rig {
    fn faulty() -> Self {
        Self {
            model: faulty_model(),
            motion: 1.0,
            noise_px: 0.3,
            order: std::array::from_fn(|at| at),
        }
    }

    fn pose(&self, camera: usize) -> Pose {
        exp(&(scatter::<6>(2, camera).component_mul(&Vector6::new(0.4, 0.3, 0.4, 0.15, 0.2, 0.4))
            * self.motion))
    }

    /// The bundle at the true poses and points and the stated model. Camera 0 is fixed.
    fn bundle(&self) -> (Bundle, BundleState) {
        let views = self.order.map(|camera| Arc::new(view(scatter(3, camera) * self.motion)));
        let nodes = self
            .order
            .map(|camera| Node { world_from_camera: self.pose(camera), is_fixed: camera == 0 });
        let place = |point: usize| {
            let [across, down, ahead]: [f64; 3] = scatter::<3>(4, point).into();
            Point3::new(0.45 * across, 0.35 * down, 1.0) * (2.4 + 1.1 * ahead)
        };
        let projectors = views.each_ref().map(|view| Projector::new(&camera(), &self.model, view));
        let seen = |point, node: usize| {
            nodes[node].world_from_camera.inverse_transform_point(&place(point)).coords
        };
        let exact = |point: usize, node: usize| {
            let normal = scatter(5, point) * 0.3 + Vector3::z();
            let normal = nodes[node].world_from_camera.inverse_transform_vector(&normal);
            let observation = observe(&projectors[node], &seen(point, node), &normal);
            (KeypointRef { node, keypoint: point as u16 }, observation)
        };
        let track = |point| {
            let all = (0..VIEWS).map(|node| exact(point, node));
            let mut track = Track::new(&camera(), &nodes, &projectors, all);
            for (node, own) in track.0.iter_mut().enumerate() {
                // The track has given it another gradient, under which it is made exact again.
                let residual =
                    projectors[node].residual(&own.prepared, &seen(point, node)).unwrap();
                let noise = (scatter::<3>(6 + self.order[node] as u32, point)
                    * (3f64.sqrt() * self.noise_px))
                    .cast::<f32>();
                let Observation { pixel, inverse_depth, .. } = &mut own.observation;
                *pixel = [pixel[0] + noise.x, pixel[1] + noise.y];
                *inverse_depth += residual.z as f32 + noise.z * 0.003;
                own.prepared = PreparedObservation::new(&camera(), &own.observation);
            }
            track
        };
        let mut bundle = Bundle {
            chains: Vec::new(),
            camera: camera(),
            slots: PoseSlots::new(&nodes),
            tracks: (0..POINTS).map(track).collect(),
            views: views.to_vec(),
            factors: Vec::new(),
            noise: SensorNoise::new(&NoiseSettings::default()),
            stated: SensorModel::faultless(),
            belief: estimate().belief(),
            free_parts: Part::ALL.to_vec(),
        };
        bundle.weigh();
        let landmark =
            |point| nodes[0].world_from_camera.inverse_transform_point(&place(point)).coords;
        let landmarks = (0..POINTS).map(landmark).collect();
        (bundle, BundleState { nodes: nodes.to_vec(), model: SensorModel::faultless(), landmarks })
    }

    fn solved(&self) -> (Bundle, BundleState) {
        let (bundle, mut state) = self.bundle();
        bundle.minimise(&mut state, 30);
        (bundle, state)
    }

    fn faulty_parts(&self) -> Vec<Part> {
        let (bundle, state) = self.solved();
        let evidence = bundle.linearise(&state).reduce(0.0).unwrap().evidence;
        estimate().faulty_under(&bundle.belief.plus(&evidence, 1.0))
    }
}

#[test]
fn a_frame_is_located_from_near_and_from_beyond_where_projection_is_linear() {
    let camera = Camera { pinhole: camera(), sensor: estimate() };
    let seen_from = |pose: Pose| {
        let point = |index| Point3::from(scatter::<3>(4, index) * 0.7 + Vector3::z() * 2.4);
        let projector = camera.projector(&view(Vector6::zeros()));
        let observation = |index| {
            observe(&projector, &pose.inverse_transform_point(&point(index)).coords, &Vector3::z())
        };
        let observations = Arc::new((0..POINTS).map(observation).collect());
        View { observations, ..view(Vector6::zeros()) }
    };
    let truth = exp(&Vector6::new(0.1, -0.05, 0.08, 0.03, -0.06, 0.1));
    let mut map = Map::default();
    map.begin_segment(0);
    map.set_view(0, Arc::new(seen_from(Pose::identity())));
    let mut edge = Edge::gaussian([1, 0], EdgeKind::Pair, truth, isotropic_information(1.0));
    edge.matches = (0..POINTS as u16).map(|keypoint| [keypoint; 2]).collect();
    for off in [0.001, 0.03] {
        let initial = truth * exp(&Vector6::repeat(off));
        let (found, _) =
            locate(&map, &camera, &seen_from(truth), [&edge].into_iter(), None, initial);
        let error_m = displacement_m(&truth.inv_mul(&found));
        assert!(error_m < 3e-4, "{error_m} m from {off} off");
    }
}

/// A ring of poses with an edge from each to the two before it, all a little off.
fn ring(seed: u32) -> PoseGraph {
    let pose = |node: usize| exp(&scatter(seed, node));
    let nodes = (0..8).map(|node| Node { world_from_camera: pose(node), is_fixed: node == 0 });
    let factor = |(source, back): (usize, usize)| {
        let target = (source + 8 - back) % 8;
        let measured =
            exp(&(scatter(!seed, 8 * back + source) * 0.003)) * pose(target).inv_mul(&pose(source));
        let information = isotropic_information(0.0003 * back as f64);
        let edge =
            Arc::new(Edge::gaussian([source, target], EdgeKind::Pair, measured, information));
        Factor { source, target, edge }
    };
    let factors = (0..8).flat_map(|source| [(source, 1), (source, 2)]).map(factor);
    PoseGraph { nodes: nodes.collect(), factors: factors.collect() }
}

#[track_caller]
fn assert_derivative(name: &str, analytic: Vector3<f64>, residual: impl Fn(f64) -> Vector3<f64>) {
    let numeric = (residual(1e-6) - residual(-1e-6)) / 2e-6;
    // Rows are compared in units of their noise. The extrinsics enter to first order.
    let sigmas = Vector3::new(0.5, 0.5, 1e-3);
    let [error, size] =
        [numeric - analytic, numeric].map(|rows| rows.component_div(&sigmas).norm());
    assert!(error < 0.02 * size + 2.0, "{name}: {numeric:?} and not {analytic:?}");
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn the_derivatives_of_a_residual_match_finite_differences(seed: u32) {
        let (model, view) = (faulty_model(), view(scatter(seed, 0)));
        let projector = Projector::new(&camera(), &model, &view);
        let point = scatter(seed, 1) * 0.6 + Vector3::z() * 2.0;
        let own = observe(&projector, &point, &(scatter(seed, 2) * 0.5 + Vector3::z()));
        let own = PreparedObservation::new(&camera(), &own);
        let point = point + scatter(seed, 3) * 0.01;
        let by_pose = by_twist(&projector.project(&own, &point).unwrap().by_point, &point);
        for axis in 0..6 {
            assert_derivative(&format!("pose {axis}"), by_pose.column(axis).into(), |step| {
                let moved = exp(&Vector6::ith(axis, step)).inverse_transform_point(&point.into());
                projector.residual(&own, &moved.coords).unwrap()
            });
        }
        let by_model = projector.by_model(&own, &point).unwrap();
        let mut columns = by_model.shared.fixed_resize::<3, PARAMETERS>(0.0);
        by_model.bias.iter().for_each(|&(node, weight)| columns[(2, node)] = weight);
        for parameter in 0..PARAMETERS {
            assert_derivative(&format!("parameter {parameter}"), columns.column(parameter).into(), |step| {
                let moved = SensorModel(model.0 + SVector::ith(parameter, step));
                Projector::new(&camera(), &moved, &view).residual(&own, &point).unwrap()
            });
        }
    }

    #[test]
    fn a_pose_graph_does_not_depend_on_its_gauge(seed: u32, twist in uniform6(-2.0..2.0)) {
        let other_from_world = exp(&Vector6::from(twist));
        let (mut graph, mut moved) = (ring(seed), ring(seed));
        for (index, node) in moved.nodes.iter_mut().enumerate() {
            *node = Node { world_from_camera: other_from_world * node.world_from_camera, is_fixed: index == 5 };
        }
        graph.optimise();
        moved.optimise();
        for factor in &graph.factors {
            let [ours, theirs] = [&graph, &moved].map(|own| factor.target_from_source(&own.nodes));
            prop_assert!(apart(&ours, &theirs) < 1e-5);
        }
    }

    #[test]
    fn a_pose_graph_does_not_depend_on_which_end_is_the_source(seed: u32) {
        let (mut graph, mut flipped) = (ring(seed), ring(seed));
        for Factor { source, target, edge } in &mut flipped.factors {
            let jacobian = adjoint(edge.target_from_source());
            let information = jacobian.transpose() * edge.cost().hessian * jacobian;
            *edge = Arc::new(edge.remeasured(edge.target_from_source().inverse(), information));
            std::mem::swap(source, target);
        }
        graph.optimise();
        flipped.optimise();
        for (ours, theirs) in graph.nodes.iter().zip(&flipped.nodes) {
            // The edges are off by 3e-3, and the two costs differ in the square of that.
            prop_assert!(apart(&ours.world_from_camera, &theirs.world_from_camera) < 1e-4);
        }
    }
}

proptest! {
    #![proptest_config(seeded(8))]

    #[test]
    fn a_bundle_s_cost_never_rises_from_any_start(seed: u32, reach in 0.001..1.0) {
        let (bundle, mut state) = Rig::faulty().bundle();
        let steps = (0..VIEWS).map(|node| scatter(seed, node) * reach);
        state.nodes = bundle.slots.stepped(&state.nodes, steps);
        let mut costs = vec![bundle.cost(&state)];
        for _ in 0..6 {
            bundle.minimise(&mut state, 1);
            costs.push(bundle.cost(&state));
        }
        prop_assert!(costs.is_sorted_by(|before, after| after <= before) && costs[6] < costs[0], "{costs:?}");
    }

    #[test]
    fn a_bundle_does_not_depend_on_its_gauge(twist in uniform6(-2.0..2.0)) {
        let other_from_world = exp(&Vector6::from(twist));
        let (_, expected) = Rig::faulty().solved();
        let (mut bundle, mut state) = Rig::faulty().bundle();
        for (index, node) in state.nodes.iter_mut().enumerate() {
            *node = Node { world_from_camera: other_from_world * node.world_from_camera, is_fixed: index == 3 };
        }
        bundle.slots = PoseSlots::new(&state.nodes);
        bundle.minimise(&mut state, 30);
        let last_from_first = |of: &BundleState| of.nodes[5].world_from_camera.inv_mul(&of.nodes[0].world_from_camera);
        prop_assert!(apart(&last_from_first(&state), &last_from_first(&expected)) < 2e-4);
    }
}

#[test]
fn a_bundle_does_not_depend_on_which_view_hosts_its_landmarks() {
    let (_, forwards) = Rig::faulty().solved();
    let (_, backwards) = Rig { order: [5, 4, 3, 2, 1, 0], ..Rig::faulty() }.solved();
    for (ours, theirs) in forwards.nodes.iter().zip(backwards.nodes.iter().rev()) {
        assert!(apart(&ours.world_from_camera, &theirs.world_from_camera) < 2e-4);
    }
}

/// This checks the Schur complements: their gradient must be the whole cost's, once the landmarks
/// and the poses are at their best.
#[test]
fn the_evidence_has_the_gradient_of_the_cost_by_the_model() {
    let rig = Rig { model: SensorModel(faulty_model().0 * 0.1), ..Rig::faulty() };
    let (mut bundle, mut state) = rig.bundle();
    bundle.free(&[], &mut state);
    (0..40).for_each(|_| _ = bundle.minimise(&mut state, 1));
    let evidence = bundle.linearise(&state).reduce(0.0).unwrap().evidence;
    for parameter in 0..PARAMETERS {
        let cost = |step: f64| {
            let model = SensorModel(SVector::ith(parameter, step));
            bundle.cost(&BundleState { model, ..state.clone() })
        };
        let numeric = (cost(1e-7) - cost(-1e-7)) / 2e-7;
        let sigma = evidence.hessian[(parameter, parameter)].sqrt();
        let error = (numeric - evidence.gradient[parameter]).abs();
        assert!(
            error <= 0.05 * sigma,
            "{parameter}: {numeric} and not {}",
            evidence.gradient[parameter]
        );
    }
}

#[test]
fn exact_observations_give_back_the_model_and_the_poses() {
    let rig = Rig { noise_px: 0.0, ..Rig::faulty() };
    let (mut bundle, mut state) = rig.bundle();
    bundle.belief.hessian *= 1e-8;
    bundle.minimise(&mut state, 30);
    // No point is seen near the image's corners, so the bias is checked along its middle row.
    let errors = state.model.0 - rig.model.0;
    assert!(errors.rows(0, 10).amax().max(errors.rows(24, 7).amax()) < 1e-5, "{errors:?}");
    assert!(apart(&state.nodes[4].world_from_camera, &rig.pose(4)) < 1e-4);
}

#[test]
fn a_part_moves_only_if_it_is_at_fault_and_the_motion_shows_it() {
    let mut model = SensorModel::faultless();
    assert_eq!(Rig { model, ..Rig::faulty() }.faulty_parts(), []);
    model.0[Part::Focal.range().start] = 0.03;
    model.0[Part::Readout.range().start] = 0.02;
    assert_eq!(Rig { model, ..Rig::faulty() }.faulty_parts(), [Part::Readout, Part::Focal]);
    assert_eq!(Rig { model, motion: 0.0, ..Rig::faulty() }.faulty_parts(), []);
}

#[test]
fn the_noise_is_learnt_from_above_and_from_below() {
    for noise_px in [0.1, 1.5] {
        let (mut bundle, mut state) = Rig { noise_px, ..Rig::faulty() }.solved();
        for _ in 0..12 {
            bundle.noise = bundle.review(&state).0;
            bundle.weigh();
            bundle.minimise(&mut state, 2);
        }
        let ratios =
            bundle.tracks[0].0[0].inverse_sigmas.component_mul(&Vector3::new(1.0, 1.0, 0.003))
                * noise_px;
        assert!(ratios.iter().all(|ratio| (0.8..1.35).contains(ratio)), "{noise_px}: {ratios:?}");
    }
}

#[test]
fn matches_are_joined_into_tracks_with_one_keypoint_of_each_view() {
    let at = |node, keypoint| KeypointRef { node, keypoint };
    let matches =
        [[at(2, 1), at(1, 3)], [at(1, 3), at(0, 2)], [at(2, 0), at(0, 2)], [at(1, 0), at(0, 0)]];
    let tracks = Tracks::join(&[4, 4, 4], matches.into_iter());
    let joined = tracks.longest(3, 4);
    assert_eq!(joined, [vec![at(0, 0), at(1, 0)], vec![at(0, 2), at(1, 3), at(2, 0)]]);
    assert_eq!(tracks.longest(3, 1), joined[1..]);
}
