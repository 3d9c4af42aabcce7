//! Turning frames into samples: those that tracking has prepared, and those that are read afterwards.

use super::settings::FusionSettings;
use crate::geometry::{Calibration, Pose, Size};
use crate::image::{Image, RgbdImage};
use crate::tracking::Setup;
use crate::vision::backend::Methods;
use crate::vision::correction::{Correct, Correction};
use crate::vision::device::Result;
use crate::vision::frame::{Frame, Odds};
use crate::vision::fusion::{Model, Sample, SampleInput, Sampling, TakeSamples};
use crate::vision::prepare::Prepare;
use crate::vision::pyramid::Pyramid;

/// A voxel at this depth is at least one sample wide.
const FAR_M: f32 = 4.0;

pub(crate) struct Sampler<M: Methods> {
    pub sampling: Sampling,
    pub method: M::Sampler,
}

impl<M: Methods> Sampler<M> {
    /// It takes as many samples as the voxels need, or else one for `every_pixel`.
    pub fn new(
        setup: &Setup<M>,
        fusion: &FusionSettings,
        model: Model,
        every_pixel: bool,
    ) -> Result<Self> {
        let (layout, motion) = (&setup.layout, &setup.settings.motion);
        let needed = (model.voxel_m * layout.grids.full.fx / FAR_M) as usize;
        let stride = if every_pixel { 1 } else { needed.clamp(1, 1 << layout.dense_level) };
        let free_margin = [motion.free_floor_m, motion.free_sigmas];
        let sampling = Sampling::new(layout, model, stride, fusion.mask_margin, free_margin);
        Ok(Self {
            method: TakeSamples::new(&setup.device, &sampling, &setup.calibration.colour)?,
            sampling,
        })
    }
}

/// A raw frame with the results of tracking it.
pub(crate) struct PosedFrame {
    pub image: RgbdImage,
    pub calibration: Calibration,
    pub world_from_camera: Pose,
    pub correction: Correction,
    /// Positive where something moves. It covers the undistorted image, at any size.
    pub odds: Option<Image<Odds>>,
}

impl PosedFrame {
    /// Whether the point at these shares of the image's width and height moves.
    pub fn is_masked(&self, [right, down]: [f32; 2]) -> bool {
        self.odds.as_ref().is_some_and(|odds| {
            let Size { width, height } = odds.size();
            let at = |share: f32, len: usize| ((share * len as f32 + 0.5) as usize).min(len - 1);
            odds[[at(right, width), at(down, height)]] > 0
        })
    }
}

/// Prepares, corrects and samples the [`PosedFrame`]s of one camera.
pub(crate) struct FrameSampler<M: Methods> {
    pub sampler: Sampler<M>,
    pub samples: M::Array<Sample>,
    reader: M::Reader,
    prepare: M::Prepare,
    corrector: M::Corrector,
    pyramid: Pyramid<M>,
    frames: [Frame<M>; 2],
    odds: M::Array<Odds>,
}

impl<M: Methods> FrameSampler<M> {
    pub fn new(setup: &Setup<M>, sampler: Sampler<M>) -> Result<Self> {
        let Setup { device, layout, .. } = setup;
        Ok(Self {
            samples: device.zeroed(sampler.sampling.grid.size().area())?,
            sampler,
            reader: device.reader()?,
            prepare: setup.prepare()?,
            corrector: Correct::new(device, layout)?,
            pyramid: Pyramid::with_colour(device, &layout.levels)?,
            frames: [Frame::zeroed(device, layout)?, Frame::zeroed(device, layout)?],
            odds: device.zeroed(layout.grids.dense.size().area())?,
        })
    }

    /// Fills [`Self::samples`]. Returns the depth beyond which they change no voxel.
    pub fn run(&mut self, frame: &PosedFrame) -> Result<f32> {
        let ([raw, corrected], correction) = (&mut self.frames, frame.correction);
        self.prepare.run(&frame.image, &mut self.pyramid, raw)?;
        self.corrector.run(raw, &self.pyramid, &correction, corrected, |_| ())?;
        let size = self.sampler.sampling.dense.size();
        let odds = Image::from_fn(size, |x, y| {
            Odds::from(
                frame.is_masked([x as f32 / size.width as f32, y as f32 / size.height as f32]),
            )
        });
        M::write(&mut self.reader, &mut self.odds, 0, odds.pixels())?;
        let input = SampleInput {
            pyramid: &self.pyramid,
            texels: &corrected.dense,
            odds: &self.odds,
            correction,
        };
        self.sampler.method.run(&input, &mut self.samples)
    }

    /// The latest samples, on the host.
    pub fn read(&mut self) -> Result<(&Sampling, &[Sample])> {
        Ok((&self.sampler.sampling, M::read(&mut self.reader, &self.samples)?))
    }
}
