//! A window: some keyframes and a few other frames, cut from the map and adjusted as one bundle.
//!
//! It measures, and the pose graph places. The window's result is the sensor model, the landmarks,
//! and a new measurement of each edge within it, with its marginal covariance. So what leaves the
//! window lives on as relative-pose edges, as in OKVIS2 (Leutenegger 2022).

mod solution;

use super::bundle::{Bundle, BundleState, PoseFactor, Reduced, Track};
use super::camera::Camera;
use super::inertial::InertialRecord;
use super::keyframe_graph::KeyframeGraph;
use super::pose_graph::{Node, PoseSlots};
use super::recent_frames::RecentFrame;
use super::tracks::{KeypointRef, Tracks};
use crate::geometry::{Pose, Stamp};
use crate::map::{Anchor, Edge, EdgeKind, FrameId, KeyframeId, Landmark, Map, View};
use crate::optim::{LeastSquares, in_quadrature, isotropic_covariance};
use crate::util::parallel;
use nalgebra::Matrix6;
pub(crate) use solution::WindowSolution;
use std::sync::Arc;

/// A frame with fewer matches than this needs its pixels too. Those are left out otherwise, since their
/// cost was formed under an earlier sensor model and would pass for evidence of it.
pub(crate) const ENOUGH_MATCHES: usize = 60;
/// The chain edge of any other keyframe only keeps the window in one piece, to about this.
const UNNEEDED_CHAIN_M: f64 = 0.05;

/// What a window is solved for.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Purpose {
    /// To follow the camera. Of its frames, those after this one are in no earlier window.
    Sliding { last_cut: FrameId },
    /// To refine a whole run. Its poses are then final.
    Final(Pass),
}

/// The first pass settles the noise, the faults and the velocities, and the second has more data.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pass {
    First,
    Second,
}

struct Effort {
    /// About how many of each view's keypoints are used.
    keypoints: usize,
    iterations: usize,
}

impl Purpose {
    fn effort(self) -> Effort {
        match self {
            // A keyframe stays for several windows, so one step in each is enough.
            Self::Sliding { .. } => Effort { keypoints: 120, iterations: 1 },
            Self::Final(Pass::First) => Effort { keypoints: 120, iterations: 2 },
            Self::Final(Pass::Second) => Effort { keypoints: 260, iterations: 2 },
        }
    }
}

/// A frame of the window, as it was when that was cut.
struct Member {
    frame: FrameId,
    anchor: Anchor,
    is_keyframe: bool,
    is_frozen: bool,
    world_from_key: Pose,
    view: Arc<View>,
    /// The covariance of its live pose, unless it is a keyframe.
    live_covariance: Option<Matrix6<f64>>,
}

/// What adjusting a bundle gives beside its state.
struct Adjusted {
    reduced: Reduced,
    landmarks: Vec<(KeypointRef, Landmark)>,
}

pub(crate) struct Window {
    purpose: Purpose,
    /// In the order of their frames.
    members: Vec<Member>,
    /// Each with the members at its source and its target.
    edges: Vec<([usize; 2], Arc<Edge>)>,
    camera: Camera,
    /// The IMU's readings, and the stamp of each member that is in their world.
    inertial: Option<(InertialRecord, Vec<Option<Stamp>>)>,
}

