//! Handing problems to the solver, and taking its answers into the map.

use super::graph::{Graph, Link, Node};
use super::solver::{GlobalSolution, Pending, solve_global};
use super::{Adopt, Anchored, Edge, FrameId, KeyId, Map, SolverStopped};
use crate::geometry::Pose;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// Frames, each with its solved pose relative to its keyframe.
pub(super) type SubmapSolution = Vec<(FrameId, Anchored)>;

/// A solve of keyframes that is under way.
pub(super) struct KeyframeSolve {
    answer: Pending<GlobalSolution>,
    /// The keyframe of each node.
    keys: Vec<KeyId>,
    /// How many keyframes there were when it began.
    known: usize,
    /// Those whose edges called for it.
    seeds: Vec<KeyId>,
}

impl Map {
    /// Takes the answers that `when` allows, and begins the solves that `frame` calls for.
    pub fn advance(&mut self, frame: FrameId, when: Adopt) -> Result<(), SolverStopped> {
        self.adopt(when)?;
        if self.settings.solver {
            // The submap goes first: it is quick, and is due sooner.
            if frame >= self.open_since + self.settings.submap_frames {
                self.close_submap(frame);
            }
            if !self.unsolved.is_empty() && self.keyframe_solve.is_none() {
                self.solve_keyframes(&self.region_around(&self.unsolved), frame);
            }
        }
        Ok(())
    }

    /// Solves all that is left.
    pub fn finish(&mut self) -> Result<(), SolverStopped> {
        let end = self.frames.len();
        self.adopt(Adopt::All)?;
        if self.settings.solver {
            self.solve_keyframes(&Vec::from_iter(self.movable()), end);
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
        if let Some(GlobalSolution { graph, pruned }) =
            self.keyframe_solve.as_ref().map_or(Ok(None), |solve| solve.answer.take(when))?
            && let Some(KeyframeSolve { keys, known, .. }) = self.keyframe_solve.take()
        {
            self.move_keyframes(keys.into_iter().zip(graph.nodes), known);
            self.prune(&pruned);
        }
        Ok(())
    }

    /// Gives up the solve of keyframes that is under way, and leaves its work to the next.
    pub(super) fn abandon_solve(&mut self) {
        self.unsolved.extend(self.keyframe_solve.take().into_iter().flat_map(|solve| solve.seeds));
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
        let behind = self.keyframe_solve.as_ref().map_or(now, |solve| solve.answer.due().max(now));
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

    fn solve_keyframes(&mut self, region: &[KeyId], now: FrameId) {
        let ((graph, keys), model, settings) = (self.graph_of(region), self.model, self.settings);
        let due =
            now + settings.solve_delay_frames + graph.links.len() / settings.edges_per_delay_frame;
        self.keyframe_solve = Some(KeyframeSolve {
            answer: self.solver.submit(due, move || solve_global(graph, &model, &settings)),
            keys,
            known: self.keyframes.len(),
            seeds: std::mem::take(&mut self.unsolved),
        });
    }

    /// The keyframes from `known` on came too late for the solve, and follow their parents.
    fn move_keyframes(&mut self, solved: impl Iterator<Item = (KeyId, Node)>, known: usize) {
        let correction = |(key, node): (KeyId, Node)| {
            (key, node.world_from_camera * self.keyframes[key].place.world_from_camera.inverse())
        };
        let mut corrections: BTreeMap<KeyId, Pose> =
            solved.filter(|(_, node)| !node.fixed).map(correction).collect();
        for key in known..self.keyframes.len() {
            let inherited = self.keyframes[key].parent.and_then(|parent| corrections.get(&parent));
            corrections.extend(inherited.map(|&correction| (key, correction)));
        }
        for (key, correction) in corrections {
            let pose = &mut self.keyframes[key].place.world_from_camera;
            *pose = correction * *pose;
            pose.rotation.renormalize();
            self.changed.push(key);
        }
        self.revision += 1;
    }

    pub(super) fn prune(&mut self, false_edges: &[Arc<Edge>]) {
        if false_edges.is_empty() {
            return;
        }
        self.pruned += false_edges.len();
        let ends = |edge: &Arc<Edge>| self.key_of(edge.source).zip(self.key_of(edge.target));
        let pruned: Vec<_> =
            false_edges.iter().filter_map(|edge| Some((ends(edge)?, edge))).collect();
        for &((source, target), false_edge) in &pruned {
            let edges = &mut self.keyframes[source].edges;
            edges.retain(|edge| (edge.target, edge.kind) != (false_edge.target, false_edge.kind));
            for (key, other) in [(source, target), (target, source)] {
                let neighbours = &mut self.keyframes[key].neighbours;
                neighbours.iter().position(|&known| known == other).map(|at| neighbours.remove(at));
                self.rate(key);
            }
        }
        self.split_unconnected();
        for ((source, target), edge) in pruned {
            // A pair that only contradicted its neighbours says nothing against the place.
            if edge.is_loop() && !self.are_near(source, target) {
                self.false_loops.push([source, target]);
            }
        }
        self.loops.retain(|&key| self.keyframes[key].edges.iter().any(|edge| edge.is_loop()));
    }

    /// Gives each part that has lost its connection a segment of its own, until it matches again.
    fn split_unconnected(&mut self) {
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
            self.keyframes[root].is_origin = true;
            let mut frontier = vec![root];
            while let Some(key) = frontier.pop() {
                if !std::mem::replace(&mut reached[key], true) {
                    let before = std::mem::replace(&mut self.keyframes[key].place.segment, segment);
                    self.changed.extend((before != segment).then_some(key));
                    frontier.extend(&self.keyframes[key].neighbours);
                }
            }
        }
    }
}
