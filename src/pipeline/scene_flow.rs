//! The scene-flow stage: from each frame back to the one before, seeded by the camera's motion,
//! and solved again from optical flow if that leaves too much behind.

use super::follow::Follower;
use super::messages::Matched;
use super::{FlowUse, Setup, TrackingSettings};
use crate::vision::backend::Methods;
use crate::vision::device::Result;
use crate::vision::frame::Frame;
use crate::vision::pool::{Pool, Pooled};
use crate::vision::pyramid::Pyramid;
use crate::vision::scene_flow::{FlowSolver, FlowVector, Guide};
use std::sync::Arc;
use std::time::Instant;

struct Previous<M: Methods> {
    pyramid: Arc<Pooled<Pyramid<M>>>,
    frame: Arc<Pooled<Frame<M>>>,
}

pub(super) struct FlowStage<M: Methods> {
    settings: TrackingSettings,
    dense_level: usize,
    solver: Option<M::Flow>,
    follower: Follower<M>,
    fields: Pool<M::Array<FlowVector>>,
    previous: Option<Previous<M>>,
}

impl<M: Methods> FlowStage<M> {
    pub fn new(setup: &Setup<M>) -> Result<Self> {
        let level = setup.flow_level();
        Ok(Self {
            settings: setup.settings.tracking,
            dense_level: setup.layout.dense_level,
            solver: setup.settings.tracking.scene_flow.then(|| setup.flow(level)).transpose()?,
            follower: Follower::new(setup),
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
        let (began, prepared) = (Instant::now(), &matched.prepared);
        let (pyramid, frame) = (prepared.pyramid.clone(), prepared.frame.clone());
        // Over a guessed seed, the whole scene would seem to move. So would much of it over one
        // that only optical flow could find, as in blur.
        if matched.step.measured
            && !matched.pairs.iter().any(|pair| pair.report.by_flow)
            && let (Some(solver), Some(to)) = (&mut self.solver, &self.previous)
        {
            let (mut field, seed) = (self.fields.take()?, &matched.step.previous_from_frame);
            let stranded = solver.solve_from(&pyramid, &to.pyramid, seed, None, &mut field)?;
            if self.settings.flow_seed && stranded > self.settings.flow_seed_share {
                let (flow, uses) = match matched.optical_flow.take() {
                    Some(known) => known,
                    None => (self.follower.flow(&frame, &to.frame)?, FlowUse::default()),
                };
                let guide = Guide { flow: &flow, level: self.dense_level };
                solver.solve_from(&pyramid, &to.pyramid, seed, Some(guide), &mut field)?;
                matched.optical_flow = Some((flow, FlowUse { is_seed: true, ..uses }));
            }
            matched.flow = Some(field);
        }
        self.previous = Some(Previous { pyramid, frame });
        matched.prepared.times.scene_flow = began.elapsed();
        Ok(matched)
    }
}
