//! The solver's thread, and when its answers are adopted.

use super::graph::Graph;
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
///
/// Least squares spreads a false pair's error over its neighbours, so the misfits after a solve
/// say only that something is wrong. The pair to blame is the one that misfitted most before it.
pub(super) fn solve_global(
    mut start: Graph,
    model: &align::Model,
    settings: &MapSettings,
) -> GlobalSolution {
    let mut pruned = Vec::new();
    loop {
        let mut graph = start.clone();
        graph.settle(10);
        let strained = graph.links.iter().any(|link| graph.misfit_m(link) > settings.max_misfit_m);
        let suspects = start.links.iter().enumerate().filter(|(_, link)| !link.edge.is_chain);
        let worst = suspects
            .map(|(index, link)| (start.misfit_m(link), index))
            .max_by(|a, b| a.0.total_cmp(&b.0));
        match worst {
            Some((misfit_m, index)) if strained && misfit_m > settings.max_misfit_m => {
                pruned.push(start.links.remove(index).edge);
            }
            _ => {
                graph.polish(settings.polish_iterations, model);
                return GlobalSolution { graph, pruned };
            }
        }
    }
}
