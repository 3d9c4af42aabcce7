//! The prepare stage: stereo depth if needed, undistortion, registration, the pyramid and SIFT.

use super::messages::{Captured, InFlight, Notes, Prepared};
use crate::image::RgbdImage;
use crate::map::{FrameId, FrameLabel};
use crate::pipeline::{PipelineError, Repeats, StageTimes};
use crate::tracking::{PreparedFrame, Setup};
use crate::vision::StereoDepth;
use crate::vision::backend::Methods;
use crate::vision::device;
use crate::vision::frame::Frame;
use crate::vision::pool::Pool;
use crate::vision::prepare::Prepare;
use crate::vision::pyramid::Pyramid;
use std::sync::Arc;
use std::time::Instant;

pub(in crate::pipeline) struct PrepareStage<M: Methods> {
    stereo: StereoDepth,
    min_confidence: u32,
    prepare: M::Prepare,
    pyramids: Pool<Pyramid<M>>,
    frames: Pool<Frame<M>>,
    next_id: FrameId,
    previous: Option<Arc<RgbdImage>>,
}

impl<M: Methods> PrepareStage<M> {
    pub fn new(setup: &Setup<M>, next_id: FrameId) -> device::Result<Self> {
        let backend = setup.device.backend();
        Ok(Self {
            stereo: StereoDepth::new(&backend, &setup.settings.stereo, &setup.calibration),
            min_confidence: setup.settings.depth.min_confidence,
            prepare: setup.prepare()?,
            pyramids: setup.pool(8, |device, layout| Pyramid::zeroed(device, &layout.levels))?,
            frames: setup.pool(16, Frame::zeroed)?,
            next_id,
            previous: None,
        })
    }

    /// Goes on with other settings.
    pub fn reconfigure(&mut self, setup: &Setup<M>) -> device::Result<()> {
        *self = Self { previous: self.previous.take(), ..Self::new(setup, self.next_id)? };
        Ok(())
    }

    pub fn run(&mut self, captured: Captured) -> Result<Prepared<M>, PipelineError> {
        let began = Instant::now();
        let Captured { position, stamp, image, decode_time } = captured;
        let image =
            Arc::new(self.stereo.complete(image)?.with_confident_depth(self.min_confidence));
        let mut pyramid = self.pyramids.take()?;
        let mut frame = self.frames.take()?;
        self.prepare.run(&image, &mut pyramid, &mut frame)?;

        let label = FrameLabel { id: self.next_id, position, stamp, is_loaded: false };
        self.next_id += 1;
        let repeats = self.previous.as_ref().and_then(|before| repeats(before, &image));
        let image_to_free = self.previous.replace(image.clone());
        let times =
            StageTimes { decode: decode_time, prepare: began.elapsed(), ..StageTimes::default() };
        Ok(InFlight {
            frame: PreparedFrame {
                label,
                frame: Arc::new(frame),
                pyramid: Arc::new(pyramid),
                image,
            },
            notes: Notes { position, began, times, repeats, image_to_free },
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
