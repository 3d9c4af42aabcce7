//! The solver's threads, and the frame at which each of its solutions is adopted.

use super::channel::MAX_IDLE_TO_SPIN;
use crate::map::FrameId;
use crate::pipeline::PipelineError;
use crate::tracking::{FrameTracker, KeyframeProblem, KeyframeSolution, Mapper};
use crate::vision::backend::Methods;
use crossbeam::channel::{Receiver, TryRecvError, bounded};
use rayon::{ThreadPool, ThreadPoolBuilder};
use std::time::Instant;

const STOPPED: PipelineError = PipelineError::Panicked("solver");

/// More would have too little of a window each.
const MAX_THREADS: usize = 8;
/// A problem that is given more frames than this is too large for one thread.
const MAX_FRAMES_ALONE: usize = 12;

/// When to adopt a solution.
#[derive(Debug, Clone, Copy)]
enum Adopt {
    /// If it is due at this frame, waiting for it. This is what makes a replay repeat.
    DueAt(FrameId),
    /// If it is ready.
    Ready,
    /// In any case, waiting for it.
    Always,
}

struct Pending {
    due: FrameId,
    solution: Receiver<KeyframeSolution>,
}

impl Pending {
    fn take(&self, which: Adopt) -> Result<Option<KeyframeSolution>, PipelineError> {
        match which {
            Adopt::DueAt(frame) if frame < self.due => Ok(None),
            Adopt::DueAt(_) | Adopt::Always => self.solution.recv().map(Some).or(Err(STOPPED)),
            Adopt::Ready => match self.solution.try_recv() {
                Ok(solution) => Ok(Some(solution)),
                Err(TryRecvError::Empty) => Ok(None),
                Err(TryRecvError::Disconnected) => Err(STOPPED),
            },
        }
    }
}

/// Solves the mapper's problems beside tracking. Its threads end when it is dropped.
pub(super) struct Solver {
    pool: ThreadPool,
    /// Between a camera's frames one thread has time enough, and takes half the processor time of many.
    alone: ThreadPool,
    /// The frame at which the last solve began, and the moment, put later by each wait since.
    last_begun: (FrameId, Instant),
    is_realtime: bool,
    pending: Option<Pending>,
}

impl Solver {
    pub fn start(is_realtime: bool) -> Result<Self, PipelineError> {
        // In a pool of its own, a long solve holds up no frame, and threads stay awake between its loops.
        let pool = |threads: usize| {
            let pool = ThreadPoolBuilder::new().num_threads(threads);
            // After a panic, the closed channel of the solution tells of it.
            let pool = pool.thread_name(|_| "solver".into()).panic_handler(drop).build();
            pool.map_err(|error| PipelineError::Thread(std::io::Error::other(error)))
        };
        Ok(Self {
            pool: pool(rayon::current_num_threads().min(MAX_THREADS))?,
            alone: pool(1)?,
            last_begun: (0, Instant::now()),
            is_realtime,
            pending: None,
        })
    }

    /// Adopts the solution if its time has come at the frame `now`, and begins the next solve.
    pub fn advance<M: Methods>(
        &mut self,
        tracker: &mut FrameTracker<M>,
        now: FrameId,
    ) -> Result<(), PipelineError> {
        let asked = Instant::now();
        self.adopt(
            &mut tracker.mapper,
            if self.is_realtime { Adopt::Ready } else { Adopt::DueAt(now) },
        )?;
        self.last_begun.1 += asked.elapsed();
        if let Some(problem) = tracker.local_problem(now) {
            let (then, began) = std::mem::replace(&mut self.last_begun, (now, Instant::now()));
            let frame_time = began.elapsed() / now.saturating_sub(then).max(1) as u32;
            let is_urgent =
                frame_time < MAX_IDLE_TO_SPIN || problem.delay_frames() > MAX_FRAMES_ALONE;
            self.submit(problem, now, is_urgent);
        }
        Ok(())
    }

    /// Solves the whole map, and locates the recent frames in it. The run had `frames` frames.
    pub fn finish<M: Methods>(
        &mut self,
        tracker: &mut FrameTracker<M>,
        frames: usize,
    ) -> Result<(), PipelineError> {
        self.adopt(&mut tracker.mapper, Adopt::Always)?;
        for &pass in tracker.mapper.final_passes() {
            if let Some(problem) = tracker.global_problem(pass) {
                self.submit(problem, frames, true);
                self.adopt(&mut tracker.mapper, Adopt::Always)?;
            }
            tracker.mapper.relocate_frames();
        }
        Ok(())
    }

    fn adopt(&mut self, mapper: &mut Mapper, which: Adopt) -> Result<(), PipelineError> {
        if !mapper.awaits_keyframes() {
            self.pending = None;
        }
        if let Some(pending) = &self.pending
            && let Some(solution) = pending.take(which)?
        {
            self.pending = None;
            mapper.adopt_keyframes(solution);
        }
        Ok(())
    }

    fn submit(&mut self, problem: KeyframeProblem, now: FrameId, is_urgent: bool) {
        let (due, edges) = (now + problem.delay_frames(), problem.edges());
        tracing::debug!(frame = now, due, edges, "solving the keyframe graph");
        let (reply, solution) = bounded(1);
        let pool = if is_urgent { &self.pool } else { &self.alone };
        // Nobody waits for a solution that a merge has overtaken.
        pool.spawn(move || _ = reply.send(problem.solve()));
        self.pending = Some(Pending { due, solution });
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
        solver.submit(mapper.local_problem(2).unwrap(), 2, false);
        add(&mut mapper, [pair(3, 2, 0.1)]);
        while solver.pending.as_ref().unwrap().solution.is_empty() {
            std::thread::yield_now();
        }

        let due = solver.pending.as_ref().unwrap().due;
        solver.adopt(&mut mapper, Adopt::DueAt(due - 1)).unwrap();
        assert!((x_m(&mapper, 1) - 0.1).abs() < 1e-9);
        solver.adopt(&mut mapper, Adopt::DueAt(due)).unwrap();
        assert!((x_m(&mapper, 1) - 0.11).abs() < 1e-4 && (x_m(&mapper, 3) - 0.32).abs() < 1e-4);
    }
}
