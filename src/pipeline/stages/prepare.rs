//! The prepare stage: stereo depth if needed, undistortion, registration, the pyramid and SIFT.

use super::messages::{Captured, InFlight, Notes, Prepared};
use super::screening::{Passed, Screen};
use crate::map::{FrameId, FrameLabel};
use crate::pipeline::{PipelineError, StageTimes};
use crate::tracking::{PreparedFrame, Samples, Setup};
use crate::vision::StereoDepth;
use crate::vision::backend::Methods;
use crate::vision::device;
use crate::vision::frame::{Frame, Grids, NOMINAL_DEPTH_M};
use crate::vision::pool::Pool;
use crate::vision::prepare::Prepare;
use crate::vision::pyramid::Pyramid;
use std::sync::Arc;
use std::time::Instant;

pub(in crate::pipeline) struct PrepareStage<M: Methods> {
    stereo: StereoDepth,
    min_confidence: u32,
    grids: Grids,
    screen: Screen,
    prepare: M::Prepare,
    /// The depth by which keypoints are found in a frame that has none.
    nominal_m: M::Array<f32>,
    pyramids: Pool<Pyramid<M>>,
    frames: Pool<Frame<M>>,
    next_id: FrameId,
}

impl<M: Methods> PrepareStage<M> {
    pub fn new(setup: &Setup<M>, next_id: FrameId) -> device::Result<Self> {
        let backend = setup.device.backend();
        let pyramid = if setup.keeps_colour { Pyramid::with_colour } else { Pyramid::zeroed };
        Ok(Self {
            stereo: StereoDepth::new(&backend, &setup.settings.stereo, &setup.calibration),
            min_confidence: setup.settings.depth.min_confidence,
            grids: setup.layout.grids,
            screen: Screen::new(setup.ignored.clone(), setup.calibration.depth.is_none()),
            prepare: setup.prepare()?,
            nominal_m: setup
                .device
                .upload(&vec![NOMINAL_DEPTH_M; setup.layout.grids.full.size().area()])?,
            pyramids: setup.pool(8, move |device, layout| pyramid(device, &layout.levels))?,
            frames: setup.pool(16, Frame::zeroed)?,
            next_id,
        })
    }

    /// Goes on with other settings.
    pub fn reconfigure(&mut self, setup: &Setup<M>) -> device::Result<()> {
        let earlier = std::mem::replace(self, Self::new(setup, self.next_id)?);
        self.screen = earlier.screen;
        Ok(())
    }

    pub fn run(
        &mut self,
        captured: Captured,
        samples: Samples,
    ) -> Result<Prepared<M>, PipelineError> {
        let Captured { position, stamp, image, decode_time } = captured;
        let (arrived, image, began) = (Instant::now(), image(), Instant::now());
        let decode_time = decode_time + (began - arrived);
        let image = self.stereo.complete(image)?.with_confident_depth(self.min_confidence);
        let Passed { image, screened, repeats, image_to_free } = self.screen.pass(image);
        let mut pyramid = self.pyramids.take()?;
        let mut frame = self.frames.take()?;
        self.prepare.run(&image, &mut pyramid, &mut frame)?;
        if !frame.exposure.has_depth(&self.grids) && frame.exposure.has_light(&self.grids) {
            std::mem::swap(&mut pyramid.depth_m, &mut self.nominal_m);
            let found = self.prepare.sift(&pyramid, &mut frame);
            std::mem::swap(&mut pyramid.depth_m, &mut self.nominal_m);
            found?;
        }

        let label = FrameLabel { id: self.next_id, position, stamp, is_loaded: false };
        self.next_id += 1;
        let times =
            StageTimes { decode: decode_time, prepare: began.elapsed(), ..StageTimes::default() };
        Ok(InFlight {
            frame: PreparedFrame {
                label,
                frame: Arc::new(frame),
                pyramid: Arc::new(pyramid),
                image,
                screened,
                samples,
            },
            notes: Notes { position, began, times, repeats, image_to_free },
        })
    }
}