impl Window {
    /// A frame is left out if it has no matches, or its keyframe is not among the sorted `keyframes`.
    pub fn new(
        map: &Map,
        camera: &Camera,
        keyframes: &[KeyframeId],
        frames: &[RecentFrame],
        purpose: Purpose,
    ) -> Self {
        let unobserved = Arc::new(View { observations: Arc::default(), capture: None });
        let of_keyframes = keyframes.iter().map(|&key| &map.keyframes()[key]);
        let of_keyframes = of_keyframes
            .map(|own| (own.frame, own.view.as_ref().unwrap_or(&unobserved), &own.edges, None));
        let frames =
            frames.iter().filter(|own| own.edges.iter().any(|edge| !edge.matches.is_empty()));
        let all = of_keyframes
            .chain(frames.map(|own| (own.frame, &own.view, &own.edges, Some(own.covariance))));
        let (mut members, mut edges) = (Vec::new(), Vec::new());
        for (frame, view, own_edges, live_covariance) in all {
            let is_inside = |anchor: &Anchor| keyframes.binary_search(&anchor.keyframe).is_ok();
            let Some(anchor) = map.anchor(frame).filter(is_inside) else { continue };
            let keyframe = &map.keyframes()[anchor.keyframe];
            members.push(Member {
                frame,
                anchor,
                is_keyframe: keyframe.frame == frame,
                is_frozen: keyframe.frame == frame && !map.movable().contains(&anchor.keyframe),
                world_from_key: keyframe.pose.world_from_camera,
                view: view.clone(),
                live_covariance,
            });
            let is_in_segment = |edge: &&Arc<Edge>| {
                map.pose(edge.target).is_some_and(|to| to.segment == keyframe.pose.segment)
            };
            edges.extend(own_edges.iter().filter(is_in_segment));
        }
        members.sort_by_cached_key(|member| member.frame);
        let index = |frame| members.binary_search_by_key(&frame, |member| member.frame).ok();
        let with_ends =
            |edge: &Arc<Edge>| Some(([index(edge.source)?, index(edge.target)?], edge.clone()));
        let edges = edges.into_iter().filter_map(with_ends).collect();
        Self { purpose, members, edges, camera: camera.clone(), inertial: None }
    }

    /// Links the members that have a stamp by the IMU, whose `record` since some moment is asked for.
    pub fn add_imu(
        &mut self,
        stamp_of: impl Fn(FrameId) -> Option<Stamp>,
        record: impl FnOnce(Stamp) -> Option<InertialRecord>,
    ) {
        let stamps = Vec::from_iter(self.members.iter().map(|member| stamp_of(member.frame)));
        let record = stamps.iter().find_map(|stamp| *stamp).and_then(record);
        self.inertial = record.map(|record| (record, stamps));
    }

    pub fn is_sliding(&self) -> bool {
        matches!(self.purpose, Purpose::Sliding { .. })
    }

    /// How many matches it has, which tells how long solving takes.
    pub fn matches(&self) -> usize {
        self.edges.iter().map(|(_, edge)| edge.matches.len()).sum()
    }

    /// Lowers the bundle's cost, and takes the sensor's model, noise and faults from the result.
    fn adjust(&mut self, bundle: &mut Bundle, state: &mut BundleState) -> Option<Adjusted> {
        bundle.factors = self.factors();
        let reduced = bundle.minimise(state, self.purpose.effort().iterations).into_undamped()?;
        let sensor = &mut self.camera.sensor;
        sensor.model = state.model;
        let posterior = bundle.belief.plus(&reduced.evidence, 1.0);
        let ((noise, landmarks), faulty) =
            parallel::join(|| bundle.review(state), || sensor.faulty_under(&posterior));
        if sensor.learns_noise() {
            sensor.noise = noise;
        }
        sensor.faulty = faulty;
        let (views, tracks) = (bundle.views.len(), bundle.tracks.len());
        tracing::debug!(views, landmarks = tracks, faulty = ?sensor.faulty, "adjusted a window");
        tracing::trace!(model = ?sensor.model.0.as_slice(), noise = ?sensor.noise);
        Some(Adjusted { reduced, landmarks })
    }

    fn nodes(&self, keyframes: &KeyframeGraph) -> Vec<Node> {
        let has_frozen = self.members.iter().any(|member| member.is_frozen);
        let node = |(index, member): (usize, &Member)| {
            let in_graph =
                keyframes.node_of(member.anchor.keyframe).map(|at| keyframes.graph.nodes[at]);
            let world_from_key =
                in_graph.map_or(member.world_from_key, |node| node.world_from_camera);
            let is_fixed = match self.purpose {
                Purpose::Sliding { .. } => member.is_frozen || index == 0 && !has_frozen,
                Purpose::Final(_) => {
                    member.is_keyframe && in_graph.is_none_or(|node| node.is_fixed)
                }
            };
            Node { world_from_camera: world_from_key * member.anchor.key_from_camera, is_fixed }
        };
        self.members.iter().enumerate().map(node).collect()
    }

