//! The prepare stage: stereo depth if needed, undistortion, registration, the pyramid and SIFT.

use super::keypoints::KeypointStage;
use super::messages::{Captured, InFlight, Notes, Prepared};
use super::screening::{Passed, Screen};
use crate::map::{FrameId, FrameLabel};
use crate::pipeline::{PipelineError, StageTimes};
use crate::tracking::{PreparedFrame, Samples, Setup};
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
    screen: Screen,
    /// Its method does all the work on the device, and not only SIFT.
    keypoints: KeypointStage<M>,
    finds_keypoints: bool,
    pyramids: Pool<Pyramid<M>>,
    frames: Pool<Frame<M>>,
    next_id: FrameId,
}

impl<M: Methods> PrepareStage<M> {
    /// Unless it `finds_keypoints`, a [`KeypointStage`] must follow it.
    pub fn new(setup: &Setup<M>, next_id: FrameId, finds_keypoints: bool) -> device::Result<Self> {
        let method =
            if finds_keypoints { setup.prepare() } else { setup.without_keypoints().prepare() };
        let backend = setup.device.backend();
        let pyramid = if setup.keeps_colour { Pyramid::with_colour } else { Pyramid::zeroed };
        Ok(Self {
            stereo: StereoDepth::new(&backend, &setup.settings.stereo, &setup.calibration),
            min_confidence: setup.settings.depth.min_confidence,
            screen: Screen::new(setup.ignored.clone(), setup.calibration.depth.is_none()),
            keypoints: KeypointStage::with_method(setup, method?)?,
            finds_keypoints,
            pyramids: setup.pool(8, move |device, layout| pyramid(device, &layout.levels))?,
            frames: setup.pool(16, Frame::zeroed)?,
            next_id,
        })
    }

    /// Goes on with other settings.
    pub fn reconfigure(&mut self, setup: &Setup<M>) -> device::Result<()> {
        let earlier =
            std::mem::replace(self, Self::new(setup, self.next_id, self.finds_keypoints)?);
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
        self.keypoints.method.run(&image, &mut pyramid, &mut frame)?;
        if self.keypoints.needs_nominal_depth(&frame) {
            self.keypoints.find(&mut pyramid, &mut frame)?;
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
