//! The prepare stage: stereo depth if needed, undistortion, registration, the pyramid and SIFT.

use super::messages::{Captured, InFlight, Notes, Prepared};
use crate::image::{Image, RgbdImage};
use crate::map::{FrameId, FrameLabel};
use crate::pipeline::{PipelineError, Repeats, StageTimes};
use crate::tracking::{PreparedFrame, Setup};
use crate::vision::StereoDepth;
use crate::vision::backend::Methods;
use crate::vision::device;
use crate::vision::dots::{shows_projector_dots, without_dots};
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
    ignored: Option<Arc<Image<bool>>>,
    is_registered: bool,
    prepare: M::Prepare,
    /// The depth by which keypoints are found in a frame that has none.
    nominal_m: M::Array<f32>,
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
            grids: setup.layout.grids,
            ignored: setup.ignored.clone(),
            is_registered: setup.calibration.depth.is_none(),
            prepare: setup.prepare()?,
            nominal_m: setup
                .device
                .upload(&vec![NOMINAL_DEPTH_M; setup.layout.grids.full.size().area()])?,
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
        let mut image = self.stereo.complete(image)?.with_confident_depth(self.min_confidence);
        let had_dots = self.clean(&mut image);
        let image = Arc::new(image);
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
                had_dots,
            },
            notes: Notes { position, began, times, repeats, image_to_free },
        })
    }

    /// Blanks the ignored pixels, and takes out a projector's dots. Returns whether there were any.
    fn clean(&self, image: &mut RgbdImage) -> bool {
        let (colour, depth) = image.images_mut();
        let ignored = self.ignored.iter().flat_map(|mask| mask.pixels().iter().enumerate());
        for (at, _) in ignored.filter(|(_, is_ignored)| **is_ignored) {
            colour.pixels_mut()[at] = [0; 3];
            if self.is_registered {
                depth.pixels_mut()[at] = 0;
            }
        }
        let has_dots = shows_projector_dots(colour);
        if has_dots {
            *colour = without_dots(colour);
        }
        has_dots
    }
}

/// A stream that is blank is absent, and not frozen.
fn repeats(before: &RgbdImage, now: &RgbdImage) -> Option<Repeats> {
    fn is_frozen<P: PartialEq + Default>(before: &Image<P>, now: &Image<P>) -> bool {
        before == now && now.pixels().iter().any(|pixel| *pixel != P::default())
    }
    match (is_frozen(before.colour(), now.colour()), is_frozen(before.depth(), now.depth())) {
        (true, true) => Some(Repeats::Both),
        (true, false) => Some(Repeats::Colour),
        (false, true) => Some(Repeats::Depth),
        (false, false) => None,
    }
}
