//! The prepare stage.

use super::messages::{Captured, Label, Prepared};
use super::{Setup, StageTimes};
use crate::map::FrameId;
use crate::vision::backend::Methods;
use crate::vision::device::Result;
use crate::vision::frame::Frame;
use crate::vision::pool::Pool;
use crate::vision::prepare::Prepare;
use crate::vision::pyramid::Pyramid;
use std::sync::Arc;
use std::time::Instant;

pub(super) struct PrepareStage<M: Methods> {
    prepare: M::Prepare,
    pyramids: Pool<Pyramid<M>>,
    frames: Pool<Frame<M>>,
    next_id: FrameId,
}

impl<M: Methods> PrepareStage<M> {
    pub fn new(setup: &Setup<M>) -> Result<Self> {
        Ok(Self {
            prepare: setup.prepare()?,
            pyramids: setup.pool(6, |device, layout| Pyramid::zeroed(device, &layout.levels))?,
            frames: setup.pool(32, Frame::zeroed)?,
            next_id: 0,
        })
    }

    pub fn run(&mut self, captured: Captured) -> Result<Prepared<M>> {
        let began = Instant::now();
        let (mut pyramid, mut frame) = (self.pyramids.take()?, self.frames.take()?);
        self.prepare.run(&captured.image, &mut pyramid, &mut frame)?;
        let label = Label { id: self.next_id, position: captured.position, stamp: captured.stamp };
        self.next_id += 1;
        let times = StageTimes {
            decode: captured.decode_time,
            prepare: began.elapsed(),
            ..StageTimes::default()
        };
        Ok(Prepared { label, began, times, frame: Arc::new(frame), pyramid: Some(pyramid) })
    }
}