    /// Whether an edge's residuals can be used, which they cannot once an end has been evicted.
    fn has_residuals(&self, (ends, edge): &([usize; 2], Arc<Edge>)) -> bool {
        let is_observed = |&end: &usize| {
            let view = &self.members[end].view;
            view.capture.is_some() || !view.observations.is_empty()
        };
        !edge.matches.is_empty() && ends.iter().all(is_observed)
    }

    fn bundle(&self, nodes: Vec<Node>) -> (Bundle, BundleState) {
        let views: Vec<Arc<View>> = self.members.iter().map(|member| member.view.clone()).collect();
        let projectors: Vec<_> = views.iter().map(|view| self.camera.projector(view)).collect();
        let counts: Vec<usize> = views.iter().map(|view| view.observations.len()).collect();
        let matches =
            self.edges.iter().filter(|edge| self.has_residuals(edge)).flat_map(|(ends, edge)| {
                edge.matches.iter().map(|pair| {
                    [0, 1].map(|side| KeypointRef { node: ends[side], keypoint: pair[side] })
                })
            });
        let with_landmark = |keypoints: &[KeypointRef]| {
            let observed =
                |&at: &KeypointRef| (at, views[at.node].observations[usize::from(at.keypoint)]);
            let mut track = Track::new(
                &self.camera.pinhole,
                &nodes,
                &projectors,
                keypoints.iter().map(observed),
            );
            track.weigh(&self.camera.sensor.noise);
            let host = &track.0[0];
            let (landmark, _) = projectors[host.at.node].triangulate(&host.prepared)?;
            Some((track, landmark))
        };
        let joined = Tracks::join(&counts, matches);
        let kept = joined.longest(views.len(), self.purpose.effort().keypoints);
        let (tracks, landmarks) =
            parallel::map(kept.into_iter(), 64, with_landmark).into_iter().flatten().unzip();

        let poses = Vec::from_iter(nodes.iter().map(|node| node.world_from_camera));
        let chains = self.inertial.as_ref().map(|(record, stamps)| record.chains(stamps, &poses));
        let sensor = &self.camera.sensor;
        let mut bundle = Bundle {
            camera: self.camera.pinhole,
            slots: PoseSlots::new(&nodes),
            views,
            tracks,
            factors: Vec::new(),
            chains: chains.unwrap_or_default(),
            noise: sensor.noise.clone(),
            stated: *sensor.stated(),
            belief: sensor.belief(),
            free_parts: Vec::new(),
        };
        let mut state = BundleState { nodes, model: sensor.model, landmarks };
        bundle.free(&sensor.faulty, &mut state);
        (bundle, state)
    }

    fn factors(&self) -> Vec<PoseFactor> {
        let staleness_m: Vec<f64> =
            self.members.iter().map(|member| self.camera.staleness_m(&member.view)).collect();
        let mut matches = vec![0; self.members.len()];
        for ([source, _], edge) in self.edges.iter().filter(|entry| self.has_residuals(entry)) {
            matches[*source] += edge.matches.len();
        }
        let factor = |entry @ &([source, target], ref edge): &([usize; 2], Arc<Edge>)| {
            let is_needed = matches[source] < ENOUGH_MATCHES;
            let cost = match self.has_residuals(entry) {
                true => **edge.pixels.as_ref().filter(|_| is_needed)?,
                false if is_needed || edge.kind != EdgeKind::Chain => *edge.cost(),
                // The frames that it stands for were tracked under an earlier model too.
                false => edge.cost().inflated(&isotropic_covariance(UNNEEDED_CHAIN_M)),
            };
            let staleness_m = in_quadrature(staleness_m[source], staleness_m[target]);
            Some(PoseFactor {
                source,
                target,
                cost: cost.inflated(&isotropic_covariance(staleness_m)),
            })
        };
        self.edges.iter().filter_map(factor).collect()
    }
}
