//! Solving a window, and what is kept of it. All of it is relative to keyframes, so it stays valid if they move.

use super::{Adjusted, Member, Pass, Purpose, Window};
use crate::estimator::bundle::{Bundle, BundleState};
use crate::estimator::keyframe_graph::KeyframeGraph;
use crate::estimator::self_calibration::{ModelCovariance, SensorEstimate};
use crate::geometry::{Pose, log};
use crate::map::{Anchor, Edge, FrameId, KeyframeId, Landmarks, Map};
use crate::util::parallel;
use nalgebra::Matrix6;
use std::sync::Arc;

pub(crate) struct WindowSolution {
    sensor: SensorEstimate,
    /// The edges between keyframes, measured again.
    pub(super) edges: Vec<Arc<Edge>>,
    landmarks: Vec<(KeyframeId, Landmarks)>,
    anchors: Vec<(FrameId, Anchor)>,
}

impl WindowSolution {
    /// Does nothing if the settings have changed the prior of `sensor` since the window was cut.
    pub fn apply(self, map: &mut Map, sensor: &mut SensorEstimate) {
        if !self.sensor.has_prior_of(sensor) {
            return;
        }
        // A landmark of another model is worse than its keyframe's own observation.
        if self.sensor.faulty != sensor.faulty {
            map.forget_landmarks();
        }
        self.edges.iter().for_each(|edge| map.remeasure(edge));
        self.landmarks.into_iter().for_each(|(key, landmarks)| map.set_landmarks(key, landmarks));
        self.anchors.into_iter().for_each(|(frame, anchor)| map.set_anchor(frame, anchor));
        *sensor = self.sensor;
    }
}

impl Window {
    /// Solves the window from the poses of `keyframes`, without the `false_edges`, and moves those
    /// keyframes to suit the result.
    pub fn solve(
        mut self,
        keyframes: &mut KeyframeGraph,
        false_edges: &[Arc<Edge>],
    ) -> Option<WindowSolution> {
        self.edges.retain(|(_, edge)| !false_edges.iter().any(|other| Arc::ptr_eq(edge, other)));
        if self.members.is_empty() {
            return None;
        }
        let (mut bundle, mut state) = self.bundle(self.nodes(keyframes));
        let mut adjusted = self.adjust(&mut bundle, &mut state)?;
        // The second round has the first one's noise and faults. Once the faults have settled, that
        // is left to the next window.
        let sensor = &self.camera.sensor;
        if matches!(self.purpose, Purpose::Final(Pass::First)) || sensor.faulty != bundle.free_parts
        {
            bundle.noise = sensor.noise.clone();
            bundle.weigh();
            bundle.free(&sensor.faulty, &mut state);
            adjusted = self.adjust(&mut bundle, &mut state)?;
        }
        let solution =
            Solved { window: &self, bundle: &bundle, state: &state, adjusted: &adjusted }
                .solution()?;
        self.place(keyframes, &state, &solution);
        Some(solution)
    }

    fn place(&self, keyframes: &mut KeyframeGraph, state: &BundleState, solution: &WindowSolution) {
        match self.purpose {
            Purpose::Sliding { .. } => {
                for factor in &mut keyframes.graph.factors {
                    let name = |edge: &Edge| (edge.source, edge.target, edge.kind);
                    if let Some(edge) =
                        solution.edges.iter().find(|edge| name(edge) == name(&factor.edge))
                    {
                        factor.edge = edge.clone();
                    }
                }
                keyframes.graph.optimise();
            }
            Purpose::Final(_) => {
                for (member, node) in
                    self.members.iter().zip(&state.nodes).filter(|(own, _)| own.is_keyframe)
                {
                    if let Some(at) = keyframes.node_of(member.anchor.keyframe) {
                        keyframes.graph.nodes[at] = *node;
                    }
                }
            }
        }
    }
}

struct Solved<'a> {
    window: &'a Window,
    bundle: &'a Bundle,
    state: &'a BundleState,
    adjusted: &'a Adjusted,
}

