//! The solver's thread, and when its answers are adopted.

use super::edge::{Kind, displacement_m};
use super::graph::{Graph, Link};
use super::{FrameId, MapSettings};
use crate::vision::align;
use crossbeam::channel::{Receiver, Sender, bounded, unbounded};
use std::sync::Arc;

type Work = Box<dyn FnOnce() + Send>;

/// Runs solves one after the other, beside tracking.
pub(super) struct Solver {
    work: Sender<Work>,
}

impl Solver {
    /// The thread ends when this is dropped.
    pub fn start() -> std::io::Result<Self> {
        let (work, queue) = unbounded::<Work>();
        std::thread::Builder::new()
            .name("solver".into())
            .spawn(move || queue.iter().for_each(|work| work()))?;
        Ok(Self { work })
    }

    /// Queues `solve`, whose answer is to be adopted at the frame `due`.
    pub fn submit<T: Send + 'static>(
        &self,
        due: FrameId,
        solve: impl FnOnce() -> T + Send + 'static,
    ) -> Pending<T> {
        let (reply, answer) = bounded(1);
        // If either side is gone, the other learns it from its own channel.
        let _ = self.work.send(Box::new(move || drop(reply.send(solve()))));
        Pending { due, answer }
    }
}

/// The solver's thread has died.
#[derive(Debug, Clone, Copy, thiserror::Error)]
#[error("the solver stopped unexpectedly")]
pub(crate) struct SolverStopped;

/// When to take an answer.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Adopt {
    /// If it is due at this frame, waiting for it. This is what makes a replay repeat.
    DueAt(FrameId),
    /// If it is there.
    Ready,
    /// Now, waiting for it.
    All,
}

pub(super) struct Pending<T> {
    due: FrameId,
    answer: Receiver<T>,
}

impl<T> Pending<T> {
    pub fn due(&self) -> FrameId {
        self.due
    }

    pub fn take(&self, when: Adopt) -> Result<Option<T>, SolverStopped> {
        match when {
            Adopt::DueAt(frame) if frame < self.due => Ok(None),
            Adopt::DueAt(_) | Adopt::All => self.answer.recv().map(Some).or(Err(SolverStopped)),
            Adopt::Ready => match self.answer.try_recv() {
                Err(error) if error.is_disconnected() => Err(SolverStopped),
                answer => Ok(answer.ok()),
            },
        }
    }
}

/// The keyframes' graph after a solve, and the edges that had to go.
pub(super) struct GlobalSolution {
    pub graph: Graph,
    pub pruned: Vec<Arc<super::Edge>>,
}

/// Solves all keyframes, dropping image pairs until the rest agree.
pub(super) fn solve_global(
    start: Graph,
    model: &align::Model,
    settings: &MapSettings,
) -> GlobalSolution {
    let (limit_m, mut pruned) = (settings.max_misfit_m, Vec::new());
    let mut graph = start.clone();
    graph.settle(10);
    // Least squares spreads a false loop's error over sound pairs, so a new loop is judged by how
    // far it bends them: drift explains only a share of each one's motion.
    let is_new_loop = |link: &Link| link.edge.kind == Kind::Loop && start.misfit_m(link) > limit_m;
    let (loops, rest): (Vec<_>, Vec<_>) = start.links.iter().cloned().partition(is_new_loop);
    let is_bent = |link: &Link| {
        graph.misfit_m(link) - start.misfit_m(link)
            > 0.25 * limit_m + settings.max_drift_share * displacement_m(&link.edge.own().at)
    };
    if !loops.is_empty() && rest.iter().any(is_bent) {
        (graph, pruned) = (Graph { links: rest, ..start }, loops);
        graph.settle(10);
    }
    if graph.links.iter().any(|link| graph.misfit_m(link) > limit_m) {
        graph.settle_robustly(10, 0.5 * limit_m);
        let is_outlier =
            |link: &Link| link.edge.kind != Kind::Chain && graph.misfit_m(link) > limit_m;
        let (outliers, rest): (Vec<_>, _) = graph.links.iter().cloned().partition(is_outlier);
        pruned.extend(outliers);
        graph.links = rest;
        graph.settle(10);
    }
    graph.polish(settings.polish_iterations, model);
    GlobalSolution { graph, pruned: pruned.into_iter().map(|link| link.edge).collect() }
}
