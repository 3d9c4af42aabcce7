//! Handing problems to the solver, and taking its answers into the map.

use super::edge::Kind;
use super::graph::{Graph, Link, Node};
use super::solver::{GlobalSolution, solve_global};
use super::{Adopt, Anchored, FrameId, KeyId, Map, SolverStopped};
use crate::geometry::Pose;
use std::collections::BTreeSet;
use std::sync::Arc;

/// Frames, each with its solved pose relative to its keyframe.
pub(super) type SubmapSolution = Vec<(FrameId, Anchored)>;

impl Map {
    /// Takes the answers that `when` allows, and begins the solves that `frame` calls for.
    pub fn advance(&mut self, frame: FrameId, when: Adopt) -> Result<(), SolverStopped> {
        self.adopt(when)?;
        if self.settings.solver {
            // The submap goes first: it is quick, and is due sooner.
            if frame >= self.open_since + self.settings.submap_frames {
                self.close_submap(frame);
            }
            if self.unsolved && self.global_solve.is_none() {
                self.begin_global_solve(frame);
            }
        }
        Ok(())
    }

    /// Solves all that is left.
    pub fn finish(&mut self) -> Result<(), SolverStopped> {
        let end = self.frames.len();
        self.adopt(Adopt::All)?;
        if self.settings.solver {
            self.begin_global_solve(end);
            self.adopt(Adopt::All)?;
            self.close_submap(end);
        }
        self.adopt(Adopt::All)
    }

    fn adopt(&mut self, when: Adopt) -> Result<(), SolverStopped> {
        while let Some(solution) =
            self.submap_solves.front().map_or(Ok(None), |solve| solve.take(when))?
        {
            self.submap_solves.pop_front();
            solution.into_iter().for_each(|(frame, anchored)| self.frames[frame] = Some(anchored));
        }
        if let Some(solution) =
            self.global_solve.as_ref().map_or(Ok(None), |solve| solve.take(when))?
        {
            self.global_solve = None;
            self.adopt_global(solution);
        }
        Ok(())
    }

    /// Solves the open frames against each other and the keyframes, which stay where they are.
    fn close_submap(&mut self, now: FrameId) {
        let edges = std::mem::take(&mut self.open_edges);
        let since = std::mem::replace(&mut self.open_since, now);
        let ends: BTreeSet<FrameId> =
            edges.iter().flat_map(|edge| [edge.source, edge.target]).collect();
        let frames: Vec<(FrameId, Anchored)> =
            ends.into_iter().filter_map(|frame| Some((frame, self.anchored(frame)?))).collect();
        let world_from_keys: Vec<Pose> = frames
            .iter()
            .map(|(_, at)| self.keyframes[at.keyframe].place.world_from_camera)
            .collect();
        let nodes =
            frames.iter().zip(&world_from_keys).map(|(&(frame, at), world_from_key)| Node {
                world_from_camera: world_from_key * at.key_from_camera,
                fixed: frame <= since || self.key_of(frame).is_some(),
            });
        let index = |frame| frames.binary_search_by_key(&frame, |&(frame, _)| frame).ok();
        let links = edges.into_iter().filter_map(|edge| {
            Some(Link { source: index(edge.source)?, target: index(edge.target)?, edge })
        });
        let mut graph = Graph { nodes: nodes.collect(), links: links.collect() };
        let (model, settings) = (self.model, self.settings);
        // One thread serves both kinds of solve, so this one may wait behind a global one.
        let behind = self.global_solve.as_ref().map_or(now, |solve| solve.due().max(now));
        self.submap_solves.push_back(self.solver.submit(
            behind + settings.solve_delay_frames,
            move || {
                graph.settle_robustly(4, 0.5 * settings.max_misfit_m);
                graph.polish(settings.polish_iterations, &model);
                let solved = frames
                    .into_iter()
                    .zip(world_from_keys)
                    .zip(graph.nodes)
                    .filter(|(_, node)| !node.fixed);
                solved
                    .map(|(((frame, at), world_from_key), node)| {
                        (
                            frame,
                            Anchored {
                                key_from_camera: world_from_key.inv_mul(&node.world_from_camera),
                                ..at
                            },
                        )
                    })
                    .collect()
            },
        ));
    }

