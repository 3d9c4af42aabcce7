//! The scene-flow stage: PD-Flow back to the frame before.

use super::messages::Matched;
use crate::tracking::SceneFlowTracker;
use crate::vision::backend::Methods;
use crate::vision::device::Result;
use std::time::Instant;

pub(in crate::pipeline) struct SceneFlowStage<M: Methods> {
    pub tracker: SceneFlowTracker<M>,
}

impl<M: Methods> SceneFlowStage<M> {
    pub fn run(&mut self, mut matched: Matched<M>) -> Result<Matched<M>> {
        let began = Instant::now();
        self.tracker.solve(&mut matched.frame)?;
        matched.notes.times.scene_flow = began.elapsed();
        Ok(matched)
    }
}
