//! The problem that the mapper hands to the back end: a pose graph, and a window within it.
//!
//! A problem is a value. Whoever takes one solves it, on any thread, and gives the solution back.

use crate::estimator::{KeyframeGraph, Window, WindowSolution};
use crate::loop_closure::optimise_and_find_false_edges;
use crate::map::{Edge, MapSettings};
use std::sync::Arc;

/// About this many edges, or matches, are solved in the time of one frame on a GPU.
const EDGES_PER_FRAME: usize = 80;
const MATCHES_PER_FRAME: usize = 1000;
/// The frames that even the smallest problem is given.
const LEAST_FRAMES: usize = 3;
/// The first windows find the sensor model, and tracking needs that at once. Later ones only polish, so
/// the delay grows by a frame after every so many windows, up to the limit.
const WINDOWS_PER_EXTRA_FRAME: usize = 6;
const MAX_EXTRA_FRAMES: usize = 2;

pub(crate) struct KeyframeProblem {
    pub(in crate::tracking) keyframes: KeyframeGraph,
    pub(in crate::tracking) window: Option<Window>,
    pub(in crate::tracking) settings: MapSettings,
    /// How many problems the run has had before it.
    pub(in crate::tracking) number: usize,
}

pub(crate) struct KeyframeSolution {
    pub(in crate::tracking) keyframes: KeyframeGraph,
    pub(in crate::tracking) window: Option<WindowSolution>,
    pub(super) false_edges: Vec<Arc<Edge>>,
}

impl KeyframeProblem {
    pub fn edges(&self) -> usize {
        self.keyframes.graph.factors.len()
    }

    /// How many frames later a replay adopts the solution. It depends on no clock.
    pub fn delay_frames(&self) -> usize {
        let matches = self.window.as_ref().map_or(0, Window::matches);
        let extra = (self.number / WINDOWS_PER_EXTRA_FRAME).min(MAX_EXTRA_FRAMES);
        LEAST_FRAMES + extra + self.edges() / EDGES_PER_FRAME + matches / MATCHES_PER_FRAME
    }

    /// The graph goes first, since it closes loops and finds false edges from any distance.
    pub fn solve(self) -> KeyframeSolution {
        let Self { mut keyframes, window, settings, .. } = self;
        // A sliding window ends by optimising the graph, which is enough if no edge is in doubt.
        let graph = &mut keyframes.graph;
        let is_deferred = window.as_ref().is_some_and(Window::is_sliding)
            && graph.factors.iter().all(|factor| graph.residual_m(factor) <= settings.max_misfit_m);
        let false_edges =
            if is_deferred { Vec::new() } else { optimise_and_find_false_edges(graph, &settings) };
        let window = window.and_then(|window| window.solve(&mut keyframes, &false_edges));
        if is_deferred && window.is_none() {
            keyframes.graph.optimise();
        }
        KeyframeSolution { keyframes, window, false_edges }
    }
}