impl Solved<'_> {
    fn solution(&self) -> Option<WindowSolution> {
        let mut sensor = self.window.camera.sensor.clone();
        // Covariances would take too long in a whole run, so its edges keep those that they have.
        let mut model_covariance = None;
        if let Purpose::Sliding { last_cut } = self.window.purpose {
            let posterior = self.bundle.belief.plus(&self.adjusted.reduced.evidence, 1.0);
            let model_covariance = model_covariance.insert(sensor.covariance_under(&posterior)?);
            for (ends, member) in self
                .other_frames()
                .filter(|(_, own)| own.frame > last_cut && !own.view.has_surfels())
            {
                let moved = log(&(self.relative(ends) * member.anchor.key_from_camera.inverse()));
                let hindsight = self.covariance(ends, model_covariance)?;
                sensor.variance_factor.observe(&member.live_covariance?, &moved, &hindsight);
            }
            let members = &self.window.members;
            let new = members.iter().filter(|member| member.frame > last_cut).count();
            sensor.keep(&self.adjusted.reduced.evidence, new as f64 / members.len() as f64);
        }
        let (edges, landmarks) =
            parallel::join(|| self.edges(model_covariance.as_deref()), || self.landmarks());
        let anchors = self.other_frames().map(|(ends, own)| {
            (own.frame, Anchor { key_from_camera: self.relative(ends), ..own.anchor })
        });
        Some(WindowSolution { sensor, edges, landmarks, anchors: anchors.collect() })
    }

    fn relative(&self, [source, target]: [usize; 2]) -> Pose {
        let nodes = &self.state.nodes;
        nodes[target].world_from_camera.inv_mul(&nodes[source].world_from_camera)
    }

    fn covariance(&self, ends: [usize; 2], of_model: &ModelCovariance) -> Option<Matrix6<f64>> {
        self.adjusted.reduced.covariance(&self.bundle.slots, of_model, ends, &self.relative(ends))
    }

    /// The members that are no keyframes, each with its own node and its keyframe's.
    fn other_frames(&self) -> impl Iterator<Item = ([usize; 2], &Member)> {
        let members = &self.window.members;
        members.iter().enumerate().filter(|(_, own)| !own.is_keyframe).filter_map(|(node, own)| {
            let is_its =
                |other: &Member| other.is_keyframe && other.anchor.keyframe == own.anchor.keyframe;
            Some(([node, members.iter().position(is_its)?], own))
        })
    }

    fn edges(&self, model_covariance: Option<&ModelCovariance>) -> Vec<Arc<Edge>> {
        let window = self.window;
        // After the last pass, no edge may pull the graph away from the final poses.
        let is_last = matches!(window.purpose, Purpose::Final(Pass::Second));
        let measured = window.edges.iter().filter(|entry| {
            let source = &window.members[entry.0[0]];
            source.is_keyframe && (window.has_residuals(entry) || is_last && !source.is_frozen)
        });
        let remeasured = |(ends, edge): &([usize; 2], Arc<Edge>)| {
            // The noise in surfels' normals would seem to measure a slide along a wall.
            let has_surfels = window.members[ends[0]].view.has_surfels();
            let information = match model_covariance.filter(|_| !has_surfels) {
                Some(of_model) => self.covariance(*ends, of_model)?.cholesky()?.inverse(),
                None => edge.cost().hessian,
            };
            Some(Arc::new(edge.remeasured(self.relative(*ends), information)))
        };
        parallel::map(Vec::from_iter(measured).into_iter(), 8, remeasured)
            .into_iter()
            .flatten()
            .collect()
    }

    fn landmarks(&self) -> Vec<(KeyframeId, Landmarks)> {
        let members = &self.window.members;
        let mut found = vec![Vec::new(); members.len()];
        for &(at, landmark) in &self.adjusted.landmarks {
            found[at.node].push((at.keypoint, landmark));
        }
        let own = members.iter().zip(found).filter(|(own, _)| own.is_keyframe && !own.is_frozen);
        own.map(|(own, found)| (own.anchor.keyframe, found.into())).collect()
    }
}
