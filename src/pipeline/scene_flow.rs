//! The scene-flow stage: from each frame back to the one before, seeded by the camera's motion.

use super::Setup;
use super::messages::Matched;
use crate::vision::backend::Methods;
use crate::vision::device::Result;
use crate::vision::pool::{Pool, Pooled};
use crate::vision::pyramid::Pyramid;
use crate::vision::scene_flow::{FlowSolver, FlowVector};
use std::sync::Arc;
use std::time::Instant;

pub(super) struct FlowStage<M: Methods> {
    solver: Option<M::Flow>,
    fields: Pool<M::Array<FlowVector>>,
    previous: Option<Arc<Pooled<Pyramid<M>>>>,
}

impl<M: Methods> FlowStage<M> {
    pub fn new(setup: &Setup<M>) -> Result<Self> {
        let level = setup.flow_level();
        Ok(Self {
            solver: setup.settings.tracking.scene_flow.then(|| setup.flow(level)).transpose()?,
            fields: setup
                .pool(3, move |device, layout| device.zeroed(layout.levels[level].range().len()))?,
            previous: None,
        })
    }

    /// Goes on with other settings.
    pub fn retune(&mut self, setup: &Setup<M>) -> Result<()> {
        *self = Self { previous: self.previous.take(), ..Self::new(setup)? };
        Ok(())
    }

    pub fn run(&mut self, mut matched: Matched<M>) -> Result<Matched<M>> {
        let (began, pyramid) = (Instant::now(), matched.prepared.pyramid.clone());
        // Over a guessed seed, the whole scene would seem to move.
        if matched.step.measured
            && let (Some(solver), Some(to)) = (&mut self.solver, &self.previous)
        {
            let mut field = self.fields.take()?;
            solver.solve(&pyramid, to, &matched.step.previous_from_frame, &mut field)?;
            matched.flow = Some(field);
        }
        self.previous = Some(pyramid);
        matched.prepared.times.scene_flow = began.elapsed();
        Ok(matched)
    }
}
