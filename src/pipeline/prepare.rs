//! The prepare stage.

use super::messages::{Captured, Label, Prepared};
use super::{PipelineError, Repeats, Setup, StageTimes};
use crate::image::RgbdImage;
use crate::map::FrameId;
use crate::vision::StereoDepth;
use crate::vision::backend::Methods;
use crate::vision::device::Result;
use crate::vision::frame::Frame;
use crate::vision::pool::Pool;
use crate::vision::prepare::Prepare;
use crate::vision::pyramid::Pyramid;
use std::sync::Arc;
use std::time::Instant;

pub(super) struct PrepareStage<M: Methods> {
    stereo: StereoDepth,
    prepare: M::Prepare,
    pyramids: Pool<Pyramid<M>>,
    frames: Pool<Frame<M>>,
    next_id: FrameId,
    previous: Option<Arc<RgbdImage>>,
}

impl<M: Methods> PrepareStage<M> {
    pub fn new(setup: &Setup<M>, next_id: FrameId) -> Result<Self> {
        let backend = setup.device.backend();
        Ok(Self {
            stereo: StereoDepth::new(&backend, &setup.settings.stereo, &setup.calibration),
            prepare: setup.prepare()?,
            pyramids: setup.pool(8, |device, layout| Pyramid::zeroed(device, &layout.levels))?,
            frames: setup.pool(16, Frame::zeroed)?,
            next_id,
            previous: None,
        })
    }

    /// Goes on with other settings.
    pub fn retune(&mut self, setup: &Setup<M>) -> Result<()> {
        *self = Self { previous: self.previous.take(), ..Self::new(setup, self.next_id)? };
        Ok(())
    }

    pub fn run(&mut self, captured: Captured) -> std::result::Result<Prepared<M>, PipelineError> {
        let began = Instant::now();
        let image = Arc::new(self.stereo.complete(captured.image)?);
        let (mut pyramid, mut frame) = (self.pyramids.take()?, self.frames.take()?);
        self.prepare.run(&image, &mut pyramid, &mut frame)?;
        let label = Label {
            id: self.next_id,
            position: captured.position,
            stamp: captured.stamp,
            is_loaded: false,
        };
        self.next_id += 1;
        let repeats = self.previous.as_ref().and_then(|before| repeats(before, &image));
        let spent = self.previous.replace(image.clone());
        let times = StageTimes {
            decode: captured.decode_time,
            prepare: began.elapsed(),
            ..StageTimes::default()
        };
        Ok(Prepared {
            label,
            began,
            times,
            repeats,
            frame: Arc::new(frame),
            pyramid: Arc::new(pyramid),
            image,
            spent,
        })
    }
}

fn repeats(before: &RgbdImage, now: &RgbdImage) -> Option<Repeats> {
    match (before.colour() == now.colour(), before.depth() == now.depth()) {
        (true, true) => Some(Repeats::Both),
        (true, false) => Some(Repeats::Colour),
        (false, true) => Some(Repeats::Depth),
        (false, false) => None,
    }
}
