//! The scene-flow stage passes a frame on before it solves it. The accumulate stage corrects the frame
//! meanwhile, and needs the flow only for its mask.

use super::channel::{MAX_IDLE_TO_SPIN, receive_soon};
use crate::pipeline::stages::{Matched, SceneFlowStage};
use crate::tracking::{FlowProblem, Flows};
use crate::vision::backend::Methods;
use crate::vision::device::Result;
use crossbeam::channel::{Receiver, Sender, bounded};
use std::time::{Duration, Instant};

/// A frame's flows, and how long they took.
type Solved<M> = (Flows<M>, Duration);

/// The flows of a frame that has been passed on.
pub(super) struct FlowsToCome<M: Methods> {
    solved: Receiver<Solved<M>>,
    spins: bool,
}

impl<M: Methods> FlowsToCome<M> {
    /// There are none if the stage has failed, which then passes on no further frame. This one is
    /// tracked without them.
    pub fn wait(self) -> Solved<M> {
        let solved = if self.spins { receive_soon(&self.solved) } else { self.solved.recv().ok() };
        solved.unwrap_or_default()
    }
}

pub(super) struct SceneFlowWorker<M: Methods> {
    pub stage: SceneFlowStage<M>,
    /// Whether there is a core to spare for waiting awake.
    may_spin: bool,
    last_taken: Instant,
    taken: Option<(FlowProblem<M>, Sender<Solved<M>>)>,
}

impl<M: Methods> SceneFlowWorker<M> {
    pub fn new(stage: SceneFlowStage<M>, may_spin: bool) -> Self {
        Self { stage, may_spin, last_taken: Instant::now(), taken: None }
    }

    /// Takes what [`Self::solve`] needs of a frame.
    pub fn take(&mut self, matched: &mut Matched<M>) -> FlowsToCome<M> {
        let (reply, solved) = bounded(1);
        self.taken = Some((FlowProblem::take_from(&mut matched.frame), reply));
        let idle = std::mem::replace(&mut self.last_taken, Instant::now()).elapsed();
        FlowsToCome { solved, spins: self.may_spin && idle < MAX_IDLE_TO_SPIN }
    }

    pub fn solve(&mut self) -> Result<()> {
        if let Some((problem, reply)) = self.taken.take() {
            // If the accumulate stage has gone, passing the frame on has shown that.
            _ = reply.send(self.stage.run(problem)?);
        }
        Ok(())
    }
}
