//! Everything that follows from the settings and the camera, worked out once.

use super::{PipelineError, Settings};
use crate::geometry::{Calibration, Pinhole, Size};
use crate::image::RgbdImage;
use crate::vision::StereoDepth;
use crate::vision::align::{self, Align};
use crate::vision::backend::Methods;
use crate::vision::device::Result;
use crate::vision::frame::{Frame, Layout, Mask};
use crate::vision::matching::MatchPairs;
use crate::vision::motion::{self, FindMotion};
use crate::vision::pool::Pool;
use crate::vision::prepare::{Prepare, Sensor};
use crate::vision::pyramid::{Pyramid, level_at_least};
use crate::vision::scene_flow::FlowSolver;
use crate::vision::verify::Verifier;
use std::ops::RangeInclusive;

/// The widths and heights that the methods can work with.
pub(super) const SIDES: RangeInclusive<usize> = 32..=8192;

/// Refuses what a run would refuse, without starting one.
pub fn check(
    settings: &Settings,
    calibration: &Calibration,
    size: Size,
) -> std::result::Result<(), PipelineError> {
    settings.validate()?;
    let unfit = |size: &Size| !SIDES.contains(&size.width) || !SIDES.contains(&size.height);
    if let Some(size) = [size, calibration.depth_size(size)].into_iter().find(unfit) {
        return Err(PipelineError::ImageSize(size));
    }
    Ok(calibration.validate(size)?)
}

/// Makes the methods of one backend for one camera.
#[derive(Clone)]
pub(crate) struct Setup<M> {
    pub device: M,
    pub settings: Settings,
    pub layout: Layout,
    pub calibration: Calibration,
    /// Further buffers in each pool, for frames that are held beyond the stages.
    pub spare_buffers: usize,
}

impl<M: Methods> Setup<M> {
    pub fn new(
        device: &M,
        settings: &Settings,
        calibration: &Calibration,
        size: Size,
    ) -> std::result::Result<Self, PipelineError> {
        check(settings, calibration, size)?;
        let layout =
            Layout::new(Pinhole::new(&calibration.colour, size), settings.sift.max_keypoints);
        Ok(Self {
            device: device.clone(),
            settings: settings.clone(),
            layout,
            calibration: *calibration,
            spare_buffers: 0,
        })
    }

    /// The pyramid level at which the pipeline solves scene flow.
    pub fn flow_level(&self) -> usize {
        level_at_least(&self.layout.levels, M::flow_width(&self.settings.scene_flow))
    }

    pub fn align_model(&self) -> align::Model {
        align::Model {
            grids: self.layout.grids,
            settings: self.settings.align,
            noise: self.settings.noise,
        }
    }

    pub fn prepare(&self) -> Result<M::Prepare> {
        let Settings { depth, noise, sift, .. } = &self.settings;
        let sensor = Sensor::new(&self.calibration, &self.layout.grids.full, depth, noise);
        Prepare::new(&self.device, &self.layout, &sensor, sift)
    }

    pub fn verifier(&self) -> Verifier {
        Verifier {
            grids: self.layout.grids,
            settings: self.settings.verify,
            noise: self.settings.noise,
        }
    }

    pub fn matcher(&self, capacity: usize) -> Result<M::Matcher> {
        let verifier = self.verifier();
        MatchPairs::new(&self.device, &self.layout, capacity, &self.settings.matching, &verifier)
    }

    pub fn aligner(&self, capacity: usize) -> Result<M::Aligner> {
        Align::new(&self.device, &self.align_model(), capacity)
    }

    pub fn flow(&self, level: usize) -> Result<M::Flow> {
        FlowSolver::new(
            &self.device,
            &self.layout.levels,
            level,
            &self.settings.scene_flow,
            &self.settings.noise,
        )
    }

    pub fn motion(&self) -> Result<M::Motion> {
        let model = motion::Model::new(
            &self.layout,
            self.flow_level(),
            &self.settings.motion,
            &self.settings.noise,
        );
        FindMotion::new(&self.device, &model)
    }

    /// A pool with `ready` buffers, each made by `make`.
    pub fn pool<T: 'static>(
        &self,
        ready: usize,
        make: impl Fn(&M, &Layout) -> Result<T> + Send + 'static,
    ) -> Result<Pool<T>> {
        let (device, layout) = (self.device.clone(), self.layout.clone());
        Pool::new(ready + self.spare_buffers, move || make(&device, &layout))
    }

    /// Prepares a caller's images, which may be of any size and may bring a stereo pair.
    pub fn prepare_each<const N: usize>(
        &self,
        images: [&RgbdImage; N],
    ) -> std::result::Result<[StandaloneFrame<M>; N], PipelineError> {
        let (size, backend) = (self.layout.grids.full.size(), self.device.backend());
        let mut stereo = StereoDepth::new(&backend, &self.settings.stereo, &self.calibration);
        let (mut prepare, mut prepared) = (self.prepare()?, Vec::new());
        for image in images {
            image.check_sizes(size, &self.calibration).map_err(PipelineError::PairSize)?;
            prepared.push(self.prepare_standalone(&mut prepare, &stereo.complete(image.clone())?)?);
        }
        Ok(prepared.try_into().unwrap_or_else(|_| unreachable!("there is one for each image")))
    }

    /// Prepares one image into buffers of its own, with a mask that hides nothing.
    pub fn prepare_standalone(
        &self,
        prepare: &mut M::Prepare,
        image: &RgbdImage,
    ) -> Result<StandaloneFrame<M>> {
        let mut pyramid = Pyramid::zeroed(&self.device, &self.layout.levels)?;
        let mut frame = Frame::zeroed(&self.device, &self.layout)?;
        prepare.run(image, &mut pyramid, &mut frame)?;
        Ok(StandaloneFrame { pyramid, frame, mask: Mask::zeroed(&self.device, &self.layout)? })
    }
}

/// A prepared frame outside the pipeline.
pub(crate) struct StandaloneFrame<M: Methods> {
    pub pyramid: Pyramid<M>,
    pub frame: Frame<M>,
    pub mask: Mask<M>,
}

impl<M: Methods> StandaloneFrame<M> {
    pub fn view(&self) -> crate::vision::frame::FrameView<'_, M> {
        crate::vision::frame::FrameView { frame: &self.frame, mask: &self.mask }
    }
}
