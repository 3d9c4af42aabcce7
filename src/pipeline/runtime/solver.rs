//! The solver's thread, and the frame at which each of its solutions is adopted.

use super::supervisor::spawn_detached;
use crate::map::FrameId;
use crate::pipeline::PipelineError;
use crate::tracking::{KeyframeProblem, KeyframeSolution, Mapper};
use crossbeam::channel::{Receiver, Sender, TryRecvError, bounded, unbounded};

const STOPPED: PipelineError = PipelineError::Panicked("solver");

type Job = Box<dyn FnOnce() + Send>;

/// Which solutions to adopt.
#[derive(Debug, Clone, Copy)]
enum Adopt {
    /// Those that are due at this frame, waiting for them. This is what makes a replay repeat.
    DueAt(FrameId),
    /// Those that are ready.
    Ready,
    /// All of them, waiting for each.
    All,
}

struct Pending<T> {
    due: FrameId,
    solution: Receiver<T>,
}

impl<T> Pending<T> {
    fn take(&self, which: Adopt) -> Result<Option<T>, PipelineError> {
        match which {
            Adopt::DueAt(frame) if frame < self.due => Ok(None),
            Adopt::DueAt(_) | Adopt::All => self.solution.recv().map(Some).or(Err(STOPPED)),
            Adopt::Ready => match self.solution.try_recv() {
                Ok(solution) => Ok(Some(solution)),
                Err(TryRecvError::Empty) => Ok(None),
                Err(TryRecvError::Disconnected) => Err(STOPPED),
            },
        }
    }
}

/// Solves the mapper's problems one after the other, beside tracking. Its thread ends when it is dropped.
pub(super) struct Solver {
    jobs: Sender<Job>,
    is_realtime: bool,
    keyframes: Option<Pending<KeyframeSolution>>,
}

impl Solver {
    pub fn start(is_realtime: bool) -> Result<Self, PipelineError> {
        let (jobs, queue) = unbounded::<Job>();
        spawn_detached("solver", move || queue.iter().for_each(|job| job()))?;
        Ok(Self { jobs, is_realtime, keyframes: None })
    }

    /// Adopts the solutions whose time has come at the frame `now`, and begins the next solves.
    pub fn advance(&mut self, mapper: &mut Mapper, now: FrameId) -> Result<(), PipelineError> {
        self.adopt(mapper, if self.is_realtime { Adopt::Ready } else { Adopt::DueAt(now) })?;
        if let Some(problem) = mapper.local_problem(now) {
            self.submit_keyframes(problem, now);
        }
        Ok(())
    }

    /// Solves the whole map, and locates the recent frames in it. The run had `frames` frames.
    pub fn finish(&mut self, mapper: &mut Mapper, frames: usize) -> Result<(), PipelineError> {
        self.adopt(mapper, Adopt::All)?;
        for &pass in mapper.final_passes() {
            if let Some(problem) = mapper.global_problem(pass) {
                self.submit_keyframes(problem, frames);
                self.adopt(mapper, Adopt::All)?;
            }
            mapper.relocate_frames();
        }
        Ok(())
    }

    fn adopt(&mut self, mapper: &mut Mapper, which: Adopt) -> Result<(), PipelineError> {
        if !mapper.awaits_keyframes() {
            self.keyframes = None;
        }
        if let Some(pending) = &self.keyframes
            && let Some(solution) = pending.take(which)?
        {
            self.keyframes = None;
            mapper.adopt_keyframes(solution);
        }
        Ok(())
    }

    fn submit_keyframes(&mut self, problem: KeyframeProblem, now: FrameId) {
        let (due, edges) = (now + problem.delay_frames(), problem.edges());
        tracing::debug!(frame = now, due, edges, "solving the keyframe graph");
        self.keyframes = Some(self.submit(due, move || problem.solve()));
    }

    fn submit<T: Send + 'static>(
        &self,
        due: FrameId,
        solve: impl FnOnce() -> T + Send + 'static,
    ) -> Pending<T> {
        let (reply, solution) = bounded(1);
        // If either side is gone, the other learns it from its own channel.
        _ = self.jobs.send(Box::new(move || drop(reply.send(solve()))));
        Pending { due, solution }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::map::MapSettings;
    use crate::tracking::tests::{add, begun, pair, x_m};

    #[test]
    fn a_solution_is_adopted_at_its_frame_and_carries_later_keyframes_along() {
        let settings = MapSettings::default();
        let mut mapper = begun(settings);
        let mut solver = Solver::start(false).unwrap();
        add(&mut mapper, [pair(1, 0, 0.1)]);
        add(&mut mapper, [pair(2, 1, 0.1), pair(2, 0, 0.23)]);
        solver.advance(&mut mapper, 2).unwrap();
        add(&mut mapper, [pair(3, 2, 0.1)]);
        // Jobs are done in order, so the solution is ready once this one is.
        solver.submit(0, || ()).take(Adopt::All).unwrap();

        let due = solver.keyframes.as_ref().unwrap().due;
        solver.advance(&mut mapper, due - 1).unwrap();
        assert!((x_m(&mapper, 1) - 0.1).abs() < 1e-9);
        solver.advance(&mut mapper, due).unwrap();
        assert!((x_m(&mapper, 1) - 0.11).abs() < 1e-4 && (x_m(&mapper, 3) - 0.32).abs() < 1e-4);
    }
}