    fn begin_global_solve(&mut self, now: FrameId) {
        // The first keyframe of each segment holds its frame of reference.
        let mut seen = BTreeSet::new();
        let nodes = self.keyframes.iter().map(|keyframe| Node {
            world_from_camera: keyframe.place.world_from_camera,
            fixed: seen.insert(keyframe.place.segment),
        });
        let links = self.edges.iter().filter_map(|edge| {
            Some(Link {
                source: self.key_of(edge.source)?,
                target: self.key_of(edge.target)?,
                edge: edge.clone(),
            })
        });
        let graph = Graph { nodes: nodes.collect(), links: links.collect() };
        let (model, settings) = (self.model, self.settings);
        let due =
            now + settings.solve_delay_frames + graph.links.len() / settings.edges_per_delay_frame;
        self.global_solve =
            Some(self.solver.submit(due, move || solve_global(graph, &model, &settings)));
        self.unsolved = false;
    }

    pub(super) fn adopt_global(&mut self, GlobalSolution { graph, pruned }: GlobalSolution) {
        let mut corrections: Vec<Pose> = Vec::with_capacity(self.keyframes.len());
        for (key, keyframe) in self.keyframes.iter_mut().enumerate() {
            let pose = &mut keyframe.place.world_from_camera;
            let correction = match (graph.nodes.get(key), keyframe.parent) {
                (Some(solved), _) => solved.world_from_camera * pose.inverse(),
                (None, Some(parent)) => corrections[parent],
                (None, None) => Pose::identity(),
            };
            *pose = correction * *pose;
            pose.rotation.renormalize();
            corrections.push(correction);
        }
        self.revision += 1;
        if !pruned.is_empty() {
            self.pruned += pruned.len();
            self.edges
                .retain(|edge| !pruned.iter().any(|false_edge| Arc::ptr_eq(edge, false_edge)));
            self.split_unconnected();
            for edge in pruned.iter().filter(|edge| edge.kind == Kind::Loop) {
                let ends = self.key_of(edge.source).zip(self.key_of(edge.target));
                // A pair that only contradicted its neighbours says nothing against the place.
                self.false_loops
                    .extend(ends.filter(|&(a, b)| !self.are_near(a, b)).map(<[_; 2]>::from));
            }
            self.loops.retain(|&frame| {
                self.edges.iter().any(|edge| edge.source == frame && edge.kind == Kind::Loop)
            });
        }
    }

    /// Gives each part that has lost its connection a segment of its own, until it matches again.
    fn split_unconnected(&mut self) {
        let ends: Vec<(KeyId, KeyId)> = self
            .edges
            .iter()
            .filter_map(|edge| self.key_of(edge.source).zip(self.key_of(edge.target)))
            .collect();
        self.keyframes.iter_mut().for_each(|keyframe| keyframe.neighbours.clear());
        for (source, target) in ends {
            self.keyframes[source].neighbours.push(target);
            self.keyframes[target].neighbours.push(source);
        }
        let (mut reached, mut claimed) = (vec![false; self.keyframes.len()], BTreeSet::new());
        for root in 0..self.keyframes.len() {
            if reached[root] {
                continue;
            }
            let mut segment = self.keyframes[root].place.segment;
            if !claimed.insert(segment) {
                segment = self.segments_begun;
                self.segments_begun += 1;
            }
            let mut frontier = vec![root];
            while let Some(key) = frontier.pop() {
                if !std::mem::replace(&mut reached[key], true) {
                    self.keyframes[key].place.segment = segment;
                    frontier.extend(&self.keyframes[key].neighbours);
                }
            }
        }
    }
}
