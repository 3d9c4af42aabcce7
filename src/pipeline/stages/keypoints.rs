//! SIFT by itself: for a frame without depth, and as a stage of its own on a CPU with many cores.

use super::messages::Prepared;
use crate::tracking::Setup;
use crate::vision::backend::Methods;
use crate::vision::device::Result;
use crate::vision::frame::{Frame, Grids, NOMINAL_DEPTH_M};
use crate::vision::prepare::Prepare;
use crate::vision::pyramid::Pyramid;
use std::sync::Arc;
use std::time::Instant;

pub(in crate::pipeline) struct KeypointStage<M: Methods> {
    pub(super) method: M::Prepare,
    grids: Grids,
    /// The depth by which keypoints are found in a frame that has none.
    nominal_m: M::Array<f32>,
}

impl<M: Methods> KeypointStage<M> {
    pub fn new(setup: &Setup<M>) -> Result<Self> {
        Self::with_method(setup, setup.sift()?)
    }

    pub(super) fn with_method(setup: &Setup<M>, method: M::Prepare) -> Result<Self> {
        let grids = setup.layout.grids;
        let nominal_m = setup.device.upload(&vec![NOMINAL_DEPTH_M; grids.full.size().area()])?;
        Ok(Self { method, grids, nominal_m })
    }

    /// Finds the keypoints of a frame that was prepared without any.
    pub fn run(&mut self, mut prepared: Prepared<M>) -> Result<Prepared<M>> {
        let (began, own) = (Instant::now(), &mut prepared.frame);
        let both = Arc::get_mut(&mut own.pyramid).zip(Arc::get_mut(&mut own.frame));
        let (pyramid, frame) = both.expect("no other stage has had the frame");
        self.find(pyramid, frame)?;
        prepared.notes.times.prepare += began.elapsed();
        Ok(prepared)
    }

    pub(super) fn needs_nominal_depth(&self, frame: &Frame<M>) -> bool {
        !frame.exposure.has_depth(&self.grids) && frame.exposure.has_light(&self.grids)
    }

    pub(super) fn find(&mut self, pyramid: &mut Pyramid<M>, frame: &mut Frame<M>) -> Result<()> {
        if !self.needs_nominal_depth(frame) {
            return self.method.sift(pyramid, frame);
        }
        std::mem::swap(&mut pyramid.depth_m, &mut self.nominal_m);
        let found = self.method.sift(pyramid, frame);
        std::mem::swap(&mut pyramid.depth_m, &mut self.nominal_m);
        found
    }
}
