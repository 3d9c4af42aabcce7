//! The scene-flow stage: PD-Flow back to the frame before.

use crate::tracking::{FlowProblem, Flows, SceneFlowTracker};
use crate::vision::backend::Methods;
use crate::vision::device::Result;
use std::time::{Duration, Instant};

pub(in crate::pipeline) struct SceneFlowStage<M: Methods> {
    pub tracker: SceneFlowTracker<M>,
}

impl<M: Methods> SceneFlowStage<M> {
    /// Also returns how long that took.
    pub fn run(&mut self, problem: FlowProblem<M>) -> Result<(Flows<M>, Duration)> {
        let began = Instant::now();
        Ok((self.tracker.solve(problem)?, began.elapsed()))
    }
}
